"""The matrices of a linear coupling."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxcpd import defaults
from jaxcpd.data.checks import number_matrix
from jaxcpd.linalg.arrays import Array, add_rows, namespace
from jaxcpd.linalg.node import Node, static


class SparseMap(Node):
    """A sparse matrix that multiplies NumPy and JAX arrays alike."""

    rows: Array
    columns: Array
    entries: Array
    shape: tuple[int, int] = static()

    @property
    def dtype(self) -> np.dtype:
        return self.entries.dtype

    @property
    def T(self) -> "SparseMap":
        return SparseMap(self.columns, self.rows, self.entries, self.shape[::-1])

    def conj(self) -> "SparseMap":
        return SparseMap(self.rows, self.columns, self.entries.conj(), self.shape)

    def __abs__(self) -> "SparseMap":
        return SparseMap(self.rows, self.columns, abs(self.entries), self.shape)

    def __pow__(self, power: int) -> "SparseMap":
        return SparseMap(self.rows, self.columns, self.entries**power, self.shape)

    def __matmul__(self, matrix: Array) -> Array:
        xp = namespace(matrix, self.entries)
        parts = self.entries[:, None] * xp.asarray(matrix)[..., self.columns, :]
        return add_rows(parts, self.rows, self.shape[0])


def as_map(matrix: Any, what: str) -> Any:
    """A dense matrix, or a `SparseMap` if it is sparse and large."""
    if not hasattr(matrix, "nnz"):
        return number_matrix(matrix, what)
    import scipy.sparse

    listed = scipy.sparse.coo_array(matrix.tocsr(), copy=True)
    if listed.ndim != 2 or math.prod(listed.shape) <= defaults.SMALL_SPARSE:
        return number_matrix(listed.toarray(), what)
    listed.sum_duplicates()
    entries = number_matrix(listed.data[None], what)[0]
    return SparseMap(listed.row, listed.col, entries, listed.shape)


def entries_of(matrix: Any) -> Array:
    return matrix.entries if isinstance(matrix, SparseMap) else matrix


def dense(matrix: Any) -> Array:
    if not isinstance(matrix, SparseMap):
        return matrix
    array = np.zeros(matrix.shape, matrix.dtype)
    array[matrix.rows, matrix.columns] = matrix.entries
    return array


def adjoint_times(matrix: Any, other: Array) -> Array:
    """H^H times a matrix, with no copy of H."""
    return (matrix.T @ other.conj()).conj()


def column_squares(matrix: Any) -> Array:
    """The diagonal of H^H H, as a column."""
    return (abs(matrix) ** 2).T @ np.ones((matrix.shape[0], 1))


def row_space(matrices: Sequence[Any]) -> np.ndarray:
    """An orthonormal basis for what the matrices see, to the precision of their H^H H."""
    stacked = np.concatenate([dense(h) / np.linalg.norm(entries_of(h)) for h in matrices])
    vectors, values, _ = np.linalg.svd(stacked.conj().T, full_matrices=False)
    return vectors[:, values > 2e-7 * values[0]]


def nonnegative_preimage(matrices: Sequence[Any], images: Sequence[np.ndarray]) -> np.ndarray:
    """A vector c >= 0 for which each H c is nearly a multiple of a given unit vector."""
    from scipy.optimize import nnls

    first, *others = (dense(h) / np.linalg.norm(entries_of(h)) for h in matrices)
    system = np.concatenate([first, *(h - np.outer(x, x @ h) for h, x in zip(others, images[1:]))])
    target = np.pad(images[0], (0, len(system) - len(first)))
    return min(
        (nnls(system, sign * target, maxiter=30 * system.shape[1]) for sign in (1, -1)),
        key=lambda own: own[1],
    )[0]
