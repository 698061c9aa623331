"""The general block solver under constraints."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxcpd import defaults
from jaxcpd.constraints.placed import Constraints
from jaxcpd.couplings.block import Block, Params
from jaxcpd.linalg.arrays import Array, Tree, namespace
from jaxcpd.linalg.solves import as_diagonal, conjugate_gradients, diagonal
from jaxcpd.linalg.trees import difference, inner, moved, repeat, scaled, select, stacked


def constrained_minimiser(block: Block, constraints: Constraints) -> Params:
    """Feasible parameters with a lower loss than the block's own, which must be feasible.

    The multipliers start from the gradient, so nothing is carried between calls and an optimum is
    a fixed point. ADMM need not descend, so a short projected gradient step stands by.
    """
    start = block.params
    grams = {name: _only_diagonal(gram) for name, gram in block.grams.items()}
    stiffness = _stiffness(block, grams, constraints)
    pull = {key: defaults.ADMM_PULL * s * constraints.binds(key) for key, s in stiffness.items()}
    inverse = block.inverse(
        {name: block.grams[name] + defaults.ADMM_PULL * gram for name, gram in grams.items()}
    )
    exact = block.coupling.rowwise and constraints.entrywise

    def project(point: Params, stiffness: Params) -> Params:
        return constraints.project(point, stiffness, start)

    def tied(change: Params) -> Params:
        return moved(block.curvature(change), 1, _times(pull, change))

    def one_round(_: Array, state: tuple[Params, Params, Params]) -> tuple[Params, Params, Params]:
        free, feasible, dual = state
        target = moved(
            block.descent, 1, _times(pull, difference(difference(feasible, dual), start))
        )
        if exact:
            free = moved(start, 1, inverse(target))
        else:
            target = difference(target, tied(difference(free, start)))
            step = conjugate_gradients(tied, target, inverse, *defaults.ADMM_INNER, block.batch)
            free = moved(free, 1, step)
        feasible = project(moved(free, 1, dual), scaled(defaults.ADMM_PULL, stiffness))
        return free, feasible, moved(dual, 1, difference(free, feasible))

    def model(point: Params) -> Array:
        change = difference(point, start)
        quadratic = inner(change, moved(block.curvature(change), -2, block.descent), block.batch)
        after, before = (constraints.penalty(own, block.batch) for own in (point, start))
        return quadratic + after - before

    slide, safe, bound = _gradient_step(block, constraints, stiffness)
    # Only the part of the gradient that the constraints resist belongs in the multipliers.
    resisted = difference(slide, scaled(bound, difference(safe, start)))
    dual = scaled(1 / defaults.ADMM_PULL, resisted)
    best = repeat(defaults.ADMM_ROUNDS, one_round, (start, start, dual))[1]
    losses = _of_each(model, [best, safe], namespace(*safe.values()))
    return select(losses[0] <= losses[1], best, safe)


def projected_gradient(block: Block, constraints: Constraints) -> Array:
    """The projected gradient's squared norm, in units of the loss that it promises to shed."""
    stiffness = scaled(1 / _bound(block), safe_stiffness(block, constraints))
    _, safe, bound = _gradient_step(block, constraints, stiffness)
    step = scaled(bound, difference(safe, block.params))
    return inner(step, _times(stiffness, step), block.batch)


def safe_stiffness(block: Block, constraints: Constraints) -> Params:
    """One for which a projected gradient step is sure to descend."""
    grams = {name: _only_diagonal(gram) for name, gram in block.grams.items()}
    return scaled(_bound(block), _stiffness(block, grams, constraints))


def _bound(block: Block) -> int:
    """A Gram matrix is at most its size times its diagonal."""
    return 2 * max(leaf.shape[-1] for leaf in block.params.values())


def _gradient_step(
    block: Block, constraints: Constraints, stiffness: Params
) -> tuple[Params, Params, int]:
    """The scaled gradient, a projected step along it that is sure to descend, and their ratio."""
    start, slide = block.params, jax.tree.map(operator.truediv, block.descent, stiffness)
    bound = _bound(block)
    safe = constraints.project(moved(start, 1 / bound, slide), scaled(bound, stiffness), start)
    return slide, safe, bound


def _times(a: Params, b: Params) -> Params:
    return jax.tree.map(operator.mul, a, b)


def _only_diagonal(grams: Array) -> Array:
    return as_diagonal(diagonal(grams).astype(grams.dtype))


def _stiffness(block: Block, grams: Params, constraints: Constraints) -> Params:
    """The curvature's diagonal, probed for each parameter as finely as constraints can use it."""
    rng, xp, found = np.random.default_rng(0), namespace(*block.descent.values()), {}
    signs = {
        key: np.broadcast_to(rng.choice([-1, 1], leaf.shape[block.batch :]), leaf.shape).astype(
            leaf.dtype
        )
        for key, leaf in block.params.items()
    }
    probes = [{key: own * (key == probed) for key, own in signs.items()} for probed in signs]
    images = _of_each(lambda probe: block.curvature(probe, grams), probes, xp)
    for k, key in enumerate(signs):
        stiffness = (signs[key] * images[key][k]).real
        if not (block.coupling.rowwise and constraints.entrywise):
            stiffness = abs(stiffness.mean(axis=constraints.even_axes, keepdims=True))
        found[key] = xp.where(stiffness > np.finfo(stiffness.dtype).tiny ** 0.5, stiffness, 1)
    return found


def _of_each(function: Callable[[Tree], Tree], trees: Sequence[Tree], xp: Any) -> Tree:
    """The results, stacked. In a program the function is compiled once."""
    return stacked(list(map(function, trees))) if xp is np else jax.vmap(function)(stacked(trees))
