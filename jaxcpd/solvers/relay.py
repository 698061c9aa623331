"""A start built from the data: one data set is decomposed, and hands its factors on."""

import functools

import numpy as np

from jaxcpd.algebra.arrays import squared, unit
from jaxcpd.algebra.cp import CP
from jaxcpd.algebra.matching import assign, cosines
from jaxcpd.algebra.pencil import factors_given, pencil_axes
from jaxcpd.algebra.products import unfold
from jaxcpd.algebra.solo import alternate, random_factors, solo_fit
from jaxcpd.algebra.subspaces import leading, lift, lower, outside
from jaxcpd.data import sites
from jaxcpd.data.forms.base import Outline
from jaxcpd.model.couplings.columns import implied
from jaxcpd.model.mode import Mode
from jaxcpd.model.objective import Models, Objective
from jaxcpd.model.term import Term


class Relay:
    """Local models that agree through the couplings.

    The first data set is fitted alone. Each later one takes the columns that the couplings imply,
    and gets the rest by least squares; if those are too few, it is fitted alone as well, and its
    components are put in the places where they best agree with the others.
    """

    def __init__(self, objective: Objective, dtype: np.dtype) -> None:
        self.objective, self.dtype = objective, dtype
        # Processes must ask each other for these in one order, whichever of them will need one.
        self._spans = {
            (name, mode.name): self._span(objective.term(name), mode)
            for mode in objective.modes
            if mode.exchanged and len(set(map(frozenset, mode.columns().values()))) > 1
            for name in mode.layout.names
        }

    @functools.cached_property
    def needed(self) -> bool:
        """Whether Gaussian starts are hopeless, as they are unless each coupling is simple."""
        shared = [mode for mode in self.objective.modes if len(mode.layout.members) > 1]
        bases = {mode.coupling.basis(mode.layout) for mode in shared}
        return bool(bases & {"union", "none"} or self.objective.penalties)

    @functools.cached_property
    def _outlines(self) -> dict[str, Outline]:
        outlines = {
            term.name: term.form.outline(self.objective.rank(term))
            for term in self.objective.terms
            if sites.has(term.name)
        }
        return {
            name: outline._replace(tensor=outline.tensor.astype(self.dtype, copy=False))
            for name, outline in outlines.items()
        }

    def models(self, rng: np.random.Generator, attempt: int) -> Models:
        fitness = {term.name: self._fitness(term) for term in self.objective.terms}
        waiting = sorted(self.objective.terms, key=lambda t: (fitness[t.name], -float(t.precision)))
        leaders = sum(own == fitness[waiting[0].name] for own in fitness.values())
        placed: Models = {}
        reached: set[str] = set()
        turn: int | None = attempt % leaders
        while turn is not None:
            term = waiting.pop(turn)
            own = (
                self._place(term, placed, rng, attempt < leaders) if sites.has(term.name) else None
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
            if costs[np.arange(len(costs)), order].sum() > costs.trace() - 0.01:
                order = np.arange(len(costs))
            placed[term.name] = CP(weights[order], [factor[:, order] for factor in factors])
        return placed

    def _fitness(self, term: Term) -> tuple[bool, int, bool, int]:
        """Least for the data set that best determines the latent components by itself."""
        rank, modes = self.objective.rank(term), map(self.objective.mode, term.modes)
        mapped = sum(m.coupling.binds and not m.coupling.aligns(term.name) for m in modes)
        shape = term.form.stored_shape
        return sum(n > 1 for n in shape) < 3, mapped, pencil_axes(shape, rank) is None, -rank

    def _place(self, term: Term, placed: Models, rng: np.random.Generator, first: bool) -> CP:
        tensor, mask, bases = self._outlines[term.name]
        rank, guesses = self.objective.rank(term), self._guesses(term, placed)
        held = {axis: ~np.isnan(guess[0]) for axis, guess in guesses.items()}
        complete = [axis for axis in held if held[axis].all()]
        if not complete and not (held and self._fitness(term)[0]):
            factors = solo_fit(tensor, mask, rank, rng, first)
            factors = [lift(basis, factor) for basis, factor in zip(bases, factors)]
            costs = self._disagreement(term, factors, placed) + self._absence(term, factors, placed)
            # Later attempts settle close calls in other ways.
            costs *= 1 if first else rng.lognormal(size=costs.shape)
            order = assign(costs)[1] if costs.any() else np.arange(rank)
            return CP(np.ones(rank), [factor[:, order] for factor in factors])
        factors = random_factors(tensor, rank, rng)
        given = {axis: lower(bases[axis], np.nan_to_num(guess)) for axis, guess in guesses.items()}
        if tall := [axis for axis in complete if tensor.shape[axis] >= rank and mask is None]:
            factors = factors_given(tensor, tall[0], given[tall[0]])
        for axis in held:
            factors[axis] = np.where(held[axis], given[axis], factors[axis])
        if len(complete) == tensor.ndim:  # One factor must be free to take the weights.
            del held[complete[-1]]
        factors = alternate(tensor, mask, factors, 2 if tall else 40, held)
        factors = [lift(basis, factor) for basis, factor in zip(bases, factors)]
        for axis in held:
            factors[axis] = np.where(held[axis], guesses[axis], factors[axis])
        return CP(np.ones(rank), factors)

    def _told(self, term: Term, own: CP | None, placed: Models) -> CP:
        """A model as every process has it. Its owner tells only shared columns that are new."""
        if own is not None and not sites.several():
            return own
        rank, guesses = self.objective.rank(term), self._guesses(term, placed)
        zeros = [np.zeros((length, rank), self.dtype) for length in term.form.shape]
        weights, factors = own or CP(np.zeros(rank), zeros)
        for axis, mode in enumerate(map(self.objective.mode, term.modes)):
            if mode.exchanged and (axis not in guesses or np.isnan(guesses[axis]).any()):
                factors[axis] = sites.total(factors[axis].astype(self.dtype))
            elif mode.exchanged:
                factors[axis] = guesses[axis]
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
            dictated = mode.dictated(term.name)
            guess = guess if dictated is None else dictated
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
        if (name, mode.name) not in self._spans:
            self._spans[name, mode.name] = self._span(self.objective.term(name), mode)
        return squared(outside(self._spans[name, mode.name], unit(seen))).sum(axis=0)

    def _span(self, term: Term, mode: Mode) -> np.ndarray:
        axis, rank = term.axes(mode.name)[0], self.objective.rank(term)
        shape = term.form.shape[axis], min(rank, term.form.stored_shape[axis])
        if not sites.has(term.name):
            return sites.total(np.zeros(shape, self.dtype))
        tensor, _, bases = self._outlines[term.name]
        span = lift(bases[axis], leading([unfold(tensor, axis)], rank)[0])
        return sites.total(span) if mode.exchanged else span
