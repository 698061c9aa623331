"""What a user must be told about a fitted model."""

import math
from collections.abc import Mapping, Sequence

import jax
import numpy as np

from jaxcpd import defaults
from jaxcpd.constraints.nonnegative import NonNegative
from jaxcpd.constraints.orthogonal import Orthogonal
from jaxcpd.constraints.smooth import Smooth
from jaxcpd.data.align import Labels
from jaxcpd.data.checks import listed
from jaxcpd.forms.slices import Slices
from jaxcpd.linalg.arrays import Tree, squared
from jaxcpd.linalg.cp import CP, absorb, exceeds, normalise
from jaxcpd.objective.gauge import Solution, links
from jaxcpd.objective.mode import Mode
from jaxcpd.objective.objective import Objective
from jaxcpd.objective.term import Term
from jaxcpd.objective.unseen import Unseen, find_thin, find_undetermined, where
from jaxcpd.results.fusion import Fusion
from jaxcpd.results.slopes import groups_of
from jaxcpd.solvers.driver import Code

REMEDY = "Continue it with init=result, raise the solver's max_steps, or lower the rank."


def on_convergence(objective: Objective, code: Code, cancelling: Sequence[str]) -> list[str]:
    converged = code == Code.CONVERGED
    if cancelling:
        return [
            f"The model of {listed(cancelling)} is degenerate"
            f"{'' if converged else ' and has not converged'}: some components are large and "
            "cancel each other, or lie where data is missing, so they mean nothing one by one. "
            + _cures(objective, cancelling)
        ]
    if code == Code.STALLED:
        return [
            "The fit has not converged: it stopped moving short of an optimum. Either the learning "
            "rate fell too soon, or a penalty has a kink or is too steep. In place of abs(x), use "
            "sqrt(x**2 + small)."
        ]
    return [f"The fit has not converged. {REMEDY}"] * (not converged)


def _cures(objective: Objective, names: Sequence[str]) -> str:
    """For degeneracy, without those that are in use."""
    terms = list(map(objective.term, names))
    used = [
        c for t in terms for mode in t.modes for c in objective.mode(mode).constraints.on(t.name)
    ]
    ridged = all(term.ridge is not None for term in terms)
    ridge = "Raise the strength of Ridge" if ridged else "Add constraints=Ridge(0.001)"
    if all(map(objective.is_positive, terms)) or any(isinstance(c, Orthogonal) for c in used):
        return f"{ridge}, or lower the rank."
    if any(constraint.signed for constraint in used):
        return f"{ridge}, lower the rank, or constrain the signs of its other modes too."
    return f"{ridge}, lower the rank, or use NonNegative() or Orthogonal() where they make sense."


def on_rotation(objective: Objective) -> list[str]:
    """Components that only matrices see, with nothing to stop them from mixing."""

    def rotates(term: Term) -> bool:
        modes = [objective.mode(mode) for mode in term.modes]
        lengths = [mode.layout.member(term.name).length for mode in modes]
        held = any(m.constraints.rough or m.coupling.overrides("penalty") for m in modes)
        loose = objective.free_axes(term) or len(objective.terms) == 1
        return (
            sum(n > 1 for n in lengths) < 3 and bool(loose) and not held and not objective.penalties
        )

    free = [
        link
        for link in links(objective, objective.modes)
        if all(rotates(objective.term(n)) for n in link)
    ]
    names = [
        t.name
        for t in objective.terms
        if objective.rank(t) > 1 and any(t.name in link for link in free)
    ]
    if not names:
        return []
    partly = any(
        sum(name in link for link in free) < objective.rank(objective.term(name)) for name in names
    )
    return [
        f"The {'unshared components' if partly else 'factors'} of {listed(names)} are not unique: "
        "only matrices see them, so they are free up to rotation. The fit is not affected. "
        "A constraint such as NonNegative(), or coupling to a tensor, can settle them."
    ]


def on_gaps(objective: Objective, unseen: Unseen, labels: Labels) -> list[str]:
    thin = "rest on the prior" if objective.shrunk else "are one of many answers"
    notes = [
        f"No observation determines mode {slot[1]!r} at {where(entries, labels.get(slot))}, so its "
        "factor is NaN there."
        for slot, entries in unseen.items()
    ] + [
        f"Mode {slot[1]!r} has fewer observations than components at "
        f"{where(entries, labels.get(slot))}, so those rows of its factor {thin}."
        for slot, entries in find_thin(objective).items()
    ]
    notes += [
        f"{slot[0]!r} has no data in mode {slot[1]!r} at {where(entries, labels.get(slot))}, and "
        "the coupling does not settle those rows of its factor, so they are one of many answers."
        for slot, entries in find_undetermined(objective, unseen).items()
        if not _is_smoothed(objective.mode(slot[1]))
    ]
    return list(dict.fromkeys(notes))


def on_slices(whole: Objective, models: Mapping[str, CP]) -> list[str]:
    """Too few slices for uniqueness, or too few entries for their scores or profiles."""
    notes: list[str] = []
    for term in whole.terms:
        if not isinstance(form := term.form, Slices) or form.slices is None:
            continue
        rank, rows, modes = whole.rank(term), form.present.sum(axis=1), map(whole.mode, term.modes)
        free = not (whole.penalties or any(mode.shared or mode.constraints for mode in modes))
        if free and rank > 1 and 1 < form.count < defaults.FEWEST_SLICES:
            notes.append(
                f"The model of {term.name!r} may not be unique: it has only {form.count} slices. "
                "Add NonNegative(), or couple it to other data."
            )
        if form.limit < np.inf and exceeds(form.merged(absorb(models[term.name])), form.limit):
            notes.append(
                f"The profiles of {term.name!r} separate its classes, so some log odds grow "
                "without end and mean little. Add constraints=Ridge(0.001), or lower the rank."
            )
        thin = form.observed(form.axes[0]) < rows * min(rank, math.prod(form.rows.shape[1:]))
        if thin.any() and not whole.mode(form.slices.by).shared:
            notes.append(
                f"Slices {where(thin[:, None], form.slices.names)} of {term.name!r} have fewer "
                "observations in a row than components, so their scores are one of many answers."
            )
    return notes


def on_links(whole: Objective) -> list[str]:
    return [
        f"Too few indices of mode {mode.name!r} have data in both {listed(sorted(groups[0]))} and "
        f"{listed(sorted(set().union(*groups[1:])))} to pair their components. Neither can predict "
        "the other."
        for mode in whole.modes
        if mode.coupling.shares_rows and len(groups := groups_of(whole, mode)) > 1
    ]


def on_dead(objective: Objective, models: Mapping[str, CP], dispersion: float | None) -> list[str]:
    """A constraint can leave a data set nothing to give a component, and so can a prior."""
    if objective.shrunk and dispersion:
        return _on_unsupported(objective, models, dispersion)
    dead = {
        term.name: np.flatnonzero(abs(models[term.name].weights) < 1e-30 * term.form.scale).tolist()
        for term in objective.terms
        if term.name in models
    }
    return [
        f"Components {own} are zero in {name!r}. Check its sign and constraints, or lower its rank."
        for name, own in dead.items()
        if own
    ]


def _on_unsupported(objective: Objective, models: Mapping[str, CP], dispersion: float) -> list[str]:
    """One that some data set sees is no cause for a warning."""
    gone = {}
    for name, (weights, factors) in models.items():
        term, sizes = (
            objective.term(name),
            normalise(CP(weights, list(map(np.nan_to_num, factors)))),
        )
        gone[name] = term.weight * squared(sizes.weights / term.sigma) < dispersion
    dead: dict[str, list[int]] = {}
    for link in links(objective, objective.modes):
        if all(name in gone and gone[name][k] for name, k in link.items()):
            dead.setdefault(next(iter(link)), []).append(next(iter(link.values())))
    return [
        f"Components {sorted(own)} of {name!r} are shrunk to nothing, as no data set supports "
        "them. Their columns mean nothing, and a lower rank would fit as well."
        for name, own in dead.items()
    ]


def on_couplings(objective: Objective) -> list[str]:
    """What a coupling leaves undetermined, a cost on roughness settles."""
    modes = (mode.uncompressed() for mode in objective.modes if not _is_smoothed(mode))
    return [note for mode in modes for note in mode.coupling.notes(mode.layout)]


def _is_smoothed(mode: Mode) -> bool:
    smooth = any(isinstance(placed.constraint, Smooth) for placed in mode.constraints.placed)
    return smooth and mode.coupling.basis(mode.layout) == "latent"


def on_hidden(fused: Mapping[str, Fusion], solution: Solution) -> list[str]:
    """The components are numbered as in the `solution`."""
    notes = []
    for name, (_, hidden) in fused.items():
        places = np.flatnonzero(np.isin(solution.order(name), hidden)).tolist()
        notes += [
            f"Components {places} of {name!r} are all but "
            "hidden from it by its matrices. Their weights there mean little, so fuse leans on the "
            "other data sets for them. A lower rank would avoid this."
        ] * bool(hidden)
    return notes


def obstacle(
    objective: Objective, params: Tree, converged: bool, degenerate: bool, unique: bool
) -> str | None:
    """Why the Fisher information would give misleading standard errors, if it would."""
    reasons = {
        "they do not allow for an evolving mode": objective.evolving,
        "the fit is degenerate": degenerate,
        "the fit has not converged": not converged,
        "the model is not unique": not unique,
        "they are worked out only for real data": np.iscomplexobj(
            jax.tree.leaves(params["weights"])[0]
        ),
        "they do not allow for tied weights or penalties": objective.tied or objective.penalties,
    }
    for term in objective.terms:
        reasons[f"{term.name!r} has a ridge, or a loss other than squared error"] = (
            term.ridge is not None or not term.form.is_quadratic
        )
    for mode in objective.modes:
        reasons[
            f"they do not allow for the coupling of mode {mode.name!r}"
        ] = not mode.coupling.rowwise
        own = params["modes"][mode.name]
        reasons[f"a constraint on mode {mode.name!r} is active"] = any(
            not (isinstance(p.constraint, NonNegative) and p.part(own[p.key]).all())
            for p in mode.constraints.placed
        )
    return next((reason for reason, holds in reasons.items() if holds), None)
