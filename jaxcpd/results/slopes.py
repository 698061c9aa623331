"""How each data set pulls on a shared factor, which is all that is needed to test predictions."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from jaxcpd.forms.dense import Dense
from jaxcpd.forms.projection import Projection
from jaxcpd.linalg.arrays import on_host
from jaxcpd.linalg.cp import CP, absorb
from jaxcpd.linalg.products import gram
from jaxcpd.linalg.subspaces import lower
from jaxcpd.objective.mode import Mode
from jaxcpd.objective.objective import Models, Objective
from jaxcpd.objective.term import Term
from jaxcpd.shrinkage.rows import observations

Slopes: TypeAlias = dict[str, dict[str, tuple[np.ndarray, np.ndarray]]]
"""By mode and data set: minus half the loss's gradient in the factor, and each row's share of the
entries that it could have."""


def slopes(
    whole: Objective,
    projections: Mapping[str, Projection],
    models: Models,
    errors: dict[str, float],
) -> Slopes:
    """Unless the misfit is too slight to pass for a component.

    What compression lost of the `errors` is too scattered for that. Only data that cannot be
    projected takes a pass.
    """
    models = {n: CP(w, list(map(np.nan_to_num, factors))) for n, (w, factors) in models.items()}
    found: Slopes = {}
    lost = {name: projection.lost for name, projection in projections.items()}
    for mode in (m for m in whole.modes if len(m.layout.members) > 1 and m.coupling.shares_rows):
        terms = [t for t in map(whole.term, mode.layout.names) if t.is_quadratic_in(mode.name)]
        misfits = (errors[t.name] - lost.get(t.name, 0) for t in terms)
        if len(groups_of(whole, mode)) == 1 and all(
            own < _weakest(t, models[t.name], mode.name) for t, own in zip(terms, misfits)
        ):
            continue
        for term in terms:
            (weights, factors), (axis,) = models[term.name], term.axes(mode.name)
            factors = absorb(CP(weights / term.form.scale, factors), axis - 1)
            others = (k for k in range(len(factors)) if k != axis)
            size = np.prod([np.count_nonzero(observations(term, k)) for k in others], dtype=float)
            form = term.form
            if (projection := projections.get(term.name)) is not None:
                form = Dense(np.float64(1), np.asarray(projection.sides[axis]))
                bases = (None if k == axis else b for k, b in enumerate(projection.bases))
                factors = list(map(lower, on_host(list(bases)), factors))
            own = term.precision * form.slope(factors, axis), observations(term, axis) / size
            found.setdefault(mode.name, {})[term.name] = own
    return found


def _weakest(term: Term, model: CP, mode: str) -> float:
    """The share of the data in the direction along which the model's slices differ least."""
    (axis,), seen = term.axes(mode), observations(term, term.axes(mode)[0]) > 0
    factors = absorb(CP(model.weights / term.form.scale, model.factors), axis - 1)
    scatter = gram([factors[axis][seen] - factors[axis][seen].mean(axis=0)]).conj()
    density = term.form.entries / np.prod(
        [seen.sum(), *np.delete(term.form.shape, axis)], dtype=float
    )
    return density * np.linalg.eigvals(scatter @ gram(factors, axis)).real.min()


def linked(
    shares: Mapping[str, np.ndarray], modes: Mapping[str, Sequence[str]], rank: int, tied: bool
) -> list[set[str]]:
    """The groups of data sets whose components are paired and scaled alike.

    That takes more common rows than components, or one if another mode pairs the components.
    """
    groups: list[set[str]] = []
    for name, own in shares.items():

        def joins(other: str, name: str = name, own: np.ndarray = own) -> bool:
            paired = len(set(modes[name]) & set(modes[other])) > 1
            least = min(0 if paired else rank, len(own) - 1)
            return tied or int(np.count_nonzero(own * shares[other])) > least

        near = [group for group in groups if any(map(joins, group))]
        groups = [*(group for group in groups if group not in near), {name}.union(*near)]
    return groups


def groups_of(whole: Objective, mode: Mode) -> list[set[str]]:
    terms = list(map(whole.term, mode.layout.names))
    counts = {term.name: observations(term, term.axes(mode.name)[0]) for term in terms}
    rank = min(map(whole.rank, terms))
    return linked(counts, {term.name: term.modes for term in terms}, rank, whole.tied)
