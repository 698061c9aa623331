"""One mode of the model."""

import functools
from collections.abc import Callable, Mapping

from jaxcpd.algebra.arrays import Array, Tree, unit
from jaxcpd.algebra.node import Node, static
from jaxcpd.algebra.solves import Quadratic
from jaxcpd.data import sites
from jaxcpd.model.admm import constrained_minimiser
from jaxcpd.model.block import Block
from jaxcpd.model.constraints.placed import Constraints
from jaxcpd.model.couplings.base import Coupling, Factors, Params
from jaxcpd.model.couplings.columns import take
from jaxcpd.model.layout import Layout


class Mode(Node):
    """A coupling bound to its data sets.

    A data set with an entry in `bases` has its factor in coordinates of that basis. A mode that is
    `full` never has any: something needs its factors at full size.
    """

    layout: Layout = static()
    coupling: Coupling
    full: bool = static()
    bases: dict[str, Array]
    constraints: Constraints

    @property
    def name(self) -> str:
        return self.layout.mode

    @property
    def shared(self) -> bool:
        """Whether several data sets have factors that are built from common parameters."""
        return len(self.layout.members) > 1 and self.coupling.binds

    @property
    def exchanged(self) -> bool:
        """Whether it is shared between processes. If not, nothing of it leaves its own."""
        return self.shared and sites.crossed(self.layout.names)

    def params(self, factors: Factors) -> Params:
        """Feasible parameters for factors, or for nearby ones."""
        scaled = {n: f if self.keeps_scale(n) else unit(f) for n, f in factors.items()}
        params = self.coupling.params(self.layout, scaled)
        return self.constraints.feasible(self.constraints.oriented(params))

    def factors(self, params: Params) -> Factors:
        return self.coupling.factors(self.layout, params)

    def residuals(self, params: Params) -> Tree:
        return self.coupling.residuals(self.layout, params), self.constraints.residuals(params)

    def inverse(self, params: Params, grams: Factors) -> Callable[[Params], Params]:
        return self.coupling.inverse(self.layout, params, grams)

    def update(
        self,
        params: Params,
        quadratics: Mapping[str, Quadratic],
        penalty: Callable[[Params], Array] | None = None,
    ) -> Params:
        """The coupling's own update if nothing else acts on the mode; else the general one."""
        if not self.constraints and penalty is None:
            return self.coupling.update(self.layout, params, quadratics)
        block = Block(
            self.coupling, self.layout, params, quadratics, self.constraints.residuals, penalty
        )
        if self.constraints.rough:
            return constrained_minimiser(block, self.constraints)
        return block.minimiser()

    @property
    def descends(self) -> bool:
        """Whether `update` is sure to lower the quadratics that it is given."""
        return self.coupling.linear and all(p.constraint.hard for p in self.constraints.placed)

    def columns(self) -> dict[str, tuple[int, ...]]:
        return self._columns

    @functools.cached_property
    def _columns(self) -> dict[str, tuple[int, ...]]:
        return self.coupling.columns(self.layout)

    def is_free(self, name: str) -> bool:
        """Whether a data set's columns can take any length at no cost."""
        columns = self.columns()
        shared = any(set(columns[name]) & set(own) for n, own in columns.items() if n != name)
        free = all(constraint.scale == "free" for constraint in self.constraints.on(name))
        return self.coupling.linear and free and not shared

    def dictated(self, name: str) -> Array | None:
        """A data set's factor, if a constraint fixes all of it."""
        for placed in self.constraints.placed:
            known = placed.constraint.known()
            whole = known is not None and placed.columns is None and name in placed.names
            if whole and self.coupling.rowwise:
                return take(known, self.columns()[name]) if placed.key == "latent" else known
        return None

    def keeps_scale(self, name: str) -> bool:
        return any(constraint.scale == "own" for constraint in self.constraints.on(name))

    def keeps_sign(self, name: str) -> bool:
        held = any(c.signed or c.scale == "own" for c in self.constraints.on(name))
        return held or not self.coupling.odd
