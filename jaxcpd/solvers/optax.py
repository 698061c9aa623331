"""Any optax optimiser."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcpd import defaults
from jaxcpd.linalg.arrays import Array, Tree
from jaxcpd.linalg.node import static
from jaxcpd.linalg.trees import inner, moved, scaled, select, value_and_gradient
from jaxcpd.objective.objective import Objective
from jaxcpd.solvers.base import Iterate, Solver, constraint_objection


class Optax(Solver):
    """Step with an optax optimiser, and keep the best parameters seen.

    The optimiser sees the loss divided by that of a zero model, so one learning rate suits data in
    any units. It gets `value`, `grad`, `value_fn`, `obj_fn` or `grad_fn` if it needs them. Unless
    it searches along a line, it can be used with `NonNegative` and `Fixed`, onto which each step is
    projected.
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
        return params, error, gradient, jnp.abs(error), _without_keys(self._plain.init(params))

    def step(self, objective: Objective, iterate: Iterate) -> Iterate:
        def relative(params: Tree) -> Array:
            return objective.error(params) / objective.energy

        params, error, gradient, pace, state = iterate.carry
        state = _with_keys(state, jax.eval_shape(self._plain.init, params))
        gradient = scaled(1 / objective.energy, gradient)
        extras = _extras(relative, error / objective.energy, gradient)
        needed = {key: extras[key] for key in _needs(self._plain, params)}
        change, state = self._plain.update(gradient, state, params, **needed)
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
        """One that is written for our parameters' structure cannot be tried, and is trusted."""
        try:
            return "value_fn" in _needs(self._plain, np.zeros((2, 2), np.float32))
        except ValueError:
            return False

    @functools.cached_property
    def _plain(self) -> Any:
        """The optimiser, with the slow parameters of `optax.lookahead` kept in its state."""
        import optax  # Slow to import, and already loaded by whoever made the optimiser.

        given, paired = self.optimizer, optax.LookaheadParams
        try:
            state = jax.eval_shape(given.init, paired(*np.zeros((2, 2, 2), np.float32)))
        except Exception:
            return given
        if not isinstance(state, optax.LookaheadState):
            return given

        def update(gradient: Tree, state: Tree, params: Tree) -> tuple[Tree, Tree]:
            change, own = given.update(gradient, state[0], paired(params, state[1]))
            return change.fast, (own, moved(state[1], 1, change.slow))

        return optax.GradientTransformation(lambda x: (given.init(paired(x, x)), x), update)


def _extras(function: Callable[[Tree], Array], value: Array, gradient: Tree) -> dict[str, Any]:
    return {
        "value": value,
        "grad": gradient,
        "value_fn": function,
        "obj_fn": function,
        "grad_fn": lambda params, _: value_and_gradient(function, params)[1],
    }


def _needs(optimizer: Any, params: Tree) -> tuple[str, ...]:
    """The fewest further arguments with which an update can be traced. Some refuse any others."""

    def update(keys: tuple[str, ...], params: Tree) -> Tree:
        extras = _extras(lambda x: inner(x, x), inner(params, params), params)
        own = {key: extras[key] for key in keys}
        return optimizer.update(params, optimizer.init(params), params, **own)[0]

    reasons = []
    for keys in (), ("value",), ("value", "grad", "value_fn"), ("obj_fn",), ("grad_fn",):
        try:
            change = jax.eval_shape(functools.partial(update, keys), params)
        except Exception as error:
            reasons.append(str(error))
            continue
        if jax.tree.map(np.shape, change) == jax.tree.map(np.shape, params):
            return keys
        reasons.append("Its updates are not shaped like the parameters.")
    raise ValueError(
        f"Optax cannot step this optimiser on one gradient of the whole loss. {reasons[0]} Write "
        "your own loop over problem.loss."
    )


def _is_key(leaf: Array) -> bool:
    return jax.dtypes.issubdtype(getattr(leaf, "dtype", float), jax.dtypes.prng_key)


def _without_keys(state: Tree) -> Tree:
    """Random keys as plain arrays, since states rest in NumPy between chunks."""
    return jax.tree.map(lambda x: jax.random.key_data(x) if _is_key(x) else x, state)


def _with_keys(state: Tree, like: Tree) -> Tree:
    return jax.tree.map(
        lambda x, old: jax.random.wrap_key_data(x) if _is_key(old) else x, state, like
    )
