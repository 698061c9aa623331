"""Alternating least squares."""

import jax.numpy as jnp

from jaxcpd.algebra.arrays import Tree
from jaxcpd.algebra.node import changed, static
from jaxcpd.algebra.trees import difference, moved, scaled, select
from jaxcpd.model.objective import Objective
from jaxcpd.solvers.base import Iterate, Solver, penalty_objection, rounding
from jaxcpd.solvers.sweep import Update, sweep


class ALS(Solver):
    """Solve for one mode at a time, the others held.

    Args:
        update: How a shared factor is updated. "exact" solves the summed normal equations, and
            never raises the loss. The other two average each data set's own solution, which a
            network can do by consensus: "blue" weights each by 1 / (sigma^2 tr(Gram^-1)), and
            "average" by 1 / sigma^2, with sigma relative to the data set's norm. They stop near an
            optimum rather than at it, so refinement always uses "exact".
        accelerate: With the exact update, start each sweep a little further along the last one's
            direction, and undo it if the loss rises.
    """

    update: Update = static()
    accelerate: bool = static()

    def __init__(
        self,
        update: Update = "exact",
        *,
        tol: float = 1e-12,
        max_steps: int = 5000,
        accelerate: bool = True,
    ) -> None:
        super().__init__(tol, max_steps)
        if update not in ("exact", "blue", "average"):
            raise ValueError(f"update must be 'exact', 'blue' or 'average', not {update!r}.")
        self.update, self.accelerate = update, bool(accelerate)

    def init(self, objective: Objective, params: Tree) -> Tree:
        return scaled(0, params), jnp.zeros((), jnp.int32)

    def step(self, objective: Objective, iterate: Iterate) -> Iterate:
        if self.update != "exact" or not self.accelerate:
            params = sweep(objective, iterate.params, self.update)
            error = objective.error(params)
            return Iterate(params, error, jnp.abs(iterate.error - error), iterate.carry)
        move, streak = iterate.carry
        momentum = (streak / (streak + 3)).astype(iterate.error.dtype)
        params = sweep(
            objective, objective.feasible(moved(iterate.params, momentum, move)), "exact"
        )
        error = objective.error(params)
        fell = iterate.error - error
        good = (fell > 0) | (streak == 0)
        # Momentum can overshoot to a point that is no better, so only a plain sweep may end a fit.
        stalled = fell <= self.tol * jnp.abs(error) + rounding(objective, error)
        params, error = select(good, (params, error), iterate[:2])
        carry = difference(params, iterate.params), jnp.where(good & ~stalled, streak + 1, 0)
        return Iterate(params, error, jnp.where(streak == 0, jnp.abs(fell), jnp.inf), carry)

    def objection(self, objective: Objective) -> str | None:
        handled = [mode.name for mode in objective.modes if mode.coupling.overrides("update")]
        return penalty_objection(objective, handled)

    def for_refinement(self) -> Solver:
        return self if self.update == "exact" else changed(self, update="exact")

    @property
    def packs(self) -> bool:
        return self.update == "exact"

    def describe(self) -> str:
        return f"ALS({self.update})"


class BlockDescent(ALS):
    """ALS with Newton steps on users' penalties, for those that come with hard constraints."""

    def __init__(self) -> None:
        super().__init__()

    def objection(self, objective: Objective) -> str | None:
        return None

    def describe(self) -> str:
        return "Block descent"
