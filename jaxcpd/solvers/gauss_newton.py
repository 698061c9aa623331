"""Damped Gauss-Newton."""

import jax.numpy as jnp

from jaxcpd.algebra.arrays import Tree
from jaxcpd.algebra.solves import conjugate_gradients
from jaxcpd.algebra.trees import inner, moved, scaled, select, value_and_gradient
from jaxcpd.model.objective import Objective
from jaxcpd.solvers.base import Iterate, Solver, constraint_objection, penalty_objection, rounding
from jaxcpd.solvers.curvature import Curvature

_INNER_STEPS = 40


class GaussNewton(Solver):
    """Levenberg-Marquardt steps on all factors at once; the cure for collinear factors.

    Each step is found by conjugate gradients, from the factors' Gram matrices alone, with the
    blocks of ALS as the preconditioner. No Jacobian is formed.
    """

    def __init__(self, *, tol: float = 1e-12, max_steps: int = 500) -> None:
        super().__init__(tol, max_steps)

    def init(self, objective: Objective, params: Tree) -> Tree:
        """The damping, in proportion to the misfit, and the factor by which a failure raises it."""
        misfit = jnp.abs(objective.error(params)) / objective.energy
        return 0.1 * jnp.minimum(misfit, 1) + jnp.finfo(misfit.dtype).eps, jnp.full_like(misfit, 2)

    def step(self, objective: Objective, iterate: Iterate) -> Iterate:
        params, error, _, (damping, growth) = iterate
        descent = scaled(-0.5, value_and_gradient(objective.error, params)[1])
        curvature = Curvature(objective, params, damping)
        step = conjugate_gradients(
            curvature.operator(), descent, curvature.inverse(), 1e-2, _INNER_STEPS
        )
        trial = moved(params, 1, step)
        trial_error, promised = objective.error(trial), inner(step, descent)
        noise = rounding(objective, error)
        ratio = (error - trial_error + noise) / (promised + noise)
        good = ratio > 0
        eased = damping * jnp.maximum(0.1, 1 - (2 * ratio - 1) ** 3)
        carry = select(good, (eased, jnp.full_like(growth, 2)), (damping * growth, 2 * growth))
        # A heavily damped step promises little even far from an optimum.
        gain = promised * (1 + 100 * damping)
        params, error = select(good, (trial, trial_error), (params, error))
        return Iterate(params, error, gain, carry)

    def objection(self, objective: Objective) -> str | None:
        return penalty_objection(objective) or constraint_objection(objective)

    def effort(self) -> int:
        return 10
