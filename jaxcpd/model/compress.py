"""An objective over cores, from one over full data."""

from collections.abc import Mapping

from jaxcpd.algebra.arrays import Array
from jaxcpd.algebra.node import changed
from jaxcpd.compression.joint import Group, Pool, Slot
from jaxcpd.compression.projection import Projection, read
from jaxcpd.data.forms.dense import Dense
from jaxcpd.data.forms.tucker import Tucker
from jaxcpd.model.objective import Objective


def groups(objective: Objective) -> list[Group]:
    """The axes that share a basis, as the couplings ask, among data sets that can be projected."""
    found = []
    for mode in objective.modes:
        members = [m for m in mode.layout.members if objective.term(m.name).form.compressible]
        if not members:
            continue
        pools = [
            Pool(
                tuple((m.name, k) for k in objective.term(m.name).axes(mode.name)),
                len(m.components),
            )
            for m in members
        ]
        kind = mode.coupling.basis(mode.layout)
        if kind == "common":
            rank = len({k for member in members for k in member.components})
            pools = [Pool(tuple(slot for pool in pools for slot in pool.slots), rank)]
        if kind in ("common", "union"):
            found.append(Group(tuple(pools), members[0].length))
        else:
            found += [Group((pool,), member.length) for pool, member in zip(pools, members)]
    return found


def in_bases(
    whole: Objective, bases: Mapping[Slot, Array | None]
) -> tuple[Objective, dict[str, Projection]]:
    """Project the data in one pass. Returns the objective over the cores, and what the pass saw."""
    looks, terms = {}, []
    for term in whole.terms:
        own = [bases.get((term.name, axis)) for axis in range(len(term.modes))]
        if isinstance(term.form, Dense):
            look = looks[term.name] = read(term.form.values, own, term.form.scale)
            kept = tuple(b if whole.mode(m).full else None for m, b in zip(term.modes, own))
            lost = look.lost * any(basis is not None for basis in own)
            term = changed(term, form=Tucker(look.scale, look.core, kept, lost))
        terms.append(term)
    modes = []
    for mode in whole.modes:
        slots = [(name, whole.term(name).axes(mode.name)[0]) for name in mode.layout.names]
        lifts = {slot[0]: bases[slot] for slot in slots if bases.get(slot) is not None}
        modes.append(changed(mode, bases={} if mode.full else lifts))
    return changed(whole, terms=tuple(terms), modes=tuple(modes)), looks
