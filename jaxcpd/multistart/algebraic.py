"""A start built from the data: one data set is decomposed, and hands its factors on."""

import functools

import numpy as np

from jaxcpd import defaults
from jaxcpd.couplings.columns import implied
from jaxcpd.forms.base import Approximation
from jaxcpd.forms.masked import as_form
from jaxcpd.linalg.arrays import squared, unit
from jaxcpd.linalg.cp import CP
from jaxcpd.linalg.gevd import Gevd, factors_given, gevd_axes
from jaxcpd.linalg.matching import assign, cosines
from jaxcpd.linalg.products import unfold
from jaxcpd.linalg.subspaces import leading, lift, lower, outside
from jaxcpd.multistart.executor import LOCAL, Executor
from jaxcpd.multistart.uncoupled import (
    als,
    fit_alone,
    random_factors,
    rough_als,
    rough_fit,
)
from jaxcpd.objective.mode import Mode
from jaxcpd.objective.objective import Models, Objective
from jaxcpd.objective.slice_signs import agreeing, turned
from jaxcpd.objective.term import Term


class AlgebraicStarts:
    """Local models that agree through the couplings.

    The first data set is fitted alone. Each later one takes the columns that the couplings imply,
    and gets the rest by least squares; if those are too few, it is fitted alone as well, and its
    components are put in the places where they best agree with the others.
    """

    def __init__(self, objective: Objective, dtype: np.dtype, executor: Executor = LOCAL) -> None:
        self.objective, self.dtype, self.executor = objective, dtype, executor
        self._approximations: dict[tuple[str, bool], Approximation] = {}
        self._gevds: dict[int, Gevd] = {}
        # Sums must be taken in one order everywhere, wherever these will be needed.
        self._spans = {
            (name, mode.name): self._span(objective.term(name), mode)
            for mode in objective.modes
            if not self._among(mode).holds_all
            and len(set(map(frozenset, mode.columns().values()))) > 1
            for name in mode.layout.names
        }

    @functools.cached_property
    def needed(self) -> bool:
        """Whether Gaussian starts are hopeless, as they are unless each coupling is simple.

        Nor can they serve beside outliers, one of which may be large enough to earn a component,
        or in an evolving mode, where they leave each slice with signs of its own.
        """
        if any(term.form.resistant or term.form.evolving for term in self.objective.terms):
            return True
        shared = [mode for mode in self.objective.modes if len(mode.layout.members) > 1]
        bases = {mode.coupling.basis(mode.layout) for mode in shared}
        return bool(bases & {"union", "latent", "none"} or self.objective.penalties)

    def models(self, rng: np.random.Generator, attempt: int) -> Models:
        """Outliers are drawn in to a rough fit or, in case that missed a peak, only clipped."""
        fitness = {term.name: self._fitness(term) for term in self.objective.terms}
        waiting = sorted(self.objective.terms, key=lambda t: (fitness[t.name], -float(t.precision)))
        leaders = sum(own == fitness[waiting[0].name] for own in fitness.values())
        cleaned = attempt // leaders % 2 == 0
        placed: Models = {}
        reached: set[str] = set()
        turn: int | None = attempt % leaders
        while turn is not None:
            term = waiting.pop(turn)
            own = (
                self._place(term, placed, rng, attempt // leaders, cleaned)
                if self.executor.holds(term.name)
                else None
            )
            placed[term.name] = self._told(term, own, placed)
            reached.update(term.modes)
            turn = next((k for k, t in enumerate(waiting) if reached.intersection(t.modes)), None)
        return placed

    def matched(self, models: Models) -> Models:
        """Given models, with components reordered where that makes them agree better."""
        placed: Models = {}
        for term in self.objective.terms:
            weights, factors = models[term.name]
            costs = self._disagreement(term, factors, placed)
            order = assign(costs)[1] if costs.trace() > 1e-9 else np.arange(len(costs))
            if costs[np.arange(len(costs)), order].sum() > costs.trace() - defaults.REORDER_GAIN:
                order = np.arange(len(costs))
            placed[term.name] = CP(weights[order], [factor[:, order] for factor in factors])
        return placed

    def _fitness(self, term: Term) -> tuple[bool, int, bool, int]:
        """Least for the data set that best determines the latent components by itself."""
        rank, modes = self.objective.rank(term), map(self.objective.mode, term.modes)
        mapped = sum(m.coupling.binds and not m.coupling.aligns(term.name) for m in modes)
        shape = term.form.stored_shape
        return sum(n > 1 for n in shape) < 3, mapped, gevd_axes(shape, rank) is None, -rank

    def _approximation(self, term: Term, cleaned: bool = True) -> Approximation:
        key, rank = (term.name, cleaned and term.form.resistant), self.objective.rank(term)
        if key not in self._approximations:
            own = (term.form.cleaned(rank, fit_alone) if cleaned else term.form).approximation(rank)
            self._approximations[key] = own._replace(
                tensor=own.tensor.astype(self.dtype, copy=False)
            )
        return self._approximations[key]

    def _place(
        self, term: Term, placed: Models, rng: np.random.Generator, attempt: int, cleaned: bool
    ) -> CP:
        rank, several = self.objective.rank(term), len(self.objective.terms) > 1
        polished = several or any(self.objective.mode(mode).constraints for mode in term.modes)
        if own := term.form.start(rank, fit_alone, rng, attempt, polished):
            return self._in_places(term, self._with_signs(term, own), placed, rng, attempt)
        tensor, entry_weights, bases = approximation = self._approximation(term, cleaned)
        form = as_form(approximation)
        guesses = self._guesses(term, placed)
        held = {axis: ~np.isnan(guess[0]) for axis, guess in guesses.items()}
        complete = [axis for axis in held if held[axis].all()]
        if not complete and not (held and self._fitness(term)[0]):
            if id(tensor) not in self._gevds:
                self._gevds[id(tensor)] = Gevd(tensor, rank)
            factors = rough_fit(form, self._gevds[id(tensor)], rng, not attempt, polished=several)
            return self._in_places(term, list(map(lift, bases, factors)), placed, rng, attempt)
        factors = random_factors(tensor, rank, rng)
        given = {axis: lower(bases[axis], np.nan_to_num(guess)) for axis, guess in guesses.items()}
        if tall := [k for k in complete if tensor.shape[k] >= rank and entry_weights is None]:
            factors = factors_given(tensor, tall[0], given[tall[0]])
        for axis in held:
            factors[axis] = np.where(held[axis], given[axis], factors[axis])
        # Factors that follow from linear algebra, and go to no other data set, need no sweeps here.
        last = len(placed) + 1 == len(self.objective.terms) and len(held) == 1
        if tall and last:
            weights = np.ones(rank)
        elif tall:
            weights, factors = als(form, factors, defaults.GEVD_SWEEPS, held)
        else:
            weights, factors = rough_als(form, factors, held)
        factors = [lift(basis, factor) for basis, factor in zip(bases, factors)]
        for axis in held:
            factors[axis] = np.where(held[axis], guesses[axis], factors[axis])
        return CP(weights, factors)

    def _with_signs(self, term: Term, factors: list[np.ndarray]) -> list[np.ndarray]:
        """By itself, a data set cannot tell the sign of a slice. The next with those scores may."""
        if (axes := term.form.evolving) is None:
            return factors
        scores = self.objective.mode(term.modes[axes[0]])
        others = [name for name in scores.layout.names if name != term.name]
        if not (others and scores.coupling.shares_rows):
            return factors
        return turned(factors, axes, agreeing(factors[axes[0]], self._span_of(others[0], scores)))

    def _in_places(
        self,
        term: Term,
        factors: list[np.ndarray],
        placed: Models,
        rng: np.random.Generator,
        attempt: int,
    ) -> CP:
        """A model of one data set alone, in the order that best agrees with the others."""
        costs = self._disagreement(term, factors, placed) + self._absence(term, factors, placed)
        # Later attempts settle close calls in other ways.
        costs *= rng.lognormal(size=costs.shape) if attempt else 1
        order = assign(costs)[1] if costs.any() else np.arange(len(costs))
        return CP(np.ones(len(costs)), [factor[:, order] for factor in factors])

    def _told(self, term: Term, own: CP | None, placed: Models) -> CP:
        """A model as every executor has it. Its holder tells only shared columns that are new."""
        if own is not None and self.executor.holds_all:
            return own
        rank, guesses = self.objective.rank(term), self._guesses(term, placed)
        zeros = [np.zeros((length, rank), self.dtype) for length in term.form.shape]
        weights, factors = own or CP(np.zeros(rank), zeros)
        for axis, mode in enumerate(map(self.objective.mode, term.modes)):
            if (among := self._among(mode)).holds_all:
                continue
            new = axis not in guesses or np.isnan(guesses[axis]).any()
            factors[axis] = among.total(factors[axis].astype(self.dtype)) if new else guesses[axis]
        return CP(weights, factors)

    def _guesses(self, term: Term, placed: Models, rough: bool = False) -> dict[int, np.ndarray]:
        guesses = {}
        for axis, mode in enumerate(map(self.objective.mode, term.modes)):
            columns, known = mode.columns(), {}
            wanted = set(columns[term.name])
            for name in (name for name in placed if name in columns):
                if not wanted:
                    break
                factor = placed[name].factors[self.objective.term(name).axes(mode.name)[0]]
                if (seen := mode.coupling.carry(unit(factor), name, term.name, rough)) is not None:
                    known[name] = seen
                    wanted -= set(columns[name])
            guess = implied(known, {n: columns[n] for n in (*known, term.name)}, term.name)
            expected = mode.expected(term.name)
            if expected is not None and not np.isnan(expected).all():
                guess = np.where(np.isnan(expected), np.nan if guess is None else guess, expected)
            if guess is not None:
                guesses[axis] = guess
        return guesses

    def _disagreement(self, term: Term, factors: list[np.ndarray], placed: Models) -> np.ndarray:
        """For each place and component, its squared sines with what fitted data sets have there."""
        costs = np.zeros((self.objective.rank(term),) * 2)
        for axis, guess in self._guesses(term, placed, rough=True).items():
            known = ~np.isnan(guess[0])
            costs[known] += 1 - cosines(guess[:, known], factors[axis]) ** 2
        return costs

    def _absence(self, term: Term, factors: list[np.ndarray], placed: Models) -> np.ndarray:
        """For each place and component, how little it shows in the others that share the place."""
        costs = np.zeros((self.objective.rank(term),) * 2)
        for mode, factor in zip(map(self.objective.mode, term.modes), factors):
            columns = mode.columns()
            for name in (n for n in columns if n not in placed and n != term.name):
                shared = np.isin(columns[term.name], columns[name])
                distances = None if shared.all() else self._distances(mode, name, term, factor)
                costs += 0 if distances is None else np.outer(shared, distances)
        return costs

    def _distances(
        self, mode: Mode, name: str, term: Term, factor: np.ndarray
    ) -> np.ndarray | None:
        """The squared sine between each column and the subspace of a data set not yet fitted."""
        seen = mode.coupling.carry(factor, term.name, name, True)
        if seen is None:
            return None
        return squared(outside(self._span_of(name, mode), unit(seen))).sum(axis=0)

    def _span_of(self, name: str, mode: Mode) -> np.ndarray:
        if (name, mode.name) not in self._spans:
            self._spans[name, mode.name] = self._span(self.objective.term(name), mode)
        return self._spans[name, mode.name]

    def _span(self, term: Term, mode: Mode) -> np.ndarray:
        axis, rank = term.axes(mode.name)[0], self.objective.rank(term)
        shape = term.form.shape[axis], min(rank, term.form.stored_shape[axis])
        if not self.executor.holds(term.name):
            return self._among(mode).total(np.zeros(shape, self.dtype))
        if term.form.evolving:
            return leading([term.form.unfolding(axis, rank, fit_alone)], rank)[0]
        tensor, _, bases = self._approximation(term)
        span = lift(bases[axis], leading([unfold(tensor, axis)], rank)[0])
        return self._among(mode).total(span)

    def _among(self, mode: Mode) -> Executor:
        return self.executor.among(mode.layout.names if mode.shared else ())
