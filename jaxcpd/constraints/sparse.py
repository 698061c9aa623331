"""A cost on non-zero entries."""

from typing import ClassVar, Literal

from jaxcpd.constraints.base import Constraint
from jaxcpd.data.checks import positive
from jaxcpd.linalg.arrays import Array, Scalar, column_norms, namespace, unit


class Sparse(Constraint):
    """Adds strength x sum(|c|), over the entries of each unit-norm column c, to the loss.

    Small entries become exactly zero. An entry survives if it exceeds about
    strength x (sigma / weight)^2 / 2, where weight is its component's.
    """

    strength: Scalar

    stage: ClassVar[int] = 0
    hard: ClassVar[bool] = False
    closed_form: ClassVar[bool] = True
    granularity: ClassVar[Literal["entry", "column", "matrix"]] = "entry"

    def __init__(self, strength: float) -> None:
        self.strength = positive(strength, "The strength of Sparse", or_zero=True)

    @property
    def mixes_rows(self) -> bool:
        return True

    def penalty(self, factor: Array) -> Array:
        return self.strength * abs(unit(factor)).sum(axis=(-2, -1))

    def stiffness(self, factor: Array) -> Array:
        """That of the division by the norm, which `project` takes as straight."""
        return self.strength * abs(factor).sum(axis=0, keepdims=True) / column_norms(factor) ** 3

    def project(self, factor: Array, stiffness: Array, anchor: Array) -> Array:
        """Soft thresholding, after a push outwards that stands for the division by the norm."""
        xp, norms = namespace(factor, stiffness), column_norms(anchor)[..., None, :]
        threshold = self.strength / (2 * stiffness * norms)
        pushed = factor + threshold * anchor * abs(anchor).sum(axis=-2, keepdims=True) / norms**2
        return xp.sign(pushed) * xp.maximum(abs(pushed) - threshold, 0)
