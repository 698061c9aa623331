"""Orthonormal bases of thin matrices. They carry no gradient."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from jaxcpd import defaults
from jaxcpd.linalg.arrays import Array, add_up, hermitian, namespace, one_at_a_time, phase


def orthonormal(*matrices: Array) -> Array:
    """As many orthonormal columns as the matrices have together, spanning all of them."""
    xp = namespace(*matrices)
    return one_at_a_time(lambda m: xp.linalg.qr(m)[0], xp.concatenate(matrices, axis=1))


def leading(matrices: Sequence[Array], size: int) -> tuple[Array, Array]:
    """The leading left singular vectors and values of matrices set side by side.

    A matrix of lower rank is completed with arbitrary orthonormal vectors.
    """
    xp = namespace(*matrices)
    matrix = matrices[0] if len(matrices) == 1 else xp.concatenate(matrices, axis=1)
    rows, columns = matrix.shape
    size = min(size, rows)
    if min(rows, columns) > size + defaults.SUBSPACE_OVERSAMPLING:
        left = probe(rows, size + defaults.SUBSPACE_OVERSAMPLING).astype(matrix.dtype)
        for _ in range(2):
            left = orthonormal(matrix @ hermitian(hermitian(left) @ matrix))
        matrix = matrix @ orthonormal(hermitian(hermitian(left) @ matrix))
    elif columns < size:
        matrix = xp.pad(matrix, ((0, 0), (0, size - columns)))
    elif columns > 2 * rows and xp is np:
        # The right singular vectors are not wanted, and would be most of the work.
        matrix = hermitian(xp.linalg.qr(hermitian(matrix), mode="r"))
    left, values = one_at_a_time(lambda m: xp.linalg.svd(m, full_matrices=False)[:2], matrix)
    return left[:, :size], values[:size]


def upright(basis: Array) -> Array:
    """With signs that depend on the columns alone, and not on how they were found."""
    along = np.sin(np.arange(len(basis))[:, None] ** 2 + 1.0).astype(basis.real.dtype)
    return basis * phase((basis.conj() * along).sum(axis=0, keepdims=True))


def leading_of_sum(
    matrices: Sequence[np.ndarray], size: int, total: Callable[[Array], Array]
) -> np.ndarray:
    """The vectors of `leading`, where `total` adds the products that others' matrices give."""

    def image(left: np.ndarray) -> np.ndarray:
        return total(add_up(matrix @ hermitian(hermitian(left) @ matrix) for matrix in matrices))

    rows = len(matrices[0])
    left = orthonormal(
        image(orthonormal(image(probe(rows, min(rows, size + defaults.SUBSPACE_OVERSAMPLING)))))
    )
    product = image(left)
    balanced = whitened(product, hermitian(left) @ product)
    return np.linalg.svd(balanced, full_matrices=False)[0][:, :size]


def whitened(matrix: np.ndarray, gram: np.ndarray) -> np.ndarray:
    """A matrix times an inverse square root of a Gram matrix, which may be singular."""
    values, vectors = np.linalg.eigh(gram)
    floor = max(1e-14 * values[-1], np.finfo(float).tiny)
    return matrix @ vectors / np.sqrt(np.maximum(values, floor))


@functools.lru_cache(maxsize=8)
def probe(length: int, size: int, seed: int = 0) -> np.ndarray:
    """A random orthonormal basis that is the same on every run."""
    return orthonormal(np.random.default_rng(seed).standard_normal((length, size)))


def outside(basis: Array, matrix: Array) -> Array:
    """The part of a matrix that an orthonormal basis does not span."""
    return matrix - basis @ (hermitian(basis) @ matrix)


def lift(basis: Array | None, coordinates: Array) -> Array:
    """From coordinates to full size (Cohen et al. 2016, Eq. 4). `None` is the identity."""
    return coordinates if basis is None else basis @ coordinates


def lower(basis: Array | None, matrix: Array) -> Array:
    """From full size to coordinates (Cohen et al. 2016, Eq. 5). `None` is the identity."""
    return matrix if basis is None else hermitian(basis) @ matrix
