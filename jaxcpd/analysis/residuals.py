"""What a model leaves of its data, from one pass over the blocks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxcpd.algebra.arrays import Array, squared
from jaxcpd.algebra.cp import CP, absorb, expand
from jaxcpd.algebra.products import project
from jaxcpd.data.blocks import Index, reduce_blocks


class Profile(NamedTuple):
    """For each index of an axis, the summed squared residual and the number of observations."""

    squares: np.ndarray
    counts: np.ndarray


def profile(values: Array, model: CP, axis: int) -> Profile:
    others = tuple(k for k in range(len(model.factors)) if k != axis)

    def kernel(block: Array, index: Index) -> list[Array]:
        errors = squared(_residual(block, index, absorb(model)))
        return [
            np.nansum(errors, others, keepdims=True),
            (~np.isnan(errors)).sum(others, keepdims=True),
        ]

    return Profile(*(total.ravel() for total in reduce_blocks(values, kernel, [[axis], [axis]])))


def core_consistency(values: Array, model: CP) -> float:
    """100 x (1 - |core - identity|^2 / rank), for the least-squares Tucker core of the factors.

    The weights are spread evenly over the factors, and missing entries take the model's values.
    """
    sizes = np.abs(model.weights) ** (1 / len(model.factors))
    inverses = [np.linalg.pinv(np.nan_to_num(f) * sizes).conj().T for f in model.factors]

    def kernel(block: Array, index: Index) -> list[Array]:
        residual = np.nan_to_num(_residual(block, index, absorb(model)))
        return [project(residual, [inverse[rows] for inverse, rows in zip(inverses, index)])]

    return float(100 * (1 - squared(reduce_blocks(values, kernel, [()])[0]).sum() / len(sizes)))


def leverage(factor: np.ndarray) -> np.ndarray:
    """The diagonal of the projection onto a factor's columns."""
    known = np.nan_to_num(factor)
    found = (known * np.linalg.pinv(known).T).sum(axis=1).real
    return np.where(np.isnan(factor).all(axis=1), np.nan, found)


def _residual(block: Array, index: Index, factors: Sequence[np.ndarray]) -> np.ndarray:
    return np.asarray(block) - expand([factor[rows] for factor, rows in zip(factors, index)])
