"""A sparse array, at a cost that follows the number of its listed entries."""

import functools
import math
import operator
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from jaxcpd import defaults
from jaxcpd.data.entries import Entries
from jaxcpd.data.stored import Values
from jaxcpd.data.threads import parallel_map, worker_threads
from jaxcpd.forms.base import Approximation, Factors, Form, Source
from jaxcpd.forms.faults import check_range, infinite_entry
from jaxcpd.forms.masked import Masked
from jaxcpd.linalg.arrays import (
    Array,
    add_rows,
    add_up,
    contiguous,
    is_traced,
    namespace,
    sum_of_squares,
)
from jaxcpd.linalg.node import changed, static
from jaxcpd.linalg.products import Memo, from_pairs, gram, pairs
from jaxcpd.linalg.solves import Quadratic
from jaxcpd.linalg.sparse import scattered


class SparseTensor(Form):
    """Squared error over the listed entries and, unless they are `missing`, the zeros between."""

    indices: Array
    values: Array
    lengths: tuple[int, ...] = static()
    missing: bool = static()

    closed_form: ClassVar[bool] = True
    numpy_slowdown: ClassVar[int] = 0  # SciPy's products beat compiled code at any size.

    @property
    def shape(self) -> tuple[int, ...]:
        return self.lengths

    @property
    def cancels(self) -> bool:
        return not self.missing

    def error(self, factors: Factors) -> Array:
        def listed(part: SparseTensor, memo: Memo) -> list[Array]:
            rows = part._rows(factors, None, memo)
            model = rows @ np.ones(rows.shape[-1], np.float32)
            return [sum_of_squares(model - part.values, 1), sum_of_squares(model, 1)]

        error, energy = self._over_blocks(listed, factors, Memo())
        return error if self.missing else error + gram(factors).real.sum(axis=(-2, -1)) - energy

    def quadratic(self, factors: Factors, axis: int, memo: Memo) -> Quadratic:
        def listed(part: SparseTensor, memo: Memo) -> list[Array]:
            grams = [part._added(part._rows(paired, axis, memo), axis)] if paired else []
            return [part._added(part._rows(factors, axis, memo).conj(), axis, part.values), *grams]

        paired = [memo(_pairs, factor) for factor in factors if self.missing]
        target, *grams = self._over_blocks(listed, factors, memo)
        return Quadratic(from_pairs(*grams) if grams else gram(factors, axis, memo), target)

    def curvature(self, factors: Factors) -> Callable[[Factors], Factors]:
        if not self.missing:
            return super().curvature(factors)
        memo = Memo()
        others = [self._rows(factors, axis, memo) for axis in range(len(factors))]

        def apply(changes: Factors) -> Factors:
            parts = (_taken(c, self.indices, k) * others[k] for k, c in enumerate(changes))
            change = add_up(parts).sum(axis=-1, keepdims=True)
            return [self._added(change * rows.conj(), axis) for axis, rows in enumerate(others)]

        return apply

    def work(self, rank: int) -> int:
        return 10 * len(self.values) * rank * (rank if self.missing else 1)

    @classmethod
    def of(cls, source: Source) -> Form | None:
        """Not for an array that is better, or can only be, treated as a dense one."""
        name, values = source.name, source.values
        if not source.is_plain or not isinstance(values, Entries):
            return None
        gaps = np.isnan(values.values)
        densest = max(defaults.SMALL_SPARSE, len(gaps) / defaults.SPARSE_SHARE)
        if math.prod(values.shape) <= densest or (gaps.any() and not values.missing):
            return None
        if (infinite := np.isinf(values.values)).any():
            raise infinite_entry(name, values.indices[:, infinite.argmax()].tolist())
        indices, numbers = values.indices.compress(~gaps, axis=1), values.values[~gaps]
        check_range(name, float(np.abs(numbers).max(initial=0)))
        scale = np.float64(np.linalg.norm(numbers))
        return cls(scale, indices, numbers / scale, values.shape, values.missing)

    def with_values(self, name: str, values: Values) -> Form | None:
        """Traced values could have gaps anywhere."""
        return Masked.holding(values) if self.missing and is_traced(values) else None

    def observed(self, axis: int) -> np.ndarray | None:
        if not self.missing:
            return None
        return np.bincount(self.indices[axis], minlength=self.lengths[axis])

    def approximation(self, rank: int) -> Approximation:
        if rank not in self._approximations:
            with worker_threads(self.work(rank)):
                self._approximations[rank] = self._in_leading_subspaces(rank + defaults.SPARE)
        return self._approximations[rank]

    @functools.cached_property
    def _approximations(self) -> dict[int, Approximation]:
        return {}

    def _in_leading_subspaces(self, size: int) -> Approximation:
        """Gaps count as zeros."""
        entries = Entries(
            np.asarray(self.indices), np.asarray(self.values), self.lengths, self.missing
        )
        long = [axis for axis, length in enumerate(self.lengths) if length > size]
        found = dict(zip(long, parallel_map(lambda axis: entries.leading(axis, size), long)))
        bases = tuple(map(found.get, range(len(self.lengths))))
        core = entries.project([None if basis is None else basis.conj() for basis in bases])
        return Approximation(core * (math.prod(self.lengths) / self.entries), None, bases)

    def _over_blocks(
        self, kernel: Callable[["SparseTensor", Memo], list[Array]], factors: Factors, memo: Memo
    ) -> list[Array]:
        """The sums of a kernel's results. NumPy takes blocks of entries that stay in cache."""
        columns = factors[0].size // self.lengths[0] * (1 + self.missing)
        size = max(defaults.SPARSE_BLOCK // columns, 2 * max(self.lengths))
        if namespace(self.values, *factors) is not np or len(self.values) <= size:
            return kernel(self, memo)

        def of_block(first: int) -> list[Array]:
            own = slice(first, first + size)
            return kernel(
                changed(self, indices=self.indices[:, own], values=self.values[own]), Memo()
            )

        with worker_threads():
            each = parallel_map(of_block, range(0, len(self.values), size))
            return functools.reduce(lambda a, b: list(map(operator.iadd, a, b)), each)

    def _rows(self, factors: Factors, skip: int | None, memo: Memo) -> Array:
        """For each listed entry, the product of its rows of the factors."""
        taken = (memo(_taken, f, self.indices, k) for k, f in enumerate(factors) if k != skip)
        return functools.reduce(operator.mul, taken)

    def _added(self, parts: Array, axis: int, weights: Array | None = None) -> Array:
        rows, length = self.indices[axis], self.lengths[axis]
        if namespace(parts, rows) is np:
            return scattered(
                np.ones(len(rows)) if weights is None else weights, rows, parts, length
            )
        return add_rows(parts if weights is None else weights[:, None] * parts, rows, length)


def _pairs(factor: Array) -> Array:
    """With each row together in memory, to be taken at once."""
    return contiguous(pairs(factor))


def _taken(factor: Array, indices: Array, axis: int) -> Array:
    return namespace(factor, indices).asarray(factor).take(indices[axis], axis=-2, mode="clip")
