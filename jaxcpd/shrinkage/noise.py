"""The noise that a model leaves, with its own uncertainty counted in."""

from collections.abc import Collection

import numpy as np

from jaxcpd import defaults
from jaxcpd.linalg.cp import absorb
from jaxcpd.linalg.node import changed
from jaxcpd.multistart.executor import Executor
from jaxcpd.objective.objective import Models, Objective
from jaxcpd.objective.term import Term
from jaxcpd.shrinkage.learning import prior_of
from jaxcpd.shrinkage.rows import observations


def plain_dispersion(whole: Objective, misfit: float, executor: Executor) -> float:
    """The variance of the noise in units of the loss, which is 1 if all sigmas are noise levels.

    If the plain fit leaves no residual to tell it by, the sigmas count as far as they can be noise.
    """
    if not all(term.form.is_quadratic for term in whole.terms):
        return 1.0
    held = (term for term in whole.terms if executor.holds(term.name))
    freedom = executor.total(sum(_freedom(whole, term) for term in held))
    mean_square = float(whole.energy) / sum(term.form.entries for term in whole.terms)
    if freedom < defaults.LEAST_FREEDOM:
        return min(1, defaults.UNKNOWN_NOISE**2 * mean_square)
    return max(float(misfit / freedom), defaults.NOISE_FLOOR**2 * mean_square)


def with_noise(
    objective: Objective,
    whole: Objective,
    models: Models,
    estimated: Collection[str],
    executor: Executor,
) -> tuple[Objective, float]:
    """New sigmas where they were `estimated`, and the dispersion under those.

    A sigma stays at or above its first estimate, in the `whole` objective, lest a data set fit
    itself ever more closely.
    """
    expected = dict.fromkeys(models, 0.0)
    for term in whole.terms:
        own, model = objective.term(term.name), models[term.name]
        if executor.holds(term.name) and term.form.is_quadratic:
            error = own.form.errors([absorb(model)])[0, 1] + prior_of(own).variance(model, 1.0)
            expected[term.name] = max(error, defaults.NOISE_FLOOR**2)
    expected, terms = executor.total(expected), []
    for own, term in zip(objective.terms, whole.terms):
        sigma = term.form.scale * np.sqrt(expected[term.name] / term.form.entries)
        rises = term.name in estimated and term.form.is_quadratic
        terms.append(changed(own, sigma=max(sigma, term.sigma)) if rises else own)
    plain = [
        (own, term.discount * term.form.entries)
        for own, term in zip(terms, whole.terms)
        if term.form.is_quadratic
    ]
    total = sum(own.precision * expected[own.name] for own, _ in plain)
    dispersion = total / sum(entries for _, entries in plain) if len(plain) == len(terms) else 1.0
    return changed(objective, terms=tuple(terms)), float(dispersion)


def _freedom(whole: Objective, term: Term) -> float:
    """In a sum over data sets, they may as well take equal parts of the rows that they share."""
    rank, taken = whole.rank(term), {}
    for mode in (m for m in map(whole.mode, term.modes) if m.shared and m.coupling.shares_rows):
        axis = term.axes(mode.name)[0]
        taken[axis] = np.minimum(observations(term, axis) / rank, 1).sum() / len(
            mode.layout.members
        )
    return term.discount * max(term.form.residual_freedom(rank, taken), 0)
