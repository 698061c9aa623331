"""Many starts through a fixed number of lanes, in bounded memory."""

import math
from collections.abc import Callable, Sequence

import jax
import numpy as np

from jaxcpd.algebra.arrays import Tree
from jaxcpd.data import progress
from jaxcpd.model.degeneracy import DEGENERATE, excess
from jaxcpd.model.objective import Objective
from jaxcpd.solvers.base import Solver
from jaxcpd.solvers.driver import Code
from jaxcpd.solvers.lanes import Finish, Lanes, place

_LANE_WORK = 1e6
"""Multiplications in a sweep over all lanes, beyond which more lanes do not make a CPU faster."""

_CHUNK_WORK = 1e9
"""Multiplications between two returns to Python, where Ctrl-C and the progress bar work."""


_HANDED_ON = 3
"""How many unfinished starts go on with the next solver."""


_DIVERGED = 10 * DEGENERATE

_PATIENCE = 1000
"""A degenerate start ends once this many more sweeps would shed under 0.1% of its loss."""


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
    horizon = solvers[0].max_steps * (1 if len(solvers) == 1 else 10) if cull else None
    finishes = race(objective, solvers[0], start, count, horizon, activity)
    while len(solvers) > 1 and leader(objective, finishes).code == Code.MAX_STEPS:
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
    Lanes and chunks depend on shapes alone, so the answer does not depend on the machine's speed,
    and one program serves the whole race.
    """
    placement = place(objective, solver)
    width = (
        min(width * placement.lanes_apart, count)
        if width
        else _width(objective, count, placement.lanes_apart)
    )
    work = math.ceil(width / placement.lanes_apart) * objective.work
    longest = int(np.clip(_CHUNK_WORK / work, 1, 320) // solver.effort()) or 1
    chunk = shortest = min(longest, 20)
    lanes = Lanes(placement, [start(k) for k in range(width)])
    occupants, waiting = dict(enumerate(range(width))), iter(range(width, count))
    finishes: dict[int, Finish] = {}
    best, offset = np.inf, float(objective.offset)
    while occupants:
        paces = lanes.run(chunk)
        losses, steps = (lanes.errors + offset).tolist(), lanes.state.steps.tolist()
        finished = len(finishes)
        best = min(best, *(losses[lane] for lane in occupants))
        for lane in list(occupants):
            code, pace, loss = Code(lanes.state.code[lane]), paces[lane], losses[lane]
            if code == Code.RUNNING and 0 < pace < np.inf:
                crawls = pace * _PATIENCE / solver.effort() < 1e-3 * loss
                if horizon and loss - best > pace * (horizon - steps[lane]):
                    code = Code.LOST
                elif crawls and max(excess(objective, lanes.params(lane)).values()) > _DIVERGED:
                    code = Code.DEGENERATE
            if code == Code.RUNNING:
                continue
            finishes[occupants.pop(lane)] = Finish(lanes.params(lane), loss, steps[lane], code)
            lanes.stop(lane)
            if (number := next(waiting, None)) is not None:
                occupants[lane], steps[lane] = number, 0
                lanes.refill(lane, start(number))
        # Chunks are short while lanes keep falling free, and grow while none does.
        chunk = min(2 * chunk, longest) if len(finishes) == finished else max(chunk // 2, shortest)
        running = sum(steps[lane] for lane in occupants) / max(solver.max_steps, 1)
        progress.report(activity, (len(finishes) + running) / count)
    return [finishes[k] for k in range(count)]


def _width(objective: Objective, count: int, devices: int) -> int:
    """Lanes that share the starts evenly. An accelerator takes many more than a CPU."""
    work, lanes = (_LANE_WORK, 8) if jax.default_backend() == "cpu" else (1000 * _LANE_WORK, 4096)
    most = devices * int(np.clip(work // objective.work, 1, lanes))
    return math.ceil(count / math.ceil(count / most))


def leader(objective: Objective, finishes: Sequence[Finish]) -> Finish:
    """The best start.

    Of those that differ only by rounding and tolerance the first is taken, so that a change of
    units, which changes the rounding, does not change the choice.
    """
    least = min(finish.loss for finish in finishes)
    tie = 1e-10 * abs(least - objective.offset) + objective.floor
    tied = [finish for finish in finishes if finish.loss <= least + tie]
    return min(tied, key=lambda finish: finish.code != Code.CONVERGED)
