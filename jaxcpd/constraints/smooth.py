"""A cost on roughness."""

from typing import ClassVar

from jaxcpd.constraints.base import Constraint
from jaxcpd.data.checks import positive, whole
from jaxcpd.linalg.arrays import Array, Scalar, Tree, namespace, unit
from jaxcpd.linalg.node import static


class Smooth(Constraint):
    """Adds strength x sum(|diff(c, order)|^2), for each unit-norm column c, to the loss.

    It smooths over about (strength x (sigma / weight)^2)^(1 / (2 x order)) indices, where weight is
    the component's.
    """

    strength: Scalar
    order: int = static()

    smooth: ClassVar[bool] = True
    hard: ClassVar[bool] = False

    def __init__(self, strength: float, order: int = 2) -> None:
        self.strength = positive(strength, "The strength of Smooth", or_zero=True)
        self.order = whole(order, "The order of Smooth")

    def residuals(self, factor: Array) -> Tree:
        return self.strength**0.5 * namespace(factor).diff(unit(factor), self.order, axis=0)
