"""Standard errors of a result, and the least that any fit can have."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxcpd import defaults
from jaxcpd.analysis import errors, residuals
from jaxcpd.analysis.as_fitted import as_fitted, is_fitted
from jaxcpd.data.checks import known, listed
from jaxcpd.data.dataset import Data
from jaxcpd.data.gather import gather
from jaxcpd.data.levels import Levels
from jaxcpd.data.stored import in_memory
from jaxcpd.linalg.cp import CP, normalise
from jaxcpd.results.record import Record


def standard_errors(result: Record, data: Any) -> dict[str, CP]:
    if result.obstacle is not None:
        raise ValueError(f"There are no standard errors, because {result.obstacle}.")
    sets = as_fitted(result, data)
    if absent := [name for name in result if name not in sets]:
        raise ValueError(f"Standard errors need all of the data, and {listed(absent)} is absent.")
    precisions = {name: result.weight[name] / result.sigma[name] ** 2 for name in result}
    noise, masks, loss = {}, {}, 0.0
    for name, own in sets.items():
        levels = Levels.of(name, own.values, own.sigma)
        squares, counts = residuals.profile(own.values, result[name], 0, levels)
        complete = levels is None and counts.sum() >= math.prod(own.values.shape) * (1 - 1e-15)
        masks[name] = None if complete else _weights(own, levels)
        noise[name] = _noise(result, name, float(squares.sum()), int(counts.sum()))
        loss += precisions[name] * squares.sum()
    slack = 1e-3 * result.loss + 1e-6 * sum(math.prod(d.values.shape) for d in sets.values())
    if not (is_fitted(result, sets) if result.shrunk else abs(loss - result.loss) <= slack):
        raise ValueError(
            "There are no standard errors, because this is not the data that was fitted."
        )
    if result.shrunk and result.dispersion:
        noise = {name: (result.dispersion / own) ** 0.5 for name, own in precisions.items()}
    return errors.standard_errors(
        result.models, result.modes, result.columns, masks, precisions, noise, _priors(result)
    )


def _priors(result: Record) -> dict[str, list[np.ndarray]]:
    """By data set and axis, what the priors add to the information of a row that is in the fit."""
    found = {}
    for name, prior in (result.priors or {}).items():
        seen = np.array([(~np.isnan(factor)).any(axis=1).sum() for factor in result[name].factors])
        found[name] = list(prior["precision"] * seen[:, None, None])
    return found


def _noise(result: Record, name: str, squares: float, entries: int) -> float:
    """The sigma of the fit, unless the residuals contradict it."""
    sigma, free = result.sigma[name], entries - result.fitted[name]
    if free < defaults.LEAST_FREEDOM:
        return sigma
    seen = math.sqrt(squares / free)
    return sigma if abs(seen / sigma - 1) < 4 / math.sqrt(2 * free) else seen


def _weights(data: Data, levels: Levels | None) -> np.ndarray | None:
    """Each entry's weight, or whether it is observed; `None` if all count alike."""
    seen = ~np.isnan(np.asarray(in_memory(data.values)))
    if levels is not None:
        return np.asarray(levels.weights(seen))
    return None if seen.all() else seen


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
        if own.slices:
            raise ValueError(f"cramer_rao is not worked out for the evolving mode of {name!r}.")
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
    masks, noise = {}, {}
    for name, own in sets.items():
        levels = Levels.of(name, own.values, own.sigma)
        masks[name], noise[name] = (
            _weights(own, levels),
            float(levels.typical if levels else own.sigma),
        )
    return errors.standard_errors(
        units, modes, columns, masks, {n: s**-2 for n, s in noise.items()}, noise
    )
