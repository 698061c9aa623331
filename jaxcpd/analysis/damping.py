"""A test of predictions from one data set to another, on the fitted samples that have both.

Priors assume white noise. But at too low a rank, and in most real data, a component can mean one
thing in one data set and another in the next. Its scores from the first then mislead about the
second, however sure they look. So each is damped by the regression slope that the test finds.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from jaxcpd import defaults
from jaxcpd.analysis.scores import Evidence, Scores, complete_gram, noise_variance, scores
from jaxcpd.linalg.arrays import hermitian, squared
from jaxcpd.linalg.products import gram, times_gram
from jaxcpd.linalg.solves import Quadratic, diagonal, invert
from jaxcpd.results.record import Record
from jaxcpd.results.slopes import linked


def damped(
    result: Record, mode: str, name: str, found: Scores, shares: Mapping[str, np.ndarray]
) -> Scores:
    """Scores for one data set's columns, of samples that have some `shares` of each data set."""
    tested = result.slopes.get(mode, {})
    rows, covariances = found.rows.copy(), found.covariances.copy()
    sources = [other for other in shares if other != name]
    if name not in tested or not sources:
        return found
    lacking = shares.get(name, np.zeros(len(rows))) == 0
    patterns = np.array([shares[other] > 0 for other in sources]).T
    fitted = result.factor(name, mode)[tested[name][1] > 0]
    mean = np.nanmean(fitted, axis=0)
    for pattern in np.unique(patterns[lacking], axis=0):
        given = [other for other, present in zip(sources, pattern) if present]
        if (
            given
            and tested.keys() >= set(given)
            and (gains := _gains(result, mode, name, given, mean)).min() < 1
        ):
            own = lacking & (patterns == pattern).all(axis=1)
            rows[own] = mean + gains * (rows[own] - mean)
            lost = (1 - gains**2) * np.nanmean(squared(fitted - mean), axis=0)
            covariances[own] = covariances[own] * np.outer(gains, gains) + np.diag(lost)
    return Scores(rows, covariances)


def _gains(
    result: Record, mode: str, name: str, given: Sequence[str], mean: np.ndarray
) -> np.ndarray:
    """The best slopes from 0 to 1, by coordinate descent; all 1 unless that gains enough.

    They are 0 if too few samples link the data sets.
    """
    tested, gains = result.slopes[mode], np.ones(len(mean))
    rows = (tested[name][1] > 0) & np.any([tested[other][1] > 0 for other in given], axis=0)
    shares, rank = (
        {n: own[1] for n, own in tested.items()},
        min(map(len, result.columns[mode].values())),
    )
    groups = linked(shares, result.modes, rank, result.tied_weights is not None)
    if next(group for group in groups if name in group).isdisjoint(given):
        return 0 * gains
    if not rows.any():
        return gains
    found = scores(result, mode, [_evidence(result, mode, other, rows) for other in given]).rows
    offsets = np.nan_to_num(found[:, list(result.columns[mode][name])] - mean)
    own = _evidence(result, mode, name, rows).quadratic
    about_mean = Quadratic(own.gram, own.descent(mean + 0 * offsets))
    curvature, (pull,) = (part.real for part in about_mean.in_weights(offsets))
    pull = pull - _optimism(result, mode, name, rows, offsets)
    seen = np.diag(curvature) > defaults.LEAST_VARIANCE**2 * curvature.max()
    for k in np.tile(np.flatnonzero(seen), defaults.DAMPING_SWEEPS):
        gains[k] = np.clip(gains[k] + (pull[k] - curvature[k] @ gains) / curvature[k, k], 0, 1)
    gain = (1 - gains) @ (curvature @ (1 + gains) - 2 * pull)
    of_mean = -about_mean.change(0 * offsets, np.nan_to_num(result.factor(name, mode)[rows] - mean))
    return gains if gain > defaults.WORTH_DAMPING * of_mean else np.ones(len(mean))


def _optimism(
    result: Record, mode: str, name: str, rows: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    """What each component seems to predict only because its loadings were fitted to these rows."""
    fitted = np.nan_to_num(result.factor(name, mode))
    inverse = invert(gram([fitted[result.slopes[mode][name][1] > 0]]).conj())
    leverage = diagonal(inverse @ hermitian(fitted[rows]) @ offsets)
    loadings = sum(map(len, result[name].factors)) - len(fitted)
    return leverage * loadings * noise_variance(result, name)


def _evidence(result: Record, mode: str, name: str, rows: np.ndarray) -> Evidence:
    """That of fitted samples, as if their gaps were spread evenly."""
    axis, (slopes, shares) = result.modes[name].index(mode), result.slopes[mode][name]
    grams = shares[rows, None, None] * complete_gram(result, name, axis)
    target = slopes[rows] + times_gram(np.nan_to_num(result.factor(name, mode)[rows]), grams)
    return Evidence(name, axis, Quadratic(grams, target), shares[rows])
