"""Data sets that are alike as one term, so that compile time does not grow with their number."""

import functools
from typing import NamedTuple

import jax
import numpy as np

from jaxcpd.algebra.arrays import Tree
from jaxcpd.algebra.node import changed
from jaxcpd.data.forms.stack import Stack
from jaxcpd.model.constraints.placed import Constraints
from jaxcpd.model.couplings.exact import Exact
from jaxcpd.model.layout import Layout, Member
from jaxcpd.model.mode import Mode
from jaxcpd.model.objective import Objective
from jaxcpd.model.term import Term

FEWEST = 3


class _Pack(NamedTuple):
    """Terms that become one, under the first one's name, and which of their axes are private."""

    terms: list[Term]
    private: tuple[bool, ...]

    @property
    def name(self) -> str:
        return self.terms[0].name

    @property
    def weights_mode(self) -> str:
        return f"\0{self.name}"

    def private_modes(self) -> list[list[str]]:
        return [[t.modes[k] for t in self.terms] for k, own in enumerate(self.private) if own]


class Packing:
    """An objective with the same error, and the maps between its parameters and the original's.

    Data sets are alike if they have one form and shape, share the same modes through `Exact`, and
    have no constraint on the others.
    """

    def __init__(self, objective: Objective, wanted: bool) -> None:
        alike: dict[tuple, list[Term]] = {}
        for term in objective.terms if wanted and len(objective.terms) >= FEWEST else ():
            if (key := _likeness(objective, term)) is not None:
                alike.setdefault(key, []).append(term)
        self.packs = [
            _Pack(terms, tuple(role is None for role in key[0]))
            for key, terms in alike.items()
            if len(terms) >= FEWEST
        ]
        self._unpacked = objective
        self.count = len(objective.terms) - sum(len(pack.terms) - 1 for pack in self.packs)
        """The number of terms that are left."""

    @functools.cached_property
    def objective(self) -> Objective:
        """Made when first asked for, since stacking copies the data sets."""
        return functools.reduce(_packed, self.packs, self._unpacked)

    def pack(self, params: Tree) -> Tree:
        weights, modes = dict(params["weights"]), dict(params["modes"])
        for pack in self.packs:
            rows = np.stack([weights.pop(term.name) for term in pack.terms])
            weights[pack.name], modes[pack.weights_mode] = np.ones_like(rows[0]), {"latent": rows}
            for names in pack.private_modes():
                modes[names[0]] = {
                    "latent": np.concatenate([modes.pop(n)["latent"] for n in names])
                }
        return params | {"weights": weights, "modes": modes}

    def unpack(self, params: Tree) -> Tree:
        weights, modes = dict(params["weights"]), dict(params["modes"])
        for pack in self.packs:
            rows = modes.pop(pack.weights_mode)["latent"] * weights[pack.name]
            weights.update(zip((term.name for term in pack.terms), rows))
            for names in pack.private_modes():
                blocks = np.split(modes[names[0]]["latent"], len(names))
                modes.update({name: {"latent": block} for name, block in zip(names, blocks)})
        return params | {"weights": weights, "modes": modes}


def _likeness(objective: Objective, term: Term) -> tuple | None:
    """Equal for terms that can be stacked; `None` for one that cannot be."""
    plain = (
        term.form.is_quadratic
        and not term.form.cancels
        and term.ridge is None
        and len(set(term.modes)) == len(term.modes)
    )
    if not plain or objective.tied or objective.penalties or objective.is_positive(term):
        return None
    roles: list[tuple | None] = []
    for mode in map(objective.mode, term.modes):
        alone = len(mode.layout.members) == 1
        if type(mode.coupling) is not Exact or (alone and mode.constraints):
            return None
        own = mode.layout.member(term.name).components
        if alone and own != tuple(range(len(own))):
            return None
        roles.append(None if alone else (mode.name, own))
    leaves, structure = jax.tree.flatten(term.form)
    return tuple(roles), structure, tuple(map(np.shape, leaves))


def _packed(objective: Objective, pack: _Pack) -> Objective:
    first, names = pack.terms[0], {term.name for term in pack.terms}
    precisions = np.array([term.precision for term in pack.terms])
    members = jax.tree.map(lambda *leaves: np.stack(leaves), *(t.form for t in pack.terms))
    form = Stack(1.0, members, precisions / precisions.sum(), pack.private, first.form.shape)
    term = Term(pack.name, (pack.weights_mode, *first.modes), form, 1.0, float(precisions.sum()))
    components = tuple(range(objective.rank(first)))
    layout = Layout(pack.weights_mode, (Member(pack.name, len(names), components),))
    modes = [Mode(layout, Exact(), False, {}, Constraints())]
    for mode in objective.modes:
        kept = tuple(m for m in mode.layout.members if m.name == pack.name or m.name not in names)
        if kept:
            modes.append(changed(mode, layout=Layout(mode.name, kept), bases={}))
    terms = (term, *(other for other in objective.terms if other.name not in names))
    return changed(objective, terms=terms, modes=tuple(modes))
