"""The one reduction that makes every pass over full data."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import jax
import numpy as np

from jaxcpd.algebra.arrays import Array, double
from jaxcpd.data import progress

Index: TypeAlias = tuple[slice, ...]

HOST_BLOCK = 2**19
"""Entries in a block on the host: small enough to stay in cache for a second product."""

DEVICE_BLOCK = 2**26


def reduce_blocks(
    values: Array, kernel: Callable[[Array, Index], Sequence[Array]], kept: Sequence[Sequence[int]]
) -> list[np.ndarray]:
    """Add up `kernel(block, index)` over the blocks of an array, reading each entry once.

    The kernel gets blocks in double precision, and returns a list of arrays. Result k is summed
    over blocks, except along the axes `kept[k]`, where each block's part goes to the block's own
    position. An array on an accelerator stays there, and only the results come to the host.
    """
    totals: list[np.ndarray] = []
    for block, index in blocks(values):
        for k, (part, axes) in enumerate(zip(kernel(block, index), kept)):
            part = np.asarray(part)
            if k == len(totals):
                shape = [values.shape[a] if a in axes else n for a, n in enumerate(part.shape)]
                totals.append(np.zeros(shape, double(part.dtype)))
            totals[k][tuple(index[a] if a in axes else slice(None) for a in range(part.ndim))] += (
                part
            )
    return totals


def blocks(values: Array) -> Iterator[tuple[Array, Index]]:
    """Each block in double precision, with its position."""
    on_device = _on_accelerator(values)
    if isinstance(values, jax.Array) and not on_device:
        values = np.asarray(values)
    shape = _block_shape(values, DEVICE_BLOCK if on_device else HOST_BLOCK)
    cuts = [[slice(i, i + n) for i in range(0, total, n)] for total, n in zip(values.shape, shape)]
    count, dtype = math.prod(map(len, cuts)), double(values.dtype)
    for number, index in enumerate(itertools.product(*cuts)):
        progress.report("reading the data", number / count)
        if on_device:
            yield values[index].astype(jax.dtypes.canonicalize_dtype(dtype)), index
        else:
            yield np.ascontiguousarray(values[index], dtype), index


def _on_accelerator(values: Array) -> bool:
    return isinstance(values, jax.Array) and any(d.platform != "cpu" for d in values.devices())


def _block_shape(values: Array, entries: int) -> list[int]:
    """Whole storage chunks, grown first along the axes whose entries lie closest together."""
    chunks = getattr(values, "chunksize", None) or getattr(values, "chunks", None)
    shape = list(chunks or [1] * len(values.shape))
    strides = getattr(values, "strides", None) or range(len(shape), 0, -1)
    for axis in sorted(range(len(shape)), key=lambda axis: abs(strides[axis])):
        shape[axis] = min(values.shape[axis], shape[axis] * max(1, entries // math.prod(shape)))
    return shape
