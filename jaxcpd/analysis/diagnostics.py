"""What a result leaves of its data."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxcpd import defaults
from jaxcpd.analysis import residuals as of_model
from jaxcpd.analysis.as_fitted import as_fitted, given_sets, is_fitted, new_mode
from jaxcpd.analysis.prediction import Cohort, cohort, like_input, sample_mode
from jaxcpd.analysis.slices import Flat, left_inverses
from jaxcpd.data.checks import known
from jaxcpd.data.dataset import Data, all_modes
from jaxcpd.forms.base import clear_rank, like_unfolding, noise_edge
from jaxcpd.forms.dense import Dense
from jaxcpd.linalg.cp import CP, absorb, expand
from jaxcpd.linalg.subspaces import lift
from jaxcpd.multistart.uncoupled import fit_alone
from jaxcpd.results.losses import curvature
from jaxcpd.results.record import Record


def core_consistency(result: Record, data: Any) -> dict[str, float]:
    """By data set, how trilinear the model is, in percent.

    It is 100 if interactions between components would explain nothing more, and falls, even below
    0, once the rank is too high. It says nothing about a matrix. The weights are spread evenly over
    the factors. A data set that sees only some of the components is judged on those. With an
    evolving mode it is that of the projected slices.
    """
    found, seen = {}, seen_parts(result)
    for name, own in as_fitted(result, data).items():
        rows, model, present = Flat.of(own, seen[name])
        values, under = of_model.entrywise(name, rows, sigma := result.sigma[name])
        limit, inverses = outlier_limit(own) * sigma, None
        if own.slices and present is not None:
            inverses = left_inverses(seen[name], own.slices.axes(own.modes), present)
        found[name] = of_model.core_consistency(values, model, limit, under.loss, inverses)
    return found


def seen_parts(result: Record) -> dict[str, CP]:
    """Each model at the rank that its data set sees, if together they see all the components.

    That rank is its clearest unfolding's, since spare components can also be copies that cancel.
    """
    mode, models = sample_mode(result, None), dict(result.models)
    whitened = {}
    for name in result.columns[mode]:
        (weights, factors), noise = result[name], result.noise[name] or result.sigma[name]
        gain = curvature(result, name) ** 0.5 / noise
        whitened[name] = absorb(CP(gain * weights, list(map(np.nan_to_num, factors))))
    axes = {name: result.modes[name].index(mode) for name in whitened}
    lengths = {len(own[axes[name]]) for name, own in whitened.items()}
    if len(whitened) < 2 or len(lengths) > 1:
        return models
    edges = {name: defaults.SEEN * noise_edge(models[name].shape) for name in whitened}
    joint = np.hstack(
        [like_unfolding(own, axes[n]) / edges[n] ** 0.5 for n, own in whitened.items()]
    )
    if (np.linalg.svdvals(joint) > 1).sum() < max(models[name].rank for name in whitened):
        return models
    for name, own in whitened.items():
        if (
            0 < (rank := clear_rank(own, edges[name])) < models[name].rank
            and name not in result.evolving
        ):
            models[name] = _at_rank(models[name], rank)
    return models


def _at_rank(model: CP, rank: int) -> CP:
    """The nearest model of a lower rank."""
    bases, factors = zip(*map(np.linalg.qr, map(np.nan_to_num, absorb(model))))
    size = float(np.linalg.norm(core := expand(factors)))
    nearest = fit_alone(Dense(size, core), rank, careful=True)
    return CP(np.full(rank, size), list(map(lift, bases, nearest)))


def contributions(result: Record, data: Any) -> dict[str, np.ndarray]:
    """The Shapley values of the explained share, which under squared error are in closed form."""
    found = {}
    for name, own in as_fitted(result, data).items():
        rows, model, _ = Flat.of(own, result[name])
        (values, under), (weights, factors) = (
            of_model.entrywise(name, rows, result.sigma[name]),
            model,
        )
        with_data, with_model = of_model.shares(values, model)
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
    return {
        n: own
        if isinstance(own, list)
        else like_input(own, [(mode, labels[n])], given_sets(result, data))
        for n, own in found.items()
    }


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
) -> dict[str, Any]:
    known([mode], all_modes(own.modes for own in sets.values()), "residuals", "mode")
    found: dict[str, Any] = {}
    for name, own in sets.items():
        if mode in own.modes:
            model = result[name] if new is None else new.model(result, name)
            flat = Flat.of(own, model)
            sums = of_model.standardised(
                name, flat.data, result.sigma[name], flat.model, flat.axis(mode)
            )
            squares, counts = (flat.summed(values, mode) for values in sums)
            found[name] = np.sqrt(squares / np.where(counts > 0, counts, np.nan))
            if own.slices and mode == own.slices.mode:
                found[name] = own.slices.split(found[name].reshape(len(own.slices.lengths), -1))
    return found
