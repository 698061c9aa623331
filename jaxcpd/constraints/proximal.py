"""A user's own set."""

import inspect
import math
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from jaxcpd.constraints.base import Constraint
from jaxcpd.data.function import Function
from jaxcpd.linalg.arrays import Array, Scalar, column_norms, is_traced, unit
from jaxcpd.linalg.node import changed, static
from jaxcpd.linalg.programs import compiled


class Proximal(Constraint):
    """C = function(C), for a JAX function that gives the nearest matrix in some set.

    The function is called as `function(matrix)` or, if it needs two arguments, as
    `function(matrix, step)`, where `step` is the length of the gradient step. It is tried on a
    random matrix to learn whether it depends on the length, sign or order of columns; the result
    keeps whichever of those matter.

    Args:
        penalty: A JAX function from the matrix, with unit-norm columns, to a number that is added
            to the loss. `function` must then be its proximal operator: the Z that minimises
            step x penalty(Z) + |Z - matrix|^2 / 2. `step` is then a row, with one for each column.
    """

    function: Function
    cost: Function | None
    takes_step: bool = static()
    invariant: tuple[bool, bool, bool] = static()

    def __init__(
        self, function: Callable[..., Any], penalty: Callable[..., Any] | None = None
    ) -> None:
        self.cost = None if penalty is None else Function.of(penalty, "The penalty of Proximal")
        self.function = Function.of(function, "The argument of Proximal")
        arguments = inspect.signature(function).parameters.values()
        self.takes_step = sum(a.default is a.empty for a in arguments) > 1
        self.invariant = (False, False, False)
        if penalty is not None and not self.takes_step:
            raise TypeError("With a penalty, the function of Proximal must take (matrix, step).")

    @property
    def hard(self) -> bool:  # type: ignore[override]
        return self.cost is None

    def penalty(self, factor: Array) -> Scalar:
        return 0.0 if self.cost is None else self.cost(unit(jnp.asarray(factor)))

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
        drawn = rng.standard_normal(shape).astype(dtype)
        if self.cost is not None:
            return bound._with_cost(f"The penalty of Proximal on {what}", drawn)
        if function.closure:  # It cannot be tried, so everything is taken to matter.
            return bound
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

    def _with_cost(self, what: str, drawn: np.ndarray) -> Constraint:
        assert self.cost is not None
        bound = changed(
            self, cost=self.cost.checked(what, [()], drawn), invariant=(True, False, False)
        )
        if is_traced(bound):
            return bound
        with jax.enable_x64(True), jax.ensure_compile_time_eval():
            turned = drawn * -((-1) ** np.arange(drawn.shape[1])), np.roll(drawn, 1, axis=1)
            same = [math.isclose(bound.penalty(own), bound.penalty(drawn)) for own in turned]
        return changed(bound, invariant=(True, same[0], same[1]))

    def project(self, factor: Array, stiffness: Array, anchor: Array) -> Array:
        if self.cost is not None:
            return compiled(_of_penalty, self, factor, stiffness, anchor)
        return compiled(_projected, factor, stiffness, self.function, steps=self.takes_step)


def _projected(factor: Array, stiffness: Array, function: Function, steps: bool) -> Array:
    return function(*(factor, 0.5 / jnp.mean(stiffness))[: 1 + steps]).astype(factor.dtype)


def _of_penalty(own: Proximal, factor: Array, stiffness: Array, anchor: Array) -> Array:
    """As in `Sparse`, a push outwards stands for the division by the norms."""
    assert own.cost is not None
    norms, cost = column_norms(anchor)[None], own.cost
    along, step = anchor / norms, 0.5 / (jnp.mean(stiffness) * norms**2)
    outwards = jax.grad(lambda lengths: cost(along * lengths))(jnp.ones_like(norms))
    return (norms * own.function(factor / norms + step * outwards * along, step)).astype(
        factor.dtype
    )
