"""Centring and scaling that respect gaps. Each returns new data, and leaves the old as it is."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jaxcpd.data.checks import known
from jaxcpd.data.dataset import Data, all_modes
from jaxcpd.data.gather import named_sets
from jaxcpd.data.stored import in_memory
from jaxcpd.linalg.arrays import squared


def center(data: Any, mode: str) -> Any:
    """Subtract the mean across a mode from each data set that has it, ignoring missing entries.

    `data` is as in `fit`. One data set gives a `Data`, and several give {name: `Data`}.
    """
    return _each(data, mode, lambda values, axis: values - _mean(values, (axis,)))


def scale(data: Any, mode: str) -> Any:
    """Give each index of a mode a root mean square of 1, in each data set that has the mode.

    Whole slices are scaled, which keeps the CP structure. Missing entries are ignored, and a slice
    of zeros stays as it is. Any sigma is dropped, since it no longer holds.
    """

    def scaled(values: np.ndarray, axis: int) -> np.ndarray:
        sizes = np.sqrt(_mean(squared(values), tuple(k for k in range(values.ndim) if k != axis)))
        return values / np.where(sizes > 0, sizes, 1)

    return _each(data, mode, scaled, keep_sigma=False)


def equal_blocks(data: Any) -> dict[str, Data]:
    """Give every data set the same say, whatever its size and noise, as chemometricians often do.

    Each sigma becomes the data set's norm, so the loss is the sum of the unexplained shares. The
    values, and so the units of the result, stay as they are.
    """
    sets = {name: copy.copy(own) for name, own in named_sets(data).items()}
    for name, own in sets.items():
        if own.loss is not None:
            raise ValueError(
                f"Data set {name!r} has its own loss, for which sigma must stay the noise level. "
                "Balance it with Data(..., weight=...)."
            )
        own.sigma = float(np.sqrt(np.nansum(squared(_floats(own))))) or None
    return sets


def _each(
    data: Any, mode: str, function: Callable[[np.ndarray, int], np.ndarray], keep_sigma: bool = True
) -> Any:
    sets = {name: copy.copy(own) for name, own in named_sets(data).items()}
    known([mode], all_modes(own.modes for own in sets.values()), "mode", "mode")
    for own in sets.values():
        for axis in (k for k, name in enumerate(own.modes) if name == mode):
            own.values = function(_floats(own), axis)
            own.sigma = own.sigma if keep_sigma else None
    return sets if isinstance(data, Mapping) else sets["data"]


def _floats(data: Data) -> np.ndarray:
    values = np.asarray(in_memory(data.values))
    return values if values.dtype.kind in "fc" else values.astype(float)


def _mean(values: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    counts = np.maximum((~np.isnan(values)).sum(axes, keepdims=True), 1)
    return (np.nansum(values, axes, keepdims=True) / counts).astype(values.dtype)
