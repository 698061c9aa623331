"""An evolving mode, checked and bound."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from jaxcpd.constraints.evolving import EqualCrossProducts, on_slices
from jaxcpd.constraints.parse import Request, place, placed_requests
from jaxcpd.constraints.placed import Constraints
from jaxcpd.couplings.cross_product import CrossProduct
from jaxcpd.couplings.exact import Exact
from jaxcpd.couplings.layout import Layout
from jaxcpd.data.checks import listed
from jaxcpd.forms.dense import Dense
from jaxcpd.forms.slices import Slices
from jaxcpd.linalg.node import changed
from jaxcpd.objective.mode import Mode


def check_uncoupled(
    evolving: Mapping[str, str], modes: Mapping[str, Sequence[str]], coupled: Collection[str]
) -> None:
    """By data set, `evolving` has that mode."""
    for name, mode in evolving.items():
        others = [other for other, own in modes.items() if mode in own and other != name]
        if others or mode in coupled:
            remedy = f"Rename it in {listed(others)}." if others else "Leave it out of couplings."
            raise ValueError(
                f"Mode {mode!r} evolves in data set {name!r}, so it has a factor for each slice, "
                f"and cannot be coupled. {remedy}"
            )


def bind_evolving(
    layout: Layout, form: Slices, requests: Sequence[Request], penalised: bool, dtype: np.dtype
) -> Mode:
    """Without constraints, the parameters can only give equal cross products.

    Otherwise the parameter is the stack itself, and those become one more constraint.
    """
    ((name, _, components),), slices = layout.members, form.slices
    if slices is None:
        raise ValueError(
            f"A JAX transformation has dropped what mode {layout.mode!r} needs for this. Close "
            "over the problem rather than passing it as an argument."
        )
    form.check_lengths(name, len(components))
    coupling = CrossProduct(form.present, form.count)
    if not (own := placed_requests(requests, layout.mode)):
        full = penalised or not isinstance(form.rows, Dense)
        return Mode(layout, coupling, full, {}, Constraints())
    what = f"mode {layout.mode!r} of data set {name!r}"
    own = [
        changed(r, constraint=on_slices(r.constraint, form.present, slices.each_labels, what))
        for r in own
    ]
    placed = place(own, Exact(), layout, dtype).placed
    first = changed(placed[0], constraint=EqualCrossProducts(coupling))
    return Mode(layout, Exact(), True, {}, Constraints((first, *placed)))
