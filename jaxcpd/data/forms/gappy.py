"""An array with missing entries."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from jaxcpd.algebra.arrays import Array, double, namespace, squared
from jaxcpd.algebra.cp import expand
from jaxcpd.algebra.node import changed
from jaxcpd.algebra.products import mttkrp, row_grams
from jaxcpd.algebra.solves import Quadratic
from jaxcpd.algebra.trees import linearise
from jaxcpd.data.forms.base import Form, Outline
from jaxcpd.data.stored import in_memory


class Gappy(Form):
    """Squared error over the entries where `mask` is true; `values` is zero elsewhere.

    Each row of a factor has its own normal equations, so nothing is imputed.
    """

    values: Array
    mask: Array

    @classmethod
    def of(cls, values: Array) -> "Gappy":
        """From an array with NaN where entries are missing."""
        xp = namespace(values)
        values = xp.asarray(in_memory(values))
        values = values.astype(
            xp.result_type(values.dtype, "f4" if values.dtype.kind in "fc" else float)
        )
        mask = ~xp.isnan(values)
        values = xp.where(mask, values, 0)
        squares = (
            xp.einsum("i,i->", p.ravel(), p.ravel(), dtype=float) if xp is np else (p**2).sum()
            for p in (values.real, values.imag)
        )
        return cls(xp.sqrt(sum(squares)), values, mask)

    def with_values(self, values: Array) -> "Gappy":
        new = Gappy.of(values)
        return changed(self, scale=new.scale, values=new.values, mask=new.mask)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape)

    def error(self, factors: Sequence[Array]) -> Array:
        return self.squared_error(factors)

    def squared_error(self, factors: Sequence[Array]) -> Array:
        return squared(self.mask * expand(factors) - self._array(factors) / self.scale).sum()

    def quadratic(self, factors: Sequence[Array], axis: int) -> Quadratic:
        target = mttkrp(self._array(factors), [f.conj() for f in factors], axis) / self.scale
        return Quadratic(self.gram(factors, axis), target)

    def gram(self, factors: Sequence[Array], axis: int) -> Array:
        return row_grams(self.entry_weights(factors), factors, axis)

    def curvature(self, factors: Sequence[Array]) -> Callable[[list[Array]], list[Array]]:
        _, push, pull = linearise(expand, list(factors))
        weights = self.entry_weights(factors)
        return lambda changes: pull(weights * push(changes))

    def entry_weights(self, factors: Sequence[Array]) -> Array:
        return self.mask.astype(factors[0].real.dtype)

    def outline(self, rank: int) -> Outline:
        tensor = np.asarray(self.values, double(self.values.dtype)) / float(self.scale)
        return Outline(tensor, np.asarray(self.mask), (None,) * tensor.ndim)

    def work(self, rank: int) -> int:
        return math.prod(self.shape) * rank * max(rank, 10)

    def observed(self, axis: int) -> np.ndarray:
        return np.asarray(self.mask).sum(tuple(k for k in range(self.mask.ndim) if k != axis))

    def _array(self, factors: Sequence[Array]) -> Array:
        return namespace(self.values, *factors).asarray(self.values, factors[0].dtype)
