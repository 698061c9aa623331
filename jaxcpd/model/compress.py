"""An objective over cores, from one over full data."""

from collections.abc import Mapping

from jaxcpd.algebra.arrays import Array
from jaxcpd.algebra.node import changed
from jaxcpd.compression.joint import Group, Pool, Slot, joint_bases
from jaxcpd.compression.projection import Projection, read, rebased
from jaxcpd.data import sites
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
            found.append(Group(tuple(pools), members[0].length, mode.exchanged))
        else:
            found += [Group((pool,), member.length) for pool, member in zip(pools, members)]
    return found


def same_bases(old: Objective, new: Objective) -> bool:
    """Whether new couplings can do with the bases that old ones asked for."""
    return all(
        (a.coupling.basis(a.layout), a.full) == (b.coupling.basis(b.layout), b.full)
        for a, b in zip(old.modes, new.modes)
    )


def recompressed(
    old: Objective, looks: Mapping[str, Projection], new: Objective, size: int | None
) -> tuple[Objective, dict[str, Projection]]:
    """`in_bases` for another model of the same data, from what the old one's pass saw.

    Axes that are grouped as before keep their bases. The others get theirs from the sides.
    """
    before = {tuple(pool.slots for pool in group.pools) for group in groups(old)}
    fresh = [g for g in groups(new) if tuple(pool.slots for pool in g.pools) not in before]
    kept = {(n, axis): basis for n, look in looks.items() for axis, basis in enumerate(look.bases)}
    return in_bases(new, kept | joint_bases(fresh, looks, new.precisions, size), looks)


def in_bases(
    whole: Objective,
    bases: Mapping[Slot, Array | None],
    earlier: Mapping[str, Projection] | None = None,
) -> tuple[Objective, dict[str, Projection]]:
    """Project the data in one pass. Returns the objective over the cores, and what the pass saw."""
    looks = {}
    for term in whole.terms:
        if isinstance(term.form, Dense):
            own = [bases.get((term.name, axis)) for axis in range(len(term.modes))]
            look = rebased(earlier[term.name], own) if earlier else None
            looks[term.name] = look or read(term.form.values, own, term.form.scale)
    lost = {
        name: look.lost * (sites.has(name) and any(basis is not None for basis in look.bases))
        for name, look in looks.items()
    }
    terms = {term.name: term for term in whole.terms}
    for name, share in sites.total(lost).items():
        term, look = terms[name], looks[name]
        kept = tuple(b if whole.mode(m).full else None for m, b in zip(term.modes, look.bases))
        terms[name] = changed(term, form=Tucker(look.scale, look.core, kept, share))
    modes = []
    for mode in whole.modes:
        slots = [(name, whole.term(name).axes(mode.name)[0]) for name in mode.layout.names]
        lifts = {slot[0]: bases[slot] for slot in slots if bases.get(slot) is not None}
        modes.append(changed(mode, bases={} if mode.full else lifts))
    return changed(whole, terms=tuple(terms.values()), modes=tuple(modes)), looks
