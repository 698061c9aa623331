"""An objective in closed form but for users' penalties, so that only those need be compiled."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxcpd import defaults
from jaxcpd.linalg.arrays import Array, Tree, on_host
from jaxcpd.linalg.node import changed, recast
from jaxcpd.linalg.programs import compiled
from jaxcpd.linalg.trees import joined, moved, rows_of, value_and_gradient
from jaxcpd.objective.objective import Objective


class Penalised(Objective):
    """It takes NumPy batches. Its own modes have no penalties; `users` has them all.

    Only `error` and `error_and_gradient` count the penalties, so it is no objective for a sweep.
    """

    users: Objective = dataclasses.field(kw_only=True)

    @classmethod
    def of(cls, objective: Objective) -> Objective:
        """The objective as it is, if it has no penalties or the rest is not in closed form."""
        if objective.closed_form:
            return objective
        modes = tuple(changed(m, coupling=m.coupling.without_penalty()) for m in objective.modes)
        split = changed(recast(objective, cls), modes=modes, penalties={})
        return changed(split, users=objective.for_penalties()) if split.closed_form else objective

    def error(self, params: Tree) -> Array:
        return super().error(params) + self.of_users(_with_gradient, params)[0]

    def error_and_gradient(self, params: Tree) -> tuple[Array, Tree]:
        penalty, slope = self.of_users(_with_gradient, params)
        descent = self.descent(self.linearised(params))
        both = {key: moved(slope[key], -2, descent[key]) for key in ("weights", "modes")}
        return super().error(params) + penalty, slope | both

    def of_users(self, function: Callable[[Objective, Tree], Tree], params: Tree) -> Tree:
        """`function(users, params)` for each start. One program serves a batch of any size."""
        if not (batch := self.batch(params)):
            return rows_of(self.of_users(function, rows_of(params, None)), 0)
        parts, width = [], defaults.PENALTY_WIDTH
        for first in range(0, batch[0], width):
            rows = rows_of(params, np.arange(first, first + width) % batch[0])
            count = min(batch[0] - first, width)
            found = compiled(_in_turn, self.users, rows, count, each=function)
            parts.append(rows_of(on_host(found), slice(count)))
        return joined(parts)


def _in_turn(users: Objective, rows: Tree, count: int, each: Callable[..., Tree]) -> Tree:
    """The first `count` rows cost time, and the others get zeros."""

    def of_row(pair: tuple[Array, Tree]) -> Tree:
        nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(traced, pair[1]))
        return jax.lax.cond(pair[0] < count, traced, lambda _: nothing, pair[1])

    traced = jax.jit(functools.partial(each, users))
    return jax.lax.map(of_row, (np.arange(defaults.PENALTY_WIDTH), rows))


def _with_gradient(users: Objective, params: Tree) -> tuple[Array, Tree]:
    return value_and_gradient(lambda own: sum(users.penalty_values(own).values()), params)
