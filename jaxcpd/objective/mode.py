"""One mode of the model."""

import collections
import functools
from collections.abc import Callable, Mapping
from typing import cast

import numpy as np

from jaxcpd.constraints.nonnegative import NonNegative
from jaxcpd.constraints.placed import Constraints
from jaxcpd.couplings.base import Coupling, own
from jaxcpd.couplings.block import Block, Factors, Jacobian, Params
from jaxcpd.couplings.columns import take
from jaxcpd.couplings.exact import Exact
from jaxcpd.couplings.layout import Layout
from jaxcpd.couplings.selection import Selection
from jaxcpd.linalg.arrays import Array, Scalar, Tree, namespace, phase, unit
from jaxcpd.linalg.node import Node, changed, declares, host, static
from jaxcpd.linalg.solves import Quadratic
from jaxcpd.linalg.subspaces import lift, lower
from jaxcpd.linalg.trees import inner
from jaxcpd.objective.admm import constrained_minimiser
from jaxcpd.objective.proximal_newton import proximal_newton


class Mode(Node):
    """A coupling bound to its data sets.

    A data set with an entry in `bases` has its factor in coordinates of that basis. A mode that is
    `full` never has any: something needs its factors at full size. If the coupling has been
    restricted to the bases, the `original` one is kept on the host.
    """

    layout: Layout = static()
    coupling: Coupling
    full: bool = static()
    bases: dict[str, Array]
    constraints: Constraints
    latent_basis: Array | None = None
    original: Coupling | None = host(default=None)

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
        own = self.constraints
        simple = self._by_hals or (own.closed_form and not self.coupling.overrides("metric"))
        return declares(self.coupling, "closed_form") and simple

    @functools.cached_property
    def is_costless(self) -> bool:
        """Whether it is known to add nothing to the loss."""
        return self.closed_form and self.coupling.linear and self._by_hals

    @property
    def _by_hals(self) -> bool:
        own = self.constraints
        return own.boxed or (own.by_columns and self.coupling.linear and self.coupling.rowwise)

    @functools.cached_property
    def by_rows(self) -> bool:
        """Whether each row of a parameter has normal equations of its own."""
        return self.is_costless and self.coupling.rowwise

    @functools.cached_property
    def is_one_matrix(self) -> bool:
        """Whether every factor is the whole latent one, as in any private mode.

        Most modes are so, and a sweep on NumPy is a third faster for not asking their couplings.
        """
        in_order = {tuple(range(len(self.layout.members[0].components)))}
        return type(self.coupling) is Exact and set(self._columns.values()) == in_order

    @property
    def is_mapped(self) -> bool:
        """Whether its latent factor is compressed in a basis that is not that of the data sets."""
        return not self.full and self.coupling.basis(self.layout) == "latent"

    @property
    def is_restricted(self) -> bool:
        """Whether compression gives it another coupling, whose parameters are in coordinates."""
        return not self.full and self.coupling.basis(self.layout) in ("latent", "slices")

    def uncompressed(self) -> "Mode":
        coupling = self.coupling if self.original is None else self.original
        return changed(self, coupling=coupling, original=None, bases={}, latent_basis=None)

    def latent(self, params: Params) -> Array | None:
        """The common factor at full size, if there is one."""
        if (latent := self.coupling.latent(self.layout, params)) is None:
            return None
        basis = self.latent_basis if self.is_mapped else self.bases.get(self.layout.names[0])
        latent = np.asarray(lift(basis, latent))
        # After a JAX transformation, a restricted coupling no longer knows its full size.
        if self.constraints or (basis is not None and self.original is None):
            return latent
        return self.uncompressed().coupling.shortest(self.layout, latent)

    def lifted(self, params: Params) -> Params:
        """At full size. The mode must be `full` or restricted."""
        return {key: lift(self._bases_by_key.get(key), value) for key, value in params.items()}

    def lowered(self, params: Params) -> Params:
        return {key: lower(self._bases_by_key.get(key), value) for key, value in params.items()}

    @property
    def _bases_by_key(self) -> dict[str, Array | None]:
        return {own(name): b for name, b in self.bases.items()} | {"latent": self.latent_basis}

    def params(self, factors: Factors) -> Params:
        """Feasible parameters for factors, or for nearby ones."""
        scaled = {n: f if self.keeps_scale(n) else unit(f) for n, f in factors.items()}
        for name, factor in scaled.items() if self.constraints and not self.by_rows else ():
            if (expected := self.expected(name)) is not None:
                overlaps = (factor.conj() * expected).sum(axis=-2, keepdims=True)
                scaled[name] = factor * phase(namespace(overlaps).nan_to_num(overlaps))
        params = self.coupling.params(self.layout, scaled)
        alone = all(
            type(f) is np.ndarray and f.ndim == 2 for f in (*scaled.values(), *params.values())
        )
        if alone and any(
            p.columns is None and isinstance(p.constraint, NonNegative)
            for p in self.constraints.placed
        ):
            params = self.coupling.nonnegative(self.layout, params, scaled)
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
        if self.by_rows and penalty is None:
            if self.is_one_matrix:
                pooled = functools.reduce(Quadratic.plus, quadratics.values())
                return {"latent": self.constraints.minimiser("latent", pooled, params["latent"])}
            each = cast(Selection, self.coupling).normal_equations(self.layout, quadratics)
            return {key: self.constraints.minimiser(key, q, params[key]) for key, q in each.items()}
        if not self.constraints and penalty is None:
            return self.coupling.update(self.layout, params, quadratics)
        block = self.block(params, quadratics, penalty)
        if penalty is None and self.constraints.separable:
            metric = self.coupling.metric(self.layout, params, block.grams)
            if metric is not None:
                return proximal_newton(block, self.constraints, metric)
        if self.constraints.rough:
            return constrained_minimiser(block, self.constraints)
        return block.minimiser()

    def block(
        self,
        params: Params,
        quadratics: Mapping[str, Quadratic],
        penalty: Callable[[Params], Array] | None = None,
    ) -> Block:
        boxed = self.closed_form and self._by_hals
        residuals = None if boxed else self.constraints.residuals
        known = self.closed_form and not boxed and hasattr(self.coupling, "jacobian")
        jacobian = self.jacobian(params) if known else None
        return Block(self.coupling, self.layout, params, quadratics, residuals, penalty, jacobian)

    def jacobian(self, params: Params) -> Jacobian:
        """That of the `factors` and `residuals`, for a mode in closed form."""
        push, pull = cast(Selection, self.coupling).jacobian(self.layout, params)
        push_more, pull_more = self.constraints.jacobian(params)

        def both(change: Params) -> Tree:
            factors, residuals = push(change)
            return factors, (residuals, push_more(change))

        def back(images: Tree) -> Params:
            factors, (residuals, more) = images
            found, more = pull((factors, residuals)), pull_more(more)
            return {key: found[key] + more[key] for key in found} if self.constraints else found

        return both, back

    def cost(self, params: Params, batch: int = 0) -> Scalar:
        """The terms of the loss that come from the coupling's residuals and the constraints."""
        if self.is_costless:
            return 0.0
        residuals = self.residuals(params)
        return inner(residuals, residuals, batch) + self.constraints.penalty(params, batch)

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
        counts = collections.Counter(k for columns in self._columns.values() for k in columns)
        return {k for k, count in counts.items() if count > 1}

    def dictated(self, name: str) -> Array | None:
        """A data set's factor, if a constraint fixes it, with NaN for entries that are free."""
        for placed in self.constraints.placed:
            known = placed.constraint.known()
            whole = placed.columns is None and name in placed.names
            if known is not None and whole and self.coupling.rowwise:
                return take(known, self.columns()[name]) if placed.key == "latent" else known
        return None

    def expected(self, name: str) -> Array | None:
        """A data set's factor, or about it, if a constraint fixes that or the latent one.

        A column that has any free entry is NaN.
        """
        known = self._expected(name)
        return None if known is None else known + 0 * known.sum(axis=0)

    def _expected(self, name: str) -> Array | None:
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
