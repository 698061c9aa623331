"""The one test of an optimum, whichever solver came to rest there."""

from collections.abc import Callable, Collection, Mapping

from jaxcpd.couplings.block import Params
from jaxcpd.linalg.arrays import Array, Scalar, Tree, namespace
from jaxcpd.linalg.products import Memo
from jaxcpd.linalg.solves import Quadratic
from jaxcpd.linalg.trees import inner, moved, scaled, value_and_gradient
from jaxcpd.objective.admm import projected_gradient
from jaxcpd.objective.mode import Mode
from jaxcpd.objective.objective import Objective
from jaxcpd.objective.term import Update
from jaxcpd.solvers.sweep import best_weights, learned_step, offers, penalty_on, weights_descend


def shortfall(
    objective: Objective, params: Tree, update: Update = "exact", known: Collection[str] = ()
) -> Scalar:
    """The squared norm of the projected gradient, in units of the loss that it promises to shed.

    Each block of ALS scales its own part of the gradient, so units and noise levels do not matter.
    Modes that are `known` to have no gradient are left out.
    """
    memo, models = Memo(), objective.local(params)
    total: Scalar = 0.0
    batch = len(objective.batch(params))
    for mode in (mode for mode in objective.modes if mode.name not in known):
        own, penalty = params["modes"][mode.name], penalty_on(objective, params, mode)
        quadratics = offers(objective, models, mode, update, memo)
        if mode.is_costless and penalty is None:
            old, new = mode.factors(own), mode.factors(mode.update(own, quadratics))
            total -= sum(q.change(old[name], new[name], batch) for name, q in quadratics.items())
        else:
            total += _of_block(mode, own, quadratics, penalty)
    if objective.needs_weights and not (known and weights_descend(objective)):
        new, quadratics = best_weights(objective, params)
        for key, quadratic in quadratics.items():
            before, after = (own[key][..., None, :] for own in (params["weights"], new))
            total -= quadratic.change(before, after, batch)
    return total + inner(*learned_step(objective, params)) if params["learned"] else total


def _of_block(
    mode: Mode,
    params: Params,
    quadratics: Mapping[str, Quadratic],
    penalty: Callable[[Params], Array] | None,
) -> Array:
    """A penalty's curvature is left out: a steep one, or a kink, must not hide its gradient."""
    block = mode.block(params, quadratics)
    if penalty is not None:
        block.descent = moved(block.descent, -0.5, value_and_gradient(penalty, params)[1])
    if mode.constraints.rough:
        return projected_gradient(block, mode.constraints)
    step = scaled(0, block.descent) | block.inverse()(block.descent)
    slope, curvature = (inner(step, x, block.batch) for x in (block.descent, block.curvature(step)))
    return slope * (slope / namespace(slope).where(curvature > 0, curvature, 1))
