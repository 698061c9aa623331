"""A data set as the user describes it."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any, Literal, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxcpd.data.entries import Entries
from jaxcpd.data.losses import as_loss
from jaxcpd.data.stored import Sliced, Values, behind, unmasked
from jaxcpd.linalg.arrays import is_traced

Steps: TypeAlias = tuple[tuple[str, int, np.ndarray], ...]
"""What has been done to values, in order: "center" or "scale", the axis, and the means or sizes."""


class Data:
    """One measured array, the names of its modes, and what is known of its noise.

    Args:
        values: An array of order 2 or more: NumPy, JAX, masked, xarray, sparse (SciPy, pydata or
            JAX), or anything with `shape`, `dtype` and NumPy slicing, such as a memmap or an HDF5
            data set. It is never changed. NaN means missing.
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
            values = values.variable
        elif "pandas" in sys.modules and isinstance(values, sys.modules["pandas"].DataFrame):
            self.labels, values = _frame_labels(values), values.to_numpy()
        elif is_xarray(values, "Variable") and modes is None:
            modes = values.dims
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
        self.weight, self.absent = weight, absent
        self.loss = as_loss(loss)

    def __repr__(self) -> str:
        sigma = f"array of shape {np.shape(self.sigma)}" if np.ndim(self.sigma) else self.sigma
        return (
            f"Data(shape={tuple(self.values.shape)}, modes={self.modes}, "
            f"sigma={sigma}, weight={self.weight})"
        )


def _frame_labels(frame: Any) -> dict[int, np.ndarray]:
    """Its index and columns, unless they are pandas' own count from 0."""
    count = sys.modules["pandas"].RangeIndex
    return {
        axis: index.to_numpy()
        for axis, index in enumerate(frame.axes)
        if not (isinstance(index, count) and index.equals(count(len(index))))
    }


def unnamed(axis: int) -> str:
    """The mode of an axis that was given no name."""
    return f"mode{axis}"


def is_xarray(value: Any, kind: str) -> bool:
    """Whether a value is of a class of xarray, without the cost of importing it."""
    return "xarray" in sys.modules and isinstance(value, getattr(sys.modules["xarray"], kind))


def as_array(values: Values, absent_is_missing: bool = False) -> Values:
    """Something with a shape, a dtype and slicing, where NaN marks the missing entries."""
    if hasattr(values, "nse"):
        return Entries.of_jax(values, absent_is_missing)
    if hasattr(values, "nnz"):
        return Entries.of(values, absent_is_missing)
    if hasattr(getattr(values, "_meta", None), "nnz"):  # Dask's chunks are sparse.
        return Entries.of(values.compute(), absent_is_missing)
    if is_xarray(values, "Variable"):
        return as_array(behind(values), absent_is_missing)
    if isinstance(values, jax.Array):
        values = _unsharded(values)
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind == "V" and jnp.issubdtype(dtype, jnp.floating):
        values = values.astype(np.float32)  # NumPy knows no bfloat16 or float8.
    values = unmasked(values)
    dtype = getattr(values, "dtype", None)
    if isinstance(values, np.ndarray) or not hasattr(values, "shape"):
        return np.asarray(values)
    if isinstance(dtype, str | type):
        return Sliced(values, getattr(values, "chunks", None))
    return values if isinstance(dtype, np.dtype) else np.asarray(values)


def _unsharded(values: jax.Array) -> Values:
    """Explicit sharding would make every product ask where its result is to go."""
    if not any(jax.typeof(values).sharding.spec):
        return values
    if is_traced(values):
        return jax.sharding.reshard(values, jax.sharding.PartitionSpec())
    return np.asarray(values)


def all_modes(modes: Iterable[Sequence[str]]) -> list[str]:
    """Each mode of several data sets once, in order of first appearance."""
    return list(dict.fromkeys(mode for own in modes for mode in own))
