"""Centring and scaling that respect gaps. Each returns new data, and leaves the old as it is."""

import copy
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from jaxcpd.data.checks import known
from jaxcpd.data.dataset import Data, Steps, all_modes
from jaxcpd.data.gather import named_sets
from jaxcpd.data.levels import Levels
from jaxcpd.data.likelihoods import Bernoulli
from jaxcpd.data.stored import in_memory
from jaxcpd.linalg.arrays import double, squared
from jaxcpd.linalg.node import changed


def center(data: Any, mode: str) -> Any:
    """Subtract the mean across a mode from each data set that has it, ignoring missing entries.

    `data` is as in `fit`. One data set gives a `Data`, and several give {name: `Data`}. They
    remember the means, and so does a result that is fitted to them. Classes under `Bernoulli` stay
    as they are, and get their base rate as an offset.
    """
    return _each(data, mode, "center")


def scale(data: Any, mode: str) -> Any:
    """Give each index of a mode a root mean square of 1, in each data set that has the mode.

    Whole slices are scaled, which keeps the CP structure. Missing entries are ignored, and a slice
    of zeros stays as it is. An array of sigmas is scaled too. A single one no longer holds, and is
    dropped.
    """
    return _each(data, mode, "scale")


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
        values = as_floats(own)
        levels = Levels.of(name, values, own.sigma)
        weights = levels.weights(~np.isnan(values)) if levels else 1
        norm = float(np.sqrt(np.nansum(weights * squared(values))))
        own.sigma = levels.sigmas * (norm / levels.typical) if levels and norm else norm or None
    return sets


def in_original_units(values: np.ndarray, steps: Steps) -> np.ndarray:
    for kind, _, amounts in reversed(steps):
        values = values + amounts if kind == "center" else values * amounts
    return values


def undone(data: Data) -> Data:
    """As it was before its steps, in double precision."""
    if not data.steps:
        return data
    sizes = tuple(step for step in data.steps if step[0] == "scale")
    sigma = in_original_units(data.sigma, sizes) if np.ndim(data.sigma) else data.sigma
    return changed(
        data, values=in_original_units(as_floats(data), data.steps), sigma=sigma, steps=()
    )


def redone(data: Data, steps: Steps, new: Collection[int]) -> Data:
    """After the steps of other data. Amounts that belong to indices of `new` axes are its own."""
    for kind, axis, amounts in steps:
        data = _stepped(data, kind, axis, None if is_by_index(kind, axis, new) else amounts)
    return data


def is_by_index(kind: str, axis: int, axes: Collection[int]) -> bool:
    """Whether a step has its own amounts for each index of some axes."""
    return any((k == axis) == (kind == "scale") for k in axes)


def _each(data: Any, mode: str, kind: str) -> Any:
    """Sums are in double precision. Values that were narrower come back as single."""
    sets = named_sets(data)
    known([mode], all_modes(own.modes for own in sets.values()), "mode", "mode")
    for name, own in sets.items():
        dtype, own = own.values.dtype, copy.copy(own)
        axes = tuple(k for k, other in enumerate(own.modes) if other == mode)
        if own.slices and mode == (own.slices.by if kind == "center" else own.slices.mode):
            raise ValueError(
                f"To {kind} {name!r} by mode {mode!r} would treat its slices as aligned, but they "
                f"evolve in {own.slices.mode!r}. Pass only the other data sets to {kind}."
            )
        if isinstance(own.loss, Bernoulli):
            if axes and kind == "center":
                counts = (~np.isnan(values := as_floats(own))).sum(axes, keepdims=True)
                own.loss = own.loss.centred(_mean(values, axes), counts)
            axes = ()
        for axis in axes:
            own = _stepped(own, kind, axis, None)
            narrow = np.result_type(dtype if dtype.kind in "fc" else float, "f4")
            own.values = own.values.astype(narrow, copy=False)
        sets[name] = own
    return sets if isinstance(data, Mapping) else sets["data"]


def _stepped(data: Data, kind: str, axis: int, amounts: np.ndarray | None) -> Data:
    values, sigma = as_floats(data), data.sigma
    if kind == "center":
        if amounts is None:
            # A second pass leaves no rounding of a constant for `scale` to blow up.
            amounts = _mean(values, (axis,))
            amounts += _mean(values - amounts, (axis,))
        values = values - amounts
    else:
        if amounts is None:
            others = tuple(k for k in range(values.ndim) if k != axis)
            amounts = np.sqrt(_mean(squared(values), others))
            amounts = np.where(amounts == 0, 1, amounts)
        values, sigma = values / amounts, sigma / amounts if np.ndim(sigma) else None
    return changed(data, values=values, sigma=sigma, steps=(*data.steps, (kind, axis, amounts)))


def as_floats(data: Data) -> np.ndarray:
    return np.asarray(in_memory(data.values), double(data.values.dtype))


def _mean(values: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """NaN where there is nothing to take it over."""
    counts = (~np.isnan(values)).sum(axes, keepdims=True)
    return np.nansum(values, axes, keepdims=True) / np.where(counts > 0, counts, np.nan)
