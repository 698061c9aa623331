"""Products with a sparse tensor that is given as positions and values, on the host.

SciPy's products with a compressed matrix do the sums, and let other threads run meanwhile. It is
imported late, since that takes longer than a small fit.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxcpd import defaults
from jaxcpd.linalg.products import mode_product


def linear_keys(indices: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """A whole number for each position, in their lexical order, however large the shape is."""
    keys, count = indices[0].astype(np.int64), int(shape[0])
    for own, length in zip(indices[1:], shape[1:]):
        if count * int(length) >= 2**63:
            keys, own = (np.unique(x, return_inverse=True)[1] for x in (keys, own))
            count = length = len(keys)
        keys, count = keys * length + own, count * int(length)
    return keys


def run_starts(keys: np.ndarray) -> np.ndarray:
    """Where each run of equal columns begins."""
    changes = (keys[:, 1:] != keys[:, :-1]).any(axis=0)
    return np.flatnonzero(np.append(keys.shape[1] > 0, changes))


def fibres(indices: np.ndarray, values: np.ndarray, shape: Sequence[int], axis: int) -> Any:
    """A sparse matrix whose rows are the fibres along an axis that have any entries."""
    keys = linear_keys(np.delete(indices, axis, 0), (*shape[:axis], *shape[axis + 1 :]))
    order = keys.argsort()
    return _by_runs(values[order], indices[axis, order], run_starts(keys[None, order]), shape[axis])


def scattered(values: np.ndarray, rows: np.ndarray, parts: np.ndarray, length: int) -> np.ndarray:
    """A matrix of a given length: the sum of each row of `parts`, times its value, in its row."""
    matrix = _by_runs(values, rows, np.arange(len(rows)), length).T
    sums = [matrix @ own for own in parts.reshape(-1, *parts.shape[-2:])]
    return sums[0] if parts.ndim == 2 else np.reshape(sums, (*parts.shape[:-2], length, -1))


def project(
    indices: np.ndarray,
    values: np.ndarray,
    shape: Sequence[int],
    matrices: Sequence[np.ndarray | None],
) -> np.ndarray:
    """Contract each axis with the rows of its matrix (`None` is the identity).

    Positions must be in lexical order. The last axis goes first, and then each run of entries that
    agree on the axes before the next, as in the compressed sparse fibre format.
    """
    sizes = [n if m is None else m.shape[1] for n, m in zip(shape, matrices)]
    total = np.zeros(sizes, np.result_type(values, *(m for m in matrices if m is not None)))
    slabs, entries = (max(defaults.TEMPORARY // math.prod(sizes[k:]), 1) for k in (1, 2))
    cuts = np.union1d(run_starts(indices[:1])[::slabs], np.arange(0, len(values), entries))
    for begin, end in itertools.pairwise([*cuts, len(values)]):
        places = indices[:, begin:end]
        starts = run_starts(places[:-1])
        parts = _by_runs(values[begin:end], places[-1], starts, shape[-1])
        parts = parts.toarray() if matrices[-1] is None else parts @ matrices[-1]
        for axis in range(len(shape) - 2, 0, -1):
            places = places[: axis + 1, starts]
            starts = run_starts(places[:-1])
            parts = _contracted(parts, places[-1], starts, matrices[axis], sizes[axis])
        if matrices[0] is None:
            total[places[0, starts]] += parts
        else:
            total += mode_product(parts, matrices[0][places[0, starts]], 0)
    return total


def _contracted(
    parts: np.ndarray, rows: np.ndarray, starts: np.ndarray, matrix: np.ndarray | None, size: int
) -> np.ndarray:
    """For each run of parts, the sum of their outer products with their rows of a matrix."""
    flat, ends = parts.reshape(len(parts), -1), np.append(starts[1:], len(parts))
    dtype = flat.dtype if matrix is None else np.result_type(flat, matrix)
    sums = np.zeros((len(starts), size, flat.shape[1]), dtype)
    if matrix is None:
        sums[np.repeat(np.arange(len(starts)), ends - starts), rows] = flat
    else:
        for total, begin, end in zip(sums, starts.tolist(), ends.tolist()):
            np.matmul(matrix.take(rows[begin:end], axis=0).T, flat[begin:end], out=total)
    return sums.reshape(len(starts), size, *parts.shape[1:])


def _by_runs(values: np.ndarray, columns: np.ndarray, starts: np.ndarray, width: int) -> Any:
    """The sparse matrix with a row for each run of entries."""
    import scipy.sparse

    edges = np.append(starts, len(values))
    return scipy.sparse.csr_array((values, columns, edges), (len(starts), width))
