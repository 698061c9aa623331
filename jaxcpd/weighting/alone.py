"""What a data set tells of a shared mode by itself, and how far that stands clear of its noise."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from jaxcpd import defaults
from jaxcpd.compression.overlap import span_of
from jaxcpd.forms.base import noise_edge
from jaxcpd.linalg.arrays import pad, squared
from jaxcpd.multistart.executor import Executor
from jaxcpd.objective.mode import Mode
from jaxcpd.objective.objective import Objective
from jaxcpd.objective.slice_signs import agreeing
from jaxcpd.objective.term import Term
from jaxcpd.shrinkage.rows import observations


class Alone(NamedTuple):
    """The leading directions of a data set's unfolding, as signal plus white noise.

    Attributes:
        scores: Singular vectors times values, in units of the noise of a complete row.
        shares: Each row's share of the entries; zero if they are too few to score it.
        loadings: How many free numbers a component has in the other modes, by what noise gains.
        freedom: The residual degrees of freedom that can be trusted to show the noise.
        support: The share of a row's entries that the components rest on. Among many rare classes
            it is a few, and the empty columns say nothing for the scores.
    """

    scores: np.ndarray
    shares: np.ndarray
    loadings: float
    freedom: float
    support: float

    @classmethod
    def of(cls, term: Term, axis: int, rank: int) -> "Alone":
        basis, strengths = span_of(term, term.form, axis, rank)
        counts = observations(term, axis)
        size, (times, share) = row_size(term, axis), defaults.SCORED_ROW
        enough = counts >= min(times * rank, max(rank + 1, share * size), size)
        # A regression with few entries to spare errs by more than their number says.
        shares = enough * (counts - rank * (1 - counts / size)) / size
        trusted = max(1 - defaults.LEAST_FREEDOM / max(size - rank, 1), 0)
        freedom = trusted * max(term.form.residual_freedom(rank), 0)
        scores = pad(basis * strengths, (len(basis), rank))
        return cls(scores, shares, loadings(term, axis), freedom, _support(term, axis, rank))

    @property
    def threshold(self) -> float:
        """The energy below which a direction is lost in the noise."""
        return math.sqrt(np.count_nonzero(self.shares) * self.loadings)

    @property
    def signal(self) -> np.ndarray:
        """The energy t behind each direction; zero if noise alone could have given it.

        With n rows and m loadings, noise raises t to (t + n)(t + m) / t, as in the spiked
        covariance model. By chance it goes somewhat further, so a margin is taken off first.
        """
        rows, loadings = np.count_nonzero(self.shares), self.loadings
        least = 2 * self.threshold
        excess = self._energies - rows - loadings - defaults.NOISE_MARGIN * least
        return np.where(excess > least, (excess + abs(excess**2 - least**2) ** 0.5) / 2, 0)

    @property
    def is_noise(self) -> bool:
        """Whether most rows could be scored, and yet no direction stands clear."""
        return bool(np.mean(self.shares > 0) > 0.5) and not self.signal.any()

    @property
    def whitened(self) -> np.ndarray:
        """The scores over their errors, which grow as the loadings fit more noise."""
        most = np.sqrt(self._energies / max(np.count_nonzero(self.shares), 1))
        with np.errstate(divide="ignore"):
            errors = np.maximum(np.minimum(1 + self.loadings / self.signal, most), 1)
        return self.scores / errors

    @property
    def _energies(self) -> np.ndarray:
        return self.shares @ squared(self.scores)


def _support(term: Term, axis: int, rank: int) -> float:
    """The participation ratio of a matrix's leverages, over what Gaussian loadings would give."""
    if len(long := long_axes(term, axis)) != 1:
        return 1.0
    leverages = squared(span_of(term, term.form, long[0], rank).basis).sum(axis=1)
    gaussian = len(leverages) * leverages.sum() / (leverages.sum() + 2)
    return min(leverages.sum() ** 2 / (leverages @ leverages) / gaussian, 1.0)


def each_alone(
    whole: Objective, mode: Mode, terms: Iterable[Term], executor: Executor
) -> dict[str, Alone]:
    """Empty where none of the mode's data sets is held."""
    among, found = executor.among(mode.layout.names), {}
    if among.holds_all and not executor.holds(mode.layout.names[0]):
        return {}
    for term in terms:
        (axis,), rank = term.axes(mode.name), whole.rank(term)
        rows = np.zeros(term.form.shape[axis])
        nothing = Alone(np.zeros((len(rows), rank)), rows, 0, 0, 0)
        found[term.name] = Alone.of(term, axis, rank) if executor.holds(term.name) else nothing
    sliced = (
        n
        for n in found
        if mode.name in (whole.term(n).evolving or ()) and mode.coupling.shares_rows
    )
    for name in sliced:  # By itself, it cannot tell the sign of a slice.
        others = next((own for other, own in found.items() if other != name), found[name]).scores
        found[name] = found[name]._replace(
            scores=found[name].scores * agreeing(found[name].scores, others)
        )
    return among.total(found)


def whiteness(whole: Objective, mode: Mode, executor: Executor, name: str) -> float:
    """The share of a residual's entries that count as independent, by its strongest direction.

    White noise over a k-th as many entries would stand out by the root of k times as much.
    """
    term, found = whole.term(name), 0.0
    if executor.holds(name):
        (axis,), rank = term.axes(mode.name), whole.rank(term)
        counts = observations(term, axis)
        rows, size = np.count_nonzero(counts), row_size(term, axis)
        basis, strengths = span_of(term, term.form, axis, rank + 1)
        energy = (counts / size @ squared(basis * strengths)[:, rank:]).sum()
        found = max((energy - size) / (rows + 2 * math.sqrt(rows * size)), 1) ** -2
    return float(executor.among(mode.layout.names).total(found))


def sharers(whole: Objective, mode: Mode) -> list[Term]:
    """The data sets that have a mode once, if there are several and they pull on one factor."""
    terms = [t for t in map(whole.term, mode.layout.names) if len(t.axes(mode.name)) == 1]
    return terms if mode.shared and len(terms) > 1 else []


def row_size(term: Term, axis: int) -> float:
    return math.prod(term.form.extent) / term.form.extent[axis]


def loadings(term: Term, axis: int) -> float:
    return noise_edge([term.form.extent[k] for k in long_axes(term, axis)] or [1])


def long_axes(term: Term, axis: int) -> list[int]:
    """The other axes that have more than one index."""
    return [k for k, n in enumerate(term.form.extent) if k != axis and n > 1]


def is_narrow(whole: Objective, term: Term, axis: int) -> bool:
    """Whether its rows have hardly more entries than scores, so that it can fit itself."""
    return row_size(term, axis) < whole.rank(term) + defaults.LEAST_FREEDOM
