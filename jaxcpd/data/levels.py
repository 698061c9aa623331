"""A noise level for each entry of a data set."""

from typing import Any, NamedTuple

import numpy as np

from jaxcpd import defaults
from jaxcpd.data.blocks import reduce_blocks
from jaxcpd.data.stored import Index, Values, in_memory, part_of, position_of, unmasked
from jaxcpd.linalg.arrays import Array, Scalar, is_traced, namespace


class Levels(NamedTuple):
    """The sigmas, which broadcast against the values, and the one that is `typical` of them.

    Its inverse square is the mean of theirs, over the observed entries.
    """

    sigmas: Array
    typical: Scalar

    @classmethod
    def of(cls, name: str, values: Values, sigmas: Any) -> "Levels | None":
        """From a pass that checks them. `None` unless `sigmas` is an array."""
        if not np.ndim(sigmas):
            return None
        shape = tuple(values.shape)

        def kernel(block: Array, index: Index) -> list[Array]:
            seen = _checked(name, "sigma", shape, sigmas, block, index)
            return [cls(sigmas, 1.0).weights(seen, index).sum(), seen.sum()]

        if is_traced((values, sigmas)):
            seen = ~namespace(values).isnan(values)
            total, count = cls(sigmas, 1.0).weights(seen).sum(), seen.sum()
        else:
            total, count = reduce_blocks(values, kernel, [(), ()])
        with np.errstate(all="ignore"):  # Data without any entry is refused by its form.
            return cls(sigmas, (count / total) ** 0.5)

    def weights(self, seen: Array, index: Index | None = None) -> Array:
        """(typical / sigma)^2 for each entry that is seen, of all the data or of a block."""
        own = self.sigmas if index is None else part_of(self.sigmas, index)
        xp = namespace(own, seen)
        own = xp.asarray(own, float)
        return (self.typical / xp.where(usable(own), own, np.inf)) ** 2 * seen


def broadcasting(name: str, what: str, array: Values, shape: tuple[int, ...]) -> Array:
    """An array of sigmas or offsets, with as many axes as the values."""
    array = unmasked(in_memory(array)) if hasattr(array, "shape") else np.asarray(array)
    array = array if is_traced(array) else np.asarray(array)  # JAX would compile each operation.
    if array.dtype.kind not in "iuf":
        raise TypeError(
            f"The {what} of data set {name!r} must hold real numbers, not {array.dtype}."
        )
    lengths = (1,) * (len(shape) - array.ndim) + tuple(array.shape)
    if len(lengths) > len(shape) or any(own not in (1, n) for own, n in zip(lengths, shape)):
        raise ValueError(
            f"The {what} of data set {name!r} has shape {tuple(array.shape)}, which does not "
            f"broadcast against its values, of shape {shape}. Give each axis their length, or 1."
        )
    return array.reshape(lengths)


def usable(array: Array) -> Array:
    return (array > 1 / defaults.RANGE) & (array < defaults.RANGE)


def check_positive(name: str, what: str, values: Values, array: Array) -> None:
    """A pass that refuses an array unless it is usable wherever there is a value."""
    shape = tuple(values.shape)
    reduce_blocks(values, lambda *block: [_checked(name, what, shape, array, *block).sum()], [()])


def _checked(
    name: str, what: str, shape: tuple[int, ...], array: Array, block: Array, index: Index
) -> Array:
    """The observed entries of a block."""
    xp = namespace(block)
    seen, own = ~xp.isnan(block), xp.asarray(part_of(array, index), float)
    if (wrong := seen & ~usable(own)).any():
        first = np.argwhere(wrong)[0]
        raise ValueError(
            f"The {what} of data set {name!r} must be finite and above 0 at every observed "
            f"entry, but is {np.broadcast_to(own, block.shape)[tuple(first)]} at "
            f"{position_of(first, index, shape)}. To leave an entry out, make it NaN."
        )
    return seen
