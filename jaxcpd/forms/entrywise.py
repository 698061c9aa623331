"""Passes that work out a loss entry by entry, at given models."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxcpd.data.blocks import reduce_blocks
from jaxcpd.data.levels import Levels
from jaxcpd.data.losses import Expansion, Loss
from jaxcpd.data.stored import Index, Kept, Kernel, Values, in_memory
from jaxcpd.forms.base import Factors, conjugates
from jaxcpd.forms.linearised import Linearised, row_roots
from jaxcpd.forms.robust import Robust
from jaxcpd.linalg.arrays import Array, Scalar, margins, namespace, only, squared
from jaxcpd.linalg.cp import expand
from jaxcpd.linalg.products import Memo, from_pairs, mttkrp, pairs, project
from jaxcpd.linalg.programs import compiled


class Entrywise(NamedTuple):
    """A data set's loss, with its parts as in `Robust`. Models and results are for unit norm.

    It holds no values, since it may travel to Dask's workers.
    """

    scale: Scalar
    loss: Loss | None
    levels: Levels | None
    sigma: Scalar
    filler: Array

    def errors(self, values: Values, models: Sequence[Factors]) -> np.ndarray:
        """A row for each model: its squared error, and its error under the loss."""

        def kernel(block: Array, index: Index) -> list[Array]:
            return [np.array([self._errors(block, index, factors) for factors in models])]

        return self._reduce(values, kernel, [()])[0] / self.scale**2

    def linearised(
        self,
        values: Values,
        factors: Factors,
        directions: dict[int, np.ndarray],
        scaled: Sequence[int] = (),
    ) -> Linearised:
        """`directions` are for all axes, or for one. `scaled` axes get roots even for like rows."""
        axes = list(directions)
        whole = [axis for axis in range(len(factors)) if axis not in directions]

        def kernel(block: Array, index: Index) -> list[Array]:
            error, descent, weights = self._expansion(block, index, factors)
            own = conjugates(_rows(factors, index, block), memo := Memo())
            bases = [directions[k][rows] if k in axes else None for k, rows in enumerate(index)]
            descents = [_along(mttkrp(descent, own, k, memo), k, block.ndim) for k in axes]
            sums = margins(weights, block.shape)
            total = _summed(weights, block, axes[0]) if whole else sums[0].sum()
            return [error, project(descent, bases), total, *descents, *(sums[k] for k in axes)]

        error, core, total, *parts = self._reduce(
            values, kernel, [(), whole, whole, *2 * [(axis,) for axis in axes]]
        )
        descents = map(_matrix, parts, axes)
        return Linearised(
            factors,
            float(error / self.scale**2),
            directions,
            core / self.scale,
            {axis: own / self.scale for axis, own in zip(axes, descents)},
            row_roots(dict(zip(axes, parts[len(axes) :])), scaled),
            total / math.prod(values.shape[axis] for axis in axes),
        )

    def slope(self, values: Values, factors: Factors, axis: int) -> np.ndarray:
        """Minus half the gradient in one factor."""

        def kernel(block: Array, index: Index) -> list[Array]:
            descent, memo = self._expansion(block, index, factors).descent, Memo()
            own = conjugates(_rows(factors, index, block), memo)
            return [_along(mttkrp(descent, own, axis, memo), axis, block.ndim)]

        return _matrix(self._reduce(values, kernel, [(axis,)])[0], axis) / self.scale

    def row_grams(self, values: Values, factors: Factors) -> list[np.ndarray]:
        """For each axis, the Gram matrix of each row."""
        axes = range(len(factors))

        def kernel(block: Array, index: Index) -> list[Array]:
            weights, memo = self._expansion(block, index, factors).weights, Memo()
            weights = namespace(block).broadcast_to(weights, block.shape).astype(float)
            paired = list(map(pairs, _rows(factors, index, block)))
            return [_along(mttkrp(weights, paired, k, memo), k, block.ndim) for k in axes]

        sums = self._reduce(values, kernel, [(axis,) for axis in axes])
        return [from_pairs(_matrix(own, axis)) for axis, own in enumerate(sums)]

    def margins(self, values: Values, factors: Factors, most: float) -> list[np.ndarray]:
        """The squared errors at each index of each axis, none counting for over `most` squared."""

        def kernel(block: Array, index: Index) -> list[Array]:
            residual, _, seen = self._residual(block, index, factors)
            weights = self.levels.weights(seen, index) if self.levels else 1
            return margins((weights * squared(residual)).clip(max=most**2), block.shape)

        sums = reduce_blocks(values, kernel, [(axis,) for axis in range(len(factors))])
        return [own.ravel() for own in sums]

    def expansion(self, values: np.ndarray, factors: Factors) -> Expansion:
        """Of an array in memory."""
        return self._expansion(values, (slice(None),) * values.ndim, factors)

    def each(self, values: np.ndarray, factors: Factors) -> np.ndarray:
        """The loss of each entry of an array in memory; NaN if it gives only their sum."""
        return self._robustly(Robust.deviances, values, (slice(None),) * values.ndim, factors)

    def deviances(self, values: Values, factors: Factors, axis: int) -> list[np.ndarray]:
        """The loss at each index of an axis, and the number of entries there."""

        def kernel(block: Array, index: Index) -> list[Array]:
            own = (
                self._robustly(Robust.deviances, block, index, factors),
                ~namespace(block).isnan(block),
            )
            return [margins(part, block.shape)[axis] for part in own]

        return [own.ravel() for own in self._reduce(values, kernel, [(axis,), (axis,)])]

    def evenest_axis(self, values: Values, factors: Factors, axes: Sequence[int]) -> int:
        """Of some axes, that whose slices of weights are most nearly multiples of one another."""

        def kernel(block: Array, index: Index) -> list[Array]:
            weights = self._expansion(block, index, factors).weights
            sums = margins(weights, block.shape)
            return [own for k in axes for own in (sums[k], _summed(weights, block, k))]

        kept = (([k], [j for j in range(len(factors)) if j != k]) for k in axes)
        sums = self._reduce(values, kernel, [own for pair in kept for own in pair])
        norms = np.array([squared(own / own.sum()).sum() for own in sums])
        return axes[int(norms.reshape(-1, 2).prod(axis=1).argmax())]

    def _errors(self, block: Array, index: Index, factors: Factors) -> tuple[Array, Array]:
        residual, squares, seen = self._residual(block, index, factors)
        if self.loss is not None:
            return squares, self._robustly(Robust.error, block, index, factors)
        if self.levels is not None:
            return squares, _inner(residual, residual * self.levels.weights(seen, index))
        return squares, squares

    def _expansion(self, block: Array, index: Index, factors: Factors) -> Expansion:
        """Its weights only broadcast against the block."""
        if self.loss is not None:
            return self._robustly(Robust.expansion, block, index, factors)
        residual, squares, seen = self._residual(block, index, factors)
        if self.levels is None:
            return Expansion(squares, residual, seen)
        descent = residual * (weights := self.levels.weights(seen, index))
        return Expansion(_inner(residual, descent), descent, weights)

    def _residual(self, block: Array, index: Index, factors: Factors) -> tuple[Array, Array, Array]:
        """With its squared norm, which shows whether there are gaps, and the entries seen."""
        first, *others = _rows(factors, index, block)
        residual = expand([-self.scale * first, *others])
        residual += block
        if not np.isnan(squares := _inner(residual, residual)):
            return residual, squares, np.ones((1,) * block.ndim, bool)
        residual = only(residual, seen := ~namespace(block).isnan(block))
        return residual, _inner(residual, residual), seen

    def _robustly(self, method: Any, block: Array, index: Index, factors: Factors) -> Any:
        seen = ~namespace(block).isnan(block)
        assert self.loss is not None
        first, *others = _rows(factors, index, block)
        own = [self.scale * first, *others]
        weights = self.levels and self.levels.weights(seen, index)
        values = block if seen.all() else only(block, seen)
        form = Robust(1.0, values, seen, weights, self.loss.part(index), self.filler, self.sigma)
        if form.closed_form:
            return method(form, own)
        with jax.enable_x64(True):  # A setting of each thread.
            return jax.tree.map(namespace(block).asarray, compiled(method, form, own))

    def _reduce(self, values: Values, kernel: Kernel, kept: Kept) -> list[np.ndarray]:
        """A user's loss may need the whole array at once."""
        if self.loss is None or self.loss.entrywise:
            return reduce_blocks(values, kernel, kept)
        whole = np.asarray(in_memory(values), float)
        return list(map(np.asarray, kernel(whole, (slice(None),) * whole.ndim)))


def _rows(factors: Factors, index: Index, block: Array) -> list[Array]:
    return [namespace(block).asarray(factor[rows]) for factor, rows in zip(factors, index)]


def _along(matrix: Array, axis: int, order: int) -> Array:
    """A matrix as an array with its rows along a given axis, as a pass needs for placing them."""
    return matrix.reshape(matrix.shape + (1,) * (order - 2)).swapaxes(0, axis)


def _matrix(array: np.ndarray, axis: int) -> np.ndarray:
    """The inverse of `_along`."""
    return array.swapaxes(0, axis).reshape(array.shape[axis], -1)


def _summed(weights: Array, block: Array, axis: int) -> Array:
    return namespace(weights).broadcast_to(weights, block.shape).sum(axis, keepdims=True)


def _inner(first: Array, second: Array) -> Array:
    return namespace(first).vdot(first, second).real
