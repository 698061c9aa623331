"""Several data sets of one form and shape, as one."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxcpd.algebra.arrays import Array
from jaxcpd.algebra.cp import CP, absorb
from jaxcpd.algebra.node import static
from jaxcpd.algebra.solves import Quadratic
from jaxcpd.algebra.trees import linearise, scaled
from jaxcpd.data.forms.base import Form


class Stack(Form):
    """The sum of the members' errors, each times its share, under one `vmap`.

    `members` is a form whose leaves have a leading axis. Factor 0 has a row of weights for each
    member. Of the other factors, a `private` one has the members' rows one block after another, and
    so has a Gram matrix for each block; the rest are common to all.
    """

    members: Form
    shares: Array
    private: tuple[bool, ...] = static()
    lengths: tuple[int, ...] = static()

    @property
    def shape(self) -> tuple[int, ...]:
        count = len(self.shares)
        return count, *(n * count if own else n for n, own in zip(self.lengths, self.private))

    def work(self, rank: int) -> int:
        return len(self.shares) * math.prod(self.lengths) * rank

    def error(self, factors: Sequence[Array]) -> Array:
        return self._each(lambda form, w, own: form.error(_absorbed(w, own, 0)), factors).sum()

    def gram(self, factors: Sequence[Array], axis: int) -> Array:
        return self.quadratic(factors, axis).gram

    def quadratic(self, factors: Sequence[Array], axis: int) -> Quadratic:
        def of_member(form: Form, weights: Array, own: list[Array]) -> Quadratic:
            if axis == 0:
                return form.quadratic(_absorbed(weights, own, 0), 0).in_weights(own[0])
            return form.quadratic(_absorbed(weights, own, axis - 2), axis - 1)

        grams, targets = self._each(of_member, factors)
        if axis and not self.private[axis - 1]:
            return Quadratic(grams.sum(axis=0), targets.sum(axis=0))
        rank = targets.shape[-1]
        return Quadratic(grams.reshape(-1, rank, rank), targets.reshape(-1, rank))

    def curvature(self, factors: Sequence[Array]) -> Callable[[list[Array]], list[Array]]:
        def spread(factors: list[Array]) -> list[Array]:
            weights, *own = self._split(factors)
            own = [jnp.broadcast_to(f, (len(weights), *f.shape[-2:])) for f in own]
            return _absorbed(weights, own, 0)

        own, push, pull = linearise(spread, list(factors))
        bend = jax.vmap(lambda form, share, at, change: scaled(share, form.curvature(at)(change)))
        return lambda changes: pull(bend(self.members, self.shares, own, push(changes)))

    def _split(self, factors: Sequence[Array]) -> list[Array]:
        return [
            f.reshape(len(self.shares), -1, f.shape[1]) if own else f
            for f, own in zip(factors, (True, *self.private))
        ]

    def _each(
        self, function: Callable[[Form, Array, list[Array]], Any], factors: Sequence[Array]
    ) -> Any:
        weights, *own = self._split(factors)
        axes = [0 if private else None for private in self.private]
        weighted = jax.vmap(lambda share, *rest: scaled(share, function(*rest)), (0, 0, 0, axes))
        return weighted(self.shares, self.members, weights, own)


def _absorbed(weights: Array, factors: list[Array], axis: int) -> list[Array]:
    return absorb(CP(weights, factors), axis)
