"""The factors of PARAFAC2's slices (Kiers, ten Berge and Bro 1999)."""

from collections.abc import Callable, Mapping
from typing import ClassVar

import numpy as np

from jaxcpd import defaults
from jaxcpd.couplings.base import Basis, Coupling, own
from jaxcpd.couplings.block import Factors, Jacobian, Params
from jaxcpd.couplings.layout import Layout, Member
from jaxcpd.linalg.arrays import Array, namespace
from jaxcpd.linalg.node import static
from jaxcpd.linalg.procrustes import gram_schmidt, polar
from jaxcpd.linalg.products import as_slices, as_stack, times_gram
from jaxcpd.linalg.solves import Quadratic, diagonal, invert

ALONE = Layout("", (Member("", 0, ()),))
"""For the coupling's use outside an objective."""


class CrossProduct(Coupling):
    """B_k = P_k B, with B square and P_k orthonormal, so that all have one cross product B'B.

    The factor is the stack of all B_k over the root of their `count`, and so has the column norms
    of each. P_k is the Q of a free matrix, and is zero but for the rows that are `present`.
    """

    present: Array
    count: int = static()

    linear: ClassVar[bool] = True
    binds: ClassVar[bool] = False
    closed_form: ClassVar[bool] = True

    def params(self, layout: Layout, factors: Factors) -> Params:
        (name,) = layout.names
        slices = self._slices(factors[name])
        bases = gram_schmidt(slices)
        return {own(name): as_stack(bases), "square": self._pooled(bases, slices)}

    def factors(self, layout: Layout, params: Params) -> Factors:
        return {layout.names[0]: self._stack(self._bases(layout, params), params["square"])}

    def basis(self, layout: Layout) -> Basis:
        return "slices"

    def update(self, layout: Layout, params: Params, quadratics: Mapping[str, Quadratic]) -> Params:
        """Each P_k by Procrustes, and then B by least squares."""
        ((name, quadratic),) = quadratics.items()
        bound = self._bounded(layout, params, quadratic)
        turned = self.turned(layout, params, bound)
        pull = turned[own(name)].mT @ bound.target / self.count**0.5
        return turned | {
            "square": Quadratic(self._mean(bound.gram), pull).minimiser(params["square"])
        }

    def turned(self, layout: Layout, params: Params, quadratic: Quadratic) -> Params:
        """With B held. Where the data leave a column free, as for a score of zero, it stays."""
        key, target = own(layout.names[0]), self._bounded(layout, params, quadratic).target
        pulls, limits = self._slices(target @ params["square"].mT), np.finfo(target.dtype)
        inertia = limits.eps**0.6 * abs(pulls).sum(axis=(-2, -1), keepdims=True) + limits.tiny**0.5
        return params | {
            key: as_stack(self._masked(polar(pulls + inertia * self._slices(params[key]))))
        }

    def first(self, square: np.ndarray) -> Params:
        """Parameters for a given B, with each P_k in the first rows of its slice."""
        bases = self.present.cumsum(axis=1)[..., None] == 1 + np.arange(len(square))
        return {own(""): as_stack(self._masked(1.0 * bases)), "square": square}

    def least_by_slice(
        self, layout: Layout, params: Params, quadratic: Quadratic, signs: np.ndarray
    ) -> np.ndarray:
        """On the host, each slice's loss at its best P_k, if its scores took each row of signs."""
        grams, target = self._bounded(layout, params, quadratic)
        squares = params["square"] * signs[:, None] / self.count**0.5
        pulls = np.linalg.qr(self._slices(target), mode="r") @ squares.mT[:, None]
        bent = np.einsum("nrs,krs->nk", squares.mT @ squares, grams)
        return bent * self.present.any(axis=1) - 2 * np.linalg.svdvals(pulls).sum(axis=-1)

    def jacobian(self, layout: Layout, params: Params) -> Jacobian:
        (name,), square, xp = layout.names, params["square"], namespace(params["square"])
        bases, free = self._bases(layout, params), self._slices(params[own(name)])
        undo = invert(free.mT @ free) @ (free.mT @ bases)

        def push(change: Params) -> tuple[Factors, dict]:
            move = self._slices(change[own(name)]) @ undo
            inside = bases.mT @ move
            move = move - bases @ (xp.triu(inside) + xp.tril(inside, -1).mT)
            return {name: self._stack(move, square) + self._stack(bases, change["square"])}, {}

        def pull(images: tuple[Factors, dict]) -> Params:
            image = self._slices(images[0][name])
            back = as_slices(self._stack(image, square.mT), len(self.present))
            inside = bases.mT @ back
            back = back - bases @ (xp.triu(inside) + xp.triu(inside, 1).mT)
            return {own(name): as_stack(back @ undo.mT), "square": self._pooled(bases, image)}

        return push, pull

    def inverse(self, layout: Layout, params: Params, grams: Factors) -> Callable[[Params], Params]:
        """A turn within P_k's own span moves two columns, and gets the mean curvature."""
        (name,), square = layout.names, params["square"][..., None, :, :]
        bases, each = self._bases(layout, params), self.by_slice(grams[name])
        triangles = bases.mT @ self._slices(params[own(name)])
        curvature = square @ each @ square.mT / self.count
        mean = diagonal(curvature).mean(axis=-1)[..., None, None]
        mean = namespace(mean).where(mean > 0, mean, 1)
        across, of_square = invert(curvature), invert(self._mean(each))

        def apply(descent: Params) -> Params:
            slope = self._slices(descent[own(name)]) @ triangles.mT
            inside = bases @ (bases.mT @ slope)
            step = ((slope - inside) @ across + inside / mean) @ triangles
            return {own(name): as_stack(step), "square": descent["square"] @ of_square}

        return apply

    def _bounded(self, layout: Layout, params: Params, quadratic: Quadratic) -> Quadratic:
        """One with a Gram matrix for each slice, which is nowhere below the given."""
        grams, target = self.by_slice(quadratic.gram), quadratic.target
        if grams.shape != quadratic.gram.shape:
            (factor,) = self.factors(layout, params).values()
            target = quadratic.descent(factor) + times_gram(factor, grams)
        return Quadratic(grams, target)

    def by_slice(self, grams: Array) -> Array:
        """If each row has a Gram matrix, the least multiple of their mean that bounds them all.

        The trace of a high power bounds the largest eigenvalue, with no factorisation.
        """
        if grams.shape[-3] == len(self.present):
            return grams
        each = grams.reshape(grams.shape[:-3] + self.present.shape + grams.shape[-2:])
        mean = each.mean(axis=-3)
        power = invert(mean)[..., None, :, :] @ each / each.shape[-3]
        for _ in range(defaults.BOUND_SQUARINGS):
            power = power @ power
        largest = abs(diagonal(power).sum(axis=-1)).max(axis=-1) ** 0.5**defaults.BOUND_SQUARINGS
        return mean * each.shape[-3] * largest[..., None, None]

    def _bases(self, layout: Layout, params: Params) -> Array:
        return gram_schmidt(self._slices(params[own(layout.names[0])]))

    def _slices(self, stack: Array) -> Array:
        return self._masked(as_slices(stack, len(self.present)))

    def _masked(self, slices: Array) -> Array:
        whole = type(self.present) is np.ndarray and self.present.all()
        return slices if whole else slices * self.present[..., None]

    def _stack(self, bases: Array, square: Array) -> Array:
        return as_stack(bases) @ (square / self.count**0.5)

    def _pooled(self, bases: Array, slices: Array) -> Array:
        """The adjoint of `_stack` in B."""
        return as_stack(bases).mT @ as_stack(slices) / self.count**0.5

    def _mean(self, grams: Array) -> Array:
        return (grams * self.present.any(axis=1)[:, None, None]).sum(axis=-3) / self.count
