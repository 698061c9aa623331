"""A user's own set."""

import inspect
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from jaxcpd.constraints.base import Constraint
from jaxcpd.data.function import Function
from jaxcpd.linalg.arrays import Array
from jaxcpd.linalg.node import changed, static
from jaxcpd.linalg.programs import compiled


class Proximal(Constraint):
    """C = function(C), for a JAX function that gives the nearest matrix in some set.

    The function is called as `function(matrix)` or, if it needs two arguments, as
    `function(matrix, step)`, where `step` is the length of the gradient step. It adds nothing to
    the loss. It is tried on a random matrix to learn whether it depends on the length, sign or
    order of columns; the result keeps whichever of those matter.
    """

    function: Function
    takes_step: bool = static()
    invariant: tuple[bool, bool, bool] = static()

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = Function.of(function, "The argument of Proximal")
        arguments = inspect.signature(function).parameters.values()
        self.takes_step = sum(a.default is a.empty for a in arguments) > 1
        self.invariant = (False, False, False)

    @property
    def scale(self) -> Literal["free", "unit", "own"]:
        return "free" if self.invariant[0] else "own"

    @property
    def signed(self) -> bool:
        return not self.invariant[1]

    @property
    def ordered(self) -> bool:
        return not self.invariant[2]

    def bind(self, shape: tuple[int, int], dtype: np.dtype, what: str) -> Constraint:
        arguments = (jax.ShapeDtypeStruct(shape, dtype), 1.0)[: 1 + self.takes_step]
        function = self.function.checked(f"Proximal on {what}", [shape], *arguments, real=False)
        rng, bound = np.random.default_rng(0), changed(self, function=function)
        if function.closure:  # It cannot be tried, so everything is taken to matter.
            return bound
        drawn = rng.standard_normal(shape).astype(dtype)
        with jax.enable_x64(True), jax.ensure_compile_time_eval():
            inside = np.asarray(bound.project(drawn, np.ones(()), drawn))

            def holds(matrix: np.ndarray) -> bool:
                return np.allclose(bound.project(matrix, np.ones(()), matrix), matrix, 1e-9, 1e-12)

            lengths = np.geomspace(1e2, 1e3, shape[1])
            invariant = (
                holds(inside * lengths) and holds(inside / lengths),
                holds(-inside) and holds(inside * (-1) ** np.arange(shape[1])),
                holds(np.roll(inside, 1, axis=1)),
            )
        return changed(bound, invariant=invariant)

    def project(self, factor: Array, stiffness: Array, anchor: Array) -> Array:
        return compiled(_projected, factor, stiffness, self.function, steps=self.takes_step)


def _projected(factor: Array, stiffness: Array, function: Function, steps: bool) -> Array:
    return function(*(factor, 0.5 / jnp.mean(stiffness))[: 1 + steps]).astype(factor.dtype)
