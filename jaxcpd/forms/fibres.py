"""A random sample of a tensor's fibres, which gives rough bases with no product at all."""

from collections.abc import Sequence

import numpy as np

from jaxcpd.data.blocks import reduce_blocks
from jaxcpd.data.stored import Index, mapping_of
from jaxcpd.linalg.arrays import Array, double, namespace
from jaxcpd.linalg.products import unfold


def sample_fibres(values: Array, axes: Sequence[int], count: int) -> list[np.ndarray]:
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
    fibres = namespace(block).moveaxis(block, axis, -1)[tuple(rows[inside] for rows in local)]
    shape = [1] * block.ndim
    shape[axis], shape[axis - 1] = block.shape[axis], len(inside)
    part = np.zeros(shape, double(block.dtype))
    np.moveaxis(part, (axis - 1, axis), (-2, -1))[..., inside, :] = np.asarray(fibres)
    return part
