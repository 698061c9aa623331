"""Limited-memory BFGS."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np

from jaxcpd import defaults
from jaxcpd.data.checks import whole
from jaxcpd.linalg.anderson import pushed
from jaxcpd.linalg.arrays import Array, Scalar, Tree, namespace
from jaxcpd.linalg.node import static
from jaxcpd.linalg.trees import (
    flattened,
    inner,
    moved,
    repeat,
    scaled,
    select,
    unflattened,
    until_done,
)
from jaxcpd.objective.objective import Objective
from jaxcpd.solvers.base import Iterate, Solver, constraint_objection
from jaxcpd.solvers.curvature import Curvature, learned_stiffness
from jaxcpd.solvers.penalised import Penalised


class _Memory(NamedTuple):
    """As flat vectors: the gradient, then the latest moves and changes of it, newest first."""

    gradient: Array
    moves: Array
    changes: Array
    weights: Array
    stiffness: Tree


class LBFGS(Solver):
    """Quasi-Newton steps on all parameters at once. It needs only a differentiable loss.

    The blocks of ALS serve as its first guess at the inverse Hessian, so unequal noise levels and
    collinear columns slow it far less than they slow `Optax(optax.lbfgs())`.
    """

    memory: int = static()

    closed_form: ClassVar[bool] = True

    def __init__(self, *, tol: float = 1e-12, max_steps: int = 3000, memory: int = 10) -> None:
        super().__init__(tol, max_steps)
        self.memory = whole(memory, "memory")

    def for_numpy(self, objective: Objective) -> Objective:
        return Penalised.of(objective)

    def init(self, objective: Objective, params: Tree) -> Tree:
        error, gradient = objective.error_and_gradient(params)
        xp, gradient = namespace(error), flattened(gradient, error.shape)
        empty = xp.zeros((*error.shape, self.memory, gradient.shape[-1]), gradient.dtype)
        weights = xp.zeros((*error.shape, self.memory), error.dtype)
        return _Memory(gradient, empty, empty, weights, _stiffness(objective, params))

    def step(self, objective: Objective, iterate: Iterate) -> Iterate:
        params, error, _, memory = iterate
        xp, inverse = namespace(error), _curvature(objective, params, error).inverse()

        def precondition(vector: Array) -> Array:
            own = unflattened(vector, params)
            learned = jax.tree.map(xp.divide, own["learned"], memory.stiffness)
            return flattened(inverse(own) | {"learned": learned}, error.shape)

        direction = -_apply_memory(memory, precondition)
        slope, noise = _dot(memory.gradient, direction), objective.rounding(error)

        def attempt(state: tuple) -> tuple:
            length = state[0]
            trial = moved(params, length, unflattened(direction, params))
            trial_error, gradient = objective.error_and_gradient(trial)
            found = trial_error <= error + defaults.ARMIJO * length * slope + noise
            after = trial, trial_error, flattened(gradient, error.shape)
            return defaults.BACKTRACK * length, found, select(found, after, state[2])

        _, found, (trial, trial_error, gradient) = until_done(
            lambda state: ~state[1] & (state[0] > defaults.SHORTEST_STEP) & xp.isfinite(slope),
            attempt,
            (xp.ones_like(error), xp.zeros(error.shape, bool), (params, error, memory.gradient)),
        )
        # With no step to be found and no memory to blame, the point is a kink of the loss.
        stuck = ~found & ~memory.weights.any(axis=-1)
        gain = xp.where(stuck, 0 * slope, xp.maximum(-slope, error - trial_error))
        move = flattened(trial, error.shape) - flattened(params, error.shape)
        return Iterate(trial, trial_error, gain, _remember(memory, move, gradient))

    def shortfall(self, objective: Objective, params: Tree) -> Scalar:
        """On NumPy, what one step along the preconditioned gradient would shed, in all blocks."""
        if not isinstance(objective, Penalised):
            return super().shortfall(objective, params)
        error, gradient = objective.error_and_gradient(params)
        curvature, descent = _curvature(objective, params, error), scaled(-0.5, gradient)
        learned, descent = descent["learned"], descent | {"learned": {}}
        step = curvature.inverse()(descent)
        bent = curvature.normal_equations()[1](step)
        slope, bend = (inner(step, x, error.ndim) for x in (descent, bent))
        steps = jax.tree.map(np.divide, learned, _stiffness(objective, params))
        return slope * (slope / np.where(bend > 0, bend, 1)) + inner(steps, learned, error.ndim)

    def objection(self, objective: Objective) -> str | None:
        return constraint_objection(objective)

    def effort(self) -> int:
        return 3


def _curvature(objective: Objective, params: Tree, error: Array) -> Curvature:
    misfit = namespace(error).minimum(abs(error) / objective.energy, 1)
    return Curvature(objective, params, defaults.LBFGS_DAMPING * misfit)


def _stiffness(objective: Objective, params: Tree) -> Tree:
    if isinstance(objective, Penalised) and params["learned"]:
        return objective.of_users(learned_stiffness, params)
    return learned_stiffness(objective, params)


def _dot(a: Array, b: Array) -> Array:
    return namespace(a, b).vecdot(a, b).real


def _apply_memory(memory: _Memory, precondition: Callable[[Array], Array]) -> Array:
    """The two-loop recursion: the gradient times the approximate inverse Hessian."""
    gradient, moves, changes, weights, _ = memory
    xp, depth = namespace(weights), weights.shape[-1]

    def back(k: Any, state: Tree) -> Tree:
        vector, alongs = state
        along = (weights[..., k] * _dot(moves[..., k, :], vector))[..., None]
        return vector - along * changes[..., k, :], xp.where(np.arange(depth) == k, along, alongs)

    def forth(done: Any, vector: Array) -> Array:
        k = depth - 1 - done
        along = alongs[..., k] - weights[..., k] * _dot(changes[..., k, :], vector)
        return vector + along[..., None] * moves[..., k, :]

    vector, alongs = repeat(depth, back, (gradient, weights))
    bend = weights[..., 0] * _dot(changes[..., 0, :], precondition(changes[..., 0, :]))
    return repeat(depth, forth, precondition(vector) / xp.where(bend > 0, bend, 6)[..., None])


def _remember(memory: _Memory, move: Array, gradient: Array) -> _Memory:
    """Add a pair if the loss curved upwards along it; otherwise forget all, as they mislead."""
    xp, change = namespace(move), gradient - memory.gradient
    bend = _dot(move, change)[..., None]
    useful = bend > np.finfo(bend.dtype).tiny ** 0.5
    weights = xp.concatenate([1 / xp.where(useful, bend, 1), memory.weights[..., :-1]], axis=-1)
    moves, changes = pushed(move, memory.moves), pushed(change, memory.changes)
    return _Memory(gradient, moves, changes, useful * weights, memory.stiffness)
