"""A table's noise, judged by another data set's scores.

Noise that lies within a table's leading directions leaves no residual. That is all of it for one
outcome, and nearly all for percentages or classes. So the table's scores are compared with another
data set's as studies are in a meta-analysis: Cochran's Q tests whether they agree, and Paule and
Mandel's estimate is the noise at which Q equals its degrees of freedom.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxcpd import defaults
from jaxcpd.linalg.arrays import hermitian, squared
from jaxcpd.objective.mode import Mode
from jaxcpd.objective.objective import Objective
from jaxcpd.objective.term import Term
from jaxcpd.weighting.alone import Alone, long_axes, row_size


class Comparison(NamedTuple):
    """Two data sets' scores for their common rows, each with noise of 1 if its sigma is right.

    `common` is how many directions they must have in common.
    """

    judge: np.ndarray
    table: np.ndarray
    common: int

    @property
    def freedom(self) -> int:
        return self.common * (
            len(self.table) - self.judge.shape[1] - self.table.shape[1] + self.common
        )

    def misfits(self, gain: float) -> tuple[float, float]:
        """The judge's and the table's parts of Q, if the table's sigma is `gain` times as large.

        They are what total least squares leaves.
        """
        both = np.hstack([self.judge, self.table / gain])
        _, values, right = np.linalg.svd(both, full_matrices=False)
        parts = values[-self.common :] ** 2 @ squared(right[-self.common :])
        return float(parts[: self.judge.shape[1]].sum()), float(parts[self.judge.shape[1] :].sum())

    @property
    def disagrees(self) -> bool:
        least, deviations = defaults.DISAGREEMENT
        chance = max(least * self.freedom, deviations * math.sqrt(2 * self.freedom))
        return self.common > 0 and sum(self.misfits(1)) > self.freedom + chance

    def paule_mandel(self, least: float) -> float:
        """By bisection, from the `least` gain to that at which all of the table is noise."""
        if self.common < 1 or sum(self.misfits(least)) <= self.freedom:
            return least
        low, high = least, math.sqrt(squared(self.table).sum() / self.freedom)
        while high > (1 + defaults.SIGMA_TOL) * low:
            middle = math.sqrt(low * high)
            low, high = (
                (middle, high) if sum(self.misfits(middle)) > self.freedom else (low, middle)
            )
        return high

    @property
    def left(self) -> float:
        """The variance that a regression on the judge's scores leaves of the table's."""
        basis, (rows, columns) = np.linalg.qr(self.judge)[0], self.table.shape
        residual = self.table - basis @ (hermitian(basis) @ self.table)
        return squared(residual).sum() / (columns * (rows - basis.shape[1]))


def is_table(whole: Objective, term: Term, mode: Mode) -> bool:
    """Whether it is a matrix, or has so few entries in a row that it may as well be one."""
    (axis,) = term.axes(mode.name)
    small = row_size(term, axis) < defaults.SMALL_ROW * (whole.rank(term) + defaults.LEAST_FREEDOM)
    return small or len(long_axes(term, axis)) < 2


def compare(
    mode: Mode, judge: str, table: str, alone: Mapping[str, Alone], hiding: bool
) -> Comparison | None:
    """With `hiding`, the table may have components of its own where the judge has noise."""
    own, other, columns = alone[table], alone[judge], mode.columns()
    kept = other.scores.any(axis=0) if hiding else other.signal > 0
    scores, shares = other.whitened[:, kept], other.shares
    if not (mode.coupling.aligns(judge) and mode.coupling.aligns(table)):
        carried = mode.coupling.carry(scores, judge, table, False) if shares.all() else None
        if carried is None or not scores.size:
            return None
        scores = carried * np.linalg.norm(scores) / np.linalg.norm(carried)
        shares = np.full(len(scores), shares.mean())
    rows, real = (shares > 0) & (own.shares > 0), own.scores.any(axis=0)
    if rows.sum() < kept.sum() + real.sum() + defaults.LEAST_FREEDOM // 2:
        return None
    roots = shares[rows, None] ** 0.5
    noise = np.mean(shares[rows] / own.shares[rows]) ** 0.5
    private = len(set(columns[table]) - set(columns[judge]))
    unused = (len(columns[judge]) - kept.sum()) * hiding
    common = int(real.sum() - private - unused) * bool(kept.any())
    return Comparison(
        scores[rows] * roots, own.whitened[rows][:, real] * roots / noise, max(common, 0)
    )


def judged(
    whole: Objective,
    mode: Mode,
    tables: Collection[Term],
    untold: Collection[str],
    alone: Mapping[str, Alone],
    whiteness: Callable[[str], float],
) -> dict[str, float]:
    """What some tables' sigmas must be multiplied by. The `untold` leave no residual.

    A table that disagrees yields if it is narrow, or if the likelihood gains by that.
    """
    sizes = {n: row_size(t, t.axes(mode.name)[0]) for n in alone for t in [whole.term(n)]}
    judges = sorted(
        (n for n in alone if n not in untold), key=lambda n: _merit(alone[n]), reverse=True
    )
    gains: dict[str, float] = {}
    for name in sorted((table.name for table in tables), key=sizes.__getitem__):
        others = [n for n in judges if n != name and n not in gains][: defaults.JUDGES]
        pairs = {n: c for n in others if (c := compare(mode, n, name, alone, name not in untold))}
        if name in untold and pairs:
            least = math.sqrt(defaults.UNTOLD_SHARE * min(pair.left for pair in pairs.values()))
            gains[name] = max(pair.paule_mandel(least) for pair in pairs.values())
            continue
        for judge, pair in ((n, pair) for n, pair in pairs.items() if pair.disagrees):
            gain, freedom = pair.paule_mandel(1), (alone[judge].freedom, alone[name].freedom)
            won, lost = (_evidence(pair, 1, freedom) - _evidence(pair, gain, freedom)) * [1, -1]
            smaller = sizes[name] < sizes[judge]
            if not alone[name].freedom:
                yields = smaller or won > 0
            elif smaller and won < defaults.CONTRADICTED * freedom[0] * (1 - whiteness(judge)):
                yields = False
            else:
                kept = lost * alone[name].support
                yields = won > lost or (won > 0 and won * whiteness(judge) > kept * whiteness(name))
            if yields:
                gains[name] = max(gains.get(name, 1), gain)
    return gains


def _merit(alone: Alone) -> tuple[bool, int, float]:
    return alone.freedom > 0, int(np.count_nonzero(alone.signal)), float(alone.signal.sum())


def _evidence(pair: Comparison, gain: float, freedom: Sequence[float]) -> np.ndarray:
    """What a compromise costs each in twice the log-likelihood, with its noise profiled out."""
    misfits = np.multiply(pair.misfits(gain), [1, gain**2]) / np.maximum(freedom, 1)
    return freedom * np.log1p(np.minimum(misfits, defaults.MOST_EVIDENCE))
