"""The general solver for one mode's parameters. It suits any form, coupling and constraint."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol, TypeAlias

import jax

from jaxcpd import defaults
from jaxcpd.couplings.layout import Layout
from jaxcpd.linalg.arrays import Array, Tree
from jaxcpd.linalg.node import declares
from jaxcpd.linalg.products import times_gram
from jaxcpd.linalg.solves import Quadratic, conjugate_gradients
from jaxcpd.linalg.trees import linearise, moved, scaled, value_and_gradient

Params: TypeAlias = dict[str, Array]
"""A coupling's parameters, under keys of its own choice."""

Factors: TypeAlias = Mapping[str, Array]
"""A matrix for each data set of a mode, by name."""

Jacobian: TypeAlias = tuple[Callable[[Params], Tree], Callable[[Tree], Params]]
"""From a change in the parameters to that in some arrays, and the adjoint. A coupling's arrays are
(factors, residuals)."""


class Parametrisation(Protocol):
    """The part of a coupling that the general solver needs."""

    @property
    def rowwise(self) -> bool: ...

    def factors(self, layout: Layout, params: Params) -> Factors: ...

    def residuals(self, layout: Layout, params: Params) -> Tree: ...

    def inverse(
        self, layout: Layout, params: Params, grams: Factors
    ) -> Callable[[Params], Params]: ...


class Block:
    """The loss near one mode's parameters, as <change, curvature(change) - 2 descent>.

    `residuals` gives further arrays whose squares count, and `penalty` any further smooth term.
    Given their `jacobian`, or without them, a coupling in closed form needs no autodiff, and may
    have batch axes.
    """

    def __init__(
        self,
        coupling: Parametrisation,
        layout: Layout,
        params: Params,
        quadratics: Mapping[str, Quadratic],
        residuals: Callable[[Params], Tree] | None = None,
        penalty: Callable[[Params], Array] | None = None,
        jacobian: Jacobian | None = None,
    ) -> None:
        def outputs(params: Params) -> tuple[Factors, Tree]:
            squares = coupling.residuals(layout, params)
            squares = squares if residuals is None else (squares, residuals(params))
            return dict(coupling.factors(layout, params)), squares

        self.coupling, self.layout, self.params = coupling, layout, params
        self.grams = {name: quadratic.gram for name, quadratic in quadratics.items()}
        self.batch = 0
        if (
            residuals is None
            and declares(coupling, "closed_form")
            and hasattr(coupling, "jacobian")
        ):
            jacobian = coupling.jacobian(layout, params)
        if jacobian is not None:
            (factors, squares), (self._push, self._pull) = outputs(params), jacobian
            self.batch = min(p.ndim for p in params.values()) - 2
        else:
            (factors, squares), self._push, self._pull = linearise(outputs, params)
        pulls = {name: quadratics[name].descent(factor) for name, factor in factors.items()}
        self.descent = self._pull((pulls, scaled(-1, squares)))
        self._hessian = None
        if penalty is not None:
            slope, self._hessian = jax.linearize(
                lambda p: value_and_gradient(penalty, p)[1], params
            )
            self.descent = moved(self.descent, -0.5, slope)

    def curvature(self, change: Params, grams: Factors | None = None) -> Params:
        grams = grams or self.grams
        factors, squares = self._push(change)
        bent = self._pull(({n: times_gram(f, grams[n]) for n, f in factors.items()}, squares))
        return bent if self._hessian is None else moved(bent, 0.5, self._hessian(change))

    def inverse(self, grams: Factors | None = None) -> Callable[[Params], Params]:
        return self.coupling.inverse(self.layout, self.params, grams or self.grams)

    def minimiser(
        self, keys: Sequence[str] | None = None, effort: tuple[float, int] = defaults.BLOCK_INNER
    ) -> Params:
        """The best parameters, by conjugate gradients. Given `keys`, only those may change."""
        inverse = self.inverse()

        def precondition(descent: Params) -> Params:
            return {
                k: v if keys is None or k in keys else 0 * v for k, v in inverse(descent).items()
            }

        step = conjugate_gradients(self.curvature, self.descent, precondition, *effort, self.batch)
        return moved(self.params, 1, step)
