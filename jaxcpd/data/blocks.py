"""The one reduction that makes every pass over full data."""

import itertools
import math
import mmap
from collections.abc import Iterable, Iterator, Sequence

import jax
import numpy as np

from jaxcpd import defaults
from jaxcpd.data import progress
from jaxcpd.data.stored import Index, Kept, Kernel, Values, mapping_of, unmasked
from jaxcpd.data.threads import parallel_map, worker_threads
from jaxcpd.linalg.arrays import Array, double
from jaxcpd.linalg.devices import chosen_device, is_accelerator


def reduce_blocks(
    values: Values, kernel: Kernel, kept: Kept, thin: bool = False
) -> list[np.ndarray]:
    """Add up `kernel(block, index)` over the blocks of an array, reading each entry once.

    The kernel gets blocks in double precision, and returns a list of arrays. Result k is summed
    over blocks, except along the axes `kept[k]`, where each block's part goes to the block's own
    position. The kernel runs where the array is, be that an accelerator or Dask's workers, and only
    the results come back. An array with a `reduce_blocks` method makes the pass itself.

    A `thin` kernel makes nothing as large as its block, so more threads may run it at once.
    """
    if hasattr(values, "reduce_blocks"):
        return values.reduce_blocks(kernel, kept)
    if hasattr(values, "to_delayed"):
        from jaxcpd.data.workers import reduce_on_workers  # Dask is optional.

        return added(values.shape, kept, reduce_on_workers(values, kernel, kept, reduce_blocks))
    dtype, on_device = double(values.dtype), _on_accelerator(values)
    threaded = not on_device and math.prod(values.shape) > 2 * _host_block(values)

    def parts(piece: tuple[Array, Index]) -> list[tuple[int, Index, Array]]:
        block, index = piece
        block = block.astype(dtype) if on_device else np.ascontiguousarray(unmasked(block), dtype)
        return [(k, index, part) for k, part in enumerate(kernel(block, index))]

    # Callers look in the totals for values that are not finite.
    with (
        np.errstate(all="ignore"),
        jax.enable_x64(True),
        worker_threads(math.inf if threaded else 0),
    ):
        each = parallel_map(parts, _blocks(values), _in_hand(values, thin) if threaded else 1)
        return added(values.shape, kept, itertools.chain.from_iterable(each))


def added(
    shape: Sequence[int], kept: Kept, parts: Iterable[tuple[int, Index, Array]]
) -> list[np.ndarray]:
    """The results, from parts given as (the result's number, the block's position, the part)."""
    totals: dict[int, np.ndarray] = {}
    for k, index, part in parts:
        part, axes = np.asarray(part), kept[k]
        if k not in totals:
            full = [shape[a] if a in axes else n for a, n in enumerate(part.shape)]
            totals[k] = np.zeros(full, double(part.dtype))
        totals[k][tuple(index[a] if a in axes else slice(None) for a in range(part.ndim))] += part
    return [totals[k] for k in range(len(kept))]


def _blocks(values: Values) -> Iterator[tuple[Array, Index]]:
    """Each block with its position. A stored array is read in larger pieces, which are then cut."""
    if _on_accelerator(values):
        yield from _pieces(values, defaults.DEVICE_BLOCK)
    elif isinstance(values, np.ndarray | jax.Array):
        yield from _pieces(np.asanyarray(values), _host_block(values))
    else:
        for stored, outer in _pieces(values, defaults.STORED_BLOCK):
            piece = np.asanyarray(stored)
            for inner in _cuts(piece, _host_block(values)):
                index = (slice(a.start + b.start, a.start + b.stop) for a, b in zip(outer, inner))
                yield piece[inner], tuple(index)


def _in_hand(values: Values, thin: bool) -> int:
    """How many blocks may be worked on at once, so that copies stay a small share of the data."""
    viewed = isinstance(values, np.ndarray) and values.flags.c_contiguous
    share = 1 if thin and viewed and values.dtype == double(values.dtype) else 16
    return max(2, math.prod(values.shape) // (share * _host_block(values)))


def _host_block(values: Values) -> int:
    return min(
        defaults.HOST_BLOCK,
        max(defaults.LEAST_BLOCK, math.prod(values.shape) // defaults.FEWEST_BLOCKS),
    )


def _pieces(values: Values, entries: int) -> Iterator[tuple[Array, tuple[slice, ...]]]:
    cuts, mapping = _cuts(values, entries), mapping_of(values)
    for number, index in enumerate(cuts):
        progress.report("reading the data", number / len(cuts))
        yield values[index], index
        if mapping is not None and number % 16 == 15 and hasattr(mmap, "MADV_DONTNEED"):
            # Pages that were read count against the process until it lets them go.
            mapping.madvise(mmap.MADV_DONTNEED)


def _cuts(values: Values, entries: int) -> list[tuple[slice, ...]]:
    rows = [
        [slice(i, min(i + n, total)) for i in range(0, total, n)]
        for total, n in zip(values.shape, _block_shape(values, entries))
    ]
    return list(itertools.product(*rows))


def _on_accelerator(values: Values) -> bool:
    """Whether passes run on one. Otherwise they read a copy on the host, which JAX keeps."""
    if not (isinstance(values, jax.Array) and any(map(is_accelerator, values.devices()))):
        return False
    chosen = chosen_device()
    return values.size >= defaults.WORTH_DEVICE_PASSES if chosen is None else is_accelerator(chosen)


def _block_shape(values: Values, entries: int) -> list[int]:
    """Whole storage chunks, grown first along the axes whose entries lie closest together."""
    shape = list(getattr(values, "chunks", None) or [1] * len(values.shape))
    strides = getattr(values, "strides", None) or range(len(shape), 0, -1)
    for axis in sorted(range(len(shape)), key=lambda axis: abs(strides[axis])):
        shape[axis] = min(values.shape[axis], shape[axis] * max(1, entries // math.prod(shape)))
    return shape
