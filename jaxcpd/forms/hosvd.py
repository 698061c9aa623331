"""A data set's own subspaces: its truncated HOSVD (Cohen et al. 2016, Eq. 3), by iteration."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxcpd import defaults
from jaxcpd.data.blocks import reduce_blocks
from jaxcpd.data.stored import Index, Values, mapping_of
from jaxcpd.data.threads import parallel_map, worker_threads
from jaxcpd.forms.faults import NotFinite
from jaxcpd.forms.projection import Projection, one_pass
from jaxcpd.linalg.arrays import Array, Scalar, double, hermitian, is_traced, namespace, squared
from jaxcpd.linalg.products import unfold
from jaxcpd.linalg.programs import compiled
from jaxcpd.linalg.subspaces import leading, probe


def first_projection(values: Values, size: int, scale: Scalar | None = None) -> Projection:
    """The data in rough bases. It raises `NotFinite` if an entry is not.

    The bases are random, unless a sample of the fibres shows a few components and then only noise.
    """
    with worker_threads(math.prod(values.shape)):
        if not is_traced(values) and (bases := _from_sample(values, size)):
            return one_pass(values, bases, scale)._replace(sampled=True)
        return _in_random_bases(values, size, scale)


class Hosvd(NamedTuple):
    """The last pass, and the share of the squared norm that one more would still capture."""

    projection: Projection
    gain: Scalar


def iterate(values: Values, projection: Projection, rank: int) -> Hosvd:
    """Improve all bases at once, a pass at a time, until the next pass would gain little.

    Small data, on which passes are free, is taken further. Under a trace their number is fixed.
    """
    traced, large = is_traced(projection.core), math.prod(values.shape) > defaults.SMALL_DATA
    axes = [axis for axis, basis in enumerate(projection.bases) if basis is not None]
    for done in range(
        1, (defaults.TRACED_HOSVD_PASSES if traced else defaults.HOSVD_PASSES) * bool(axes)
    ):
        size, sides = (
            projection.core.shape[axes[0]],
            {k: unfold(projection.sides[k], k) for k in axes},
        )
        better = _leading_of_each(sides, size)
        if not traced and (done > 1 or projection.sampled):
            new = np.array([squared(better[k][1]) for k in axes])
            old = np.array([_energies(unfold(projection.core, k)) for k in axes])
            gain, kept = max((new - old)[:, :rank].sum(), 0), old > 0.8 * new
            held = kept[:, :rank].all()
            if projection.sampled:
                # A sample can miss a component of any strength, which the sides then show only
                # faintly. It is sure of a place in the bases only if noise has the last one.
                variance = projection.lost / math.prod(values.shape)
                clear = new > [[_noise_edge(sides[k], variance)] for k in axes]
                if clear[:, -1].any():
                    return iterate(values, _in_random_bases(values, size, projection.scale), rank)
                held = held and kept[clear].all()
            # Bases that hold most of every component give sides as good as any, and the error
            # left in the gain is of the order of its square.
            enough = held and gain**2 < 0.01 * projection.lost and gain < projection.lost / 2
            little = (held or done > 1) and gain <= (
                0.02 if large else 1e-5
            ) * projection.lost + 1e-14
            if little or (large and enough):
                return Hosvd(projection._replace(better={k: better[k][0] for k in axes}), gain)
        bases = [better[k][0] if k in better else None for k in range(len(projection.bases))]
        projection = one_pass(values, bases, projection.scale)
    return Hosvd(projection, 0.0)


def _in_random_bases(values: Values, size: int, scale: Scalar | None) -> Projection:
    bases = [probe(n, size, axis) if size < n else None for axis, n in enumerate(values.shape)]
    if is_traced(values):
        dtype = np.finfo(values.dtype).dtype if values.dtype.kind in "fc" else np.float32
        bases = [None if basis is None else basis.astype(dtype) for basis in bases]
    return one_pass(values, bases, scale)


def _from_sample(values: Values, size: int) -> list[Array | None] | None:
    """Bases from fibres, if those are very many, and have under `size` components."""
    shape, count = values.shape, 2 * max(size, 12) ** 2
    if not size < max(shape) < math.prod(shape) / (32 * count):
        return None
    axes = [axis for axis, length in enumerate(shape) if size < length]
    sample = dict(zip(axes, sample_fibres(values, axes, count)))
    for fibres in sample.values():
        if not np.finfo(float).tiny < (peak := np.abs(fibres).max()) < np.inf:
            return None
        fibres /= peak
        fibres /= np.linalg.norm(fibres)
    found = _leading_of_each(sample, size)
    for axis, (_, strengths) in found.items():
        variance = (1 - squared(strengths).sum()) / ((shape[axis] - size) * (count - size))
        if strengths[-1] ** 2 > _noise_edge(sample[axis], variance):
            return None
    return [found[axis][0] if axis in found else None for axis in range(len(shape))]


def _noise_edge(matrix: np.ndarray, variance: Scalar) -> Scalar:
    """The energy above which a direction is clear of noise, in a part of data of unit norm."""
    return defaults.CLEAR_OF_NOISE * variance * sum(map(math.sqrt, matrix.shape)) ** 2 + 1e-14


def _leading_of_each(matrices: dict[int, Array], size: int) -> dict[int, tuple[Array, Array]]:
    heavy = all(isinstance(m, np.ndarray) and m.size > 2**14 for m in matrices.values())
    each = (parallel_map if heavy else map)(lambda m: leading([m], size), matrices.values())
    return dict(zip(matrices, each))


def _energies(matrix: np.ndarray) -> np.ndarray:
    """The squared singular values, one for each row."""
    return np.linalg.eigvalsh(matrix @ hermitian(matrix))[::-1]


def sample_fibres(values: Values, axes: Sequence[int], count: int) -> list[np.ndarray]:
    """For each axis, a matrix of `count` fibres along it. Stored data takes a pass.

    The choice depends on the shape alone, so every way of storing the data gives the same sample.
    """
    shape = tuple(values.shape)
    draws = [np.random.default_rng(k).integers(shape, size=(count, len(shape))).T for k in axes]

    def kernel(block: Array, index: Index) -> list[Array]:
        places = [np.full(length, -1) for length in shape]
        for place, rows, length in zip(places, index, block.shape):
            place[rows] = np.arange(length)
        return [_picked(block, axis, places, positions) for axis, positions in zip(axes, draws)]

    if type(values) is np.ndarray and mapping_of(values) is None:
        parts = kernel(values, (slice(None),) * len(shape))
    else:
        parts = reduce_blocks(values, kernel, [(axis,) for axis in axes])
    return [unfold(part, axis) for axis, part in zip(axes, parts)]


def _picked(block: Array, axis: int, places: list[np.ndarray], positions: np.ndarray) -> np.ndarray:
    """A block's part of the fibres, still along their axis; zero for those that miss the block."""
    local = [place[rows] for k, (place, rows) in enumerate(zip(places, positions)) if k != axis]
    inside = np.all(np.array(local) >= 0, axis=0)
    if namespace(block) is np:
        fibres = _along(block, [rows[inside] for rows in local], axis)
    else:  # Taking those that miss the block too keeps the shapes, and so the program.
        fibres = np.asarray(compiled(_along, block, local, axis=axis))[inside]
    if not np.isfinite(fibres).all():
        raise NotFinite
    shape = [1] * block.ndim
    shape[axis], shape[axis - 1] = block.shape[axis], len(inside)
    part = np.zeros(shape, double(block.dtype))
    np.moveaxis(part, (axis - 1, axis), (-2, -1))[..., inside, :] = fibres
    return part


def _along(block: Array, rows: list[np.ndarray], axis: int) -> Array:
    return namespace(block).moveaxis(block, axis, -1)[tuple(rows)]
