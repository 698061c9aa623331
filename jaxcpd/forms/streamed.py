"""A large array with gaps, entry weights or a loss, kept where the user has it."""

import dataclasses
import math
from collections.abc import Sequence

import jax
import numpy as np

from jaxcpd import defaults
from jaxcpd.data.checks import fits_in_memory
from jaxcpd.data.entries import Entries
from jaxcpd.data.levels import Levels
from jaxcpd.data.stored import Values, in_memory
from jaxcpd.data.threads import worker_threads
from jaxcpd.data.working import working
from jaxcpd.forms.base import Factors, Fit, Form, Source, like_unfolding, noise_share
from jaxcpd.forms.cross import Cross, Sample, cross_fit
from jaxcpd.forms.entrywise import Entrywise
from jaxcpd.forms.linearised import Linearised
from jaxcpd.forms.margins import Margins
from jaxcpd.forms.masked import Masked, masked_work
from jaxcpd.forms.robust import Robust, share_of_deviance
from jaxcpd.forms.sparse import SparseTensor
from jaxcpd.linalg.arrays import Array, Scalar, is_traced, on_host, squared, unit
from jaxcpd.linalg.node import changed, declares, host
from jaxcpd.linalg.products import Memo, gram, unfold
from jaxcpd.linalg.solves import Quadratic
from jaxcpd.linalg.subspaces import leading, orthonormal


@dataclasses.dataclass
class Known:
    """What passes have found so far: by rank a first model, and the squared error about it."""

    sums: Margins
    crosses: dict[int, Cross] = dataclasses.field(default_factory=dict)
    firsts: dict[int, Linearised] = dataclasses.field(default_factory=dict)
    samples: dict[int, Sample] = dataclasses.field(default_factory=dict)
    loaded: Masked | None = None


class Streamed(Form):
    """A fit makes passes over it, and solves on surrogates. JAX only ever sees it loaded."""

    source: Source = host()
    known: Known = host()
    sigma: Scalar = 1.0

    @classmethod
    def of(cls, source: Source) -> Form:
        """Data that is mostly missing becomes sparse. Small data is loaded at once.

        So is middling data that is far from its model, where surrogates can miss the best optimum.
        """
        form = cls.over(source)
        size, density = math.prod(form.shape), form.known.sums.density
        if size > defaults.SMALL_SPARSE and density < defaults.MOSTLY_MISSING and source.is_plain:
            listed = source._replace(values=Entries.observed_in(form.source.values))
            return SparseTensor.of(listed) or form
        if size <= defaults.SMALL_MASKED or (
            size <= defaults.MIDDLING_MASKED
            and (density < defaults.MOSTLY_MISSING or form._is_far_from_model(source.rank))
        ):
            return form.loaded()
        return form

    @classmethod
    def over(cls, source: Source) -> "Streamed":
        weighted = source.levels is not None
        values, loss = working(source.name, source.as_dense(), source.loss, weighted)
        source = source._replace(values=values, loss=loss)
        sums = Margins.of(source)
        return cls(sums.norm, source, Known(sums))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.source.values.shape)

    @property
    def closed_form(self) -> bool:  # type: ignore[override]
        return self.source.loss is None or declares(self.source.loss, "closed_form")

    @property
    def is_quadratic(self) -> bool:  # type: ignore[override]
        return self.source.loss is None

    @property
    def majorises(self) -> bool:  # type: ignore[override]
        return self.source.loss is None or self.source.loss.majorises

    @property
    def numpy_slowdown(self) -> int:  # type: ignore[override]
        return (Masked if self.is_quadratic else Robust).numpy_slowdown

    @property
    def resistant(self) -> bool:
        return self.source.loss is not None and self.source.loss.resistant

    @property
    def nonnegative(self) -> bool:
        return self.source.loss is not None and self.source.loss.nonnegative

    def error(self, factors: Factors) -> Array:
        return self.loaded().error(factors)

    def quadratic(self, factors: Factors, axis: int, memo: Memo) -> Quadratic:
        return self.loaded().quadratic(factors, axis, memo)

    def work(self, rank: int) -> int:
        return masked_work(self.shape, rank)

    def at_noise(self, sigma: Scalar) -> "Streamed":
        return changed(self, sigma=sigma)

    def loaded(self) -> Masked:
        name, values, _, _, loss, levels, _ = self.source
        if (form := self.known.loaded) is None:
            what = f"Data set {name!r}, held in memory with its gaps,"
            remedy = "Leave compression at its default, or fit a part of it."
            fits_in_memory(defaults.MASKED_BYTES * math.prod(self.shape), what, remedy)
            with jax.ensure_compile_time_eval():
                # Rough fits step on the host, where each operation on a device array would be slow.
                form = Masked.holding(*on_host((in_memory(values), levels)))
            form = form if loss is None else Robust.over(form, loss, self.known.sums.mean)
            self.known.loaded = form
        return form.at_noise(self.sigma)

    in_memory = loaded

    def with_values(self, name: str, values: Values) -> Form:
        if is_traced(values):
            return self.loaded().with_values(name, values)
        source = self.source._replace(values=values)
        if source.levels is not None:
            Levels.of(name, source.as_dense(), source.levels.sigmas)
        return self.over(source)

    def with_sigma(self, name: str, sigma: Scalar) -> tuple[Form, Scalar]:
        if self.source.levels is None and not np.ndim(sigma):
            return self, sigma
        return self.loaded().with_sigma(name, sigma)

    def observed(self, axis: int) -> np.ndarray:
        return self.known.sums.counts[axis]

    def slope(self, factors: Factors, axis: int) -> Array:
        return self._entrywise.slope(self.source.values, factors, axis)

    def information(self, factors: Factors) -> list[Array]:
        """Unless some row has few of its entries, the counts tell enough without a pass."""
        counts, weight = self.known.sums.counts, self.typical_weight()
        thinnest = min(own[own > 0].min() / own.max() for own in counts)
        if thinnest < defaults.THIN_ROW or not self.closed_form:
            return self._entrywise.row_grams(self.source.values, factors)
        scaled = [f * (own[:, None] / self.entries) ** 0.5 for f, own in zip(factors, counts)]
        return [weight * own[:, None, None] * gram(scaled, k) for k, own in enumerate(counts)]

    def typical_weight(self) -> float:
        loss, mean = self.source.loss, np.abs(self.known.sums.mean)
        return loss.typical_weight(mean, self.sigma) if loss and self.closed_form else 1.0

    def noise(self, rank: int, fit: Fit) -> float | None:
        """From a first surrogate; among outliers, from the first model; for counts, a sample."""
        if (freedom := self.residual_freedom(rank)) < defaults.LEAST_FREEDOM:
            return None
        with worker_threads():
            if self._has_link:
                sample = self._sample(rank).form
                return self._of_whole(sample, sample.noise(rank, fit))
            if self.resistant:
                factors, _, deviation, _ = self._cross(rank)
                return noise_share(deviation**2 * freedom, self.entries, freedom, factors)
            first = self._plain(rank)
            surrogate = first.surrogate(self.scale)
            error = surrogate.squared_error(fit(surrogate, rank, start=first.factors))
        return noise_share(float(error), self.entries, freedom)

    def noise_at(self, factors: Factors, error: float) -> float | None:
        if not self._has_link:
            return super().noise_at(factors, error)
        sample = self._sample(factors[0].shape[1])
        own = sample.form.at_noise(self.sigma)
        return self._of_whole(own, own.noise_at(sample.lowered(factors, self.scale), error))

    @property
    def limit(self) -> float:
        return self.source.loss.limit() / float(self.scale) if self.source.loss else np.inf

    def explained(self, factors: Factors, error: float) -> float:
        loss, mean = self.source.loss, self.known.sums.mean
        return 1 - error if loss is None else share_of_deviance(self, loss, mean, factors, error)

    def explained_alone(self, factors: Factors, fit: Fit) -> float:
        rank = factors[0].shape[1]
        if self.source.loss is None or not self.source.loss.deviance:
            return 1 - self._plain(rank).error if self.source.is_plain else -np.inf
        if not self._has_link:
            return -np.inf
        sample = self._sample(rank)
        return sample.form.at_noise(self.sigma).explained_alone(
            sample.lowered(factors, self.scale), fit
        )

    def unfolding(self, axis: int, rank: int, fit: Fit) -> np.ndarray:
        first = self.first(rank) if self.resistant else self._plain(rank)
        return like_unfolding(fit(first.surrogate(self.scale), rank, start=first.factors), axis)

    def squared_error(self, factors: Factors) -> Array:
        return self.errors([factors])[0, 0]

    def errors(self, models: Sequence[Factors]) -> np.ndarray:
        """From one pass, however many they are."""
        return self._entrywise.errors(self.source.values, models)

    def first(self, rank: int) -> Linearised:
        """The loss about a model of this data set alone, for starts to run on.

        That model knows no constraints. Where the loss needs some, squared error stands in.
        """
        if (loss := self.source.loss) is None:
            return self._plain(rank)
        if loss.nonnegative:
            return self._plain(rank).times(self.typical_weight())
        own = self.linearised(*self._cross(rank)[:2])
        return own if own.is_finite else self._plain(rank)

    def linearised(
        self, factors: Factors, spare: Sequence[np.ndarray], earlier: Linearised | None = None
    ) -> Linearised:
        """The loss about a model, from one pass. The bases span its factors and `spare` columns.

        It has bases and roots where an `earlier` one had them.
        """
        axes = earlier.directions if earlier else range(len(factors))
        directions = {k: orthonormal(unit(factors[k]), spare[k]) for k in axes}
        scaled = list(earlier.roots) if earlier else []
        return self._entrywise.linearised(self.source.values, factors, directions, scaled)

    def slice_axis(self, factors: Factors) -> int | None:
        """The best axis for a `SliceSurrogate`, if any would make one small enough."""
        cut = max(defaults.WORTH_COMPRESSING, math.prod(self.shape) / defaults.WORTH_HOLDING)
        axes = [k for k, length in enumerate(self.shape) if length >= 2 * factors[0].shape[1] * cut]
        if len(axes) < 2:
            return next(iter(axes), None)
        return self._entrywise.evenest_axis(self.source.values, factors, axes)

    def _is_far_from_model(self, rank: int) -> bool:
        """An unfolding with zeros in its gaps may show that without a fit.

        Its leading directions hold at least the share that a model explains, times the density.
        """
        if self.source.is_plain:
            tensor = self.loaded().approximation(rank).tensor
            most = squared(leading([unfold(tensor, int(np.argmax(self.shape)))], rank)[1]).sum()
            if 1 - most / self.known.sums.density > (2 * defaults.FAR_FROM_MODEL) ** 2:
                return True
        return self._cross(rank).deviation * self.entries**0.5 > defaults.FAR_FROM_MODEL

    def _cross(self, rank: int) -> Cross:
        if rank not in self.known.crosses:
            self.known.crosses[rank] = cross_fit(self.source, self.known.sums, rank)
        return self.known.crosses[rank]

    def _sample(self, rank: int) -> Sample:
        if rank not in self.known.samples:
            self.known.samples[rank] = Sample.of(self.source, self.known.sums, rank)
        return self.known.samples[rank]

    def _of_whole(self, sample: Form, share: float | None) -> float | None:
        """A sample's sigma over its root mean square, as one over that of all the data."""
        return (
            share
            and share * float(sample.scale / self.scale) * (self.entries / sample.entries) ** 0.5
        )

    @property
    def _has_link(self) -> bool:
        return self.source.loss is not None and self.source.loss.has_link

    def _plain(self, rank: int) -> Linearised:
        """Squared error about the first model."""
        if rank not in self.known.firsts:
            plain = changed(self, source=self.source._replace(loss=None))
            self.known.firsts[rank] = plain.linearised(*self._cross(rank)[:2])
        return self.known.firsts[rank]

    @property
    def _entrywise(self) -> Entrywise:
        source = self.source
        return Entrywise(self.scale, source.loss, source.levels, self.sigma, self.known.sums.mean)
