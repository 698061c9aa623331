"""Small positive semidefinite systems."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcpd import defaults
from jaxcpd.linalg.arrays import Array, Tree, add_up, contiguous, namespace
from jaxcpd.linalg.products import as_slices, as_stack, gram, is_by_slice, times_gram
from jaxcpd.linalg.trees import inner, moved, repeat, scaled, select, until_done


class Quadratic(NamedTuple):
    """A loss as a function of one factor X: Re tr(X gram X^H) - 2 Re <X, target> + constant.

    `gram` is rank x rank, or has one more axis if each row of X, or slice of rows, has its own.
    """

    gram: Array
    target: Array

    @property
    def by_row(self) -> bool:
        return self.gram.ndim > self.target.ndim

    def plus(self, other: "Quadratic") -> "Quadratic":
        return Quadratic(add_grams([self.gram, other.gram]), self.target + other.target)

    def descent(self, factor: Array) -> Array:
        """Minus half the gradient."""
        return self.target - times_gram(factor, self.gram)

    def value(self, factor: np.ndarray) -> np.ndarray:
        """The loss less its constant, on NumPy."""
        slope = times_gram(factor, self.gram) - 2 * self.target
        return np.einsum("...ij,...ij->...", factor.conj(), slope).real

    def change(self, old: Array, new: Array, batch: int = 0) -> Array:
        """The loss at `new` less that at `old`, with no cancellation of large numbers."""
        step = new - old
        return inner(step, times_gram(step, self.gram) - 2 * self.descent(old), batch)

    def in_weights(self, factor: Array) -> "Quadratic":
        """The same loss as a function of a row of weights that multiplies the factor's columns."""
        target = (factor.conj() * self.target).sum(axis=-2, keepdims=True)
        return Quadratic(gram_of_weights(factor, self.gram), target)

    def holding(self, factor: Array, held: Array) -> "Quadratic":
        """The same loss for changes that leave some entries of a factor as they are."""
        grams = self.gram if self.by_row else self.gram[..., None, :, :]
        grams = grams * (~held[:, :, None] & ~held[:, None, :])
        return Quadratic(grams, self.descent(factor) * ~held + times_gram(factor, grams))

    def minimiser(self, factor: Array, free: np.ndarray | None = None) -> Array:
        """The best factor; where several are as good, the one nearest to `factor`.

        If `free` marks some columns, the others are held.
        """
        if is_by_slice(self.gram, factor):
            return self._by_slice(Quadratic.minimiser, factor, free)
        descent, grams = self.descent(factor), self.gram
        if free is not None:
            descent, grams = descent * free, grams * np.outer(free, free)
        if grams.ndim > descent.ndim and namespace(descent) is np:
            return factor + _solve_rows(grams, descent)
        return factor + times_gram(descent, invert(grams))

    def bounded_minimiser(
        self, factor: Array, lower: Array, free: np.ndarray | None = None
    ) -> Array:
        """A better factor, by exact steps on one column at a time (HALS).

        Each column stays at or above its entry in the row `lower`. A row begins at the clipped
        minimiser if that is lower. Without this, the first columns of a random start take all the
        data, and it ends at a poor optimum twice as often.
        """
        if is_by_slice(self.gram, factor):
            return self._by_slice(Quadratic.bounded_minimiser, factor, lower, free)
        xp, rank = namespace(factor, self.target), factor.shape[-1]
        lower = xp.asarray(lower, factor.dtype).mT
        best = self.minimiser(factor, free).mT
        if xp is np and (best >= lower).all():
            return best.mT
        # Columns become rows, so that each step works on contiguous memory.
        columns, target = (contiguous(matrix.mT) for matrix in (factor, self.target))
        grams = contiguous(xp.moveaxis(self.gram, -3, -1)) if self.by_row else self.gram

        def times(grams: Array, columns: Array) -> Array:
            return (
                (grams * columns[..., None, :, :]).sum(axis=-2) if self.by_row else grams @ columns
            )

        clipped = xp.maximum(contiguous(best), lower)
        change = clipped - columns
        rise = (change * (times(grams, clipped + columns) - 2 * target)).sum(-2, keepdims=True)
        columns = xp.where(rise < 0, clipped, columns)
        squares = diagonal(self.gram).mT if self.by_row else diagonal(self.gram)[..., None]
        gives = 1 / (squares + (squares <= np.finfo(squares.dtype).tiny))
        gives = gives if free is None else gives * free[:, None]
        identity = np.eye(rank, dtype=bool)
        keeps = (
            identity[..., None] - grams * gives[..., None, :]
            if self.by_row
            else identity - grams * gives
        )
        alone = target * gives

        def improve(k: Any, columns: Any) -> Array:
            if self.by_row:
                rest = (keeps[..., k, :, :] * columns).sum(axis=-2)
            else:
                rest = (keeps[..., k, None, :] @ columns)[..., 0, :]
            column = xp.maximum(alone[..., k, :] + rest, lower[..., k, :])
            if xp is not np:
                return columns.at[..., k, :].set(column)
            columns[..., k, :] = column
            return columns

        return repeat(rank, improve, columns).mT

    def projected_minimiser(self, factor: Array, project: Callable[[Array], Array]) -> Array:
        """HALS for a set that takes each column alone.

        It begins as `bounded_minimiser` does. Where rows have Gram matrices of their own, the most
        curvature stands for all, so that each step descends.
        """
        xp, rank = namespace(factor, self.target), factor.shape[-1]
        best = project(self.minimiser(factor))
        factor = select(self.change(factor, best, factor.ndim - 2) < 0, best, factor)
        squares = diagonal(self.gram)
        squares = squares.max(axis=-2, keepdims=True) if self.by_row else squares[..., None, :]
        gives = 1 / (squares + (squares <= np.finfo(squares.dtype).tiny))

        def improve(k: Any, factor: Any) -> Array:
            column = project((factor + gives * self.descent(factor))[..., k, None])
            return xp.where(np.arange(rank) == k, column, factor)

        return repeat(rank, improve, factor)

    def _by_slice(self, method: Callable[..., Array], factor: Array, *more: Any) -> Array:
        """The slices become a batch axis."""
        target, factor = (as_slices(own, self.gram.shape[-3]) for own in (self.target, factor))
        return as_stack(method(Quadratic(self.gram, target), factor, *more))


def add_grams(grams: Sequence[Array]) -> Array:
    """The sum of Gram matrices, some of which may have one for each row."""
    if len(grams) == 1:
        return grams[0]
    most = max(gram.ndim for gram in grams)
    return add_up(g if g.ndim == most else g[..., None, :, :] for g in grams)


def gram_of_weights(factor: Array, grams: Array) -> Array:
    if grams.ndim <= factor.ndim:
        return grams * gram([factor])
    if is_by_slice(grams, factor):
        return (grams * gram([as_slices(factor, grams.shape[-3])])).sum(axis=-3)
    return (factor[..., :, None] * grams * factor.conj()[..., None, :]).sum(axis=-3)


def diagonal(grams: Array) -> Array:
    return grams.diagonal(0, -2, -1).real


def as_diagonal(values: Array) -> Array:
    return values[..., None] * np.eye(values.shape[-1], dtype=bool)


def mean_gram(grams: Array, batch: int = 0) -> Array:
    """One Gram matrix that stands for those of all rows."""
    return grams if grams.ndim == batch + 2 else grams.mean(axis=-3)


def invert(grams: Array) -> Array:
    """The inverse of each Gram matrix, with its diagonal raised by a few rounding errors.

    Solve for a *step* with it, as in `X + descent @ inverse`. The shift then biases nothing, and
    directions that a singular matrix leaves free stay where they are.
    """
    return np.linalg.inv(_shifted(grams)) if isinstance(grams, np.ndarray) else _gauss_jordan(grams)


def _solve_rows(grams: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Each row times the inverse of its own Gram matrix, shifted as in `invert`.

    LAPACK has an overhead for each, so many small ones are eliminated together.
    """
    rank, count = rows.shape[-1], rows.size // rows.shape[-1]
    if count < defaults.ROWS_AT_ONCE or rank > defaults.RANK_AT_ONCE:
        return np.linalg.solve(_shifted(grams).mT, rows[..., None])[..., 0]
    system = np.empty((rank, rank + 1, count), np.result_type(grams, rows))
    system[:, :rank] = np.broadcast_to(grams, (*rows.shape, rank)).reshape(count, rank, rank).T
    system[:, rank] = rows.reshape(count, rank).T
    scale, floor = _shifts(rank, grams.dtype)
    shifts = system[range(rank), range(rank)].real * (scale[0, 0] - 1) + floor[0, 0]
    for k in range(rank):
        system[k, k + 1 :] /= np.maximum(system[k, k].real, 0) + shifts[k]
        system[k + 1 :, k + 1 :] -= system[k + 1 :, k, None] * system[k, k + 1 :]
    solution = system[:, rank]
    for k in range(rank - 1, 0, -1):
        solution[:k] -= system[:k, k] * solution[k]
    return solution.T.reshape(rows.shape)


def _shifted(grams: np.ndarray) -> np.ndarray:
    scale, floor = _shifts(grams.shape[-1], grams.dtype)
    return grams * scale + floor


@functools.lru_cache(maxsize=64)
def _shifts(size: int, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """A column of zeros has no descent, so any number that can be inverted serves it."""
    limits = np.finfo(dtype)
    identity = np.eye(size, dtype=limits.dtype)
    return 1 + defaults.GRAM_SHIFT * limits.eps * identity, limits.tiny / limits.eps * identity


@jax.jit
def _gauss_jordan(grams: Array) -> Array:
    """Not LAPACK, which gives NaN for singular matrices and in batches can deadlock jaxlib 0.10."""
    size = grams.shape[-1]
    shift = defaults.GRAM_SHIFT * jnp.finfo(grams.dtype).eps
    squares = diagonal(grams)
    alive = squares > jnp.finfo(grams.dtype).tiny
    scale = jnp.where(alive, jax.lax.rsqrt(jnp.where(alive, squares, 1)), 0)
    identity = np.eye(size, dtype=grams.dtype).reshape((1,) * (grams.ndim - 2) + (size, size))
    index = jnp.arange(size).reshape((1,) * (grams.ndim - 1) + (size,))

    def eliminate(k: Array, matrix: Array) -> Array:
        row = jax.lax.dynamic_index_in_dim(matrix, k, matrix.ndim - 2)
        column = jax.lax.dynamic_index_in_dim(matrix, k, matrix.ndim - 1)
        pivot = jax.lax.dynamic_index_in_dim(row, k, matrix.ndim - 1).real
        in_row, in_column = index.mT == k, index == k
        row = jnp.where(in_column, 1, row) / jnp.maximum(pivot, shift)
        return jnp.where(in_row, row, jnp.where(in_column, 0, matrix) - column * row)

    left, right = scale[..., :, None], scale[..., None, :]
    balanced = grams * left * right + shift * identity
    return jax.lax.fori_loop(0, size, eliminate, balanced) * left * right


def conjugate_gradients(
    operator: Callable[[Tree], Tree],
    target: Tree,
    precondition: Callable[[Tree], Tree],
    tol: float,
    max_steps: int,
    batch: int = 0,
) -> Tree:
    """Approach operator(x) = target from zero. Every step lowers the underlying quadratic."""
    xp = namespace(*jax.tree.leaves(target))

    def step(state: tuple) -> tuple:
        count, x, residual, direction, previous, first, _ = state
        guided = precondition(residual)
        size = inner(residual, guided, batch)
        first = xp.where(count == 0, size, first)
        if xp is np and not (size > tol**2 * first).any():  # The product below would be wasted.
            return count, x, residual, direction, size, first, np.zeros(np.shape(size), bool)
        direction = moved(guided, size / previous, direction)
        image = operator(direction)
        curvature = inner(direction, image, batch)
        useful = (curvature > 0) & (size > tol**2 * first)
        length = xp.where(useful, size / xp.where(useful, curvature, 1), 0)
        x, residual = moved(x, length, direction), moved(residual, -length, image)
        return count + 1, x, residual, direction, size, first, useful

    zero, one = scaled(0, target), xp.ones_like(inner(target, target, batch))
    state = (xp.zeros(one.shape, np.int32), zero, target, zero, one, one, one > 0)
    return until_done(lambda s: (s[0] < max_steps) & s[-1], step, state)[1]
