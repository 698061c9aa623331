"""Rows that sum up those above them, known by their numbers."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

_STATISTICS: list[Callable[..., Any]] = [
    np.nanmean,
    np.nanmedian,
    lambda values, axis: np.nanstd(values, axis, ddof=1),
]


def is_sum(values: np.ndarray) -> bool:
    """Two rows often add up to a third in made-up data, so that needs more digits."""
    return _chance(values, np.nansum) < (0.1 if len(values) > 3 else 1e-3)


def summaries(values: np.ndarray) -> list[int]:
    """They stand first or last, and a row of means may have a few others after it."""
    ends = [(k, values[: k + 1]) for k in range(len(values))[-4:]] + [(0, values[::-1])]
    return [k for k, rows in ends if _is_summary(rows)]


def _is_summary(values: np.ndarray) -> bool:
    return is_sum(values) or any(_chance(values, own) < 1e-3 for own in _STATISTICS)


def _chance(values: np.ndarray, statistic: Callable[..., np.ndarray]) -> float:
    """That a last row of data is as near a statistic of the others; 1 if any digit differs."""
    values = values[:, np.isfinite(values[-1]) & (np.isfinite(values[:-1]).sum(axis=0) > 0)]
    if np.count_nonzero(np.nan_to_num(values).any(axis=1)) < 3 or np.isinf(values).any():
        return 1
    above, last = values[:-1], values[-1]
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        miss = abs(statistic(above, 0) - last)
        if (miss > len(above) ** 0.5 + 1e-9 * abs(last)).any():
            return 1
        step, own = _step(values[-1:]), _step(above)
        # A sum may have been taken before its terms were rounded.
        is_rounded = statistic is np.nansum and own < 1
        slack = np.maximum(0.51 * step, is_rounded * own * len(above) ** 0.5)
        if not (miss <= slack + 1e-9 * abs(last)).all():
            return 1
        width = np.minimum(step, own) + 2 * miss
        spread = np.nanmax(values, 0) - np.nanmin(values, 0) + width
        as_near = (abs(above - last) <= width / 2).mean(axis=0)
        return float(np.clip(width / spread, as_near, 1).prod())


def _step(values: np.ndarray) -> np.ndarray:
    """The place of each column's last digit."""
    return 10.0 ** -np.sum([(abs(values.round(k) - values) > 0).any(0) for k in range(9)], axis=0)
