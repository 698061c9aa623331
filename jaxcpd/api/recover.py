"""From a sketch to a result at full size."""

import dataclasses
import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxcpd.api.fit import FitWarning, quiet_fit
from jaxcpd.api.result import Result
from jaxcpd.api.thorough import thorough_fit
from jaxcpd.couplings.columns import spread_gram
from jaxcpd.couplings.supported import Supported
from jaxcpd.data.checks import finite_matrix, known, whole
from jaxcpd.data.dataset import all_modes
from jaxcpd.linalg.arrays import Array, unit
from jaxcpd.linalg.cp import CP, absorb, normalise, parameters
from jaxcpd.linalg.node import changed
from jaxcpd.linalg.products import gram
from jaxcpd.linalg.subspaces import orthonormal
from jaxcpd.objective.gauge import Solution, arranged
from jaxcpd.problem.problem import Problem
from jaxcpd.results.notes import REMEDY, on_rotation
from jaxcpd.results.uniqueness import Mixed, on_uniqueness
from jaxcpd.sensing.pursuit import Pursuit, Support
from jaxcpd.sensing.sketch import Sketch, per_mode

Supports = dict[str, list[Support]]
"""For each projected mode, the support of each latent column."""


def recover(
    sketch: Sketch,
    rank: Any,
    sparsity: Any = None,
    *,
    dictionaries: Mapping[str, Array] | None = None,
    starts: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Result:
    """Sparse factors at full size, from a sketch alone.

    It fits the sketch, finds each column's support by greedy and l1 pursuit, and then polishes all
    factors on their supports. If a column does not explain its projection, a warning names it, and
    the result is not `converged`. The same holds if the factors' Kruskal ranks are too low for the
    theorems. `loss`, `explained` and `starts` refer to the sketch.

    Args:
        rank, starts, seed, progress: As in `fit`. If a fit of the sketch leaves structure behind,
            it is repaired and tried again.
        sparsity: The most non-zeros in a column: one number, or a mapping from mode to number.
            Where none is given it is found from the noise, up to half the sketch's size.
        dictionaries: From a projected mode to a matrix D, of shape (length, atoms), if the columns
            are D times sparse vectors rather than sparse themselves.
    """
    if not isinstance(sketch, Sketch):
        raise TypeError(
            "recover takes a Sketch, from sketch(data, size) or Sketch(data, matrices)."
        )
    modes = all_modes(own.modes for own in sketch.data.values())
    most, dictionaries = per_mode(sparsity, modes, "sparsity"), _checked(sketch, dictionaries or {})
    pursuits = {
        mode: Pursuit(
            dictionaries[mode].T @ matrix if mode in dictionaries else matrix, most.get(mode)
        )
        for mode, matrix in sketch.matrices.items()
    }
    for mode, pursuit in pursuits.items():
        if most.get(mode, 0) > pursuit.most and pursuit.size < len(pursuit.atoms):
            raise ValueError(
                f"A sketch of size {pursuit.size} cannot determine {most[mode]} non-zeros in mode "
                f"{mode!r}: that takes at least twice as many measurements."
            )
    data = sketch.data
    if any(np.iscomplexobj(pursuit.atoms) for pursuit in pursuits.values()):
        data = {name: changed(own, values=own.values + 0j) for name, own in data.items()}
    problem = Problem(data, rank)
    free = thorough_fit(problem, starts, whole(seed, "seed", least=0), progress)
    variances = _variances(problem, free)
    supports = {
        mode: [pursuit(column, v) for column, v in zip(free.latent(mode).T, variances[mode])]
        for mode, pursuit in pursuits.items()
    }
    couplings = {mode: Supported(_bases(pursuits[mode], supports[mode])) for mode in pursuits}
    data = {name: changed(own, sigma=free.sigma[name]) for name, own in data.items()}
    polished = quiet_fit(data, free.components, couplings=couplings, init=free, progress=progress)

    lifted = {
        m: _lifted(polished.latent(m), pursuits[m], supports[m], dictionaries.get(m))
        for m in pursuits
    }
    solution, order = arranged(problem.objective, _at_full_size(polished, lifted), problem.listed)
    mixed = on_uniqueness(problem.objective, _reordered(polished, solution), free.noise)
    doubts = [*_doubts(supports, order), *mixed]
    result = dataclasses.replace(
        polished,
        models=solution.models,
        latents=solution.latents,
        labels=free.labels | sketch.labels,
        couplings=free.couplings,
        scored=free.scored,
        converged=polished.converged and not doubts,
        starts=dataclasses.replace(free.starts, identified=not mixed),
        obstacle="they do not allow for the choice of supports",
        notes=(
            *doubts,
            *(
                note.replace(REMEDY, "Check the rank.")
                for note in polished.notes
                if not isinstance(note, Mixed)
            ),
            *on_rotation(problem.objective),
        ),
        settings=free.settings | {"compression": "on a sketch"},
    )
    for note in result.notes:
        warnings.warn(note, FitWarning, stacklevel=2)
    return result


def _checked(sketch: Sketch, dictionaries: Mapping[str, Array]) -> dict[str, np.ndarray]:
    known(dictionaries, sketch.matrices, "dictionaries", "projected mode")
    checked = {
        m: finite_matrix(d, f"The dictionary of mode {m!r}") for m, d in dictionaries.items()
    }
    for mode, dictionary in checked.items():
        if len(dictionary) != len(sketch.matrices[mode]):
            raise ValueError(
                f"The dictionary of mode {mode!r} has shape {dictionary.shape}, but needs "
                f"{len(sketch.matrices[mode])} rows and a column for each atom."
            )
    return checked


def _variances(problem: Problem, result: Result) -> dict[str, np.ndarray]:
    """The error variance of an entry of each latent column, from the fit's own residual."""
    variances = {}
    for mode in problem.objective.modes:
        size = result.latent(mode.name).shape[1]
        information = np.zeros((size, size), result.latent(mode.name).dtype)
        for term in map(problem.objective.term, mode.layout.names):
            weights, factors = result[term.name]
            entries = math.prod(term.form.shape)
            free = max(entries - parameters(term.form.shape, len(weights)), 1)
            noise = max(1 - result.explained[term.name], 1e-18) / free
            axis = term.axes(mode.name)[0]
            grams = gram(absorb(CP(weights / term.form.scale, factors), axis - 1), skip=axis)
            information += spread_gram(grams / noise, result.components[term.name], size)
        scale = np.sqrt(np.where(np.diag(information) != 0, np.diag(information).real, 1))
        balanced = information / np.outer(scale, scale) + 1e-12 * np.eye(size)
        variances[mode.name] = np.diag(np.linalg.inv(balanced)).real / scale**2
    return variances


def _bases(pursuit: Pursuit, supports: list[Support]) -> np.ndarray:
    widest = max(len(support.atoms) for support in supports)
    bases = [orthonormal(pursuit.columns(support.atoms)) for support in supports]
    return np.stack([np.pad(b, ((0, 0), (0, widest - b.shape[1]))) for b in bases], axis=-1)


def _lifted(
    latent: np.ndarray, pursuit: Pursuit, supports: list[Support], dictionary: np.ndarray | None
) -> np.ndarray:
    """The full-size columns whose projections are the latent ones."""
    sparse = np.zeros((len(pursuit.atoms), len(supports)), latent.dtype)
    for k, (atoms, _, _) in enumerate(supports):
        sparse[atoms, k] = np.linalg.lstsq(pursuit.atoms[atoms].T, latent[:, k])[0]
    return sparse if dictionary is None else dictionary @ sparse


def _at_full_size(result: Result, lifted: Mapping[str, np.ndarray]) -> Solution:
    latents, models = result.latents | dict(lifted), {}
    for name, own in result.components.items():
        factors = [latents[mode][:, own] for mode in result.modes[name]]
        models[name] = normalise(CP(result[name].weights, factors))
    return Solution(models, {mode: unit(latent) for mode, latent in latents.items()}, None)


def _reordered(result: Result, solution: Solution) -> dict[str, CP]:
    return {
        name: CP(weights[order], [factor[:, order] for factor in factors])
        for name, (weights, factors) in result.models.items()
        for order in [solution.order(name)]
    }


def _doubts(supports: Supports, orders: Mapping[str, np.ndarray]) -> list[str]:
    notes = []
    for mode, own in supports.items():
        failed = {k: own[old] for k, old in enumerate(orders[mode]) if not own[old].explains}
        if failed:
            worst = max(support.misfit for support in failed.values()) ** 0.5
            notes.append(
                f"In mode {mode!r}, the recovered columns {list(failed)} do not explain their "
                f"projections (relative residual up to {worst:.2g}), so do not trust them. Use a "
                "larger sketch, allow more non-zeros, or check the rank."
            )
    return notes
