"""From the `constraints` argument to constraints placed on parameters."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxcpd.constraints.base import Constraint
from jaxcpd.constraints.joint import OnAll
from jaxcpd.constraints.placed import Constraints, Placed
from jaxcpd.couplings.base import Coupling, own
from jaxcpd.couplings.layout import Layout
from jaxcpd.data.align import Labels
from jaxcpd.data.checks import known, listed
from jaxcpd.data.dataset import all_modes
from jaxcpd.linalg.arrays import Scalar, is_traced, namespace
from jaxcpd.linalg.node import Node, changed, declares, static


class Request(Node):
    """A constraint on a mode, for one data set or (`None`) for all.

    One that is `implied` by a loss is dropped where the coupling cannot take it.
    """

    mode: str = static()
    name: str | None = static()
    constraint: Constraint
    implied: bool = static(default=False)
    by_labels: dict[str, Constraint] | None = None
    """What it becomes for the data sets whose labels matter to it."""

    def labelled(self, labels: Labels) -> "Request":
        each = {n: self.constraint.labelled(x) for (n, m), x in labels.items() if m == self.mode}
        return changed(self, by_labels={n: c for n, c in each.items() if c is not self.constraint})


def parse_constraints(given: Any, modes: Mapping[str, Sequence[str]]) -> list[Request]:
    """`modes` has the modes of each data set."""
    every = all_modes(modes.values())
    if given is None:
        return []
    requests = []
    for key, value in (
        given if isinstance(given, Mapping) else dict.fromkeys(every, given)
    ).items():
        name, mode = key if isinstance(key, tuple) and len(key) == 2 else (None, key)
        if name is not None:
            known([name], modes, "constraints", "data set")
        known([mode], every if name is None else modes[name], "constraints", "mode")
        for constraint in value if isinstance(value, list | tuple) else [value]:
            if not isinstance(constraint, Constraint):
                raise TypeError(
                    f"constraints takes constraints such as NonNegative(), not {constraint!r}."
                )
            requests.append(Request(mode, name, constraint))
    return requests


def replaced(
    requests: Sequence[Request], given: Any, modes: Mapping[str, Sequence[str]], labels: Labels
) -> tuple[list[Request], set[str]]:
    """The requests with other constraints for the keys that are `given`, and the modes of those."""
    new = [request.labelled(labels) for request in parse_constraints(given, modes)]
    keys = (
        given if isinstance(given, Mapping) else () if given is None else all_modes(modes.values())
    )
    slots = {key if isinstance(key, tuple) else (None, key) for key in keys}
    old = [r for r in requests if (r.name, r.mode) in slots and not r.implied]
    if not labels and any(request.by_labels for request in old):
        raise ValueError(
            "These constraints follow the spacing of labels, which a JAX transformation has "
            "dropped. Close over the problem rather than passing it as an argument."
        )
    return [r for r in requests if r not in old] + new, {mode for _, mode in slots}


def ridge_of(requests: Sequence[Request], name: str, modes: Sequence[str]) -> Scalar | None:
    mine = (r for r in requests if r.mode in modes and r.name in (None, name))
    strengths = [s for r in mine if (s := r.constraint.ridge()) is not None]
    xp = namespace(*strengths)
    return xp.max(xp.asarray(strengths)) if strengths else None


def placed_requests(requests: Sequence[Request], mode: str) -> list[Request]:
    """Those that act on a mode's parameters, rather than on weights."""
    return [r for r in requests if r.mode == mode and r.constraint.ridge() is None]


def place(
    requests: Sequence[Request], coupling: Coupling, layout: Layout, dtype: np.dtype
) -> Constraints:
    if not (requests := placed_requests(requests, layout.mode)):
        return Constraints(tuple(OnAll.of(coupling, layout)))
    shapes, placed = _parameters(coupling, layout, dtype), OnAll.of(coupling, layout)
    for request in sorted(requests, key=lambda request: request.constraint.stage):
        name, constraint = request.name, request.constraint
        what = f"mode {layout.mode!r}" + (f" of data set {name!r}" if name else "")
        if name is None and constraint.mixes_columns and coupling.renumbers:
            raise ValueError(
                f"Under {coupling.describe()}, {type(constraint).__name__} on {what} would tie the "
                "private components of different data sets together. Put it on one (name, mode)."
            )
        spreads = constraint.hard and constraint.scale == "free"
        targets = [t for t in coupling.targets(layout, name, spreads) if t.key in shapes]
        if not targets and request.implied:
            targets = [t for t in coupling.targets(layout, None, spreads) if t.key in shapes]
        elif not targets:
            raise ValueError(
                f"{type(constraint).__name__} cannot act on {what}: under {coupling.describe()} "
                "that factor is a product, not a parameter. Constrain the mode's latent factor, if "
                "it has one, or choose another coupling, such as Noisy or Independent."
            )
        for key, columns, names in targets:
            rows, width = shapes[key].shape
            columns = None if columns == tuple(range(width)) else columns
            shape = rows, width if columns is None else len(columns)
            owners = [n for n in layout.names if own(n) == key] or filter(
                coupling.aligns, layout.names
            )
            by_labels = request.by_labels or {}
            bound = next((by_labels[n] for n in owners if n in by_labels), constraint)
            whose = f"the factor of mode {layout.mode!r} in {listed([name] if name else names)}"
            placed.append(Placed(bound.bind(shape, dtype, whose), key, columns, names))
    constraints = Constraints(tuple(placed))
    _check_together(constraints, shapes, layout.mode)
    return constraints


def _parameters(coupling: Coupling, layout: Layout, dtype: np.dtype) -> Mapping[str, Any]:
    """Things with the shapes of the coupling's parameters. Tracing is slow, so only if needed."""
    factors = {m.name: np.ones((m.length, len(m.components)), dtype) for m in layout.members}
    if declares(coupling, "closed_form"):
        return coupling.params(layout, factors)
    with jax.enable_x64(True):
        return jax.eval_shape(lambda f: coupling.params(layout, f), factors)


def _check_together(constraints: Constraints, shapes: Mapping[str, Any], mode: str) -> None:
    """Refuse hard constraints that undo each other when applied in turn."""
    hard = [p for p in constraints.placed if p.constraint.hard]
    if len({p.key for p in hard}) == len(hard) or is_traced(constraints):
        return
    rng = np.random.default_rng(0)
    with jax.enable_x64(True), jax.ensure_compile_time_eval():
        params = constraints.feasible(
            {k: rng.standard_normal(s.shape).astype(s.dtype) for k, s in shapes.items()}
        )
        for placed in hard:
            again = Constraints((placed,)).feasible(params)
            if not np.allclose(again[placed.key], params[placed.key], rtol=1e-8, atol=1e-10):
                names = ", ".join(type(p.constraint).__name__ for p in hard)
                raise ValueError(
                    f"The constraints on mode {mode!r} ({names}) cannot be combined: applying one "
                    "undoes another. Drop one, or give the joint projection to Proximal."
                )
