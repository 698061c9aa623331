"""An objective over cores, from one over full data."""

from collections.abc import Mapping

from jaxcpd.compression.joint import Group, Pool, Slot, joint_bases
from jaxcpd.compression.latent import latent_slot, restricted
from jaxcpd.compression.slices import with_slice_cores
from jaxcpd.forms.projection import Projection, rebased
from jaxcpd.forms.tucker import Tucker
from jaxcpd.linalg.arrays import Array
from jaxcpd.linalg.node import changed
from jaxcpd.multistart.executor import LOCAL, Executor
from jaxcpd.objective.objective import Objective


def groups(objective: Objective, executor: Executor, mapped: bool = True) -> list[Group]:
    """The axes that share a basis, as the couplings ask, among data sets that can be projected.

    Under a linear coupling each axis is by itself, or is left out unless `mapped` ones are wanted.
    """
    found = []
    for mode in (mode for mode in objective.modes if mapped or not mode.is_mapped):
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
        together = [(pools, members[0])] if kind in ("common", "union") else None
        for own, first in together or [([pool], member) for pool, member in zip(pools, members)]:
            among = executor.among(mode.layout.names if together and mode.shared else ())
            needed = executor.holds(first.name) or not among.holds_all
            found.append(Group(tuple(own), first.length, among, needed))
    return found


def same_bases(old: Objective, new: Objective) -> bool:
    """Whether new couplings can do with the bases that old ones asked for."""
    return all(
        (a.coupling.basis(a.layout), a.full) == (b.coupling.basis(b.layout), b.full)
        for a, b in zip(old.modes, new.modes)
    )


def recompressed(
    old: Objective, projections: Mapping[str, Projection], new: Objective, size: int | None
) -> tuple[Objective, dict[str, Projection]]:
    """`in_bases` for another model of the same data, from what the old one's pass saw.

    Axes that are grouped as before keep their bases. The others get theirs from the sides.
    """
    before = {tuple(pool.slots for pool in group.pools) for group in groups(old, LOCAL)}
    fresh = [g for g in groups(new, LOCAL) if tuple(pool.slots for pool in g.pools) not in before]
    kept = {
        (n, axis): basis
        for n, projection in projections.items()
        for axis, basis in enumerate(projection.bases)
    }
    return in_bases(
        new, kept | joint_bases(fresh, projections, new.precisions, size), LOCAL, projections
    )


def in_bases(
    whole: Objective,
    bases: Mapping[Slot, Array | None],
    executor: Executor,
    earlier: Mapping[str, Projection] | None = None,
) -> tuple[Objective, dict[str, Projection]]:
    """Project the data in one pass. Returns the objective over the cores, and what the pass saw."""
    projections = {}
    for term in whole.terms:
        if term.form.compressible:
            own = [bases.get((term.name, axis)) for axis in range(len(term.modes))]
            projection = rebased(earlier[term.name], own) if earlier else None
            projections[term.name] = projection or term.form.project(own)
    lost = {
        name: projection.lost
        * (executor.holds(name) and any(basis is not None for basis in projection.bases))
        for name, projection in projections.items()
    }
    terms = {term.name: term for term in whole.terms}
    for name, share in executor.total(lost).items():
        term, projection = terms[name], projections[name]
        kept = tuple(
            b if whole.mode(m).full else None for m, b in zip(term.modes, projection.bases)
        )
        terms[name] = changed(term, form=Tucker(projection.scale, projection.core, kept, share))
    modes = []
    for mode in whole.modes:
        slots = [(name, whole.term(name).axes(mode.name)[0]) for name in mode.layout.names]
        lifts = {slot[0]: b for slot in slots if (b := bases.get(slot)) is not None}
        if mode.is_mapped:
            mode = restricted(mode, bases.get(latent_slot(mode)), lifts)
        elif not (mode.full or mode.is_restricted):
            mode = changed(mode, bases=lifts)
        modes.append(mode)
    cores = changed(whole, terms=tuple(terms.values()), modes=tuple(modes))
    return with_slice_cores(cores, bases), projections
