"""Centring and scaling that respect gaps. Each returns new data, and leaves the old as it is."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jaxcpd.data.checks import known
from jaxcpd.data.dataset import Data, all_modes
from jaxcpd.data.gather import named_sets
from jaxcpd.data.levels import Levels
from jaxcpd.data.stored import in_memory
from jaxcpd.linalg.arrays import double, squared


def center(data: Any, mode: str) -> Any:
    """Subtract the mean across a mode from each data set that has it, ignoring missing entries.

    `data` is as in `fit`. One data set gives a `Data`, and several give {name: `Data`}.
    """
    return _each(data, mode, lambda values, sigma, axis: (values - _mean(values, (axis,)), sigma))


def scale(data: Any, mode: str) -> Any:
    """Give each index of a mode a root mean square of 1, in each data set that has the mode.

    Whole slices are scaled, which keeps the CP structure. Missing entries are ignored, and a slice
    of zeros stays as it is. An array of sigmas is scaled too. A single one no longer holds, and is
    dropped.
    """

    def scaled(values: np.ndarray, sigma: Any, axis: int) -> tuple[np.ndarray, Any]:
        sizes = np.sqrt(_mean(squared(values), tuple(k for k in range(values.ndim) if k != axis)))
        sizes = np.where(sizes > 0, sizes, 1)
        return values / sizes, sigma / sizes if np.ndim(sigma) else None

    return _each(data, mode, scaled)


def equal_blocks(data: Any) -> dict[str, Data]:
    """Give every data set the same say, whatever its size and noise, as chemometricians often do.

    Each sigma becomes the data set's norm, so the loss is the sum of the unexplained shares. The
    values, and so the units of the result, stay as they are. An array of sigmas keeps its ratios.
    """
    sets = {name: copy.copy(own) for name, own in named_sets(data).items()}
    for name, own in sets.items():
        if own.loss is not None:
            raise ValueError(
                f"Data set {name!r} has its own loss, for which sigma must stay the noise level. "
                "Balance it with Data(..., weight=...)."
            )
        values = _floats(own)
        levels = Levels.of(name, values, own.sigma)
        weights = levels.weights(~np.isnan(values)) if levels else 1
        norm = float(np.sqrt(np.nansum(weights * squared(values))))
        own.sigma = levels.sigmas * (norm / levels.typical) if levels and norm else norm or None
    return sets


def _each(
    data: Any, mode: str, function: Callable[[np.ndarray, Any, int], tuple[np.ndarray, Any]]
) -> Any:
    """`function` gets values in double precision. Those that were narrower come back as single."""
    sets = {name: copy.copy(own) for name, own in named_sets(data).items()}
    known([mode], all_modes(own.modes for own in sets.values()), "mode", "mode")
    for own in sets.values():
        for axis in (k for k, name in enumerate(own.modes) if name == mode):
            dtype = own.values.dtype
            values, own.sigma = function(_floats(own), own.sigma, axis)
            own.values = values.astype(
                np.result_type(dtype if dtype.kind in "fc" else float, "f4"), copy=False
            )
    return sets if isinstance(data, Mapping) else sets["data"]


def _floats(data: Data) -> np.ndarray:
    return np.asarray(in_memory(data.values), double(data.values.dtype))


def _mean(values: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    counts = np.maximum((~np.isnan(values)).sum(axes, keepdims=True), 1)
    return np.nansum(values, axes, keepdims=True) / counts
