"""What a result leaves of its data."""

from typing import Any

import numpy as np

from jaxcpd.analysis import residuals
from jaxcpd.analysis.as_fitted import as_fitted
from jaxcpd.data.checks import known
from jaxcpd.data.dataset import Data, all_modes
from jaxcpd.results.record import Record


def core_consistency(result: Record, data: Any) -> dict[str, float]:
    """By data set, how trilinear the model is, in percent.

    It is 100 if interactions between components would explain nothing more, and falls, even below
    0, once the rank is too high. It says nothing about a matrix.
    """
    sets = as_fitted(result, data)
    return {
        name: residuals.core_consistency(own.values, result[name], outlier_limit(result, name, own))
        for name, own in sets.items()
    }


def outlier_limit(result: Record, name: str, data: Data) -> float:
    """The size at which a residual stops counting: 3 sigma under a loss that resists outliers."""
    return 3 * result.sigma[name] if data.loss is not None and data.loss.resistant else np.inf


def residuals_by_index(result: Record, data: Any, mode: str) -> dict[str, np.ndarray]:
    sets, found = as_fitted(result, data), {}
    known([mode], all_modes(own.modes for own in sets.values()), "residuals", "mode")
    for name, own in sets.items():
        if mode in own.modes:
            squares, counts = residuals.profile(own.values, result[name], own.modes.index(mode))
            found[name] = (
                np.sqrt(squares / np.where(counts > 0, counts, np.nan)) / result.sigma[name]
            )
    return found
