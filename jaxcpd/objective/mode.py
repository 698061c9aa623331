"""One mode of the model."""

import collections
import functools
from collections.abc import Callable, Mapping
from typing import cast

from jaxcpd.constraints.placed import Constraints
from jaxcpd.couplings.base import Coupling
from jaxcpd.couplings.block import Block, Factors, Params
from jaxcpd.couplings.columns import take
from jaxcpd.couplings.exact import Exact
from jaxcpd.couplings.layout import Layout
from jaxcpd.couplings.selection import Selection
from jaxcpd.linalg.arrays import Array, Scalar, Tree, phase, unit
from jaxcpd.linalg.node import Node, declares, static
from jaxcpd.linalg.solves import Quadratic
from jaxcpd.linalg.trees import inner
from jaxcpd.objective.admm import constrained_minimiser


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

    @functools.cached_property
    def name(self) -> str:
        return self.layout.mode

    @property
    def shared(self) -> bool:
        """Whether several data sets have factors that are built from common parameters."""
        return len(self.layout.members) > 1 and self.coupling.binds

    @functools.cached_property
    def closed_form(self) -> bool:
        """Whether its update is a formula, which runs on NumPy too. If not, it needs autodiff."""
        return declares(self.coupling, "closed_form") and self.constraints.closed_form

    @functools.cached_property
    def is_one_matrix(self) -> bool:
        """Whether every factor is the whole latent one, as in any private mode.

        Most modes are so, and a sweep on NumPy is a third faster for not asking their couplings.
        """
        in_order = {tuple(range(len(self.layout.members[0].components)))}
        return type(self.coupling) is Exact and set(self._columns.values()) == in_order

    def params(self, factors: Factors) -> Params:
        """Feasible parameters for factors, or for nearby ones."""
        scaled = {n: f if self.keeps_scale(n) else unit(f) for n, f in factors.items()}
        for name, factor in scaled.items() if self.constraints and not self.closed_form else ():
            if (expected := self.expected(name)) is not None:
                scaled[name] = factor * phase(
                    (factor.conj() * expected).sum(axis=-2, keepdims=True)
                )
        params = self.coupling.params(self.layout, scaled)
        return self.constraints.feasible(self.constraints.oriented(params))

    def factors(self, params: Params) -> Factors:
        if self.is_one_matrix:
            return dict.fromkeys(self.layout.names, params["latent"])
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
        """Parameters that lower the data sets' quadratics, plus the mode's cost and a penalty."""
        if self.closed_form and penalty is None:
            if self.is_one_matrix:
                pooled = functools.reduce(Quadratic.plus, quadratics.values())
                return {"latent": self.constraints.minimiser("latent", pooled, params["latent"])}
            equations = (
                cast(Selection, self.coupling).normal_equations(self.layout, quadratics).items()
            )
            return {key: self.constraints.minimiser(key, q, params[key]) for key, q in equations}
        if not self.constraints and penalty is None:
            return self.coupling.update(self.layout, params, quadratics)
        block = self.block(params, quadratics, penalty)
        if self.constraints.rough:
            return constrained_minimiser(block, self.constraints)
        return block.minimiser()

    def block(
        self,
        params: Params,
        quadratics: Mapping[str, Quadratic],
        penalty: Callable[[Params], Array] | None = None,
    ) -> Block:
        residuals = self.constraints.residuals
        return Block(self.coupling, self.layout, params, quadratics, residuals, penalty)

    def cost(self, params: Params) -> Scalar:
        """The terms of the loss that come from the coupling's residuals and the constraints."""
        if self.closed_form:
            return 0.0
        residuals = self.residuals(params)
        return inner(residuals, residuals) + self.constraints.penalty(params)

    @functools.cached_property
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
        free = all(constraint.scale == "free" for constraint in self.constraints.on(name))
        return self.coupling.linear and free and self._common.isdisjoint(self._columns[name])

    @functools.cached_property
    def _common(self) -> set[int]:
        """The columns that several data sets have."""
        counts = collections.Counter(k for own in self._columns.values() for k in own)
        return {k for k, count in counts.items() if count > 1}

    def dictated(self, name: str) -> Array | None:
        """A data set's factor, if a constraint fixes all of it."""
        for placed in self.constraints.placed:
            known = placed.constraint.known()
            whole = placed.columns is None and name in placed.names
            if known is not None and whole and self.coupling.rowwise:
                return take(known, self.columns()[name]) if placed.key == "latent" else known
        return None

    def expected(self, name: str) -> Array | None:
        """A data set's factor, or about it, if a constraint fixes that or the whole latent one."""
        source = next(filter(self.coupling.aligns, self.layout.names), None)
        if source is None or self.coupling.rowwise:
            return self.dictated(name)
        for placed in self.constraints.placed:
            known = placed.constraint.known()
            if known is not None and placed.columns is None and placed.key == "latent":
                return self.coupling.carry(take(known, self.columns()[name]), source, name, True)
        return None

    def keeps_scale(self, name: str) -> bool:
        return any(constraint.scale == "own" for constraint in self.constraints.on(name))

    def keeps_sign(self, name: str) -> bool:
        held = any(c.signed or c.scale == "own" for c in self.constraints.on(name))
        return held or not self.coupling.odd
