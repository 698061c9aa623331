"""Whether the data determine every row well enough to fill its gaps by least squares."""

import math

import numpy as np

from jaxcpd import defaults
from jaxcpd.couplings.columns import spread_gram
from jaxcpd.forms.base import noise_edge
from jaxcpd.linalg.arrays import Tree, hermitian, on_host
from jaxcpd.linalg.cp import absorb
from jaxcpd.linalg.gaussian import Gaussian, reliability
from jaxcpd.linalg.products import gram
from jaxcpd.linalg.solves import invert
from jaxcpd.multistart.executor import Executor
from jaxcpd.objective.degeneracy import excess
from jaxcpd.objective.objective import Models, Objective
from jaxcpd.shrinkage.rows import Rows, Slot, every_rows, has_gaps, observations, standardised


def needs_priors(
    whole: Objective,
    solved: Objective,
    params: Tree,
    dispersion: float,
    executor: Executor,
    limit: float = defaults.DOUBT,
) -> bool:
    """At `params` of an objective that stands for the `whole` one."""
    gappy = [term.name for term in whole.terms if has_gaps(term)]
    if not gappy:
        return False
    sizes = executor.total(excess(solved, params))
    if limit <= defaults.DOUBT and any(sizes[name] > defaults.DEGENERATE for name in gappy):
        return True
    doubt = worst_doubt(whole, on_host(solved.lifted(params)), dispersion, executor)
    return bool(executor.total(float(doubt > limit)))


def worst_doubt(whole: Objective, models: Models, dispersion: float, executor: Executor) -> float:
    """The most squared error to expect of a slice's filled values, over that of the mean slice."""
    models, grams = standardised(every_rows(whole), models), {}
    for term in whole.terms:
        own = term.form.at_noise(term.sigma).information(absorb(models[term.name]))
        for axis, of_rows in enumerate(own):
            weights = np.ones(1) if axis else models[term.name].weights
            grams[term.name, axis] = term.precision * np.outer(weights, weights.conj()) * of_rows
    doubts = [0.0]
    for rows in every_rows(whole):
        # A penalty that ties a row to its neighbours settles it too.
        smoothed = any(placed.constraint.smooth for placed in rows.mode.constraints.placed)
        fixed = any(constraint.dictates for constraint in rows.mode.constraints.on(rows.names[0]))
        if not (smoothed or fixed) and any(has_gaps(whole.term(name)) for name in rows.names):
            doubts.append(_doubt(whole, rows, models, grams, dispersion, executor))
    return max(doubts)


def _doubt(
    whole: Objective,
    rows: Rows,
    models: Models,
    grams: dict[Slot, np.ndarray],
    dispersion: float,
    executor: Executor,
) -> float:
    """Least squares errs by the inverse Gram matrix, and no less than a prior would leave."""
    scores, reliable = rows.scores(models), {}
    spread = Gaussian.of(scores).covariance
    for name, axis in rows.columns:
        term, own = whole.term(name), grams[name, axis]
        factor = models[name].factors[axis][observations(term, axis) > 0]
        mean = own.sum(axis=0) / len(factor) if own.ndim == 3 else own
        noise = dispersion * noise_edge(np.delete(term.form.shape, axis).tolist())
        kept = reliability(
            mean, hermitian(factor) @ factor, noise * (len(rows.columns) > 1) + 1e-300
        )
        reliable[name, axis] = kept @ own @ hermitian(kept)
    plain = dispersion * invert(rows.pooled(grams, executor))
    least = invert(invert(spread) + rows.pooled(reliable, executor) / dispersion)
    doubts = [0.0]
    for (name, axis), columns in rows.columns.items():
        term = whole.term(name)
        if executor.holds(name) and has_gaps(term):
            size = math.prod(term.form.shape) / term.form.shape[axis]
            loadings = gram(absorb(models[name], axis - 1), axis) * term.form.entries / size
            loadings = spread_gram(loadings, columns, rows.width)
            with np.errstate(over="ignore", invalid="ignore"):
                errors = np.maximum(*(_trace(error, loadings) for error in (plain, least)))
            of_noise = defaults.LEAST_SPREAD * dispersion * term.form.entries / term.precision
            of_mean = np.minimum(_trace(spread, loadings), 1) + of_noise
            missing = 1 - observations(term, axis)[rows.seen] / size
            doubts.append(np.nan_to_num(errors * missing / of_mean, nan=0).max())
    return max(doubts)


def _trace(covariances: np.ndarray, gram: np.ndarray) -> np.ndarray:
    return np.abs((covariances * gram.T).sum(axis=(-2, -1)))
