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
from jaxcpd.forms.base import noise_edge
from jaxcpd.linalg.arrays import squared
from jaxcpd.linalg.cp import CP, normalise
from jaxcpd.results.losses import curvature
from jaxcpd.results.record import Record


def core_consistency(result: Record, data: Any) -> dict[str, float]:
    """By data set, how trilinear the model is, in percent.

    It is 100 if interactions between components would explain nothing more, and falls, even below
    0, once the rank is too high. It says nothing about a matrix. The weights are spread evenly over
    the factors. A data set is not judged on components that it does not see and another one does.
    """
    found, seen = {}, seen_parts(result)
    for name, own in as_fitted(result, data).items():
        values, under = of_model.entrywise(name, own, sigma := result.sigma[name])
        limit = outlier_limit(own) * sigma
        found[name] = of_model.core_consistency(values, seen[name], limit, under.loss)
    return found


def seen_parts(result: Record) -> dict[str, CP]:
    """Each model without the components that only fit noise there, and that another one sees."""
    sizes, columns = {}, result.columns[sample_mode(result, None)]
    for name, (weights, factors) in result.models.items():
        squares = squared(normalise(CP(weights, list(map(np.nan_to_num, factors)))).weights)
        noise = (result.noise[name] or result.sigma[name]) ** 2 / curvature(result, name)
        free = [len(f) for m, f in zip(result.modes[name], factors) if len(result.columns[m]) == 1]
        edge = noise_edge(free or [1]) * noise + defaults.EXACT_FIT**0.5 * squares.max()
        sizes[name] = squares > defaults.SEEN * edge
    clear = {k for name, own in columns.items() for k in np.array(own)[sizes[name]]}
    kept = {n: sizes[n] | ~np.isin(columns.get(n, -1), list(clear)) for n in result.models}
    return {
        name: CP(weights[own], [factor[:, own] for factor in factors])
        for name, (weights, factors) in result.models.items()
        for own in [kept[name] | ~kept[name].any()]
    }


def contributions(result: Record, data: Any) -> dict[str, np.ndarray]:
    """The Shapley values of the explained share, which under squared error are in closed form."""
    found = {}
    for name, own in as_fitted(result, data).items():
        values, under = of_model.entrywise(name, own, result.sigma[name])
        weights, factors = result[name]
        with_data, with_model = of_model.shares(values, result[name])
        if under.loss is not None and under.loss.deviance:
            found[name] = result.explained[name] * with_model / (with_model.sum() or 1)
        else:
            nothing = CP(0 * weights, list(map(np.nan_to_num, factors)))
            norm = of_model.profile(values, nothing, 0).squares.sum()
            found[name] = (2 * with_data - with_model) / norm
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
