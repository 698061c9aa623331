"""What can be asked of a result together with data."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcpd.algebra.arrays import double
from jaxcpd.algebra.cp import CP, absorb, expand, normalise, parameters
from jaxcpd.algebra.node import changed
from jaxcpd.analysis import errors, residuals
from jaxcpd.analysis.scores import Evidence, scores
from jaxcpd.data.align import align, placed
from jaxcpd.data.checks import known, listed
from jaxcpd.data.dataset import Data, all_modes
from jaxcpd.data.gather import gather, named_sets
from jaxcpd.data.stored import in_memory
from jaxcpd.model.couplings.columns import count

if TYPE_CHECKING:
    from jaxcpd.api.result import Result


def as_fitted(result: "Result", data: Any, new: str | None = None) -> dict[str, Data]:
    """Data sets with their axes and labels in the result's order. Mode `new` is left as it is."""
    sets = named_sets(data)
    known(sets, result.models, "data", "data set of this result")
    fitted = {}
    for name, own in sets.items():
        modes, values = result.modes[name], own.values
        unnamed = own.modes == Data(np.empty((0,) * len(own.modes))).modes
        order = list(range(len(own.modes)))
        if sorted(own.modes) == sorted(modes) and own.modes != modes:
            order = [own.modes.index(mode) for mode in modes]
            values = (values if hasattr(values, "transpose") else in_memory(values)).transpose(
                order
            )
        elif own.modes != modes and not (unnamed and len(own.modes) == len(modes)):
            raise ValueError(
                f"Data set {name!r} has modes {own.modes}, but was fitted with {modes}."
            )
        labels = {k: own.labels[old] for k, old in enumerate(order) if old in own.labels}
        for axis, mode in enumerate(modes):
            wanted, length = result.labels.get((name, mode)), len(result.factor(name, mode))
            if mode != new and wanted is not None and axis in labels:
                values = _reordered(
                    values, axis, labels.pop(axis), wanted, f"mode {mode!r} of {name!r}"
                )
            if mode != new and values.shape[axis] != length:
                raise ValueError(
                    f"Mode {mode!r} of data set {name!r} has length {values.shape[axis]}, but was "
                    f"fitted with {length}."
                )
        fitted[name] = changed(own, values=values, modes=modes, labels=labels)
    return fitted


def _reordered(values: Any, axis: int, labels: np.ndarray, wanted: np.ndarray, what: str) -> Any:
    if np.array_equal(labels, wanted):
        return values
    rows = {label: row for row, label in enumerate(wanted.tolist())}
    if strange := [label for label in labels.tolist() if label not in rows]:
        raise ValueError(f"The label {strange[0]!r} in {what} was not in the fit.")
    return placed(values, axis, np.array([rows[label] for label in labels.tolist()]), len(wanted))


def core_consistency(result: "Result", data: Any) -> dict[str, float]:
    """By data set, how trilinear the model is, in percent.

    It is 100 if interactions between components would explain nothing more, and falls, even below
    0, once the rank is too high. It says nothing about a matrix.
    """
    sets = as_fitted(result, data)
    return {
        name: residuals.core_consistency(own.values, result[name], outlier_limit(result, name, own))
        for name, own in sets.items()
    }


def outlier_limit(result: "Result", name: str, data: Data) -> float:
    """The size at which a residual stops counting: 3 sigma under a loss that resists outliers."""
    return 3 * result.sigma[name] if data.loss is not None and data.loss.resistant else np.inf


def residuals_by_index(result: "Result", data: Any, mode: str) -> dict[str, np.ndarray]:
    sets, found = as_fitted(result, data), {}
    known([mode], all_modes(own.modes for own in sets.values()), "residuals", "mode")
    for name, own in sets.items():
        if mode in own.modes:
            squares, counts = residuals.profile(own.values, result[name], own.modes.index(mode))
            found[name] = (
                np.sqrt(squares / np.where(counts > 0, counts, np.nan)) / result.sigma[name]
            )
    return found


def standard_errors(result: "Result", data: Any) -> dict[str, CP]:
    if result.obstacle is not None:
        raise ValueError(f"There are no standard errors, because {result.obstacle}.")
    sets = as_fitted(result, data)
    if absent := [name for name in result if name not in sets]:
        raise ValueError(f"Standard errors need all of the data, and {listed(absent)} is absent.")
    precisions = {name: result.weight[name] / result.sigma[name] ** 2 for name in result}
    noise, masks, loss = {}, {}, 0.0
    for name, own in sets.items():
        squares, counts = residuals.profile(own.values, result[name], 0)
        masks[name] = (
            _mask(own) if counts.sum() < math.prod(own.values.shape) * (1 - 1e-15) else None
        )
        noise[name] = _noise(result, name, float(squares.sum()), int(counts.sum()))
        loss += precisions[name] * squares.sum()
    if abs(loss - result.loss) > 1e-3 * result.loss + 1e-6 * sum(
        math.prod(d.values.shape) for d in sets.values()
    ):
        raise ValueError(
            "There are no standard errors, because this is not the data that was fitted."
        )
    return errors.standard_errors(
        result.models, result.modes, result.columns, masks, precisions, noise
    )


def _noise(result: "Result", name: str, squares: float, entries: int) -> float:
    """The sigma of the fit, unless the residuals contradict it."""
    weights, factors = result[name]
    lengths = {
        mode: len(factor) / sum(mode in own for own in result.modes.values())
        for mode, factor in zip(result.modes[name], factors)
    }
    free = entries - parameters(list(lengths.values()), len(weights))
    if free < 8:
        return result.sigma[name]
    seen = math.sqrt(squares / free)
    return (
        result.sigma[name] if abs(seen / result.sigma[name] - 1) < 4 / math.sqrt(2 * free) else seen
    )


def _mask(data: Data) -> np.ndarray:
    return ~np.isnan(np.asarray(in_memory(data.values)))


def cramer_rao(data: Any, models: Mapping[str, CP]) -> dict[str, CP]:
    """The least standard errors that an unbiased fit can have, at known, exactly coupled models.

    `data` gives the modes, the sigmas and the gaps. The errors are those of the weights and of
    unit-norm columns.
    """
    sets = gather(data)
    known(models, sets, "models", "data set")
    units, first = {}, dict[str, np.ndarray]()
    for name, own in sets.items():
        if own.sigma is None or name not in models:
            raise ValueError(f"cramer_rao needs a sigma and a model for data set {name!r}.")
        if own.values.dtype.kind == "c" or any(map(np.iscomplexobj, models[name][1])):
            raise TypeError("cramer_rao is worked out only for real data.")
        weights, factors = normalise(
            CP(np.asarray(models[name][0], float), [np.asarray(f, float) for f in models[name][1]])
        )
        if tuple(map(len, factors)) != tuple(own.values.shape):
            raise ValueError(f"The model of {name!r} does not have the shape of its data.")
        for mode, factor in zip(own.modes, factors):
            if factor.shape != first.setdefault(mode, factor).shape or not np.allclose(
                factor, first[mode]
            ):
                raise ValueError(f"The models must have the same factor in mode {mode!r}.")
        units[name] = CP(weights, factors)
    modes = {name: own.modes for name, own in sets.items()}
    columns = {m: {n: range(f.shape[1]) for n in sets if m in modes[n]} for m, f in first.items()}
    masks = {name: None if (mask := _mask(own)).all() else mask for name, own in sets.items()}
    noise = {name: float(own.sigma or 0) for name, own in sets.items()}
    return errors.standard_errors(
        units, modes, columns, masks, {n: s**-2 for n, s in noise.items()}, noise
    )


def sample_mode(result: "Result", mode: str | None) -> str:
    """The mode given, or else the first of those that the most data sets have."""
    known([mode] if mode is not None else [], result.columns, "mode", "mode")
    modes = [name for own in result.modes.values() for name in own]
    return max(modes, key=modes.count) if mode is None else mode


def transform(result: "Result", data: Any, mode: str | None) -> np.ndarray:
    mode = sample_mode(result, mode)
    columns = result.columns[mode]
    if not result.couplings.get(mode, "Exact").startswith(("Exact", "Partial", "Noisy")):
        raise ValueError(f"New indices of mode {mode!r} have no common scores under its coupling.")
    sets = align(as_fitted(result, data, new=mode), lambda name, own: own == mode)[0]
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
        precision = result.weight[name] / result.sigma[name] ** 2
        evidence.append(
            Evidence(values, result[name], own.modes.index(mode), columns[name], precision)
        )
    if len({e.values.shape[e.axis] for e in evidence}) > 1:
        raise ValueError(f"The new data sets differ in the length of mode {mode!r}.")
    return scores(evidence, count(columns), mode in result.nonnegative)


def predict(result: "Result", data: Any, name: str, mode: str | None) -> np.ndarray:
    known([name], result.models, "predict", "data set")
    mode = sample_mode(result, mode)
    known([mode], result.modes[name], "predict", f"mode of {name!r}")
    found = transform(result, data, mode)[:, list(result.columns[mode][name])]
    if unknown := np.flatnonzero(np.isnan(found).all(axis=0)).tolist():
        raise ValueError(f"The data given does not determine components {unknown} of {name!r}.")
    weights, factors = result[name]
    return expand(
        absorb(
            CP(weights, [found if m == mode else f for m, f in zip(result.modes[name], factors)])
        )
    )
