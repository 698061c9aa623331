"""What a first pass learns of a data set with gaps, weights or a loss."""

from typing import NamedTuple

import numpy as np

from jaxcpd.data.blocks import reduce_blocks
from jaxcpd.data.losses import Loss
from jaxcpd.data.stored import Index
from jaxcpd.forms.base import Source
from jaxcpd.forms.faults import check_values, is_ordinary
from jaxcpd.linalg.arrays import Array, margins, namespace, only, squared


class Margins(NamedTuple):
    """Sums over the observed entries at each index of each axis, and the mean of them all."""

    counts: list[np.ndarray]
    squares: list[np.ndarray]
    mean: np.ndarray

    @classmethod
    def of(cls, source: Source) -> "Margins":
        """From one pass. Values that cannot be fitted are refused."""
        name, values, loss = source.name, source.values, source.loss
        order = len(values.shape)

        def kernel(block: Array, index: Index) -> list[Array]:
            seen = ~namespace(block).isnan(block)
            if seen.all():
                seen = np.ones((1,) * order)
            else:
                block = only(block, seen)
            sums = [*margins(seen, block.shape), *margins(squared(block), block.shape)]
            return [*sums, *mean_parts(block, seen, loss and loss.part(index))]

        kept = [*2 * [(k,) for k in range(order)], (), ()]
        *sums, total, count = reduce_blocks(values, kernel, kept)
        counts, squares = ([own.ravel() for own in half] for half in (sums[:order], sums[order:]))
        if not is_ordinary(squares[0].sum() ** 0.5):
            check_values(name, values)
        return cls([own.round().astype(int) for own in counts], squares, total / count)

    @property
    def norm(self) -> np.float64:
        return np.sqrt(self.squares[0].sum())

    @property
    def density(self) -> float:
        """The observed share of the entries, leaving out slices that are wholly absent."""
        return self.counts[0].sum() / np.prod([1.0 * np.count_nonzero(c) for c in self.counts])


def mean_parts(values: Array, seen: Array, loss: Loss | None) -> list[Array]:
    """The numerator and denominator of a mean in which rates count by their offsets."""
    if loss is None or (exposure := loss.exposure()) is None:
        return [values.sum(), seen.sum() * (values.size / seen.size)]
    shares = exposure * seen
    return [(values * shares).sum(), shares.sum() * (values.size / shares.size)]
