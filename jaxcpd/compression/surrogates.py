"""Surrogates in place of the data sets that no fixed core can stand for."""

import math
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from jaxcpd import defaults
from jaxcpd.forms.linearised import Linearised
from jaxcpd.forms.streamed import Streamed
from jaxcpd.linalg.arrays import Tree, on_host, unit
from jaxcpd.linalg.cp import absorb
from jaxcpd.linalg.node import changed
from jaxcpd.linalg.subspaces import leading, orthonormal, outside, probe
from jaxcpd.multistart.plan import Outcome
from jaxcpd.objective.objective import Objective
from jaxcpd.objective.term import Term

States: TypeAlias = Mapping[str, Linearised]
"""By data set, what the latest pass saw of its loss."""


def streamed(objective: Objective) -> dict[str, Streamed]:
    terms = objective.terms
    return {t.name: t.form.at_noise(t.sigma) for t in terms if isinstance(t.form, Streamed)}


def in_memory(objective: Objective) -> Objective:
    """The objective that solvers can step on with no surrogate."""
    if not streamed(objective):
        return objective
    return changed(
        objective, terms=tuple(changed(t, form=t.form.in_memory()) for t in objective.terms)
    )


def can_hold(objective: Objective, most: float) -> bool:
    """Whether there are streamed data sets, and they have no more than so many entries."""
    return 0 < sum(math.prod(form.shape) for form in streamed(objective).values()) <= most


def first_states(objective: Objective) -> States:
    """Each about a model of its data set alone."""
    return {
        n: form.first(objective.rank(objective.term(n))) for n, form in streamed(objective).items()
    }


def states_at(objective: Objective, params: Tree, earlier: States, sliced: bool = False) -> States:
    """A pass over each data set. Its bases also hold most of the move since the `earlier` one.

    If they are to be `sliced`, surrogates keep all axes but one whole where they can.
    """
    states = {}
    for name, form in streamed(objective).items():
        factors, before = absorb(on_host(objective.local(params)[name])), earlier.get(name)
        if sliced and before and not before.weights.ndim:
            axis = form.slice_axis(factors)
            before = before if axis is None else before._replace(directions={axis: factors[axis]})
        size = min(factors[0].shape[1], defaults.SPARE) * (not before or len(before.directions) > 1)
        spare = [
            probe(len(new), size)
            if before is None or not size
            else leading([outside(orthonormal(unit(new)), unit(before.factors[axis]))], size)[0]
            for axis, new in enumerate(factors)
        ]
        states[name] = form.linearised(factors, spare, before)
    return states


def at_the_wall(objective: Objective, states: States) -> set[str]:
    """The modes of counts for which a model has means of zero, as least squares can leave it.

    The loss is so steep at those entries that a surrogate would see nothing else.
    """
    return {
        mode
        for name, form in streamed(objective).items()
        if form.nonnegative and states[name].weights.mean() > defaults.STEEP * form.typical_weight()
        for mode in objective.term(name).modes
    }


def with_surrogates(
    objective: Objective, states: States, damping: float = 1, small: bool = False
) -> Objective:
    """It takes the same parameters, since these data sets' modes are at full size.

    `small` cores, for starts, are no larger than those of complete data.
    """

    def replaced(term: Term) -> Term:
        size = objective.rank(term) + defaults.SPARE if small else None
        return changed(term, form=states[term.name].surrogate(term.form.scale, damping, size))

    terms = (replaced(term) if term.name in states else term for term in objective.terms)
    return changed(objective, terms=tuple(terms)) if states else objective


def with_true_losses(objective: Objective, outcome: Outcome) -> Outcome:
    """Starts that ran on surrogates, with the losses of the real objective.

    One pass over each data set serves all. Those that ended level count as one.
    """
    forms, starts, stand_in = streamed(objective), outcome.starts, outcome.objective
    if not forms:
        return outcome
    losses = np.array([start.loss for start in starts])
    firsts: dict[int, int] = {}
    first = None
    for k in np.argsort(losses)[: np.isfinite(losses).sum()].tolist():
        level = defaults.AT_BEST * abs(losses[k]) + stand_in.floor
        first = firsts[k] = k if first is None or losses[k] - losses[first] > level else first
    models = {k: on_host(stand_in.local(starts[k].params)) for k in set(firsts.values())}
    shifts = dict.fromkeys(models, 0.0)
    for name, form in forms.items() if models else ():
        term, factors = stand_in.term(name), [absorb(own[name]) for own in models.values()]
        for k, own, error in zip(models, factors, form.errors(factors)[:, 1]):
            shifts[k] += term.precision * (error - term.form.squared_error(own))
    for k, first in firsts.items():
        losses[k] = np.nan_to_num(losses[k] + shifts[first], nan=np.inf, posinf=np.inf)
    ranked = [start._replace(loss=float(loss)) for start, loss in zip(starts, losses)]
    return Outcome(objective, ranked, outcome.plan)
