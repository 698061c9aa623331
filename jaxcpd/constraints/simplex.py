"""Proportions."""

from typing import ClassVar, Literal

import numpy as np

from jaxcpd.constraints.base import Constraint
from jaxcpd.linalg.arrays import Array, namespace
from jaxcpd.linalg.node import static


class Simplex(Constraint):
    """C >= 0 and `C.sum(axis) == 1`. The factor keeps this scale in the result.

    With `axis=0` each column is a distribution. With `axis=1` each row holds the proportions of
    the components, as abundances do.
    """

    axis: int = static()

    stage: ClassVar[int] = 4
    closed_form: ClassVar[bool] = True
    granularity: ClassVar[Literal["entry", "column", "matrix"]] = "entry"

    def __init__(self, axis: int = 0) -> None:
        if isinstance(axis, bool) or axis not in (0, 1, -1):
            raise ValueError(f"axis must be 0 (columns sum to 1) or 1 (rows do), not {axis!r}.")
        self.axis = abs(int(axis))

    @property
    def scale(self) -> Literal["free", "unit", "own"]:
        return "own"

    @property
    def signed(self) -> bool:
        return True

    @property
    def mixes_rows(self) -> bool:
        return self.axis == 0

    @property
    def mixes_columns(self) -> bool:
        return self.axis == 1

    def project(self, factor: Array, stiffness: Array, anchor: Array) -> Array:
        """Lower each entry by a level over its stiffness, and clip, so that the sum is 1."""
        xp, axis = namespace(factor, stiffness), self.axis - 2
        give = xp.broadcast_to(1 / stiffness, factor.shape)
        order = xp.argsort(-factor / give, axis=axis)
        totals, gives = (
            xp.cumsum(xp.take_along_axis(x, order, axis), axis) for x in (factor, give)
        )
        clipped = xp.maximum(factor - give * ((totals - 1) / gives).max(axis, keepdims=True), 0)
        return clipped / clipped.sum(axis, keepdims=True)

    def orient(self, factor: Array) -> Array:
        xp, factor = namespace(factor), super().orient(factor)
        if self.axis == 0:
            return factor / xp.maximum(xp.maximum(factor, 0).sum(axis=-2, keepdims=True), 1e-30)
        if xp is not np:
            return factor / factor.sum(axis=1).mean()
        scales = np.linalg.pinv(factor).sum(axis=-1)[..., None, :]
        even = 1 / np.abs(factor).sum(axis=-1, keepdims=True).mean(axis=-2, keepdims=True)
        return factor * np.where((scales > 0).all(axis=-1, keepdims=True), scales, even)
