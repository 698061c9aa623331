"""A start that the user gives."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxcpd import defaults
from jaxcpd.api.result import Result
from jaxcpd.compression.full_loss import full_loss
from jaxcpd.compression.surrogates import states_at, with_surrogates
from jaxcpd.data.checks import known, listed
from jaxcpd.data.evolving import stack_of
from jaxcpd.linalg.arrays import Tree, double, on_host, unit
from jaxcpd.linalg.cp import CP
from jaxcpd.linalg.products import Memo
from jaxcpd.multistart.algebraic import AlgebraicStarts
from jaxcpd.multistart.matching import rearranged, squared_sines
from jaxcpd.objective.objective import Models, Objective
from jaxcpd.problem.held import relabelled
from jaxcpd.problem.problem import Problem
from jaxcpd.results.record import Record
from jaxcpd.shrinkage.kept import resized
from jaxcpd.solvers.sweep import offers


def given_models(problem: Problem, init: Any) -> Models:
    """Checked models of unit-norm data, at full size."""
    objective, dtype = problem.objective, double(problem.dtype)
    names = [term.name for term in objective.terms]
    models = {names[0]: init} if isinstance(init, CP) else dict(init)
    if isinstance(init, Result):
        models = {name: relabelled(problem.labels, init, name) for name in init}
    known(models, names, "init", "data set")
    if absent := [name for name in names if name not in models]:
        raise ValueError(f"init has no model for {listed(absent)}. Give one for every data set.")
    checked = {}
    for term in objective.terms:
        lengths = [objective.mode(mode).layout.member(term.name).length for mode in term.modes]
        weights, factors = _checked(
            term.name, models[term.name], lengths, objective.rank(term), dtype
        )
        checked[term.name] = _revived(CP(weights / float(term.form.scale), factors))
    return checked


def carried_over(problem: Problem, earlier: Record) -> Record:
    """An earlier result as a start, with one factor solved for anew if that is clearly better.

    The data may be other samples than it was fitted to, and a start with their scores mixed up
    would be shrunk to nothing.
    """
    whole = problem.whole()
    models = resized(whole, {name: relabelled(problem.labels, earlier, name) for name in earlier})
    params = on_host(whole.encode(models))
    near = with_surrogates(whole, states_at(whole, params, {}))
    local, trials = near.local(params), []
    for mode in near.modes:
        own = mode.update(params["modes"][mode.name], offers(near, local, mode, "exact", Memo()))
        trials.append(params | {"modes": params["modes"] | {mode.name: own}})
    losses = [full_loss(near, None, own, problem.executor).loss for own in (params, *trials)]
    if min(losses) < losses[0] - defaults.SAME_LOSS**0.5 * abs(losses[0]):
        params = trials[int(np.argmin(losses[1:]))]
    return dataclasses.replace(earlier, models=on_host(whole.models(params)), labels={})


def given_params(objective: Objective, models: Models, init: Any, dtype: np.dtype) -> Tree:
    """Parameters for the models, whose components may be in different orders."""
    as_given = objective.lowered(models)
    local = AlgebraicStarts(objective, dtype).matched(as_given)
    # What a wide matrix carries from one data set to another can be a poor guide.
    mapped = any(mode.coupling.basis(mode.layout) == "latent" for mode in objective.modes)
    before, after = (
        sum(
            squared_sines(mode, objective.factors_in(mode, own))
            for mode in objective.modes
            if mapped
        )
        for own in (as_given, local)
    )
    local = as_given if before < after - defaults.REORDER_GAIN else local
    learned = init.parameters if isinstance(init, Result) else {}
    params = objective.encode(local if learned else rearranged(objective, local))
    for key, values in learned.items():
        old, new = _leaves(values), _leaves(params["learned"].get(key))
        if new and jax.tree.map(np.shape, old) == jax.tree.map(np.shape, new):
            shape = jax.tree.structure(params["learned"][key])
            params["learned"][key] = jax.tree.unflatten(shape, [old[place] for place in new])
    return on_host(params)


def _leaves(tree: Tree) -> dict[str, Any]:
    """By place, whatever the types of the nodes: a loaded result has a dict for a named tuple."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="\0"): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def _checked(name: str, model: Any, lengths: list[int], rank: int, dtype: np.dtype) -> CP:
    what = f"The starting model of data set {name!r}"
    if not isinstance(model, tuple | list) and not hasattr(model, "factors"):
        raise TypeError(f"{what} must be a pair (weights, factors).")
    weights, factors = model
    factors = list(map(stack_of, factors))
    arrays = [np.asarray(x) for x in (np.ones(rank) if weights is None else weights, *factors)]
    shapes = [(rank,), *((length, rank) for length in lengths)]
    if [array.shape for array in arrays] != shapes:
        raise ValueError(
            f"{what} must have weights and factors of shapes {shapes}, not "
            f"{[array.shape for array in arrays]}."
        )
    if dtype.kind != "c" and any(map(np.iscomplexobj, arrays)):
        raise TypeError(f"{what} is complex, and the data is real.")
    if any(np.isinf(array).any() for array in arrays):
        raise ValueError(f"{what} must be finite.")
    weights, *factors = (np.nan_to_num(array).astype(dtype) for array in arrays)
    return CP(weights, factors)


def _revived(model: CP) -> CP:
    """No solver can move a component of zero, so it becomes a small random one."""
    rng = np.random.default_rng(0)
    alive = np.all([model.weights != 0, *(factor.any(axis=0) for factor in model.factors)], axis=0)
    factors = [
        np.where(alive, f, unit(np.where(f.any(axis=0), f, rng.random(f.shape))))
        for f in model.factors
    ]
    return CP(np.where(alive, model.weights, 0.01), factors)
