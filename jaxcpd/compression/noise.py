"""Noise levels from each data set's own low-rank residual."""

import math
from collections.abc import Mapping

import numpy as np

from jaxcpd.algebra.arrays import squared
from jaxcpd.algebra.cp import expand, parameters
from jaxcpd.algebra.products import project, unfold
from jaxcpd.algebra.solo import alternate, careful_fit, solo_fit, squared_error, strongest
from jaxcpd.algebra.subspaces import leading, lift
from jaxcpd.compression.survey import Survey
from jaxcpd.data.forms.base import Outline
from jaxcpd.data.forms.listed import Listed

FLOOR = 1e-6
"""The least noise believed, as a share of the root mean square entry (120 dB)."""

_UNKNOWN = 0.1
"""The share assumed when no data set can tell (20 dB). Equal shares give equal say per entry."""

_FEWEST = 8
"""Residual degrees of freedom below which a residual says too little about the noise."""


def noise_of_complete(surveyed: Survey, shape: tuple[int, ...], rank: int) -> float | None:
    """Noise over root mean square entry, from the residual at a multilinear rank of `rank`.

    Where the rank exceeds all lengths but one, that model is far looser than CP and leaves too
    little, so a rough CP fit of the core gives the residual instead.
    """
    look, gain = surveyed
    lengths = sorted(length for length in shape if length > 1)
    if len(lengths) > 2 and lengths[-2] < rank < math.prod(lengths[:-1]):
        factors = solo_fit(look.core, None, rank, np.random.default_rng(0))
        residual = look.lost - gain + squared_error(look.core, None, factors)
        return share_of_residual(residual, math.prod(shape), parameters(shape, rank))
    ranks = [min(rank, length) for length in shape]
    ranks = [min(r, math.prod(ranks) // r) for r in ranks]
    bases = [leading([unfold(look.core, axis)], r)[0] for axis, r in enumerate(ranks)]
    fitted = math.prod(ranks) + sum(r * (length - r) for r, length in zip(ranks, shape))
    residual = 1 - gain - squared(project(look.core, bases)).sum()
    return share_of_residual(residual, math.prod(shape), fitted)


def noise_of_gappy(outline: Outline, rank: int) -> float | None:
    """Noise over root mean square entry, from the residual of a CP fit to the observed entries."""
    tensor, mask, _ = outline
    assert mask is not None
    counts = [unfold(mask, axis).sum(axis=1) for axis in range(mask.ndim)]
    fitted = parameters([np.minimum(count / rank, 1).sum() for count in counts], rank)
    narrow = mask.ndim == 2 and min(map(np.count_nonzero, counts)) <= rank
    if narrow or mask.sum() - fitted < _FEWEST:
        return None
    residual = squared(tensor - filled(outline, rank)).sum(where=mask)
    return share_of_residual(residual, int(mask.sum()), fitted)


def noise_of_listed(form: Listed, rank: int) -> float | None:
    """Noise over root mean square entry, from the residual of a rough fit of a sparse array."""
    tensor, _, bases = form.outline(rank)
    rng, fits = np.random.default_rng(0), []
    for spare in (0, 2, 4) if form.missing else (0,):
        start = solo_fit(tensor, None, rank + spare, rng)
        fit = form.rough_fit([lift(b, f) for b, f in zip(bases, start)], 50 * form.missing)
        fits.append(form.rough_fit(strongest(fit, rank), 70 if form.missing else 10))
    factors = min(fits, key=form.error)
    counts = [form.observed(axis) for axis in range(len(factors))]
    rows = [n if c is None else int(np.count_nonzero(c)) for n, c in zip(form.shape, counts)]
    entries = len(form.values) if form.missing else math.prod(form.shape)
    return share_of_residual(float(form.error(factors)), entries, parameters(rows, rank))


def noise_despite_outliers(outline: Outline, rank: int) -> float | None:
    """Noise over root mean square entry, from the median error of a fit that drops outliers."""
    tensor, mask, _ = outline
    assert mask is not None
    entries = int(mask.sum())
    fitted = parameters(mask.shape, rank)
    if entries - fitted < _FEWEST or (mask.ndim == 2 and min(mask.shape) <= rank):
        return None
    factors = solo_fit(tensor, mask, rank, np.random.default_rng(0))
    per_median = 1.201 if np.iscomplexobj(tensor) else 1.483
    for sweeps in (20, 20, 200, 0):
        errors = np.abs(tensor - expand(factors))
        deviation = per_median * np.median(errors[mask])
        kept = mask & (errors <= 3 * deviation)
        factors = alternate(tensor * kept, kept, factors, sweeps, ridge=False)
    return share_of_residual(deviation**2 * entries, entries, fitted)


def filled(outline: Outline, rank: int) -> np.ndarray:
    """A low-rank model of a data set with gaps."""
    return expand(careful_fit(outline.tensor, outline.mask, rank))


def fill_unknown(shares: Mapping[str, float | None]) -> dict[str, float]:
    """Give the lowest signal-to-noise ratio of the others to a data set that cannot tell its own.

    Such a data set, a matrix with no more columns than the rank for one, is fitted exactly. It
    looks noiseless, and trusting that would let it overrule all the rest.
    """
    worst = max((share for share in shares.values() if share is not None), default=_UNKNOWN)
    return {name: worst if share is None else share for name, share in shares.items()}


def share_of_residual(residual: float, entries: int, fitted: float) -> float | None:
    if entries - fitted < _FEWEST:
        return None
    return max(FLOOR, math.sqrt(max(residual, 0) * entries / (entries - fitted)))
