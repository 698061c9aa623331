"""The matrices of a linear coupling."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxcpd import defaults
from jaxcpd.data.checks import finite_matrix
from jaxcpd.linalg.arrays import Array, add_rows, add_up, hermitian, namespace, one_at_a_time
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
        parts = self.entries[:, None] * xp.asarray(matrix)[self.columns]
        return add_rows(parts, self.rows, self.shape[0])


def as_map(matrix: Any, what: str) -> Any:
    """A dense matrix, or a `SparseMap` if it is sparse and long."""
    if not hasattr(matrix, "nnz"):
        return finite_matrix(matrix, what)
    import scipy.sparse

    listed = scipy.sparse.coo_array(matrix.tocsr(), copy=True)
    if listed.ndim != 2 or listed.shape[1] <= defaults.DENSE_LATENT:
        return finite_matrix(listed.toarray(), what)
    listed.sum_duplicates()
    return SparseMap(
        listed.row, listed.col, finite_matrix(listed.data[None], what)[0], listed.shape
    )


class Spectrum(NamedTuple):
    """A basis V that makes each data set's H^H H nearly diagonal, and those diagonals.

    For two data sets it does so exactly. V has zero columns for directions that none sees.
    For a long axis V only rescales, and is kept as a column of scales.
    """

    basis: Array
    diagonals: dict[str, Array]

    def into(self, matrix: Array) -> Array:
        return self.basis * matrix if self.basis.shape[1] == 1 else hermitian(self.basis) @ matrix

    def out_of(self, matrix: Array) -> Array:
        return self.basis * matrix if self.basis.shape[1] == 1 else self.basis @ matrix


def spectrum(maps: Mapping[str, Array | None], length: int) -> Spectrum:
    """`None` is the identity."""
    xp = namespace(*maps.values())
    if length > defaults.DENSE_LATENT:
        sums = {
            name: np.ones((length, 1)) if h is None else (abs(h) ** 2).T @ np.ones((h.shape[0], 1))
            for name, h in maps.items()
        }
        total = sum(sums.values())
        scale = (total > 0) / xp.sqrt(xp.where(total > 0, total, 1))
        return Spectrum(scale, {name: (s * scale**2)[:, 0] for name, s in sums.items()})
    grams = {n: xp.eye(length) if h is None else hermitian(h) @ h for n, h in maps.items()}
    return Spectrum(*diagonalise(grams, lambda parts: add_up(parts.values())))


def diagonalise(
    grams: Mapping[str, Array], total: Callable[[Mapping[str, Array]], Array]
) -> tuple[Array, dict[str, Array]]:
    """A basis that diagonalises the first matrix and the sum of all, and each one's diagonal."""
    xp = namespace(*grams.values())

    def eigh(matrix: Array) -> tuple[Array, Array]:
        return one_at_a_time(lambda m: tuple(xp.linalg.eigh(m)), matrix)

    balanced = [total({n: g / xp.where(g.any(), xp.trace(g).real, 1)}) for n, g in grams.items()]
    values, vectors = eigh(xp.nan_to_num(sum(balanced)))
    seen = values > 100 * xp.finfo(values.dtype).eps * values[-1]
    basis = vectors * seen / xp.sqrt(xp.where(seen, values, 1))
    # Unseen directions get the eigenvalue -1, which keeps them from mixing with the others.
    basis = (
        basis
        @ eigh(xp.nan_to_num(hermitian(basis) @ balanced[0] @ basis) - xp.diag(1.0 * ~seen))[1]
    )
    return basis, {
        n: xp.maximum((basis.conj() * (g @ basis)).real.sum(axis=0), 0) for n, g in grams.items()
    }
