"""Many starts through one solver, in bounded memory."""

import collections
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from jaxcpd import defaults
from jaxcpd.linalg.arrays import Tree, phase
from jaxcpd.linalg.trees import each_row, joined, replaced_rows, rows_of
from jaxcpd.multistart.executor import Executor
from jaxcpd.multistart.placement import Placement
from jaxcpd.multistart.starts import StartingPoints
from jaxcpd.objective.degeneracy import excess
from jaxcpd.objective.objective import Objective
from jaxcpd.solvers.base import Solver
from jaxcpd.solvers.driver import Code, State


class Start(NamedTuple):
    """Where one start stands, on the host, and its losses by step in each stage so far."""

    params: Tree
    loss: float
    steps: int
    code: Code
    history: tuple[tuple[str, np.ndarray], ...] = ()

    def after(self, earlier: "Start") -> "Start":
        """As the sequel to another."""
        return self._replace(
            steps=earlier.steps + self.steps, history=earlier.history + self.history
        )


def run_starts(
    objective: Objective,
    solver: Solver,
    points: StartingPoints,
    placement: Placement,
    executor: Executor,
    horizon: int | None,
    hopeless: Callable[[Objective, Tree, int], bool] | None = None,
) -> Iterator[tuple[dict[int, Start], float]]:
    """Run every start to its end, making each when there is room for it.

    After each chunk of steps, it yields the starts that have ended and the share of work done. A
    start is lost once it could not catch the leader by step `horizon` at its present pace. Batches
    and chunks depend on shapes alone, so the answer does not depend on the machine's speed or
    cores. If the leader is slow and found `hopeless`, all starts under way end as degenerate.
    """
    room, shortest, longest = _sizes(objective, solver, placement)
    offset, chunk, converged = float(objective.offset), shortest, list[tuple[float, int]]()
    under_way, numbers, made, best_ended = list[State](), np.arange(0), 0, np.inf
    check, trails = defaults.HOPELESS_STEPS, collections.defaultdict[int, list[np.ndarray]](list)
    while made < len(points) or len(numbers):
        vacant = (max(room, placement.width) - len(numbers)) // placement.width * placement.width
        if new := range(made, min(len(points), made + vacant)):
            params = _made(objective, solver, points, new, placement, longest + 1)
            under_way.append(placement.begin(params, rows_of(points.frequencies, new)))
            numbers, made = np.append(numbers, new), new.stop
        before = joined(under_way)
        trail = np.zeros((len(numbers), longest + 1))
        states = placement.advance(before._replace(trail=trail), chunk)
        for number, row, old, now in zip(
            numbers.tolist(), np.asarray(states.trail), before.steps, states.steps
        ):
            trails[number].append(row[np.arange(old + 1, now + 1) % len(row)] + offset)
        states = states._replace(trail=None)
        errors, steps, codes = states.iterate.error, states.steps, states.code.copy()
        losses = np.where(codes == Code.NON_FINITE, np.inf, errors) + offset
        with np.errstate(invalid="ignore"):
            paces = np.where(before.steps > 0, before.iterate.error - errors, np.inf) / chunk
        best = min(best_ended, losses.min())
        converged += zip(errors[codes == Code.CONVERGED], steps[codes == Code.CONVERGED])
        last = horizon and min(horizon, _time_allowed(converged, best - offset, len(points)))
        for k in np.flatnonzero((codes == Code.RUNNING) & (paces > 0) & (paces < np.inf)):
            if last and losses[k] - best > paces[k] * max(last - steps[k], chunk):
                codes[k] = Code.LOST
            elif (
                paces[k] * defaults.PATIENCE < defaults.WORTH_WAITING * losses[k] * solver.effort()
            ):
                params = rows_of(placement.params(rows_of(states, [k])), 0)
                if max(executor.total(excess(objective, params)).values()) > defaults.DIVERGED:
                    codes[k] = Code.DEGENERATE
        k = losses.argmin()
        if hopeless and codes[k] == Code.RUNNING and losses[k] <= best and steps[k] >= check:
            check, params = 2 * steps[k], rows_of(placement.params(rows_of(states, [k])), 0)
            if hopeless(objective, params, int(steps[k])):
                codes[codes == Code.RUNNING] = Code.DEGENERATE
        running, ended = codes == Code.RUNNING, {}
        if not running.all():
            best_ended = min(best_ended, losses[~running].min())
            ends = each_row(placement.params(rows_of(states, ~running)))
            for k, params in zip(np.flatnonzero(~running), ends):
                history = ((solver.describe(), np.concatenate(trails.pop(int(numbers[k])))),)
                ended[int(numbers[k])] = Start(
                    params, float(losses[k]), int(steps[k]), Code(codes[k]), history
                )
            states, numbers = rows_of(states, running), numbers[running]
        under_way = []
        if len(numbers):
            placement, states = placement.after(states)
            under_way = [states]
        # Chunks are short while starts keep ending, and grow while none does.
        chunk = max(chunk // 2, shortest) if ended else min(2 * chunk, longest)
        done = made - len(numbers) + steps[running].sum() / max(solver.max_steps, 1)
        yield ended, done / len(points)


def _time_allowed(converged: list[tuple[float, int]], least: float, count: int) -> float:
    """The steps that the other starts get, once most have converged to the least error."""
    steps = [own for error, own in converged if error - least <= defaults.AGREED_ERROR * abs(least)]
    return defaults.STRAGGLING * max(steps) if len(steps) > max(count / 2, 2) else np.inf


def _sizes(objective: Objective, solver: Solver, placement: Placement) -> tuple[int, int, int]:
    """How many starts may be under way, and the fewest and most steps in a chunk."""
    affordable = placement.chunk_work / placement.work
    batches = min(affordable, defaults.SCRATCH / objective.scratch, defaults.BATCHES)
    longest = max(int(min(affordable, defaults.LONGEST_CHUNK) // solver.effort()), 1)
    return placement.width * max(int(batches), 1), min(longest, defaults.SHORTEST_CHUNK), longest


def _made(
    objective: Objective,
    solver: Solver,
    points: StartingPoints,
    numbers: range,
    placement: Placement,
    length: int,
) -> Tree:
    """Starting points. Under ALS, random ones are orthonormal before and after a first sweep.

    From a random start, ALS often puts two columns on one component and none on another, and then
    crawls for thousands of sweeps. This keeps them apart (Sharan and Valiant, 2017). More such
    sweeps would lead most starts to one optimum, which on real data is often not the best. It
    keeps a trail of the usual `length`, so that one program serves.
    """
    params, random = points.make(numbers)
    free = [
        (mode.name, key)
        for mode in objective.modes
        if mode.coupling.rowwise
        and not (mode.constraints or mode.name in objective.evolving.values())
        for key, factor in params["modes"][mode.name].items()
        if np.ndim(factor) == 3 and factor.shape[1] >= factor.shape[2] > 1
    ]
    if not (solver.alternates and random.any() and free):
        return params
    states = placement.begin(_orthonormal(rows_of(params, random), free))
    states = states._replace(trail=np.zeros((len(states.code), length)))
    swept = _orthonormal(placement.params(placement.advance(states, 1)), free)
    return replaced_rows(params, random, swept)


def _orthonormal(params: Tree, free: list[tuple[str, str]]) -> Tree:
    """Each column keeps its side, so that copies of a factor that nearly agree still do."""
    modes = {name: dict(own) for name, own in params["modes"].items()}
    for name, key in free:
        bases, triangles = np.linalg.qr(modes[name][key])
        modes[name][key] = bases * phase(triangles.diagonal(0, -2, -1))[..., None, :]
    return params | {"modes": modes}
