"""The middle steps of `fit`: compress, multi-start and refine."""

import contextlib
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxcpd import defaults
from jaxcpd.api.init import given_models, given_params
from jaxcpd.api.result import Result
from jaxcpd.compression.joint import Joint
from jaxcpd.compression.refine import Cores, refine_best
from jaxcpd.data.checks import fits_in_memory, whole
from jaxcpd.data.threads import worker_threads
from jaxcpd.linalg.arrays import double
from jaxcpd.linalg.cp import CP, absorb
from jaxcpd.linalg.node import changed
from jaxcpd.multistart.algebraic import AlgebraicStarts
from jaxcpd.multistart.plan import Outcome, Plan, choose, multistart
from jaxcpd.multistart.starts import Given, Seeded
from jaxcpd.objective.objective import Models, Objective
from jaxcpd.problem.noise import revised_sigma
from jaxcpd.problem.problem import Problem
from jaxcpd.solvers.base import Solver


class Search(NamedTuple):
    """The arguments of `fit` that say how to look for an optimum."""

    solver: Solver | None
    compression: Joint | None
    starts: int | None
    seed: int
    init: Any

    @classmethod
    def checked(cls, solver: Any, compression: Any, starts: Any, seed: Any, init: Any) -> "Search":
        if compression is not None and not isinstance(compression, Joint):
            raise TypeError(f"compression must be Joint(...) or None, not {compression!r}.")
        named = isinstance(init, str)
        if not (init in ("auto", "random") if named else isinstance(init, Result | Mapping | CP)):
            raise (ValueError if named else TypeError)(
                "init must be 'auto', 'random', a Result, or a mapping from each data set's name "
                f"to a CP, not {init if named else type(init).__name__!r}."
            )
        starts = None if starts is None else whole(starts, "starts")
        return cls(solver, compression, starts, whole(seed, "seed", least=0), init)

    def threads(self, problem: Problem) -> contextlib.AbstractContextManager[None]:
        """Data that stays whole keeps BLAS's threads, for the large products of its starts."""
        forms = (problem.forms or {}).values()
        stays = self.compression is None or any(form.needs_full_factors for form in forms)
        return worker_threads(0 if stays else sum(math.prod(form.shape) for form in forms))

    def compress(self, problem: Problem) -> Problem:
        """The bases span a given start too, so that it loses nothing."""
        self._plan(problem)  # Whatever is refused, is refused before the passes.
        if self.compression is None:
            return changed(problem, objective=problem.whole(), compressed=False)
        around = self._given(problem) if self.compression.refine else None
        if problem.compressed and self.compression.size is None and around is None:
            return problem
        return problem.compress(self.compression.size, around=around)

    def multistart(self, problem: Problem) -> Outcome:
        objective, dtype, plan = problem.objective, double(problem.dtype), self._plan(problem)
        models = self._given(problem)
        affordable = int(np.clip(defaults.STARTS_WORK // objective.work, *defaults.STARTS))
        count = self.starts or (1 if models else affordable)
        _check_memory(objective, count)
        algebraic = AlgebraicStarts(objective, dtype, problem.executor) if plan.prunes else None
        given = models and given_params(objective, models, self.init, dtype)
        points = Seeded(objective, dtype, self.seed, count, algebraic, given)
        return _finite(multistart(objective, points, plan))

    def refine(self, problem: Problem, every: Outcome) -> tuple[Problem, Outcome, Outcome]:
        """The best optimum of the full data.

        If that shows a sigma to be far too high, all starts go on under a better one, once. So the
        problem and the starts are returned too.
        """
        best = self._refined(problem, every)
        if revised := _revised_sigmas(problem, best):
            problem, earlier = problem.replace(sigma=revised), every.starts
            points = Given([start.params for start in earlier])
            every = _finite(multistart(problem.objective, points, self._plan(problem)))
            starts = [b._replace(steps=a.steps + b.steps) for a, b in zip(earlier, every.starts)]
            every = every._replace(starts=starts)
            best = self._refined(problem, every)
        return problem, every, best

    def settings(self, every: Outcome, best: Outcome) -> dict[str, Any]:
        solvers = every.plan.done + every.plan.solvers
        used = solvers[: 1 + len(solvers) - len(best.plan.solvers)]
        return {
            "solver": " then ".join(solver.describe() for solver in used),
            "compression": _described(every.objective, self.compression),
            "starts": len(every.starts),
            "seed": self.seed,
        }

    def _plan(self, problem: Problem) -> Plan:
        objective, executor = problem.objective, problem.executor
        init = self.init if isinstance(self.init, str) else None
        options = {"compression": self.compression, "starts": self.starts, "seed": self.seed}
        solver = executor.solver_for(objective, self.solver, options | {"init": init})
        return Plan(choose(objective, solver), executor, prunes=init != "random")

    def _given(self, problem: Problem) -> Models | None:
        return None if isinstance(self.init, str) else given_models(problem, self.init)

    def _refined(self, problem: Problem, every: Outcome) -> Outcome:
        if self.compression is None or not self.compression.refine:
            return every
        cores = Cores(problem.objective, problem.projections, problem.whole())
        return _finite(refine_best(cores, every))


def _revised_sigmas(problem: Problem, best: Outcome) -> dict[str, float]:
    if not problem.rough_sigmas:
        return {}
    objective, models = best.objective, best.objective.local(best.leader.params)
    errors = problem.executor.total(
        {
            n: objective.term(n).form.squared_error(absorb(models[n])) * problem.executor.holds(n)
            for n in problem.rough_sigmas
        }
    )
    terms = map(objective.term, errors)
    revised = {t.name: revised_sigma(t, objective.rank(t), float(errors[t.name])) for t in terms}
    return {name: sigma for name, sigma in revised.items() if sigma is not None}


def _check_memory(objective: Objective, count: int) -> None:
    size = sum(sum(t.form.shape) * objective.rank(t) for t in objective.terms)
    fits_in_memory(count * (24 * size + 2000), f"Keeping {count} starts", "Use fewer starts.")
    fits_in_memory(
        objective.scratch, "Fitting data of this size as it is", "Use compression=Joint()."
    )


def _finite(outcome: Outcome) -> Outcome:
    objective, (params, loss, _, _) = outcome.objective, outcome.leader
    if np.isfinite(loss):
        return outcome
    labels = objective.penalty_labels()
    values = objective.penalty_values(params)
    broken = [label for label in labels if not np.isfinite(values[label])] or labels
    suspects = [f"the custom penalty on {label!r}" for label in broken]
    suspects += [f"the loss of {t.name!r}" for t in objective.terms if not t.form.is_quadratic]
    suspects += [f"the constraints on {m.name!r}" for m in objective.modes if m.constraints]
    raise ValueError(
        "The loss or its gradient became NaN or infinite in every start. Check "
        f"{' and '.join(suspects) or 'the learning rate'}. Factors can have entries of any sign "
        "unless they are NonNegative()."
    )


def _described(objective: Objective, compression: Joint | None) -> str:
    whole_data = all(
        t.form.stored_shape
        == tuple(objective.mode(m).layout.member(t.name).length for m in t.modes)
        for t in objective.terms
    )
    if compression is None or whole_data:
        return "on the full data"
    shapes = dict.fromkeys("x".join(map(str, t.form.stored_shape)) for t in objective.terms)
    return f"on cores of {', '.join(shapes)}, {'then' if compression.refine else 'not'} refined"
