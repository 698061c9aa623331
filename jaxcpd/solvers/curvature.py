"""The Gauss-Newton curvature of an objective, without a Jacobian."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcpd.linalg.arrays import Array, Scalar, Tree, add_up, along
from jaxcpd.linalg.cp import CP, normalise
from jaxcpd.linalg.products import Memo
from jaxcpd.linalg.solves import add_grams, as_diagonal, diagonal, invert, mean_gram
from jaxcpd.linalg.trees import difference
from jaxcpd.objective.objective import Objective
from jaxcpd.objective.term import Term


class Curvature:
    """J^H J plus damping at given parameters, and the inverse of its diagonal blocks.

    A column is damped by its curvature divided by its component's size, since the error of the
    linear model grows with that size and not with its square. No scaling of columns changes that.
    """

    def __init__(self, objective: Objective, params: Tree, damping: Array) -> None:
        self.objective, self.params = objective, params
        local, blocks = objective.local(params), functools.partial(_Blocks.of, damping=damping)
        self.blocks = {term.name: term.each(blocks, local[term.name]) for term in objective.terms}

    def normal_equations(self) -> tuple[Tree, Callable[[Tree], Tree]]:
        """Minus half the gradient, and the curvature as a function of a change."""
        linearised = self.objective.linearised(self.params)
        (local, _), push, pull = linearised
        operators = {term.name: term.curvature(local[term.name]) for term in self.objective.terms}

        def image(name: str, change: CP) -> CP:
            parts = operators[name](change), change, self.blocks[name].damping
            return jax.tree.map(lambda bent, x, damping: bent + damping * x, *parts)

        def apply(change: Tree) -> Tree:
            changes, residuals = push(change)
            return pull(({name: image(name, own) for name, own in changes.items()}, residuals))

        return self.objective.descent(linearised), apply

    def inverse(self) -> Callable[[Tree], Tree]:
        """Block Jacobi: one block for each mode and each vector of weights."""
        objective, modes = self.objective, {}
        grams = {name: blocks.grams for name, blocks in self.blocks.items()}
        for mode in objective.modes:
            terms = map(objective.term, mode.layout.names)
            own = {
                t.name: add_up(grams[t.name].factors[k] for k in t.axes(mode.name)) for t in terms
            }
            modes[mode.name] = mode.inverse(self.params["modes"][mode.name], own)
        totals = objective.by_weights({name: gram.weights for name, gram in grams.items()}, 2)
        weights = {key: invert(total) for key, total in totals.items()}
        return lambda descent: (
            descent
            | {
                "weights": {
                    key: (descent["weights"][key][..., None, :] @ inverse)[..., 0, :]
                    for key, inverse in weights.items()
                },
                "modes": {name: apply(descent["modes"][name]) for name, apply in modes.items()},
            }
        )


class _Blocks(NamedTuple):
    """For a term's weights and each of its factors, the damped Gram matrix and the damping."""

    grams: CP
    damping: CP

    @classmethod
    def of(cls, term: Term, model: CP, damping: Array) -> "_Blocks":
        memo, batch = Memo(), model.weights.ndim - 1
        quadratics = [term.quadratic(model, axis, memo) for axis in range(len(term.modes))]
        quadratics.append(term.weight_quadratic(model, memo))
        size = abs(normalise(model).weights)
        share = along(damping, size) / (size + np.finfo(size.dtype).eps)
        *added, last = (share * diagonal(mean_gram(q.gram, batch)) for q in quadratics)
        *grams, of_weights = (
            add_grams([q.gram, as_diagonal(row)]) for q, row in zip(quadratics, [*added, last])
        )
        return cls(CP(of_weights, grams), CP(last, [row[..., None, :] for row in added]))


def learned_stiffness(objective: Objective, params: Tree) -> Tree:
    """The penalties' mean curvature in each array that they learn, as an array of that shape."""

    def gradient(learned: Tree) -> Tree:
        def total(learned: Tree) -> Scalar:
            return sum(objective.penalty_values(params | {"learned": learned}).values())

        return jax.grad(total)(learned)

    learned = params["learned"]
    if not jax.tree.leaves(learned):
        return learned
    here, (leaves, shape) = gradient(learned), jax.tree.flatten(learned)
    sizes = []
    for k, leaf in enumerate(leaves):
        nudge = 1e-3 * jnp.where(leaf.any(), jnp.abs(leaf).max(), 1)
        nudged = jax.tree.unflatten(shape, [x + nudge * (j == k) for j, x in enumerate(leaves)])
        size = jnp.abs(jax.tree.leaves(difference(gradient(nudged), here))[k]).mean() / (2 * nudge)
        sizes.append(jnp.full(leaf.shape, jnp.where(size > 0, size, 1)))
    return jax.tree.unflatten(shape, sizes)
