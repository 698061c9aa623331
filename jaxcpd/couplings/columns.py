"""Moving between a latent factor's columns and those that one data set sees."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxcpd.linalg.arrays import Array, add_up

Columns = Mapping[Any, Sequence[int]]


def count(columns: Columns) -> int:
    return 1 + max(max(own) for own in columns.values())


def take(latent: Array, own: Sequence[int]) -> Array:
    whole = tuple(own) == tuple(range(latent.shape[-1]))
    return latent if whole else latent[..., np.array(own)]


def spread(matrix: Array, own: Sequence[int], size: int) -> Array:
    """The adjoint of `take`: columns put in their latent places, with zeros elsewhere."""
    if tuple(own) == tuple(range(size)):
        return matrix
    return matrix @ np.eye(size, dtype=np.float32)[np.array(own)]


def spread_gram(gram: Array, own: Sequence[int], size: int) -> Array:
    return spread(spread(gram, own, size).swapaxes(-1, -2), own, size).swapaxes(-1, -2)


def first_of_each(matrices: Mapping[Any, Array], columns: Columns) -> Array:
    """A latent factor whose columns each come from the first matrix that has them."""
    size, taken, parts = count(columns), set[int](), []
    for name, matrix in matrices.items():
        if fresh := set(columns[name]) - taken:
            keep = np.array([k in fresh for k in columns[name]])
            parts.append(spread(matrix * keep, columns[name], size))
            taken |= fresh
    return add_up(parts)


def implied(known: Mapping[str, np.ndarray], columns: Columns, name: str) -> np.ndarray | None:
    """One data set's columns from those of others, with NaN where none of them has the column."""
    found = np.isin(columns[name], [k for other in known for k in columns[other]])
    if not found.any():
        return None
    return np.where(found, take(first_of_each(known, columns), columns[name]), np.nan)
