"""Scores for new slices, each with profiles of its own that have the fitted cross product."""

import dataclasses

import numpy as np

from jaxcpd import defaults
from jaxcpd.analysis.residuals import entrywise
from jaxcpd.analysis.scores import Evidence
from jaxcpd.analysis.slices import Flat
from jaxcpd.constraints.evolving import pull_towards, pulled, squared_gap, stiffness_for
from jaxcpd.couplings.block import Params
from jaxcpd.couplings.cross_product import ALONE, CrossProduct
from jaxcpd.data.dataset import Data
from jaxcpd.data.levels import Levels
from jaxcpd.data.stored import in_memory
from jaxcpd.forms.base import Source
from jaxcpd.forms.masked import Masked
from jaxcpd.forms.slices import Slices
from jaxcpd.linalg.arrays import column_norms, margins, phase, unit
from jaxcpd.linalg.cp import CP, absorb
from jaxcpd.linalg.node import changed
from jaxcpd.linalg.products import Memo, as_slices, as_stack, gram, times_gram
from jaxcpd.linalg.solves import Quadratic
from jaxcpd.multistart.uncoupled import fit_alone
from jaxcpd.results.record import Record


@dataclasses.dataclass
class NewSlices:
    """What `Observed` is for other data. Each look at its evidence first improves the profiles.

    Those are the `stack`. If they are non-negative, `params` give only a copy of it with the fitted
    cross product, and `duals` close the gap, as in the fit.
    """

    name: str
    axis: int
    data: Data
    form: Slices
    precision: float
    params: Params = dataclasses.field(default_factory=dict)
    stack: np.ndarray = dataclasses.field(init=False)
    duals: np.ndarray | None = None

    is_curved = True

    @classmethod
    def of(cls, result: Record, name: str, data: Data, mode: str) -> "NewSlices":
        assert data.slices is not None
        if mode != data.slices.by:
            raise ValueError(
                f"Data set {name!r} evolves by mode {data.slices.by!r}, and can score only new "
                f"indices of that, not of {mode!r}."
            )
        levels, rank = Levels.of(name, data.values, data.sigma), result[name].rank
        form = Slices.of(Source(name, data.values, rank, fit_alone, data.loss, levels, data.where))
        assert form is not None
        form.check_lengths(name, rank)
        sigma = float(levels.typical if levels else result.sigma[name])
        precision = result.weight[name] * (float(form.scale) / sigma) ** 2
        return cls(name, form.axes[0], data, form.at_noise(sigma).loaded(), precision)

    def by_least_squares(self, result: Record) -> Evidence:
        """The scores get the sizes that free profiles give them, and some fitted slice's signs."""
        (by, axis), fitted = self.form.axes, list(map(np.nan_to_num, result[self.name].factors))
        values, vectors = np.linalg.eigh(gram([fitted[axis]]))
        self.params = self._coupling.first(vectors.T * np.sqrt(np.maximum(values, 0))[:, None])
        scores, free = np.ones((len(self.form.present), len(values))), 0 * self._copy()
        own, rows = self.form, self.form.rows
        if isinstance(rows, Masked) and not rows.resistant:  # Least squares gives the start.
            self.form = changed(own, rows=Masked(rows.scale, rows.values, rows.mask, rows.weights))
        for _ in range(defaults.REWEIGHTINGS if rows.resistant else 1):
            free = self._quadratic(result, scores, axis, free).minimiser(free)
        scores = column_norms(slices := as_slices(free, len(scores))) * self.form.count**0.5
        free = as_stack(slices / scores[:, None])
        grams = self._coupling.by_slice(self._quadratic(result, scores, axis, free).gram)
        near, signs = Quadratic(grams, times_gram(free, grams)), _patterns(fitted[by])
        signs = signs[self._coupling.least_by_slice(ALONE, self.params, near, signs).argmin(axis=0)]
        free = as_stack(as_slices(free, len(scores)) * signs[:, None])
        grams = grams * signs[:, None] * signs[..., None]
        self.params = self._coupling.turned(
            ALONE, self.params, Quadratic(grams, times_gram(free, grams))
        )
        self.form, self.stack = own, self._copy()
        if self.data.modes[axis] in result.nonnegative:
            self.duals, self.stack = 0 * free, abs(self.stack)
        return self._evidence(result, scores * signs)

    def about(self, result: Record, rows: np.ndarray) -> Evidence:
        return self._evidence(result, rows[:, self.columns(result)])

    def losses(self, result: Record, rows: np.ndarray) -> np.ndarray:
        """Each slice's, in units of the loss."""
        form, name = self.form, self.name
        if form.is_quadratic:  # A constant makes no difference.
            grams, target = self._quadratic(
                result, scores := rows[:, self.columns(result)], self.axis
            )
            return (scores * (times_gram(scores, grams) - 2 * target)).sum(axis=1)
        flat = Flat.of(self.data, self.model(result, rows[:, self.columns(result)]))
        values, under = entrywise(name, flat.data, result.sigma[name])
        each = under.each(in_memory(values), absorb(flat.model))
        total = flat.summed(margins(each, each.shape)[0].ravel(), self.data.modes[self.axis])
        return total * self.precision / float(self.form.scale) ** 2

    def columns(self, result: Record) -> list[int]:
        return list(result.columns[self.data.modes[self.axis]][self.name])

    def model(self, result: Record, scores: np.ndarray) -> CP:
        """With NaN in the rows that have no data, as a result has."""
        (weights, factors), (by, axis) = result[self.name], self.form.axes
        factors = list(map(np.nan_to_num, factors))
        factors[by] = scores
        factors[axis] = np.where(as_stack(self.form.present[..., None]), self.stack, np.nan)
        return CP(weights, factors)

    @property
    def _coupling(self) -> CrossProduct:
        return CrossProduct(self.form.present, self.form.count)

    def _copy(self) -> np.ndarray:
        return self._coupling.factors(ALONE, self.params)[""]

    def _improve(self, result: Record, scores: np.ndarray) -> None:
        quadratic = self._quadratic(result, scores, self.form.axes[1])
        if self.duals is None:
            self.params = self._coupling.turned(ALONE, self.params, quadratic)
            self.stack = self._copy()
            return
        old, goal = self.stack, self._copy() - self.duals
        stiffness = stiffness_for(quadratic, old, len(scores))

        def loss(stack: np.ndarray) -> float:
            error = self.form.error(self._factors(result, scores, stack))
            return float(self.precision * error + squared_gap(stack - goal, stiffness))

        new = pulled(quadratic, goal, stiffness).bounded_minimiser(old, np.zeros((1, old.shape[1])))
        limit, length = loss(old) * (1 + defaults.TIE), 1.0
        while length > defaults.SHORTEST_UPDATE and loss(old + length * (new - old)) > limit:
            length /= 2
        self.stack = old + length * (new - old)
        self.params = self._coupling.turned(
            ALONE, self.params, pull_towards(self.stack + self.duals, stiffness)
        )
        self.duals = self.duals + self.stack - self._copy()

    def _evidence(self, result: Record, scores: np.ndarray) -> Evidence:
        self._improve(result, scores)
        shares = 1.0 * self.form.present.any(axis=1)
        return Evidence(self.name, self.axis, self._quadratic(result, scores, self.axis), shares)

    def _quadratic(
        self, result: Record, scores: np.ndarray, axis: int, stack: np.ndarray | None = None
    ) -> Quadratic:
        factors = self._factors(result, scores, self.stack if stack is None else stack)
        own = self.form.quadratic(factors, axis, Memo())
        return Quadratic(*(self.precision * part for part in own))

    def _factors(self, result: Record, scores: np.ndarray, stack: np.ndarray) -> list[np.ndarray]:
        """The weights go to a mode that is held."""
        (weights, factors), (by, axis) = result[self.name], self.form.axes
        factors = list(map(np.nan_to_num, factors))
        factors[by], factors[axis] = scores, stack
        other = next(k for k in range(len(factors)) if k not in self.form.axes)
        return absorb(CP(weights / self.form.scale, factors), other)


def _patterns(scores: np.ndarray) -> np.ndarray:
    """The signs that some slice's clear scores have. Each is turned towards the usual ones."""
    clear = abs(unit(scores)) * len(scores) ** 0.5 > defaults.ONE_SIGNED[1]
    usual = phase(scores.sum(axis=0))
    signs = np.where(clear, phase(scores), usual)
    return np.unique(signs * phase(signs @ usual)[:, None], axis=0)
