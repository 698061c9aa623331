"""No negative entries."""

from typing import ClassVar, Literal

from jaxcpd.constraints.base import Constraint
from jaxcpd.linalg.arrays import Array, namespace


class NonNegative(Constraint):
    """C >= 0. If all of a data set's modes have it, its weights are non-negative too."""

    stage: ClassVar[int] = 3
    clips: ClassVar[bool] = True
    closed_form: ClassVar[bool] = True
    by_columns: ClassVar[bool] = True
    granularity: ClassVar[Literal["entry", "column", "matrix"]] = "entry"

    @property
    def signed(self) -> bool:
        return True

    def project(self, factor: Array, stiffness: Array, anchor: Array) -> Array:
        return namespace(factor).maximum(factor, 0)
