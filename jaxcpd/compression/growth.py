"""Bases that follow the full data's gradient, for refinement."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxcpd.algebra.arrays import hermitian, squared
from jaxcpd.algebra.cp import CP, absorb
from jaxcpd.algebra.products import gram, mttkrp
from jaxcpd.algebra.subspaces import leading, lower, orthonormal, outside, probe, whitened
from jaxcpd.compression.joint import Group, Pool, Slot
from jaxcpd.compression.projection import Projection
from jaxcpd.compression.survey import SPARE
from jaxcpd.data import sites
from jaxcpd.data.elsewhere import nothing


class Growth(NamedTuple):
    """The next bases, and about how much loss the present ones keep the model from shedding."""

    bases: dict[Slot, np.ndarray | None]
    gain: float


def grow(
    groups: Sequence[Group],
    looks: Mapping[str, Projection],
    precisions: Mapping[str, float],
    models: Mapping[str, CP],
    earlier: Mapping[str, CP] | None = None,
) -> Growth:
    """Bases that span the models, the gradient there, and most of the move from `earlier` models.

    The move plays the part that the last direction plays in conjugate gradients. Models are at full
    size, for data of unit norm. This reads no data, and the new bases' sizes depend on ranks alone.
    """
    bases: dict[Slot, np.ndarray | None] = {}
    gain = 0.0
    for group in groups:
        size = sum(2 * pool.rank + min(pool.rank, SPARE) for pool in group.pools)
        if group.is_elsewhere:
            bases.update(
                dict.fromkeys(
                    group.slots, nothing((group.length, size)) if size < group.length else None
                )
            )
            continue
        name, axis = group.slots[0]
        present = looks[name].bases[axis]
        columns = []
        for pool in group.pools:
            span = group.agreed(pool.span(models))
            pull, curvature, missed = group.total(_slope(pool, span, looks, precisions, models))
            # The squared norm of any part of this is the loss that a step along it would shed.
            gradient = whitened(pull, curvature)
            # Every process has an exchanged group's gain, and one of them counts it.
            if present is not None and not (group.exchanged and sites.number()):
                gain += missed + squared(outside(present, gradient)).sum()
            spare = min(pool.rank, SPARE, group.length)
            move = probe(group.length, spare)
            if earlier is not None:
                move = leading([outside(orthonormal(span, gradient), pool.span(earlier))], spare)[0]
            columns += [span, gradient, move]
        basis = group.agreed(orthonormal(*columns)) if size < group.length else None
        bases.update(dict.fromkeys(group.slots, basis))
    return Growth(bases, float(sites.total(gain)))


def _slope(
    pool: Pool,
    span: np.ndarray,
    looks: Mapping[str, Projection],
    precisions: Mapping[str, float],
    models: Mapping[str, CP],
) -> tuple[np.ndarray, np.ndarray, float]:
    """The data's pull on a pool's subspace, its curvature, and the loss outside its basis."""
    pulls, curvatures, missed = [0 * span], [np.zeros((span.shape[1],) * 2)], 0.0
    for name, axis in (slot for slot in pool.slots if sites.has(slot[0])):
        look, factor = looks[name], models[name].factors[axis]
        factors = absorb(models[name], axis - 1)
        inside = [lower(basis, f).conj() for basis, f in zip(look.bases, factors)]
        target = precisions[name] * mttkrp(look.sides[axis], inside, axis)
        grams = precisions[name] * gram(factors, skip=axis)
        coordinates = lower(span, factor)
        pulls.append(target @ hermitian(coordinates))
        curvatures.append(coordinates @ grams @ hermitian(coordinates))
        if look.bases[axis] is not None:
            stray = outside(look.bases[axis], factor)
            missed += np.vdot(stray, stray @ grams).real
    return np.sum(pulls, axis=0), np.sum(curvatures, axis=0), missed
