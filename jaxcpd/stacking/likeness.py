"""Which data sets can be stacked."""

from collections.abc import Callable, Hashable, Mapping

import jax

from jaxcpd.constraints.placed import Placed
from jaxcpd.couplings.base import own, stackable
from jaxcpd.linalg.arrays import Tree
from jaxcpd.linalg.node import changed, signature
from jaxcpd.objective.mode import Mode
from jaxcpd.objective.objective import Objective
from jaxcpd.objective.term import Term


def alike(objective: Objective) -> list[list[Term]]:
    """Groups of data sets that differ only in the values of their arrays.

    They have one form, shape and rank, the same constraints, and the same part in each coupling.
    """
    couplings = {mode.name: stackable(mode.coupling, mode.layout) for mode in objective.modes}
    groups: dict[Hashable, list[Term]] = {}
    for term in objective.terms:
        if all(couplings[mode] is not None for mode in term.modes):
            roles = (_role(objective.mode(m), couplings[m], term.name) for m in term.modes)
            repeats = tuple(map(term.modes.index, term.modes))
            key = signature(changed(term, name="", modes=repeats)), *roles
            groups.setdefault(key, []).append(term)
    return list(groups.values())


def is_private(mode: Mode) -> bool:
    return len(mode.layout.members) == 1 and not mode.layout.stacked


def own_constraints(mode: Mode, name: str, new: str) -> list[Placed]:
    """The constraints on parameters that only one data set has, as those of one called `new`."""
    return [
        changed(p, key=own(new) if p.key == own(name) else p.key, names=(new,) * (name in p.names))
        for p in mode.constraints.placed
        if is_private(mode) or p.key == own(name)
    ]


def with_entries(coupling: Tree, change: Callable[[dict], Mapping]) -> Tree:
    """A coupling with a change to each of its mappings from data sets' names."""
    return jax.tree.map(
        lambda x: change(x) if isinstance(x, dict) else x,
        coupling,
        is_leaf=lambda x: isinstance(x, dict),
    )


def renamed(coupling: Tree, name: str, new: str) -> Tree:
    """A coupling with only one data set's entries, under a new name."""
    return with_entries(coupling, lambda named: {new: named[name]} if name in named else {})


def _role(mode: Mode, coupling: Tree, name: str) -> Hashable:
    parts = renamed(coupling, name, ""), own_constraints(mode, name, "")
    seen = tuple(name in p.names and p.key != own(name) for p in mode.constraints.placed)
    common = None if is_private(mode) else (mode.name, seen)
    return common, mode.layout.member(name)[1:], signature(parts)
