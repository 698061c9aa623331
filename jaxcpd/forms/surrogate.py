"""Cores under weights of a simple pattern, which stand in for a loss near one model."""

from collections.abc import Callable, Sequence

import numpy as np

from jaxcpd import defaults
from jaxcpd.forms.base import Approximation, Factors, Form, conjugates, gram_curvature
from jaxcpd.forms.masked import weighted_curvature
from jaxcpd.forms.tucker import Tucker
from jaxcpd.linalg.arrays import Array, pad, sum_of_squares
from jaxcpd.linalg.cp import expand
from jaxcpd.linalg.node import changed, static
from jaxcpd.linalg.products import Memo, gram, mode_product, mttkrp, row_grams
from jaxcpd.linalg.solves import Quadratic
from jaxcpd.linalg.subspaces import lift, lower


class Surrogate(Tucker):
    """Each entry's weight is `weights`, a number, times the squared `roots` of its rows.

    So the core is that of a model with scaled rows. An axis whose rows count alike has no roots.
    """

    roots: tuple[Array | None, ...]
    weights: Array

    def error(self, factors: Factors) -> Array:
        return self._error(self.scaled(factors))

    def quadratic(self, factors: Factors, axis: int, memo: Memo) -> Quadratic:
        grams, target = self._quadratic(self.scaled(factors, memo), axis, memo)
        if (root := self.roots[axis]) is None:
            return Quadratic(grams, target)
        return Quadratic(grams[..., None, :, :] * root[:, :, None] ** 2, target * root)

    def descent(self, factors: Factors) -> Factors:
        return Form.descent(self, factors)

    def curvature(self, factors: Factors) -> Callable[[Factors], Factors]:
        apply = self._curvature(self.scaled(factors))
        return lambda changes: self.scaled(apply(self.scaled(changes)))

    def padded(self, shape: Sequence[int], stored_shape: Sequence[int]) -> Form | None:
        roots = (r if r is None else pad(r, (n, 1)) for r, n in zip(self.roots, shape))
        return Tucker.padded(changed(self, roots=tuple(roots)), shape, stored_shape)

    def approximation(self, rank: int) -> Approximation:
        """Without the rows' weights. Those that have little are left near zero."""
        core, bases = self.core, list(self.bases)
        for axis, root in enumerate(self.roots):
            if root is not None:
                inverse = root / (root**2 + defaults.FAINT_ROW)
                bases[axis], triangle = np.linalg.qr(inverse * self.bases[axis])
                core = mode_product(core, triangle.T, axis)
        return Approximation(core, None, tuple(bases))

    def scaled(self, factors: Factors, memo: Memo | None = None) -> Factors:
        memo = memo or Memo()
        return [f if r is None else memo(_times, r, f) for r, f in zip(self.roots, factors)]

    # The rest takes scaled factors.

    def gram(self, factors: Factors, axis: int, memo: Memo) -> Array:
        return self.weights * gram(factors, axis, memo)

    def _error(self, factors: Factors) -> Array:
        return self.weights * super().error(factors)

    def _quadratic(self, factors: Factors, axis: int, memo: Memo) -> Quadratic:
        return Quadratic(*(self.weights * part for part in super().quadratic(factors, axis, memo)))

    def _curvature(self, factors: Factors) -> Callable[[Factors], Factors]:
        return gram_curvature(factors, self.weights)


class SliceSurrogate(Surrogate):
    """Only one `axis` has a basis, and `weights` is a whole slice across it, of any pattern.

    It is exact for gaps that are the same at every index of that axis, as a scatter band is.
    """

    axis: int = static()

    def work(self, rank: int) -> int:
        return 2 * super().work(rank) + self.weights.size * rank**2

    def padded(self, shape: Sequence[int], stored_shape: Sequence[int]) -> None:
        return None

    def gram(self, factors: Factors, axis: int, memo: Memo) -> Array:
        grams = row_grams(self.weights, factors, axis, memo)
        return grams[..., 0, :, :] if axis == self.axis else grams

    def _error(self, factors: Factors) -> Array:
        inside, beyond = self._split(factors)
        residual = expand(inside)
        residual -= self.core
        residual *= self.weights**0.5
        lost = gram([beyond]) * self.gram(factors, self.axis, Memo())
        return sum_of_squares(residual, len(factors)) + lost.real.sum(axis=(-2, -1))

    def _quadratic(self, factors: Factors, axis: int, memo: Memo) -> Quadratic:
        inside = [f if b is None else memo(lower, b, f) for b, f in zip(self.bases, factors)]
        target = mttkrp(memo(_times, self.weights, self.core), conjugates(inside, memo), axis, memo)
        return Quadratic(self.gram(factors, axis, memo), lift(self.bases[axis], target))

    def _curvature(self, factors: Factors) -> Callable[[Factors], Factors]:
        """That of the model's part outside the basis is kept only for the axis itself."""
        within = weighted_curvature(self.weights, self._split(factors)[0])
        grams = self.gram(factors, self.axis, Memo())

        def apply(changes: Factors) -> Factors:
            inside, beyond = self._split(changes)
            images = list(map(lift, self.bases, within(inside)))
            images[self.axis] = images[self.axis] + beyond @ grams
            return images

        return apply

    def _split(self, factors: Factors) -> tuple[Factors, Array]:
        inside = list(map(lower, self.bases, factors))
        return inside, factors[self.axis] - lift(self.bases[self.axis], inside[self.axis])


def _times(first: Array, second: Array) -> Array:
    return first * second
