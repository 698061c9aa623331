"""What a result leaves of its data."""

from typing import Any

import numpy as np

from jaxcpd import defaults
from jaxcpd.analysis import residuals
from jaxcpd.analysis.as_fitted import as_fitted
from jaxcpd.data.checks import known
from jaxcpd.data.dataset import Data, all_modes
from jaxcpd.data.levels import Levels
from jaxcpd.results.record import Record


def core_consistency(result: Record, data: Any) -> dict[str, float]:
    """By data set, how trilinear the model is, in percent.

    It is 100 if interactions between components would explain nothing more, and falls, even below
    0, once the rank is too high. It says nothing about a matrix.
    """
    sets = as_fitted(result, data)
    return {
        name: residuals.core_consistency(
            own.values, result[name], outlier_limit(own) * result.sigma[name]
        )
        for name, own in sets.items()
    }


def outlier_limit(data: Data) -> float:
    """The sigmas at which a residual stops counting, under a loss that resists outliers."""
    return defaults.OUTLIER if data.loss is not None and data.loss.resistant else np.inf


def residuals_by_index(result: Record, data: Any, mode: str) -> dict[str, np.ndarray]:
    sets, found = as_fitted(result, data), {}
    known([mode], all_modes(own.modes for own in sets.values()), "residuals", "mode")
    for name, own in sets.items():
        if mode in own.modes:
            axis, levels = own.modes.index(mode), Levels.of(name, own.values, own.sigma)
            squares, counts = residuals.profile(own.values, result[name], axis, levels)
            sigma = result.sigma[name] if levels is None else levels.typical
            found[name] = np.sqrt(squares / np.where(counts > 0, counts, np.nan)) / sigma
    return found
