"""A data set's values in the units of its model, where a loss has a link or an offset."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxcpd.data.blocks import reduce_blocks
from jaxcpd.data.losses import Loss
from jaxcpd.data.stored import Index, Kept, Kernel, Values, in_memory
from jaxcpd.linalg.arrays import Array, double


def working(name: str, values: Values, loss: Loss | None, weighted: bool) -> tuple[Values, Any]:
    """The values that fits and residuals see, and the loss bound to them."""
    if loss is None:
        return values, None
    loss = loss.bind(name, values, weighted)
    return Working(name, values, loss) if loss.has_link else values, loss


class Working:
    """Each block is converted as it is read, so nothing is copied whole. The first pass checks."""

    def __init__(self, name: str, values: Values, loss: Loss) -> None:
        self.name, self.values, self.loss, self.checked = name, values, loss, False
        self.shape, self.dtype = tuple(values.shape), np.result_type(values.dtype, np.float32)
        if loss.offset is not None or values.dtype.kind not in "fc":
            self.dtype = double(self.dtype)

    def __getitem__(self, index: Any) -> Array:
        whole = np.asarray(in_memory(self.values), self.dtype)
        self.loss.check(self.name, whole)
        return self.loss.working(whole)[index]

    def reduce_blocks(self, kernel: Kernel, kept: Kept) -> list[np.ndarray]:
        name, loss, checked = self.name, self.loss, self.checked

        def converted(block: Array, index: Index) -> Sequence[Array]:
            if not checked:
                loss.check(name, block)
            return kernel(loss.part(index).working(block), index)

        totals, self.checked = reduce_blocks(self.values, converted, kept), True
        return totals
