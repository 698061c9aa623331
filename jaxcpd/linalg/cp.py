"""The CP model (Cohen et al. 2016, Eq. 2)."""

import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxcpd.linalg.arrays import Array, column_norms, sum_of_squares
from jaxcpd.linalg.products import halves, khatri_rao


class _Pair(NamedTuple):
    weights: Array
    factors: list[Array]


class CP(_Pair):
    """A sum of components: `weights[r]` times the outer product of column r of each factor.

    It is a named tuple, which TensorLy and TLViz accept as it is.
    """

    @property
    def rank(self) -> int:
        return self.factors[0].shape[-1]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(factor.shape[-2] for factor in self.factors)

    @shape.setter
    def shape(self, shape: tuple[int, ...]) -> None:
        """TensorLy sets it after a change to the list of factors, which it follows anyway."""

    def cp_copy(self) -> Any:
        """A copy as TensorLy's own class, which its functions may change."""
        from tensorly.cp_tensor import CPTensor

        return CPTensor(self).cp_copy()


def absorb(model: CP, axis: int = 0) -> list[Array]:
    """The factors, with the weights multiplied into one of them."""
    axis %= len(model.factors)
    weights = model.weights[..., None, :]
    return [f * weights if k == axis else f for k, f in enumerate(model.factors)]


def normalise(model: CP, skip: Collection[int] = ()) -> CP:
    """The same tensor, with unit-norm columns on every axis but those to skip."""
    norms = {k: column_norms(factor) for k, factor in enumerate(model.factors) if k not in skip}
    factors = [f / norms[k][..., None, :] if k in norms else f for k, f in enumerate(model.factors)]
    return CP(model.weights * math.prod(norms.values()), factors)


def expand(factors: Sequence[Array]) -> Array:
    """The dense tensor of factors with unit weights."""
    shape = tuple(factor.shape[-2] for factor in factors)
    split = halves(shape)
    matrix = khatri_rao(factors[:split]) @ khatri_rao(factors[split:]).mT
    return matrix.reshape(matrix.shape[:-2] + shape)


def squared_distance(factors: Sequence[Array], tensor: Array) -> Array:
    """The squared norm of a tensor less that of some factors, with one temporary array."""
    residual = expand(factors)
    if type(residual) is type(tensor) and residual.dtype == tensor.dtype:
        residual -= tensor
    else:
        residual = residual - tensor
    return sum_of_squares(residual, len(factors))


def exceeds(factors: Sequence[Array], limit: float) -> bool:
    """Whether a model has a larger entry. Only slices whose bound allows that are formed."""
    first, *others = factors
    bounds = abs(first) @ np.prod([abs(factor).max(axis=0) for factor in others], axis=0)
    return any(abs(expand([row[None], *others])).max() > limit for row in first[bounds > limit])


def parameters(lengths: Sequence[float], rank: int) -> float:
    """The free numbers in a model: less a scale for each column, or for a matrix a rotation."""
    if len(lengths) > 2:
        return rank * (sum(lengths) - len(lengths) + 1)
    most = min(rank, *lengths)
    return most * (sum(lengths) - most)
