"""An array in memory, with missing entries or a weight for each entry."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import ClassVar, Self

import jax
import numpy as np

from jaxcpd.data.levels import Levels, broadcasting
from jaxcpd.data.stored import Values, in_memory
from jaxcpd.forms.base import Approximation, Factors, Form, conjugates, pulled_back
from jaxcpd.forms.dense import Dense
from jaxcpd.linalg.arrays import Array, Scalar, along, double, namespace, only, pad, sum_of_squares
from jaxcpd.linalg.cp import expand
from jaxcpd.linalg.node import changed
from jaxcpd.linalg.products import Memo, mttkrp, row_grams
from jaxcpd.linalg.solves import Quadratic


class Masked(Form):
    """Squared error over the entries where `mask` is true; `values` is zero elsewhere.

    Each row of a factor has its own normal equations, so nothing is imputed. If there are
    `weights`, each entry's squared error is multiplied by its own.
    """

    values: Array
    mask: Array
    weights: Array | None

    closed_form: ClassVar[bool] = True

    @classmethod
    def holding(cls, values: Values, levels: Levels | None = None) -> "Masked":
        """From an array with NaN where entries are missing."""
        xp = namespace(values)
        values = in_memory(values)
        dtype = xp.result_type(values.dtype, "f4" if values.dtype.kind in "fc" else float)
        values = np.ascontiguousarray(values, dtype) if xp is np else values.astype(dtype)
        mask = ~xp.isnan(values)
        values = only(values, mask)
        squares = (
            xp.einsum("i,i->", p.ravel(), p.ravel(), dtype=float) if xp is np else (p**2).sum()
            for p in (values.real, values.imag)
        )
        weights = None if levels is None else levels.weights(xp.ones(mask.shape, bool))
        return Masked(xp.sqrt(sum(squares)), values, mask, weights)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape)

    def error(self, factors: Factors) -> Array:
        residual = self._residual(factors)
        residual = residual if self.weights is None else residual * self.weights**0.5
        return sum_of_squares(residual, len(factors))

    def squared_error(self, factors: Factors) -> Array:
        return sum_of_squares(self._residual(factors), len(factors))

    def errors(self, models: Sequence[Factors]) -> np.ndarray:
        return np.array([(self.squared_error(own), self.error(own)) for own in models])

    def quadratic(self, factors: Factors, axis: int, memo: Memo) -> Quadratic:
        return Quadratic(self.grams(factors, axis, memo), self.target(factors, axis, memo))

    def grams(self, factors: Factors, axis: int, memo: Memo) -> Array:
        if namespace(self.mask, self.weights, *factors) is not np:
            return row_grams(memo(Masked._cast, self, factors[0].real.dtype), factors, axis, memo)
        grams = row_grams(self._pattern, factors, axis, memo)
        length = self.shape[axis - len(factors)]
        return grams if grams.shape[-3] == length else grams.repeat(length, axis=-3)

    def target(self, factors: Factors, axis: int, memo: Memo) -> Array:
        values = memo(self.weighted, self.values)
        target = mttkrp(values, conjugates(factors, memo), axis, memo)
        return target / along(self.scale, target)

    def descent(self, factors: Factors) -> Factors:
        return pulled_back(self.weighted(-self._residual(factors)), factors)

    def curvature(self, factors: Factors) -> Callable[[Factors], Factors]:
        return weighted_curvature(self.entry_weights(factors), factors)

    def entry_weights(self, factors: Factors) -> Array:
        return self.weighted(self.mask)

    def weighted(self, array: Array) -> Array:
        return array if self.weights is None else array * self.weights

    def work(self, rank: int) -> int:
        return masked_work(self.shape, rank)

    def padded(self, shape: Sequence[int], stored_shape: Sequence[int]) -> Form | None:
        return Masked.with_entries(self, "", lambda part: pad(part, shape))

    def with_entries(self, name: str, taken: Callable[[Array], Array]) -> Self:
        """The form of what a function takes from each array that has a number for every entry."""
        parts = {"values": self.values, "mask": self.mask, "weights": self.weights}
        return changed(self, **jax.tree.map(taken, parts))

    def with_values(self, name: str, values: Values) -> Self:
        new = Masked.holding(values)
        return changed(self, scale=new.scale, values=new.values, mask=new.mask)

    def with_sigma(self, name: str, sigma: Scalar) -> tuple[Form, Scalar]:
        if not np.ndim(sigma):
            return changed(self, weights=None), sigma
        xp = namespace(self.mask)
        gaps, sigmas = (
            xp.where(self.mask, 0, np.nan),
            broadcasting(name, "sigma", sigma, self.shape),
        )
        levels = Levels.of(name, gaps, sigmas)
        assert levels is not None
        return changed(self, weights=levels.weights(xp.ones(self.shape, bool))), levels.typical

    def observed(self, axis: int) -> np.ndarray | None:
        return self._counts[axis]

    def approximation(self, rank: int) -> Approximation:
        tensor = np.asarray(self.values, double(self.values.dtype)) / float(self.scale)
        weights = np.asarray(self.weighted(self.mask))
        alike = self.weights is None and weights.all()
        return Approximation(tensor, None if alike else weights, (None,) * tensor.ndim)

    def _residual(self, factors: Factors) -> Array:
        """The model less the data."""
        residual = expand(factors)
        residual *= self.mask
        residual -= self.values / along(self.scale, self.values)
        return residual

    def _cast(self, dtype: np.dtype) -> Array:
        return self.weighted(self.mask).astype(dtype, copy=False)

    @functools.cached_property
    def _pattern(self) -> np.ndarray:
        """Each entry's weight, with a length of 1 along any axis where that is constant.

        A scatter band is the same in every sample, and a missed visit for every feature.
        """
        weights = self.weighted(self.mask)
        for axis in range(weights.ndim):
            first = weights.take([0], axis)
            weights = first if (weights == first).all() else weights
        return np.ascontiguousarray(weights, float)

    @functools.cached_property
    def _counts(self) -> list[np.ndarray]:
        mask, axes = np.asarray(self.mask), range(self.mask.ndim)
        return [np.count_nonzero(mask, tuple(k for k in axes if k != axis)) for axis in axes]


def weighted_curvature(weights: Array, factors: Factors) -> Callable[[Factors], Factors]:
    """J^H W J, for a weight on each entry."""
    xp, axes = namespace(*factors), range(len(factors))

    def apply(changes: Factors) -> Factors:
        # The change in the model is itself a CP model, with the components of every axis.
        parts = ([changes[k] if k == j else factors[k] for j in axes] for k in axes)
        return pulled_back(weights * expand([xp.concatenate(p, axis=-1) for p in parts]), factors)

    return apply


def masked_work(shape: Sequence[int], rank: int) -> int:
    return math.prod(shape) * rank * max(rank, 10)


def as_form(approximation: Approximation) -> Form:
    tensor, weights, _ = approximation
    if weights is None:
        return Dense(np.float64(1), tensor)
    return Masked(np.float64(1), tensor, weights > 0, None if weights.dtype == bool else weights)
