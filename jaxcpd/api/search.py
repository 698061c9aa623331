"""The middle steps of `fit`: compress, multi-start and refine."""

import contextlib
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxcpd import defaults
from jaxcpd.api.finalise import Found
from jaxcpd.api.init import given_models, given_params
from jaxcpd.api.result import Result
from jaxcpd.compression.full_loss import full_loss
from jaxcpd.compression.joint import Joint
from jaxcpd.compression.refine import refine_best
from jaxcpd.compression.rounds import Cores
from jaxcpd.compression.surrogates import (
    can_hold,
    first_states,
    states_at,
    streamed,
    with_surrogates,
    with_true_losses,
)
from jaxcpd.data.checks import fits_in_memory, whole
from jaxcpd.data.threads import worker_threads
from jaxcpd.linalg.arrays import Tree, double, on_host
from jaxcpd.linalg.cp import CP
from jaxcpd.linalg.node import changed
from jaxcpd.multistart.algebraic import AlgebraicStarts
from jaxcpd.multistart.outliers import without_fitted_outliers
from jaxcpd.multistart.plan import Outcome, Plan, choose, multistart, resumed
from jaxcpd.multistart.signs import with_better_signs
from jaxcpd.multistart.starts import Given, Seeded
from jaxcpd.multistart.uncoupled import fit_alone
from jaxcpd.objective.objective import Models, Objective
from jaxcpd.problem.problem import Problem
from jaxcpd.solvers.base import Solver
from jaxcpd.solvers.driver import Code
from jaxcpd.solvers.splitting import split_modes
from jaxcpd.weighting.sigmas import revised_sigma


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
        if hasattr(init, "weights") and hasattr(init, "factors"):  # TensorLy's is a mapping too.
            init = CP(init.weights, list(init.factors))
        if not (init in ("auto", "random") if named else isinstance(init, Result | Mapping | CP)):
            raise (ValueError if named else TypeError)(
                "init must be 'auto', 'random', a Result, or a mapping from each data set's name "
                f"to a CP, not {init if named else type(init).__name__!r}."
            )
        starts = None if starts is None else whole(starts, "starts")
        return cls(solver, compression, starts, whole(seed, "seed", least=0), init)

    def threads(self, problem: Problem) -> contextlib.AbstractContextManager[None]:
        """Data that stays whole keeps BLAS's threads, for the large products of its starts."""
        forms, small = problem.forms or {}, streamed(problem.objective) if self._refines else {}
        stays = any(form.needs_full_factors and n not in small for n, form in forms.items())
        entries = sum(math.prod(form.shape) for form in forms.values())
        return worker_threads(0 if stays or self.compression is None else entries)

    def compress(self, problem: Problem) -> Problem:
        """The bases span a given start too, so that it loses nothing."""
        self._plan(problem.objective, problem)  # Whatever is refused, is refused before the passes.
        problem = problem if self._refines else problem.in_memory()
        if self.compression is None:
            return changed(problem, objective=problem.whole(), compressed=False)
        around = self._given(problem) if self._refines else None
        if problem.compressed and self.compression.size is None and around is None:
            return problem
        return problem.spanning(self.compression.size, around)

    def multistart(self, problem: Problem, **changes: Any) -> Outcome:
        """With any `changes` to the plan."""
        dtype, models = double(problem.dtype), self._given(problem)
        given = models and given_params(problem.objective, models, self.init, dtype)
        objective = _for_starts(problem.objective, given if (self.starts or 1) == 1 else None)
        plan = self._plan(objective, problem)
        count = self.starts or (1 if models else _usual_starts(objective, plan))
        _check_memory(objective, count)
        algebraic = AlgebraicStarts(objective, dtype, problem.executor) if plan.prunes else None
        points = Seeded(objective, dtype, self.seed, count, algebraic, given)
        return _ranked(
            problem.objective, multistart(objective, points, plan._replace(**changes)), plan
        )

    def refine(self, problem: Problem, every: Outcome) -> Found:
        """The best optimum of the full data.

        If surrogates have plainly misled the starts, new ones run on the data itself. If a sigma
        turns out far too high, all starts go on under a better one, once.
        """
        found = self._refined(problem, every)
        if _misled(found):
            again = self._refined(held := problem.in_memory(), self.multistart(held))
            found = min(found, again, key=lambda own: own.loss.loss)
            problem, every = found.problem, found.every
        if not (revised := _revised_sigmas(found)):
            return found
        problem, earlier = problem.replace(sigma=revised), every.starts
        objective = _for_starts(
            problem.objective, earlier[np.argmin([s.loss for s in earlier])].params
        )
        plan = self._plan(objective, problem)
        every = resumed(every._replace(objective=objective), range(len(earlier)), plan)
        return self._refined(problem, _ranked(problem.objective, every, plan))

    def finish(self, problem: Problem, params: Tree) -> Found:
        """From one start to the full data's optimum."""
        objective = _for_starts(problem.objective, params)
        plan = self._plan(objective, problem)
        every = multistart(objective, Given([params]), plan)
        return self._refined(problem, _ranked(problem.objective, every, plan))

    def settings(self, found: Found) -> dict[str, Any]:
        every, best = found.every, found.best
        solvers = every.plan.done + every.plan.solvers
        used = solvers[: 1 + len(solvers) - len(best.plan.solvers)]
        return {
            "solver": " then ".join(dict.fromkeys(solver.describe() for solver in used)),
            "compression": _described(every.objective, self.compression),
            "starts": len(every.starts),
            "seed": self.seed,
            "shrink": found.problem.objective.shrunk,
        }

    @property
    def _refines(self) -> bool:
        return self.compression is not None and self.compression.refine

    def _plan(self, objective: Objective, problem: Problem) -> Plan:
        executor = problem.executor
        init = self.init if isinstance(self.init, str) else None
        options = {"compression": self.compression, "starts": self.starts, "seed": self.seed}
        solver = executor.solver_for(objective, self.solver, options | {"init": init})
        plan = Plan(choose(objective, solver), executor, prunes=init != "random")
        if self.solver is not None or not self._refines:
            return plan
        return plan._replace(
            negligible=defaults.BEFORE_REFINEMENT * max(float(objective.offset), 0)
        )

    def _given(self, problem: Problem) -> Models | None:
        return None if isinstance(self.init, str) else given_models(problem, self.init)

    def _refined(self, problem: Problem, every: Outcome) -> Found:
        best, whole = every, problem.whole() if problem.forms or self._refines else None
        if self._refines and whole is not None:
            best = _finite(refine_best(Cores(problem.objective, problem.projections, whole), every))
        loss = full_loss(best.objective, whole, best.leader.params, problem.executor)
        return Found(problem, every, best, loss)


def _usual_starts(objective: Objective, plan: Plan) -> int:
    (first, *others), (fewest, most) = objective.terms, defaults.STARTS
    free = not (others or objective.penalties or any(mode.constraints for mode in objective.modes))
    if free and plan.prunes and first.form.has_sure_start(objective.rank(first), fit_alone):
        return 1
    most = defaults.SPLITTING_STARTS if split_modes(objective) else most
    return int(np.clip(defaults.STARTS_WORK // objective.work, fewest, most))


def _for_starts(objective: Objective, params: Tree) -> Objective:
    """With surrogates: about some parameters, which then lose nothing, or about first models."""
    if params is None:
        return with_surrogates(objective, first_states(objective), small=True)
    states = states_at(objective, params, {})
    finite = all(state.is_finite for state in states.values())
    return with_surrogates(objective, states) if finite else _for_starts(objective, None)


def _ranked(objective: Objective, every: Outcome, plan: Plan) -> Outcome:
    """Starts with their true losses. One that was given up, but then leads, is finished."""
    every = with_better_signs(without_fitted_outliers(every, plan), plan)
    while True:
        ranked = _finite(with_true_losses(objective, every))
        best = int(np.argmin([start.loss for start in ranked.starts]))
        if ranked.starts[best].code != Code.LOST:
            return ranked
        every = resumed(every, [best], plan._replace(prunes=False))


def _misled(found: Found) -> bool:
    before, (_, after, _, code, _) = found.every.leader.loss, found.best.leader
    far = before - after > defaults.MISLED * abs(after)
    held = can_hold(found.problem.objective, defaults.WORTH_HOLDING)
    return far and code != Code.CONVERGED and held


def _revised_sigmas(found: Found) -> dict[str, float]:
    objective, errors = found.problem.objective, found.loss.errors
    terms = list(map(objective.term, found.problem.rough_sigmas))
    models = on_host(found.best.objective.local(found.best.leader.params)) if terms else {}
    revised = {t.name: revised_sigma(t, models[t.name], errors[t.name]) for t in terms}
    return {name: sigma for name, sigma in revised.items() if sigma is not None}


def _check_memory(objective: Objective, count: int) -> None:
    size = count * (24 * objective.size + 2000)
    fits_in_memory(size, f"Keeping {count} starts", "Use fewer starts.")


def _finite(outcome: Outcome) -> Outcome:
    objective, (params, loss, *_) = outcome.objective, outcome.leader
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
    shapes = {term.name: term.form.stored_shape for term in objective.terms}
    for name, form in streamed(objective).items():
        size = objective.rank(objective.term(name)) + defaults.SPARE
        shapes[name] = tuple(min(length, size) for length in form.shape)
    whole_data = all(
        shapes[t.name] == tuple(objective.mode(m).layout.member(t.name).length for m in t.modes)
        for t in objective.terms
    )
    if compression is None or whole_data:
        return "on the full data"
    sizes = dict.fromkeys("x".join(map(str, shape)) for shape in shapes.values())
    return f"on cores of {', '.join(sizes)}, {'then' if compression.refine else 'not'} refined"
