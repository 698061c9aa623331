"""A factor that is known."""

from typing import ClassVar, Literal

import numpy as np

from jaxcpd.constraints.base import Constraint
from jaxcpd.data.checks import finite_matrix
from jaxcpd.linalg.arrays import Array, namespace


class Fixed(Constraint):
    """C = matrix. It comes back as it is: same scale, signs and order of columns."""

    matrix: Array

    stage: ClassVar[int] = 5
    clips: ClassVar[bool] = True
    closed_form: ClassVar[bool] = True
    granularity: ClassVar[Literal["entry", "column", "matrix"]] = "entry"

    def __init__(self, matrix: Array) -> None:
        self.matrix = finite_matrix(matrix, "The matrix of Fixed")

    @property
    def scale(self) -> Literal["free", "unit", "own"]:
        return "own"

    @property
    def ordered(self) -> bool:
        return True

    def bind(self, shape: tuple[int, int], dtype: np.dtype, what: str) -> Constraint:
        if self.matrix.shape != shape:
            raise ValueError(f"Fixed has shape {self.matrix.shape}, but {what} has shape {shape}.")
        if self.matrix.dtype.kind == "c" and dtype.kind != "c":
            raise TypeError(f"Fixed is complex, but {what} is real.")
        return self

    def project(self, factor: Array, stiffness: Array, anchor: Array) -> Array:
        xp = namespace(factor, self.matrix)
        return xp.broadcast_to(xp.asarray(self.matrix, factor.dtype), factor.shape)

    def known(self) -> Array:
        return self.matrix
