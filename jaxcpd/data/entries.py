"""A sparse array as lists of positions and values."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxcpd import defaults
from jaxcpd.data.checks import fits_in_memory
from jaxcpd.data.stored import Values, in_memory, unmasked
from jaxcpd.linalg.arrays import double, is_traced
from jaxcpd.linalg.products import mode_product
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
        order = np.lexsort(indices[::-1])
        indices, values = indices[:, order], listed.data[order].astype(double(array.dtype))
        firsts = _run_starts(indices)
        values = np.add.reduceat(values, firsts) if len(values) else values
        shape = tuple(map(int, array.shape))
        return cls(indices[:, firsts], values, shape, missing or bool(np.isnan(fill)))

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
        import scipy.sparse

        fibres = np.unique(np.delete(self.indices, axis, 0), axis=1, return_inverse=True)[1].ravel()
        shape, values, rows = (self.shape[axis], fibres.max() + 1), self.values, self.indices[axis]
        if self.missing and len(values) < defaults.NEARLY_EMPTY * shape[1]:
            values = values / np.maximum(abs(values) / abs(values).mean(), 1)
        matrix = scipy.sparse.csr_array((values, (rows, fibres)), shape)
        squares = np.bincount(rows, abs(values) ** 2, shape[0])[:, None] * self.missing
        basis = probe(shape[0], size)
        for _ in range(defaults.SPARSE_ITERATIONS[self.missing]):
            image = matrix @ (matrix.conj().T @ basis) - squares * basis
            # Without its diagonal it has negative eigenvalues too, which a shift keeps behind.
            basis = orthonormal(image + self.missing * np.linalg.norm(image, axis=0).min() * basis)
        return basis

    def project(self, matrices: Sequence[np.ndarray | None]) -> np.ndarray:
        """Contract each axis with the rows of its matrix (`None` is the identity)."""
        return _project(self.indices, self.values, self.shape, matrices)


def _run_starts(indices: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.diff(indices, prepend=-1).any(axis=0))


def _project(
    indices: np.ndarray,
    values: np.ndarray,
    shape: Sequence[int],
    matrices: Sequence[np.ndarray | None],
) -> np.ndarray:
    """Project each non-empty slab along the first axis, then combine slabs in large products."""
    sizes = [n if m is None else m.shape[1] for n, m in zip(shape, matrices)]
    total = np.zeros(sizes, np.result_type(values, *(m for m in matrices if m is not None)))
    edges = np.append(_run_starts(indices[:1]), len(values))
    batch = max(1, defaults.TEMPORARY // math.prod(sizes[1:]))
    for first in range(0, len(edges) - 1, batch):
        cuts = edges[first : first + batch + 1]
        if len(shape) == 2:
            slabs = _rows(indices[1], values, cuts, shape[1], matrices[1])
        else:
            runs = (slice(a, b) for a, b in itertools.pairwise(cuts))
            slabs = np.stack(
                [_project(indices[1:, r], values[r], shape[1:], matrices[1:]) for r in runs]
            )
        rows = indices[0, cuts[:-1]]
        if matrices[0] is None:
            total[rows] = slabs
        else:
            total += mode_product(slabs, matrices[0][rows], 0)
    return total


def _rows(
    columns: np.ndarray,
    values: np.ndarray,
    cuts: np.ndarray,
    length: int,
    matrix: np.ndarray | None,
) -> np.ndarray:
    import scipy.sparse

    run = slice(cuts[0], cuts[-1])
    rows = scipy.sparse.csr_array(
        (values[run], columns[run], cuts - cuts[0]), (len(cuts) - 1, length)
    )
    return rows.toarray() if matrix is None else rows @ matrix
