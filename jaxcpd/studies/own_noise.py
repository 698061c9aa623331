"""The variance that a bootstrap cannot see, since the data that causes it is in every draw.

That is the noise of each sample in its own scores, and all noise of a data set without samples.
"""

import functools
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from jaxcpd.analysis.scores import noise_variance
from jaxcpd.compression.joint import Slot
from jaxcpd.couplings.columns import spread_gram
from jaxcpd.linalg.arrays import Scalar, add_up, column_norms, hermitian, squared
from jaxcpd.linalg.cp import CP
from jaxcpd.linalg.solves import as_diagonal, diagonal, invert
from jaxcpd.objective.objective import Models, Objective
from jaxcpd.results.record import Record
from jaxcpd.shrinkage.rows import Rows, every_rows, information


def own_variances(whole: Objective, result: Record, mode: str) -> Models:
    """For each weight and entry, with the other factors held and the noise taken to be white."""
    models = {
        term.name: CP(weights / term.form.scale, list(map(np.nan_to_num, factors)))
        for term in whole.terms
        for weights, factors in [result[term.name]]
    }
    noise, found = {name: noise_variance(result, name) for name in models}, {}
    grams = information(whole, models)
    for name, (weights, factors) in models.items():
        found[name] = CP(0 * abs(weights), [0 * abs(factor) for factor in factors])
    for rows in every_rows(whole):
        unseen = {
            n: noise[n] * (rows.mode.name == mode or mode not in result.modes[n])
            for n in rows.names
        }
        for name, axis in rows.columns if any(unseen.values()) else ():
            factor, (of_weights, of_factors) = models[name].factors[axis], found[name]
            prior = (result.dispersion or 1.0) * result.shrunk
            plain, own = _of_rows(rows, (name, axis), grams, unseen, factor, prior)
            if (known := rows.mode.dictated(name)) is not None:
                own = own * np.isnan(known)
            if not rows.mode.keeps_scale(name):  # The length of a column goes to its weight.
                shares = squared(factor)
                own = own * (1 - 2 * shares) + shares * (shares * own).sum(axis=0)
                of_weights += (
                    unseen[name] * (shares * plain).sum(axis=0) * squared(result[name].weights)
                )
            of_factors[axis] = np.maximum(own, 0)
    return found


class _Pull(NamedTuple):
    """The curvature of a loss in a row, and the covariance that noise gives its gradient."""

    gram: np.ndarray
    scatter: np.ndarray

    def loosened(self, slack: Scalar) -> "_Pull":
        """As it is felt through a coupling, which adds its own random stretch."""
        give = np.linalg.inv(np.eye(self.gram.shape[-1]) + slack * self.gram)
        gram = give @ self.gram
        return _Pull(gram, give @ self.scatter @ hermitian(give) + slack * gram @ hermitian(gram))

    @classmethod
    def total(cls, pulls: Iterable["_Pull"]) -> "_Pull":
        return cls(*map(add_up, zip(*pulls)))


def _of_rows(
    rows: Rows,
    slot: Slot,
    grams: Mapping[Slot, np.ndarray],
    noise: Mapping[str, float],
    factor: np.ndarray,
    prior: float,
) -> tuple[np.ndarray, np.ndarray]:
    """The diagonals of the inverse curvature, and of the sandwich that holds under any weights."""
    columns, slack = (
        rows.columns[slot],
        functools.partial(rows.mode.coupling.slack, rows.mode.layout),
    )
    each = {s: spread_gram(grams[s], own, rows.width) for s, own in rows.columns.items()}
    pulls = {other: _Pull(gram, noise[other[0]] * gram) for other, gram in each.items()}
    parts = [pulls.pop(slot)]
    if pulls:
        lent = _Pull.total(pull.loosened(slack(name)) for (name, _), pull in pulls.items())
        parts.append(lent.loosened(slack(slot[0])))
    if prior:
        precision = spread_gram(
            as_diagonal(len(factor) / column_norms(factor) ** 2), columns, rows.width
        )
        parts.append(_Pull(prior * precision, prior**2 * precision))
    gram, scatter = _Pull.total(parts)
    inverse = invert(gram)
    plain, sandwich = (
        diagonal(own)[..., list(columns)] for own in (inverse, inverse @ scatter @ inverse)
    )
    return plain, np.broadcast_to(sandwich, factor.shape)
