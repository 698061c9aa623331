"""The variance that a bootstrap cannot see, since the data that causes it is in every draw.

That is the noise of each sample in its own scores, and all noise of a data set without samples.
"""

from collections.abc import Mapping

import numpy as np

from jaxcpd.analysis.scores import noise_variance
from jaxcpd.compression.joint import Slot
from jaxcpd.couplings.columns import spread_gram
from jaxcpd.linalg.arrays import add_up, column_norms, squared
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
    grams = {
        slot: g / noise_variance(result, slot[0]) for slot, g in information(whole, models).items()
    }
    found = {n: CP(0 * abs(w), [0 * abs(f) for f in factors]) for n, (w, factors) in models.items()}
    for rows in every_rows(whole):
        in_all = [n for n in rows.names if rows.mode.name == mode or mode not in result.modes[n]]
        for name, axis in rows.columns if in_all else ():
            factor, (of_weights, of_factors) = models[name].factors[axis], found[name]
            own = _of_rows(rows, (name, axis), grams, in_all, factor, result.shrunk)
            if (known := rows.mode.dictated(name)) is not None:
                own = own * np.isnan(known)
            if not rows.mode.keeps_scale(name):  # The length of a column goes to its weight.
                of_length = (squared(factor) * own).sum(axis=0)
                own = own * (1 - 2 * squared(factor)) + squared(factor) * of_length
                of_weights += of_length * squared(result[name].weights)
            of_factors[axis] = np.maximum(own, 0)
    return found


def _of_rows(
    rows: Rows,
    slot: Slot,
    grams: Mapping[Slot, np.ndarray],
    in_all: list[str],
    factor: np.ndarray,
    shrunk: bool,
) -> np.ndarray:
    """From a data set's own information, and what the others lend through the coupling."""

    def loosened(gram: np.ndarray, name: str) -> np.ndarray:
        slack = rows.mode.coupling.slack(rows.mode.layout, name)
        return gram @ np.linalg.inv(np.eye(rows.width) + slack * gram) if slack else gram

    each = {s: spread_gram(grams[s], own, rows.width) for s, own in rows.columns.items()}
    lent = [loosened(gram, other[0]) for other, gram in each.items() if other != slot]
    total = each[slot] + (loosened(add_up(lent), slot[0]) if lent else 0)
    if shrunk:
        prior = as_diagonal(len(factor) / column_norms(factor) ** 2)
        total = total + spread_gram(prior, rows.columns[slot], rows.width)
    covariance = invert(total)
    if len(in_all) < len(each):
        covariance = covariance @ add_up(g for s, g in each.items() if s[0] in in_all) @ covariance
    return np.broadcast_to(diagonal(covariance)[..., list(rows.columns[slot])], factor.shape)
