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
from jaxcpd.forms.base import Approximation, Factors, Form, Source
from jaxcpd.forms.faults import check_range, infinite_entry
from jaxcpd.forms.masked import Masked
from jaxcpd.linalg.arrays import Array, add_rows, add_up, is_traced, namespace, sum_of_squares
from jaxcpd.linalg.node import static
from jaxcpd.linalg.products import Memo, from_pairs, gram, pairs
from jaxcpd.linalg.solves import Quadratic


class SparseTensor(Form):
    """Squared error over the listed entries and, unless they are `missing`, the zeros between."""

    indices: Array
    values: Array
    lengths: tuple[int, ...] = static()
    missing: bool = static()

    closed_form: ClassVar[bool] = True
    numpy_slowdown: ClassVar[int] = defaults.SPARSE_SLOWDOWN

    @property
    def shape(self) -> tuple[int, ...]:
        return self.lengths

    @property
    def cancels(self) -> bool:
        return not self.missing

    def error(self, factors: Factors) -> Array:
        model = self._rows(factors, None, Memo()).sum(axis=-1)
        error = sum_of_squares(model - self.values, 1)
        if self.missing:
            return error
        return error + gram(factors).real.sum(axis=(-2, -1)) - sum_of_squares(model, 1)

    def quadratic(self, factors: Factors, axis: int, memo: Memo) -> Quadratic:
        rows = self._rows(factors, axis, memo)
        target = self._added(self.values[:, None] * rows.conj(), axis)
        grams = (
            from_pairs(self._added(pairs(rows), axis))
            if self.missing
            else gram(factors, axis, memo)
        )
        return Quadratic(grams, target)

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
        indices, numbers = values.indices[:, ~gaps], values.values[~gaps]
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
        """The data in its leading subspaces, with gaps counted as zeros."""
        entries = Entries(
            np.asarray(self.indices), np.asarray(self.values), self.lengths, self.missing
        )
        size = rank + defaults.SPARE
        bases = tuple(
            entries.leading(k, size) if n > size else None for k, n in enumerate(self.lengths)
        )
        core = entries.project([None if basis is None else basis.conj() for basis in bases])
        return Approximation(core * (math.prod(self.lengths) / self.entries), None, bases)

    def _rows(self, factors: Factors, skip: int | None, memo: Memo) -> Array:
        """For each listed entry, the product of its rows of the factors."""
        taken = (memo(_taken, f, self.indices, k) for k, f in enumerate(factors) if k != skip)
        return functools.reduce(operator.mul, taken)

    def _added(self, parts: Array, axis: int) -> Array:
        return add_rows(parts, self.indices[axis], self.lengths[axis])


def _taken(factor: Array, indices: Array, axis: int) -> Array:
    return namespace(factor, indices).asarray(factor).take(indices[axis], axis=-2, mode="clip")
