"""What a problem takes from an earlier result: its priors, held fixed, and its models."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxcpd.data.align import Labels
from jaxcpd.data.checks import listed
from jaxcpd.data.dataset import Steps
from jaxcpd.data.evolving import stack_of
from jaxcpd.data.labels import positions
from jaxcpd.linalg.arrays import is_traced
from jaxcpd.linalg.cp import CP
from jaxcpd.linalg.node import changed
from jaxcpd.multistart.executor import Executor
from jaxcpd.objective.objective import Models, Objective
from jaxcpd.results.record import Record, of_rows
from jaxcpd.shrinkage.kept import with_kept


def check_earlier(
    shrink: Any,
    modes: Mapping[str, tuple[str, ...]],
    ranks: Mapping[str, int],
    steps: Mapping[str, Steps],
    executor: Executor,
) -> Record | None:
    """The result that `shrink` names, if it is one."""
    if shrink is None or shrink is False:
        return None
    if not isinstance(shrink, Record):
        raise TypeError(
            f"A Problem has a fixed loss, so shrink must be a Result or False, not {shrink!r}. "
            "Learn the priors with fit(..., shrink=True) first."
        )
    if not executor.holds_all:
        raise ValueError("Across processes, shrink is 'auto', True or False.")
    if dict(shrink.modes) != dict(modes):
        raise ValueError(f"shrink is a result for {shrink.modes}, and the data is {dict(modes)}.")
    if other := [name for name in ranks if len(shrink[name].weights) != ranks[name]]:
        raise ValueError(f"shrink is a result with another rank for {listed(other)}.")
    for name in modes:
        then, now = (
            [step[:2] for step in own.get(name, ())] for own in (shrink.preprocessing, steps)
        )
        if then != now:
            raise ValueError(
                f"shrink is a result for {name!r} centred or scaled in another way, so its priors "
                "and sigmas are in other units. Prepare the data as that was."
            )
    return shrink


def with_earlier(whole: Objective, earlier: Record, estimated: Collection[str]) -> Objective:
    """With its priors, and its discounts for the data sets whose sigmas are `estimated`."""
    terms = (
        t.discounted(earlier.discount[t.name]) if t.name in estimated else t for t in whole.terms
    )
    whole = changed(whole, terms=tuple(terms))
    return whole if earlier.priors is None else with_kept(whole, earlier.priors, earlier.models)


def relabelled(labels: Labels, result: Record, name: str) -> CP:
    """A result's model with its rows in the order of other labels; new ones are zero."""
    for mode in dict.fromkeys(result.modes[name]):
        old, new = (own.get((name, mode)) for own in (result.labels, labels))
        if old is None or new is None or np.array_equal(old, new):
            continue
        if ((rows := positions(new, old)) >= 0).any():
            result = dataclasses.replace(result, models={name: of_rows(result, name, mode, rows)})
    return result[name]


def local_models(objective: Objective, labels: Labels, models: Any, dtype: np.dtype) -> Models:
    """A user's models, checked, for data of unit norm."""
    local = {}
    if hasattr(models, "factors"):
        models = {objective.terms[0].name: models}
    if isinstance(models, Record):
        models = {name: relabelled(labels, models, name) for name in models}
    if absent := [term.name for term in objective.terms if term.name not in models]:
        raise ValueError(f"There is no model for {listed(absent)}. Give one for every data set.")
    for term in objective.terms:
        (weights, factors), rank = models[term.name], objective.rank(term)
        factors = list(map(stack_of, factors))
        shape = [objective.mode(mode).layout.member(term.name).length for mode in term.modes]
        if list(map(np.shape, factors)) != [(length, rank) for length in shape]:
            raise ValueError(
                f"The model of {term.name!r} must be of shape {tuple(shape)} and rank {rank}. "
                "For other samples, take one from fit(problem)."
            )
        xp, weights = (
            jnp if is_traced((weights, factors)) else np,
            np.ones(rank) if weights is None else weights,
        )
        weights, *factors = (xp.nan_to_num(xp.asarray(x, dtype)) for x in (weights, *factors))
        local[term.name] = CP((weights / term.form.scale).astype(dtype), factors)
    return local
