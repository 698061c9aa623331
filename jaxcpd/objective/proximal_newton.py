"""The update of a constrained factor behind an ill-conditioned matrix.

A proximal gradient step in a metric that holds the matrix's leading directions finds the active
set. Conjugate gradients then work on the other entries, and a second such step restores the
constraints. Each step is solved in its small dual, by semismooth Newton.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxcpd import defaults
from jaxcpd.constraints.placed import Constraints
from jaxcpd.couplings.block import Block, Params
from jaxcpd.linalg.arrays import Array, by_columns, namespace
from jaxcpd.linalg.metric import Metric
from jaxcpd.linalg.solves import conjugate_gradients
from jaxcpd.linalg.trees import inner, select, until_done


def proximal_newton(block: Block, constraints: Constraints, metric: Metric) -> Params:
    """Feasible parameters with a lower loss than the block's own, which must be feasible.

    The `metric` bounds the data's curvature. The constraints must treat each entry by itself.
    """
    start, descent = (by_columns(own["latent"]) for own in (block.params, block.descent))
    diagonal, batch = metric.diagonal + constraints.stiffness(block.params), block.batch
    metric = metric._replace(diagonal=by_columns(diagonal))
    step = _Proximal(constraints, metric, start)

    def curvature(change: Array) -> Array:
        return by_columns(block.curvature({"latent": change})["latent"])

    def model(point: Array, bent: Array) -> Array:
        after, before = (constraints.penalty({"latent": x}) for x in (point, start))
        return inner(point - start, bent - 2 * descent, batch) + after - before

    first, free = step(start, descent)
    bent = curvature(first - start)
    loss = model(first, bent)
    if start.shape[-1] <= defaults.FEW_COLUMNS and constraints.entrywise:
        return {"latent": select(loss <= 0, first, start)}
    left = free * (metric.times(first - start) - bent)
    inverse = metric.inverse(free, metric.capacitance(free))
    tol, steps = defaults.ACTIVE_SET_INNER
    ahead = first + conjugate_gradients(
        lambda x: free * curvature(x), left, inverse, tol, steps, batch
    )
    second = step(ahead, descent - curvature(ahead - start))[0]
    lower = model(second, curvature(second - start))
    return {"latent": select(lower < loss.clip(max=0), second, select(loss <= 0, first, start))}


class _Proximal(NamedTuple):
    """Proximal gradient steps in a metric, with penalties linearised at an `anchor`."""

    constraints: Constraints
    metric: Metric
    anchor: Array

    def __call__(self, origin: Array, descent: Array) -> tuple[Array, Array]:
        """The point that a step from `origin` reaches, and which of its entries are free."""
        metric, xp = self.metric, namespace(origin)
        tol, most = defaults.DUAL_NEWTON

        def target(dual: Array) -> Array:
            return origin + (descent - metric.out_of(dual)) / metric.diagonal

        def slope(dual: Array) -> tuple[Array, Array]:
            point = self._project(target(dual), metric.diagonal)
            return point, metric.into(point - origin) - dual

        def newton(state: tuple) -> tuple:
            count, dual, point, rise = state
            change = metric.capacitance(self._free(target(dual), point, metric.diagonal))(rise)
            length, point, rise = _line_search(lambda t: slope(dual + t * change), change, rise)
            return count + 1, dual + length * change, point, rise

        def running(state: tuple) -> Array:
            count, dual, point, rise = state
            size = _dot(dual, dual) + _dot(point - origin, metric.diagonal * (point - origin))
            return (count < most) & (_dot(rise, rise) > tol**2 * size + floor).any(axis=(-2, -1))

        # The first guess keeps the origin's active set, which a very short step shows.
        stiff = metric.diagonal / defaults.SHORT_STEP
        near = self._project(origin + descent / stiff, stiff)
        free = self._free(origin + descent / stiff, near, stiff) & (origin != 0)
        pull = self._project(self.anchor, stiff) - self.anchor
        dual = metric.capacitance(free)(
            metric.into(free * (descent + stiff * pull) / metric.diagonal)
        )
        floor = defaults.EXACT_FIT * _dot(origin, metric.times(origin)) / defaults.SHORT_STEP
        state = xp.zeros(origin.shape[:-2], np.int32), dual, *slope(dual)
        _, dual, point, _ = until_done(running, newton, state)
        return point, self._free(target(dual), point, metric.diagonal)

    def _project(self, target: Array, stiffness: Array) -> Array:
        parts = ({"latent": matrix} for matrix in (target, stiffness, self.anchor))
        return self.constraints.project(*parts)["latent"]

    def _free(self, target: Array, point: Array, stiffness: Array) -> Array:
        """The entries of a projection that follow its target."""
        nudge = 1e-6 * abs(target) + 1e-12
        return abs(self._project(target + nudge, stiffness) - point) > nudge / 2


def _line_search(
    slope: Callable[[Array], tuple[Array, Array]], change: Array, rise: Array
) -> tuple[Array, Array, Array]:
    """For each column, a length at which the concave dual has about stopped rising."""
    xp, first = namespace(change), _dot(rise, change)

    def shorter(state: tuple) -> tuple:
        count, length, _, rise = state
        last = _dot(rise, change)
        share = xp.clip(first / xp.where(last < -first / 2, first - last, 1), 0.1, 0.5)
        length = xp.where(last < -first / 2, length * share, length)
        return count + 1, length, *slope(length)

    def overshot(state: tuple) -> Array:
        return (state[0] < 12) & (_dot(state[3], change) < -first / 2).any(axis=(-2, -1))

    whole = xp.ones_like(first)
    state = xp.zeros(change.shape[:-2], np.int32), whole, *slope(whole)
    return until_done(overshot, shorter, state, holds=False)[1:]


def _dot(first: Array, second: Array) -> Array:
    return (first.conj() * second).real.sum(axis=-2, keepdims=True)
