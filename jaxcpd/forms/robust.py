"""An array in memory, with or without gaps, under a loss other than squared error."""

import functools
from collections.abc import Callable, Sequence
from typing import ClassVar

import jax
import numpy as np

from jaxcpd import defaults
from jaxcpd.data.likelihoods import Counts
from jaxcpd.data.losses import Expansion, Loss
from jaxcpd.data.stored import Values, in_memory
from jaxcpd.forms.base import (
    Approximation,
    Factors,
    Fit,
    Form,
    conjugates,
    noise_share,
    pulled_back,
)
from jaxcpd.forms.margins import mean_parts
from jaxcpd.forms.masked import Masked, as_form
from jaxcpd.forms.outliers import ResistantFit, ceiling, clipped, resistant_fit, winsorised, within
from jaxcpd.linalg.arrays import Array, Scalar, along, is_traced, namespace, only
from jaxcpd.linalg.cp import expand
from jaxcpd.linalg.node import changed, declares
from jaxcpd.linalg.products import Memo, mttkrp, row_grams, times_gram
from jaxcpd.linalg.programs import compiled
from jaxcpd.linalg.solves import Quadratic


class Robust(Masked):
    """Near given factors the loss is weighted squared error, with the loss's own gradient.

    The loss never sees a gap: data and model are both `filler` there, a value like the others.
    """

    loss: Loss
    filler: Array
    sigma: Scalar = 1.0

    is_quadratic: ClassVar[bool] = False
    numpy_slowdown: ClassVar[int] = defaults.ROBUST_SLOWDOWN

    @classmethod
    def over(cls, masked: Masked, loss: Loss, filler: Scalar) -> "Robust":
        return cls(masked.scale, masked.values, masked.mask, masked.weights, loss, np.array(filler))

    @property
    def closed_form(self) -> bool:  # type: ignore[override]
        return declares(self.loss, "closed_form")

    @property
    def majorises(self) -> bool:  # type: ignore[override]
        return self.loss.majorises

    @property
    def resistant(self) -> bool:
        return self.loss.resistant

    @property
    def nonnegative(self) -> bool:
        return self.loss.nonnegative

    @property
    def noise_level(self) -> Scalar:
        return self.sigma

    def at_noise(self, sigma: Scalar) -> "Robust":
        return changed(self, sigma=sigma)

    def error(self, factors: Factors) -> Array:
        arguments = self._arguments(factors)
        return self._total(self.loss(*arguments), arguments[0], len(factors))

    def errors(self, models: Sequence[Factors]) -> np.ndarray:
        error = self.error if self.closed_form else lambda own: compiled(Robust.error, self, own)
        return np.array([(self.squared_error(own), error(own)) for own in models])

    def expansion(self, factors: Factors) -> Expansion:
        """The error, and each entry's descent and weight."""
        arguments = self._arguments(factors)
        losses, descent, weights = self.loss.expansion(*arguments)
        error = self._total(losses, arguments[0], len(factors))
        return Expansion(error, self._counted(descent), self._counted(weights))

    def quadratic(self, factors: Factors, axis: int, memo: Memo) -> Quadratic:
        _, slopes, weights = self.expansion(factors)
        grams = row_grams(weights, factors, axis)
        descent = mttkrp(slopes, conjugates(factors, memo), axis)
        return Quadratic(
            grams, descent / along(self.scale, descent) + times_gram(factors[axis], grams)
        )

    grams, target = Form.grams, Form.target

    def descent(self, factors: Factors) -> Factors:
        slopes = self._counted(self.loss.descent(*self._arguments(factors)))
        return pulled_back(slopes / along(self.scale, slopes), factors)

    def entry_weights(self, factors: Factors) -> Array:
        return self._counted(self.loss.weights(*self._arguments(factors)))

    def padded(self, shape: Sequence[int], stored_shape: Sequence[int]) -> Form | None:
        pads = self.closed_form and self.loss.offset is None
        return super().padded(shape, stored_shape) if pads else None

    def with_entries(self, name: str, taken: Callable[[Array], Array]) -> "Robust":
        with jax.ensure_compile_time_eval():
            if not self.loss.entrywise:
                raise ValueError(
                    f"The loss of {name!r} needs the whole array, so cannot be sampled."
                )
        return changed(super().with_entries(name, taken), loss=self.loss.with_offset(taken))

    def with_values(self, name: str, values: Values) -> "Robust":
        values = in_memory(values)
        if not is_traced(values):
            self.loss.check(name, values)
        new = super().with_values(name, self.loss.working(values))
        total, count = mean_parts(new.values, new.mask, self.loss)
        return changed(new, filler=total / count)

    def approximation(self, rank: int) -> Approximation:
        """Extreme entries are cut down, so that none can claim a component of a start."""
        plain = super().approximation(rank)
        return clipped(plain) if self.resistant else plain

    def noise(self, rank: int, fit: Fit) -> float | None:
        if (freedom := self.residual_freedom(rank)) < defaults.LEAST_FREEDOM:
            return None
        if self.resistant:
            factors, deviation = self.resistant_fit(rank, fit)
            return noise_share(deviation**2 * self.entries, self.entries, freedom, factors)
        if not self.loss.has_link:
            return self._plain.noise(rank, fit)
        if not self.values.any():
            return None
        factors = fit(self._plain, rank)
        factors = [abs(f) + defaults.LIFTED_START * abs(f).mean(axis=0) for f in factors]
        form = self
        for sweeps in defaults.DISPERSION_SWEEPS:
            factors = fit(form, rank, start=factors, sweeps=sweeps)
            form = self.at_noise(self._sigma_at(factors, freedom / self.entries))
        return float(form.sigma * self.entries**0.5 / self.scale)

    def noise_at(self, factors: Factors, error: float) -> float | None:
        share = self.residual_freedom(factors[0].shape[1]) / self.entries
        told = self.loss.has_link and share > 0
        return (
            float(self._sigma_at(factors, share) * self.entries**0.5 / self.scale) if told else None
        )

    def _sigma_at(self, factors: Factors, share: float) -> float:
        assert isinstance(self.loss, Counts)
        (observed, modelled, _), mask = self._arguments(factors), np.asarray(self.mask)
        loss = self.loss.with_offset(lambda offset: np.broadcast_to(offset, mask.shape)[mask])
        return loss.noise(observed[mask], modelled[mask], share)

    def typical_weight(self) -> float:
        return self.loss.typical_weight(abs(self.filler), self.sigma) if self.closed_form else 1.0

    @property
    def limit(self) -> float:
        return self.loss.limit() / float(self.scale)

    def explained(self, factors: Factors, error: float) -> float:
        return share_of_deviance(self, self.loss, self.filler, factors, error)

    def explained_alone(self, factors: Factors, fit: Fit) -> float:
        """A user's loss would have to be compiled."""
        return super().explained_alone(factors, fit) if self.closed_form else -np.inf

    def deviances(self, factors: Factors) -> Array:
        """Each entry's part of the error, in the data's units. A loss may give only a sum."""
        arguments = self._arguments(factors)
        losses = self.loss(*arguments)
        return self._counted(losses) if losses.ndim else arguments[0] * np.nan

    def cleaned(self, rank: int, fit: Fit) -> Form:
        if not self.resistant:
            return self
        return as_form(winsorised(Masked.approximation(self, rank), self.resistant_fit(rank, fit)))

    def outlying_error(self, factors: Factors) -> float:
        observed, modelled, sigma = self._arguments(factors)
        cut = modelled + within(observed - modelled, self._ceiling)
        losses = self.loss(observed, modelled, sigma) - self.loss(cut, modelled, sigma)
        return float(self._total(losses, observed, len(factors)))

    def resistant_fit(self, rank: int, fit: Fit) -> ResistantFit:
        if rank not in self._fits:
            self._fits[rank] = resistant_fit(Masked.approximation(self, rank), rank, fit)
        return self._fits[rank]

    def unfolding(self, axis: int, rank: int, fit: Fit) -> np.ndarray:
        return (self.cleaned(rank, fit) if self.resistant else self._plain).unfolding(
            axis, rank, fit
        )

    def _arguments(self, factors: Factors) -> tuple[Array, Array, Scalar]:
        """Data, model and sigma, in the data's units."""
        xp = namespace(self.values, *factors)
        model = expand([factors[0] * along(self.scale, factors[0]), *factors[1:]])
        values, sigma = xp.asarray(self.values, model.dtype), along(self.sigma, model)
        if self.weights is not None:
            sigma = sigma / xp.where(self.weights > 0, self.weights, 1) ** 0.5
        if self._complete:
            return values, model, sigma
        fillers = ~self.mask * xp.asarray(self.filler, model.dtype)
        return values + fillers, only(model, self.mask) + fillers, sigma

    def _total(self, losses: Array, observed: Array, order: int) -> Array:
        """A loss that gives only its sum has counted the gaps, which are taken off again."""
        if losses.ndim:
            return self._counted(losses).sum(tuple(range(-order, 0))) / self.scale**2
        xp = namespace(losses)
        fillers = xp.full_like(observed, self.filler)
        idle = self.loss(fillers, fillers, self.sigma) * (1 - self.mask.mean(dtype=losses.dtype))
        return (losses - xp.where(self.mask.all(), 0, idle)) / self.scale**2

    def _counted(self, array: Array) -> Array:
        return self.weighted(array if self._complete else only(array, self.mask))

    @functools.cached_property
    def _complete(self) -> bool:
        return type(self.mask) is np.ndarray and bool(self.mask.all())

    @functools.cached_property
    def _plain(self) -> Form:
        return as_form(self.approximation(0))

    @functools.cached_property
    def _ceiling(self) -> float:
        return ceiling(np.asarray(self.values))

    @functools.cached_property
    def _fits(self) -> dict[int, ResistantFit]:
        return {}


def share_of_deviance(form: Form, loss: Loss, mean: Array, factors: Factors, error: float) -> float:
    """One less a model's loss over a constant's. Where that is no share, squared error serves."""
    if not loss.deviance:
        return 1 - error
    null = [np.ones((length, 1)) for length in form.shape]
    null[0] *= loss.constant(mean) / form.scale
    own, most = form.errors([factors, null])[:, 1]
    if loss.has_link and most * form.scale**2 < defaults.TIE * form.entries:
        return 0.0  # The data is constant, and leaves nothing to explain.
    share = own / most if 0 < most < np.inf else np.nan
    return float(1 - max(share, 0)) if share > -defaults.TIE else 1 - error
