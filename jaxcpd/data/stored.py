"""Arrays that rest in a file, and are read a slice at a time."""

import math
import mmap
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, cast

import jax
import numpy as np

from jaxcpd import defaults
from jaxcpd.data.checks import fits_in_memory
from jaxcpd.linalg.arrays import Array

Values: TypeAlias = Any
"""A user's array: anything with `shape`, `dtype` and slicing, wherever it rests."""

Index: TypeAlias = tuple[slice | np.ndarray, ...]
"""For each axis, the rows of a factor that a block covers."""

Kernel: TypeAlias = Callable[[Array, Index], Sequence[Array]]
"""From a block and its position to its part of each result of a pass."""

Kept: TypeAlias = Sequence[Sequence[int]]
"""For each result, the axes along which it is not summed."""


class Sliced:
    """Anything that slices, with a NumPy dtype and with NumPy arrays for slices."""

    def __init__(self, source: Any, chunks: Any = None) -> None:
        self.source, self.chunks = source, chunks
        self.shape, self.dtype = tuple(source.shape), np.dtype(source.dtype)

    def __getitem__(self, index: Any) -> np.ndarray:
        return np.asanyarray(self.source[index])


class Taken:
    """Some indices of a stored array, which is still read a slice at a time."""

    def __init__(self, values: Values, axis: int, rows: np.ndarray) -> None:
        self.values, self.axis, self.rows, self.dtype = values, axis, rows, values.dtype
        self.shape = tuple(len(rows) if k == axis else n for k, n in enumerate(values.shape))

    def __getitem__(self, index: tuple[slice, ...]) -> Array:
        rows = self.rows[index[self.axis]]
        span = *index[: self.axis], slice(rows.min(), rows.max() + 1), *index[self.axis + 1 :]
        return in_memory(self.values[span]).take(rows - rows.min(), self.axis)


def behind(variable: Any) -> Values:
    """What holds the values of an `xarray.Variable`. Its `data` would load a whole file."""
    if variable.size <= defaults.WORTH_LOADING or variable._in_memory:
        return variable.data
    if not isinstance(variable[(slice(1),) * variable.ndim].data, np.ndarray):
        return variable.data
    chunks = variable.encoding.get("preferred_chunks", {})
    renamed = (size for dim, size in chunks.items() if dim not in variable.dims)
    sizes = [chunks.get(dim) or next(renamed, 1) for dim in variable.dims]
    return Sliced(variable, tuple(int(np.max(size)) for size in sizes))


def unmasked(values: Values) -> Array:
    """NaN in place of masked entries."""
    masked = isinstance(values, np.ma.MaskedArray) and values.mask.any()
    return np.where(values.mask, np.nan, values.data) if masked else values


def in_memory(values: Values) -> Array:
    """All the values as a NumPy array, or as the JAX array that they are."""
    if isinstance(values, np.ndarray | jax.Array):
        return cast(Array, values)
    size = math.prod(values.shape) * values.dtype.itemsize
    fits_in_memory(size, "A copy of a whole data set", "Work on a part of it.")
    whole = values[tuple(slice(0, length) for length in values.shape)]
    whole = whole.compute() if hasattr(whole, "to_delayed") else whole
    return np.asarray(unmasked(whole))


def part_of(array: Array, index: Index) -> Array:
    """A block's part of an array that broadcasts against the whole."""
    for axis, rows in enumerate(index):
        array = array[(slice(None),) * axis + (rows,)] if array.shape[axis] > 1 else array
    return array


def position_of(offsets: np.ndarray, index: Index, shape: Sequence[int]) -> tuple[int, ...]:
    """Where an entry of a block is in the whole."""
    return tuple(int(np.arange(n)[rows][k]) for k, rows, n in zip(offsets, index, shape))


def mapping_of(values: Values) -> mmap.mmap | None:
    """The file behind a memory map, unless the map has private changes that only it holds."""
    while isinstance(values, np.ndarray):
        if isinstance(values, np.memmap) and isinstance(values.base, mmap.mmap):
            return None if values.mode == "c" else values.base
        values = values.base
    return None
