"""An objective taken apart into nodes of one data set each, named alike so that they can stack."""

import numpy as np

from jaxcpd.constraints.placed import Constraints
from jaxcpd.couplings import base
from jaxcpd.couplings.columns import count
from jaxcpd.couplings.exact import Exact
from jaxcpd.couplings.independent import Independent
from jaxcpd.couplings.layout import Layout, Member
from jaxcpd.linalg.arrays import Tree
from jaxcpd.linalg.node import changed
from jaxcpd.objective.mode import Mode
from jaxcpd.objective.objective import Objective
from jaxcpd.objective.term import Term

OWN, ALL = "own", "all"
"""What a node calls its data set, and all data sets together."""


def objection_to_nodes(objective: Objective) -> str | None:
    """Why a shared factor is not found from a sum of Gram matrices and products, if it is not."""
    if objective.tied or objective.penalties:
        return "tied weights and penalties need all data sets in one place"
    for mode in objective.modes:
        if mode.name in objective.evolving:
            return f"the evolving mode {mode.name!r} does not work over a network"
        if not isinstance(mode.coupling, Exact) and type(mode.coupling) is not Independent:
            return (
                f"mode {mode.name!r} is coupled by {mode.coupling.describe()}, and only Exact, "
                "Partial and Independent work over a network"
            )
        if not mode.shared:
            continue
        if not mode.descends:
            return f"only hard constraints work over a network on the shared mode {mode.name!r}"
        for term in map(objective.term, mode.layout.names):
            if not term.is_quadratic_in(mode.name):
                return f"{term.name!r} has its own loss, or repeats the shared mode {mode.name!r}"
    return None


def pooled(mode: Mode) -> Mode:
    """A shared mode with one member, which stands for the sum over all data sets."""
    layout = Layout(mode.name, (Member(ALL, 0, tuple(range(count(mode.columns())))),))
    placed = tuple(changed(p, names=(ALL,)) for p in mode.constraints.placed)
    return Mode(layout, Exact(), False, {}, Constraints(placed))


def node_of(objective: Objective, term: Term) -> Objective:
    """One data set's part of the loss, over its private factors and copies of the shared ones."""
    names = _names(objective, term)
    modes = tuple(_mode(objective.mode(mode), term.name, new) for mode, new in names.items())
    term = changed(term, name=OWN, modes=tuple(names[mode] for mode in term.modes))
    return Objective((term,), modes, {}, False)


def node_params(objective: Objective, term: Term, params: Tree) -> Tree:
    modes = {}
    for mode, new in _names(objective, term).items():
        own = params["modes"][mode]
        modes[new] = own if "latent" in own else {base.own(OWN): own[base.own(term.name)]}
    weights = np.asarray(params["weights"][term.name])
    return {"weights": {OWN: weights}, "modes": modes, "learned": {}}


def put_back(objective: Objective, term: Term, node: Tree, params: Tree) -> None:
    """Undo `node_params`, by writing a node's parameters into those of the whole objective."""
    params["weights"][term.name] = node["weights"][OWN]
    for mode, new in _names(objective, term).items():
        for key, values in node["modes"][new].items():
            params["modes"][mode][key if key == "latent" else base.own(term.name)] = values


def _names(objective: Objective, term: Term) -> dict[str, str]:
    return {
        mode: mode if objective.mode(mode).shared else f"\0{term.modes.index(mode)}"
        for mode in term.modes
    }


def _mode(mode: Mode, name: str, new: str) -> Mode:
    columns = mode.columns()[name]
    if not mode.coupling.binds:
        placed = tuple(
            changed(p, key=base.own(OWN), names=(OWN,))
            for p in mode.constraints.placed
            if name in p.names
        )
        layout = Layout(new, (Member(OWN, 0, tuple(range(len(columns)))),))
        return Mode(layout, Independent(), False, {}, Constraints(placed))
    placed = tuple(changed(p, names=(OWN,) * (name in p.names)) for p in mode.constraints.placed)
    others = pooled(mode).layout.members if mode.shared else ()
    layout = Layout(new, (Member(OWN, 0, columns), *others))
    return Mode(layout, Exact(), False, {}, Constraints(placed))
