"""The derivative of an optimum in the problem's leaves, by the implicit function theorem.

An optimum x of a loss f is a fixed point of the proximal gradient step P(x - grad f / D), for a
diagonal D. So it solves F(x) = D (x - P(...)) = 0, which is grad f = 0 where nothing constrains it.
With J the Jacobian of P, a change c = -dF of the problem moves it by b + J y, where b = c / D for
the constrained parameters, and F' J y = c - F' b. That matrix is symmetric and semidefinite.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxcpd import defaults
from jaxcpd.couplings.block import Params
from jaxcpd.linalg.arrays import Array, Tree
from jaxcpd.linalg.products import Memo
from jaxcpd.linalg.trees import difference, flattened, unflattened, value_and_gradient
from jaxcpd.objective.admm import safe_stiffness
from jaxcpd.objective.objective import Objective
from jaxcpd.solvers.curvature import Curvature, learned_stiffness
from jaxcpd.solvers.sweep import offers


def tangents(
    objective: Objective, params: Tree, sound: Array, along: Callable[[Callable], Tree]
) -> tuple[Tree, Array]:
    """How an optimum and its loss change. They are NaN unless it is `sound`.

    `along(function)` is the change in a function of the objective.
    """
    step = _Step.at(*jax.lax.stop_gradient((objective, params)))
    pull = along(lambda other: step.condition(other, params))
    direct = jax.tree.map(jnp.zeros_like, params)
    direct["modes"] |= jax.tree.map(
        lambda d, c: -c / d, step.stiffness, {name: pull["modes"][name] for name in step.stiffness}
    )
    bend = jax.linearize(lambda x: step.condition(objective, x), params)[1]
    slid = step.slid(params, value_and_gradient(step.smooth(objective), params)[1])
    tangent = jax.linearize(lambda z: step.projected(objective, z, params), slid)[1]
    target = _vector(pull) + (_vector(bend(direct)) if step.stiffness else 0)

    def solve(operator: Callable[[Array], Array], target: Array) -> Array:
        precondition = _preconditioner(*jax.lax.stop_gradient((objective, params)))
        found, solved = _conjugate_gradients(
            operator, target, lambda r: _vector(precondition(_tree(r, params))), sound
        )
        return _poisoned(found, target, sound & solved)

    free = jax.lax.custom_linear_solve(
        lambda y: _vector(bend(tangent(_tree(y, params)))), -target, solve, symmetric=True
    )
    # By the envelope theorem, only what constraints force on the optimum adds to the loss's change.
    of_loss = along(lambda other: other.error(params) + other.offset)
    if step.stiffness:
        of_loss += jax.jvp(objective.error, (params,), (direct,))[1]
    of_loss = jax.lax.custom_linear_solve(
        lambda x: x, of_loss, lambda _, x: _poisoned(x, x, sound), symmetric=True
    )
    return jax.tree.map(jnp.add, direct, tangent(_tree(free, params))), of_loss


class _Step(NamedTuple):
    """The proximal gradient step. D is the `stiffness` of each mode that has a projection."""

    stiffness: dict[str, Params]

    @classmethod
    def at(cls, objective: Objective, params: Tree) -> "_Step":
        models, memo, found = objective.local(params), Memo(), {}
        for mode in (mode for mode in objective.modes if mode.constraints.rough):
            own = params["modes"][mode.name]
            block = mode.block(own, offers(objective, models, mode, "exact", memo))
            found[mode.name] = safe_stiffness(block, mode.constraints)
        return cls(found)

    def smooth(self, objective: Objective) -> Callable[[Tree], Array]:
        """The loss without the penalties that the projections account for."""
        rough = list(map(objective.mode, self.stiffness))
        return lambda x: (
            objective.error(x) - sum(m.constraints.penalty(x["modes"][m.name]) for m in rough)
        )

    def slid(self, params: Tree, gradient: Tree) -> Tree:
        own = (
            {name: tree["modes"][name] for name in self.stiffness} for tree in (params, gradient)
        )
        modes = jax.tree.map(lambda d, x, g: x - g / (2 * d), self.stiffness, *own)
        return params | {"modes": params["modes"] | modes}

    def projected(self, objective: Objective, point: Tree, anchor: Tree) -> Tree:
        modes = {
            name: objective.mode(name).constraints.project(
                point["modes"][name], own, anchor["modes"][name]
            )
            for name, own in self.stiffness.items()
        }
        return point | {"modes": point["modes"] | modes}

    def condition(self, objective: Objective, params: Tree) -> Tree:
        """F, for half the loss."""
        gradient = value_and_gradient(self.smooth(objective), params)[1]
        left = difference(params, self.projected(objective, self.slid(params, gradient), params))
        modes = {
            n: jax.tree.map(jnp.multiply, d, left["modes"][n]) for n, d in self.stiffness.items()
        }
        half = jax.tree.map(lambda g: g / 2, gradient)
        return half | {"modes": half["modes"] | modes}


def _preconditioner(objective: Objective, params: Tree) -> Callable[[Tree], Tree]:
    """The blocks of ALS."""
    damping = jnp.asarray(defaults.IMPLICIT_DAMPING, _vector(params).dtype)
    inverse, stiffness = (
        Curvature(objective, params, damping).inverse(),
        learned_stiffness(objective, params),
    )
    return lambda r: inverse(r) | {"learned": jax.tree.map(jnp.divide, r["learned"], stiffness)}


def _conjugate_gradients(
    operator: Callable[[Array], Array],
    target: Array,
    precondition: Callable[[Array], Array],
    wanted: Array,
) -> tuple[Array, Array]:
    """The solution, and whether it is good.

    The matrix is singular along the gauge, and about so at an optimum that is not exact. So a
    little of the preconditioner's own matrix is added, whose product needs only a recurrence. Steps
    go on through negative curvature, unlike those of `linalg.solves`, which serve to descend.
    """
    eps, size = float(jnp.finfo(target.dtype).eps), jnp.abs(target).max()
    shift, tol = (max(least, times * eps) for least, times in defaults.IMPLICIT_TOLS)
    target = target / jnp.where(size > 0, size, 1)
    first = target @ (guided := precondition(target))

    def step(state: tuple) -> tuple:
        count, x, residual, direction, weighted, left = state
        image = operator(direction) + shift * weighted
        length = left / (direction @ image)
        residual = residual - length * image
        now = residual @ (guided := precondition(residual))
        onwards = guided + now / left * direction, residual + now / left * weighted
        return count + 1, x + length * direction, residual, *onwards, now

    def running(state: tuple) -> Array:
        return wanted & (state[0] < defaults.IMPLICIT_STEPS) & (state[-1] > tol**2 * first)

    _, x, *_, left = jax.lax.while_loop(
        running, step, (0, 0 * target, target, guided, target, first)
    )
    return x * size, left <= tol * first


def _poisoned(found: Array, target: Array, sound: Array) -> Array:
    """Zero stays zero, so that a start which a study discards does not spoil the gradient."""
    return jnp.where(sound, found, jnp.where((target != 0).any(), jnp.nan, 0))


def _vector(tree: Tree) -> Array:
    """Complex entries count as two real ones."""
    flat = flattened(tree, ())
    return jnp.concatenate([flat.real, flat.imag]) if jnp.iscomplexobj(flat) else flat


def _tree(vector: Array, like: Tree) -> Tree:
    paired = any(map(jnp.iscomplexobj, jax.tree.leaves(like)))
    return unflattened(jax.lax.complex(*jnp.split(vector, 2)) if paired else vector, like)
