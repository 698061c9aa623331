"""Columns with one peak."""

from typing import ClassVar, Literal

import jax
import jax.numpy as jnp

from jaxcpd.constraints.base import Constraint
from jaxcpd.linalg.arrays import Array
from jaxcpd.linalg.programs import compiled


class Unimodal(Constraint):
    """Each column rises to one peak and then falls: c[0] <= ... <= c[p] >= ... >= c[-1].

    Add `NonNegative()` to keep its tails above zero. The cost grows with the square of the length.
    """

    granularity: ClassVar[Literal["entry", "column", "matrix"]] = "column"

    @property
    def signed(self) -> bool:
        return True

    def project(self, factor: Array, stiffness: Array, anchor: Array) -> Array:
        return compiled(_nearest, factor)


def _nearest(factor: Array) -> Array:
    return jax.vmap(_nearest_column, 1, 1)(factor)


def _nearest_column(column: Array) -> Array:
    """The best rising fit of a head joined to the best falling fit of the rest."""
    levels, energies = jax.vmap(_rising)(jnp.stack([column, column[::-1]]))
    split = jnp.argmax(energies[0] + energies[1, ::-1])
    index = jnp.arange(len(column))
    inside = index < jnp.stack([split, len(column) - split])[:, None]
    head, tail = jax.lax.cummin(jnp.where(inside, levels, jnp.inf), axis=1, reverse=True)
    return jnp.where(index < split, head, tail[::-1])


def _rising(column: Array) -> tuple[Array, Array]:
    """For the isotonic fit of each head: its last level, and its squared norm (0 if it is empty).

    The last level is the greatest mean of a run that ends there, and before that run stands the fit
    of a shorter head. Following those links by doubling adds up the norms.
    """
    index = jnp.arange(len(column))
    sums = jnp.concatenate([jnp.zeros(1, column.dtype), jnp.cumsum(column)])

    def last_run(end: Array) -> tuple[Array, Array]:
        counts = jnp.maximum(end + 1 - index, 1).astype(column.dtype)
        means = jnp.where(index <= end, (sums[end + 1] - sums[:-1]) / counts, -jnp.inf)
        return means.max(), means.argmax()

    levels, begins = jax.lax.map(last_run, index, batch_size=min(len(column), 256))
    state = jnp.pad(levels**2 * (index + 1 - begins), (1, 0)), jnp.pad(begins, (1, 0))
    energies, _ = jax.lax.fori_loop(
        0, len(column).bit_length(), lambda _, s: (s[0] + s[0][s[1]], s[1][s[1]]), state
    )
    return levels, energies
