"""An objective with its alike data sets stacked, and the maps between their parameters."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from jaxcpd import defaults
from jaxcpd.constraints.placed import Constraints
from jaxcpd.couplings.base import own, stackable
from jaxcpd.linalg.arrays import Array, Scalar, Tree, namespace
from jaxcpd.linalg.node import changed, recast, static
from jaxcpd.linalg.trees import apart, stacked
from jaxcpd.objective.mode import Mode
from jaxcpd.objective.objective import Objective
from jaxcpd.objective.term import Term
from jaxcpd.stacking.likeness import alike, is_private, own_constraints, renamed, with_entries
from jaxcpd.stacking.padding import Padding, padded, resized
from jaxcpd.stacking.stacks import PrivateModes, StackedCoupling, StackedPlaced, StackedTerm


class Pack(NamedTuple):
    """Data sets that become one, under the first one's name and with the names of its modes."""

    names: tuple[str, ...]
    private: tuple[tuple[str, ...], ...]
    """For each of their private axes, what each of them calls the mode."""
    shared: tuple[str, ...]


class Packed(Objective):
    """It has the original's error, and serves solvers. It does not give models."""

    packs: tuple[Pack, ...] = static()
    paddings: tuple[Padding, ...] = static()
    penalised: Objective | None
    """The original without its data, if it has users' penalties. They see each data set by name."""

    def penalty_values(self, params: Tree) -> dict[str, Array]:
        return {} if self.penalised is None else self.penalised.penalty_values(self.unpack(params))

    def weight_of(self, term: Term) -> tuple[str, Scalar]:
        if not self.tied:
            return term.name, 1
        first, xp = self.terms[0], namespace(term.form.scale)
        return first.name, xp.ravel(first.form.scale)[0] / term.form.scale

    def pack(self, params: Tree, axis: int = 0) -> Tree:
        """The original's parameters, stacked after `axis` leading axes of their own."""
        weights, modes = dict(params["weights"]), resized(params, self.paddings, grow=True)
        for names, private, shared in self.packs:
            if not self.tied:
                weights[names[0]] = stacked([weights.pop(name) for name in names], axis)
            for called in private:
                each = [_rekeyed(modes.pop(m), name, names[0]) for m, name in zip(called, names)]
                modes[called[0]] = stacked(each, axis)
            for values in (modes[m] for m in shared if own(names[0]) in modes[m]):
                values[own(names[0])] = stacked([values.pop(own(name)) for name in names], axis)
        return params | {"weights": weights, "modes": modes}

    def unpack(self, params: Tree, axis: int = 0) -> Tree:
        weights, modes = dict(params["weights"]), {m: dict(p) for m, p in params["modes"].items()}
        for names, private, shared in self.packs:
            if not self.tied:
                weights.update(zip(names, apart(weights[names[0]], axis)))
            for called in private:
                parts = {key: apart(array, axis) for key, array in modes[called[0]].items()}
                for k, (mode, name) in enumerate(zip(called, names)):
                    modes[mode] = _rekeyed({key: p[k] for key, p in parts.items()}, names[0], name)
            for values in (modes[m] for m in shared if own(names[0]) in modes[m]):
                values.update(zip(map(own, names), apart(values[own(names[0])], axis)))
        modes = resized({"modes": modes}, self.paddings, grow=False)
        return params | {"weights": weights, "modes": modes}


def packed(objective: Objective) -> Packed:
    """Stacking copies the data sets, which for compressed ones is only their cores."""
    many = len(objective.terms) >= defaults.STACKED
    penalised = objective.for_penalties() if objective.penalty_labels() else None
    objective, paddings = padded(objective) if many else (objective, ())
    groups = [
        terms for terms in (alike(objective) if many else ()) if len(terms) >= defaults.STACKED
    ]
    packs = tuple(_pack(objective, terms) for terms in groups)
    terms = {term.name: term for term in objective.terms}
    modes = {mode.name: mode for mode in objective.modes}
    for name in {name for group in groups for term in group for name in term.modes}:
        mode = modes[name]
        coupling = stackable(mode.coupling, mode.layout)
        modes[name] = changed(mode, coupling=coupling, bases={}, latent_basis=None)
    for names, private, shared in packs:
        first = terms[names[0]]
        each = [changed(terms[name], name=first.name, modes=first.modes) for name in names]
        terms = {n: t for n, t in terms.items() if n not in names[1:]}
        terms[first.name] = recast(stacked(each), StackedTerm)
        for called in private:
            others = [modes.pop(mode) for mode in called[1:]]
            modes[called[0]] = _private([modes[called[0]], *others], names)
        modes |= {mode: _shared(modes[mode], names) for mode in shared}
    return Packed(
        tuple(terms.values()),
        tuple(modes.values()),
        objective.penalties,
        objective.tied,
        packs,
        paddings,
        penalised,
    )


def _pack(objective: Objective, terms: list[Term]) -> Pack:
    called = dict.fromkeys(zip(*(term.modes for term in terms)))
    private = tuple(modes for modes in called if is_private(objective.mode(modes[0])))
    shared = tuple(modes[0] for modes in called if modes not in private)
    return Pack(tuple(term.name for term in terms), private, shared)


def _private(modes: list[Mode], names: Sequence[str]) -> Mode:
    couplings = [renamed(mode.coupling, name, names[0]) for mode, name in zip(modes, names)]
    placed = stacked([own_constraints(mode, name, names[0]) for mode, name in zip(modes, names)])
    return changed(
        recast(modes[0], PrivateModes),
        coupling=StackedCoupling(stacked(couplings), names[0], len(names), True),
        constraints=Constraints(tuple(recast(p, StackedPlaced) for p in placed)),
    )


def _shared(mode: Mode, names: Sequence[str]) -> Mode:
    def entries(named: dict) -> dict:
        rest = {name: value for name, value in named.items() if name not in names}
        return rest | ({names[0]: stacked([named[n] for n in names])} if names[0] in named else {})

    members = tuple(m for m in mode.layout.members if m.name not in names[1:])
    layout = dataclasses.replace(
        mode.layout, members=members, stacked=(*mode.layout.stacked, names[0])
    )
    common = [p for p in mode.constraints.placed if p.key not in map(own, names)]
    placed = stacked([own_constraints(mode, name, names[0]) for name in names])
    return changed(
        mode,
        layout=layout,
        coupling=StackedCoupling(with_entries(mode.coupling, entries), names[0], len(names), False),
        constraints=Constraints((*common, *(recast(p, StackedPlaced) for p in placed))),
    )


def _rekeyed(params: dict[str, Array], name: str, new: str) -> dict[str, Array]:
    return {own(new) if key == own(name) else key: value for key, value in params.items()}
