"""Scores for new samples under each data set's loss, by iteratively reweighted least squares."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxcpd import defaults
from jaxcpd.analysis.new_slices import NewSlices
from jaxcpd.analysis.residuals import entrywise
from jaxcpd.analysis.scores import Evidence, Scores, scores, with_rows
from jaxcpd.data.dataset import Data
from jaxcpd.data.stored import in_memory
from jaxcpd.forms.entrywise import Entrywise
from jaxcpd.linalg.arrays import Scalar, double, margins, squared
from jaxcpd.linalg.cp import CP, absorb, expand
from jaxcpd.results.losses import curvature
from jaxcpd.results.record import Record


class Observed(NamedTuple):
    """A new data set's working values, with its loss, and the axis of its samples."""

    name: str
    axis: int
    values: np.ndarray
    under: Entrywise

    @classmethod
    def of(cls, result: Record, name: str, data: Data, mode: str) -> "Observed":
        if data.modes.count(mode) != 1:
            raise ValueError(
                f"Data set {name!r} must have mode {mode!r} once, to score its indices."
            )
        values, under = entrywise(name, data, result.sigma[name])
        values = np.asarray(in_memory(values), double(values.dtype))
        if np.isinf(values).any():
            raise ValueError(f"Data set {name!r} has an infinite entry.")
        if under.loss is not None and not under.loss.entrywise:
            raise ValueError(f"New scores need a loss of {name!r} that goes entry by entry.")
        return cls(name, data.modes.index(mode), values, under)

    @property
    def is_curved(self) -> bool:
        return self.under.loss is not None

    def by_least_squares(self, result: Record) -> Evidence:
        levels, seen = self.under.levels, ~np.isnan(self.values)
        weights = curvature(result, self.name) * (levels.weights(seen) if levels else 1)
        return self._evidence(result, self.values, weights)

    def about(self, result: Record, rows: np.ndarray) -> Evidence:
        """The weighted squared error that has the loss's gradient at some scores."""
        factors = self._factors(result, rows)
        _, descent, weights = self.under.expansion(self.values, factors)
        values = expand(factors) + descent / np.where(weights > 0, weights, 1)
        return self._evidence(result, np.where(np.isnan(self.values), np.nan, values), weights)

    def losses(self, result: Record, rows: np.ndarray) -> np.ndarray:
        """Each sample's, in units of the loss."""
        each = self.under.each(self.values, self._factors(result, rows))
        if np.isnan(each).all():
            raise ValueError(f"New scores need the loss of each entry of {self.name!r}, not a sum.")
        return self._precision(result) * margins(each, each.shape)[self.axis].ravel()

    def columns(self, result: Record) -> list[int]:
        return list(result.columns[result.modes[self.name][self.axis]][self.name])

    def _factors(self, result: Record, rows: np.ndarray) -> list[np.ndarray]:
        (weights, factors), modes = result[self.name], result.modes[self.name]
        model = CP(weights, list(map(np.nan_to_num, factors)))
        return absorb(with_rows(model, modes, modes[self.axis], rows[:, self.columns(result)]))

    def _evidence(self, result: Record, values: np.ndarray, weights: Scalar) -> Evidence:
        return Evidence.of(result, self.name, self.axis, values, self._precision(result) * weights)

    def _precision(self, result: Record) -> float:
        return result.weight[self.name] / float(self.under.sigma) ** 2


def scored(
    result: Record, mode: str, observed: Sequence[Observed | NewSlices]
) -> tuple[Scores, list[Evidence]]:
    evidence = [own.by_least_squares(result) for own in observed]
    if len({len(own.shares) for own in evidence}) > 1:
        raise ValueError(f"The new data sets differ in the length of mode {mode!r}.")
    found = scores(result, mode, evidence)
    if not (curved := {k: own for k, own in enumerate(observed) if own.is_curved}):
        return found, evidence
    rows = np.nan_to_num(found.rows)
    if mode in result.nonnegative:
        usual = np.mean([np.nanmean(result.factor(own.name, mode)) for own in observed])
        rows = np.maximum(rows, defaults.LIFTED_START * usual)
    for _ in range(defaults.SCORING_STEPS):
        evidence = [
            curved[k].about(result, rows) if k in curved else e for k, e in enumerate(evidence)
        ]
        found = scores(result, mode, evidence)
        step = np.where(np.isnan(found.rows), 0, found.rows - rows)
        step *= _lengths(result, [(own, evidence[k]) for k, own in curved.items()], rows, step)
        rows = rows + step
        if (squared(step).sum(axis=1) <= defaults.SCORING_TOL**2 * squared(rows).sum(axis=1)).all():
            break
    return found._replace(rows=np.where(np.isnan(found.rows), np.nan, rows)), evidence


def _lengths(
    result: Record,
    parts: Sequence[tuple[Observed | NewSlices, Evidence]],
    rows: np.ndarray,
    step: np.ndarray,
) -> np.ndarray:
    """Halve each sample's step until the losses curve little more than their evidence does.

    It then lowers their sum with any prior, and with the data sets that have squared error.
    """
    before, slope, bend = np.zeros((3, len(rows)))
    for own, evidence in parts:
        here, move = (x[:, own.columns(result)] for x in (rows, step))
        slope += 2 * (evidence.quadratic.descent(here) * move.conj()).real.sum(axis=1)
        bend += ((move[:, None] @ evidence.quadratic.gram)[:, 0] * move.conj()).real.sum(axis=1)
        before += own.losses(result, rows)
    lengths, rounding = np.ones(len(rows)), defaults.TIE * abs(before)
    while True:
        after = sum(own.losses(result, rows + lengths[:, None] * step) for own, _ in parts)
        good = after - before <= lengths * (1.5 * bend - slope) + rounding
        if (good | (lengths < defaults.SHORTEST_STEP)).all():
            return (lengths * good)[:, None]
        lengths = np.where(good, lengths, lengths / 2)
