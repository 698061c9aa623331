"""A coupling's own proximal step, as a constraint on all of its parameters at once."""

from typing import Any, ClassVar

from jaxcpd.constraints.base import Constraint
from jaxcpd.constraints.placed import Placed
from jaxcpd.couplings.base import Coupling
from jaxcpd.couplings.block import Params
from jaxcpd.couplings.layout import Layout
from jaxcpd.linalg.arrays import Tree
from jaxcpd.linalg.node import static


class ProximalStep(Constraint):
    coupling: Coupling
    layout: Layout = static()

    hard: ClassVar[bool] = False

    @property
    def granularity(self) -> Any:  # type: ignore[override]
        return self.coupling.granularity


class OnAll(Placed):
    """So ADMM, the test of stationarity and implicit derivatives serve the coupling unchanged."""

    constraint: ProximalStep

    @classmethod
    def of(cls, coupling: Coupling, layout: Layout) -> list[Placed]:
        own = cls(ProximalStep(coupling, layout), "", None, tuple(layout.names))
        return [own] * (type(coupling).proximal is not Coupling.proximal)

    def binds(self, key: str) -> bool:
        return True

    def measure(self, method: str, params: Params) -> Tree:
        step = self.constraint
        return step.coupling.cost(step.layout, params) if method == "penalty" else ()

    def apply(self, method: str, params: Params, *others: Params) -> Params:
        step = self.constraint
        return (
            step.coupling.proximal(step.layout, params, *others) if method == "project" else params
        )
