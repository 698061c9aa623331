"""A data set as the user describes it."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from jaxcpd.data.entries import Entries
from jaxcpd.data.losses import as_loss
from jaxcpd.data.stored import Sliced, Values, behind, unmasked

Steps: TypeAlias = tuple[tuple[str, int, np.ndarray], ...]
"""What has been done to values, in order: "center" or "scale", the axis, and the means or sizes."""


class Data:
    """One measured array, the names of its modes, and what is known of its noise.

    Args:
        values: An array of order 2 or more: NumPy, JAX, masked, xarray, SciPy or pydata sparse, or
            anything with `shape`, `dtype` and NumPy slicing, such as a memmap or an HDF5 data set.
            It is never changed. NaN means missing.
        modes: A name for each axis. Modes of one name are coupled across data sets, and a name
            that is repeated within a data set is one factor. By default a `DataArray`'s dims, or
            `mode0`, `mode1`, ...
        sigma: The standard deviation of the noise, estimated if left out. An array gives each
            entry its own. It broadcasts against the values, by name if it is a `DataArray`.
        weight: Multiplies this data set's term of the loss.
        loss: Squared error unless given: `Huber()`, `Poisson()`, `NegativeBinomial()`,
            `Bernoulli()`, or a JAX function of (observed, modelled) arrays that gives each entry's
            loss. Like squared error, a function of your own is divided by sigma^2; give `sigma=1`
            to have it counted as it is.
        absent: What the unlisted entries of a sparse array are.
    """

    steps: Steps = ()

    def __init__(
        self,
        values: Values,
        modes: Sequence[str] | None = None,
        *,
        sigma: Any = None,
        weight: float = 1,
        loss: Any = None,
        absent: Literal["zero", "missing"] = "zero",
    ) -> None:
        self.labels: dict[int, np.ndarray] = {}
        if is_xarray(values, "DataArray"):
            self.labels = {
                axis: values.indexes[dim].to_numpy()
                for axis, dim in enumerate(values.dims)
                if dim in values.indexes
            }
            modes = values.dims if modes is None else modes
            values = behind(values)
        if absent not in ("zero", "missing"):
            raise ValueError(f"absent must be 'zero' or 'missing', not {absent!r}.")
        self.values = as_array(values, absent == "missing")
        if modes is None:
            modes = [unnamed(axis) for axis in range(len(self.values.shape))]
        if isinstance(modes, str | set) or not all(isinstance(mode, str) for mode in modes):
            raise TypeError(
                f"modes must be a string for each axis, such as ('sample', 'time'), not {modes!r}."
            )
        self.modes = tuple(str(mode) for mode in modes)
        self.sigma = sigma
        self.weight = weight
        self.loss = as_loss(loss)

    def __repr__(self) -> str:
        sigma = f"array of shape {np.shape(self.sigma)}" if np.ndim(self.sigma) else self.sigma
        return (
            f"Data(shape={tuple(self.values.shape)}, modes={self.modes}, "
            f"sigma={sigma}, weight={self.weight})"
        )


def unnamed(axis: int) -> str:
    """The mode of an axis that was given no name."""
    return f"mode{axis}"


def is_xarray(value: Any, kind: str) -> bool:
    """Whether a value is of a class of xarray, without the cost of importing it."""
    return "xarray" in sys.modules and isinstance(value, getattr(sys.modules["xarray"], kind))


def as_array(values: Values, absent_is_missing: bool = False) -> Values:
    """Something with a shape, a dtype and slicing, where NaN marks the missing entries."""
    if hasattr(values, "nnz"):
        return Entries.of(values, absent_is_missing)
    values = unmasked(values)
    dtype = getattr(values, "dtype", None)
    if isinstance(values, np.ndarray) or not hasattr(values, "shape"):
        return np.asarray(values)
    if isinstance(dtype, str | type):
        return Sliced(values, getattr(values, "chunks", None))
    return values if isinstance(dtype, np.dtype) else np.asarray(values)


def all_modes(modes: Iterable[Sequence[str]]) -> list[str]:
    """Each mode of several data sets once, in order of first appearance."""
    return list(dict.fromkeys(mode for own in modes for mode in own))
