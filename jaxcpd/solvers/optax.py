"""Any optax optimiser."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxcpd import defaults
from jaxcpd.linalg.arrays import Array, Tree
from jaxcpd.linalg.node import static
from jaxcpd.linalg.trees import moved, scaled, select, value_and_gradient
from jaxcpd.objective.objective import Objective
from jaxcpd.solvers.base import Iterate, Solver, constraint_objection


class Optax(Solver):
    """Step with an optax optimiser, and keep the best parameters seen.

    The optimiser sees the loss divided by that of a zero model, so one learning rate suits data in
    any units. Those that search along a line get `value`, `grad` and `value_fn`. Those that
    do not can be used with `NonNegative` and `Fixed`, onto which each step is projected.
    """

    optimizer: Any = static()

    def __init__(self, optimizer: Any, *, tol: float = 1e-12, max_steps: int = 20000) -> None:
        super().__init__(tol, max_steps)
        if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
            raise TypeError(
                f"Optax takes an optimiser such as optax.adam(0.01), not {optimizer!r}."
            )
        self.optimizer = optimizer

    def init(self, objective: Objective, params: Tree) -> Tree:
        error, gradient = value_and_gradient(objective.error, params)
        return params, error, gradient, jnp.abs(error), _without_keys(self.optimizer.init(params))

    def step(self, objective: Objective, iterate: Iterate) -> Iterate:
        import optax  # Slow to import, and already loaded by whoever made the optimiser.

        def relative(params: Tree) -> Array:
            return objective.error(params) / objective.energy

        params, error, gradient, pace, state = iterate.carry
        state = _with_keys(state, jax.eval_shape(self.optimizer.init, params))
        gradient = scaled(1 / objective.energy, gradient)
        change, state = optax.with_extra_args_support(self.optimizer).update(
            gradient,
            state,
            params,
            value=error / objective.energy,
            grad=gradient,
            value_fn=relative,
        )
        params = objective.feasible(moved(params, 1, change))
        new_error, gradient = value_and_gradient(objective.error, params)
        pace = jnp.maximum(jnp.abs(error - new_error), defaults.OPTAX_MEMORY * pace)
        best, least = select(new_error < iterate.error, (params, new_error), iterate[:2])
        gain = jnp.where(jnp.isfinite(new_error), pace, jnp.nan)
        return Iterate(best, least, gain, (params, new_error, gradient, pace, _without_keys(state)))

    def objection(self, objective: Objective) -> str | None:
        """Projection is sound only entry by entry, since an optimiser scales entries unequally."""
        return constraint_objection(objective, lambda c: c.clips and not self._searches())

    def _searches(self) -> bool:
        point = jax.ShapeDtypeStruct((1,), jnp.float32)
        try:
            jax.eval_shape(lambda x: self.optimizer.update(x, self.optimizer.init(x), x), point)
        except TypeError:
            return True
        return False


def _is_key(leaf: Array) -> bool:
    return jax.dtypes.issubdtype(getattr(leaf, "dtype", float), jax.dtypes.prng_key)


def _without_keys(state: Tree) -> Tree:
    """Random keys as plain arrays, since states rest in NumPy between chunks."""
    return jax.tree.map(lambda x: jax.random.key_data(x) if _is_key(x) else x, state)


def _with_keys(state: Tree, like: Tree) -> Tree:
    return jax.tree.map(
        lambda x, old: jax.random.wrap_key_data(x) if _is_key(old) else x, state, like
    )
