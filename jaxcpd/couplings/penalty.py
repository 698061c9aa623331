"""A user's term of the loss, across modes."""

from collections.abc import Callable
from typing import Any

from jaxcpd.data.function import Function, learnable
from jaxcpd.linalg.arrays import Array, Tree
from jaxcpd.linalg.node import Node, changed


class Penalty(Node):
    """Add any JAX function of the models to the loss.

    Args:
        function: From {name: `CP`} to a scalar. The models are at full size, with unit-norm columns
            and weights in the data's units.
        params: A pytree of initial values. If given, the call is `function(models, params)`, and
            the values are learned in the same fit and returned in `result.parameters`.
    """

    function: Function
    initial: Tree

    def __init__(self, function: Callable[..., Any], params: Tree = None) -> None:
        self.function = Function.of(function, "A penalty")
        self.initial = learnable(params)

    def bind(self, what: str, argument: Tree) -> "Penalty":
        """Check the function on abstract arguments."""
        arguments = (argument,) if self.initial is None else (argument, self.initial)
        return changed(self, function=self.function.checked(what, [()], *arguments))

    def __call__(self, argument: Tree, learned: Tree) -> Array:
        return self.function(argument) if learned is None else self.function(argument, learned)
