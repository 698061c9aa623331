"""A data set reduced to a core."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from jaxcpd.algebra.arrays import Array, squared
from jaxcpd.algebra.cp import expand
from jaxcpd.algebra.products import gram, mttkrp
from jaxcpd.algebra.solves import Quadratic
from jaxcpd.algebra.subspaces import lift, lower, outside
from jaxcpd.data.forms.base import Form, Outline


class Tucker(Form):
    """A core, and the share of the squared norm that its orthonormal bases `lost`.

    An axis with an entry in `bases` takes a full-size factor; any other takes coordinates. The loss
    is exact for factors within the bases, and otherwise that of the projected data.
    """

    core: Array
    bases: tuple[Array | None, ...]
    lost: Array

    needs_full_factors: ClassVar[bool] = False

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(n if b is None else len(b) for n, b in zip(self.core.shape, self.bases))

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return tuple(self.core.shape)

    def error(self, factors: Sequence[Array]) -> Array:
        # The model's norm outside the bases is added one axis at a time. Taking it as the whole
        # norm less the norm inside would cancel when the fit is nearly exact.
        partly, error = list(factors), 0.0
        for axis, basis in enumerate(self.bases):
            if basis is not None:
                partly[axis] = outside(basis, factors[axis])
                error += gram(partly).real.sum()
                partly[axis] = lower(basis, factors[axis])
        return error + squared(expand(partly) - self.core).sum()

    def quadratic(self, factors: Sequence[Array], axis: int) -> Quadratic:
        inside = [lower(basis, factor).conj() for basis, factor in zip(self.bases, factors)]
        target = lift(self.bases[axis], mttkrp(self.core, inside, axis))
        return Quadratic(self.gram(factors, axis), target)

    def offset(self) -> Array:
        return self.lost

    def outline(self, rank: int) -> Outline:
        bases = tuple(None if basis is None else np.asarray(basis) for basis in self.bases)
        return Outline(np.asarray(self.core), None, bases)

    def work(self, rank: int) -> int:
        return math.prod(self.core.shape) * rank
