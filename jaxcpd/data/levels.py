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
            xp = namespace(block)
            seen, own = ~xp.isnan(block), xp.asarray(part_of(sigmas, index), float)
            if (wrong := seen & ~_usable(own)).any():
                first = np.argwhere(wrong)[0]
                raise ValueError(
                    f"The sigma of data set {name!r} must be finite and above 0 at every observed "
                    f"entry, but is {np.broadcast_to(own, block.shape)[tuple(first)]} at "
                    f"{position_of(first, index, shape)}. To leave an entry out, make it NaN."
                )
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
        return (self.typical / xp.where(_usable(own), own, np.inf)) ** 2 * seen


def sigma_array(name: str, sigmas: Values, shape: tuple[int, ...]) -> Array:
    """An array of sigmas with as many axes as the values."""
    sigmas = unmasked(in_memory(sigmas)) if hasattr(sigmas, "shape") else np.asarray(sigmas)
    if sigmas.dtype.kind not in "iuf":
        raise TypeError(
            f"The sigma of data set {name!r} must hold real numbers, not {sigmas.dtype}."
        )
    lengths = (1,) * (len(shape) - sigmas.ndim) + tuple(sigmas.shape)
    if len(lengths) > len(shape) or any(own not in (1, n) for own, n in zip(lengths, shape)):
        raise ValueError(
            f"The sigma of data set {name!r} has shape {tuple(sigmas.shape)}, which does not "
            f"broadcast against its values, of shape {shape}. Give each axis their length, or 1."
        )
    return sigmas.reshape(lengths)


def _usable(sigmas: Array) -> Array:
    return (sigmas > 1 / defaults.RANGE) & (sigmas < defaults.RANGE)
