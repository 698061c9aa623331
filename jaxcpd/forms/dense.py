"""A complete array, kept where the user has it."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import ClassVar

import jax
import numpy as np

from jaxcpd import defaults
from jaxcpd.data.blocks import reduce_blocks
from jaxcpd.data.stored import Index, Values, in_memory
from jaxcpd.data.threads import worker_threads
from jaxcpd.forms.base import (
    Approximation,
    Bases,
    Factors,
    Fit,
    Form,
    Source,
    conjugates,
    noise_share,
    pulled_back,
)
from jaxcpd.forms.faults import NotFinite, is_ordinary
from jaxcpd.forms.hosvd import Hosvd, first_projection, iterate
from jaxcpd.forms.projection import Projection, one_pass
from jaxcpd.linalg.arrays import (
    Array,
    along,
    double,
    is_traced,
    namespace,
    pad,
    squared,
)
from jaxcpd.linalg.cp import expand, parameters, squared_distance
from jaxcpd.linalg.node import host
from jaxcpd.linalg.products import Memo, gram, mttkrp, project, unfold
from jaxcpd.linalg.solves import Quadratic
from jaxcpd.linalg.subspaces import leading


class Dense(Form):
    values: Values
    known: "Subspaces | None" = host(default=None)

    closed_form: ClassVar[bool] = True
    compressible: ClassVar[bool] = True
    needs_full_factors: ClassVar[bool] = False

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape)

    def error(self, factors: Factors) -> Array:
        values = self._array(factors)
        return squared_distance(factors, values / along(self.scale, values))

    def quadratic(self, factors: Factors, axis: int, memo: Memo) -> Quadratic:
        return Quadratic(self.grams(factors, axis, memo), self.target(factors, axis, memo))

    def grams(self, factors: Factors, axis: int, memo: Memo) -> Array:
        return gram(factors, axis, memo)

    def target(self, factors: Factors, axis: int, memo: Memo) -> Array:
        target = mttkrp(self._array(factors), conjugates(factors, memo), axis, memo)
        return target / along(self.scale, target)

    def descent(self, factors: Factors) -> Factors:
        values = self._array(factors)
        return pulled_back(values / along(self.scale, values) - expand(factors), factors)

    def work(self, rank: int) -> int:
        return math.prod(self.shape) * rank

    def loaded(self) -> "Dense":
        if isinstance(self.values, jax.Array):
            return Dense(self.scale, self.values)
        dtype = np.dtype(self.values.dtype)
        dtype = dtype.newbyteorder("=") if dtype.char in "fdFD" else double(dtype)
        return Dense(self.scale, np.asarray(in_memory(self.values), dtype))

    def with_entries(self, name: str, taken: Callable[[Array], Array]) -> Form:
        """The form of what a function takes from each array that has a number for every entry."""
        return Dense(self.scale, taken(self.values))

    def padded(self, shape: Sequence[int], stored_shape: Sequence[int]) -> Form:
        return Dense(self.scale, pad(self.values, shape))

    @classmethod
    def of(cls, source: Source) -> Form | None:
        """The first pass gives the norm and a first projection, and shows any gaps or faults."""
        if not source.is_plain:
            return None
        values, rank = source.as_dense(), source.rank
        try:
            first = first_projection(values, rank + defaults.SPARE)
        except NotFinite:
            return None
        if is_traced(values) or is_ordinary(first.scale):
            return cls(first.scale, values, Subspaces(values, rank, first))
        return None

    def approximation(self, rank: int) -> Approximation:
        tensor = np.ascontiguousarray(in_memory(self.values), double(self.values.dtype))
        return Approximation(tensor / float(self.scale), None, (None,) * tensor.ndim)

    def noise(self, rank: int, fit: Fit) -> float | None:
        """From the residual at a multilinear rank of `rank`.

        Where the rank exceeds all lengths but one, that model is far looser than CP and leaves too
        little, so a rough CP fit of the core gives the residual instead.
        """
        with worker_threads(self.entries):
            return self._noise(self.hosvd(rank), rank, fit)

    def unfolding(self, axis: int, rank: int, fit: Fit) -> np.ndarray:
        return unfold(self.hosvd(rank).projection.sides[axis], axis)

    def explained_alone(self, factors: Factors, fit: Fit) -> float:
        rank = factors[0].shape[1]
        return 1 - (self.noise(rank, fit) or 0) ** 2 * self.residual_freedom(rank) / self.entries

    def squared_error(self, factors: Factors) -> Array:
        """From one pass over the blocks, with no copy of the whole."""
        factors = [factors[0] * self.scale, *factors[1:]]

        def kernel(block: Array, index: Index) -> list[Array]:
            xp = namespace(block)
            residual = expand([xp.asarray(factor[rows]) for factor, rows in zip(factors, index)])
            residual -= block
            return [xp.vdot(residual, residual).real]

        return reduce_blocks(self.values, kernel, [()])[0] / self.scale**2

    def project(self, bases: Bases) -> Projection:
        return one_pass(self.values, bases, self.scale)

    def hosvd(self, rank: int, size: int | None = None) -> Hosvd:
        """What was found for a higher rank serves a lower one too."""
        known, spanned = self.known, rank + defaults.SPARE
        if known is not None and rank <= known.rank and (size or 0) <= spanned:
            return known.hosvd()
        first = first_projection(self.values, max(size or 0, spanned), self.scale)
        return iterate(self.values, first, rank)

    def _noise(self, hosvd: Hosvd, rank: int, fit: Fit) -> float | None:
        (own, gain), shape = hosvd, self.shape
        lengths = sorted(length for length in shape if length > 1)
        if len(lengths) > 2 and lengths[-2] < rank < math.prod(lengths[:-1]):
            core = Dense(np.float64(1), own.core)
            error, fitted = own.lost - gain + core.error(fit(core, rank)), parameters(shape, rank)
        else:
            ranks = [min(rank, length) for length in shape]
            ranks = [min(r, math.prod(ranks) // r) for r in ranks]
            bases = [leading([unfold(own.core, axis)], r)[0] for axis, r in enumerate(ranks)]
            fitted = math.prod(ranks) + sum(r * (length - r) for r, length in zip(ranks, shape))
            error = 1 - gain - squared(project(own.core, bases)).sum()
        return noise_share(float(error), self.entries, self.entries - fitted)

    def _array(self, factors: Factors) -> Array:
        values = self.values
        ready = isinstance(values, np.ndarray | jax.Array) and values.dtype == factors[0].dtype
        return values if ready else namespace(values, *factors).asarray(self.loaded().values)


@dataclasses.dataclass
class Subspaces:
    """The first pass over some values, and the further ones once they are needed."""

    values: Values
    rank: int
    found: Projection | Hosvd

    def hosvd(self) -> Hosvd:
        if isinstance(self.found, Hosvd):
            return self.found
        found = iterate(self.values, self.found, self.rank)
        if not is_traced(found):
            self.found = found
        return found
