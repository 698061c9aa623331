"""The reduction over blocks as a Dask graph, run by whichever scheduler the user has set."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import dask
import numpy as np
from dask.callbacks import Callback
from dask.delayed import Delayed

from jaxcpd import defaults
from jaxcpd.data import progress
from jaxcpd.data.stored import Index, Kept, Kernel, Values
from jaxcpd.linalg.arrays import Array

Parts = dict[tuple[int, tuple[int, ...]], np.ndarray]
"""Partial sums, by the result's number and the place where they begin along its kept axes."""


Reduction = Callable[[Any, Kernel, Kept], list[np.ndarray]]


def reduce_on_workers(
    values: Values, kernel: Kernel, kept: Kept, reduce: Reduction
) -> list[tuple[int, Index, np.ndarray]]:
    """Each chunk is reduced where it is read, and the thin results are added up in a tree.

    Returns each sum with its result's number and its position.
    """
    edges = [np.cumsum([0, *sizes[:-1]]).tolist() for sizes in values.chunks]
    shared = dask.delayed((kernel, kept, reduce, edges), traverse=False)
    # As one layer, each task is fused with the reading of its chunk.
    each = values.map_blocks(
        _reduce_chunk,
        shared=shared,
        chunks=(1,) * values.ndim,
        meta=np.empty((0,) * values.ndim, object),
    )
    level = [(each.name, *place) for place in np.ndindex(values.numblocks)]
    graph, name = dict(each.__dask_optimize__(each.dask, level)), f"merge-{each.name}"
    while len(level) > 1:
        groups = [
            level[k : k + defaults.DASK_FAN_IN] for k in range(0, len(level), defaults.DASK_FAN_IN)
        ]
        level = [(name, len(graph) + k) for k in range(len(groups))]
        graph |= {key: (_merge, *group) for key, group in zip(level, groups)}

    def report(key: object, result: object, graph: object, state: dict, worker: object) -> None:
        left = len(state["ready"]) + len(state["waiting"]) + len(state["running"])
        progress.report("reading the data", 1 - left / (left + len(state["finished"])))

    progress.report("reading the data", 0)
    with Callback(posttask=report):
        parts: Parts = Delayed(level[0], graph).compute()
    return [
        (k, tuple(slice(first, first + n) for first, n in zip(corner, part.shape)), part)
        for (k, corner), part in parts.items()
    ]


def _reduce_chunk(
    chunk: Values,
    shared: tuple[Kernel, Kept, Reduction, list[list[int]]],
    block_id: tuple[int, ...],
) -> Parts:
    kernel, kept, reduce, edges = shared
    corner = [own[k] for own, k in zip(edges, block_id)]
    if not math.prod(chunk.shape):
        return {}

    def shifted(block: Array, index: Index) -> list[Array]:
        rows = (np.arange(n)[own] + first for n, own, first in zip(chunk.shape, index, corner))
        return list(kernel(block, tuple(rows)))

    with progress.hidden():
        totals = reduce(chunk, shifted, kept)
    return {
        (k, tuple(first * (axis in kept[k]) for axis, first in enumerate(corner))): total
        for k, total in enumerate(totals)
    }


def _merge(*many: Parts) -> Parts:
    merged: Parts = {}
    for key, part in itertools.chain.from_iterable(parts.items() for parts in many):
        merged[key] = merged[key] + part if key in merged else part
    return merged
