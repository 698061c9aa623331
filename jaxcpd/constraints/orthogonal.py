"""Orthonormal columns."""

from typing import ClassVar, Literal

import jax
import numpy as np

from jaxcpd.constraints.base import Constraint
from jaxcpd.linalg.arrays import Array, hermitian, namespace, one_at_a_time


class Orthogonal(Constraint):
    """C^H C = I."""

    stage: ClassVar[int] = 2
    closed_form: ClassVar[bool] = True
    granularity: ClassVar[Literal["entry", "column", "matrix"]] = "column"

    @property
    def scale(self) -> Literal["free", "unit", "own"]:
        return "unit"

    @property
    def mixes_rows(self) -> bool:
        return True

    @property
    def mixes_columns(self) -> bool:
        return True

    def bind(self, shape: tuple[int, int], dtype: np.dtype, what: str) -> Constraint:
        if shape[0] < shape[1]:
            raise ValueError(
                f"Orthogonal cannot hold for {what}: it has {shape[1]} columns of length "
                f"{shape[0]}. Lower the rank."
            )
        return self

    def project(self, factor: Array, stiffness: Array, anchor: Array) -> Array:
        xp = namespace(factor, stiffness)
        matrix = xp.nan_to_num(factor * stiffness)
        left, values, right = one_at_a_time(
            lambda m: tuple(xp.linalg.svd(m, full_matrices=False)), matrix
        )
        if xp is np:
            return left @ right
        # This is zero, but has the polar factor's derivative, which equal values do not upset.
        change = (matrix - jax.lax.stop_gradient(matrix)) @ hermitian(right)
        values, inside = xp.where(values > 0, values, 1)[None], hermitian(left) @ change
        turn = (inside - hermitian(inside)) / (values + values.T)
        return (left + left @ turn + (change - left @ inside) / values) @ right
