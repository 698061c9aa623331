"""What a user must be told about a fitted model."""

from collections.abc import Sequence

import numpy as np

from jaxcpd.data.align import Labels
from jaxcpd.data.checks import listed
from jaxcpd.model.links import links
from jaxcpd.model.objective import Objective
from jaxcpd.model.term import Term

Unseen = dict[tuple[str, str], np.ndarray]
"""For a (data set, mode), the entries of its factor that no data determines."""


def on_convergence(converged: bool, cancelling: Sequence[str]) -> list[str]:
    if cancelling:
        return [
            f"The model of {listed(cancelling)} is degenerate"
            f"{'' if converged else ' and has not converged'}: some components are large and "
            "cancel each other, or lie where data is missing, so they mean nothing one by one. Add "
            "constraints=Ridge(0.001), lower the rank, or use NonNegative() or Orthogonal() where "
            "they make sense."
        ]
    return [
        "The fit has not converged. Continue it with init=result, raise the solver's max_steps, or "
        "lower the rank."
    ] * (not converged)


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


def find_unseen(objective: Objective) -> Unseen:
    found = {}
    for mode in objective.modes:
        seen = {}
        for member in mode.layout.members:
            term = objective.term(member.name)
            counts = [term.form.observed(axis) for axis in term.axes(mode.name)]
            rows = [np.ones(member.length) if count is None else count for count in counts]
            seen[member.name] = np.asarray(np.sum(rows, axis=0) > 0)
        if not all(rows.all() for rows in seen.values()):
            for name, entries in mode.coupling.unseen(mode.layout, seen).items():
                if entries.any() and mode.dictated(name) is None:
                    shape = len(entries), len(mode.layout.member(name).components)
                    found[name, mode.name] = np.broadcast_to(entries, shape)
    return found


def on_unseen(unseen: Unseen, labels: Labels) -> list[str]:
    notes = []
    for (name, mode), entries in unseen.items():
        rows = np.flatnonzero(entries.any(axis=1))
        shown = (labels[name, mode][rows] if (name, mode) in labels else rows).tolist()
        more = f" and {len(rows) - 10} more" if len(rows) > 10 else ""
        notes.append(
            f"No observation determines mode {mode!r} at {listed(shown[:10])}{more}, so its factor "
            "is NaN there."
        )
    return list(dict.fromkeys(notes))
