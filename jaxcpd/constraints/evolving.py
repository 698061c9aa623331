"""Constraints on an evolving mode, whose factor is the stack of its slices' own."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from jaxcpd import defaults
from jaxcpd.constraints.base import Constraint
from jaxcpd.constraints.differences import along_axis
from jaxcpd.constraints.nonnegative import NonNegative
from jaxcpd.constraints.smooth import Smooth
from jaxcpd.constraints.unimodal import Unimodal, nearest_unimodal
from jaxcpd.couplings.block import Params
from jaxcpd.couplings.cross_product import ALONE, CrossProduct
from jaxcpd.couplings.maps import as_map
from jaxcpd.linalg.arrays import Array, column_norms, namespace, sum_of_squares
from jaxcpd.linalg.node import changed
from jaxcpd.linalg.products import as_slices, as_stack
from jaxcpd.linalg.programs import compiled
from jaxcpd.linalg.solves import Quadratic, as_diagonal, diagonal
from jaxcpd.linalg.trees import repeat


class EqualCrossProducts(Constraint):
    """PARAFAC2 as a constraint, for a stack with others to meet too. `Splitting` keeps to it."""

    coupling: CrossProduct

    stage: ClassVar[int] = 0
    closed_form: ClassVar[bool] = True

    def project(self, factor: Array, stiffness: Array, anchor: Array) -> Array:
        even = namespace(factor).ones_like(as_slices(factor, len(self.coupling.present))[..., 0, :])
        params = repeat(
            defaults.PROCRUSTES_ROUNDS,
            lambda _, own: self.nearer(own, factor, even),
            self.params(factor),
        )
        return self.factor(params)

    def params(self, factor: Array) -> Params:
        return self.coupling.params(ALONE, {"": factor})

    def factor(self, params: Params) -> Array:
        return self.coupling.factors(ALONE, params)[""]

    def nearer(self, params: Params, factor: Array, stiffness: Array) -> Params:
        """One step towards a factor, with a stiffness for each slice and column."""
        return self.coupling.update(ALONE, params, {"": pull_towards(factor, stiffness)})


def pull_towards(stack: Array, stiffness: Array) -> Quadratic:
    """The squared distance, with a stiffness for each slice and column."""
    slices = as_slices(stack, stiffness.shape[-2])
    return Quadratic(as_diagonal(stiffness), as_stack(slices * stiffness[..., None, :]))


def pulled(quadratic: Quadratic, goal: Array, stiffness: Array) -> Quadratic:
    """The sum with `pull_towards`, be its Gram matrices for slices or for rows."""
    grams, target = pull_towards(goal, stiffness)
    grams = namespace(grams).repeat(grams, quadratic.gram.shape[-3] // grams.shape[-3], axis=-3)
    return quadratic.plus(Quadratic(grams, target))


def stiffness_for(quadratic: Quadratic, stack: Array, count: int) -> Array:
    """From the curvature in each of so many slices' columns, with a floor for faint ones."""
    squares, (share, floor) = column_norms(stack)[..., None, :] ** 2, defaults.SPLITTING_PULL
    each = as_slices(diagonal(quadratic.gram), count).mean(axis=-2) * squares
    return share * (each + floor * each.mean(axis=-1, keepdims=True)) / squares


def squared_gap(stack: Array, stiffness: Array) -> Array:
    return sum_of_squares(as_slices(stack, stiffness.shape[-2]) * stiffness[..., None, :] ** 0.5, 3)


class UnimodalSlices(Unimodal):
    """Each slice's columns have one peak, over the rows that are `present`."""

    present: Array

    closed_form: ClassVar[bool] = True

    def project(self, factor: Array, stiffness: Array, anchor: Array) -> Array:
        """The other rows go last, and so low that they only continue the fall."""
        xp, (count, longest) = namespace(factor, self.present), self.present.shape
        if factor.ndim > 2:  # One small program then serves a batch of any size.
            return xp.stack([self.project(own, stiffness, anchor) for own in factor])
        order = xp.argsort(~self.present, axis=1, stable=True)[..., None]
        slices, present = as_slices(factor, count), self.present[..., None]
        slices = xp.where(present, slices, -abs(slices).max(axis=1, keepdims=True))
        columns = xp.take_along_axis(slices, order, 1).swapaxes(0, 1).reshape(longest, -1)
        found = xp.asarray(compiled(nearest_unimodal, columns))
        slices = found.reshape(longest, count, -1).swapaxes(0, 1)
        return as_stack(xp.take_along_axis(slices, xp.argsort(order, axis=1), 1) * present)


def on_slices(
    constraint: Constraint, present: np.ndarray, labels: Sequence[np.ndarray], what: str
) -> Constraint:
    """The constraint on the stack that means the given one on each slice's factor."""
    if type(constraint) is NonNegative or constraint.ridge() is not None:
        return constraint
    if type(constraint) is Unimodal:
        return UnimodalSlices(present)
    if type(constraint) is Smooth and constraint.graph is None:
        return changed(constraint, differences=_differences(present, labels, constraint.order))
    raise ValueError(
        f"{type(constraint).__name__} cannot act on {what}, which evolves. It takes NonNegative, "
        "Unimodal, Ridge, and Smooth without a graph. Name the other modes that it is for."
    )


def _differences(present: np.ndarray, labels: Sequence[np.ndarray], order: int) -> object:
    """Times the root of the number of slices, since the stack has unit norm where each has."""
    import scipy.sparse

    blocks = []
    for seen, own in zip(present, labels):
        rows = np.flatnonzero(seen)
        picks = scipy.sparse.eye_array(len(seen), format="csr")[rows]
        if (uneven := along_axis(own[rows], order)) is not None:
            picks = uneven @ picks
        for _ in range(order * (uneven is None)):
            picks = picks[1:] - picks[:-1]
        blocks.append(picks)
    return as_map(scipy.sparse.block_diag(blocks) * present.any(axis=1).sum() ** 0.5, "Smooth")
