"""All the constraints of one mode, each placed on a parameter of its coupling."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxcpd.constraints.base import Constraint
from jaxcpd.couplings.block import Jacobian, Params
from jaxcpd.couplings.columns import spread
from jaxcpd.linalg.arrays import Array, Scalar, Tree, add_up, namespace
from jaxcpd.linalg.node import Node, declares, static
from jaxcpd.linalg.solves import Quadratic


class Placed(Node):
    """A constraint on columns (`None` for all) of one parameter, and whose factors it shapes."""

    constraint: Constraint
    key: str = static()
    columns: tuple[int, ...] | None = static()
    names: tuple[str, ...] = static()

    def each(self, function: Callable[..., Tree], *arrays: Array) -> Tree:
        """`function(placed, *arrays)`, for each data set if this stands for several."""
        return function(self, *arrays)

    def binds(self, key: str) -> bool:
        return self.key == key and not self.constraint.smooth

    def measure(self, method: str, params: Params) -> Tree:
        """What a method of the constraint gives for this part of the parameters."""
        return self.each(
            lambda placed, matrix: placed.call(method, matrix),
            params[self.key],
        )

    def apply(self, method: str, params: Params, *others: Params) -> Params:
        """The parameters with a method applied to this part of them, and of the others."""

        def applied(placed: Placed, matrix: Array, *rest: Array) -> Array:
            part = placed.call(method, matrix, *rest)
            if self.columns is None:
                return part
            sources = np.arange(matrix.shape[-1])
            sources[list(self.columns)] = matrix.shape[-1] + np.arange(len(self.columns))
            return namespace(matrix, part).concatenate([matrix, part], axis=-1)[..., sources]

        return params | {self.key: self.each(applied, *(p[self.key] for p in (params, *others)))}

    def call(self, method: str, *matrices: Array) -> Tree:
        """Users' constraints are promised JAX arrays. Ours take NumPy's, which compile nothing."""
        ours = type(self.constraint).__module__.startswith("jaxcpd.")
        parts = map(self.part, matrices)
        return getattr(self.constraint, method)(*(parts if ours else map(jnp.asarray, parts)))

    def part(self, matrix: Array) -> Array:
        whole = self.columns is None or np.shape(matrix)[-1:] in ((), (1,))
        return matrix if whole else matrix[..., np.array(self.columns)]


class Constraints(Node):
    placed: tuple[Placed, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.placed)

    def on(self, name: str) -> list[Constraint]:
        """Those that shape one data set's factor."""
        return [p.constraint for p in self.placed if name in p.names]

    @property
    def rough(self) -> list[Constraint]:
        """Those that need projecting onto."""
        return [p.constraint for p in self.placed if not p.constraint.smooth]

    @property
    def separable(self) -> bool:
        """Whether the projection treats every entry by itself."""
        return all(constraint.granularity == "entry" for constraint in self.rough)

    @property
    def entrywise(self) -> bool:
        """Whether every entry is by itself in the curvature's diagonal too."""
        return self.separable and len(self.rough) == len(self.placed)

    @property
    def even_axes(self) -> tuple[int, ...]:
        """The axes along which a stiffness must be constant, if not `entrywise`."""
        return (-2, -1) if any(c.granularity == "matrix" for c in self.rough) else (-2,)

    @property
    def closed_form(self) -> bool:
        return all(declares(placed.constraint, "closed_form") for placed in self.placed)

    @functools.cached_property
    def boxed(self) -> bool:
        """Whether they only bound or hold entries, so that HALS serves."""
        return self.closed_form and all(placed.constraint.clips for placed in self.placed)

    @functools.cached_property
    def by_columns(self) -> bool:
        """Whether HALS serves with their projections, which take all columns alike."""
        return all(declares(p.constraint, "by_columns") and p.columns is None for p in self.placed)

    def minimiser(self, key: str, quadratic: Quadratic, factor: Array) -> Array:
        """The update of one parameter, under constraints that are `boxed` or `by_columns`."""
        if not self.placed or not self.binds(key):
            return quadratic.minimiser(factor)
        if not self.boxed:
            own = Constraints(tuple(p for p in self.placed if p.key == key))
            return quadratic.projected_minimiser(factor, lambda x: own.feasible({key: x})[key])
        width = factor.shape[-1]
        free, lower, entries = np.ones(width, bool), np.full(width, -np.inf), []
        for placed in (p for p in self.placed if p.key == key):
            columns, known = list(placed.columns or range(width)), placed.constraint.known()
            if known is None:
                lower[columns] = 0
            elif placed.constraint.dictates:
                free[columns] = False
            else:
                entries.append(spread(1.0 * ~namespace(known).isnan(known), columns, width))
        if not free.any():
            return factor
        if entries:
            quadratic = quadratic.holding(factor, held := add_up(entries) > 0)
        if np.isfinite(lower[free]).any():
            new = quadratic.bounded_minimiser(factor, lower[None], None if free.all() else free)
        else:
            new = quadratic.minimiser(factor, free)
        return namespace(new, held).where(held, factor, new) if entries else new

    def binds(self, key: str) -> bool:
        return any(placed.binds(key) for placed in self.placed)

    def project(self, params: Params, stiffness: Params, anchor: Params) -> Params:
        for placed in self.placed:
            params = placed.apply("project", params, stiffness, anchor)
        return params

    def feasible(self, params: Params) -> Params:
        """The nearest parameters at which the hard constraints hold."""
        stiffness, anchor = dict.fromkeys(params, np.ones((), np.float32)), params
        for placed in (p for p in self.placed if p.constraint.hard):
            params = placed.apply("project", params, stiffness, anchor)
        return params

    def oriented(self, params: Params) -> Params:
        for placed in self.placed:
            params = placed.apply("orient", params)
        return params

    def penalty(self, params: Params, batch: int = 0) -> Scalar:
        costs = (p.measure("penalty", params) for p in self.placed)
        return sum(cost if batch else namespace(cost).sum(cost) for cost in costs)

    def stiffness(self, params: Params) -> Scalar:
        """A diagonal bound on the curvature of their costs, for the only parameter."""
        total: Scalar = 0.0
        for placed in (p for p in self.placed if not p.constraint.hard):
            own, width = placed.measure("stiffness", params), params[placed.key].shape[-1]
            total += spread(own, placed.columns or range(width), width)
        return total

    def residuals(self, params: Params) -> Tree:
        return [p.measure("residuals", params) for p in self.placed]

    def jacobian(self, params: Params) -> Jacobian:
        """That of the `residuals`, for constraints in closed form."""
        pairs = [p.constraint.jacobian(p.part(params[p.key])) for p in self.placed]

        def push(change: Params) -> Tree:
            return [own(p.part(change[p.key])) for p, (own, _) in zip(self.placed, pairs)]

        def pull(images: Tree) -> Params:
            found: dict[str, Any] = dict.fromkeys(params, 0.0)
            for placed, (_, own), image in zip(self.placed, pairs, images):
                part, width = own(image), params[placed.key].shape[-1]
                if not isinstance(part, float):
                    found[placed.key] += spread(part, placed.columns or range(width), width)
            return found

        return push, pull
