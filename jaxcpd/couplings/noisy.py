"""Factors that lie near a common one (Cohen et al. 2016, Eq. 6 and 15)."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, cast

import numpy as np

from jaxcpd.couplings.base import Basis, Context, Coupling, LinearCoupling, Target, own, stackable
from jaxcpd.couplings.block import Factors, Jacobian, Params
from jaxcpd.couplings.exact import Exact
from jaxcpd.couplings.layout import Layout
from jaxcpd.data.checks import known, listed, positive
from jaxcpd.linalg.arrays import Array, Scalar, Tree, across, column_norms, is_traced, phase, unit
from jaxcpd.linalg.node import changed, static
from jaxcpd.linalg.products import times_gram
from jaxcpd.linalg.solves import invert


class Noisy(Coupling):
    """Each unit-norm column of C_n lies about `sigma` from the latent C's; 0.05 is 5%.

    The penalty is length x sum over n of |C_n - C|^2 / sigma_n^2, with unit-norm columns in both,
    so that no rescaling can dodge it.

    Args:
        sigma: One number, or a mapping with one for each data set. 0, if not traced, pins a
            data set to C.
    """

    sigma: Any
    pinned: tuple[str, ...] | bool = static()
    centre: LinearCoupling

    closed_form: ClassVar[bool] = True
    smooth: ClassVar[bool] = True
    """With no kink anywhere, a short enough step along the default update always descends."""

    def __init__(self, sigma: float | Mapping[str, float]) -> None:
        def checked(value: Any) -> Any:
            return positive(value, "The sigma of a coupling", or_zero=True)

        def zero(value: Any) -> bool:
            return not is_traced(value) and value == 0

        if isinstance(sigma, Mapping):
            self.sigma = {name: checked(value) for name, value in sigma.items()}
            self.pinned = tuple(name for name, value in self.sigma.items() if zero(value))
        else:
            self.sigma = checked(sigma)
            self.pinned = zero(self.sigma)
        self.centre = Exact()

    def bind(self, layout: Layout, context: Context) -> Coupling:
        names, what = layout.names, f"The sigma of the coupling of mode {layout.mode!r}"
        sigma = self.sigma if isinstance(self.sigma, dict) else dict.fromkeys(names, self.sigma)
        known(sigma, names, what, "data set with that mode")
        if absent := [name for name in names if name not in sigma]:
            raise ValueError(f"{what} gives nothing for {listed(absent)}. Use 0 to pin a data set.")
        pinned = self.pinned if isinstance(self.pinned, tuple) else tuple(names) * self.pinned
        return changed(self, sigma=sigma, pinned=pinned, centre=self.centre.bind(layout, context))

    def params(self, layout: Layout, factors: Factors) -> Params:
        """The latent factor is a pinned one, or else the mean that the penalty prefers."""
        order = sorted(layout.names, key=lambda name: name in self._loose(layout))
        params = self.centre.params(layout, {name: factors[name] for name in order})
        for _ in range(2):
            centres = self.centre.factors(layout, params)
            turned = {
                name: factors[name] * phase(_overlaps(factors[name], centres[name]))
                for name in self._loose(layout)
            }
            if self.pinned or not isinstance(self.centre, Exact):
                break
            weighted = {name: factor / self.sigma[name] ** 2 for name, factor in turned.items()}
            total = self.centre.adjoint(layout, weighted)["latent"]
            params = {"latent": unit(total / abs(total).max(axis=(-2, -1), keepdims=True))}
        return params | {own(name): factor for name, factor in turned.items()}

    def factors(self, layout: Layout, params: Params) -> Factors:
        """A loose factor takes its centre's column lengths, which keeps tied weights meaningful."""
        centres = self._centres(layout, params)
        loose = {n: unit(params[own(n)]) * _lengths(centres[n]) for n in self._loose(layout)}
        return dict(centres) | loose

    def scale(self, latent: Array) -> Array:
        return np.ones(latent.shape[1])

    def residuals(self, layout: Layout, params: Params) -> Tree:
        centres = self._centres(layout, params)
        return {
            name: self._stiffness(layout, name) ** 0.5
            * (unit(params[own(name)]) - unit(centres[name]))
            for name in self._loose(layout)
        }

    def jacobian(self, layout: Layout, params: Params) -> Jacobian:
        """A unit-norm column turns by the part of a change that lies across it, over its length."""
        loose, centres = self._loose(layout), self._centres(layout, params)
        units = {key: unit(matrix) for key, matrix in params.items()}
        sizes = {key: _lengths(matrix) for key, matrix in params.items()}
        lengths = {name: _lengths(centres[name]) for name in loose}
        aims = {name: centres[name] / lengths[name] for name in loose}
        roots = {name: self._stiffness(layout, name) ** 0.5 for name in loose}

        def turns(matrices: Params) -> Params:
            return {key: across(units[key], own) / sizes[key] for key, own in matrices.items()}

        def push(change: Params) -> tuple[Factors, Tree]:
            turned, residuals = turns(change), {}
            factors = dict(self.centre.factors(layout, {"latent": turned["latent"]}))
            for name in loose:
                move, turn = factors[name], turned[own(name)]
                residuals[name] = roots[name] * (turn - across(aims[name], move) / lengths[name])
                longer = _overlaps(aims[name], move).real
                factors[name] = turn * lengths[name] + units[own(name)] * longer
            return factors, residuals

        def pull(images: tuple[Factors, Tree]) -> Params:
            of_centres, found = dict(images[0]), {}
            for name in loose:
                image, strain = images[0][name], roots[name] * images[1][name]
                found[own(name)] = image * lengths[name] + strain
                longer = _overlaps(units[own(name)], image).real
                of_centres[name] = aims[name] * longer - across(aims[name], strain) / lengths[name]
            return turns(found | self.centre.adjoint(layout, of_centres))

        return push, pull

    @property
    def odd(self) -> bool:
        return True

    @property
    def shares_rows(self) -> bool:
        return self.centre.shares_rows

    def slack(self, layout: Layout, name: str) -> Scalar:
        return self.sigma[name] ** 2 / layout.member(name).length

    def basis(self, layout: Layout) -> Basis:
        return "union" if (kind := self.centre.basis(layout)) == "common" else kind

    def images(self, latent: Array | None) -> dict[str, Array]:
        return cast(Any, self.centre).images(latent)

    def preimages(self, *arguments: Any) -> list[Array]:
        return cast(Any, self.centre).preimages(*arguments)

    def restricted(self, *arguments: Any) -> Coupling:
        return changed(self, centre=cast(Any, self.centre).restricted(*arguments))

    def aligns(self, name: str) -> bool:
        return self.centre.aligns(name)

    def carry(
        self, columns: np.ndarray, source: str, target: str, rough: bool
    ) -> np.ndarray | None:
        return self.centre.carry(columns, source, target, rough)

    def unseen(self, layout: Layout, seen: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return self.centre.unseen(layout, seen)

    def undetermined(self, layout: Layout, seen: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return self.centre.undetermined(layout, seen)

    def notes(self, layout: Layout) -> list[str]:
        return self.centre.notes(layout)

    def targets(self, layout: Layout, name: str | None, spreads: bool) -> list[Target]:
        loose = self._loose(layout)
        owns = [
            Target(own(n), None, (n,)) for n in loose if n == name or (name is None and spreads)
        ]
        return owns if name in loose else self.centre.targets(layout, name, spreads) + owns

    def describe(self) -> str:
        values = {name: f"{float(value):g}" for name, value in self.sigma.items()}
        each = ", ".join(f"{name}: {value}" for name, value in values.items())
        sigma = values.popitem()[1] if len(set(values.values())) == 1 else f"{{{each}}}"
        return f"Noisy({sigma})" if self.centre.averages else f"Linear(sigma={sigma})"

    def inverse(self, layout: Layout, params: Params, grams: Factors) -> Callable[[Params], Params]:
        """Eliminate the loose factors, solve for the latent one, and substitute back."""
        loose, units = self._loose(layout), {key: unit(matrix) for key, matrix in params.items()}
        sizes, latent = {key: _lengths(m) for key, m in params.items()}, {"latent": units["latent"]}
        centres = self.centre.factors(layout, latent)
        lengths = {name: _lengths(centres[name]) for name in loose}
        ties = {name: self._stiffness(layout, name) for name in loose}
        gives, felt = {}, dict(grams)
        for name in loose:
            outer = lengths[name].mT * lengths[name]
            outer = outer if grams[name].ndim == outer.ndim else outer[..., None, :, :]
            scaled = grams[name] * outer
            gives[name] = invert(scaled + ties[name] * np.eye(outer.shape[-1], dtype=outer.dtype))
            felt[name] = ties[name] * scaled @ gives[name] / outer
        of_latent = self.centre.inverse(layout, latent, felt)

        def turns(matrices: Params) -> Params:
            return {key: across(units[key], own) * sizes[key] for key, own in matrices.items()}

        def apply(descent: Params) -> Params:
            descent = turns(descent)
            alone = {name: times_gram(descent[own(name)], gives[name]) for name in loose}
            passed = {name: ties[name] * alone[name] / lengths[name] for name in loose}
            pulled = self.centre.adjoint(layout, passed)["latent"] if loose else 0
            step = of_latent({"latent": descent["latent"] + pulled})
            moves = self.centre.factors(layout, step)
            for name in loose:
                dragged = times_gram(ties[name] * moves[name] / lengths[name], gives[name])
                step[own(name)] = alone[name] + dragged
            return turns(step)

        return apply

    def stackable(self, layout: Layout) -> Coupling | None:
        """Only loose data sets keep a sigma, which tells them from pinned ones."""
        sigma = {name: self.sigma[name] for name in self._loose(layout)}
        centre = stackable(self.centre, layout)
        return None if centre is None else changed(self, sigma=sigma, centre=centre)

    def _loose(self, layout: Layout) -> list[str]:
        return [name for name in layout.names if name not in self.pinned]  # type: ignore[operator]

    def _centres(self, layout: Layout, params: Params) -> Factors:
        return self.centre.factors(layout, {"latent": unit(params["latent"])})

    def _stiffness(self, layout: Layout, name: str) -> Array:
        return layout.member(name).length / self.sigma[name] ** 2


def _lengths(matrix: Array) -> Array:
    return column_norms(matrix)[..., None, :]


def _overlaps(first: Array, second: Array) -> Array:
    return (first.conj() * second).sum(axis=-2, keepdims=True)
