"""The parts of an objective, each standing for several data sets under the first one's name.

Whatever belongs to those data sets has a leading axis: leaves, parameters, weights and factors.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax.tree_util import DictKey

from jaxcpd.constraints.placed import Constraints, Placed
from jaxcpd.couplings.base import Coupling, own
from jaxcpd.couplings.block import Factors, Params
from jaxcpd.couplings.layout import Layout, axis_of
from jaxcpd.linalg.arrays import Array, Scalar, Tree
from jaxcpd.linalg.cp import CP
from jaxcpd.linalg.node import changed, declares, recast, static
from jaxcpd.linalg.products import Memo
from jaxcpd.linalg.solves import Quadratic
from jaxcpd.objective.mode import Mode
from jaxcpd.objective.term import Term, Update


class StackedTerm(Term):
    @property
    def precision(self) -> Scalar:
        return jnp.sum(super().precision)

    @property
    def closed_form(self) -> bool:
        return False

    def each(self, function: Callable[..., Tree], *arguments: Tree) -> Tree:
        return jax.vmap(function)(recast(self, Term), *arguments)

    def offer(self, model: CP, mode: str, update: Update, memo: Memo) -> Quadratic:
        return self.each(lambda term, own: term.offer(own, mode, update, Memo()), model)

    def total(self, array: Array) -> Array:
        return array.sum(axis=0)

    def curvature(self, model: CP) -> Callable[[CP], CP]:
        def bend(term: Term, at: CP, change: CP) -> CP:
            return term.curvature(at)(change)

        return _prepared(functools.partial(self.each, bend, model), model)


class StackedPlaced(Placed):
    def each(self, function: Callable[..., Tree], *arrays: Array) -> Tree:
        axes = [0 if array.ndim else None for array in arrays]
        return jax.vmap(function, (0, *axes))(recast(self, Placed), *arrays)


class StackedCoupling(Coupling):
    """What solvers ask of a coupling. In a `private` mode nothing is common to the data sets."""

    inner: Coupling
    name: str = static()
    count: int = static()
    private: bool = static()

    @property
    def linear(self) -> bool:  # type: ignore[override]
        return self.inner.linear

    @property
    def rowwise(self) -> bool:  # type: ignore[override]
        return self.inner.rowwise

    @property
    def averages(self) -> bool:  # type: ignore[override]
        return self.inner.averages

    @property
    def closed_form(self) -> bool:  # type: ignore[override]
        return declares(self.inner, "closed_form")

    @property
    def smooth(self) -> bool:
        return declares(self.inner, "smooth")

    def overrides(self, method: str) -> bool:
        return self.inner.overrides(method)

    def stages(self, layout: Layout) -> list[list[str] | None]:
        return self.inner.stages(layout)

    def columns(self, layout: Layout) -> dict[str, tuple[int, ...]]:
        """The others in the stack have these columns too, so that none has a free scale."""
        columns = self.inner.columns(layout)
        apart = self.private or not self.inner.binds
        return columns if apart else columns | {axis_of(self.name): columns[self.name]}

    def params(self, layout: Layout, factors: Factors) -> Params:
        raise TypeError("Parameters are made for the data sets one by one, and then stacked.")

    def factors(self, layout: Layout, params: Params) -> Factors:
        return self._each(lambda c, _, p: c.factors(layout, p), self.name, {}, params)

    def residuals(self, layout: Layout, params: Params) -> Tree:
        return self._each(lambda c, _, p: c.residuals(layout, p), self.name, {}, params)

    def inverse(self, layout: Layout, params: Params, grams: Factors) -> Callable[[Params], Params]:
        def apply(coupling: Coupling, grams: Factors, params: Params, descent: Params) -> Params:
            return coupling.inverse(layout, params, grams)(descent)

        return _prepared(
            functools.partial(self._each, apply, own(self.name), grams, params), params
        )

    def update(self, layout: Layout, params: Params, quadratics: Mapping[str, Quadratic]) -> Params:
        """A closed form runs for each data set. The general solver needs to see them all."""
        if not self.rowwise:
            return super().update(layout, params, quadratics)
        return self._each(
            lambda c, q, p: c.update(layout, p, q), own(self.name), quadratics, params
        )

    def normal_equations(
        self, layout: Layout, quadratics: Mapping[str, Quadratic]
    ) -> dict[str, Quadratic]:
        return self._each(lambda c, q: c.normal_equations(layout, q), own(self.name), quadratics)

    def _each(
        self, function: Callable[..., Mapping], key: str, named: Mapping, *params: Params
    ) -> dict[str, Any]:
        """`function(coupling, named, *params)` for each data set, whose own result is at `key`."""

        def axes(tree: Mapping, key: str) -> dict[str, int | None]:
            return {k: 0 if self.private or k == key else None for k in tree}

        def parted(*arguments: Tree) -> tuple[dict, dict]:
            result = function(*arguments)
            stacked = {k: result[k] for k, axis in axes(result, key).items() if axis == 0}
            return {k: result[k] for k in result if k not in stacked}, stacked

        leaves = jax.tree.map_with_path(
            lambda path, _: 0 if self.private or DictKey(self.name) in path else None, self.inner
        )
        common, stacked = jax.vmap(
            parted,
            (leaves, axes(named, self.name), *(axes(p, own(self.name)) for p in params)),
            (None, 0),
            axis_name=axis_of(self.name),
            axis_size=self.count,
        )(self.inner, dict(named), *params)
        return common | stacked


class PrivateModes(Mode):
    """One mode of each data set. Unless a penalty joins them, each is solved by itself."""

    coupling: StackedCoupling

    def update(
        self,
        params: Params,
        quadratics: Mapping[str, Quadratic],
        penalty: Callable[[Params], Array] | None = None,
    ) -> Params:
        if penalty is not None:
            return super().update(params, quadratics, penalty)
        placed = tuple(recast(p, Placed) for p in self.constraints.placed)
        each = changed(self, coupling=self.coupling.inner, constraints=Constraints(placed))
        return jax.vmap(Mode.update)(recast(each, Mode), params, quadratics)


def _prepared(linear: Callable[[Tree], Tree], like: Tree) -> Callable[[Tree], Tree]:
    """The same linear function, with all work that is free of its argument done now, once."""
    return jax.linearize(linear, like)[1]
