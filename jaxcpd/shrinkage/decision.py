"""Whether the data determine every row well enough to fill its gaps by least squares."""

import math
from typing import NamedTuple

import numpy as np

from jaxcpd import defaults
from jaxcpd.compression.joint import Slot
from jaxcpd.couplings.columns import spread_gram
from jaxcpd.forms.base import noise_edge
from jaxcpd.linalg.arrays import Tree, hermitian, on_host
from jaxcpd.linalg.cp import CP, absorb, exceeds
from jaxcpd.linalg.gaussian import Gaussian, reliability
from jaxcpd.linalg.products import gram
from jaxcpd.linalg.solves import invert
from jaxcpd.multistart.executor import Executor
from jaxcpd.objective.degeneracy import excess
from jaxcpd.objective.objective import Models, Objective
from jaxcpd.objective.term import Term
from jaxcpd.shrinkage.rows import (
    Rows,
    every_rows,
    has_gaps,
    information,
    observations,
    standardised,
)


def needs_priors(
    whole: Objective,
    solved: Objective,
    params: Tree,
    dispersion: float,
    executor: Executor,
    steps: int | None,
) -> bool:
    """At `params` of an objective that stands for the `whole` one.

    A fit that is unfinished after some `steps` may yet recover, so at first only a far greater
    doubt counts. The longer it crawls, the surer it is that something is undetermined.
    """
    curved = [term for term in whole.terms if term.form.limit < np.inf]
    models = on_host(solved.lifted(params)) if curved and steps is None else {}
    if models and any(exceeds(absorb(models[term.name]), term.form.limit) for term in curved):
        return True
    if not (gappy := [term.name for term in whole.terms if has_gaps(term)]):
        return False
    sizes = executor.total(excess(solved, params))
    if steps is None and any(sizes[name] > defaults.DEGENERATE for name in gappy):
        return True
    doubt = worst_doubt(whole, on_host(solved.lifted(params)), dispersion, executor)
    most, least = defaults.HOPELESS_DOUBT
    limit = 1 if steps is None else max(most * (defaults.HOPELESS_STEPS / steps) ** 3, least)
    return bool(executor.total(float(doubt > limit)))


def worst_doubt(whole: Objective, models: Models, dispersion: float, executor: Executor) -> float:
    """The most squared error to expect of a slice's filled values, over what is tolerable."""
    models = standardised(every_rows(whole), models)
    grams = information(whole, models)
    doubts = [0.0]
    for rows in every_rows(whole):
        constraints = rows.mode.constraints.on(rows.names[0])
        settled = any(constraint.dictates or constraint.smooth for constraint in constraints)
        gappy = [slot for slot in rows.columns if has_gaps(whole.term(slot[0]))]
        if gappy and not settled:
            own_errors = _errors(whole, rows, models, grams, dispersion, executor)
            doubts += [
                _doubt(whole.term(name), axis, models[name], rows, own_errors, dispersion)
                for name, axis in gappy
                if executor.holds(name)
            ]
    return max(doubts)


class _Errors(NamedTuple):
    """Covariances of a row's error, for four ways to find it.

    Under the prior there are two: with the loadings `trusted`, and with those that could be noise
    `discounted`.
    """

    mean: np.ndarray
    least_squares: np.ndarray
    trusted: np.ndarray
    discounted: np.ndarray


def _errors(
    whole: Objective,
    rows: Rows,
    models: Models,
    grams: dict[Slot, np.ndarray],
    dispersion: float,
    executor: Executor,
) -> _Errors:
    spread, known = Gaussian.of(rows.scores(models)).covariance, rows.pooled(grams, executor)
    precision, reliable = dispersion * invert(spread), {}
    plain, trusted = dispersion * invert(known), dispersion * invert(known + precision)
    if len(rows.columns) == 1:
        return _Errors(spread, plain, trusted, trusted)
    for name, axis in rows.columns:
        term, own = whole.term(name), grams[name, axis]
        factor = models[name].factors[axis][observations(term, axis) > 0]
        mean = own.sum(axis=0) / len(factor) if own.ndim == 3 else own
        noise = dispersion * noise_edge(np.delete(term.form.shape, axis).tolist())
        kept = reliability(mean, hermitian(factor) @ factor, noise)
        reliable[name, axis] = kept @ own @ hermitian(kept)
    discounted = dispersion * invert(rows.pooled(reliable, executor) + precision)
    return _Errors(spread, plain, trusted, discounted)


def _doubt(
    term: Term, axis: int, model: CP, rows: Rows, errors: _Errors, dispersion: float
) -> float:
    """Errors are in units of the data's mean square.

    One is intolerable if it is a fair share of the mean's, or well above what a prior would leave.
    """
    size = math.prod(term.form.shape) / term.form.shape[axis]
    loadings = gram(absorb(model, axis - 1), axis) * term.form.entries / size
    loadings = spread_gram(loadings, rows.columns[term.name, axis], rows.width)
    noise = defaults.LEAST_SPREAD * dispersion * term.form.entries / term.precision
    missing = 1 - observations(term, axis)[rows.seen] / size
    with np.errstate(over="ignore", invalid="ignore"):
        of_mean, plain, trusted, discounted = (abs((e * loadings.T).sum((-2, -1))) for e in errors)
        tolerable = np.minimum(
            defaults.DOUBT * (np.minimum(of_mean, 1) + noise),
            defaults.WORTH_A_PRIOR * trusted * missing + noise,
        )
        return np.nan_to_num(np.maximum(plain, discounted) * missing / tolerable).max()
