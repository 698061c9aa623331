"""A user's own tie."""

from collections.abc import Callable
from typing import Any, ClassVar

import jax

from jaxcpd.couplings.base import Basis, Context, Coupling
from jaxcpd.couplings.block import Params
from jaxcpd.couplings.independent import Independent
from jaxcpd.couplings.layout import Layout
from jaxcpd.couplings.penalty import Penalty
from jaxcpd.linalg.arrays import Array, Tree, unit
from jaxcpd.linalg.node import changed
from jaxcpd.linalg.trees import apart, stacked


class Custom(Independent):
    """Each data set has its own factor, and a JAX function of them all is added to the loss.

    The loss counts squared errors in units of sigma^2, so a penalty of sum((a - b)^2) / s^2 says
    that entries differ by about s. Factors may differ in length. If they have labels, they are
    aligned first.

    Args:
        penalty: From {name: full-size factor with unit-norm columns} to a scalar.
        params: A pytree of initial values. If given, the call is `penalty(factors, params)`, and
            the values are learned in the same fit and returned in `result.parameters[mode]`.
    """

    function: Penalty

    linear: ClassVar[bool] = False
    rowwise: ClassVar[bool] = False

    def __init__(self, penalty: Callable[..., Any], params: Tree = None) -> None:
        self.function = Penalty(penalty, params)

    def bind(self, layout: Layout, context: Context) -> Coupling:
        factors = {
            member.name: jax.ShapeDtypeStruct(
                (member.length, len(member.components)), context.dtype
            )
            for member in layout.members
        }
        what = f"The custom penalty on mode {layout.mode!r}"
        return changed(self, function=self.function.bind(what, factors))

    def penalty(self, layout: Layout, params: Params, learned: Tree) -> Array:
        factors, units = self.factors(layout, params), dict[str, Array]()
        # Factors of one shape are scaled together, which keeps the program short.
        for shape in dict.fromkeys(factor.shape for factor in factors.values()):
            names = [name for name in factors if factors[name].shape == shape]
            stack = unit(stacked([factors[name] for name in names]))
            units.update(zip(names, apart(stack)))
        return self.function({name: units[name] for name in factors}, learned)

    def without_penalty(self) -> Coupling:
        return Independent() if type(self) is Custom else self

    def initial(self) -> Tree:
        return self.function.initial

    @property
    def odd(self) -> bool:
        return True

    def basis(self, layout: Layout) -> Basis:
        return "none"

    def columns(self, layout: Layout) -> dict[str, tuple[int, ...]]:
        return Coupling.columns(self, layout)

    def aligns(self, name: str) -> bool:
        return True

    def padded(self, layout: Layout, name: str, rows: int) -> Coupling | None:
        return self

    def stackable(self, layout: Layout) -> Coupling:
        """The penalty is always given the data sets one by one and unpadded, so it can go."""
        return changed(self, function=None)
