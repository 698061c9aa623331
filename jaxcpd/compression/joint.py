"""Shared bases, so that compression keeps the data sets' coupling (Cohen et al. 2016, Eq. 8)."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from jaxcpd import defaults
from jaxcpd.data.checks import whole
from jaxcpd.forms.projection import Projection
from jaxcpd.linalg.arrays import Array, Scalar, nothing, unit
from jaxcpd.linalg.cp import CP
from jaxcpd.linalg.products import unfold
from jaxcpd.linalg.subspaces import leading, leading_of_sum, orthonormal
from jaxcpd.multistart.executor import Executor

Slot: TypeAlias = tuple[str, int]
"""A data set and one of its axes."""


@dataclasses.dataclass(frozen=True)
class Joint:
    """Compress the data sets jointly, and fit the cores.

    Args:
        size: The basis size that each data set asks for in each mode. By default its rank plus 4,
            and a mode that this would shorten by less than a third is left as it is.
        refine: Finish the best starts against the full data, so that the result is an optimum of
            the full data's loss. `Joint(size=rank, refine=False)` is the scheme of Cohen, Cabral
            Farias and Comon (2016).
    """

    size: int | None = None
    refine: bool = True

    def __post_init__(self) -> None:
        if self.size is not None:
            whole(self.size, "The size of a basis")


class Pool(NamedTuple):
    """Axes whose factors lie in one subspace, of dimension `rank`."""

    slots: tuple[Slot, ...]
    rank: int

    def span(self, models: Mapping[str, CP]) -> Array:
        """An orthonormal basis for the pool's factors in some models."""
        return leading([unit(models[name].factors[axis]) for name, axis in self.slots], self.rank)[
            0
        ]


class Group(NamedTuple):
    """Axes that get one basis, which spans the subspace of each of their pools.

    `executor` completes sums over them. If the basis is not `needed` here, only its size matters.
    """

    pools: tuple[Pool, ...]
    length: int
    executor: Executor
    needed: bool

    @property
    def slots(self) -> list[Slot]:
        return [slot for pool in self.pools for slot in pool.slots]


def joint_bases(
    groups: Sequence[Group],
    projections: Mapping[str, Projection],
    precisions: Mapping[str, Scalar],
    size: int | None,
    around: Mapping[Pool, Array] | None = None,
) -> dict[Slot, Array | None]:
    """For each pool, the leading singular vectors of its unfoldings side by side (Eq. 9 of Cohen et
    al. 2016).

    Each unfolding is divided by its noise level, and is already projected along its other axes.
    The bases also span any columns that are `around`.
    """
    bases: dict[Slot, Array | None] = {}
    for group in groups:
        sizes = [size or pool.rank + defaults.SPARE for pool in group.pools]
        basis = None
        extra = [around[pool] for pool in group.pools] if around else []
        if (
            sum(sizes) * (1 if size else defaults.WORTH_COMPRESSING)
            + sum(e.shape[1] for e in extra)
            < group.length
        ):
            parts = [
                _pooled(group, pool, projections, precisions, n)
                for pool, n in zip(group.pools, sizes)
            ]
            basis = group.executor.agreed(
                parts[0] if len(parts + extra) == 1 else orthonormal(*parts, *extra)
            )
        bases.update(dict.fromkeys(group.slots, basis))
    return bases


def _pooled(
    group: Group,
    pool: Pool,
    projections: Mapping[str, Projection],
    precisions: Mapping[str, Scalar],
    size: int,
) -> Array:
    if not group.needed:
        return nothing((group.length, size))
    (name, axis), *others = pool.slots
    found = (
        None
        if others or not group.executor.holds_all
        else (projections[name].better or {}).get(axis)
    )
    if found is not None and found.shape[1] >= size:
        return found[:, :size]
    sides = _sides(pool, projections, precisions)
    if not group.executor.holds_all:
        return leading_of_sum(sides or [nothing((group.length, 1))], size, group.executor.total)
    return leading(sides, size)[0]


def _sides(
    pool: Pool, projections: Mapping[str, Projection], precisions: Mapping[str, Scalar]
) -> list[Array]:
    total = sum(precisions[name] for name, _ in pool.slots)
    return [
        unfold(projections[name].sides[axis], axis) * (precisions[name] / total) ** 0.5
        for name, axis in pool.slots
        if name in projections and projections[name].sides
    ]
