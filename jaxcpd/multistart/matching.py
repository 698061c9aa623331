"""The order and signs of a start's components, where a user's function depends on them."""

import itertools
from collections.abc import Iterator, Mapping

import numpy as np

from jaxcpd import defaults
from jaxcpd.linalg.arrays import Array, Tree, on_host, squared, unit
from jaxcpd.linalg.cp import CP
from jaxcpd.objective.gauge import Link, interchangeable
from jaxcpd.objective.mode import Mode
from jaxcpd.objective.objective import Models, Objective

Flip = list[tuple[str, int]]
"""Axes, by data set, whose columns must change sign together."""


def rearranged(objective: Objective, models: Models) -> Models:
    """Swap and flip components while that lowers the penalties, or brings factors nearer to a set.

    The modelled tensors stay the same. Only the functions' values are used, so nothing is assumed
    about what they want.
    """
    ordered = [
        mode
        for mode in objective.modes
        if any(c.ordered and not c.dictates for c in mode.constraints.rough)
    ]
    if not (objective.penalty_labels() or ordered):
        return models
    binding = [mode for mode in objective.modes if mode.coupling.binds]
    classes = interchangeable(objective, binding)

    def cost(models: Models) -> float:
        params = objective.encode(models) if objective.penalties else _of_modes(objective, models)
        outside = sum(squared_sines(mode, objective.factors_in(mode, models)) for mode in ordered)
        total = objective.penalty(params) + objective.energy * outside
        return float(np.nan_to_num(total, nan=np.inf))

    def best_signs(models: Models, links: tuple[Link, ...]) -> tuple[float, Models]:
        least = cost(models)
        for link in links:
            for flip in _flips(objective, link):
                if (value := cost(trial := _flipped(models, link, flip))) < least:
                    least, models = value, trial
        return least, models

    least, models = best_signs(models, tuple(itertools.chain(*classes)))
    for _ in range(defaults.MATCHING_ROUNDS):
        before = least
        for pair in (pair for links in classes for pair in itertools.combinations(links, 2)):
            value, trial = best_signs(_swapped(models, *pair), pair)
            if value < least - 1e-9 * abs(value):
                least, models = value, trial
        if least == before:
            break
    return models


def squared_sines(mode: Mode, factors: Mapping[str, Array]) -> float:
    """The squared sines between some factors' columns and the nearest ones that are allowed."""
    allowed = on_host(mode.factors(mode.params(factors)))
    overlaps = (
        (unit(allowed[name]).conj() * unit(own)).sum(axis=0) for name, own in factors.items()
    )
    return float(sum((1 - squared(overlap)).sum() for overlap in overlaps))


def _of_modes(objective: Objective, models: Models) -> Tree:
    """The parameters that the couplings' penalties depend on."""
    modes = {
        mode.name: mode.params(objective.factors_in(mode, models))
        for mode in map(objective.mode, objective.penalty_labels())
    }
    return {"modes": modes, "learned": objective.initial()}


def _flips(objective: Objective, link: Link) -> Iterator[Flip]:
    for mode in objective.modes:
        if objective.penalties or mode.name in objective.penalty_labels():
            terms = [objective.term(name) for name in mode.layout.names if name in link]
            flips = [[(term.name, axis) for axis in term.axes(mode.name)] for term in terms]
            yield from [list(itertools.chain(*flips))] if mode.coupling.binds and flips else flips


def _flipped(models: Models, link: Link, flip: Flip) -> Models:
    models = dict(models)
    for name, axis in flip:
        weights, factors = models[name]
        signs = np.where(np.arange(len(weights)) == link[name], -1, 1)
        models[name] = CP(
            weights * signs, [f * signs if k == axis else f for k, f in enumerate(factors)]
        )
    return models


def _swapped(models: Models, a: Link, b: Link) -> Models:
    models = dict(models)
    for name in a:
        weights, factors = models[name]
        order = np.arange(len(weights))
        order[[a[name], b[name]]] = b[name], a[name]
        models[name] = CP(weights[order], [factor[:, order] for factor in factors])
    return models
