"""What a result leaves of its data."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxcpd import defaults
from jaxcpd.analysis import residuals as of_model
from jaxcpd.analysis.as_fitted import as_fitted, is_fitted, new_mode
from jaxcpd.analysis.prediction import Cohort, cohort, like_input, sample_mode
from jaxcpd.analysis.scores import with_rows
from jaxcpd.data.checks import known
from jaxcpd.data.dataset import Data, all_modes
from jaxcpd.results.record import Record


def core_consistency(result: Record, data: Any) -> dict[str, float]:
    """By data set, how trilinear the model is, in percent.

    It is 100 if interactions between components would explain nothing more, and falls, even below
    0, once the rank is too high. It says nothing about a matrix.
    """
    found = {}
    for name, own in as_fitted(result, data).items():
        values, under = of_model.entrywise(name, own, sigma := result.sigma[name])
        limit = outlier_limit(own) * sigma
        found[name] = of_model.core_consistency(values, result[name], limit, under.loss)
    return found


def outlier_limit(data: Data) -> float:
    """The sigmas at which a residual stops counting, under a loss that resists outliers."""
    return defaults.OUTLIER if data.loss is not None and data.loss.resistant else np.inf


def residuals(result: Record, data: Any, mode: str, prepared: bool) -> dict[str, Any]:
    if (scored := new_mode(result, data, [sample_mode(result, None), mode])) is not None:
        new: Cohort | None = cohort(result, data, scored, prepared)
    else:
        sets = as_fitted(result, data, prepared=prepared)
        new = _other_samples(result, data, sets, prepared)
    if new is None:
        return _by_index(result, sets, mode, None)
    found = _by_index(result, new.sets, mode, new)
    labels = {n: new.labels if mode == new.mode else result.labels.get((n, mode)) for n in found}
    return {n: like_input(own, [(mode, labels[n])], data) for n, own in found.items()}


def _other_samples(
    result: Record, data: Any, sets: Mapping[str, Data], prepared: bool
) -> Cohort | None:
    """Samples that look like the fitted ones are a new cohort if most of them need other scores."""
    mode = sample_mode(result, None)
    plain = all(own.modes.count(mode) == 1 for own in sets.values())
    unknown = "prepared" in result.settings and not result.preprocessing
    if not plain or mode not in result.scored or is_fitted(result, sets):
        return None
    new = cohort(result, data, mode, prepared or unknown)
    before, after = (
        np.nanmedian(np.concatenate(list(_by_index(result, own, mode, scored).values())))
        for own, scored in ((sets, None), (new.sets, new))
    )
    return new if after < defaults.OTHER_SAMPLES * before else None


def residuals_by_index(result: Record, data: Any, mode: str) -> dict[str, np.ndarray]:
    """Of the fitted indices."""
    return _by_index(result, as_fitted(result, data), mode, None)


def _by_index(
    result: Record, sets: Mapping[str, Data], mode: str, new: Cohort | None
) -> dict[str, np.ndarray]:
    known([mode], all_modes(own.modes for own in sets.values()), "residuals", "mode")
    found = {}
    for name, own in sets.items():
        if mode in own.modes:
            model = result[name]
            if new is not None:
                model = with_rows(model, own.modes, new.mode, new.seen_by(result, name).rows)
            squares, counts = of_model.standardised(
                name, own, result.sigma[name], model, own.modes.index(mode)
            )
            found[name] = np.sqrt(squares / np.where(counts > 0, counts, np.nan))
    return found
