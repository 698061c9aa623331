"""Values that cannot be fitted, each refused with its cause."""

import math
from collections.abc import Sequence

import numpy as np

from jaxcpd import defaults
from jaxcpd.data.blocks import reduce_blocks
from jaxcpd.data.stored import Index, Values, position_of
from jaxcpd.linalg.arrays import Array, Scalar, namespace


class NotFinite(Exception):
    """Ends a first pass at the first block that has a gap or a fault."""


def is_ordinary(size: Scalar) -> bool:
    return bool(1 / defaults.RANGE < size < defaults.RANGE)


def infinite_entry(name: str, position: Sequence[int]) -> ValueError:
    return ValueError(
        f"Data set {name!r} has an infinite entry at {tuple(position)}. "
        "Correct it, or mark it as missing with NaN."
    )


def check_range(name: str, size: float) -> None:
    if size == 0:
        raise ValueError(f"Data set {name!r} is all zero, so it has no components. Leave it out.")
    if not is_ordinary(size):
        raise ValueError(
            f"The entries of data set {name!r} are too large or too small to square (their size "
            f"is about {size:.3g}). Rescale it; that changes no factor."
        )


def check_values(name: str, values: Values) -> None:
    """A pass that finds out why the norm of the observed entries is no ordinary number."""
    shape = tuple(values.shape)

    def kernel(block: Array, index: Index) -> list[Array]:
        xp = namespace(block)
        if xp.isinf(block).any():
            raise infinite_entry(name, position_of(np.argwhere(np.isinf(block))[0], index, shape))
        return [xp.isnan(block).sum(), (xp.abs(xp.nan_to_num(block)) / math.prod(shape)).sum()]

    gaps, size = reduce_blocks(values, kernel, [(), ()])
    if gaps == math.prod(shape):
        raise ValueError(f"Data set {name!r} has only missing entries. Leave it out.")
    check_range(name, float(size))
