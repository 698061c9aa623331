"""Many starts through a fixed number of lanes, in bounded memory."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxcpd.algebra.arrays import Array, Tree
from jaxcpd.algebra.degeneracy import cancellation
from jaxcpd.algebra.trees import select
from jaxcpd.data import progress
from jaxcpd.model.objective import Objective
from jaxcpd.model.problem import loaded
from jaxcpd.solvers.base import Solver
from jaxcpd.solvers.driver import Code, State, advance, begin

_LANE_WORK = 2e6
"""Multiplications in a sweep over all lanes, beyond which more lanes do not make a CPU faster."""

_CHUNK_WORK = 1e9
"""Multiplications between two returns to Python, where Ctrl-C and the progress bar work."""


_HANDED_ON = 3
"""How many unfinished starts go on with the next solver."""


class Finish(NamedTuple):
    """Where one start ended, on the host."""

    params: Tree
    loss: float
    steps: int
    code: Code


def relay_race(
    objective: Objective,
    solvers: Sequence[Solver],
    start: Callable[[int], Tree],
    count: int,
    cull: bool,
    activity: str = "fitting",
) -> tuple[list[Finish], Sequence[Solver]]:
    """Race with the first solver, and hand the best starts on if it could not finish them.

    Returns the finishes, and the solvers from the last one that was needed.
    """
    horizon = solvers[0].max_steps * (1 if len(solvers) == 1 else 10)
    finishes = race(objective, solvers[0], start, count, horizon if cull else None, activity)
    while len(solvers) > 1 and min(finishes, key=lambda f: f.loss).code == Code.MAX_STEPS:
        solvers = solvers[1:]
        open_ = [k for k, finish in enumerate(finishes) if finish.code == Code.MAX_STEPS]
        open_ = sorted(open_, key=lambda k: finishes[k].loss)[: _HANDED_ON if cull else None]
        starts = [finishes[k].params for k in open_]
        horizon = solvers[0].max_steps if cull else None
        ends = race(objective, solvers[0], starts.__getitem__, len(starts), horizon, activity, 1)
        for k, end in zip(open_, ends):
            finishes[k] = end._replace(steps=finishes[k].steps + end.steps)
    return finishes, solvers


def race(
    objective: Objective,
    solver: Solver,
    start: Callable[[int], Tree],
    count: int,
    horizon: int | None,
    activity: str,
    width: int | None = None,
) -> list[Finish]:
    """Run starts 0 to count - 1, each made when a lane falls free.

    A start has lost once it could not catch the leader by step `horizon` at its present pace.
    Lanes and chunks depend on shapes alone, so
    the answer does not depend on the machine's speed, and one program serves the whole race.
    """
    width = width or _width(objective, count)
    chunk = int(np.clip(_CHUNK_WORK / (width * objective.work), 1, 100) // solver.effort()) or 1
    device = jax.device_put(loaded(objective))
    offset = float(objective.offset)
    lanes = _Lanes(device, solver, [start(k) for k in range(width)])
    occupants: list[int | None] = list(range(width))
    finishes: dict[int, Finish] = {}
    waiting, best = width, np.inf
    while len(finishes) < count:
        before = lanes.run(chunk)
        errors, steps, codes = lanes.state.iterate.error, lanes.state.steps, lanes.state.code
        best = min(best, errors.min(where=codes != Code.NON_FINITE, initial=np.inf))
        for lane, occupant in enumerate(occupants):
            if occupant is None:
                continue
            pace = (before[lane] - errors[lane]) / chunk
            if codes[lane] == Code.RUNNING and 0 < pace < np.inf:
                if horizon and errors[lane] - best > pace * (horizon - steps[lane]):
                    codes[lane] = Code.LOST
                elif _diverges(
                    objective, lanes.params(lane), pace * solver.max_steps, errors[lane] + offset
                ):
                    codes[lane] = Code.DEGENERATE
            if codes[lane] != Code.RUNNING:
                loss = np.inf if codes[lane] == Code.NON_FINITE else errors[lane] + offset
                finishes[occupant] = Finish(
                    lanes.params(lane), loss, int(steps[lane]), Code(codes[lane])
                )
                occupants[lane] = waiting if waiting < count else None
                if waiting < count:
                    lanes.refill(lane, start(waiting))
                    waiting += 1
        running = sum(steps[k] for k, o in enumerate(occupants) if o is not None)
        progress.report(activity, (len(finishes) + running / max(solver.max_steps, 1)) / count)
    return [finishes[k] for k in range(count)]


def _width(objective: Objective, count: int) -> int:
    budget = _LANE_WORK * (1 if jax.default_backend() == "cpu" else 500)
    most = int(np.clip(budget // objective.work, 1, 64 if jax.default_backend() == "cpu" else 4096))
    return -(-count // -(-count // most))


def _diverges(objective: Objective, params: Tree, prospect: float, loss: float) -> bool:
    """Whether components cancel, while all the steps allowed would shed under 0.1% of the loss."""
    if prospect > 1e-3 * loss:
        return False
    return max(map(cancellation, objective.local(params).values())) > 1000


class _Lanes:
    """The states of a batch of starts, kept on the host between chunks."""

    def __init__(self, objective: Objective, solver: Solver, starts: list[Tree]) -> None:
        self.objective, self.solver = objective, solver
        shapes = _begin.eval_shape(objective, solver, starts[0])
        self.state = jax.tree.map(lambda s: np.zeros((len(starts), *s.shape), s.dtype), shapes)
        for lane, params in enumerate(starts):
            self.refill(lane, params)

    def refill(self, lane: int, params: Tree) -> None:
        jax.tree.map(lambda all, one: all.__setitem__(lane, one), self.state.iterate.params, params)
        self.state.code[lane], self.state.steps[lane] = Code.NEW, 0
        self.state.iterate.error[lane] = np.inf

    def params(self, lane: int) -> Tree:
        return jax.tree.map(lambda leaf: leaf[lane].copy(), self.state.iterate.params)

    def run(self, count: int) -> np.ndarray:
        """Advance every lane, and return the errors from before."""
        before = self.state.iterate.error
        self.state = jax.tree.map(np.array, _run(self.objective, self.solver, self.state, count))
        return before


_begin = jax.jit(begin)


@jax.jit
def _run(objective: Objective, solver: Solver, states: State, count: Array) -> State:
    def run(state: State) -> State:
        fresh = _begin(objective, solver, state.iterate.params)
        return advance(objective, solver, select(state.code == int(Code.NEW), fresh, state), count)

    if len(states.code) == 1:
        return jax.tree.map(lambda x: x[None], run(jax.tree.map(lambda x: x[0], states)))
    return jax.vmap(run)(states)
