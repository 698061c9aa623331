"""An objective in closed form but for users' penalties, so that only those need be compiled."""

import dataclasses
from collections.abc import Callable

from jaxcpd.linalg.arrays import Array, Tree, on_host
from jaxcpd.linalg.node import changed, recast
from jaxcpd.linalg.programs import compiled
from jaxcpd.linalg.trees import each_row, moved, stacked, value_and_gradient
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
        """`function(users, params)`, one start at a time so that one program serves any batch."""
        if not self.batch(params):
            return on_host(compiled(function, self.users, params))
        return stacked([self.of_users(function, own) for own in each_row(params)])


def _with_gradient(users: Objective, params: Tree) -> tuple[Array, Tree]:
    return value_and_gradient(lambda own: sum(users.penalty_values(own).values()), params)
