"""Data sets and a model, checked and bound to each other."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxcpd.constraints.nonnegative import NonNegative
from jaxcpd.constraints.parse import Request, parse_constraints, ridge_of
from jaxcpd.couplings.base import Coupling
from jaxcpd.couplings.exact import Exact
from jaxcpd.couplings.layout import layouts
from jaxcpd.couplings.penalty import Penalty
from jaxcpd.data.align import Labels, align
from jaxcpd.data.dataset import Data, Steps
from jaxcpd.data.gather import check_connected, named_sets
from jaxcpd.data.levels import Levels, usable
from jaxcpd.data.losses import Loss
from jaxcpd.forms.base import Form, Source
from jaxcpd.forms.choice import form_of
from jaxcpd.forms.projection import Projection
from jaxcpd.linalg.arrays import double, precise
from jaxcpd.linalg.node import changed
from jaxcpd.multistart.executor import LOCAL, Executor
from jaxcpd.multistart.uncoupled import fit_alone
from jaxcpd.objective.objective import Objective
from jaxcpd.objective.term import Term
from jaxcpd.objective.unseen import check_unseen
from jaxcpd.problem.binding import (
    Binder,
    bind_penalties,
    check_tied,
    named,
    parse_couplings,
    parse_rank,
)
from jaxcpd.problem.evolving import check_uncoupled
from jaxcpd.problem.held import check_earlier, with_earlier
from jaxcpd.results.record import Record
from jaxcpd.weighting.sigmas import sigmas
from jaxcpd.weighting.weighed import weighed


class Model(NamedTuple):
    """The arguments that `fit` and `Problem` have in common, but for the data and the rank."""

    couplings: Mapping[str, Coupling] | None = None
    constraints: Any = None
    penalties: Mapping[str, Penalty] | None = None
    tie_weights: bool = False
    shrink: Any = None


class Prepared:
    """The state of a `Problem`."""

    # What a JAX transformation drops has these values afterwards.
    forms: Mapping[str, Form] | None = None
    projections: Mapping[str, Projection] = MappingProxyType({})
    labels: Labels = MappingProxyType({})
    rough_sigmas: Sequence[str] = ()
    size: int | None = None
    executor: Executor = LOCAL
    dispersion: float | None = None
    shrink: Record | Literal[False] | None = None
    preprocessing: Mapping[str, Steps] = MappingProxyType({})
    losses: Mapping[str, Loss] = MappingProxyType({})
    estimated: Sequence[str] = ()
    absent: Sequence[str] = ()
    uneven: Sequence[str] = ()

    @precise
    def _prepare(self, data: Any, rank: Any, model: Model, executor: Executor) -> None:
        sets = executor.gather_sets(named_sets(data))
        check_connected(sets)
        modes = {name: own.modes for name, own in sets.items()}
        components, self.listed = parse_rank(rank, {n: d.values.shape for n, d in sets.items()})
        given = parse_couplings(model.couplings, modes)
        check_uncoupled({n: d.slices.mode for n, d in sets.items() if d.slices}, modes, given)
        penalties = named(model.penalties, Penalty, "penalties", "{'label': Penalty(function)}")
        requests = parse_constraints(model.constraints, modes) + _implied_constraints(sets)
        dtypes = [np.dtype(data.values.dtype) for data in sets.values()]
        self.dtype = np.result_type(np.float32, *(t if t.kind in "fc" else float for t in dtypes))
        sets, self.labels = align(sets, lambda name, mode: given.get(mode, Exact()).aligns(name))
        requests = [request.labelled(self.labels) for request in requests]
        ranks = {name: len(own) for name, own in components.items()}

        levels = {name: Levels.of(name, d.values, d.sigma) for name, d in sets.items()}
        held = {
            n: form_of(Source(n, d.values, ranks[n], fit_alone, d.loss, levels[n], d.where))
            for n, d in sets.items()
            if executor.holds(n)
        }
        sets |= {n: changed(sets[n], sigma=own.typical) for n, own in levels.items() if own}
        forms = executor.gather_forms(held, sets)
        self.estimated = [
            n for n, d in sets.items() if d.sigma is None and not (d.loss and d.loss.sigma)
        ]
        self.losses = {name: own.loss for name, own in sets.items() if own.loss}
        self.absent = [n for n, d in sets.items() if d.absent == "missing"]
        self.uneven = [name for name, own in levels.items() if own]
        self.preprocessing = {name: own.steps for name, own in sets.items() if own.steps}
        if earlier := check_earlier(model.shrink, modes, ranks, self.preprocessing, executor):
            sets |= {n: changed(sets[n], sigma=earlier.sigma[n]) for n in self.estimated}
        noise, rough, untold = sigmas(sets, forms, ranks, executor)
        terms = {
            n: Term(
                n,
                d.modes,
                forms[n],
                noise[n],
                float(d.weight),
                ridge_of(requests, n, d.modes),
                exposure=_exposure(d),
            )
            for n, d in sets.items()
        }
        wide = double(self.dtype)
        binder = Binder(
            terms, forms if executor.holds_all else None, wide, bool(penalties), requests
        )
        axes = {name: zip(term.modes, term.form.shape) for name, term in terms.items()}
        bound = tuple(binder.bind(m, given.get(m.mode, Exact())) for m in layouts(axes, components))
        # Any other update would begin from profiles that do not yet match their slices.
        evolving = [own.slices.mode for own in sets.values() if own.slices]
        bound = tuple(sorted(bound, key=lambda mode: mode.name not in evolving))
        if model.tie_weights:
            check_tied(bound, terms)
        penalties = bind_penalties(penalties, terms, ranks, wide)
        self.objective = Objective(tuple(terms.values()), bound, penalties, bool(model.tie_weights))
        check_unseen(self.objective, self.labels)
        self.compressed, self.requests, self.couplings = False, tuple(requests), given
        self.forms, self.executor, self.shrink = forms, executor, model.shrink
        if earlier:
            self.objective = with_earlier(self.objective, earlier, self.estimated)
            self.dispersion = earlier.dispersion
        else:
            self.objective = weighed(self.objective, self.estimated, untold, executor)
        self.rough_sigmas = [n for n in rough if self.objective.term(n).sigma == noise[n]]


def _exposure(data: Data) -> float | None:
    offset = None if data.loss is None else data.loss.exposure()
    return None if offset is None else float(np.median(offset[usable(offset)]))


def _implied_constraints(sets: Mapping[str, Data]) -> list[Request]:
    return [
        Request(mode, name, NonNegative(), implied=True)
        for name, data in sets.items()
        if data.loss is not None and data.loss.nonnegative
        for mode in data.modes
    ]
