"""Data sets in which each sample counts as often as a bootstrap has drawn it."""

from collections.abc import Callable, Sequence
from typing import Self

import numpy as np

from jaxcpd.forms.base import Factors, Form
from jaxcpd.forms.robust import Robust
from jaxcpd.linalg.arrays import Array
from jaxcpd.linalg.node import changed, recast, static
from jaxcpd.linalg.products import Memo, times_gram
from jaxcpd.linalg.solves import Quadratic


class Resampled(Form):
    """The squared error of each index of an `axis`, times its frequency.

    The frequencies scale the rows of that axis's factor, so one product with the data serves a
    whole batch of draws. Each index's `energy` completes its square.
    """

    form: Form
    axis: int = static()
    frequencies: Array
    energy: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.form.shape

    @property
    def closed_form(self) -> bool:  # type: ignore[override]
        return self.form.closed_form

    @property
    def numpy_slowdown(self) -> int:  # type: ignore[override]
        return self.form.numpy_slowdown

    @property
    def cancels(self) -> bool:
        return True

    def error(self, factors: Factors) -> Array:
        each = self.energy + _by_index(self.form, factors, self.axis)
        return (each * self.frequencies).sum(axis=-1)

    def quadratic(self, factors: Factors, axis: int, memo: Memo) -> Quadratic:
        if axis == self.axis:
            own, column = self.form.quadratic(factors, axis, memo), self.frequencies[..., None]
            grams = own.gram if own.by_row else own.gram[..., None, :, :]
            return Quadratic(grams * column[..., None], own.target * column)
        return Quadratic(
            self.form.grams(self._scaled(factors, _times_root, memo), axis, memo),
            self.form.target(self._scaled(factors, _times, memo), axis, memo),
        )

    def curvature(self, factors: Factors) -> Callable[[Factors], Factors]:
        def scaled(matrices: Factors) -> Factors:
            return self._scaled(matrices, _times_root, Memo())

        apply = self.form.curvature(scaled(factors))
        return lambda changes: scaled(apply(scaled(changes)))

    def work(self, rank: int) -> int:
        return self.form.work(rank)

    def resampled(self, frequencies: Array) -> Self:
        return changed(self, frequencies=self.frequencies * frequencies)

    def observed(self, axis: int) -> np.ndarray | None:
        return self.form.observed(axis)

    def _scaled(self, factors: Factors, times: Callable[..., Array], memo: Memo) -> Factors:
        own = memo(times, factors[self.axis], self.frequencies)
        return [own if k == self.axis else factor for k, factor in enumerate(factors)]


class ResampledRobust(Robust):
    """Frequencies multiply each entry's loss. Unlike `weights`, they leave its sigma alone."""

    axis: int = static(default=0)
    frequencies: Array | None = None

    def weighted(self, array: Array) -> Array:
        assert self.frequencies is not None
        lengths = tuple(n if k == self.axis else 1 for k, n in enumerate(self.shape))
        own = self.frequencies.reshape(self.frequencies.shape[:-1] + lengths)
        return super().weighted(array) * own

    def resampled(self, frequencies: Array) -> Self:
        return changed(self, frequencies=self.frequencies * frequencies)

    def padded(self, shape: Sequence[int], stored_shape: Sequence[int]) -> Form | None:
        return None


def for_draws(name: str, form: Form, axis: int, factors: Factors) -> Form:
    """A loaded form that can be `resampled` along an axis, and has the same error at `factors`."""
    ones = np.ones(form.shape[axis])
    if form.is_quadratic:
        # Constants do not move an optimum, so each index is given an even share of the error.
        energy = form.error(factors) / len(ones) - _by_index(form, factors, axis)
        return Resampled(form.scale, form, axis, ones, np.asarray(energy))
    if not isinstance(form, Robust) or not form.loss.entrywise:
        raise ValueError(f"The loss of {name!r} needs the whole array, so cannot be resampled.")
    return changed(recast(form, ResampledRobust), axis=axis, frequencies=ones)


def _by_index(form: Form, factors: Factors, axis: int) -> Array:
    """Each index's squared error, less its squared norm."""
    (grams, target), rows = form.quadratic(factors, axis, Memo()), factors[axis]
    return (rows.conj() * (times_gram(rows, grams) - 2 * target)).real.sum(axis=-1)


def _times(factor: Array, frequencies: Array) -> Array:
    return factor * frequencies[..., None]


def _times_root(factor: Array, frequencies: Array) -> Array:
    return factor * frequencies[..., None] ** 0.5
