"""A data set's own subspaces, found by alternating thin products with the data."""

import math
from typing import NamedTuple

import numpy as np

from jaxcpd.algebra.arrays import Array, is_traced, squared
from jaxcpd.algebra.products import unfold
from jaxcpd.algebra.subspaces import leading, probe
from jaxcpd.compression.projection import Projection, read

SPARE = 4
"""How far a basis exceeds the rank by default."""

_SMALL = 2**16
_MOST_PASSES = 8
_TRACED_PASSES = 3


def first_look(values: Array, size: int, scale: Array | None = None) -> Projection:
    """The data in random bases. Its `scale` is not finite if any entry is not."""
    bases = [probe(n, size, axis) if size < n else None for axis, n in enumerate(values.shape)]
    if is_traced(values):
        dtype = np.finfo(values.dtype).dtype if values.dtype.kind in "fc" else np.float32
        bases = [None if basis is None else basis.astype(dtype) for basis in bases]
    return read(values, bases, scale)


class Survey(NamedTuple):
    """The last pass, and the share of the squared norm that one more would still capture."""

    look: Projection
    gain: Array


def survey(values: Array, look: Projection, rank: int) -> Survey:
    """Improve all bases at once, a pass at a time, until the next pass would gain little.

    Small data, on which passes are free, is taken further. Under a trace their number is fixed.
    """
    traced, large = is_traced(look.core), math.prod(values.shape) > _SMALL
    axes = [axis for axis, basis in enumerate(look.bases) if basis is not None]
    for done in range(1, (_TRACED_PASSES if traced else _MOST_PASSES) * bool(axes)):
        better = {k: leading([unfold(look.sides[k], k)], look.core.shape[k]) for k in axes}
        if not traced and done > 1:
            new = np.array([squared(better[k][1][:rank]) for k in axes])
            old = np.array([squared(leading([unfold(look.core, k)], rank)[1]) for k in axes])
            gain = max((new - old).sum(), 0)
            # Bases that hold most of every component give sides as good as any, and the error
            # left in the gain is of the order of its square.
            enough = (old > 0.8 * new).all() and gain**2 < 0.01 * look.lost and gain < look.lost / 2
            if gain <= (0.02 if large else 1e-5) * look.lost + 1e-14 or (large and enough):
                return Survey(look, gain)
        bases = [better[k][0] if k in better else None for k in range(len(look.bases))]
        look = read(values, bases, look.scale)
    return Survey(look, 0.0)
