"""The pure layer's solvers."""

from jaxcpd.linalg.arrays import Tree, precise
from jaxcpd.linalg.programs import compiled
from jaxcpd.multistart.plan import choose
from jaxcpd.objective.objective import Objective
from jaxcpd.objective.term import Update
from jaxcpd.problem.problem import Problem
from jaxcpd.solvers.als import ALS
from jaxcpd.solvers.base import Solver
from jaxcpd.solvers.driver import Status, advance, begin
from jaxcpd.solvers.sweep import sweep


@precise
def solve(problem: Problem, params: Tree, solver: Solver | None = None) -> tuple[Tree, Status]:
    """Run a solver from given parameters to its end. `jit` and `vmap` apply; `grad` does not."""
    if getattr(solver, "consensus", None) is not None:
        raise ValueError("Consensus keeps a copy of the parameters for each data set. Use fit.")
    objective = problem.pure(params)
    return compiled(_solve, objective, choose(objective, solver)[-1], params)


@precise
def als_step(problem: Problem, params: Tree, update: Update = "exact") -> Tree:
    """One plain sweep of `ALS` over all modes. `jit` and `vmap` apply."""
    objective = problem.pure(params)
    choose(objective, ALS(update))
    return compiled(sweep, objective, params, update=update)


def _solve(objective: Objective, solver: Solver, params: Tree) -> tuple[Tree, Status]:
    iterate, steps, code = advance(
        objective, solver, begin(objective, solver, params), solver.max_steps
    )
    return iterate.params, Status(iterate.error + objective.offset, steps, code)
