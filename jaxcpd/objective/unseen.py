"""Indices that have too few observations to determine their rows of a factor."""

import numpy as np

from jaxcpd.data.align import Labels
from jaxcpd.data.checks import listed
from jaxcpd.objective.mode import Mode
from jaxcpd.objective.objective import Objective

Unseen = dict[tuple[str, str], np.ndarray]
"""For a (data set, mode), the entries of its factor that no data determines."""


def find_unseen(objective: Objective) -> Unseen:
    found = {}
    for mode in objective.modes:
        seen = {name: count > 0 for name, count in _counts(objective, mode).items()}
        for term in map(objective.term, seen):  # A prior settles the rest of a row with any data.
            if term.prior is not None:
                seen[term.name] |= term.prior.rows[term.axes(mode.name)[0]][:, 0] > 0
        if not all(rows.all() for rows in seen.values()):
            for name, entries in mode.coupling.unseen(mode.layout, seen).items():
                shape = len(entries), len(mode.layout.member(name).components)
                if (entries := np.broadcast_to(entries, shape) & _free(mode, name)).any():
                    found[name, mode.name] = entries
    return found


def find_thin(objective: Objective) -> Unseen:
    """Rows that have some observations, but fewer than they have entries."""
    found = {}
    for mode in objective.modes:
        counts = _counts(objective, mode)
        for name, _, components in mode.layout.members:
            pooled = mode.coupling.binds and all(map(mode.coupling.aligns, counts))
            if np.any(_free(mode, name)) and (pooled or mode.coupling.rowwise):
                total = np.sum(list(counts.values()), axis=0) if pooled else counts[name]
                if (thin := (total > 0) & (total < len(components))).any():
                    found[name, mode.name] = thin[:, None]
    return found


def find_undetermined(objective: Objective, unseen: Unseen) -> Unseen:
    """Rows without data that a coupling tells something about, but not everything."""
    found = {}
    for mode in objective.modes:
        seen = {name: count > 0 for name, count in _counts(objective, mode).items()}
        if not all(rows.all() for rows in seen.values()):
            for name, rows in mode.coupling.undetermined(mode.layout, seen).items():
                named = unseen.get((name, mode.name), np.zeros((1, 1), bool))
                if (entries := rows[:, None] & _free(mode, name) & ~named).any():
                    found[name, mode.name] = entries
    return found


def check_unseen(objective: Objective, labels: Labels) -> None:
    """Refuse a constraint on whole columns, which a row without data could meet all by itself."""
    for (name, mode), entries in find_unseen(objective).items():
        for constraint in objective.mode(mode).constraints.on(name):
            if constraint.mixes_rows:
                raise ValueError(
                    f"{type(constraint).__name__} cannot act on mode {mode!r}, which has no "
                    f"observation at {where(entries, labels.get((name, mode)))}. Leave those out."
                )


def where(entries: np.ndarray, labels: np.ndarray | None) -> str:
    """The rows that have a marked entry, in words."""
    rows = np.flatnonzero(entries.any(axis=1))
    shown = listed((rows if labels is None else labels[rows])[:10].tolist())
    return shown + f" and {len(rows) - 10} more" * (len(rows) > 10)


def _free(mode: Mode, name: str) -> np.ndarray | bool:
    known = mode.dictated(name)
    return True if known is None else np.isnan(known)


def _counts(objective: Objective, mode: Mode) -> dict[str, np.ndarray]:
    """The observations at each index, by data set; infinite where nothing is missing.

    In an evolving mode, a row without any is no part of its slice.
    """
    counts = {}
    for name, length, _ in mode.layout.members:
        term = objective.term(name)
        evolves = mode.name in objective.evolving
        axes = [None if evolves else term.form.observed(axis) for axis in term.axes(mode.name)]
        counts[name] = np.sum([np.full(length, np.inf) if n is None else n for n in axes], axis=0)
    return counts
