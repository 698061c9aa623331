"""Products of a dense tensor with matrices. None copies a C-contiguous tensor."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from jaxcpd.linalg.arrays import Array, namespace

T = TypeVar("T")


class Memo:
    """`memo(function, *arrays)` calls the function once for the same array objects.

    Within a sweep, most factors are the same for the next mode as for the last. This shares their
    Gram matrices, and their products with the data.
    """

    def __init__(self) -> None:
        self._known: dict[tuple, tuple[Any, tuple]] = {}

    def __call__(self, function: Callable[..., T], *arrays: Any) -> T:
        key = (function, *map(id, arrays))
        known = self._known.get(key)
        if known is None:
            known = self._known[key] = function(*arrays), arrays  # Kept, so that no id is reused.
        return known[0]


def unfold(tensor: Array, axis: int) -> Array:
    """The matrix with one row for each index of an axis."""
    return namespace(tensor).moveaxis(tensor, axis, 0).reshape(tensor.shape[axis], -1)


def khatri_rao(factors: Sequence[Array]) -> Array:
    """The column-wise Kronecker product; the last factor's index runs fastest."""
    return _as_rows(factors).mT


def _as_rows(factors: Sequence[Array]) -> Array:
    """Its transpose, which NumPy makes three times faster, as its inner loops are long."""
    rows = factors[0].mT
    for factor in factors[1:]:
        if type(factor) is np.ndarray is type(rows):
            rows = np.multiply(rows[..., None], factor.mT.copy()[..., None, :], order="C")
        else:
            rows = rows[..., None] * factor.mT[..., None, :]
        rows = rows.reshape(rows.shape[:-2] + (-1,))
    return rows


def mode_product(tensor: Array, matrix: Array, axis: int) -> Array:
    """Contract an axis with the rows of a matrix, whose columns take that axis's place."""
    before, length, after = tensor.shape[:axis], tensor.shape[axis], tensor.shape[axis + 1 :]
    if math.prod(after) == 1:
        product = tensor.reshape(-1, length) @ matrix
    else:
        product = matrix.T @ tensor.reshape(math.prod(before), length, -1)
    return product.reshape(*before, matrix.shape[1], *after)


@functools.lru_cache(maxsize=1024)
def halves(shape: tuple[int, ...]) -> int:
    """Where to split the axes so that the two Khatri-Rao products are smallest."""
    return min(range(1, len(shape)), key=lambda k: math.prod(shape[:k]) + math.prod(shape[k:]))


def mttkrp(tensor: Array, factors: Sequence[Array], axis: int, memo: Memo | None = None) -> Array:
    """The unfolding along an axis times the Khatri-Rao product of the other factors.

    One large product contracts the far half of the axes, for a whole batch of factors at once. With
    a `memo` it serves every axis of the near half, as in a dimension tree.
    """
    order = len(factors)
    memo, split = memo or Memo(), halves(tensor.shape[-order:])
    if axis < split:
        before, after = factors[:axis], factors[axis + 1 : split]
        partial = memo(_over_last, tensor, order, *factors[split:])
    else:
        before, after = factors[split:axis], factors[axis + 1 :]
        partial = memo(_over_first, tensor, order, *factors[:split])
    if after:
        rows = _as_rows(after)
        partial = _vectors_times(
            rows, partial.reshape(partial.shape[:-1] + (-1, rows.shape[-1])).mT
        )
    if before:
        rows = _as_rows(before)
        partial = _vectors_times(rows, partial.reshape(partial.shape[:-1] + (rows.shape[-1], -1)))
    return partial.mT


def _over_first(tensor: Array, order: int, *factors: Array) -> Array:
    rows = _as_rows(factors)
    return _rows_times(rows, tensor.reshape(tensor.shape[:-order] + (rows.shape[-1], -1)))


def _over_last(tensor: Array, order: int, *factors: Array) -> Array:
    rows = _as_rows(factors)
    return _rows_times(rows, tensor.reshape(tensor.shape[:-order] + (-1, rows.shape[-1])).mT)


def _rows_times(rows: Array, matrix: Array) -> Array:
    """A product that reads a matrix once for a whole batch."""
    if matrix.ndim > 2 or rows.ndim == 2:
        return rows @ matrix
    return (rows.reshape(-1, rows.shape[-1]) @ matrix).reshape(rows.shape[:-1] + (-1,))


def _vectors_times(vectors: Array, matrices: Array) -> Array:
    """Each vector times its own matrix. XLA does better with a sum, and NumPy with BLAS."""
    if type(vectors) is np.ndarray is type(matrices):
        return (vectors[..., None, :] @ matrices)[..., 0, :]
    return (vectors[..., None] * matrices).sum(axis=-2)


def gram(factors: Sequence[Array], skip: int | None = None, memo: Memo | None = None) -> Array:
    """The entry-wise product of the factors' Gram matrices, leaving one axis out."""
    product = None
    for axis, factor in enumerate(factors):
        if axis != skip:
            own = _gram(factor) if memo is None else memo(_gram, factor)
            product = own if product is None else product * own
    assert product is not None
    return product


def _gram(factor: Array) -> Array:
    """`conjugate` copies even a real array, which avoids BLAS's routine for A'A: slow if thin."""
    return factor.mT @ (np.conjugate(factor) if type(factor) is np.ndarray else factor.conj())


def row_grams(
    weights: Array, factors: Sequence[Array], axis: int, memo: Memo | None = None
) -> Array:
    """One Gram matrix for each index of an axis, where each entry has its own weight.

    Where the weights are constant their length may be 1. On the axis itself, so is the result's.
    """
    memo, lengths = memo or Memo(), weights.shape[-len(factors) :]
    paired = [
        f if k == axis else memo(_summed_pairs if length == 1 else pairs, f)
        for k, (f, length) in enumerate(zip(factors, lengths))
    ]
    return from_pairs(mttkrp(weights, paired, axis, memo))


def _summed_pairs(factor: Array) -> Array:
    first, second, _ = _triangle(factor.shape[-1])
    return _gram(factor)[..., None, first, second]


def pairs(factor: Array) -> Array:
    """The product of each column with the conjugate of itself and of each later one."""
    first, second, _ = _triangle(factor.shape[-1])
    return factor[..., first] * factor[..., second].conj()


def from_pairs(rows: Array) -> Array:
    """A Hermitian matrix from each row of its entries in the order of `pairs`."""
    rank = math.isqrt(2 * rows.shape[-1])
    full = rows[..., _triangle(rank)[2]]
    if full.dtype.kind != "c":
        return full
    return namespace(rows).where(np.tri(rank, dtype=bool), full.conj(), full)


@functools.lru_cache(maxsize=8)
def _triangle(rank: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows and columns of an upper triangle, and the place among them of every entry."""
    first, second = np.triu_indices(rank)
    places = np.zeros((rank, rank), int)
    places[first, second] = places[second, first] = range(len(first))
    return first, second, places


def times_gram(rows: Array, grams: Array) -> Array:
    """Multiply a matrix by its Gram matrix, or each row or slice of rows by its own."""
    if is_by_slice(grams, rows):
        return as_stack(as_slices(rows, grams.shape[-3]) @ grams)
    return rows @ grams if grams.ndim <= rows.ndim else _vectors_times(rows, grams)


def is_by_slice(grams: Array, rows: Array) -> bool:
    """Whether each Gram matrix is for several rows, as in an evolving mode."""
    return grams.ndim > rows.ndim and 1 < grams.shape[-3] < rows.shape[-2]


def as_slices(stack: Array, count: int) -> Array:
    """A matrix cut into so many of equal length, along a new axis before the rows."""
    return stack.reshape(stack.shape[:-2] + (count, -1, stack.shape[-1]))


def as_stack(slices: Array) -> Array:
    return slices.reshape(slices.shape[:-3] + (-1, slices.shape[-1]))


def project(tensor: Array, bases: Sequence[Array | None], skip: int | None = None) -> Array:
    """The tensor's coordinates in a basis for each axis (Cohen et al. 2016, Eq. 1).

    `None` leaves an axis as it is.
    """
    for axis in _by_shrinkage(tensor, bases):
        if axis != skip:
            tensor = mode_product(tensor, bases[axis].conj(), axis)  # type: ignore[union-attr]
    return tensor


def project_all_but_one(tensor: Array, bases: Sequence[Array | None]) -> list[Array]:
    """For each axis that has a basis, the tensor projected along every other axis.

    Only two products touch the whole tensor, whatever its order.
    """
    first = _by_shrinkage(tensor, bases)[0]
    reduced = project(tensor, [b if axis == first else None for axis, b in enumerate(bases)])
    rest = [None if axis == first else b for axis, b in enumerate(bases)]
    return [
        project(tensor, rest) if axis == first else project(reduced, rest, skip=axis)
        for axis, basis in enumerate(bases)
        if basis is not None
    ]


def _by_shrinkage(tensor: Array, bases: Sequence[Array | None]) -> list[int]:
    ratios = {k: b.shape[1] / tensor.shape[k] for k, b in enumerate(bases) if b is not None}
    return sorted(ratios, key=lambda axis: (ratios[axis], -axis))
