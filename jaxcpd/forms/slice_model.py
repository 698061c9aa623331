"""The loss of PARAFAC2's model, in which slice k is B_k diag(a_k) C'."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from jaxcpd.forms.base import Factors, Form
from jaxcpd.linalg.arrays import Array, Scalar, namespace
from jaxcpd.linalg.node import changed, static
from jaxcpd.linalg.products import Memo, as_slices, as_stack, gram
from jaxcpd.linalg.solves import Quadratic


def _of_rows(name: str) -> Any:
    return property(lambda self: getattr(self.rows, name))


class SliceModel(Form):
    """The form of all slices' `rows`, one after another, is that of a model with one mode fewer.

    Its first factor is B_k diag(a_k) for each k in turn. So gaps, entry weights, losses and cores
    are those of any other data set.

    The evolving factor is the stack of all B_k, over the root of their `count`. Each has as many
    rows as the longest slice, and is zero unless they are `present`. If `rows` leaves those out,
    `kept` has the places of the rest. `axes` are that of the slices and the evolving one.
    """

    rows: Form
    present: Array
    kept: Array | None
    axes: tuple[int, int] = static()
    count: int = static()

    closed_form, is_quadratic = _of_rows("closed_form"), _of_rows("is_quadratic")
    majorises, numpy_slowdown = _of_rows("majorises"), _of_rows("numpy_slowdown")
    resistant, nonnegative = _of_rows("resistant"), _of_rows("nonnegative")
    noise_level, limit, strays = _of_rows("noise_level"), _of_rows("limit"), _of_rows("strays")

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._placed(len(self.present), self.present.size, self.rows.shape[1:]))

    @property
    def extent(self) -> tuple[int, ...]:
        return tuple(self._placed(len(self.present), self.present.shape[1], self.rows.shape[1:]))

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return tuple(
            self._placed(len(self.present), self.present.shape[1], self.rows.stored_shape[1:])
        )

    @property
    def evolving(self) -> tuple[int, int]:
        return self.axes

    def merged(self, factors: Factors, memo: Memo | None = None) -> list[Array]:
        """The factors of the `rows`."""
        scores, stack, *others = self._sorted(factors)
        return [(memo or Memo())(SliceModel._product, self, scores, stack), *others]

    def error(self, factors: Factors) -> Array:
        return self.rows.error(self.merged(factors))

    def quadratic(self, factors: Factors, axis: int, memo: Memo) -> Quadratic:
        grams, target = self.rows.quadratic(self.merged(factors, memo), self._inner(axis), memo)
        return Quadratic(self._grams(grams, factors, axis), self._pulled(target, factors, axis))

    def descent(self, factors: Factors) -> Factors:
        return self._pulled_back(self.rows.descent(self.merged(factors)), factors)

    def curvature(self, factors: Factors) -> Callable[[Factors], Factors]:
        apply, (scores, stack, *_) = (
            self.rows.curvature(self.merged(factors)),
            self._sorted(factors),
        )

        def curved(changes: Factors) -> Factors:
            of_scores, of_stack, *others = self._sorted(changes)
            first = self._product(of_scores, stack) + self._product(scores, of_stack)
            return self._pulled_back(apply([first, *others]), factors)

        return curved

    def work(self, rank: int) -> int:
        return self.rows.work(rank)

    def offset(self) -> Scalar:
        return self.rows.offset()

    def at_noise(self, sigma: Scalar) -> Self:
        return self._with_rows(self.rows.at_noise(sigma))

    def with_sigma(self, name: str, sigma: Scalar) -> tuple[Form, Scalar]:
        rows, sigma = self.rows.with_sigma(name, super().with_sigma(name, sigma)[1])
        return self._with_rows(rows), sigma

    def observed(self, axis: int) -> np.ndarray:
        inner, shape = self._inner(axis), self.rows.shape
        counts = self.rows.observed(inner)
        counts = (
            np.full(shape[inner], math.prod(shape) // shape[inner]) if counts is None else counts
        )
        if inner:
            return counts
        counts = np.asarray(self._spread(counts[:, None])[..., 0] * self.present)
        return counts.sum(axis=1) if axis == self.axes[0] else counts.ravel()

    def information(self, factors: Factors) -> list[Array]:
        grams = self.rows.information(self.merged(factors))
        return [self._grams(grams[self._inner(k)], factors, k) for k in range(len(factors))]

    def outlying_error(self, factors: Factors) -> float:
        return self.rows.outlying_error(self.merged(factors))

    def noise_at(self, factors: Factors, error: float) -> float | None:
        return self.rows.noise_at(self.merged(factors), error)

    def residual_freedom(self, rank: int, taken: Any = None) -> float:
        """One cross product for all takes that many degrees of freedom from each slice's factor."""
        scores = (taken or {}).get(self.axes[0], self.count) * rank
        held = (self.count - 1) * rank * (rank + 1) / 2
        others = {self._inner(k): own for k, own in (taken or {}).items() if self._inner(k)}
        mixing = rank * (rank - 1) * (len(self.rows.shape) == 2 and not others)
        return self.rows.residual_freedom(rank, others) + held - scores + rank - mixing

    def typical_weight(self) -> float:
        return self.rows.typical_weight()

    def explained(self, factors: Factors, error: float) -> float:
        return self.rows.explained(self.merged(factors), error)

    def squared_error(self, factors: Factors) -> Array:
        return self.rows.squared_error(self.merged(factors))

    def errors(self, models: Sequence[Factors]) -> np.ndarray:
        return self.rows.errors(list(map(self.merged, models)))

    def _with_rows(self, rows: Form) -> Self:
        return self if rows is self.rows else changed(self, rows=rows)

    def _sorted(self, items: Sequence[Any]) -> list[Any]:
        """From one for each axis: that of the slices, the evolving one, and the others."""
        return [
            *(items[k] for k in self.axes),
            *(x for k, x in enumerate(items) if k not in self.axes),
        ]

    def _placed(self, first: Any, second: Any, others: Sequence[Any]) -> list[Any]:
        """The inverse of `_sorted`."""
        places = self._sorted(range(2 + len(others)))
        return [item for _, item in sorted(zip(places, (first, second, *others)))]

    def _inner(self, axis: int) -> int:
        """The axis of the `rows`."""
        return 0 if axis in self.axes else 1 + axis - sum(k < axis for k in self.axes)

    def _product(self, scores: Array, stack: Array) -> Array:
        slices = as_slices(stack, len(self.present))
        rows = as_stack(slices * (self.count**0.5 * scores)[..., None, :])
        return rows if self.kept is None else rows[..., self.kept, :]

    def _spread(self, rows: Array) -> Array:
        """A matrix with one row for each of the `rows`, as slices."""
        if self.kept is not None:
            places = namespace(self.present).maximum(self.present.ravel().cumsum() - 1, 0)
            rows = rows[..., places, :] * self.present.reshape(-1, 1)
        return as_slices(rows, len(self.present))

    def _partner(self, factors: Factors, axis: int) -> Array:
        """What multiplies the scores or the stack in the `_product`, as slices."""
        scores, stack = (factors[k] for k in self.axes)
        if axis == self.axes[1]:
            return self.count**0.5 * scores[..., None, :]
        return as_slices(stack, len(self.present)) * (self.count**0.5 * self.present[..., None])

    def _pulled(self, slope: Array, factors: Factors, axis: int) -> Array:
        """A slope in one factor, from that in a factor of the `rows`."""
        if self._inner(axis):
            return slope
        slices, partner = self._spread(slope), self._partner(factors, axis)
        if axis == self.axes[1]:
            return as_stack(slices * partner)
        return namespace(slices, partner).einsum("...jr,...jr->...r", slices, partner)

    def _pulled_back(self, slopes: Factors, factors: Factors) -> Factors:
        return [self._pulled(slopes[self._inner(k)], factors, k) for k in range(len(factors))]

    def _grams(self, grams: Array, factors: Factors, axis: int) -> Array:
        """Likewise. Unless each row has its own, there is one for each slice."""
        if self._inner(axis):
            return grams
        partner = self._partner(factors, axis)
        if grams.ndim < partner.ndim:
            return grams[..., None, :, :] * gram([partner])
        each = self._spread(grams.reshape(grams.shape[:-2] + (-1,)))
        each = each.reshape(each.shape[:-1] + grams.shape[-2:])
        each = each * partner[..., :, None] * partner[..., None, :]
        if axis == self.axes[0]:
            return each.sum(axis=-3)
        return each.reshape(each.shape[:-4] + (-1,) + grams.shape[-2:])
