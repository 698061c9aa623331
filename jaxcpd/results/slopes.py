"""How each data set pulls on a shared factor, which is all that is needed to test predictions."""

from typing import TypeAlias

import numpy as np

from jaxcpd.linalg.cp import CP, absorb
from jaxcpd.linalg.products import gram
from jaxcpd.objective.term import Term
from jaxcpd.objective.objective import Models, Objective
from jaxcpd.shrinkage.rows import observations

Slopes: TypeAlias = dict[str, dict[str, tuple[np.ndarray, np.ndarray]]]
"""By mode and data set: minus half the loss's gradient in the factor, and each row's share of the
entries that it could have."""


def slopes(whole: Objective, cores: Objective, models: Models, errors: dict[str, float]) -> Slopes:
    """From a pass over each data set, unless the misfit is too slight to pass for a component.

    What compression lost of the `errors` is too scattered for that.
    """
    models = {n: CP(w, list(map(np.nan_to_num, factors))) for n, (w, factors) in models.items()}
    found: Slopes = {}
    for mode in (m for m in whole.modes if len(m.layout.members) > 1 and m.coupling.shares_rows):
        terms = [t for t in map(whole.term, mode.layout.names) if t.is_quadratic_in(mode.name)]
        misfits = (errors[t.name] - cores.term(t.name).form.offset() for t in terms)
        if all(own < _weakest(t, models[t.name], mode.name) for t, own in zip(terms, misfits)):
            continue
        for term in terms:
            (weights, factors), (axis,) = models[term.name], term.axes(mode.name)
            factors = absorb(CP(weights / term.form.scale, factors), axis - 1)
            others = (k for k in range(len(factors)) if k != axis)
            size = np.prod([np.count_nonzero(observations(term, k)) for k in others], dtype=float)
            own = term.precision * term.form.slope(factors, axis), observations(term, axis) / size
            found.setdefault(mode.name, {})[term.name] = own
    return found


def _weakest(term: Term, model: CP, mode: str) -> float:
    """The share of the data in the direction along which the model's slices differ least."""
    (axis,), seen = term.axes(mode), observations(term, term.axes(mode)[0]) > 0
    factors = absorb(CP(model.weights / term.form.scale, model.factors), axis - 1)
    scatter = gram([factors[axis][seen] - factors[axis][seen].mean(axis=0)]).conj()
    density = term.form.entries / np.prod([seen.sum(), *np.delete(term.form.shape, axis)], dtype=float)
    return density * np.linalg.eigvals(scatter @ gram(factors, axis)).real.min()
