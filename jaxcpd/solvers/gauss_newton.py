"""Damped Gauss-Newton."""

from typing import ClassVar

import numpy as np

from jaxcpd import defaults
from jaxcpd.linalg.arrays import Tree, namespace
from jaxcpd.linalg.solves import conjugate_gradients
from jaxcpd.linalg.trees import inner, moved, select
from jaxcpd.objective.objective import Objective
from jaxcpd.solvers.base import Iterate, Solver, constraint_objection, penalty_objection
from jaxcpd.solvers.curvature import Curvature


class GaussNewton(Solver):
    """Levenberg-Marquardt steps on all factors at once; the cure for collinear factors.

    Each step is found by conjugate gradients, from the factors' Gram matrices alone, with the
    blocks of ALS as the preconditioner. No Jacobian is formed.
    """

    closed_form: ClassVar[bool] = True

    def __init__(self, *, tol: float = 1e-12, max_steps: int = 500) -> None:
        super().__init__(tol, max_steps)

    def init(self, objective: Objective, params: Tree) -> Tree:
        """The damping, in proportion to the misfit, and the factor by which a failure raises it."""
        misfit = abs(objective.error(params)) / objective.energy
        xp = namespace(misfit)
        damping = defaults.NEWTON_DAMPING * xp.minimum(misfit, 1) + np.finfo(misfit.dtype).eps
        return damping, xp.full_like(misfit, 2)

    def step(self, objective: Objective, iterate: Iterate) -> Iterate:
        params, error, _, (damping, growth) = iterate
        xp, curvature = namespace(error), Curvature(objective, params, damping)
        descent, operator = curvature.normal_equations()
        step = conjugate_gradients(
            operator, descent, curvature.inverse(), *defaults.NEWTON_INNER, error.ndim
        )
        trial = moved(params, 1, step)
        trial_error, promised = objective.error(trial), inner(step, descent, error.ndim)
        noise = objective.rounding(error)
        ratio = (error - trial_error + noise) / (promised + noise)
        good = ratio > 0
        # Nielsen's rule for the damping.
        eased = damping * xp.maximum(0.1, 1 - (2 * ratio - 1) ** 3)
        carry = select(good, (eased, xp.full_like(growth, 2)), (damping * growth, 2 * growth))
        # A heavily damped step promises little even far from an optimum.
        gain = promised * (1 + 100 * damping)
        params, error = select(good, (trial, trial_error), (params, error))
        return Iterate(params, error, gain, carry)

    def objection(self, objective: Objective) -> str | None:
        return penalty_objection(objective) or constraint_objection(objective)

    def effort(self) -> int:
        return 10
