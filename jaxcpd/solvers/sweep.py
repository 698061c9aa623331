"""One sweep of alternating least squares over all modes.

Every fit by ALS runs this: of cores or full data, on NumPy or compiled, on one device or on each
node of a network, and the rough fits that give starts and noise levels.
"""

from collections.abc import Callable, Collection
from typing import TypeAlias

import jax
import jax.numpy as jnp

from jaxcpd import defaults
from jaxcpd.couplings.block import Factors, Params
from jaxcpd.linalg.arrays import Array, Scalar, Tree, add_up, namespace
from jaxcpd.linalg.cp import CP
from jaxcpd.linalg.products import Memo
from jaxcpd.linalg.solves import Quadratic
from jaxcpd.linalg.trees import difference, moved, scaled, select, until_done, value_and_gradient
from jaxcpd.objective.mode import Mode
from jaxcpd.objective.objective import Models, Objective
from jaxcpd.objective.term import Term, Update
from jaxcpd.solvers.curvature import learned_stiffness

Solves: TypeAlias = dict[str, tuple[Quadratic, Array]]


def sweep(objective: Objective, params: Tree, update: Update, held: Collection[str] = ()) -> Tree:
    """Update the weights that no private factor can stand in for, then each mode not `held`."""
    return sweep_and_solves(objective, params, update, held)[0]


def sweep_and_solves(
    objective: Objective, params: Tree, update: Update, held: Collection[str] = ()
) -> tuple[Tree, Solves]:
    """It also gives each data set's last quadratic, and the factor that was found for it."""
    memo, solves = Memo(), {}
    if objective.needs_weights:
        new = params | {"weights": params["weights"] | best_weights(objective, params)[0]}
        params = new if weights_descend(objective) else _towards(objective, params, new)
    params, models = params | {"modes": dict(params["modes"])}, objective.local(params)
    for mode in objective.modes:
        if mode.name not in held:
            quadratics = offers(objective, models, mode, update, memo)
            own = _update_mode(objective, params, models, mode, quadratics)
            params["modes"][mode.name] = own
            for name, factor in _set_factors(objective, models, mode, own).items():
                solves[name] = quadratics[name], factor
    if params["learned"]:
        new = params | {"learned": moved(params["learned"], 1, learned_step(objective, params)[0])}
        params = _towards(objective, params, new, objective.cost)
    return params, solves


def _update_mode(
    objective: Objective, params: Tree, models: Models, mode: Mode, quadratics: dict[str, Quadratic]
) -> Params:
    old = params["modes"][mode.name]
    if mode.name in objective.exact_modes:
        return mode.update(old, quadratics)
    penalty = penalty_on(objective, params, mode)
    # A coupling's own update answers for its own penalty.
    handled = penalty is None or (
        mode.coupling.overrides("update") and not mode.constraints and not objective.penalties
    )
    new = mode.update(old, quadratics, None if handled else penalty)
    before, batch = mode.factors(old), len(objective.batch(params))

    def loss(own: Params) -> Scalar:
        """The part of the loss that the mode's parameters change, less a constant."""
        total, after = mode.cost(own, batch) + (penalty(own) if penalty else 0), mode.factors(own)
        trial = {n: CP(models[n].weights, list(models[n].factors)) for n in quadratics}
        _set_factors(objective, trial, mode, own)
        for name, model in trial.items():
            term = objective.term(name)
            if term.is_quadratic_in(mode.name):
                total += quadratics[name].change(before[name], after[name], batch)
            else:
                total += term.total(term.each(Term.error, model))
        return total

    return _shortened(objective, loss, mode.constraints.feasible, old, new, objective.batch(params))


def weights_descend(objective: Objective) -> bool:
    terms = map(objective.term, objective.needs_weights)
    return not objective.penalties and all(term.form.is_quadratic for term in terms)


def penalty_on(objective: Objective, params: Tree, mode: Mode) -> Callable[[Params], Array] | None:
    """The users' penalties as a function of one mode's parameters, if they depend on those."""
    if objective.closed_form or not (objective.penalties or mode.coupling.overrides("penalty")):
        return None
    modes = dict(params["modes"])
    return lambda own: add_up(
        objective.penalty_values(params | {"modes": modes | {mode.name: own}}).values()
    )


def _set_factors(objective: Objective, models: Models, mode: Mode, own: Params) -> Factors:
    factors = mode.factors(own)
    for name, factor in factors.items():
        for axis in objective.term(name).axes(mode.name):
            models[name].factors[axis] = factor
    return factors


def offers(
    objective: Objective, models: Models, mode: Mode, update: Update, memo: Memo
) -> dict[str, Quadratic]:
    """What each data set brings to the update of a mode."""
    layout = mode.layout
    if not (mode.coupling.averages and (len(layout.members) > 1 or layout.stacked)):
        update = "exact"
    return {n: objective.term(n).offer(models[n], mode.name, update, memo) for n in layout.names}


def best_weights(objective: Objective, params: Tree) -> tuple[Params, dict[str, Quadratic]]:
    """Better weights for the data sets that need them, and the quadratics that they come from."""
    local, old = objective.local(params), params["weights"]
    parts = {
        name: objective.term(name).each(Term.weight_quadratic, local[name])
        for name in objective.needs_weights
    }
    grams = objective.by_weights({name: part.gram for name, part in parts.items()}, 2)
    targets = objective.by_weights({name: part.target for name, part in parts.items()}, 1)
    if objective.penalties:
        slopes = value_and_gradient(objective.cost, params)[1]["weights"]
        targets = {key: target - slopes[key][..., None, :] / 2 for key, target in targets.items()}
    quadratics, new = {key: Quadratic(grams[key], targets[key]) for key in grams}, {}
    for key, quadratic in quadratics.items():
        row = old[key][..., None, :]
        if key in objective.positive_weights:
            row = quadratic.bounded_minimiser(row, defaults.WEIGHT_FALL * row)
        else:
            row = quadratic.minimiser(row)
        new[key] = row[..., 0, :]
    return new, quadratics


def learned_step(objective: Objective, params: Tree) -> tuple[Tree, Tree]:
    """A scaled gradient step on what penalties learn, and minus half the gradient."""
    descent = scaled(-0.5, value_and_gradient(objective.cost, params)[1]["learned"])
    return jax.tree.map(jnp.divide, descent, learned_stiffness(objective, params)), descent


def _towards(
    objective: Objective, old: Tree, new: Tree, loss: Callable[[Tree], Scalar] | None = None
) -> Tree:
    loss = loss or objective.error
    return _shortened(objective, loss, objective.feasible, old, new, objective.batch(old))


def _shortened(
    objective: Objective,
    loss: Callable[[Tree], Scalar],
    feasible: Callable[[Tree], Tree],
    old: Tree,
    new: Tree,
    batch: tuple[int, ...],
) -> Tree:
    """Halve a step until it does not raise a loss, or give it up.

    The first round only measures the old loss, so that the loss is compiled once.
    """
    xp = namespace(*jax.tree.leaves(new))

    def attempt(state: tuple) -> tuple:
        length, limit, _, _ = state
        between = feasible(moved(old, length, difference(new, old)))
        trial = select(length == 0, old, select(length == 1, new, between))
        error = xp.asarray(loss(trial))
        limit = xp.where(length == 0, error + objective.rounding(error), limit)
        good = (length > 0) & (error <= limit)
        return xp.where(length == 0, 1, length / 2), limit, good, select(good, trial, old)

    def running(state: tuple) -> Array:
        return ~state[2] & ((state[0] == 0) | (state[0] > defaults.SHORTEST_UPDATE))

    zero = xp.zeros(batch, jax.tree.leaves(new)[0].real.dtype)
    return until_done(running, attempt, (zero, zero, zero > 0, old))[-1]
