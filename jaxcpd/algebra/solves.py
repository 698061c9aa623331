"""Small positive semidefinite systems, in plain JAX."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxcpd.algebra.arrays import Array, Tree
from jaxcpd.algebra.products import times_gram
from jaxcpd.algebra.trees import inner, moved, scaled


class Quadratic(NamedTuple):
    """A loss as a function of one factor X: Re tr(X gram X^H) - 2 Re <X, target> + constant.

    `gram` is rank x rank, or has a leading axis if each row of X has its own.
    """

    gram: Array
    target: Array

    def descent(self, factor: Array) -> Array:
        """Minus half the gradient."""
        return self.target - times_gram(factor, self.gram)

    def in_weights(self, factor: Array) -> "Quadratic":
        """The same loss as a function of a row of weights that multiplies the factor's columns."""
        target = (factor.conj() * self.target).sum(axis=0, keepdims=True)
        return Quadratic(gram_of_weights(factor, self.gram), target)

    def minimiser(self, factor: Array) -> Array:
        """The best factor; where several are as good, the one nearest to `factor`."""
        return factor + times_gram(self.descent(factor), invert(self.gram))


def gram_of_weights(factor: Array, grams: Array) -> Array:
    if grams.ndim == 2:
        return grams * (factor.T @ factor.conj())
    return (factor[:, :, None] * grams * factor.conj()[:, None, :]).sum(axis=0)


def diagonal(grams: Array) -> Array:
    return jnp.diagonal(grams, axis1=-2, axis2=-1).real


def mean_gram(grams: Array) -> Array:
    """One Gram matrix that stands for those of all rows."""
    return grams if grams.ndim == 2 else grams.mean(axis=0)


@jax.jit
def invert(grams: Array) -> Array:
    """The inverse of each Gram matrix, with its diagonal raised by a few rounding errors.

    Solve for a *step* with it, as in `X + descent @ inverse`. The shift then biases nothing, and
    directions that a singular matrix leaves free stay where they are. This is Gauss-Jordan
    elimination rather than LAPACK, which gives NaN for singular matrices and, in batches, can
    deadlock jaxlib 0.10.
    """
    size = grams.shape[-1]
    shift = 1000 * jnp.finfo(grams.dtype).eps
    squares = diagonal(grams)
    alive = squares > jnp.finfo(grams.dtype).tiny
    scale = jnp.where(alive, jax.lax.rsqrt(jnp.where(alive, squares, 1)), 0)
    index = jnp.arange(size)

    def eliminate(k: Array, matrix: Array) -> Array:
        row = jax.lax.dynamic_index_in_dim(matrix, k, matrix.ndim - 2)
        column = jax.lax.dynamic_index_in_dim(matrix, k, matrix.ndim - 1)
        pivot = jax.lax.dynamic_index_in_dim(row, k, matrix.ndim - 1).real
        in_row, in_column = index[:, None] == k, index[None, :] == k
        row = jnp.where(in_column, 1, row) / jnp.maximum(pivot, shift)
        return jnp.where(in_row, row, jnp.where(in_column, 0, matrix) - column * row)

    left, right = scale[..., :, None], scale[..., None, :]
    balanced = grams * left * right + shift * jnp.eye(size, dtype=grams.dtype)
    return jax.lax.fori_loop(0, size, eliminate, balanced) * left * right


def conjugate_gradients(
    operator: Callable[[Tree], Tree],
    target: Tree,
    precondition: Callable[[Tree], Tree],
    tol: float,
    max_steps: int,
) -> Tree:
    """Approach operator(x) = target from zero. Every step lowers the underlying quadratic."""

    def step(state: tuple) -> tuple:
        count, x, residual, direction, previous, first, _ = state
        guided = precondition(residual)
        size = inner(residual, guided)
        first = jnp.where(count == 0, size, first)
        direction = moved(guided, size / previous, direction)
        image = operator(direction)
        curvature = inner(direction, image)
        useful = (curvature > 0) & (size > 0)
        length = jnp.where(useful, size / jnp.where(useful, curvature, 1), 0)
        x, residual = moved(x, length, direction), moved(residual, -length, image)
        return count + 1, x, residual, direction, size, first, useful & (size > tol**2 * first)

    zero = scaled(0, target)
    one = jnp.ones_like(inner(target, target))
    state = (0, zero, target, zero, one, one, True)
    return jax.lax.while_loop(lambda s: (s[0] < max_steps) & s[-1], step, state)[1]
