"""A sparse array, at a cost that follows the number of its listed entries."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from jaxcpd.algebra.arrays import Array, add_rows, namespace, squared, unit
from jaxcpd.algebra.node import static
from jaxcpd.algebra.products import gram, times_gram
from jaxcpd.algebra.solo import fading
from jaxcpd.algebra.solves import Quadratic
from jaxcpd.algebra.trees import linearise
from jaxcpd.data.entries import Entries
from jaxcpd.data.forms.base import Form, Outline


class Listed(Form):
    """Squared error over the listed entries and, unless they are `missing`, the zeros between."""

    indices: Array
    values: Array
    lengths: tuple[int, ...] = static()
    missing: bool = static()

    @classmethod
    def of(cls, entries: Entries) -> "Listed":
        scale = np.linalg.norm(entries.values)
        return cls(scale, entries.indices, entries.values / scale, entries.shape, entries.missing)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.lengths

    @property
    def cancels(self) -> bool:
        return not self.missing

    def error(self, factors: Sequence[Array]) -> Array:
        model = self._model(factors)
        error = squared(model - self.values).sum()
        return error if self.missing else error + gram(factors).real.sum() - squared(model).sum()

    def quadratic(self, factors: Sequence[Array], axis: int) -> Quadratic:
        pulls = self.values[:, None] * self._rows(factors, axis).conj()
        return Quadratic(
            self.gram(factors, axis), add_rows(pulls, self.indices[axis], self.lengths[axis])
        )

    def gram(self, factors: Sequence[Array], axis: int) -> Array:
        if not self.missing:
            return gram(factors, skip=axis)
        rows = self._rows(factors, axis)
        return add_rows(
            rows[:, :, None] * rows.conj()[:, None], self.indices[axis], self.lengths[axis]
        )

    def curvature(self, factors: Sequence[Array]) -> Callable[[list[Array]], list[Array]]:
        if not self.missing:
            return super().curvature(factors)
        _, push, pull = linearise(self._model, list(factors))
        return lambda changes: pull(push(changes))

    def work(self, rank: int) -> int:
        return 10 * len(self.values) * rank * (rank if self.missing else 1)

    def observed(self, axis: int) -> np.ndarray | None:
        return (
            np.bincount(self.indices[axis], minlength=self.lengths[axis]) if self.missing else None
        )

    def outline(self, rank: int) -> Outline:
        """The data in its leading subspaces, with gaps counted as zeros."""
        entries = Entries(np.asarray(self.indices), np.asarray(self.values), self.lengths, False)
        size = rank + 4
        bases = tuple(
            entries.leading(k, size) if n > size else None for k, n in enumerate(self.lengths)
        )
        core = entries.project([None if basis is None else basis.conj() for basis in bases])
        share = len(self.values) / math.prod(self.lengths) if self.missing else 1
        return Outline(core / share, None, bases)

    def rough_fit(self, start: Sequence[np.ndarray], sweeps: int) -> list[np.ndarray]:
        """ALS on the host, with a ridge that fades so that rows with few entries stay in hand."""
        factors = list(start)
        for sweep in range(sweeps):
            for axis in range(len(factors)):
                factors = [unit(factor) for factor in factors]
                grams, target = self.quadratic(factors, axis)
                ridge = (self.missing * fading(sweep) + 1e-12) * np.abs(grams).max(
                    axis=(-2, -1)
                ).mean()
                factors[axis] = times_gram(
                    target, np.linalg.inv(grams + ridge * np.eye(target.shape[1]))
                )
        return factors

    def _rows(self, factors: Sequence[Array], skip: int | None = None) -> Array:
        xp = namespace(self.indices, *factors)
        return math.prod(xp.asarray(f)[self.indices[k]] for k, f in enumerate(factors) if k != skip)

    def _model(self, factors: Sequence[Array]) -> Array:
        return self._rows(factors).sum(axis=1)
