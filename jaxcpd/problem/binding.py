"""Check the user's description of a model, and bind its parts to the data sets."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

import jax
import numpy as np

from jaxcpd.compression.overlap import Overlap, common_rows, overlap, rival_of, span_of
from jaxcpd.constraints.parse import Request, place, placed_requests
from jaxcpd.couplings.base import Context, Coupling
from jaxcpd.couplings.layout import Layout
from jaxcpd.couplings.penalty import Penalty
from jaxcpd.data.checks import fits_in_memory, known, listed, whole
from jaxcpd.data.dataset import all_modes
from jaxcpd.forms.base import Form
from jaxcpd.forms.slices import Slices
from jaxcpd.linalg.cp import CP
from jaxcpd.linalg.node import changed
from jaxcpd.objective.mode import Mode
from jaxcpd.objective.term import Term
from jaxcpd.problem.evolving import bind_evolving


def named(given: Any, kind: type, argument: str, example: str) -> dict[str, Any]:
    """An argument that maps names to instances of a class."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise TypeError(f"{argument} must be a mapping, such as {example}, not {given!r}.")
    for key, value in given.items():
        if not isinstance(key, str) or not isinstance(value, kind):
            raise TypeError(
                f"{argument} must map a name to a {kind.__name__}, as in {example}, but maps "
                f"{key!r} to {value!r}."
            )
    return dict(given)


def parse_couplings(couplings: Any, modes: Mapping[str, Sequence[str]]) -> dict[str, Coupling]:
    """The couplings that the user gave, checked against each data set's modes."""
    couplings = named(couplings, Coupling, "couplings", "{'sample': Exact()}")
    known(couplings, all_modes(modes.values()), "couplings", "mode")
    return couplings


class Binder(NamedTuple):
    """What binding a coupling to a mode needs to know of the whole problem."""

    terms: Mapping[str, Term]
    forms: Mapping[str, Form] | None
    """The full data, if it is all at hand."""
    dtype: np.dtype
    penalised: bool
    requests: Sequence[Request]

    def bind(self, layout: Layout, coupling: Coupling) -> Mode:
        term = self.terms[layout.names[0]]
        if term.evolving and term.evolving[1] == layout.mode:
            form = cast(Slices, (self.forms or {}).get(term.name, term.form))
            return bind_evolving(layout, form, self.requests, self.penalised, self.dtype)
        given = [request.constraint for request in placed_requests(self.requests, layout.mode)]
        constrained = bool(given) and all(c.smooth or c.granularity == "entry" for c in given)
        rough = tuple(type(c).__name__ for c in given if not c.smooth)
        context = Context(
            self.dtype, lambda: int(self.overlap(layout).shared.sum()), constrained, rough
        )
        coupling = coupling.bind(layout, context)
        complete = not any(self.terms[name].form.needs_full_factors for name in layout.names)
        constraints = place(self.requests, coupling, layout, self.dtype)
        repeated = any(len(self.terms[name].axes(layout.mode)) > 1 for name in layout.names)
        shrunk = self.terms[layout.names[0]].prior is not None
        basis = coupling.basis(layout)
        unable = basis == "none" or (basis == "latent" and repeated)
        full = self.penalised or shrunk or not complete or constraints or unable
        return Mode(layout, coupling, bool(full), {}, constraints)

    def rebind(self, mode: Mode, coupling: Coupling, labelled: bool) -> Mode:
        if labelled and any(
            coupling.aligns(n) != mode.coupling.aligns(n) for n in mode.layout.names
        ):
            raise ValueError(
                f"The new coupling of mode {mode.name!r} aligns other data sets by label than the "
                "old one did. Build a new Problem."
            )
        return changed(self.bind(mode.layout, coupling), bases=mode.bases)

    def overlap(self, layout: Layout) -> Overlap:
        """What the data sets of a mode have in common, from their subspaces."""
        layout.require_one_length()
        mode, terms = layout.mode, [self.terms[name] for name in layout.names]
        if len(layout.members) < 2:
            raise ValueError(f"Only {listed(layout.names)} has mode {mode!r}: nothing shares it.")
        if self.forms is None:
            raise ValueError(f"Say how many components of mode {mode!r} are shared.")
        forms = [self.forms[name] for name in layout.names]
        rows = common_rows(terms, forms, mode)
        length = int(np.count_nonzero(rows))
        each = [
            (term, form, term.axes(mode)[0], len(member.components), rows)
            for term, form, member in zip(terms, forms, layout.members)
        ]
        spans = [span_of(*own) for own in each if length]
        if not length or sum(length - span.basis.shape[1] for span in spans) < length:
            raise ValueError(
                f"Mode {mode!r} is too short to tell what is shared: over the {length} indices "
                "that all data sets have, subspaces of these ranks overlap whatever the data. Use "
                "find_shared, or give Partial the count."
            )
        return overlap(spans, [rival_of(*own) for own in each], rows)


def bind_penalties(
    penalties: Mapping[str, Penalty],
    terms: Mapping[str, Term],
    ranks: Mapping[str, int],
    dtype: np.dtype,
) -> dict[str, Penalty]:
    struct: Any = jax.ShapeDtypeStruct
    models = {
        name: CP(
            struct((ranks[name],), dtype),
            [struct((length, ranks[name]), dtype) for length in term.form.shape],
        )
        for name, term in terms.items()
    }
    for label in penalties:
        if any(label in term.modes for term in terms.values()):
            raise ValueError(f"The penalty {label!r} has the name of a mode. Give it another.")
    return {label: p.bind(f"The penalty {label!r}", models) for label, p in penalties.items()}


def check_tied(modes: Sequence[Mode], terms: Mapping[str, Term]) -> None:
    """Tied weights mean something only if no factor can take up a component's scale by itself."""
    for mode in modes:
        columns = mode.columns()
        if len(columns) < len(terms) or not mode.coupling.binds or len(set(columns.values())) > 1:
            raise ValueError(
                "tie_weights says that the data sets are views of one tensor, so they must all "
                "have the same components and share every mode through Exact, Linear or Noisy. "
                f"Mode {mode.name!r} is not shared in that way."
            )


def parse_rank(
    rank: Any, shapes: Mapping[str, Sequence[int]]
) -> tuple[dict[str, tuple[int, ...]], bool]:
    """The latent components of each data set, and whether the user listed any of them."""
    if rank is None:
        raise TypeError("Give a rank: the number of components to fit.")
    ranks = dict(rank) if isinstance(rank, Mapping) else dict.fromkeys(shapes, rank)
    known(ranks, shapes, "rank", "data set")
    if absent := [name for name in shapes if name not in ranks]:
        raise ValueError(f"rank gives nothing for {listed(absent)}. Give every data set a rank.")
    components, any_listed = {}, False
    for name, shape in shapes.items():
        value, what = ranks[name], f"The rank of data set {name!r}"
        if isinstance(rank, Mapping) and isinstance(value, list | tuple | range | np.ndarray):
            _check_size(len(value), shape, what)
            components[name], any_listed = _listed(list(value), name), True
        else:
            _check_size(whole(value, what), shape, what)
            components[name] = tuple(range(value))
    seen = set().union(*components.values())
    if max(seen) >= len(seen):
        unseen = next(k for k in range(len(seen)) if k not in seen)
        raise ValueError(
            f"No data set sees component {unseen}. Number the components from 0, without gaps."
        )
    return components, any_listed


def _listed(values: Sequence[Any], name: str) -> tuple[int, ...]:
    components = tuple(whole(k, f"A component of data set {name!r}", least=0) for k in values)
    if not components or len(set(components)) < len(components):
        raise ValueError(f"Data set {name!r} must list one or more components, each once.")
    return components


def _check_size(rank: int, shape: Sequence[int], what: str) -> None:
    size = 8 * rank * (30 * len(shape) * rank + 10 * sum(shape))
    fits_in_memory(size, f"{what}, {rank},", "Lower the rank.")
