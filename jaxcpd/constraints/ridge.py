"""A cost on large components."""

from typing import ClassVar

from jaxcpd.constraints.base import Constraint
from jaxcpd.data.checks import positive
from jaxcpd.linalg.arrays import Scalar


class Ridge(Constraint):
    """Adds strength x sum(|weights / sigma|^2) to the loss, once for each data set concerned.

    The weights are those of unit-norm columns. Well separated components shrink by a factor of
    1 / (1 + strength), and components that would grow and cancel cannot, so a small strength such
    as 0.001 cures a degenerate fit. Where several apply to one data set, the strongest counts.
    """

    strength: Scalar

    smooth: ClassVar[bool] = True
    hard: ClassVar[bool] = False

    def __init__(self, strength: float) -> None:
        self.strength = positive(strength, "The strength of Ridge", or_zero=True)

    def ridge(self) -> Scalar:
        return self.strength
