"""Local optima in the signs of a slice's scores.

With its profile, one score can change sign at the cost of only the cross product. No sweep crosses
zero to find out, so each sign is tried in turn.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from jaxcpd import defaults
from jaxcpd.couplings.cross_product import CrossProduct
from jaxcpd.linalg.arrays import Tree
from jaxcpd.linalg.products import Memo, times_gram
from jaxcpd.linalg.solves import Quadratic, diagonal
from jaxcpd.multistart.batches import Start
from jaxcpd.multistart.plan import Outcome, Plan, resumed
from jaxcpd.objective.mode import Mode
from jaxcpd.objective.objective import Objective
from jaxcpd.objective.slice_signs import Signs
from jaxcpd.objective.term import Term


def with_better_signs(outcome: Outcome, plan: Plan) -> Outcome:
    """The best few starts go on from other signs, while that lowers their loss.

    Gains that noise could give do not count, so that scores which can be positive are so.
    """
    for search in _Search.each(outcome.objective):
        settled: set[int] = set()
        for _ in range(defaults.SIGN_ROUNDS):
            tried = {k: search.best_signs(outcome.starts[k]) for k in _distinct(outcome) - settled}
            before, outcome = outcome, _tried(outcome, search, tried, plan, lambda k: 0)
            settled.update(k for k in tried if outcome.starts[k] is before.starts[k])
            if settled >= tried.keys():
                break
        inverted = {}
        for k in np.argsort([start.loss for start in outcome.starts]).tolist():
            if not (own := search.signs(outcome.starts[k]).inverted).any():
                break
            inverted[k] = own
        margin = defaults.CLEAR_SIGN * search.variance(outcome.leader)
        tried = {k: 1 - 2 * own for k, own in inverted.items()}
        outcome = _tried(outcome, search, tried, plan, lambda k: margin * inverted[k].sum())  # noqa: B023
    return outcome


class _Search(NamedTuple):
    """For one data set with an evolving mode, whose scores are a plain matrix."""

    objective: Objective
    term: Term
    axes: tuple[int, int]
    scores: Mode
    profiles: Mode
    coupling: CrossProduct

    @classmethod
    def each(cls, objective: Objective) -> list["_Search"]:
        found = []
        for term in objective.terms if objective.closed_form else ():
            if axes := term.form.evolving:
                scores, profiles = (objective.mode(term.modes[axis]) for axis in axes)
                plain = scores.is_one_matrix and not scores.constraints
                if plain and isinstance(profiles.coupling, CrossProduct):
                    found.append(cls(objective, term, axes, scores, profiles, profiles.coupling))
        return found

    def signs(self, start: Start) -> Signs:
        return Signs.of(self.objective.lifted(start.params)[self.term.name], self.axes)

    def variance(self, start: Start) -> float:
        """That of the noise, in units of the loss."""
        entries = sum(np.prod(self._lengths(term), dtype=float) for term in self.objective.terms)
        return abs(start.loss) / entries

    def best_signs(self, start: Start) -> np.ndarray:
        """Each slice's best change: of one sign, or of all, which only other data sets feel."""
        params, term, variance = start.params, self.term, self.variance(start)
        rows, margin = params["modes"][self.scores.name]["latent"], defaults.CLEAR_SIGN * variance
        signs = np.vstack([np.ones(rows.shape[1]), 1 - 2 * np.eye(rows.shape[1])])
        own, offer = params["modes"][self.profiles.name], self._offer(params, term, self.profiles)
        losses = self.coupling.least_by_slice(self.profiles.layout, own, offer, signs)
        faint = defaults.FAINT_PROFILE * self._lengths(term)[self.axes[1]] * variance
        clear = rows**2 * diagonal(self._offer(params, term, self.scores).gram) > faint
        _, one_signed, inverted = self.signs(start)
        upright = one_signed & ~inverted.any(axis=1, keepdims=True)
        losses[1:] += np.where(clear, np.where(upright, np.inf, margin), 0).T
        others = [self.objective.term(n) for n in self.scores.layout.names if n != term.name]
        if others and not one_signed.any():
            signs, losses = np.vstack([signs, -signs]), np.vstack([losses, losses + margin])
        for grams, target in (self._offer(params, other, self.scores) for other in others):
            bent = np.array([times_gram(rows * own, grams) for own in signs])
            losses += (rows * signs[:, None] * (bent - 2 * target)).sum(axis=-1)
        losses[0] -= (
            defaults.AT_BEST * abs(start.loss) + defaults.NOISE_FLOOR**2 * self.objective.energy
        )
        return signs[losses.argmin(axis=0)]

    def flipped(self, params: Tree, signs: np.ndarray) -> Tree:
        """With profiles to match."""
        modes, layout = dict(params["modes"]), self.profiles.layout
        modes[self.scores.name] = {"latent": modes[self.scores.name]["latent"] * signs}
        offer = self._offer(params | {"modes": modes}, self.term, self.profiles)
        modes[layout.mode] = self.coupling.turned(layout, modes[layout.mode], offer)
        return params | {"modes": modes}

    def _offer(self, params: Tree, term: Term, mode: Mode) -> Quadratic:
        return term.offer(self.objective.local(params)[term.name], mode.name, "exact", Memo())

    def _lengths(self, term: Term) -> list[int]:
        """Of the full data, with that of the longest slice for an evolving mode."""
        lengths = [self.objective.mode(m).layout.member(term.name).length for m in term.modes]
        if axes := term.form.evolving:
            lengths[axes[1]] //= lengths[axes[0]]
        return lengths


def _distinct(outcome: Outcome) -> set[int]:
    """Of the best few starts, one at each loss."""
    order = np.argsort([start.loss for start in outcome.starts])[: defaults.HANDED_ON].tolist()
    losses = [-np.inf, *(outcome.starts[k].loss for k in order)]
    pairs = zip(order, losses, losses[1:])
    return {k for k, last, loss in pairs if last + defaults.AT_BEST * abs(loss) < loss < np.inf}


def _tried(
    outcome: Outcome,
    search: _Search,
    signs: Mapping[int, np.ndarray],
    plan: Plan,
    allowed: Callable[[int], float],
) -> Outcome:
    """Starts go on from other signs, and go back if they rise by more than is `allowed`."""
    old, starts = outcome.starts, list(outcome.starts)
    numbers = [k for k, own in signs.items() if (own < 0).any()]
    for k in numbers:
        starts[k] = old[k]._replace(params=search.flipped(old[k].params, signs[k]))
    if not numbers:
        return outcome
    trial = resumed(outcome._replace(starts=starts), numbers, plan)
    for k in numbers:
        starts[k] = trial.starts[k] if trial.starts[k].loss < old[k].loss + allowed(k) else old[k]
    return trial._replace(starts=starts)
