"""Columns with one peak."""

from typing import ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np

from jaxcpd import defaults
from jaxcpd.constraints.base import Constraint
from jaxcpd.linalg.arrays import Array, is_traced, pad
from jaxcpd.linalg.programs import compiled


class Unimodal(Constraint):
    """Each column rises to one peak and then falls: c[0] <= ... <= c[p] >= ... >= c[-1].

    Add `NonNegative()` to keep its tails above zero.
    """

    by_columns: ClassVar[bool] = True
    granularity: ClassVar[Literal["entry", "column", "matrix"]] = "column"

    @property
    def signed(self) -> bool:
        return True

    def project(self, factor: Array, stiffness: Array, anchor: Array) -> Array:
        if type(factor) is np.ndarray:
            return _of_batch(factor)
        return compiled(nearest_unimodal, factor)


def _of_batch(factors: np.ndarray) -> Array:
    """The columns go to one small program, a fixed number at a time."""
    columns, width = factors.mT.reshape(-1, factors.shape[-2]), defaults.UNIMODAL_WIDTH
    parts = [
        compiled(nearest_unimodal, pad(columns[k : k + width], (width, columns.shape[1])).T)
        for k in range(0, len(columns), width)
    ]
    found = (jnp if is_traced(parts) else np).concatenate(parts, axis=1)
    return found.T[: len(columns)].reshape(factors.mT.shape).mT


def nearest_unimodal(factor: Array) -> Array:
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

    The last level is the mean of a run that ends there, and before that run stands the fit of a
    shorter head. Following those links by doubling adds up the norms.
    """
    index = jnp.arange(len(column))
    sums = jnp.concatenate([jnp.zeros(1, column.dtype), jnp.cumsum(column)])
    begins = _pooled(jax.lax.stop_gradient(sums))
    levels = (sums[1:] - sums[begins]) / (index + 1 - begins).astype(column.dtype)
    state = jnp.pad(levels**2 * (index + 1 - begins), (1, 0)), jnp.pad(begins, (1, 0))
    energies, _ = jax.lax.fori_loop(
        0, len(column).bit_length(), lambda _, s: (s[0] + s[0][s[1]], s[1][s[1]]), state
    )
    return levels, energies


def _pooled(sums: Array) -> Array:
    """Where each head's last run begins, by pooling adjacent violators (Stout 2008).

    Each turn either pools two runs or goes on to the next head, so twice the length is enough.
    """
    length = len(sums) - 1

    def mean(begin: Array, end: Array) -> Array:
        return (sums[end] - sums[begin]) / jnp.maximum(end - begin, 1).astype(sums.dtype)

    def turn(_: Array, state: tuple) -> tuple:
        begin, end, begins = state
        begins = begins.at[end].set(begin)
        pools = (begin > 0) & (mean(earlier := begins[begin], begin) >= mean(begin, end))
        onwards = ~pools & (end < length)
        return jnp.where(pools, earlier, jnp.where(onwards, end, begin)), end + onwards, begins

    first = jnp.int32(0), jnp.int32(1), jnp.zeros(length + 1, jnp.int32)
    return jax.lax.fori_loop(0, 2 * length, turn, first)[2][1:]
