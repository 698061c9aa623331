"""Data multiplied by a matrix in each mode."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from jaxcpd.data.align import align
from jaxcpd.data.blocks import reduce_blocks
from jaxcpd.data.checks import finite_matrix, fits_in_memory, known, whole
from jaxcpd.data.dataset import Data, as_array, is_xarray
from jaxcpd.data.entries import Entries
from jaxcpd.data.gather import gather
from jaxcpd.data.progress import showing
from jaxcpd.data.stored import Index, Values, behind, in_memory
from jaxcpd.linalg.arrays import Array
from jaxcpd.linalg.node import changed
from jaxcpd.linalg.products import project
from jaxcpd.sensing.theory import practical_size


class Sketch:
    """Projected data sets and the matrices that projected them.

    Sketches with the same matrices can be added, as when workers each sketch a part of the data.

    Args:
        data: The measurements, as `fit` takes them.
        matrices: From a mode to its matrix U, of shape (original length, sketch size). A factor C
            appears in the measurements as U.T @ C. A mode that is not listed was not projected.
    """

    def __init__(self, data: Any, matrices: Mapping[str, Array]) -> None:
        self.data = gather(data)
        if not isinstance(matrices, Mapping):
            raise TypeError("matrices must be a mapping from a mode to its matrix.")
        known(matrices, _lengths(self.data), "matrices", "mode")
        self.matrices = {
            m: finite_matrix(u, f"The matrix of mode {m!r}") for m, u in matrices.items()
        }
        self.labels: dict[tuple[str, str], np.ndarray] = {}
        for name, own in self.data.items():
            self.data[name] = changed(own, values=np.asarray(in_memory(own.values)))
            if own.loss is not None or not np.isfinite(self.data[name].values).all():
                raise ValueError(f"The measurements of {name!r} must be finite, and have no loss.")
        for mode, size in _lengths(self.data).items():
            if mode in self.matrices and self.matrices[mode].shape[1] != size:
                raise ValueError(
                    f"The matrix of mode {mode!r} has shape {self.matrices[mode].shape}, but must "
                    f"be (original length, {size}), with a column for each measurement."
                )

    def __repr__(self) -> str:
        shapes = {name: tuple(data.values.shape) for name, data in self.data.items()}
        return f"Sketch({shapes}, projected={list(self.matrices)})"

    def __add__(self, other: "Sketch") -> "Sketch":
        if not isinstance(other, Sketch):
            return NotImplemented
        same = self._layout() == other._layout() and all(
            np.allclose(matrix, other.matrices[mode], 1e-9, 1e-12)
            for mode, matrix in self.matrices.items()
        )
        if not same:
            raise ValueError(
                "Only sketches of the same data sets through the same matrices can be added. "
                "Make them with the same modes, labels, size and seed."
            )
        return self._plus({name: data.values for name, data in other.data.items()})

    def __radd__(self, other: int) -> "Sketch":
        """Lets `sum` start from 0."""
        return self if other == 0 else NotImplemented

    def update(
        self, values: Values, name: str | None = None, at: Mapping[str, int] | None = None
    ) -> "Sketch":
        """The sketch of the data with `values` added to it. This sketch stays as it is.

        Args:
            values: New entries as a sparse array, or a dense slab.
            name: The data set, if there are several.
            at: From a mode to the index at which `values` begins there; 0 by default.
        """
        name = next(iter(self.data)) if name is None and len(self.data) == 1 else name
        known([name], self.data, "update", "data set")
        data, at = self.data[str(name)], at or {}
        if is_xarray(values, "DataArray"):
            values = self._by_position(str(name), values, at)
        values = as_array(values)
        known(at, data.modes, "at", "mode")
        if len(values.shape) != len(data.modes):
            raise ValueError(f"The new values of {name!r} need an axis for each of {data.modes}.")
        matrices, place = [], []
        for mode, count, size in zip(data.modes, values.shape, data.values.shape):
            matrix, first = self.matrices.get(mode), whole(at.get(mode, 0), "An index", least=0)
            if first + count > (length := size if matrix is None else len(matrix)):
                raise ValueError(f"The new values run past the length of mode {mode!r}, {length}.")
            rows = slice(first, first + count)
            matrices.append(None if matrix is None else matrix[rows])
            place.append(rows if matrix is None else slice(None))
        part = _projected(str(name), values, matrices)
        change = np.zeros(data.values.shape, part.dtype)
        change[tuple(place)] = part
        return self._plus({str(name): change})

    def _by_position(self, name: str, array: Any, at: Mapping[str, int]) -> Array:
        """The values of a `DataArray` in the sketch's order of axes, if its labels agree."""
        modes = self.data[name].modes
        known(array.dims, modes, "The new array", "mode")
        for mode in (mode for mode in array.indexes if (name, mode) in self.labels):
            there = self.labels[name, mode][at.get(mode, 0) :][: array.sizes[mode]]
            if not np.array_equal(array.indexes[mode], there):
                raise ValueError(
                    f"The new labels of mode {mode!r} are not the sketch's, from `at` on."
                )
        return behind(array.transpose(*modes).variable)

    def _layout(self) -> tuple[dict, ...]:
        sets = {name: (d.modes, tuple(d.values.shape)) for name, d in self.data.items()}
        labels = {slot: own.tolist() for slot, own in self.labels.items()}
        return sets, labels, {mode: matrix.shape for mode, matrix in self.matrices.items()}

    def _plus(self, changes: Mapping[str, Array]) -> "Sketch":
        sums = {
            n: changed(self.data[n], values=np.asarray(self.data[n].values) + c)
            for n, c in changes.items()
        }
        return changed(self, data=self.data | sums)


def sketch(
    data: Any,
    size: Any = None,
    seed: int = 0,
    *,
    rank: int | None = None,
    sparsity: Any = None,
    progress: bool | None = None,
) -> Sketch:
    """Multiply each mode by a random matrix, in one pass over the data.

    A mode's matrix depends only on its name, length, size and the seed, so a shared mode stays
    coupled. Its columns are orthonormal, so white noise stays white and keeps its sigma.

    Args:
        data: As in `fit`: dense, sparse or read in blocks, but without gaps.
        size: One size for all modes, or a mapping from mode to size. A mode that is not listed, or
            is no longer than its size, is left unprojected, and need not be sparse.
        rank, sparsity: Given in place of `size`, they choose sizes that work in practice.
        progress: As in `fit`.
    """
    sets, labels = align(gather(data), lambda name, mode: True)
    lengths, seed = _lengths(sets), whole(seed, "seed", least=0)
    if (size is None) == (rank is None or sparsity is None):
        raise ValueError("Give either size, or both rank and sparsity.")
    if size is None:
        counts = per_mode(sparsity, lengths, "sparsity")
        size = {m: practical_size(lengths[m], whole(rank, "rank"), n) for m, n in counts.items()}
    sizes = {m: n for m, n in per_mode(size, lengths, "size").items() if n < lengths[m]}
    entries = sum(math.prod(sizes.get(m, lengths[m]) for m in d.modes) for d in sets.values())
    entries += sum(n * lengths[mode] for mode, n in sizes.items())
    fits_in_memory(24 * entries, "The sketch with its matrices", "Choose smaller sizes.")
    matrices = {mode: _random_matrix(mode, lengths[mode], n, seed) for mode, n in sizes.items()}
    small = {}
    for name, own in sets.items():
        if own.loss is not None or np.ndim(own.sigma):
            what = "an array of sigmas" if own.loss is None else "its own loss"
            raise ValueError(f"Data set {name!r} has {what}, which projection does not keep.")
        with showing(progress):
            values = _projected(name, own.values, [matrices.get(mode) for mode in own.modes])
        small[name] = Data(values, own.modes, sigma=own.sigma, weight=own.weight)
    return changed(Sketch(small, {}), matrices=matrices, labels=labels)


def per_mode(value: Any, modes: Collection[str], what: str) -> dict[str, int]:
    """One whole number for all modes, one for each in turn, or a mapping."""
    if isinstance(value, list | tuple) and len(value) == len(modes):
        value = dict(zip(modes, value))
    given = value if isinstance(value, Mapping) else dict.fromkeys(modes, value)
    known(given, modes, what, "mode")
    return {mode: whole(n, what) for mode, n in given.items() if n is not None}


def _lengths(sets: Mapping[str, Data]) -> dict[str, int]:
    lengths: dict[str, int] = {}
    for name, data in sets.items():
        for mode, length in zip(data.modes, data.values.shape):
            if lengths.setdefault(mode, length) != length:
                raise ValueError(
                    f"Mode {mode!r} has length {length} in data set {name!r}, but {lengths[mode]} "
                    "in another. Rename it in one of them."
                )
    return lengths


def _random_matrix(mode: str, length: int, size: int, seed: int) -> np.ndarray:
    """Gaussian columns, made orthonormal in place. Unlike QR's, their signs are portable."""
    matrix = np.random.default_rng([seed, *mode.encode()]).standard_normal((length, size))
    correction = np.linalg.inv(np.linalg.cholesky(matrix.T @ matrix)).T
    for rows in np.array_split(matrix, 1 + length // 4096):
        rows[:] = rows @ correction
    return matrix


def _projected(name: str, values: Values, matrices: Sequence[np.ndarray | None]) -> np.ndarray:
    def kernel(block: Array, index: Index) -> list[Array]:
        rows = [None if m is None else m[own].conj() for m, own in zip(matrices, index)]
        return [project(block, rows)]

    kept = [axis for axis, matrix in enumerate(matrices) if matrix is None]
    with np.errstate(invalid="ignore"):
        sparse = isinstance(values, Entries)
        small = values.project(matrices) if sparse else reduce_blocks(values, kernel, [kept])[0]
    if (sparse and values.missing) or not np.isfinite(small).all():
        raise ValueError(
            f"Data set {name!r} has missing or infinite entries. Every entry of a sketch mixes all "
            "of the data's, so one gap would spoil them all. Fill the gaps, or use fit."
        )
    return small
