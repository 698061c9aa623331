"""The gauge: the order, signs and scales that a model is free to take, and the canonical ones."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from jaxcpd.couplings import columns as cols
from jaxcpd.linalg.arrays import Array, Tree, column_norms, on_host, phase, squared, unit
from jaxcpd.linalg.cp import CP, normalise
from jaxcpd.objective.mode import Mode
from jaxcpd.objective.objective import Models, Objective
from jaxcpd.objective.slice_signs import upright_slices, with_free_signs

Link: TypeAlias = dict[str, int]
"""One component: its column in each data set that sees it."""


Total: TypeAlias = Callable[[Array], Array]


def links(objective: Objective, modes: Sequence[Mode]) -> list[Link]:
    """The components that these modes' couplings join across data sets."""
    found = {(t.name, k): {t.name: k} for t in objective.terms for k in range(objective.rank(t))}
    for mode in modes:
        first: dict[int, tuple[str, int]] = {}
        for name, own in mode.columns().items():
            for k, number in enumerate(own):
                joined = found[first.setdefault(number, (name, k))]
                joined.update(found[name, k])
                found.update(dict.fromkeys(joined.items(), joined))
    return list({id(link): link for link in found.values()}.values())


def interchangeable(objective: Objective, modes: Sequence[Mode]) -> list[list[Link]]:
    """Classes of components that these modes' couplings treat alike."""
    columns = [mode.columns() for mode in modes]
    classes: dict[tuple, list[Link]] = {}
    for link in links(objective, modes):
        names = sorted(link)
        numbers = [[own[name][link[name]] for name in names if name in own] for own in columns]
        pattern = tuple(tuple(map(row.index, row)) for row in numbers)
        classes.setdefault((tuple(names), pattern), []).append(link)
    return list(classes.values())


class Solution(NamedTuple):
    """Models as the user gets them, with the latent factors, and the tied weights if any.

    If components have been sorted, `orders` says where each data set's were before.
    """

    models: Models
    latents: dict[str, np.ndarray]
    tied: np.ndarray | None
    orders: dict[str, np.ndarray] | None = None

    def order(self, name: str) -> np.ndarray:
        return self.orders[name] if self.orders else np.arange(len(self.models[name].weights))


def canonical(objective: Objective, params: Tree, listed: bool, total: Total) -> Solution:
    """Sort components and fix signs, as far as users' penalties are indifferent to that.

    `total` completes a sum over data sets.
    """
    params = _rescaled(objective, params)
    plain = _solution(objective, params)
    fixed = any(p.constraint.ordered for mode in objective.modes for p in mode.constraints.placed)
    ordered = plain if listed or fixed else _sorted(objective, plain, total)

    def allowed(trial: Solution) -> bool:
        return _same_penalties(objective, params, trial.models)

    return _signed(objective, ordered if allowed(ordered) else plain, allowed)


def unsorted(objective: Objective, params: Tree) -> Models:
    """Models with the canonical scales, in the order and signs that they have."""
    return on_host(objective.models(_rescaled(objective, params)))


def arranged(
    objective: Objective, solution: Solution, listed: bool
) -> tuple[Solution, dict[str, np.ndarray]]:
    """The canonical form of models free of penalties, and each latent column's former place."""
    places = {mode: np.arange(latent.shape[1])[None] for mode, latent in solution.latents.items()}
    if not listed:
        places = _sorted(objective, solution._replace(latents=places)).latents
        solution = _sorted(objective, solution)
    return _signed(objective, solution), {mode: row[0] for mode, row in places.items()}


def component_numbers(objective: Objective, listed: bool) -> dict[str, tuple[int, ...]]:
    """For each data set, which latent components its columns are."""
    numbers = {
        term.name: list(objective.mode(term.modes[0]).layout.member(term.name).components)
        for term in objective.terms
    }
    if not listed and any(mode.coupling.renumbers for mode in objective.modes):
        for number, link in enumerate(links(objective, objective.modes)):
            for name, column in link.items():
                numbers[name][column] = number
    return {name: tuple(own) for name, own in numbers.items()}


def _rescaled(objective: Objective, params: Tree) -> Tree:
    """The same model, with unit norm in the free columns of factors that keep their own scale."""
    modes, weights = dict(params["modes"]), dict(params["weights"])
    for mode in objective.modes:
        for placed in (p for p in mode.constraints.placed if p.constraint.scale == "own"):
            old = on_host(modes[mode.name])
            gains = placed.measure("rescaling", old)
            if np.all(gains == 1) or objective.penalty_labels():
                continue
            matrix = old[placed.key].copy()
            matrix[:, list(placed.columns or range(matrix.shape[1]))] *= (
                gains if mode.coupling.linear else abs(gains)
            )
            modes[mode.name] = old | {placed.key: matrix}
            before, after = mode.factors(old), mode.factors(modes[mode.name])
            for name in filter(weights.__contains__, before):
                ratios = (after[name].conj() * before[name]).sum(axis=0) / column_norms(
                    after[name]
                ) ** 2
                weights[name] = weights[name] * ratios ** len(objective.term(name).axes(mode.name))
    return params | {"modes": modes, "weights": weights}


def _solution(objective: Objective, params: Tree) -> Solution:
    latents, norms = {}, 1.0
    for mode in (mode for mode in objective.modes if mode.name not in objective.evolving):
        if (latent := mode.latent(params["modes"][mode.name])) is not None:
            kept = any(
                p.key == "latent" and p.constraint.scale == "own" for p in mode.constraints.placed
            )
            latents[mode.name] = latent if kept else unit(latent)
            if objective.tied:
                # The tied weights go with the length that the factors were built from.
                built = mode.coupling.scale(latent) / (column_norms(latent) if kept else 1)
                norms *= built ** len(objective.terms[0].axes(mode.name))
    first = objective.terms[0]
    tied = params["weights"][first.name] * first.form.scale * norms if objective.tied else None
    models = on_host(objective.models(params))
    for term, axes in with_free_signs(objective):
        models[term.name] = upright_slices(models[term.name], axes)
        latents[term.modes[axes[0]]] = models[term.name].factors[axes[0]]
    return Solution(models, latents, tied)


def _sorted(objective: Objective, solution: Solution, total: Total = np.asarray) -> Solution:
    shares = {
        t.name: squared(normalise(solution.models[t.name]).weights / t.form.scale)
        for t in objective.terms
    }
    orders = {name: np.arange(len(share)) for name, share in shares.items()}
    for places in interchangeable(objective, objective.modes):
        sizes = np.array([sum(shares[n][k] for n, k in link.items()) for link in places])
        ranked = [places[k] for k in np.argsort(-total(sizes), kind="stable")]
        for place, link in zip(places, ranked):
            for name in link:
                orders[name][place[name]] = link[name]
    latents = {}
    for name, latent in solution.latents.items():
        order = np.arange(latent.shape[1])
        for member, own in objective.mode(name).columns().items():
            order[list(own)] = np.array(own)[orders[member]]
        latents[name] = latent[:, order]
    models = {
        name: CP(weights[orders[name]], [factor[:, orders[name]] for factor in factors])
        for name, (weights, factors) in solution.models.items()
    }
    tied = None if solution.tied is None else solution.tied[orders[objective.terms[0].name]]
    return Solution(models, latents, tied, orders)


def _signed(
    objective: Objective, solution: Solution, allowed: Callable[[Solution], bool] = lambda _: True
) -> Solution:
    """Make each column's cubes sum to a positive number, then each weight positive where it can be.

    A negative weight passes its sign to its data set's last private mode that can take it.
    """

    def upright(solution: Solution, mode: Mode, names: list[str]) -> Solution:
        axes = {name: objective.term(name).axes(mode.name)[0] for name in names}
        own = _joined(mode, {name: solution.models[name].factors[k] for name, k in axes.items()})
        turns = _leaning(solution.latents.get(mode.name, own)).conj()
        for name in filter(mode.keeps_sign, names):
            turns[list(mode.columns()[name])] = 1
        return _turned(objective, solution, mode, names, turns)

    trial = solution
    for mode in objective.modes:
        trial = upright(trial, mode, mode.layout.names)
    solution = trial if allowed(trial) else solution
    for mode in objective.modes if objective.penalty_labels() else ():
        apart = [] if mode.coupling.binds else [[name] for name in mode.layout.names]
        for names in [mode.layout.names, *apart]:
            solution = trial if allowed(trial := upright(solution, mode, names)) else solution
    for term in objective.terms:
        for mode in (objective.mode(term.modes[k]) for k in reversed(objective.free_axes(term))):
            weights, columns = solution.models[term.name].weights, mode.columns()
            turns = np.ones(cols.count(columns), weights.dtype)
            turns[list(columns[term.name])] = phase(weights)
            trial = _turned(objective, solution, mode, [term.name], turns)
            trial.models[term.name] = trial.models[term.name]._replace(weights=np.abs(weights))
            if not mode.keeps_sign(term.name) and allowed(trial):
                solution = trial
                break
    return solution


def _turned(
    objective: Objective, solution: Solution, mode: Mode, names: list[str], turns: np.ndarray
) -> Solution:
    """The same tensors, with a mode's columns multiplied by signs or phases."""
    models, latents, tied = dict(solution.models), dict(solution.latents), solution.tied
    for name in names:
        own, axes = turns[list(mode.columns()[name])], objective.term(name).axes(mode.name)
        factors = [f * own if k in axes else f for k, f in enumerate(models[name].factors)]
        models[name] = CP(models[name].weights / own ** len(axes), factors)
    if mode.name in latents:
        latents[mode.name] = latents[mode.name] * turns
    if tied is not None:
        tied = tied / turns ** len(objective.terms[0].axes(mode.name))
    return Solution(models, latents, tied, solution.orders)


def _joined(mode: Mode, factors: Mapping[str, np.ndarray]) -> np.ndarray:
    """A column for each of a mode's column numbers, from the first data set that has it."""
    columns = mode.columns()
    shape = max(map(len, factors.values())), cols.count(columns)
    joined = np.zeros(shape, np.result_type(*factors.values()))
    for name in reversed(list(factors)):
        joined[:, list(columns[name])] = 0
        joined[: len(factors[name]), list(columns[name])] = factors[name]
    return joined


def _leaning(matrix: np.ndarray) -> np.ndarray:
    """The phase of each column's sum of cubes, or, if those cancel, of its first large entry."""
    cubes = (matrix * squared(matrix)).sum(axis=0)
    sizes = np.abs(matrix)
    first = matrix[np.argmax(sizes > 0.4 * sizes.max(axis=0), axis=0), np.arange(matrix.shape[1])]
    return phase(np.where(np.abs(cubes) > 1e-3 * (sizes**3).sum(axis=0), cubes, first))


def _same_penalties(objective: Objective, params: Tree, models: Models) -> bool:
    if not objective.penalty_labels():
        return True
    scaled = {
        t.name: CP(models[t.name].weights / t.form.scale, models[t.name].factors)
        for t in objective.terms
    }
    moved = objective.encode(objective.lowered(scaled)) | {"learned": params["learned"]}
    return bool(np.isclose(objective.penalty(params), objective.penalty(moved), 1e-8, 1e-8))
