"""A data set's own subspaces, found by alternating thin products with the data."""

from collections.abc import Sequence

import numpy as np

from jaxcpd.algebra.arrays import Array, is_traced, squared
from jaxcpd.algebra.products import unfold
from jaxcpd.algebra.subspaces import leading, probe
from jaxcpd.compression.projection import Projection, read

SPARE = 4
"""How far a basis exceeds the rank by default."""

_MOST_PASSES = 8
_TRACED_PASSES = 3


def first_look(values: Array, size: int) -> Projection:
    """The data in random bases. Its `scale` is not finite if any entry is not."""
    bases = [probe(n, size, axis) if size < n else None for axis, n in enumerate(values.shape)]
    if is_traced(values):
        dtype = np.finfo(values.dtype).dtype if values.dtype.kind in "fc" else np.float32
        bases = [None if basis is None else basis.astype(dtype) for basis in bases]
    return read(values, bases)


def survey(values: Array, look: Projection, rank: int) -> Projection:
    """Improve all bases at once, a pass at a time, until the next pass would gain little.

    Under a trace the number of passes is fixed.
    """
    if all(basis is None for basis in look.bases):
        return look
    traced = is_traced(look.core)
    for done in range(1, _TRACED_PASSES if traced else _MOST_PASSES):
        better = {
            axis: leading([unfold(look.sides[axis], axis)], basis.shape[1])
            for axis, basis in enumerate(look.bases)
            if basis is not None
        }
        if not traced and done > 1 and _settled(look, better, rank):
            break
        bases: Sequence[Array | None] = [
            better[axis][0] if axis in better else None for axis in range(len(look.bases))
        ]
        look = read(values, bases, look.scale)
    return look


def _settled(look: Projection, better: dict[int, tuple[Array, Array]], rank: int) -> bool:
    """Whether new bases would capture under 2% of what the present ones leave out."""
    gain = sum(
        squared(values[:rank]).sum() - squared(leading([unfold(look.core, axis)], rank)[1]).sum()
        for axis, (_, values) in better.items()
    )
    return bool(gain <= 0.02 * look.lost + 1e-14)
