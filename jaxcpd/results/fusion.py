"""Data sets at the latent resolution.

Take a blurred image with many bands. Its model is a sum of sharp patterns, each with a spectrum.
Where the blur all but hides a pattern, or a mixture of them, least squares gives a huge spectrum.
So the spectra are replaced by their mean under a Gaussian prior, which ties them to how the sharp
data sets see the same patterns. An exact fit is left as it is.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jaxcpd import defaults
from jaxcpd.linalg.arrays import Tree, column_norms, hermitian, on_host, squared
from jaxcpd.linalg.cp import CP, absorb, normalise
from jaxcpd.linalg.products import gram
from jaxcpd.linalg.solves import diagonal
from jaxcpd.linalg.subspaces import whitened
from jaxcpd.objective.objective import Models, Objective
from jaxcpd.objective.term import Term
from jaxcpd.objective.unseen import Unseen


class Fusion(NamedTuple):
    """A model in the data set's units, and the components that were too well `hidden` to keep."""

    model: CP
    hidden: list[int]


def fusions(
    objective: Objective, params: Tree, errors: Mapping[str, float], unseen: Unseen
) -> dict[str, Fusion]:
    """For each data set that has an H. Under tied weights, only if their own tensor is unsound."""
    terms = [term for term in objective.terms if _mapped(objective, term)]
    if objective.tied:
        terms = sorted(terms, key=lambda term: -len(_mapped(objective, term)))[:1]
    models, found = on_host(objective.lifted(params)) if terms else {}, {}
    for term in terms:
        plain = _at_latent_resolution(objective, params, term, models[term.name])
        share = 1 / term.form.entries
        variance = (
            (term.sigma / term.form.scale) ** 2
            if term.form.resistant
            else errors[term.name] * share
        )
        fusion = _shrunk(objective, term, models, plain, float(variance))
        if fusion is not None or not objective.tied:
            model, hidden = fusion or (plain, [])
            weights, factors = normalise(model)
            for (name, mode), entries in unseen.items():
                if objective.mode(mode).coupling.aligns(name):
                    for axis in (
                        term.axes(mode) if name == term.name or objective.mode(mode).shared else ()
                    ):
                        factors[axis][entries.any(axis=1)] = np.nan
            found[term.name] = Fusion(CP(weights * term.form.scale, factors), hidden)
    return found


def _mapped(objective: Objective, term: Term) -> list[int]:
    """The axes that a data set sees through a matrix."""
    modes = map(objective.mode, term.modes)
    return [k for k, m in enumerate(modes) if m.coupling.binds and not m.coupling.aligns(term.name)]


def _at_latent_resolution(objective: Objective, params: Tree, term: Term, model: CP) -> CP:
    factors = list(model.factors)
    for axis in range(len(factors)) if objective.tied else _mapped(objective, term):
        mode = objective.mode(term.modes[axis])
        if (latent := mode.latent(params["modes"][mode.name])) is not None:
            built = latent * (mode.coupling.scale(latent) / column_norms(latent))
            factors[axis] = np.asarray(built)[:, list(mode.columns()[term.name])]
    return CP(model.weights, factors)


def _shrunk(
    objective: Objective, term: Term, models: Models, plain: CP, variance: float
) -> Fusion | None:
    """The posterior mean along an axis that only this data set sees directly, if that matters."""

    def is_own(axis: int) -> bool:
        mode = objective.mode(term.modes[axis])
        direct = [name for name in mode.layout.names if mode.coupling.aligns(name)]
        return direct == [term.name] and len(term.axes(mode.name)) == 1

    if not (own := [axis for axis in range(len(term.modes)) if is_own(axis)]):
        return None
    axis = max(own, key=lambda axis: len(plain.factors[axis]))
    factors, seen = absorb(plain, axis), gram(models[term.name].factors, axis)
    whole, sizes = gram(factors, axis), diagonal(gram(factors, axis)) ** -0.5
    # Orthonormal patterns, of each of which the data set sees a share of its own.
    basis = sizes[:, None] * whitened(np.eye(len(whole)), whole * np.outer(sizes, sizes))
    shares, turn = np.linalg.eigh(hermitian(basis) @ seen @ basis)
    basis, shares = basis @ turn, np.maximum(shares, 1e-14 * shares[-1])
    spectra = factors[axis] @ whole @ basis
    guide = hermitian(whole @ basis) @ _guide(objective, term, models, plain, axis) @ whole @ basis
    noise = defaults.MISFIT_LEAK * variance * len(spectra)
    change = _posterior(
        spectra * shares**0.5, guide * np.outer(shares, shares) ** 0.5, shares, noise
    )
    change = change / shares**0.5 - spectra
    moved = squared(change).sum() / squared(spectra + change).sum()
    if (
        not moved
        > defaults.WORTH_SHRINKING * variance * term.form.entries + defaults.EXACT_FIT**0.5
    ):
        return None
    factors[axis] = factors[axis] + change @ hermitian(basis)
    visible = diagonal(seen) * sizes**2 / shares[-1]
    hidden = (visible <= max(defaults.HIDDEN, visible.min())) & (moved > defaults.UNSOUND)
    return Fusion(CP(np.ones(len(whole)), factors), np.flatnonzero(hidden).tolist())


def _posterior(seen: np.ndarray, guide: np.ndarray, shares: np.ndarray, noise: float) -> np.ndarray:
    """The mean of rows that are `seen` in white noise.

    Their covariance is a multiple of the `guide`, plus the most likely multiple of the `shares`.
    """
    scatter, white = hermitian(seen) @ seen, np.eye(len(shares))
    size = np.trace(scatter).real
    guide = guide * (size / np.trace(guide).real if guide.any() else 0)
    least = max(defaults.LEAST_PRIOR * noise, 1e-12 * size)
    multiples = np.geomspace(least, max(size, least), 25)[:, None, None]
    priors = guide + multiples * np.diag(shares / shares[-1])
    totals = priors + (noise + 1e-14 * size) * white
    costs = np.linalg.slogdet(totals)[1] + diagonal(np.linalg.solve(totals, scatter)).sum(axis=-1)
    return seen - noise * seen @ np.linalg.inv(totals[costs.argmin()])


def _guide(objective: Objective, term: Term, models: Models, plain: CP, axis: int) -> np.ndarray:
    """The scatter of the components' coefficients in the data sets that see the same patterns."""
    patterns = {m: f for k, (m, f) in enumerate(zip(term.modes, plain.factors)) if k != axis}
    total = np.zeros((objective.rank(term),) * 2)
    for other in objective.terms:
        modes = [objective.mode(name) for name in patterns if len(other.axes(name)) == 1]
        direct = all(mode.shared and mode.coupling.aligns(other.name) for mode in modes)
        if other is not term and direct and len(modes) == len(term.modes) - 1:
            columns, (weights, factors) = modes[0].columns(), models[other.name]
            rows = weights[:, None] * np.equal.outer(columns[other.name], columns[term.name])
            for name, pattern in patterns.items():
                overlaps = factors[other.axes(name)[0]].T @ pattern.conj()
                rows = rows * overlaps / column_norms(pattern) ** 2
            rest = [f for name, f in zip(other.modes, factors) if name not in patterns]
            scatter = gram(rest).conj() if rest else np.ones((len(rows),) * 2)
            total = total + hermitian(rows) @ scatter @ rows
    return total
