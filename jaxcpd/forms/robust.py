"""An array, with or without gaps, under a loss other than squared error."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from jaxcpd import defaults
from jaxcpd.data.entries import Entries
from jaxcpd.data.losses import Loss
from jaxcpd.data.stored import Values
from jaxcpd.forms.base import (
    Approximation,
    Factors,
    Fit,
    Form,
    conjugates,
    noise_share,
    pulled_back,
)
from jaxcpd.forms.faults import has_gaps, is_ordinary
from jaxcpd.forms.masked import Masked, as_form
from jaxcpd.linalg.arrays import Array, Scalar, along, namespace
from jaxcpd.linalg.cp import expand
from jaxcpd.linalg.node import changed, declares
from jaxcpd.linalg.products import Memo, mttkrp, row_grams, times_gram
from jaxcpd.linalg.solves import Quadratic


class Robust(Masked):
    """Near given factors the loss is weighted squared error, with the loss's own gradient."""

    loss: Loss
    sigma: Scalar = 1.0

    is_quadratic: ClassVar[bool] = False
    numpy_slowdown: ClassVar[int] = defaults.ROBUST_SLOWDOWN

    @property
    def closed_form(self) -> bool:  # type: ignore[override]
        return declares(self.loss, "closed_form")

    def at_noise(self, sigma: Scalar) -> "Robust":
        return changed(self, sigma=sigma)

    def error(self, factors: Factors) -> Array:
        xp, (observed, modelled) = namespace(self.values, *factors), self._entries(factors)
        losses, axes = self.loss(observed, modelled, self.sigma), tuple(range(-len(factors), 0))
        if losses.ndim:
            return xp.where(self.mask, losses, 0).sum(axes) / self.scale**2
        fillers = xp.full_like(observed, self._filler(observed.dtype))
        idle = self.loss(fillers, fillers, self.sigma) * (1 - self.mask.mean(dtype=losses.dtype))
        return (losses - xp.where(self.mask.all(), 0, idle)) / self.scale**2

    def quadratic(self, factors: Factors, axis: int, memo: Memo) -> Quadratic:
        xp, entries = namespace(self.values, *factors), self._entries(factors)
        weights = xp.where(self.mask, self.loss.weights(*entries, self.sigma), 0)
        slopes = xp.where(self.mask, self.loss.descent(*entries, self.sigma), 0)
        grams, descent = (
            row_grams(weights, factors, axis),
            mttkrp(slopes, conjugates(factors, memo), axis),
        )
        return Quadratic(
            grams, descent / along(self.scale, descent) + times_gram(factors[axis], grams)
        )

    def descent(self, factors: Factors) -> Factors:
        slopes = self.loss.descent(*self._entries(factors), self.sigma)
        slopes = namespace(slopes, self.mask).where(self.mask, slopes, 0)
        return pulled_back(slopes / along(self.scale, slopes), factors)

    def entry_weights(self, factors: Factors) -> Array:
        weights = self.loss.weights(*self._entries(factors), self.sigma)
        return namespace(weights, self.mask).where(self.mask, weights, 0)

    def padded(self, shape: Sequence[int], stored_shape: Sequence[int]) -> Form | None:
        return super().padded(shape, stored_shape) if self.closed_form else None

    @classmethod
    def of(cls, name: str, values: Values, loss: Loss | None, rank: int) -> Form | None:
        if loss is None:
            return None
        values = np.asarray(values) if isinstance(values, Entries) else values
        masked = Masked.of(name, values, None, rank)
        assert isinstance(masked, Masked)
        if not is_ordinary(masked.scale):
            has_gaps(name, values)
        bound = loss.bind(name, np.asarray(masked.values))
        return cls(masked.scale, masked.values, masked.mask, bound)

    def approximation(self, rank: int) -> Approximation:
        """Extreme entries are cut down, so that none can claim a component of a start."""
        plain = super().approximation(rank)
        if not self.loss.resistant:
            return plain
        sizes = np.abs(plain.tensor)
        limit = defaults.OUTLIER * np.quantile(sizes[sizes > 0], defaults.LARGE_QUANTILE)
        return plain._replace(tensor=plain.tensor / np.maximum(sizes / limit, 1))

    def noise(self, rank: int, fit: Fit) -> float | None:
        """Under a resistant loss, from the median error of a fit that drops outliers."""
        plain = self.approximation(rank)
        if not self.loss.resistant:
            return as_form(plain).noise(rank, fit)
        if (freedom := self.residual_freedom(rank)) < defaults.LEAST_FREEDOM:
            return None
        tensor, mask = plain.tensor, np.asarray(self.mask)
        # Where most entries are missing, one rough fit often fails.
        factors = fit(as_form(plain), rank, careful=2 * self.entries < mask.size)
        # Exact zeros are mostly structure or clipping. Many of them would pull the median to 0.
        measured = mask & (tensor != 0)
        # The deviation of a Gaussian over its median absolute value.
        per_median = 1.201 if np.iscomplexobj(tensor) else 1.483
        for rounds_left in range(defaults.TRIMMING_ROUNDS, -1, -1):
            errors = np.abs(tensor - expand(factors))
            deviation = per_median * np.median(errors[measured])
            if rounds_left:
                kept = mask & (errors <= defaults.OUTLIER * deviation)
                factors = fit(Masked(np.float64(1), tensor * kept, kept), rank, start=factors)
        return noise_share(deviation**2 * self.entries, self.entries, freedom)

    def unfolding(self, axis: int, rank: int, fit: Fit) -> np.ndarray:
        return as_form(self.approximation(rank)).unfolding(axis, rank, fit)

    def _entries(self, factors: Factors) -> tuple[Array, Array]:
        """Data and model in the data's units. Both get one harmless value where data is missing."""
        xp = namespace(self.values, *factors)
        model = expand([factors[0] * along(self.scale, factors[0]), *factors[1:]])
        values, filler = xp.asarray(self.values, model.dtype), self._filler(model.dtype)
        return xp.where(self.mask, values, filler), xp.where(self.mask, model, filler)

    def _filler(self, dtype: np.dtype) -> Array:
        return (self.values.sum() / self.mask.sum()).astype(dtype)
