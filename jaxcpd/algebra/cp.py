"""The CP model."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from jaxcpd.algebra.arrays import Array, column_norms
from jaxcpd.algebra.products import khatri_rao


class CP(NamedTuple):
    """A sum of components: `weights[r]` times the outer product of column r of each factor.

    TensorLy and TLViz accept it as it is.
    """

    weights: Array
    factors: list[Array]


def absorb(model: CP, axis: int = 0) -> list[Array]:
    """The factors, with the weights multiplied into one of them."""
    axis %= len(model.factors)
    return [f * model.weights if k == axis else f for k, f in enumerate(model.factors)]


def normalise(model: CP, skip: Collection[int] = ()) -> CP:
    """The same tensor, with unit-norm columns on every axis but those to skip."""
    norms = [1 if k in skip else column_norms(factor) for k, factor in enumerate(model.factors)]
    return CP(model.weights * math.prod(norms), [f / n for f, n in zip(model.factors, norms)])


def expand(factors: Sequence[Array]) -> Array:
    """The dense tensor of factors with unit weights."""
    shape = [len(factor) for factor in factors]
    split = min(range(1, len(shape)), key=lambda k: math.prod(shape[:k]) + math.prod(shape[k:]))
    return (khatri_rao(factors[:split]) @ khatri_rao(factors[split:]).T).reshape(shape)


def parameters(lengths: Sequence[float], rank: int) -> float:
    """The free numbers in a model: less a scale for each column, or for a matrix a rotation."""
    if len(lengths) > 2:
        return rank * (sum(lengths) - len(lengths) + 1)
    most = min(rank, *lengths)
    return most * (sum(lengths) - most)
