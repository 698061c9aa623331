"""From the winning start to a `Result`."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from jaxcpd import defaults
from jaxcpd.api.result import Result
from jaxcpd.compression.full_loss import FullLoss
from jaxcpd.constraints.joint import OnAll
from jaxcpd.constraints.nonnegative import NonNegative
from jaxcpd.forms.slices import Slices
from jaxcpd.linalg.arrays import Tree, on_host
from jaxcpd.linalg.cp import absorb
from jaxcpd.multistart.plan import Outcome
from jaxcpd.objective.degeneracy import excess
from jaxcpd.objective.gauge import Solution, canonical, component_numbers
from jaxcpd.objective.objective import Objective
from jaxcpd.objective.unseen import Unseen, find_unseen
from jaxcpd.problem.problem import Problem
from jaxcpd.results import notes
from jaxcpd.results.fusion import fusions
from jaxcpd.results.history import History
from jaxcpd.results.losses import described
from jaxcpd.results.record import restricted
from jaxcpd.results.slopes import slopes
from jaxcpd.results.start_table import StartTable
from jaxcpd.results.uniqueness import on_uniqueness
from jaxcpd.shrinkage.kept import kept
from jaxcpd.solvers.driver import Code
from jaxcpd.weighting.say import Say
from jaxcpd.weighting.verdicts import on_drowned, on_memorised, on_signs


class Found(NamedTuple):
    """A problem with its final sigmas, every start, the best after refinement, and its loss."""

    problem: Problem
    every: Outcome
    best: Outcome
    loss: FullLoss


def finalise(found: Found, settings: dict[str, Any]) -> Result:
    problem, starts, best, (loss, errors, _) = found
    objective, (params, _, _, code, _), executor = best.objective, best.leader, problem.executor
    unseen = find_unseen(objective)
    params = _without(objective, params, unseen)
    solution = _marked(
        objective, canonical(objective, params, problem.listed, executor.total), unseen
    )
    _snap(objective, solution)
    slices = {
        name: form for name, form in (problem.forms or {}).items() if isinstance(form, Slices)
    }
    for name, form in slices.items():
        factors, axis = solution.models[name].factors, form.axes[1]
        factors[axis] = np.where(form.present.reshape(-1, 1), factors[axis], np.nan)
    sizes = executor.total(excess(objective, params))
    cancelling = [term.name for term in objective.terms if sizes[term.name] > defaults.DEGENERATE]
    converged, table = code == Code.CONVERGED, StartTable.of(starts.objective, starts.starts)
    held = {name: model for name, model in solution.models.items() if executor.holds(name)}
    fused = fusions(objective, params, errors, unseen)
    whole = problem.fullest()
    tested = problem.dispersion is not None and problem.forms and executor.holds_all
    lifted = on_host(objective.lifted(params))
    say = Say.of(whole, lifted, executor) if problem.forms else Say({}, {})
    explained = {
        t.name: t.form.at_noise(t.sigma).explained(absorb(lifted[t.name]), errors[t.name])
        for t in whole.terms
    }
    noise = say.noise_levels(whole, lifted, errors, problem.uneven)
    mixed = [] if cancelling else on_uniqueness(objective, held, noise)
    table = dataclasses.replace(table, identified=not mixed)
    obstacle = notes.obstacle(objective, params, converged, bool(cancelling), table.unique)
    history = History.of(best.leader.history)
    settled = converged or bool(cancelling) or len(history) >= defaults.ALS_STEPS
    verdicts = [on_memorised, on_signs, *[on_drowned] * settled]
    verdicts *= bool(problem.forms)
    result = Result(
        models={term.name: solution.models[term.name] for term in objective.terms},
        latents=solution.latents,
        tied_weights=solution.tied,
        fused={name: fusion.model for name, fusion in fused.items()},
        priors=kept(objective, params, solution),
        noise=noise,
        say=say.share,
        fitted={t.name: float(t.form.entries - say.freedom(whole, t)) for t in whole.terms},
        errors=errors,
        losses=described(problem.losses, whole),
        discount={term.name: term.discount for term in whole.terms},
        dispersion=problem.dispersion,
        slopes=slopes(whole, problem.projections, solution.models, errors) if tested else {},
        preprocessing=dict(problem.preprocessing),
        loss=loss,
        explained=explained,
        sigma={term.name: float(term.sigma) for term in objective.terms},
        parameters=on_host(params["learned"]),
        components={
            n: list(own) for n, own in component_numbers(objective, problem.listed).items()
        },
        modes={term.name: term.modes for term in objective.terms},
        evolving={name: form.slices for name, form in slices.items() if form.slices},
        labels=dict(problem.labels),
        couplings={
            m.name: m.coupling.describe() for m in objective.modes if len(m.layout.members) > 1
        },
        scored=tuple(
            m.name for m in objective.modes if len(m.layout.members) == 1 or m.coupling.shares_rows
        ),
        columns={mode.name: mode.columns() for mode in objective.modes},
        weight={term.name: float(term.weight) for term in objective.terms},
        nonnegative=tuple(
            m.name
            for m in objective.modes
            if any(isinstance(c, NonNegative) for c in m.constraints.rough)
        ),
        obstacle=obstacle if executor.holds_all else "they need all data sets in one process",
        converged=converged,
        degenerate=bool(cancelling),
        starts=table,
        history=history,
        notes=(
            *notes.on_convergence(objective, code, cancelling),
            *notes.on_rotation(objective),
            *mixed,
            *notes.on_gaps(objective, unseen, problem.labels),
            *notes.on_slices(whole, lifted),
            *notes.on_links(whole),
            *notes.on_dead(objective, held, problem.dispersion),
            *notes.on_hidden(fused, solution),
            *notes.on_couplings(objective),
            *(note for each in verdicts for note in each(whole, lifted, explained, executor)),
        ),
        settings=settings,
    )
    return result if executor.holds_all else restricted(result, held)


def _without(objective: Objective, params: Tree, unseen: Unseen) -> Tree:
    """Zero what is left of the start in undetermined entries, so that it sways no norm or sign."""
    if not unseen:
        return params
    local = on_host(objective.local(params))
    for (name, mode), entries in unseen.items():
        if objective.mode(mode).coupling.rowwise and not objective.mode(mode).keeps_scale(name):
            for axis in objective.term(name).axes(mode):
                local[name].factors[axis] = np.where(entries, 0, local[name].factors[axis])
    modes = {
        mode.name: mode.coupling.params(mode.layout, objective.factors_in(mode, local))
        for mode in objective.modes
        if mode.coupling.rowwise
    }
    return params | {"modes": params["modes"] | modes}


def _snap(objective: Objective, solution: Solution) -> None:
    """Where a coupling's proximal step has made a factor the latent one, it is so to the bit."""
    for mode in objective.modes:
        if (
            OnAll.of(mode.coupling, mode.layout)
            and mode.coupling.shares_rows
            and mode.name in solution.latents
        ):
            for name, own in mode.columns().items():
                factors, latent = solution.models[name].factors, solution.latents[mode.name][:, own]
                for axis in objective.term(name).axes(mode.name):
                    equal = abs(factors[axis] - latent) < defaults.FUSED_GAP
                    factors[axis] = np.where(equal, latent, factors[axis])


def _marked(objective: Objective, solution: Solution, unseen: Unseen) -> Solution:
    """NaN in the entries that no data determines."""
    for (name, mode), entries in unseen.items():
        factors = solution.models[name].factors
        for axis in objective.term(name).axes(mode):
            factors[axis] = np.where(entries, np.nan, factors[axis])
        if mode in solution.latents and objective.mode(mode).coupling.aligns(name):
            own = list(objective.mode(mode).columns()[name])
            latent = solution.latents[mode] = solution.latents[mode].copy()
            latent[:, own] = np.where(entries, np.nan, latent[:, own])
    return solution
