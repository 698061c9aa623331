"""From optima of the cores to an optimum of the full data."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxcpd.algebra.matching import match_score
from jaxcpd.algebra.node import changed
from jaxcpd.compression.growth import grow
from jaxcpd.compression.projection import Projection
from jaxcpd.model.compress import groups, in_bases
from jaxcpd.model.objective import Objective
from jaxcpd.solvers.base import Solver
from jaxcpd.solvers.driver import Code
from jaxcpd.solvers.race import Finish, relay_race
from jaxcpd.solvers.starts import on_host

_MOST_PASSES = 200
_MOST_RIVALS = 3

_PROSPECT = 10
"""A start may shed this many times what the next pass promises, over all the passes to come."""

_FINEST = 1e-11
"""The least share of the loss that is worth another pass over the data."""


class Outcome(NamedTuple):
    """A start's end, and the objective whose bases its parameters are in."""

    objective: Objective
    finish: Finish


class Refiner:
    """Grow the bases by the full data's gradient, solve on the new cores, and repeat.

    Each round costs one pass over the data, which yields both the cores and the next gradient.
    """

    def __init__(
        self,
        whole: Objective,
        cores: Objective,
        looks: Mapping[str, Projection],
        solvers: Sequence[Solver],
    ) -> None:
        self.whole, self.cores, self.looks = whole, cores, looks
        self.solvers: Sequence[Solver] = [solver.for_refinement() for solver in solvers]
        self.groups = groups(whole)
        self.precisions = {term.name: float(term.precision) for term in whole.terms}

    def best(self, finishes: Sequence[Finish]) -> Outcome:
        """Refine the best start, and the distinct optima that could still overtake it."""
        leader, *rivals = self._distinct(finishes)
        best = self._refine(leader, np.inf)
        for rival in rivals:
            outcome = self._refine(rival, best.finish.loss)
            if outcome.finish.loss < best.finish.loss * (1 - 1e-9):
                best = outcome
        return best

    def _distinct(self, finishes: Sequence[Finish]) -> list[Finish]:
        kept: list[Finish] = []
        for finish in sorted(finishes, key=lambda finish: finish.loss):
            if len(kept) > _MOST_RIVALS or (kept and not np.isfinite(finish.loss)):
                break
            if not any(self._same(finish, other) for other in kept):
                kept.append(finish)
        return kept

    def _same(self, a: Finish, b: Finish) -> bool:
        if abs(a.loss - b.loss) <= 1e-9 * abs(a.loss - self.cores.offset) + self._floor():
            return True
        first, second = self.cores.local(a.params), self.cores.local(b.params)
        return all(match_score(first[name], second[name]) > 0.999 for name in first)

    def _floor(self) -> float:
        return 1e-27 * float(self.whole.energy)

    def _refine(self, finish: Finish, to_beat: float) -> Outcome:
        objective, steps = self.cores, 0
        models = objective.lifted(finish.params)
        growth = grow(self.groups, self.looks, self.precisions, models, models)
        for _ in range(_MOST_PASSES):
            if finish.loss - _PROSPECT * growth.gain > to_beat:
                return Outcome(objective, finish._replace(code=Code.LOST))
            objective, looks = in_bases(self.whole, growth.bases)
            params = on_host(objective.encode(objective.lowered(models), keep=finish.params))
            *firsts, last = self.solvers
            solvers = [*firsts, changed(last, max_steps=max(last.max_steps - steps, 0))]
            (finish,), left = relay_race(
                objective, solvers, [params].__getitem__, 1, False, "refining"
            )
            self.solvers = self.solvers[-len(left) :]
            steps += 0 if firsts else finish.steps
            if finish.code not in (Code.CONVERGED, Code.DEGENERATE):
                return Outcome(objective, finish)
            earlier, models = models, objective.lifted(finish.params)
            growth = grow(self.groups, looks, self.precisions, models, earlier)
            enough = max(last.tol, _FINEST) if finish.code == Code.CONVERGED else 1e-5
            if growth.gain <= enough * abs(finish.loss) + self._floor():
                return Outcome(objective, finish)
        return Outcome(objective, finish._replace(code=Code.MAX_STEPS))
