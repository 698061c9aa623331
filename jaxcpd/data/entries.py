"""A sparse array as lists of positions and values."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxcpd import defaults
from jaxcpd.data.checks import fits_in_memory
from jaxcpd.data.stored import Values, in_memory, unmasked
from jaxcpd.linalg import sparse
from jaxcpd.linalg.arrays import double, is_traced
from jaxcpd.linalg.subspaces import orthonormal, probe


@dataclasses.dataclass(frozen=True, eq=False)
class Entries:
    """Each position once, in lexical order. Unlisted entries are `missing`, or else zero."""

    indices: np.ndarray
    values: np.ndarray
    shape: tuple[int, ...]
    missing: bool

    @classmethod
    def of(cls, array: Any, missing: bool) -> "Entries":
        """From a SciPy or pydata sparse array. Values at one position add up, as they do there."""
        fill = getattr(array, "fill_value", 0)
        if fill != 0 and not np.isnan(fill):
            raise ValueError(f"A sparse array's fill value must be 0 or NaN, not {fill}.")
        listed = array.asformat("coo")
        indices = np.array(listed.coords, np.int64).reshape(len(array.shape), -1)
        shape = tuple(map(int, array.shape))
        order = (keys := sparse.linear_keys(indices, shape)).argsort(kind="stable")
        firsts, values = sparse.run_starts(keys[None, order]), listed.data[order]
        values = values.astype(double(array.dtype))
        values = np.add.reduceat(values, firsts) if len(values) else values
        return cls(
            indices.take(order[firsts], axis=1), values, shape, missing or bool(np.isnan(fill))
        )

    @classmethod
    def of_jax(cls, array: Any, missing: bool) -> "Entries":
        """From a BCOO or BCSR array, which may be padded with positions that lie outside it."""
        from scipy.sparse import coo_array

        array = array.to_bcoo() if hasattr(array, "to_bcoo") else array
        if is_traced(array):
            raise TypeError(
                "A sparse array cannot be traced. Pass its dense values, with NaN for gaps."
            )
        array = array.update_layout(n_batch=0, n_dense=0)
        indices, values = np.asarray(array.indices), np.asarray(array.data, double(array.dtype))
        inside = (indices < np.array([array.shape])).all(axis=1)
        return cls.of(coo_array((values[inside], tuple(indices[inside].T)), array.shape), missing)

    @classmethod
    def observed_in(cls, array: Values) -> "Entries":
        """The entries of a dense array that are not NaN, read a few slices at a time."""
        shape = tuple(map(int, array.shape))
        step, indices, values = max(defaults.STORED_BLOCK // math.prod(shape[1:]), 1), [], []
        step = (
            math.ceil(step / (chunk := int(np.max((getattr(array, "chunks", None) or [1])[0]))))
            * chunk
        )
        for first in range(0, shape[0], step):
            index = slice(first, min(first + step, shape[0])), *(slice(0, n) for n in shape[1:])
            piece = np.asarray(unmasked(in_memory(array[index])))
            rows, *others = places = np.nonzero(~np.isnan(piece))
            indices.append(np.array([rows + first, *others]))
            values.append(piece[places].astype(double(piece.dtype)))
        return cls(np.concatenate(indices, axis=1), np.concatenate(values), shape, True)

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        remedy = "Labels to align, NaN beside unlisted zeros, a loss, or new samples all need one."
        fits_in_memory(
            defaults.MASKED_BYTES * math.prod(self.shape),
            "A dense copy of a sparse data set",
            remedy,
        )
        dense = np.full(self.shape, np.nan if self.missing else 0, dtype or self.dtype)
        dense[tuple(self.indices)] = self.values
        return dense

    def __getitem__(self, index: Any) -> np.ndarray:
        return np.asarray(self)[index]

    def leading(self, axis: int, size: int) -> np.ndarray:
        """The leading left singular vectors of an unfolding, by subspace iteration.

        Where entries are missing, each one's own square would swamp the few products with others in
        its fibre. So the Gram matrix loses its diagonal, and in fibres that are nearly empty
        no entry counts for more than the mean size.
        """
        matrix = sparse.fibres(self.indices, self.values, self.shape, axis)
        length = self.shape[axis]
        if self.missing and matrix.nnz < defaults.NEARLY_EMPTY * matrix.shape[0]:
            matrix.data /= np.maximum(abs(matrix.data) / abs(matrix.data).mean(), 1)
        squares = np.bincount(matrix.indices, abs(matrix.data) ** 2, length)[:, None]
        # A fibre with one entry adds only to the diagonal.
        matrix = matrix[np.diff(matrix.indptr) > 1]
        paired = np.bincount(matrix.indices, abs(matrix.data) ** 2, length)[:, None]
        basis, diagonal = probe(length, size), squares * (not self.missing) - paired
        for _ in range(defaults.SPARSE_ITERATIONS[self.missing]):
            image = matrix.T @ (matrix.conj(copy=False) @ basis) + diagonal * basis
            # Without its diagonal it has negative eigenvalues too, which a shift keeps behind.
            basis = orthonormal(image + self.missing * np.linalg.norm(image, axis=0).min() * basis)
        return basis

    def project(self, matrices: Sequence[np.ndarray | None]) -> np.ndarray:
        """Contract each axis with the rows of its matrix (`None` is the identity)."""
        return sparse.project(self.indices, self.values, self.shape, matrices)
