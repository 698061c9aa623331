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
from jaxcpd.solvers.lanes import Finish, Lanes

_LANE_WORK = 2e6
"""Multiplications in a sweep over all lanes, beyond which more lanes do not make a CPU faster."""

_CHUNK_WORK = 1e9
"""Multiplications between two returns to Python, where Ctrl-C and the progress bar work."""


_HANDED_ON = 3
"""How many unfinished starts go on with the next solver."""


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
    Lanes and chunks depend on shapes alone, so the answer does not depend on the machine's speed,
    and one program serves the whole race.
    """
    width = width or _width(objective, count)
    chunk = int(np.clip(_CHUNK_WORK / (width * objective.work), 1, 50) // solver.effort()) or 1
    lanes = Lanes(objective, solver, [start(k) for k in range(width)])
    occupants, waiting = dict(enumerate(range(width))), iter(range(width, count))
    finishes: dict[int, Finish] = {}
    best, offset = np.inf, float(objective.offset)
    while occupants:
        paces = lanes.run(chunk)
        reports = {lane: lanes.report(lane, offset) for lane in occupants}
        best = min(best, *(report.loss for report in reports.values()))
        for lane, report in reports.items():
            if report.code == Code.RUNNING and 0 < (pace := paces[lane]) < np.inf:
                if horizon and report.loss - best > pace * (horizon - report.steps):
                    report = report._replace(code=Code.LOST)
                elif pace * _PATIENCE / solver.effort() < 1e-3 * report.loss and _diverges(
                    objective, report
                ):
                    report = report._replace(code=Code.DEGENERATE)
            if report.code == Code.RUNNING:
                continue
            finishes[occupants.pop(lane)] = report
            lanes.stop(lane)
            if (number := next(waiting, None)) is not None:
                occupants[lane] = number
                lanes.refill(lane, start(number))
        running = sum(reports[lane].steps for lane in occupants) / max(solver.max_steps, 1)
        progress.report(activity, (len(finishes) + running) / count)
    return [finishes[k] for k in range(count)]


def _width(objective: Objective, count: int) -> int:
    """Lanes that share the starts evenly. An accelerator takes many more than a CPU."""
    work, lanes = (_LANE_WORK, 32) if jax.default_backend() == "cpu" else (500 * _LANE_WORK, 4096)
    most = int(np.clip(work // objective.work, 1, lanes))
    return math.ceil(count / math.ceil(count / most))


def _diverges(objective: Objective, report: Finish) -> bool:
    return max(excess(objective, report.params).values()) > 10 * DEGENERATE
