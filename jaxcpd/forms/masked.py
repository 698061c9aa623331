"""An array with missing entries."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import ClassVar

import numpy as np

from jaxcpd import defaults
from jaxcpd.data.checks import fits_in_memory
from jaxcpd.data.losses import Loss
from jaxcpd.data.stored import Values, in_memory
from jaxcpd.forms.base import Approximation, Factors, Form, conjugates, pulled_back
from jaxcpd.forms.dense import Dense
from jaxcpd.linalg.arrays import Array, along, double, namespace, pad, sum_of_squares
from jaxcpd.linalg.cp import expand
from jaxcpd.linalg.node import changed
from jaxcpd.linalg.products import Memo, mttkrp, row_grams
from jaxcpd.linalg.solves import Quadratic


class Masked(Form):
    """Squared error over the entries where `mask` is true; `values` is zero elsewhere.

    Each row of a factor has its own normal equations, so nothing is imputed.
    """

    values: Array
    mask: Array

    closed_form: ClassVar[bool] = True

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape)

    def error(self, factors: Factors) -> Array:
        return self.squared_error(factors)

    def squared_error(self, factors: Factors) -> Array:
        residual = expand(factors)
        residual *= self.mask
        residual -= self.values / along(self.scale, self.values)
        return sum_of_squares(residual, len(factors))

    def quadratic(self, factors: Factors, axis: int, memo: Memo) -> Quadratic:
        target = mttkrp(self.values, conjugates(factors, memo), axis, memo)
        weights = memo(_as_type, self.mask, factors[0].real.dtype)
        return Quadratic(
            row_grams(weights, factors, axis, memo), target / along(self.scale, target)
        )

    def descent(self, factors: Factors) -> Factors:
        residual = self.values / along(self.scale, self.values) - self.mask * expand(factors)
        return pulled_back(residual, factors)

    def curvature(self, factors: Factors) -> Callable[[Factors], Factors]:
        xp, weights, axes = namespace(*factors), self.entry_weights(factors), range(len(factors))

        def apply(changes: Factors) -> Factors:
            # The change in the model is itself a CP model, with the components of every axis.
            parts = ([changes[k] if k == j else factors[k] for j in axes] for k in axes)
            return pulled_back(
                weights * expand([xp.concatenate(p, axis=-1) for p in parts]), factors
            )

        return apply

    def entry_weights(self, factors: Factors) -> Array:
        return self.mask

    def work(self, rank: int) -> int:
        return math.prod(self.shape) * rank * max(rank, 10)

    def padded(self, shape: Sequence[int], stored_shape: Sequence[int]) -> Form | None:
        return changed(self, values=pad(self.values, shape), mask=pad(self.mask, shape))

    @classmethod
    def of(cls, name: str, values: Values, loss: Loss | None, rank: int) -> Form | None:
        fits_in_memory(
            defaults.MASKED_BYTES * math.prod(values.shape),
            f"Data set {name!r}, which its gaps or its loss keep from being compressed,",
            "Fit a part of it, or fill the gaps and use squared error.",
        )
        return Masked(*_parts(values))

    def with_values(self, values: Values) -> Form:
        return changed(self, **dict(zip(("scale", "values", "mask"), _parts(values))))

    def observed(self, axis: int) -> np.ndarray | None:
        return self._counts[axis]

    def approximation(self, rank: int) -> Approximation:
        tensor = np.asarray(self.values, double(self.values.dtype)) / float(self.scale)
        return Approximation(tensor, np.asarray(self.mask), (None,) * tensor.ndim)

    @functools.cached_property
    def _counts(self) -> list[np.ndarray]:
        mask, axes = np.asarray(self.mask), range(self.mask.ndim)
        return [np.count_nonzero(mask, tuple(k for k in axes if k != axis)) for axis in axes]


def as_form(approximation: Approximation) -> Form:
    tensor, mask, _ = approximation
    return Dense(np.float64(1), tensor) if mask is None else Masked(np.float64(1), tensor, mask)


def _parts(values: Values) -> tuple[Array, Array, Array]:
    """The norm, the values and the mask, from an array with NaN where entries are missing."""
    xp = namespace(values)
    values = in_memory(values)
    dtype = xp.result_type(values.dtype, "f4" if values.dtype.kind in "fc" else float)
    values = np.ascontiguousarray(values, dtype) if xp is np else values.astype(dtype)
    mask = ~xp.isnan(values)
    values = xp.where(mask, values, 0)
    squares = (
        xp.einsum("i,i->", p.ravel(), p.ravel(), dtype=float) if xp is np else (p**2).sum()
        for p in (values.real, values.imag)
    )
    return xp.sqrt(sum(squares)), values, mask


def _as_type(mask: Array, dtype: np.dtype) -> Array:
    return mask.astype(dtype, copy=False)
