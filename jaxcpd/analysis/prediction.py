"""Scores and predictions for new samples."""

from typing import Any

import numpy as np

from jaxcpd.analysis.as_fitted import as_fitted
from jaxcpd.analysis.scores import Evidence, scores
from jaxcpd.couplings.columns import count
from jaxcpd.data.align import align
from jaxcpd.data.checks import known
from jaxcpd.data.levels import Levels
from jaxcpd.data.stored import in_memory
from jaxcpd.linalg.arrays import Scalar, double
from jaxcpd.linalg.cp import CP, absorb, expand
from jaxcpd.results.record import Record


def sample_mode(result: Record, mode: str | None) -> str:
    """The mode given, or else the first of those that the most data sets have."""
    known([mode] if mode is not None else [], result.columns, "mode", "mode")
    modes = [name for own in result.modes.values() for name in own]
    return max(modes, key=modes.count) if mode is None else mode


def check_prepared(result: Record, prepared: bool) -> None:
    if "prepared" in result.settings and not prepared:
        raise ValueError(
            f"This model is of data after {result.settings['prepared']}, and does not hold those "
            "means and scales. Apply the fitted data's to the new data, and pass prepared=True."
        )


def transform(result: Record, data: Any, mode: str | None) -> np.ndarray:
    mode = sample_mode(result, mode)
    columns = result.columns[mode]
    if mode not in result.scored:
        raise ValueError(
            f"New indices of mode {mode!r} have no common scores under its coupling, "
            f"{result.couplings[mode]}."
        )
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
        precision: Scalar = result.weight[name] / result.sigma[name] ** 2
        if levels := Levels.of(name, values, own.sigma):
            precision = result.weight[name] * levels._replace(typical=1.0).weights(
                ~np.isnan(values)
            )
        evidence.append(
            Evidence(values, result[name], own.modes.index(mode), columns[name], precision)
        )
    if len({e.values.shape[e.axis] for e in evidence}) > 1:
        raise ValueError(f"The new data sets differ in the length of mode {mode!r}.")
    return scores(evidence, count(columns), mode in result.nonnegative)


def predict(result: Record, data: Any, name: str, mode: str | None) -> np.ndarray:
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
