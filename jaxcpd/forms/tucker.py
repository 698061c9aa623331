"""A data set reduced to a core (Cohen et al. 2016, Eq. 3 to 5)."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from jaxcpd.forms.base import Approximation, Factors, Form, conjugates, pulled_back
from jaxcpd.linalg.arrays import Array, Scalar, pad
from jaxcpd.linalg.cp import expand, squared_distance
from jaxcpd.linalg.node import changed
from jaxcpd.linalg.products import Memo, gram, mttkrp
from jaxcpd.linalg.solves import Quadratic
from jaxcpd.linalg.subspaces import lift, lower


class Tucker(Form):
    """A core, and the share of the squared norm that its orthonormal bases `lost`.

    An axis with an entry in `bases` takes a full-size factor; any other takes coordinates. The loss
    is exact for factors within the bases, and otherwise that of the projected data.
    """

    core: Array
    bases: tuple[Array | None, ...]
    lost: Scalar

    closed_form: ClassVar[bool] = True
    needs_full_factors: ClassVar[bool] = False

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(n if b is None else len(b) for n, b in zip(self.core.shape, self.bases))

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return tuple(self.core.shape)

    @property
    def strays(self) -> bool:
        return any(basis is not None for basis in self.bases)

    def error(self, factors: Factors) -> Array:
        # The model's norm outside the bases is added one axis at a time. Taking it as the whole
        # norm less the norm inside would cancel when the fit is nearly exact.
        partly, memo = list(factors), Memo()
        error: Scalar = 0.0
        for axis, basis in enumerate(self.bases):
            if basis is not None:
                inside = lower(basis, factors[axis])
                partly[axis] = factors[axis] - basis @ inside
                error += gram(partly, memo=memo).real.sum(axis=(-2, -1))
                partly[axis] = inside
        return error + squared_distance(partly, self.core)

    def quadratic(self, factors: Factors, axis: int, memo: Memo) -> Quadratic:
        inside = [
            factor if basis is None or k == axis else memo(lower, basis, factor)
            for k, (basis, factor) in enumerate(zip(self.bases, factors))
        ]
        target = lift(self.bases[axis], mttkrp(self.core, conjugates(inside, memo), axis, memo))
        return Quadratic(gram(factors, axis, memo), target)

    def descent(self, factors: Factors) -> Factors:
        if self.strays:
            return super().descent(factors)
        return pulled_back(self.core - expand(factors), factors)

    def offset(self) -> Scalar:
        return self.lost

    def work(self, rank: int) -> int:
        return math.prod(self.core.shape) * rank

    def padded(self, shape: Sequence[int], stored_shape: Sequence[int]) -> Form | None:
        bases = (
            None
            if basis is None and length == size
            else pad(np.eye(own, dtype=self.core.dtype) if basis is None else basis, (length, size))
            for basis, own, length, size in zip(self.bases, self.core.shape, shape, stored_shape)
        )
        return changed(self, core=pad(self.core, stored_shape), bases=tuple(bases))

    def approximation(self, rank: int) -> Approximation:
        bases = tuple(None if basis is None else np.asarray(basis) for basis in self.bases)
        return Approximation(np.asarray(self.core), None, bases)
