"""The plain optimum or, where the data do not determine it, one under priors learned with it."""

from typing import Any, Literal, NamedTuple

import numpy as np

from jaxcpd import defaults
from jaxcpd.api.finalise import Found
from jaxcpd.api.init import carried_over
from jaxcpd.api.result import Result
from jaxcpd.api.search import Search
from jaxcpd.compression.full_loss import FullLoss, full_loss
from jaxcpd.compression.rounds import Cores
from jaxcpd.compression.surrogates import states_at, with_surrogates
from jaxcpd.linalg.arrays import Tree, on_host
from jaxcpd.linalg.node import changed
from jaxcpd.multistart.plan import Outcome, Plan, choose, multistart
from jaxcpd.multistart.starts import Given
from jaxcpd.objective.objective import Objective
from jaxcpd.problem.problem import Problem
from jaxcpd.shrinkage.decision import needs_priors
from jaxcpd.shrinkage.learning import first_priors, learn, with_ridges
from jaxcpd.shrinkage.noise import plain_dispersion, with_noise
from jaxcpd.shrinkage.rows import every_rows, has_gaps, with_priors, with_priors_of
from jaxcpd.solvers.base import Solver
from jaxcpd.solvers.driver import Code


def decided(shrink: Any) -> Result | Literal[False] | None:
    """The argument of `fit`, if it leaves nothing to learn."""
    if shrink is False or isinstance(shrink, Result):
        return shrink
    if shrink is True or (isinstance(shrink, str) and shrink == "auto"):
        return None
    raise (ValueError if isinstance(shrink, str) else TypeError)(
        f"shrink must be 'auto', True, False or a Result, not {shrink!r}."
    )


def steps_for(search: Search, problem: Problem, shrink: Any) -> "Search | Shrinking":
    if evolving := [term.name for term in problem.objective.terms if term.form.evolving]:
        if shrink is True:
            raise ValueError(
                f"No priors are learned beside the evolving mode of {evolving[0]!r}. "
                "Leave out shrink."
            )
        return search
    if not problem.objective.shrunk:
        return (
            Shrinking(search, shrink is True)
            if shrink is True or problem.shrink is None
            else search
        )
    if shrink is True:
        raise ValueError("This Problem holds its priors already. Leave shrink out of fit.")
    if problem.shrink and isinstance(search.init, str) and search.init == "auto":
        return search._replace(init=carried_over(problem, problem.shrink))
    return search


class Shrinking(NamedTuple):
    """The steps of a search, for `shrink=True` if `forced`, or else for "auto"."""

    search: Search
    forced: bool

    def compress(self, problem: Problem) -> Problem:
        return self.search.compress(problem)

    def multistart(self, problem: Problem) -> Outcome:
        def hopeless(objective: Objective, params: Tree, steps: int) -> bool:
            loss = full_loss(objective, None, params, problem.executor)
            return self._needed(problem, objective, params, loss, steps)

        possible = self.forced or any(map(has_gaps, problem.fullest().terms))
        return self.search.multistart(problem, hopeless=hopeless if possible else None)

    def refine(self, problem: Problem, every: Outcome) -> Found:
        """A plain fit that was given up is not refined."""
        params, _, steps, code, _ = every.leader
        if self.forced or (code == Code.DEGENERATE and any(map(has_gaps, problem.fullest().terms))):
            loss = full_loss(every.objective, None, params, problem.executor)
            if any(self._needed(problem, every.objective, params, loss, k) for k in (None, steps)):
                return self._shrunk(Found(problem, every, every, loss))
        problem, _, best, loss = found = self.search.refine(problem, every)
        if self._needed(problem, best.objective, best.leader.params, loss):
            return self._shrunk(found)
        return found._replace(problem=changed(problem, dispersion=_dispersion(problem, loss)))

    def _needed(
        self,
        problem: Problem,
        solved: Objective,
        params: Tree,
        loss: FullLoss,
        steps: int | None = None,
    ) -> bool:
        whole, dispersion = problem.fullest(), _dispersion(problem, loss)
        return self.forced or needs_priors(
            whole, solved, params, dispersion, problem.executor, steps
        )

    def _shrunk(self, plain: Found) -> Found:
        """All starts run again under one ridge for all components. The best learns its priors."""
        problem, _, best, loss = plain
        whole, dispersion = problem.fullest(), _dispersion(problem, loss)
        models = on_host(best.objective.lifted(best.leader.params))
        problem = self.search.compress(
            problem.with_objective(with_ridges(whole, models, dispersion))
        )
        solvers = (_solver(problem.objective, defaults.RIDGE_STEPS),)
        best = every = self.search.multistart(
            problem,
            solvers=solvers,
            negligible=defaults.SETTLED * dispersion / defaults.RIDGE_STEPS,
        )
        models = on_host(best.objective.local(best.leader.params))
        whole = with_priors(whole, first_priors(whole, models, dispersion))
        best = best._replace(objective=with_priors_of(best.objective, whole))
        usual = self.search._replace(solver=None)
        for _ in range(defaults.LEARNING_PASSES):
            objective, params, dispersion, settled = _learned(problem, whole, best, dispersion)
            own = with_priors_of(problem.objective, objective)
            problem = changed(problem, objective=own, dispersion=dispersion)
            problem, _, best, loss = usual.finish(problem, params)
            if settled or Cores(own, problem.projections, whole).lossless:
                break
        if self.search.solver is not None:
            plan = Plan((self.search.solver.for_refinement(),), problem.executor)
            last = multistart(_near(best), Given([best.leader.params]), plan)
            best = last._replace(objective=best.objective)
            full = problem.whole() if problem.forms else None
            loss = full_loss(best.objective, full, best.leader.params, problem.executor)
        return Found(problem, every._replace(plan=best.plan), best, loss)


def _near(best: Outcome) -> Objective:
    """Its objective, with surrogates about its leader."""
    return with_surrogates(best.objective, states_at(best.objective, best.leader.params, {}))


def _dispersion(problem: Problem, loss: FullLoss) -> float:
    return plain_dispersion(problem.fullest(), loss.loss - loss.costs, problem.executor)


def _solver(objective: Objective, steps: int) -> Solver:
    """The user's solver is only for the last solve, since it may gain nothing in a few steps."""
    return changed(choose(objective, None)[0], max_steps=steps)


def _learned(
    problem: Problem, whole: Objective, best: Outcome, dispersion: float
) -> tuple[Objective, Tree, float, bool]:
    """Update the priors and take a few steps, in turn. Also says if they had settled already."""
    executor, every, params = problem.executor, list(every_rows(whole)), best.leader.params
    objective = _near(best)
    plan = Plan((_solver(objective, defaults.LEARNING_STEPS),), executor)
    for done in range(defaults.LEARNING_ROUNDS):
        models = on_host(objective.local(params))
        objective = learn(objective, every, models, dispersion, executor)
        objective, dispersion = with_noise(objective, whole, models, problem.estimated, executor)
        before = full_loss(objective, None, params, executor).loss
        params, loss, *_ = multistart(objective, Given([params]), plan, "shrinking").leader
        if abs(before - loss) < defaults.SETTLED * dispersion + objective.rounding(np.array(loss)):
            return objective, params, dispersion, done == 0
    return objective, params, dispersion, False
