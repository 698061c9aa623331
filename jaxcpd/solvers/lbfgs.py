"""Limited-memory BFGS."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxcpd import defaults
from jaxcpd.data.checks import whole
from jaxcpd.linalg.arrays import Array, Scalar, Tree
from jaxcpd.linalg.node import static
from jaxcpd.linalg.trees import difference, inner, moved, scaled, select, value_and_gradient
from jaxcpd.objective.objective import Objective
from jaxcpd.solvers.base import Iterate, Solver, constraint_objection
from jaxcpd.solvers.curvature import Curvature, learned_stiffness


class _Memory(NamedTuple):
    """The gradient, then the latest moves and changes of gradient, newest first."""

    gradient: Tree
    moves: Tree
    changes: Tree
    weights: Array
    stiffness: Tree


class LBFGS(Solver):
    """Quasi-Newton steps on all parameters at once. It needs only a differentiable loss.

    The blocks of ALS serve as its first guess at the inverse Hessian, so unequal noise levels and
    collinear columns slow it far less than they slow `Optax(optax.lbfgs())`.
    """

    memory: int = static()

    def __init__(self, *, tol: float = 1e-12, max_steps: int = 3000, memory: int = 10) -> None:
        super().__init__(tol, max_steps)
        self.memory = whole(memory, "memory")

    def init(self, objective: Objective, params: Tree) -> Tree:
        error, gradient = value_and_gradient(objective.error, params)
        empty = jax.tree.map(lambda x: jnp.zeros((self.memory, *x.shape), x.dtype), params)
        weights = jnp.zeros(self.memory, error.dtype)
        return _Memory(gradient, empty, empty, weights, learned_stiffness(objective, params))

    def step(self, objective: Objective, iterate: Iterate) -> Iterate:
        params, error, _, memory = iterate
        misfit = jnp.minimum(abs(error) / objective.energy, 1)
        inverse = Curvature(objective, params, defaults.LBFGS_DAMPING * misfit).inverse()

        def precondition(gradient: Tree) -> Tree:
            learned = jax.tree.map(jnp.divide, gradient["learned"], memory.stiffness)
            return inverse(gradient) | {"learned": learned}

        direction = scaled(-1, _apply_memory(memory, precondition))
        slope = inner(memory.gradient, direction)
        noise = objective.rounding(error)

        def too_long(length: Scalar) -> Array:
            trial = objective.error(moved(params, length, direction))
            enough = error + defaults.ARMIJO * length * slope + noise
            return (length > defaults.SHORTEST_STEP) & ~(trial <= enough)

        length = jax.lax.while_loop(
            too_long, lambda x: defaults.BACKTRACK * x, jnp.ones_like(error)
        )
        found = length > defaults.SHORTEST_STEP
        trial = select(found, moved(params, length, direction), params)
        trial_error, gradient = value_and_gradient(objective.error, trial)
        # With no step to be found and no memory to blame, the point is a kink of the loss.
        stuck = ~found & ~memory.weights.any()
        gain = jnp.where(stuck, 0 * slope, jnp.maximum(-slope, error - trial_error))
        memory = _remember(memory, difference(trial, params), gradient)
        return Iterate(trial, trial_error, gain, memory._replace(weights=found * memory.weights))

    def objection(self, objective: Objective) -> str | None:
        return constraint_objection(objective)

    def effort(self) -> int:
        return 3


def _apply_memory(memory: _Memory, precondition: Callable[[Tree], Tree]) -> Tree:
    """The two-loop recursion: the gradient times the approximate inverse Hessian."""
    pairs = memory.moves, memory.changes, memory.weights

    def back(vector: Tree, pair: Tree) -> tuple[Tree, Array]:
        move, change, weight = pair
        along = weight * inner(move, vector)
        return moved(vector, -along, change), along

    def forth(vector: Tree, pair: Tree) -> tuple[Tree, None]:
        (move, change, weight), along = pair
        return moved(vector, along - weight * inner(change, vector), move), None

    vector, alongs = jax.lax.scan(back, memory.gradient, pairs)
    change = jax.tree.map(lambda x: x[0], memory.changes)
    bend = memory.weights[0] * inner(change, precondition(change))
    start = scaled(1 / jnp.where(bend > 0, bend, 6), precondition(vector))
    return jax.lax.scan(forth, start, (pairs, alongs), reverse=True)[0]


def _remember(memory: _Memory, move: Tree, gradient: Tree) -> _Memory:
    """Add a pair if the loss curved upwards along it; otherwise forget all, as they mislead."""
    change = difference(gradient, memory.gradient)
    bend = inner(move, change)
    useful = bend > jnp.finfo(bend.dtype).tiny ** 0.5
    newest = move, change, 1 / jnp.where(useful, bend, 1)
    older = memory.moves, memory.changes, memory.weights
    moves, changes, weights = jax.tree.map(
        lambda new, old: jnp.concatenate([new[None], old[:-1]]), newest, older
    )
    return _Memory(gradient, moves, changes, useful * weights, memory.stiffness)
