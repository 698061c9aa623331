"""The pure layer's solvers, and the choice of one."""

from typing import Any

import jax

from jaxcpd.algebra.arrays import Tree
from jaxcpd.data import sites
from jaxcpd.model.leaves import precise
from jaxcpd.model.objective import Objective
from jaxcpd.model.problem import Problem
from jaxcpd.solvers.als import ALS, BlockDescent
from jaxcpd.solvers.base import Solver
from jaxcpd.solvers.driver import Status, advance, begin
from jaxcpd.solvers.gauss_newton import GaussNewton
from jaxcpd.solvers.lbfgs import LBFGS
from jaxcpd.solvers.sweep import Update, sweep


def choose(objective: Objective, solver: Any) -> tuple[Solver, ...]:
    """The solvers to try in turn: the user's, or else the fastest that can handle the objective.

    Accelerated ALS compiles fastest and finishes most problems. Gauss-Newton takes over where it
    crawls, for fewer steps if they are dear.
    """
    if solver is not None and not isinstance(solver, Solver):
        raise TypeError(
            f"solver must be ALS(), GaussNewton(), LBFGS() or Optax(optimizer), not {solver!r}."
        )
    if sites.several():
        solver = solver or ALS()
        objection = solver.objection(objective) if type(solver) is ALS else "it needs solver=ALS()"
        if objection is not None:
            raise ValueError(f"This fit cannot run across processes: {objection}.")
    if solver is None:
        newton = GaussNewton(max_steps=min(max(int(3e9 / objective.work), 25), 500))
        plans = [(ALS(max_steps=400), newton), (ALS(),), (LBFGS(),), (BlockDescent(),)]
        return next(p for p in plans if not any(s.objection(objective) for s in p))
    if (objection := solver.objection(objective)) is not None:
        able = [f"{type(s).__name__}()" for s in (ALS(), LBFGS()) if not s.objection(objective)]
        raise ValueError(
            f"{type(solver).__name__} cannot fit this problem: {objection}. "
            f"Leave solver out{''.join(f', or use {name}' for name in able)}."
        )
    return (solver,)


@precise
def solve(problem: Problem, params: Tree, solver: Solver | None = None) -> tuple[Tree, Status]:
    """Run a solver from given parameters to its end. `jit` and `vmap` apply; `grad` does not."""
    if getattr(solver, "consensus", None) is not None:
        raise ValueError("Consensus keeps a copy of the parameters for each data set. Use fit.")
    objective = problem.pure(params)
    return _solve(objective, choose(objective, solver)[-1], params)


@precise
def als_step(problem: Problem, params: Tree, update: Update = "exact") -> Tree:
    """One plain sweep of `ALS` over all modes. `jit` and `vmap` apply."""
    objective = problem.pure(params)
    choose(objective, ALS(update))
    return _sweep(objective, params, update)


@jax.jit
def _solve(objective: Objective, solver: Solver, params: Tree) -> tuple[Tree, Status]:
    iterate, steps, code = advance(
        objective, solver, begin(objective, solver, params), solver.max_steps
    )
    return iterate.params, Status(iterate.error + objective.offset, steps, code)


_sweep = jax.jit(sweep, static_argnums=2)
