"""Bases that follow the full data's gradient, for refinement."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxcpd import defaults
from jaxcpd.compression.joint import Group, Pool, Slot
from jaxcpd.compression.latent import LatentStep
from jaxcpd.compression.slices import SliceStep
from jaxcpd.couplings.block import Params
from jaxcpd.forms.projection import Projection
from jaxcpd.linalg.arrays import Array, Scalar, add_up, hermitian, nothing, squared, unit
from jaxcpd.linalg.cp import CP, absorb
from jaxcpd.linalg.products import gram, mttkrp
from jaxcpd.linalg.subspaces import leading, lower, orthonormal, outside, probe, whitened
from jaxcpd.multistart.executor import Executor
from jaxcpd.objective.objective import Objective


class _Slope(NamedTuple):
    """A pool's subspace, the data's pull on it, and its curvature."""

    span: np.ndarray
    pull: np.ndarray
    curvature: np.ndarray


class Gradient:
    """The full data's gradient at some models, and the next bases. This reads no data.

    Models are at full size, for data of unit norm.

    Attributes:
        gain: About how much loss the present bases keep the models from shedding.
        slight: Whether the bases need only a slight tilt, and have room for the models.
    """

    def __init__(
        self,
        groups: Sequence[Group],
        projections: Mapping[str, Projection],
        whole: Objective,
        models: Mapping[str, CP],
        executor: Executor,
        latent_steps: Sequence[LatentStep | SliceStep],
    ) -> None:
        self._whole, self._latent_steps, precisions = whole, latent_steps, whole.precisions
        self._present = {g: projections[g.slots[0][0]].bases[g.slots[0][1]] for g in groups}
        self._slopes: dict[Pool, _Slope] = {}
        self._steps: dict[Pool, np.ndarray] = {}
        gain = turn = 0.0
        for group, present in self._present.items():
            for pool in group.pools if group.needed else ():
                span = group.executor.agreed(pool.span(models))
                pull, curvature, missed = group.executor.total(
                    _slope(pool, span, projections, precisions, models)
                )
                self._slopes[pool] = _Slope(span, pull, curvature)
                if present is None:
                    continue
                root = whitened(np.eye(len(curvature)), curvature)
                # The squared norm of any part of this is the loss that a step along it would shed.
                gradient = outside(present, pull) @ root
                self._steps[pool] = gradient @ hermitian(root)
                if group.executor.leads:
                    gain += missed + squared(gradient).sum()
                    turn += squared(np.minimum(abs(self._steps[pool]), 1)).sum()
        self.gain, turn = map(float, executor.total((gain, turn)))
        self.gain += sum(step.gain for step in latent_steps)
        self.slight = (
            turn < defaults.SLIGHT_TILT
            and not latent_steps
            and all(
                basis is None
                or (len(group.pools) == 1 and 0 <= basis.shape[1] - rank < rank + defaults.SPARE)
                for group, basis in self._present.items()
                for rank in [group.pools[0].rank]
            )
        )

    def tilted(self) -> dict[Slot, np.ndarray | None]:
        """Bases of the present sizes, about where a Gauss-Newton step takes the models."""
        bases: dict[Slot, np.ndarray | None] = {}
        for group, basis in self._present.items():
            if basis is not None and group.needed:
                span, step = self._slopes[group.pools[0]].span, self._steps[group.pools[0]]
                spare = leading([step], basis.shape[1] - span.shape[1])[0]
                basis = group.executor.agreed(orthonormal(span + step, spare))
            bases.update(dict.fromkeys(group.slots, basis))
        return bases

    def widened(
        self, earlier: Mapping[str, CP] | None, kept: Mapping[str, Params], narrow: bool = False
    ) -> dict[Slot, np.ndarray | None]:
        """Bases that span the models, the gradient, and most of the move from `earlier` models.

        The move plays the part that the last direction plays in conjugate gradients. `narrow` bases
        take only the leading directions of both. The sizes depend on ranks alone. `kept` has
        the earlier parameters of modes under a linear coupling.
        """
        bases: dict[Slot, np.ndarray | None] = {}
        for step in self._latent_steps:
            bases |= step.widened(self._whole, kept.get(step.mode.name))
        for group in self._present:
            extras = [_extras(pool.rank, narrow) for pool in group.pools]
            size, basis = sum(pool.rank + sum(own) for pool, own in zip(group.pools, extras)), None
            if size < group.length and not group.needed:
                basis = nothing((group.length, size))
            elif size < group.length:
                columns = map(self._columns, group.pools, extras, itertools.repeat(earlier))
                basis = group.executor.agreed(orthonormal(*itertools.chain(*columns)))
            bases.update(dict.fromkeys(group.slots, basis))
        return bases

    def _columns(
        self, pool: Pool, extras: tuple[int, int], earlier: Mapping[str, CP] | None
    ) -> list[np.ndarray]:
        span, pull, curvature = self._slopes[pool]
        gradient, (slopes, moves) = whitened(pull, curvature), extras
        if slopes < pool.rank:
            gradient = leading([outside(span, gradient)], slopes)[0]
        if earlier is None:
            return [span, gradient, probe(len(span), moves)]
        move = outside(orthonormal(span, gradient), pool.span(earlier))
        return [span, gradient, leading([move], moves)[0]]


def spans(
    groups: Sequence[Group], whole: Objective, models: Mapping[str, CP], with_gradient: bool
) -> dict[Pool, Array]:
    """For each pool, columns that span some models and, from a pass, the data's pull on them."""
    found = {pool: pool.span(models) for group in groups for pool in group.pools}
    if not with_gradient:
        return found
    projections = {
        term.name: term.form.project(list(map(_own_basis, models[term.name].factors)))
        for term in whole.terms
        if term.form.compressible
    }
    pulls = {
        p: _slope(p, span, projections, whole.precisions, models)[0] for p, span in found.items()
    }
    return {p: orthonormal(span, unit(outside(span, pulls[p]))) for p, span in found.items()}


def _own_basis(factor: Array) -> Array | None:
    return orthonormal(unit(factor)) if len(factor) > factor.shape[1] else None


def _extras(rank: int, narrow: bool) -> tuple[int, int]:
    """How many directions a basis takes from the gradient, and how many from the move."""
    few = min(rank, defaults.SPARE // 2)
    return (few, few) if narrow else (rank, min(rank, defaults.SPARE))


def _slope(
    pool: Pool,
    span: np.ndarray,
    projections: Mapping[str, Projection],
    precisions: Mapping[str, Scalar],
    models: Mapping[str, CP],
) -> tuple[np.ndarray, np.ndarray, float]:
    """The data's pull on a pool's subspace, its curvature, and the loss outside its basis."""
    pulls, curvatures, missed = [0 * span], [np.zeros((span.shape[1],) * 2)], 0.0
    for name, axis in (slot for slot in pool.slots if projections[slot[0]].sides):
        projection, factor = projections[name], models[name].factors[axis]
        factors = absorb(models[name], axis - 1)
        inside = [lower(basis, f).conj() for basis, f in zip(projection.bases, factors)]
        target = precisions[name] * mttkrp(projection.sides[axis], inside, axis)
        grams = precisions[name] * gram(factors, skip=axis)
        coordinates = lower(span, factor)
        pulls.append(target @ hermitian(coordinates))
        curvatures.append(coordinates @ grams @ hermitian(coordinates))
        if (own := projection.bases[axis]) is not None:
            stray = outside(own, factor)
            missed += (stray.conj() * (stray @ grams)).real.sum()
    return add_up(pulls), add_up(curvatures), missed
