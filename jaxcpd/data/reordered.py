"""A stored array with its indices in another order, without a copy."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxcpd.data.blocks import reduce_blocks
from jaxcpd.data.stored import Index, Kept, Kernel, in_memory
from jaxcpd.linalg.arrays import Array


class Reordered:
    """Stored index k of an axis is index `position[k]` here.

    A pass still reads the blocks in the order in which they are stored.
    """

    def __init__(self, values: Array, axis: int, position: np.ndarray) -> None:
        self.values, self.axis, self.position = values, axis, position
        self.shape, self.dtype = tuple(values.shape), values.dtype

    def __getitem__(self, index: Any) -> Array:
        return self._sorted(in_memory(self.values))[index]

    def reduce_blocks(self, kernel: Kernel, kept: Kept) -> list[np.ndarray]:
        axis, position = self.axis, self.position

        def moved(block: Array, index: Index) -> Sequence[Array]:
            return kernel(block, (*index[:axis], position[index[axis]], *index[axis + 1 :]))

        totals = reduce_blocks(self.values, moved, kept)
        return [self._sorted(total) if axis in axes else total for total, axes in zip(totals, kept)]

    def _sorted(self, array: Array) -> Array:
        return array.take(np.argsort(self.position), self.axis)
