"""Alternating least squares."""

from typing import ClassVar

import numpy as np

from jaxcpd import defaults
from jaxcpd.linalg.anderson import History
from jaxcpd.linalg.arrays import Array, Scalar, Tree, namespace
from jaxcpd.linalg.node import changed, declares, static
from jaxcpd.linalg.trees import flattened, select, unflattened
from jaxcpd.objective.mode import Mode
from jaxcpd.objective.objective import Objective
from jaxcpd.objective.term import Update
from jaxcpd.solvers.base import Iterate, Solver, penalty_objection
from jaxcpd.solvers.consensus import Consensus
from jaxcpd.solvers.stationarity import shortfall
from jaxcpd.solvers.sweep import sweep_and_solves


class ALS(Solver):
    """Solve for one mode at a time, the others held.

    Args:
        update: How a shared factor is updated. "exact" solves the summed normal equations, and
            never raises the loss. The other two average each data set's own solution, which a
            network can do by consensus: "blue" weights each by 1 / (sigma^2 tr(Gram^-1)), and
            "average" by 1 / sigma^2, with sigma relative to the data set's norm. They stop near an
            optimum rather than at it, so refinement always uses "exact".
        accelerate: With the exact update, start each sweep where the last few point to (Anderson
            acceleration, or else momentum), and undo it if the loss rises.
        consensus: Update shared factors by a `Consensus` between neighbours, in place of sums over
            all data sets. Refinement uses the sums.
    """

    update: Update = static()
    accelerate: bool = static()
    consensus: Consensus | None = static()

    alternates: ClassVar[bool] = True
    closed_form: ClassVar[bool] = True
    depth: ClassVar[int] = defaults.ANDERSON_DEPTH

    def __init__(
        self,
        update: Update = "exact",
        *,
        tol: float = 1e-12,
        max_steps: int = 5000,
        accelerate: bool = True,
        consensus: Consensus | None = None,
    ) -> None:
        super().__init__(tol, max_steps)
        if update not in ("exact", "blue", "average"):
            raise ValueError(f"update must be 'exact', 'blue' or 'average', not {update!r}.")
        if consensus is not None and not isinstance(consensus, Consensus):
            raise TypeError(f"consensus must be such as Consensus(rounds=20), not {consensus!r}.")
        self.update, self.consensus = update, consensus
        self.accelerate = bool(accelerate) and consensus is None

    def init(self, objective: Objective, params: Tree) -> Tree:
        if not self.accelerates:
            return ()
        return History.empty(flattened(params, objective.batch(params)), self.depth)

    def step(self, objective: Objective, iterate: Iterate) -> Iterate:
        if not self.accelerates:
            params, error = self._swept(objective, iterate.params, iterate.error)
            return Iterate(params, error, abs(iterate.error - error), ())
        past, xp = iterate.carry, namespace(iterate.error)
        point, plain = flattened(iterate.params, past.streak.shape), past.streak == 0
        ahead = select(plain, point, point + self._leap(past))
        params = objective.feasible(unflattened(ahead, iterate.params))
        params, error = self._swept(objective, params, iterate.error)
        swept = flattened(params, past.streak.shape)
        fell, residual = iterate.error - error, swept - ahead
        # A leap can land on a point that is no better, so only a plain sweep may end a fit.
        gained = fell > self.enough(error) + objective.rounding(error)
        carry = past.after(swept - point, residual, gained)
        params, error = select((fell > 0) | plain, (params, error), iterate[:2])
        return Iterate(params, error, xp.where(plain, abs(fell), np.inf), carry)

    def shortfall(self, objective: Objective, params: Tree) -> Scalar:
        """Where our own update is sure to descend, the last sweep's gain has measured it."""
        return shortfall(objective, params, self.update, measured_modes(objective))

    def objection(self, objective: Objective) -> str | None:
        handled = [mode.name for mode in objective.modes if mode.coupling.overrides("update")]
        return penalty_objection(objective, handled)

    def for_refinement(self) -> Solver:
        if self.update == "exact" and self.consensus is None:
            return self
        return changed(self, update="exact", consensus=None, accelerate=True)

    def describe(self) -> str:
        return f"ALS({self.update}{', by consensus' * (self.consensus is not None)})"

    @property
    def accelerates(self) -> bool:
        return self.accelerate and self.update == "exact"

    def _swept(self, objective: Objective, params: Tree, before: Array) -> tuple[Tree, Array]:
        """The parameters after a sweep, and their error.

        The last quadratics give that without the data, but as a difference of large numbers. It
        serves while its rounding can change no decision. Compiled code would have to find both.
        """
        params, solves = sweep_and_solves(objective, params, self.update)
        if namespace(before) is np and self.update == "exact" and objective.is_quadratic:
            error = objective.error_from(params, solves)
            clear = np.maximum(np.minimum(abs(before - error), error), self.enough(error))
            if (clear > defaults.CANCELLATION * objective.energy).all():
                return params, error
        return params, objective.error(params)

    def _leap(self, past: History) -> Array:
        leap, onwards = past.leap()
        sure = type(leap) is np.ndarray and onwards.all()
        return leap if sure else select(onwards, leap, past.momentum())


def measured_modes(objective: Objective) -> list[str]:
    """The modes whose gain in a sweep bounds their projected gradient."""

    def measured(mode: Mode) -> bool:
        if mode.name in objective.exact_modes:
            return (
                mode.closed_form or bool(mode.constraints) or not mode.coupling.overrides("update")
            )
        quadratic = all(term.form.is_quadratic for term in objective.terms)
        return (
            declares(mode.coupling, "smooth")
            and quadratic
            and not (mode.constraints or objective.penalties)
        )

    return [mode.name for mode in objective.modes if measured(mode)]


class BlockDescent(ALS):
    """ALS with Newton steps on users' penalties, for those that come with hard constraints."""

    def __init__(self) -> None:
        super().__init__()

    def objection(self, objective: Objective) -> str | None:
        return None

    def describe(self) -> str:
        return "Block descent"
