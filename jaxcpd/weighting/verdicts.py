"""Notes on data sets that have had too little say, or too much."""

from collections.abc import Mapping

import numpy as np

from jaxcpd import defaults
from jaxcpd.data.checks import listed
from jaxcpd.linalg.arrays import squared
from jaxcpd.linalg.cp import absorb
from jaxcpd.multistart.executor import Executor
from jaxcpd.multistart.uncoupled import fit_alone
from jaxcpd.objective.mode import Mode
from jaxcpd.objective.objective import Models, Objective
from jaxcpd.objective.term import Term
from jaxcpd.weighting.alone import each_alone, is_narrow, row_size, sharers
from jaxcpd.weighting.tables import is_table


class Remark(str):
    """A note on a result that is right for what was asked, and so no cause for a warning."""


def on_drowned(
    whole: Objective, models: Models, explained: Mapping[str, float], executor: Executor
) -> list[str]:
    """Those of which a model of their own would explain far more, and not just by chance."""
    notes = []
    for term in (term for term in whole.terms if executor.holds(term.name)):
        name, modes = term.name, [m for m in map(whole.mode, term.modes) if m.shared]
        axes, error = [term.axes(mode.name)[0] for mode in modes], 1 - explained[name]
        if not modes or error < defaults.DROWNED:
            continue
        rank = whole.rank(term)
        if min(row_size(term, k) for k in axes) < rank + 2:  # It could fit itself, sum and all.
            continue
        alone = term.form.at_noise(term.sigma).explained_alone(absorb(models[name]), fit_alone)
        noise = (1 - alone) / max(term.form.residual_freedom(rank), 1)
        chance = noise * rank * sum(term.form.shape[k] for k in axes) * _overfit(term, axes)
        if alone - explained[name] > max(defaults.DROWNED + chance, defaults.SPOILED * (1 - alone)):
            others = dict.fromkeys(n for mode in modes for n in mode.layout.names if n != name)
            note = (
                f"The model explains {explained[name]:.0%} of {name!r}, and one of its own would "
                f"explain {alone:.0%}: the components that it shares with {listed(others)} do not "
                f"suit it. Raise the rank, list each data set's components, or give {name!r} more "
                "weight."
            )
            smaller = all(term.form.entries < whole.term(n).form.entries for n in others)
            notes.append(Remark(note) if smaller else note)
    return notes


def _overfit(term: Term, axes: list[int]) -> float:
    """Scores of its own gain more from noise than their number, as the loadings follow them."""
    return 1 + 2 * max((row_size(term, k) / term.form.shape[k]) ** 0.5 for k in axes)


def on_memorised(
    whole: Objective, models: Models, explained: Mapping[str, float], executor: Executor
) -> list[str]:
    """Narrow tables that the fitted scores explain far better than the others' own scores do."""
    notes = []
    for mode in (mode for mode in whole.modes if mode.coupling.shares_rows):
        terms = sharers(whole, mode)
        narrow = [t for t in terms if is_narrow(whole, t, t.axes(mode.name)[0])]
        tables = [
            t for t in narrow if is_table(whole, t, mode) and explained[t.name] > defaults.MEMORISED
        ]
        if not tables or len(narrow) == len(terms):
            continue
        alone = each_alone(whole, mode, terms, executor)
        judges = [alone[t.name] for t in terms if t not in narrow and alone]
        for term in (term for term in tables if executor.holds(term.name)):
            own = alone[term.name]
            fitted = _share(own.scores, _scores(term, mode, models), own.shares > 0)
            honest = [_share(own.scores, j.scores, own.shares * j.shares > 0) for j in judges]
            if sum(honest) < fitted / 2 and fitted - sum(honest) > defaults.DROWNED:
                notes.append(
                    f"{term.name!r} is memorised: the model explains {explained[term.name]:.0%} of "
                    f"it, but scores from another data set alone explain {max(honest):.0%}. Leave "
                    "out its sigma and weight, or lower the rank, and test predictions on samples "
                    "that were not in the fit."
                )
    return notes


def on_signs(
    whole: Objective, models: Models, explained: Mapping[str, float], executor: Executor
) -> list[str]:
    """Where counts keep scores non-negative, and another data set's own have no positive part."""
    notes = [
        f"The model of {term.name!r} is worse than a constant. If the other data sets are centred, "
        "pass this one through center too, which gives its classes their base rate."
        for term in whole.terms
        if np.isfinite(term.form.limit) and explained[term.name] < -defaults.DROWNED / 4
    ]
    for mode in (mode for mode in whole.modes if mode.coupling.shares_rows):
        terms = sharers(whole, mode)
        if not (counts := [term.name for term in terms if term.form.nonnegative]):
            continue
        others = (term for term in terms if term.name not in counts)
        for name, own in each_alone(whole, mode, others, executor).items():
            ones, rows = np.ones((len(own.shares), 1)), own.shares > 0
            if own.signal.any() and _share(ones, own.scores, rows) < defaults.CENTRED:
                notes.append(
                    f"The counts of {listed(counts)} keep the scores of mode {mode.name!r} "
                    f"non-negative, but those of {name!r} have a mean of about zero, and so cannot "
                    "be fitted well. Do not centre it, or fit centred logarithms of the counts."
                )
    return notes


def _scores(term: Term, mode: Mode, models: Models) -> np.ndarray:
    return models[term.name].factors[term.axes(mode.name)[0]]


def _share(table: np.ndarray, scores: np.ndarray, rows: np.ndarray) -> float:
    """The adjusted R^2 of a regression over some rows; 1 if they are too few to tell."""
    table, basis = table[rows], np.linalg.qr(scores[rows])[0]
    if len(table) < basis.shape[1] + defaults.LEAST_FREEDOM or not table.any():
        return 1.0
    left = 1 - squared(basis.conj().T @ table).sum() / squared(table).sum()
    return max(1 - left * len(table) / (len(table) - basis.shape[1]), 0)
