"""One round of refinement: what a pass saw, and where the next one is to look."""

from collections.abc import Collection, Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from jaxcpd import defaults
from jaxcpd.compression.cores import groups, in_bases
from jaxcpd.compression.full_loss import full_loss
from jaxcpd.compression.gradient import Gradient
from jaxcpd.compression.joint import Slot
from jaxcpd.compression.latent import LatentStep
from jaxcpd.compression.slices import SliceStep
from jaxcpd.compression.surrogates import (
    States,
    at_the_wall,
    in_memory,
    states_at,
    streamed,
    with_surrogates,
)
from jaxcpd.forms.projection import Projection
from jaxcpd.linalg.anderson import History
from jaxcpd.linalg.arrays import Array, Tree, on_host
from jaxcpd.linalg.cp import CP
from jaxcpd.linalg.trees import flattened, unflattened
from jaxcpd.multistart.executor import LOCAL, Executor
from jaxcpd.objective.objective import Models, Objective


class Cores(NamedTuple):
    """An objective in some bases, what the pass that made it saw, and the full data's objective."""

    objective: Objective
    projections: Mapping[str, Projection]
    whole: Objective

    @classmethod
    def of(
        cls, whole: Objective, bases: Mapping[Slot, Array | None], executor: Executor
    ) -> "Cores":
        return cls(*in_bases(whole, bases, executor), whole)

    @property
    def lossless(self) -> bool:
        bases = (basis for own in self.projections.values() for basis in own.bases)
        restricted = (mode.original for mode in self.objective.modes)
        return all(own is None for own in (*bases, *restricted)) and not streamed(self.whole)

    def gradient(self, params: Tree, executor: Executor) -> Gradient:
        cores, whole = self.objective, self.whole
        steps: list[LatentStep | SliceStep] = [
            LatentStep.of(cores, mode, self.projections, params)
            if mode.is_mapped
            else SliceStep.of(cores, mode, params)
            for mode in cores.modes
            if mode.original is not None
        ]
        own = groups(whole, executor, mapped=False)
        return Gradient(own, self.projections, whole, cores.lifted(params), executor, steps)


class Point(NamedTuple):
    """A solution that can be carried into other bases.

    It has models at full size, and the parameters that `Objective.encode` keeps as they are.
    """

    models: Models
    kept: Tree

    @classmethod
    def of(cls, objective: Objective, params: Tree) -> "Point":
        kept = (mode for mode in objective.modes if mode.full or mode.is_restricted)
        modes = {mode.name: mode.lifted(params["modes"][mode.name]) for mode in kept}
        return cls(objective.lifted(params), {"modes": modes, "learned": params["learned"]})

    def lifted(self, objective: Objective, modes: Collection[str]) -> "Point":
        """With the factors of some modes raised off zero, except where they are negative."""

        def off_zero(factor: np.ndarray) -> np.ndarray:
            return factor + defaults.LIFTED_START * abs(factor).mean(axis=0) * (factor >= 0)

        models = {
            name: CP(
                weights,
                [
                    off_zero(f) if m in modes else f
                    for m, f in zip(objective.term(name).modes, factors)
                ],
            )
            for name, (weights, factors) in on_host(self.models).items()
        }
        kept = {mode: own for mode, own in self.kept["modes"].items() if mode not in modes}
        return Point(models, self.kept | {"modes": kept})

    def params(self, objective: Objective) -> Tree:
        return on_host(objective.encode(objective.lowered(self.models), keep=self.kept))


class Pace(NamedTuple):
    """How rounds on surrogates have gone.

    Attributes:
        slow: Whether they have shown that the weights are far from a product of their margins.
        damping: Multiplies the surrogates' curvature.
        gain: What the last round promised.
        leapt: Whether the latest pass looked elsewhere than at the `solution` before it.
    """

    slow: bool = False
    damping: float = 1
    gain: float = np.inf
    leapt: bool = False
    history: History | None = None
    solution: np.ndarray | None = None


class Round(NamedTuple):
    """The `objective` to solve from `params`, on `cores` and on surrogates in given `states`.

    A surrogate only curves about as its loss does. So rounds with any are a fixed-point iteration,
    under Anderson acceleration, and each is judged by the true `loss` that the next pass finds.
    """

    cores: Cores
    objective: Objective
    params: Tree
    states: States = MappingProxyType({})
    loss: float = np.inf
    pace: Pace = Pace()

    def followed(self, cores: Cores, point: Point) -> "Round":
        """The round at a point or, if the true loss has risen there, this one with more care."""
        objective, params, pace = cores.objective, point.params(cores.objective), self.pace
        states = states_at(objective, params, self.states, pace.slow)
        if not states:
            return Round(cores, objective, params)
        if not self.states and (steep := at_the_wall(objective, states)):
            params = point.lifted(objective, steep).params(objective)
            states = states_at(objective, params, {})
        if all(state.is_finite for state in states.values()):
            objective = with_surrogates(objective, states, pace.damping)
            loss = full_loss(objective, None, params, LOCAL).loss
            slack = defaults.FINEST_PASS * abs(loss) + objective.rounding(np.array(loss))
            if loss <= self.loss + slack:
                return Round(cores, objective, params, states, loss, pace)
        if not self.states:  # There is no finite loss to go back to, as the solver will report.
            cores = Cores(in_memory(cores.objective), cores.projections, in_memory(cores.whole))
            return Round(cores, cores.objective, params)
        damping = pace.damping * (1 if pace.leapt else defaults.ROUND_DAMPING)
        objective = with_surrogates(self.cores.objective, self.states, damping)
        return self._replace(objective=objective, pace=Pace(pace.slow, damping))

    def gain(self, loss: float) -> float:
        """About how much more the surrogates would shed, once this round has ended at `loss`."""
        if not self.states:
            return np.inf if streamed(self.cores.whole) else 0.0
        gain, before = self._promised(loss), self.pace.gain
        brisk = before < np.inf and gain < defaults.SLOW_ROUND * before
        return gain * max(gain / before, defaults.BRISKEST_ROUND) if brisk else gain

    def ahead(self, params: Tree, loss: float) -> tuple["Round", Point]:
        """Where the next pass is to look, now that this round has ended at `params`."""
        objective, pace, gain = self.cores.objective, self.pace, self._promised(loss)
        after = Point.of(objective, params)
        if not self.states:
            return self, after
        if not pace.slow and (gain > defaults.SLOW_ROUND * pace.gain or pace.damping > 1):
            return self._replace(pace=Pace(slow=True)), after
        before, after = on_host((Point.of(objective, self.params), after))
        point, solution = flattened(before, ()), flattened(after, ())
        past = pace.history or History.empty(point, defaults.ANDERSON_DEPTH)
        move = 0 * point if pace.solution is None else solution - pace.solution
        past = past.after(move, solution - point, True)
        leap, onwards = past.leap()
        leap = leap * onwards
        pace = Pace(pace.slow, pace.damping, gain, bool(leap.any()), past, solution)
        return self._replace(pace=pace), unflattened(solution + leap, after)

    def _promised(self, loss: float) -> float:
        return self.pace.damping * max(self.loss - loss, 0)
