"""Many starts through one solver, in bounded memory."""

import collections
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxcpd import defaults
from jaxcpd.linalg.arrays import Tree, phase
from jaxcpd.linalg.trees import each_row, joined, replaced_rows, rows_of
from jaxcpd.multistart.executor import Executor
from jaxcpd.multistart.merging import Clusters, can_merge, followed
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


class Run:
    """Every start to its end, each made when there is room for it.

    With a `horizon`, a start is lost once it could not catch the leader by that step at its present
    pace, and starts that meet are merged. Batches and chunks depend on shapes alone, so the answer
    does not depend on the machine's speed or cores. If the leader is slow and found `hopeless`, all
    starts under way end as degenerate.

    Attributes:
        ended: By number. One that was merged is as it stood then.
        follows: For each of those, the start that it met.
    """

    def __init__(
        self,
        objective: Objective,
        solver: Solver,
        points: StartingPoints,
        placement: Placement,
        executor: Executor,
        horizon: int | None,
        hopeless: Callable[[Objective, Tree, int], bool] | None,
        to_beat: float,
    ) -> None:
        self.objective, self.solver, self.points, self.to_beat = objective, solver, points, to_beat
        self.placement, self.executor = placement, executor
        self.horizon, self.hopeless, self.check = horizon, hopeless, defaults.HOPELESS_STEPS
        self.offset, self.clusters = float(objective.offset), Clusters(objective)
        self.merges = bool(horizon) and executor.holds_all and can_merge(objective)
        self.ended, self.follows = dict[int, Start](), self.clusters.follows
        self.trails = collections.defaultdict[int, list[np.ndarray]](list)
        self.marks = np.full(len(points), np.inf)  # Each start's error after the last chunk.

    def chunks(self) -> Iterator[float]:
        """Take the steps, and after each chunk of them yield the share of the work that is done."""
        objective, solver, points = self.objective, self.solver, self.points
        room, shortest, self.longest = _sizes(objective, solver, self.placement)
        chunk, made, numbers, under_way = shortest, 0, np.arange(0), list[State]()
        while made < len(points) or len(numbers):
            placement, width = self.placement, self.placement.width
            vacant = (max(room, width) - len(numbers)) // width * width
            if new := range(made, min(len(points), made + vacant)):
                params = _made(objective, solver, points, new, placement, self.longest + 1)
                under_way.append(placement.begin(params, rows_of(points.frequencies, new)))
                numbers, made = np.append(numbers, new), new.stop
            before = len(self.ended) - len(self.follows)
            numbers, states = self._chunk(numbers, joined(under_way), chunk)
            under_way, done = [], float(len(self.ended))
            if len(numbers):
                self.placement, states = placement.after(states)
                under_way, done = [states], done + states.steps.sum() / max(solver.max_steps, 1)
            # Chunks are short while starts keep ending, and grow while none does.
            ending = len(self.ended) - len(self.follows) > before
            chunk = max(chunk // 2, shortest) if ending else min(2 * chunk, self.longest)
            yield done / len(points)

    def _chunk(self, numbers: np.ndarray, states: State, chunk: int) -> tuple[np.ndarray, State]:
        """The starts that still run after so many steps. On NumPy they may merge on the way."""
        left = chunk
        while left and len(numbers):
            merges = self.merges and (len(numbers) > 1 or bool(self.clusters))
            count = min(left, self.placement.between_merges(states)) if merges else left
            states, left = self._advanced(numbers, states, count), left - count
            losses = self.offset + np.where(
                states.code == Code.NON_FINITE, np.inf, states.iterate.error
            )
            if merges:
                self._merge(numbers, states, losses)
            if not left:
                self._give_up(numbers, states, losses, chunk)
            if not (running := states.code == Code.RUNNING).all():
                self._end(numbers[~running], rows_of(states, ~running), losses[~running])
                numbers, states = numbers[running], rows_of(states, running)
        return numbers, states

    def _advanced(self, numbers: np.ndarray, before: State, count: int) -> State:
        """With codes that may be written to."""
        trail = np.zeros((len(numbers), self.longest + 1))
        states = self.placement.advance(before._replace(trail=trail), count)
        order = (before.steps[:, None] + np.arange(1, count + 1)) % trail.shape[1]
        rows = np.asarray(states.trail)[np.arange(len(numbers))[:, None], order] + self.offset
        for number, row, taken in zip(numbers.tolist(), rows, states.steps - before.steps):
            self.trails[number].append(row[:taken])
        return states._replace(trail=None, code=states.code.copy())

    def _merge(self, numbers: np.ndarray, states: State, losses: np.ndarray) -> None:
        every = numbers, losses, self.placement.params(states)
        if (converged := states.code == Code.CONVERGED).any():
            self.clusters.add(*rows_of(every, converged))
        if (running := states.code == Code.RUNNING).any():
            for number in self.clusters.merge(*every if running.all() else rows_of(every, running)):
                states.code[numbers == number] = Code.LOST

    def _give_up(self, numbers: np.ndarray, states: State, losses: np.ndarray, chunk: int) -> None:
        """End the starts that are lost or degenerate, by their pace over the last chunk."""
        objective, (errors, steps, codes) = self.objective, (states.iterate.error, *states[1:3])
        with np.errstate(invalid="ignore"):
            paces = (self.marks[numbers] - errors) / chunk
        self.marks[numbers] = errors
        best = min([self.to_beat, losses.min(), *(start.loss for start in self.ended.values())])
        last = self.horizon and min(self.horizon, self._time_allowed(best))
        slow = defaults.WORTH_WAITING * self.solver.effort() / defaults.PATIENCE
        for k in np.flatnonzero((codes == Code.RUNNING) & (paces > 0) & (paces < np.inf)):
            if last and losses[k] - best > paces[k] * max(last - steps[k], chunk):
                codes[k] = Code.LOST
            elif paces[k] < slow * losses[k]:
                sizes = self.executor.total(excess(objective, self._params(states, k)))
                if max(sizes.values()) > defaults.DIVERGED:
                    codes[k] = Code.DEGENERATE
        k = losses.argmin()
        leads = codes[k] == Code.RUNNING and losses[k] <= best
        if self.hopeless and leads and steps[k] >= self.check:
            self.check = 2 * steps[k]
            if self.hopeless(objective, self._params(states, k), int(steps[k])):
                codes[codes == Code.RUNNING] = Code.DEGENERATE

    def _time_allowed(self, best: float) -> float:
        """The steps that the other starts get, once most have converged to the best loss."""
        limit = best + defaults.AGREED_ERROR * abs(best - self.offset)
        steps = [
            own.steps * (defaults.UNMERGED if k in self.follows else 1)
            for k, own in self.ended.items()
            if (end := self.ended.get(followed(self.follows, k)))
            and end.code == Code.CONVERGED
            and end.loss <= limit
        ]
        agreed = len(steps) > max(len(self.points) / 2, 2)
        return defaults.STRAGGLING * max(steps) if agreed else np.inf

    def _params(self, states: State, row: Any) -> Tree:
        return rows_of(self.placement.params(rows_of(states, [row])), 0)

    def _end(self, numbers: np.ndarray, states: State, losses: np.ndarray) -> None:
        rows = numbers.tolist(), losses.tolist(), states.steps.tolist(), states.code.tolist()
        for params, number, loss, steps, code in zip(
            each_row(self.placement.params(states)), *rows
        ):
            history = ((self.solver.describe(), np.concatenate(self.trails.pop(number))),)
            self.ended[number] = Start(params, loss, steps, Code(code), history)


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
