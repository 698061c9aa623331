"""Scores and predictions for new samples."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxcpd.analysis.as_fitted import as_fitted
from jaxcpd.analysis.damping import damped
from jaxcpd.analysis.scores import Evidence, Scores, scores
from jaxcpd.data.align import align
from jaxcpd.data.checks import known
from jaxcpd.data.dataset import Data, Steps
from jaxcpd.data.gather import named_sets
from jaxcpd.data.levels import Levels
from jaxcpd.data.preprocess import in_original_units, is_by_index
from jaxcpd.data.stored import in_memory
from jaxcpd.linalg.arrays import Scalar, double
from jaxcpd.linalg.cp import CP, absorb, expand
from jaxcpd.results.record import Record, dense


class Cohort(NamedTuple):
    """New indices of a mode: their data as the fit would have it, any labels, and their scores."""

    mode: str
    sets: dict[str, Data]
    labels: np.ndarray | None
    scores: Scores
    shares: dict[str, np.ndarray]
    """By data set, the share of its entries that each index has."""

    def seen_by(self, result: Record, name: str) -> Scores:
        own = self.scores.of_columns(result.columns[self.mode][name])
        return damped(result, self.mode, name, own, self.shares)


def with_rows(model: CP, modes: Sequence[str], mode: str, rows: np.ndarray) -> CP:
    return CP(model.weights, [rows if m == mode else f for m, f in zip(modes, model.factors)])


def reconstruct(result: Record, name: str, original: bool) -> np.ndarray:
    known([name], result.models, "reconstruct", "data set")
    model = result[name]
    for mode, tested in result.slopes.items():
        if name in tested and not tested[name][1].all():
            rows = result.factor(name, mode)
            sure = Scores(rows, np.zeros((*rows.shape, 1)) * rows[:, None])
            shares = {other: own for other, (_, own) in tested.items()}
            model = with_rows(
                model, result.modes[name], mode, damped(result, mode, name, sure, shares).rows
            )
    return in_original_units(dense(model), result.preprocessing.get(name, ()) if original else ())


def sample_mode(result: Record, mode: str | None) -> str:
    """The mode given, or else the first of those that the most data sets have."""
    known([mode] if mode is not None else [], result.columns, "mode", "mode")
    modes = [name for own in result.modes.values() for name in own]
    return max(modes, key=modes.count) if mode is None else mode


def cohort(result: Record, data: Any, mode: str | None, prepared: bool) -> Cohort:
    if "prepared" in result.settings and not (result.preprocessing or prepared):
        raise ValueError(
            f"This model is of data after {result.settings['prepared']}, and does not hold those "
            "means and scales. Apply the fitted data's to the new data, and pass prepared=True."
        )
    mode = sample_mode(result, mode)
    if mode not in result.scored:
        raise ValueError(
            f"New indices of mode {mode!r} have no common scores under its coupling, "
            f"{result.couplings[mode]}."
        )
    sets, labels = align(as_fitted(result, data, mode, prepared), lambda name, own: own == mode)
    evidence = []
    for name, own in sets.items():
        if own.modes.count(mode) != 1:
            raise ValueError(
                f"Data set {name!r} must have mode {mode!r} once, to score its indices."
            )
        if own.loss is not None:
            raise ValueError(
                f"New scores are by least squares, not by the loss of {name!r}. Pass it without "
                "one, with any outliers set to NaN."
            )
        values = np.asarray(in_memory(own.values), double(own.values.dtype))
        if np.isinf(values).any():
            raise ValueError(f"Data set {name!r} has an infinite entry.")
        precision: Scalar = result.weight[name] / result.sigma[name] ** 2
        if levels := Levels.of(name, values, own.sigma):
            precision = result.weight[name] * levels._replace(typical=1.0).weights(
                ~np.isnan(values)
            )
        evidence.append(Evidence.of(result, name, own.modes.index(mode), values, precision))
    if len({len(own.shares) for own in evidence}) > 1:
        raise ValueError(f"The new data sets differ in the length of mode {mode!r}.")
    found, shares = scores(result, mode, evidence), {own.name: own.shares for own in evidence}
    return Cohort(mode, sets, labels.get((evidence[0].name, mode)), found, shares)


def transform(result: Record, data: Any, mode: str | None, prepared: bool) -> Any:
    new = cohort(result, data, mode, prepared)
    columns = "component" + "_" * (new.mode == "component")
    axes = [(new.mode, new.labels), (columns, np.arange(new.scores.rows.shape[1]))]
    return like_input(new.scores.rows, axes, data)


def predict(
    result: Record,
    data: Any,
    name: str,
    mode: str | None,
    prepared: bool,
    original: bool,
    std: bool,
) -> Any:
    known([name], result.models, "predict", "data set")
    mode = sample_mode(result, mode)
    known([mode], result.modes[name], "predict", f"mode of {name!r}")
    new = cohort(result, data, mode, prepared)
    own, modes = new.seen_by(result, name), result.modes[name]
    if unknown := np.flatnonzero(np.isnan(own.rows).all(axis=0)).tolist():
        raise ValueError(f"The data given does not determine components {unknown} of {name!r}.")
    steps = _steps(result, new, name) if original else ()
    axes = [(m, new.labels if m == mode else result.labels.get((name, m))) for m in modes]
    mean = in_original_units(dense(with_rows(result[name], modes, mode, own.rows)), steps)
    if not std:
        return like_input(mean, axes, data)
    sizes = tuple(step for step in steps if step[0] == "scale")
    deviation = in_original_units(np.sqrt(_variance(result, name, mode, own.covariances)), sizes)
    deviation[np.isnan(mean)] = np.nan
    return like_input(mean, axes, data), like_input(deviation, axes, data)


def like_input(values: np.ndarray, axes: list[tuple[str, np.ndarray | None]], data: Any) -> Any:
    """A `DataArray` with these modes and labels, if the data has any labels."""
    if len(dict(axes)) < len(axes) or not any(own.labels for own in named_sets(data).values()):
        return values
    import xarray as xr

    coords = {mode: (mode, labels) for mode, labels in axes if labels is not None}
    return xr.DataArray(values, coords, list(dict(axes)))


def _steps(result: Record, new: Cohort, name: str) -> Steps:
    steps, axes = result.preprocessing.get(name, ()), [result.modes[name].index(new.mode)]
    if not any(is_by_index(kind, axis, axes) for kind, axis, _ in steps):
        return steps
    if name not in new.sets or not new.sets[name].steps:
        raise ValueError(
            f"Each index of mode {new.mode!r} of {name!r} was centred or scaled by its own "
            "amounts, so new ones have original units only if that data set is given, as measured."
        )
    return new.sets[name].steps


def _variance(result: Record, name: str, mode: str, covariances: np.ndarray) -> np.ndarray:
    """That of a new measurement: from the scores' uncertainty and the noise."""
    if (noise := result.noise[name]) is None or result.modes[name].count(mode) > 1:
        raise ValueError(
            f"return_std needs one noise level for all entries of {name!r}, and mode {mode!r} only "
            "once. With a sigma for each entry, counts or a loss of your own, there is none."
        )
    axis = result.modes[name].index(mode)
    pairs = [f.conj()[:, None, :] * f[:, :, None] for f in absorb(result[name], axis - 1)]
    pairs[axis] = covariances.conj()
    of_scores = expand([pair.reshape(len(pair), -1) for pair in pairs]).real
    return np.maximum(of_scores, 0) + noise**2
