"""The rows of all slices, one slice after another."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from jaxcpd import defaults
from jaxcpd.data import progress
from jaxcpd.data.blocks import added
from jaxcpd.data.evolving import Ragged
from jaxcpd.data.stored import Index, Kept, Kernel, Values, in_memory, unmasked
from jaxcpd.data.threads import parallel_map, worker_threads
from jaxcpd.linalg.arrays import Array, double, namespace

T = TypeVar("T")


class Stack:
    """An array whose first axis joins two of another: those of the slices, and of their rows.

    It has only the rows that are `present`, which is slices x rows. A pass reads a slice at a time.
    """

    def __init__(self, values: Values, axes: tuple[int, int], present: np.ndarray) -> None:
        self.values, self.axes, self.present, self.dtype = values, axes, present, values.dtype
        self.ends = present.sum(axis=1).cumsum()
        others = (n for axis, n in enumerate(values.shape) if axis not in axes)
        self.shape = (int(self.ends[-1]), *others)

    @classmethod
    def of(cls, values: Values, axes: tuple[int, int]) -> "Stack":
        """With all the rows that are stored."""
        (by, axis), shape = axes, values.shape
        lengths = np.full(shape[by], shape[axis])
        if isinstance(values, Ragged):
            lengths[:] = [own.shape[axis - (by < axis)] for own in values.slices]
        return cls(values, axes, np.arange(shape[axis]) < lengths[:, None])

    def __getitem__(self, index: Any) -> Array:
        return np.concatenate(list(self.each(lambda _, rows: rows)))[index]

    def along(self, array: Array) -> Array:
        """An array that broadcasts against the values, as one that does against the stack."""
        return stacked_rows(array, self.axes, np.flatnonzero(self.present), self.present.shape[1])

    def each(self, function: Callable[[int, np.ndarray], T]) -> Iterator[T]:
        """`function(number, rows)` for each slice that has any, in double precision."""
        numbers, dtype = np.flatnonzero(self.present.any(axis=1)).tolist(), double(self.dtype)
        step = max(defaults.HOST_BLOCK * len(numbers) // max(math.prod(self.shape), 1), 1)

        def read() -> Iterator[list[tuple[int, np.ndarray]]]:
            for first in range(0, len(numbers), step):
                progress.report("reading the data", first / len(numbers))
                yield [(k, self._rows(k)) for k in numbers[first : first + step]]

        def work(pieces: list[tuple[int, np.ndarray]]) -> list[T]:
            with np.errstate(all="ignore"):  # Callers look for values that are not finite.
                return [function(k, np.ascontiguousarray(rows, dtype)) for k, rows in pieces]

        with worker_threads(math.prod(self.shape)):
            yield from itertools.chain.from_iterable(parallel_map(work, read()))

    def reduce_blocks(self, kernel: Kernel, kept: Kept) -> list[np.ndarray]:
        def parts(k: int, rows: np.ndarray) -> list[tuple[int, Index, Array]]:
            index = slice(self.ends[k] - len(rows), self.ends[k]), *map(slice, rows.shape[1:])
            return [(n, index, part) for n, part in enumerate(kernel(rows, index))]

        return added(self.shape, kept, itertools.chain.from_iterable(self.each(parts)))

    def _rows(self, k: int) -> np.ndarray:
        (by, axis), values = self.axes, self.values
        if isinstance(values, Ragged):
            block = np.asarray(in_memory(values.slices[k]))
        else:
            index = (
                slice(*(k, k + 1) if n == by else (0, end)) for n, end in enumerate(values.shape)
            )
            block = np.asarray(unmasked(in_memory(values[tuple(index)]))).squeeze(by)
        block = np.moveaxis(block, axis - (by < axis), 0) if axis > (by < axis) else block
        rows = self.present[k, : len(block)]
        return block[: len(rows)] if rows.all() else block[: len(rows)][rows]


def stacked_rows(array: Array, axes: tuple[int, int], rows: Array, longest: int) -> Array:
    """For the `rows` of a stack, the entries of an array that broadcasts against the whole."""
    array = namespace(array).moveaxis(array, axes, (0, 1))
    if array.shape[:2] == (1, 1):
        return array[0]
    return array[rows // longest * (array.shape[0] > 1), rows % longest * (array.shape[1] > 1)]
