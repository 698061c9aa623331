"""Bounds on the curvature of a linear coupling, as a diagonal plus a matrix of low rank."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxcpd import defaults
from jaxcpd.couplings import columns as cols
from jaxcpd.couplings.maps import adjoint_times, column_squares, dense
from jaxcpd.linalg.arrays import Array, add_up, hermitian, namespace, squared, unit
from jaxcpd.linalg.metric import Metric
from jaxcpd.linalg.solves import diagonal
from jaxcpd.linalg.subspaces import orthonormal, outside, probe


class LowRank(NamedTuple):
    """H^H H is at most diag(`rest`) + A^H A, where A has the `directions` as its rows.

    `rest` is a column, and is above zero wherever H is not zero.
    """

    directions: Array
    rest: Array

    @classmethod
    def of(cls, matrix: Any, size: int) -> "LowRank":
        """With up to `size` directions, for the leading singular values of H's unit columns."""
        squares = column_squares(matrix)
        least = defaults.PROXIMAL_PULL * max(matrix.shape[1] / matrix.shape[0], 1)
        if matrix.shape[0] <= size:
            return cls(dense(matrix), least * squares)
        gives = (squares > 0) / np.where(squares > 0, squares, 1)

        def image(left: Array) -> Array:
            return matrix @ (gives * adjoint_times(matrix, left))

        left = orthonormal(image(orthonormal(image(probe(matrix.shape[0], size)))))
        values, turn = np.linalg.eigh(hermitian(left) @ image(left))
        left = left @ turn[:, values >= min(defaults.OUTSTANDING * values[0], values[-1])]
        other = probe(matrix.shape[0], 4, seed=1)
        for _ in range(defaults.POWER_STEPS):
            other = outside(left, image(unit(outside(left, other))))
        rest = defaults.POWER_MARGIN * squared(other).sum(axis=0).max() ** 0.5
        return cls(hermitian(adjoint_times(matrix, left)), (rest + least) * squares)


def metric_of(
    bounds: Mapping[str, LowRank], columns: cols.Columns, grams: Mapping[str, Array], axes: int
) -> Metric:
    """For a latent factor with so many `axes`. A data set without a bound has no H."""
    xp, diagonals, gains = namespace(*grams.values()), [], []
    for name, own in columns.items():
        rows = cols.spread(_diagonal_bound(grams[name]), own, cols.count(columns))
        rows = rows if rows.ndim == axes else rows[..., None, :]
        if name in bounds:
            most = rows.max(axis=-2, keepdims=True)
            gains.append(most**0.5 * np.ones((len(bounds[name].directions), 1), np.float32))
            rows = most * bounds[name].rest
        diagonals.append(rows)
    total, directions = add_up(diagonals), [bounds[n].directions for n in columns if n in bounds]
    return Metric(
        xp.where(total > 0, total, 1), xp.concatenate(directions), xp.concatenate(gains, -2)
    )


def _diagonal_bound(grams: Array) -> Array:
    """A diagonal that each Gram matrix does not exceed, by Gershgorin's theorem."""
    xp, roots = namespace(grams), diagonal(grams) ** 0.5
    return roots * (abs(grams) / xp.where(roots > 0, roots, 1)[..., None, :]).sum(axis=-1)
