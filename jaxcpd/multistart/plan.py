"""Which solvers a fit tries, in which order, and on which starts."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxcpd import defaults
from jaxcpd.data import progress
from jaxcpd.linalg.arrays import Tree
from jaxcpd.linalg.node import changed
from jaxcpd.linalg.trees import rows_of
from jaxcpd.multistart.batches import Run, Start
from jaxcpd.multistart.executor import LOCAL, Executor
from jaxcpd.multistart.merging import followed
from jaxcpd.multistart.starts import Given, StartingPoints
from jaxcpd.objective.objective import Objective
from jaxcpd.solvers.als import ALS, BlockDescent
from jaxcpd.solvers.base import Solver
from jaxcpd.solvers.driver import Code
from jaxcpd.solvers.gauss_newton import GaussNewton
from jaxcpd.solvers.lbfgs import LBFGS
from jaxcpd.solvers.splitting import Splitting, split_modes


class Plan(NamedTuple):
    """Stages of solvers. A later one takes over only if the best start has run out of steps.

    If the plan `prunes`, starts merge, those that have plainly lost end, and only the best few go
    on. A step that gains a `negligible` loss ends a start. So does a leader that is `hopeless`.
    """

    solvers: tuple[Solver, ...]
    executor: Executor = LOCAL
    prunes: bool = False
    done: tuple[Solver, ...] = ()
    negligible: float = 0.0
    hopeless: Callable[[Objective, Tree, int], bool] | None = None
    to_beat: float = np.inf
    """The loss of a leader from elsewhere."""

    def for_refinement(self) -> "Plan":
        return Plan(tuple(solver.for_refinement() for solver in self.solvers), self.executor)


class Outcome(NamedTuple):
    """Every start at its end, the objective that they belong to, and the stages still in play."""

    objective: Objective
    starts: list[Start]
    plan: Plan

    @property
    def leader(self) -> Start:
        """The best start.

        Of those that differ only by rounding and tolerance the first is taken, so that a change of
        units, which changes the rounding, does not change the choice.
        """
        least, objective = min(start.loss for start in self.starts), self.objective
        tie = defaults.TIE * np.abs(least - objective.offset) + objective.floor
        tied = [start for start in self.starts if start.loss <= least + tie]
        return min(tied, key=lambda start: start.code != Code.CONVERGED)


def multistart(
    objective: Objective,
    points: StartingPoints,
    plan: Plan,
    activity: str = "fitting",
    like: int | None = None,
) -> Outcome:
    """Run the stages of a plan.

    The first stage's batches are as wide as for `like` starts, to share an earlier run's program.
    Starts with problems of their own do not compete, so any that is unfinished goes on.
    One that has merged with another ends as that does, but for its count of steps.
    """
    starts, follows = dict[int, Start](), dict[int, int]()
    numbers, like, frequencies = list(range(len(points))), like or len(points), points.frequencies
    while True:
        solver, *later = plan.solvers
        horizon = solver.max_steps * (defaults.HORIZON if later else 1) if plan.prunes else None
        solver = changed(solver, negligible=plan.negligible)
        placement = plan.executor.place(objective, solver, like)
        run = Run(
            objective,
            solver,
            points,
            placement,
            plan.executor,
            horizon,
            plan.hopeless,
            plan.to_beat,
        )
        for share in run.chunks():
            progress.report(activity, share)
        for k, end in run.ended.items():
            end = end._replace(history=tuple((f"{activity}: {n}", x) for n, x in end.history))
            starts[numbers[k]] = end.after(starts[numbers[k]]) if numbers[k] in starts else end
        follows |= {numbers[k]: numbers[first] for k, first in run.follows.items()}
        ends = [
            starts[followed(follows, k)]._replace(steps=starts[k].steps) for k in sorted(starts)
        ]
        outcome = Outcome(objective, ends, plan)
        deciding = [outcome.leader] if frequencies is None else outcome.starts
        if not later or all(start.code != Code.MAX_STEPS for start in deciding):
            return outcome
        numbers = [k for k in sorted(starts) if starts[k].code == Code.MAX_STEPS]
        numbers = sorted(numbers, key=lambda k: starts[k].loss)
        numbers = numbers[: defaults.HANDED_ON] if plan.prunes else numbers
        points = Given([starts[k].params for k in numbers], rows_of(frequencies, numbers))
        plan = plan._replace(solvers=tuple(later), done=(*plan.done, solver))
        like = len(numbers) if plan.executor.on_numpy(objective, later[0], len(numbers)) else 1


def resumed(outcome: Outcome, numbers: Sequence[int], plan: Plan) -> Outcome:
    """Some starts go on by themselves."""
    starts = list(outcome.starts)
    rest = multistart(outcome.objective, Given([starts[k].params for k in numbers]), plan)
    for k, end in zip(numbers, rest.starts):
        starts[k] = end.after(starts[k])
    return rest._replace(starts=starts)


def choose(objective: Objective, solver: Any) -> tuple[Solver, ...]:
    """The solvers to try in turn: the user's, or else the fastest that can handle the objective.

    Accelerated ALS finishes most problems. Gauss-Newton takes over where it crawls, for fewer steps
    if they are dear. Under priors, and beside an evolving mode, it is slower than ALS.
    """
    if split := split_modes(objective):
        return (Splitting.in_place_of(solver, next(iter(split))),)
    if solver is None:
        steps = int(np.clip(defaults.NEWTON_WORK // objective.work, *defaults.NEWTON_STEPS))
        both: tuple[Solver, Solver]
        both = ALS(max_steps=defaults.ALS_STEPS), GaussNewton(max_steps=steps)
        if objective.shrunk:
            both = both[0], ALS(tol=defaults.SHRUNK_TOL)
        if objective.evolving:
            both = both[0], ALS(tol=defaults.SLICE_TOL, max_steps=defaults.SLICE_STEPS)
        plans = [both, (ALS(),), (LBFGS(),), (BlockDescent(),)]
        return next(p for p in plans if not any(s.objection(objective) for s in p))
    if not isinstance(solver, Solver):
        raise TypeError(
            f"solver must be ALS(), GaussNewton(), LBFGS() or Optax(optimizer), not {solver!r}."
        )
    if (objection := solver.objection(objective)) is not None:
        able = [f"{type(s).__name__}()" for s in (ALS(), LBFGS()) if not s.objection(objective)]
        raise ValueError(
            f"{type(solver).__name__} cannot fit this problem: {objection}. "
            f"Leave solver out{''.join(f', or use {name}' for name in able)}."
        )
    return (solver,)
