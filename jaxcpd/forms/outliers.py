"""Rough fits of data with outliers, before its noise level is known."""

from typing import NamedTuple

import numpy as np

from jaxcpd import defaults
from jaxcpd.data.losses import Huber
from jaxcpd.forms.base import Approximation, Fit
from jaxcpd.forms.masked import as_form
from jaxcpd.linalg.arrays import Array, Scalar
from jaxcpd.linalg.cp import expand


class ResistantFit(NamedTuple):
    """Factors, and the deviation of the noise that their median error shows."""

    factors: list[np.ndarray]
    deviation: float


def resistant_fit(data: Approximation, rank: int, fit: Fit) -> ResistantFit:
    """Trimmed least squares on clipped data, which reweighting then takes to the data itself.

    Clipped outliers can still hide a weak component, so two more attempts begin on harder clips.
    """
    cut = clipped(data)
    starts = cut, *(clipped(data, quantile, 1) for quantile in defaults.HARD_CLIPS)
    found = [_trimmed(cut, start, rank, fit) for start in starts]
    # The median error cannot tell whether a fit has a narrow peak. Huber's loss can.
    loss, sigma = Huber(), min(own.deviation for own in found)
    best = min(found, key=lambda own: loss(_errors(cut, own.factors), np.zeros(1), sigma).sum())
    for _ in range(defaults.REWEIGHTINGS):
        limit, before = defaults.HUBER * best.deviation, best
        weights = _weights(data) * limit / np.maximum(_errors(data, best.factors), limit)
        factors = fit(as_form(data._replace(weights=weights)), rank, start=best.factors)
        best = ResistantFit(factors, _deviation(data, _errors(data, factors)))
        move = np.abs(expand(factors) - expand(before.factors)).max()
        if move < defaults.OUTLIER * best.deviation:
            break
    return best


def ceiling(
    values: np.ndarray, quantile: float = defaults.LARGE_QUANTILE, times: float = defaults.OUTLIER
) -> float:
    """A size that ordinary values stay below."""
    sizes = np.abs(values)
    return times * float(np.quantile(sizes[sizes > 0], quantile))


def within(values: Array, limit: Scalar) -> Array:
    """Real or complex values, cut to a size."""
    return values / np.maximum(abs(values) / limit, 1)


def clipped(data: Approximation, *rule: float) -> Approximation:
    """No entry is above the `ceiling`, so none can claim a component."""
    return data._replace(tensor=within(data.tensor, ceiling(data.tensor, *rule)))


def winsorised(data: Approximation, found: ResistantFit) -> Approximation:
    """No entry is further from a fit than noise would take it."""
    excess = np.maximum(_errors(data, found.factors) / (defaults.OUTLIER * found.deviation), 1)
    residual = data.tensor - expand(found.factors)
    return data._replace(tensor=data.tensor - residual * (1 - 1 / excess))


def median_deviation(values: np.ndarray, errors: np.ndarray, counts: Array | None = None) -> float:
    """The deviation of Gaussian errors with the median size of these, each for `counts` entries.

    Exact zeros in the data are mostly structure or clipping. Many would pull the median to 0.
    """
    measured, per_median = values != 0, 1.201 if np.iscomplexobj(values) else 1.483
    if counts is None:
        return per_median * float(np.median(errors[measured]))
    shares = np.broadcast_to(counts, values.shape)[measured]
    return per_median * np.quantile(errors[measured], 0.5, weights=shares, method="inverted_cdf")


def _trimmed(data: Approximation, start: Approximation, rank: int, fit: Fit) -> ResistantFit:
    """From a fit of `start`, refits of the data without the outliers of the last."""
    weights, form = _weights(data), as_form(start)
    # Where most entries are missing, one rough fit often fails.
    factors = fit(form, rank, careful=2 * form.entries < data.tensor.size)
    for rounds_left in range(defaults.TRIMMING_ROUNDS, -1, -1):
        errors = _errors(data, factors)
        deviation = _deviation(data, errors)
        if rounds_left:
            kept = errors <= defaults.OUTLIER * deviation
            trimmed = data._replace(tensor=data.tensor * kept, weights=weights * kept)
            factors = fit(as_form(trimmed), rank, start=factors)
    return ResistantFit(factors, deviation)


def _deviation(data: Approximation, errors: np.ndarray) -> float:
    """Above zero even for an exact fit, so that it can divide."""
    return max(median_deviation(data.tensor, errors), np.finfo(float).eps / data.tensor.size**0.5)


def _errors(data: Approximation, factors: list[np.ndarray]) -> np.ndarray:
    """Their sizes at the typical noise level; zero at gaps."""
    return np.abs(data.tensor - expand(factors)) * np.sqrt(_weights(data), dtype=float)


def _weights(data: Approximation) -> np.ndarray:
    return np.ones((1,) * data.tensor.ndim, bool) if data.weights is None else data.weights
