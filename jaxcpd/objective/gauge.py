"""Which columns of different data sets are one component, and which components may trade places."""

from collections.abc import Sequence
from typing import TypeAlias

from jaxcpd.objective.mode import Mode
from jaxcpd.objective.objective import Objective

Link: TypeAlias = dict[str, int]
"""One component: its column in each data set that sees it."""


def links(objective: Objective, modes: Sequence[Mode]) -> list[Link]:
    """The components that these modes' couplings join across data sets."""
    found = {(t.name, k): {t.name: k} for t in objective.terms for k in range(objective.rank(t))}
    for mode in modes:
        first: dict[int, tuple[str, int]] = {}
        for name, own in mode.columns().items():
            for k, number in enumerate(own):
                joined = found[first.setdefault(number, (name, k))]
                joined.update(found[name, k])
                found.update(dict.fromkeys(joined.items(), joined))
    return list({id(link): link for link in found.values()}.values())


def interchangeable(objective: Objective, modes: Sequence[Mode]) -> list[list[Link]]:
    """Classes of components that these modes' couplings treat alike."""
    columns = [mode.columns() for mode in modes]
    classes: dict[tuple, list[Link]] = {}
    for link in links(objective, modes):
        names = sorted(link)
        numbers = [[own[name][link[name]] for name in names if name in own] for own in columns]
        pattern = tuple(tuple(map(row.index, row)) for row in numbers)
        classes.setdefault((tuple(names), pattern), []).append(link)
    return list(classes.values())
