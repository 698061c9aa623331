"""Factors that have their rows in common, and priors bound to those rows."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from jaxcpd.compression.joint import Slot
from jaxcpd.couplings.columns import count, first_of_each, spread_gram
from jaxcpd.linalg.arrays import add_up, column_norms
from jaxcpd.linalg.cp import CP, absorb
from jaxcpd.linalg.node import changed
from jaxcpd.linalg.solves import add_grams
from jaxcpd.multistart.executor import Executor
from jaxcpd.objective.mode import Mode
from jaxcpd.objective.objective import Models, Objective
from jaxcpd.objective.prior import Learned, Prior
from jaxcpd.objective.term import Term


class Rows(NamedTuple):
    """One latent matrix, the columns of it that each axis has, and which rows have any data."""

    mode: Mode
    columns: dict[Slot, tuple[int, ...]]
    seen: np.ndarray

    @property
    def width(self) -> int:
        return count(self.columns)

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self.columns]

    def scores(self, models: Models) -> np.ndarray:
        """The rows that have data."""
        factors = {(name, axis): models[name].factors[axis] for name, axis in self.columns}
        return first_of_each(factors, self.columns)[self.seen]

    def joined(self, matrices: Mapping[Slot, np.ndarray]) -> np.ndarray:
        """The sum of some axes' square matrices, each in the places of its columns."""
        return add_grams(
            [spread_gram(matrices[s], own, self.width) for s, own in self.columns.items()]
        )

    def pooled(self, grams: Mapping[Slot, np.ndarray], executor: Executor) -> np.ndarray:
        """The sum of some axes' Gram matrices: one for each row with data, or one for all."""
        held = {slot: grams[slot] * executor.holds(slot[0]) for slot in self.columns}
        total = executor.among(self.names).total(self.joined(held))
        return total[self.seen] if total.ndim == 3 else total[None]


def every_rows(objective: Objective) -> Iterator[Rows]:
    """Unless a coupling shares rows, each data set's factor is taken by itself."""
    for mode in objective.modes:
        names = mode.layout.names
        for together in [names] if mode.coupling.shares_rows else [[name] for name in names]:
            numbers = sorted({k for name in together for k in mode.columns()[name]})
            columns = {
                (name, axis): tuple(map(numbers.index, mode.columns()[name]))
                for name in together
                for axis in objective.term(name).axes(mode.name)
            }
            seen = add_up(observations(objective.term(name), axis) for name, axis in columns) > 0
            yield Rows(mode, columns, seen)


def observations(term: Term, axis: int) -> np.ndarray:
    """How many each row has, at full size."""
    shape, counts = term.form.shape, term.form.observed(axis)
    return np.full(shape[axis], term.form.entries / shape[axis]) if counts is None else counts


def information(whole: Objective, models: Models) -> dict[Slot, np.ndarray]:
    """The Gram matrix of each row of each factor, in units of the loss; or one for all its rows."""
    grams = {}
    for term in whole.terms:
        own = term.form.at_noise(term.sigma).information(absorb(models[term.name]))
        for axis, of_rows in enumerate(own):
            weights = np.ones(1) if axis else models[term.name].weights
            grams[term.name, axis] = term.precision * np.outer(weights, weights.conj()) * of_rows
    return grams


def has_gaps(term: Term) -> bool:
    return term.form.entries < math.prod(term.form.shape)


def with_priors(objective: Objective, priors: Mapping[str, Learned]) -> Objective:
    """The objective must be over the full data."""
    seen = {slot: rows.seen for rows in every_rows(objective) for slot in rows.columns}
    terms = []
    for term in objective.terms:
        axes, kept = range(len(term.modes)), slice(None if has_gaps(term) else 1)
        rows = tuple(seen[term.name, k][kept, None].astype(float) for k in axes)
        entries = float(term.form.entries)
        roots = tuple((observations(term, k)[kept, None] / entries) ** 0.5 for k in axes)
        terms.append(changed(term, prior=Prior(priors[term.name], entries, rows, roots)))
    return changed(at_full_size(objective), terms=tuple(terms))


def at_full_size(objective: Objective) -> Objective:
    """A mean is for whole factors. The data can still be compressed."""
    return changed(objective, modes=tuple(changed(mode, full=True) for mode in objective.modes))


def with_priors_of(objective: Objective, other: Objective) -> Objective:
    """With its sigmas and ridges too."""
    pairs = zip(objective.terms, other.terms)
    terms = (
        changed(term, prior=own.prior, sigma=own.sigma, ridge=own.ridge) for term, own in pairs
    )
    return changed(objective, terms=tuple(terms))


def lengths(every: Iterable[Rows], models: Models) -> dict[str, np.ndarray]:
    """By data set and axis, each column's root mean square over the rows that have data."""
    found = {n: np.zeros((len(factors), len(weights))) for n, (weights, factors) in models.items()}
    for rows in every:
        for name, axis in rows.columns:
            found[name][axis] = column_norms(models[name].factors[axis][rows.seen])
            found[name][axis] /= rows.seen.sum() ** 0.5
    return found


def standardised(every: Iterable[Rows], models: Models) -> Models:
    """The same models, with such `lengths` of 1."""
    return {
        name: CP(weights * own.prod(axis=0), [f / n for f, n in zip(factors, own)])
        for name, own in lengths(every, models).items()
        for weights, factors in [models[name]]
    }
