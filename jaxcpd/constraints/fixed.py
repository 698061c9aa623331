"""A factor that is known."""

from typing import ClassVar, Literal

import numpy as np

from jaxcpd.constraints.base import Constraint
from jaxcpd.data.checks import number_matrix
from jaxcpd.linalg.arrays import Array, Scalar, column_norms, is_traced, namespace, phase, squared
from jaxcpd.linalg.node import static


class Fixed(Constraint):
    """C = matrix. It comes back as it is: same scale, signs and order of columns.

    NaN entries are free, as for one known spectrum or a pattern of zeros. A column with no other
    known entries than zeros comes back with unit norm.
    """

    matrix: Array
    whole: bool = static()
    scaled: bool = static()

    stage: ClassVar[int] = 5
    clips: ClassVar[bool] = True
    closed_form: ClassVar[bool] = True
    granularity: ClassVar[Literal["entry", "column", "matrix"]] = "entry"

    def __init__(self, matrix: Array) -> None:
        self.matrix = number_matrix(matrix, "The matrix of Fixed")
        self.whole = self.scaled = is_traced(self.matrix)
        if not self.whole:
            self.whole, self.scaled = not np.isnan(self.matrix).any(), bool(self._given.any())
            if np.isinf(self.matrix).any() or (self.whole and not self.scaled):
                raise ValueError("The matrix of Fixed must be finite or NaN, and not all zero.")

    @property
    def scale(self) -> Literal["free", "unit", "own"]:
        return "own" if self.scaled else "free"

    @property
    def dictates(self) -> bool:
        return self.whole

    @property
    def ordered(self) -> bool:
        return True

    def of_rows(self, rows: np.ndarray) -> Constraint:
        return Fixed(self.matrix[rows])

    def bind(self, shape: tuple[int, int], dtype: np.dtype, what: str) -> Constraint:
        if self.matrix.shape != shape:
            raise ValueError(f"Fixed has shape {self.matrix.shape}, but {what} has shape {shape}.")
        if self.matrix.dtype.kind == "c" and dtype.kind != "c":
            raise TypeError(f"Fixed is complex, but {what} is real.")
        return self

    def project(self, factor: Array, stiffness: Array, anchor: Array) -> Array:
        xp = namespace(factor, self.matrix)
        known = xp.asarray(self.matrix, factor.dtype)
        return (
            xp.broadcast_to(known, factor.shape)
            if self.whole
            else xp.where(xp.isnan(known), factor, known)
        )

    def known(self) -> Array:
        return self.matrix

    def orient(self, factor: Array) -> Array:
        """Each column is scaled to its known entries, by least squares."""
        if self.whole:
            return factor
        xp, given = namespace(factor, self.matrix), self._given
        overlaps = (given.conj() * factor).sum(axis=-2, keepdims=True)
        sets = (overlaps != 0) & given.any(axis=0)
        return factor * xp.where(sets, squared(given).sum(axis=0) / xp.where(sets, overlaps, 1), 1)

    def rescaling(self, factor: Array) -> Scalar:
        upright = phase((factor * squared(factor)).sum(axis=0)).conj() / column_norms(factor)
        return np.where(self._given.any(axis=0) | self.whole, 1, upright)

    @property
    def _given(self) -> Array:
        return namespace(self.matrix).nan_to_num(self.matrix)
