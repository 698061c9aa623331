"""A fit of small, complete data that does not settle for a local optimum."""

import dataclasses
import math

import numpy as np

from jaxcpd import defaults
from jaxcpd.api.fit import quiet_fit
from jaxcpd.api.result import Result
from jaxcpd.couplings.columns import count
from jaxcpd.forms.dense import Dense
from jaxcpd.linalg.arrays import squared, unit
from jaxcpd.linalg.cp import CP, absorb, expand
from jaxcpd.linalg.products import gram, mttkrp
from jaxcpd.multistart.uncoupled import random_factors
from jaxcpd.problem.problem import Problem
from jaxcpd.solvers.als import ALS
from jaxcpd.solvers.gauss_newton import GaussNewton


def thorough_fit(problem: Problem, starts: int | None, seed: int, progress: bool | None) -> Result:
    """Fit until the residual is noise, or several attempts in a row have gained nothing.

    At a high rank, starts tend to spend two components on a strong one and miss a weak one. So the
    most redundant component is moved to the strongest part of the residual; when that does not
    help, fresh starts are drawn.
    """
    quick = {"solver": ALS(max_steps=300), "progress": progress}
    newton = {"solver": GaussNewton(max_steps=150), "progress": progress}
    best = latest = quiet_fit(problem, starts=starts, seed=seed, **quick)
    first, failures, rng = best.starts, 0, np.random.default_rng(seed)
    for _ in range(defaults.REPAIRS):
        if failures == defaults.FAILED_REPAIRS or all(
            _strongest(problem, best, name, rng)[1] for name in best
        ):
            break
        if failures == 2:
            trial = quiet_fit(problem, starts=starts, seed=int(rng.integers(2**31)), **quick)
        else:
            trial = quiet_fit(problem, init=_repaired(problem, latest, rng), **newton)
        failures = 0 if trial.loss < (1 - 1e-3) * best.loss else failures + 1
        best, latest = min(best, trial, key=lambda result: result.loss), trial
    if not best.converged:
        best = quiet_fit(problem, init=best, progress=progress)
    return dataclasses.replace(best, starts=first)


def _strongest(
    problem: Problem, result: Result, name: str, rng: np.random.Generator
) -> tuple[list[np.ndarray], bool]:
    """The strongest rank-one part of a residual, and whether noise would have one as large."""
    form = problem.objective.term(name).form
    assert isinstance(form, Dense)
    residual = expand(absorb(result[name]))
    np.subtract(form.values, residual, out=residual)
    factors = random_factors(residual, 1, rng)
    for axis in 5 * list(range(residual.ndim)):
        factors = [unit(factor) for factor in factors]
        factors[axis] = mttkrp(residual, [factor.conj() for factor in factors], axis)
    per_entry = np.vdot(residual, residual).real / residual.size
    chance = 2 * per_entry * sum(map(math.sqrt, residual.shape)) ** 2
    return factors, bool(gram(factors).real.sum() < max(chance, 1e-18 * form.scale**2))


def _repaired(problem: Problem, result: Result, rng: np.random.Generator) -> dict[str, CP]:
    losses = np.zeros(count(result.components))
    for name, own in result.components.items():
        weights, factors = result[name]
        grams = [
            gram(factors, skip=axis) + 1e-12 * np.eye(len(own)) for axis in range(len(factors))
        ]
        distinct = np.min([1 / np.diag(np.linalg.inv(g)).real for g in grams], axis=0)
        losses[own] += distinct * squared(weights / result.sigma[name])
    models = {}
    for name, own in result.components.items():
        spare, fresh = np.equal(own, losses.argmin()), _strongest(problem, result, name, rng)[0]
        factors = [np.where(spare, new, old) for new, old in zip(fresh, absorb(result[name]))]
        models[name] = CP(np.ones(len(own)), factors)
    return models
