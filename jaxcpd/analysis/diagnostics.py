"""What a result leaves of its data."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxcpd import defaults
from jaxcpd.analysis import residuals as of_model
from jaxcpd.analysis.as_fitted import as_fitted, new_mode
from jaxcpd.analysis.prediction import Cohort, cohort, like_input, sample_mode, with_rows
from jaxcpd.analysis.residuals import profile
from jaxcpd.data.checks import known
from jaxcpd.data.dataset import Data, all_modes
from jaxcpd.data.gather import named_sets
from jaxcpd.data.levels import Levels
from jaxcpd.linalg.cp import CP
from jaxcpd.results.record import Record


def core_consistency(result: Record, data: Any) -> dict[str, float]:
    """By data set, how trilinear the model is, in percent.

    It is 100 if interactions between components would explain nothing more, and falls, even below
    0, once the rank is too high. It says nothing about a matrix.
    """
    sets = as_fitted(result, data)
    return {
        name: of_model.core_consistency(
            own.values, result[name], outlier_limit(own) * result.sigma[name]
        )
        for name, own in sets.items()
    }


def outlier_limit(data: Data) -> float:
    """The sigmas at which a residual stops counting, under a loss that resists outliers."""
    return defaults.OUTLIER if data.loss is not None and data.loss.resistant else np.inf


def residuals(result: Record, data: Any, mode: str, prepared: bool) -> dict[str, Any]:
    if (scored := new_mode(result, data)) is not None:
        new = cohort(result, data, scored, prepared)
        found = _by_index(result, new.sets, mode, new)
        labels = {n: new.labels if mode == scored else result.labels.get((n, mode)) for n in found}
        return {n: like_input(own, [(mode, labels[n])], data) for n, own in found.items()}
    sets = as_fitted(result, data, prepared=prepared)
    labelled = any(own.labels for own in named_sets(data).values())
    return _by_index(result, sets, mode, None if labelled else _other_samples(result, sets))


def _other_samples(result: Record, sets: Mapping[str, Data]) -> Cohort | None:
    """As many samples as were fitted are a new cohort if most of them need other scores."""
    mode = sample_mode(result, None)
    plain = all(own.modes.count(mode) == 1 and own.loss is None for own in sets.values())
    if not plain or mode not in result.scored or is_fitted(result, sets):
        return None
    new = cohort(result, sets, mode, prepared=True)
    before, after = (_by_index(result, sets, mode, own) for own in (None, new))
    with np.errstate(all="ignore"):
        ratios = np.concatenate([after[name] / before[name] for name in sets])
    return new if np.nanmedian(ratios) < defaults.OTHER_SAMPLES else None


def residuals_by_index(result: Record, data: Any, mode: str) -> dict[str, np.ndarray]:
    """Of the fitted indices."""
    return _by_index(result, as_fitted(result, data), mode, None)


def is_fitted(result: Record, sets: Mapping[str, Data]) -> bool:
    """Whether the model explains as much of each data set as it did of the fitted one."""
    for name, own in sets.items():
        weights, factors = result[name]
        error, norm = (
            profile(own.values, CP(w, factors), 0).squares.sum() for w in (weights, 0 * weights)
        )
        if not np.isclose(error, norm * (1 - result.explained[name]), 1e-3, 1e-9 * norm):
            return False
    return True


def _by_index(
    result: Record, sets: Mapping[str, Data], mode: str, new: Cohort | None
) -> dict[str, np.ndarray]:
    known([mode], all_modes(own.modes for own in sets.values()), "residuals", "mode")
    found = {}
    for name, own in sets.items():
        if mode in own.modes:
            axis, levels = own.modes.index(mode), Levels.of(name, own.values, own.sigma)
            model = result[name]
            if new is not None:
                model = with_rows(model, own.modes, new.mode, new.seen_by(result, name).rows)
            squares, counts = profile(own.values, model, axis, levels)
            sigma = result.sigma[name] if levels is None else levels.typical
            found[name] = np.sqrt(squares / np.where(counts > 0, counts, np.nan)) / sigma
    return found
