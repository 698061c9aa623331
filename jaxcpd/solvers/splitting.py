"""AO-ADMM for an evolving mode under constraints (Roald et al. 2022).

The mode's factor meets those constraints, and a copy of it has equal cross products. Each sweep
pulls the factor towards its copy, and the multipliers close the gap.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import ClassVar, NamedTuple

import numpy as np

from jaxcpd import defaults
from jaxcpd.constraints.evolving import EqualCrossProducts, pulled, squared_gap, stiffness_for
from jaxcpd.constraints.placed import Constraints
from jaxcpd.couplings.block import Params
from jaxcpd.linalg.anderson import History
from jaxcpd.linalg.arrays import Array, Scalar, Tree, namespace
from jaxcpd.linalg.node import changed, recast
from jaxcpd.linalg.products import Memo, as_slices, as_stack
from jaxcpd.linalg.solves import Quadratic, diagonal
from jaxcpd.linalg.trees import flattened, scaled, select, unflattened
from jaxcpd.objective.mode import Mode
from jaxcpd.objective.objective import Objective
from jaxcpd.solvers.als import ALS
from jaxcpd.solvers.base import Iterate, Solver
from jaxcpd.solvers.sweep import offers, sweep


class Pulled(Mode):
    """Its factor costs a `stiffness` for each slice and column times the squared way to `goal`."""

    goal: Array = dataclasses.field(kw_only=True)
    stiffness: Array = dataclasses.field(kw_only=True)

    def update(
        self,
        params: Params,
        quadratics: Mapping[str, Quadratic],
        penalty: Callable[[Params], Array] | None = None,
    ) -> Params:
        ((name, own),), constraints = quadratics.items(), self.constraints
        own = pulled(own, self.goal, self.stiffness)
        smooth = penalty is not None or len(constraints.rough) < len(constraints.placed)
        if smooth or constraints.boxed:
            return super().update(params, {name: own}, penalty)
        return {"latent": self._by_columns(own, params["latent"])}

    def _by_columns(self, quadratic: Quadratic, stack: Array) -> Array:
        """HALS, which is exact for sets that take each slice's column alone. ADMM is slower."""
        count, rank, xp = self.stiffness.shape[-2], stack.shape[-1], namespace(stack)
        most = as_slices(diagonal(quadratic.gram), count).max(axis=-2, keepdims=True)
        for k in range(rank):
            step = as_stack(
                as_slices(quadratic.descent(stack), count) / xp.where(most > 0, most, 1)
            )
            column = self.constraints.feasible({"latent": (stack + step)[..., k, None]})["latent"]
            stack = xp.where(np.arange(rank) == k, column, stack)
        return stack

    def cost(self, params: Params, batch: int = 0) -> Scalar:
        return super().cost(params, batch) + squared_gap(
            params["latent"] - self.goal, self.stiffness
        )


class _Carry(NamedTuple):
    """By mode, the copy's parameters, and its multipliers over the stiffness.

    `change` is the last sweep's, and `steps` counts them.
    """

    copies: dict[str, Params]
    duals: dict[str, Array]
    past: History
    change: Array
    steps: Array


class Splitting(Solver):
    """ALS on the augmented Lagrangian, under Anderson acceleration."""

    closed_form: ClassVar[bool] = True

    def __init__(self, tol: float, max_steps: int) -> None:
        super().__init__(tol, max_steps)

    @classmethod
    def in_place_of(cls, solver: object, mode: str) -> "Splitting":
        """With the limits of any `ALS` that the user has given."""
        if solver is None:
            return cls(*defaults.SPLITTING)
        if type(solver) is ALS and solver.for_refinement() is solver:
            return cls(solver.tol, solver.max_steps)
        raise ValueError(
            f"The constraints on the evolving mode {mode!r} need AO-ADMM. Leave solver out, or use "
            "ALS() for its tol and max_steps."
        )

    def init(self, objective: Objective, params: Tree) -> Tree:
        stacks = {name: params["modes"][name]["latent"] for name in split_modes(objective)}
        copies = {name: own.params(stacks[name]) for name, own in split_modes(objective).items()}
        duals, batch = {name: 0 * stack for name, stack in stacks.items()}, objective.batch(params)
        point = flattened((params, copies, duals), batch)
        past = History.empty(point, defaults.ANDERSON_DEPTH)
        return _Carry(copies, duals, past, 0 * point[..., 0], past.streak)

    def step(self, objective: Objective, iterate: Iterate) -> Iterate:
        """The loss need not fall, so a leap is judged by how far the next sweep has to move.

        On a set that is not convex, ADMM can circle. So the pull doubles now and then, and so does
        the gain that ends a start.
        """
        (copies, duals, past, before, steps), xp = iterate.carry, namespace(iterate.error)
        first, period, most = defaults.SPLITTING_DOUBLINGS
        pull, later = (
            2.0 ** xp.clip((k - first) // period, 0, most).astype(before.dtype)
            for k in (steps, steps + 1)
        )
        state, plain = (iterate.params, copies, duals), past.streak == 0
        point = flattened(state, past.streak.shape)
        ahead = select(plain, point, point + past.leap()[0])
        new, change = _round(objective, unflattened(ahead, state), pull)
        swept, good = (
            flattened(new, past.streak.shape),
            plain | (change < defaults.SPLITTING_SLACK * before),
        )
        past = past.after(swept - point, swept - ahead, good & (later == pull))
        (params, copies, duals), change = select(good, (new, change), (state, before))
        error = objective.error(params)
        gain = xp.where(good, (change + abs(iterate.error - error)) / pull, np.inf)
        carry = _Carry(copies, scaled(pull / later, duals), past, change, steps + 1)
        return Iterate(params, error, gain, carry)

    def shortfall(self, objective: Objective, params: Tree) -> Scalar:
        """The last sweep's gain has measured it, and the gap."""
        return 0.0

    def describe(self) -> str:
        return "AO-ADMM"


def split_modes(objective: Objective) -> dict[str, EqualCrossProducts]:
    placed = (
        (mode.name, p.constraint) for mode in objective.modes for p in mode.constraints.placed
    )
    return {name: own for name, own in placed if isinstance(own, EqualCrossProducts)}


def _round(objective: Objective, state: Tree, pull: Array) -> tuple[Tree, Array]:
    """The next state, and the squares of the primal and dual residuals in units of the loss."""
    params, copies, duals = state
    split, modes = split_modes(objective), {mode.name: mode for mode in objective.modes}
    stiffness = scaled(pull, _stiffness(objective, params))
    olds = {name: own.factor(copies[name]) for name, own in split.items()}
    for name, own in split.items():
        others = tuple(p for p in modes[name].constraints.placed if p.constraint is not own)
        modes[name] = changed(
            recast(modes[name], Pulled),
            constraints=Constraints(others),
            goal=olds[name] - duals[name],
            stiffness=stiffness[name],
        )
    relaxed = changed(objective, modes=tuple(modes.values()))
    params, copies, duals = sweep(relaxed, relaxed.feasible(params), "exact"), {**copies}, {**duals}
    change = 0 * pull
    for name, own in split.items():
        stack = params["modes"][name]["latent"]
        copies[name] = own.nearer(copies[name], stack + duals[name], stiffness[name])
        new = own.factor(copies[name])
        duals[name] = duals[name] + stack - new
        change += sum(squared_gap(new - other, stiffness[name]) for other in (stack, olds[name]))
    return (params, copies, duals), change


def _stiffness(objective: Objective, params: Tree) -> dict[str, Array]:
    local, found = objective.local(params), {}
    for name, own in split_modes(objective).items():
        (offer,) = offers(objective, local, objective.mode(name), "exact", Memo()).values()
        found[name] = stiffness_for(
            offer, params["modes"][name]["latent"], len(own.coupling.present)
        )
    return found
