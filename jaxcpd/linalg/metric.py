"""A metric that is a diagonal plus a matrix of low rank, for each column of a factor."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxcpd import defaults
from jaxcpd.linalg.arrays import Array, hermitian, namespace
from jaxcpd.linalg.solves import invert


class Metric(NamedTuple):
    """For column r it is diag(diagonal[:, r]) + B^H B, with B = diag(gains[:, r]) `directions`."""

    diagonal: Array
    directions: Array
    gains: Array

    def into(self, matrix: Array) -> Array:
        """B times each column."""
        return self.gains * (matrix.mT @ self.directions.T).mT

    def out_of(self, matrix: Array) -> Array:
        """B^H times each column."""
        return ((self.gains * matrix).mT @ self.directions.conj()).mT

    def times(self, matrix: Array) -> Array:
        return self.diagonal * matrix + self.out_of(self.into(matrix))

    def capacitance(self, free: Array) -> Callable[[Array], Array]:
        """Solves with I + B D^-1 B^H, for each column, over the entries that are `free`."""
        gains, gives = self.gains.mT, (free / self.diagonal * self.gains.any(-2, keepdims=True)).mT
        products = _weighted_grams(self.directions, gives) * gains[..., None] * gains[..., None, :]
        inverses = invert(products + np.eye(len(self.directions), dtype=bool))
        return lambda matrix: (inverses @ matrix.mT[..., None])[..., 0].mT

    def inverse(self, free: Array, solve: Callable[[Array], Array]) -> Callable[[Array], Array]:
        """The inverse over the `free` entries, by Woodbury's identity, from its `capacitance`."""
        gives = free / self.diagonal
        return lambda matrix: gives * (matrix - self.out_of(solve(self.into(gives * matrix))))


def _weighted_grams(matrix: Array, weights: Array) -> Array:
    """A diag(w) A^H for each row w. NumPy skips the zeros, which are most of a sparse factor."""
    if namespace(matrix, weights) is not np:
        return (matrix * weights[..., None, :]) @ hermitian(matrix)
    grams = np.zeros((*weights.shape[:-1], len(matrix), len(matrix)), matrix.dtype)
    size = max(defaults.NUMPY_BATCH_SIZE // len(matrix), 1)
    for first in range(0, matrix.shape[1], size):
        part = np.ascontiguousarray(matrix[:, first : first + size])
        for place in np.ndindex(weights.shape[:-1]):
            if (kept := np.flatnonzero(weights[place][first : first + size] > 0)).size:
                own = part.take(kept, axis=1)
                own *= np.sqrt(weights[place][first + kept])
                grams[place] += own @ hermitian(own)
    return grams
