"""From a pass over a data set at one model to a surrogate with the same loss and gradient there.

Near a model M0 the loss is about |sqrt(W) (M - M0)|^2 - 2 <D, M - M0>, with W the entries' weights
and D their descent. That is weighted squared error from M0 + D / W. With W taken as the product of
its margins, and D within some bases, only a small core is left.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxcpd import defaults
from jaxcpd.forms.base import Factors
from jaxcpd.forms.surrogate import SliceSurrogate, Surrogate
from jaxcpd.linalg.arrays import Array, Scalar, hermitian
from jaxcpd.linalg.cp import expand
from jaxcpd.linalg.node import changed
from jaxcpd.linalg.products import Memo, project, unfold
from jaxcpd.linalg.solves import invert
from jaxcpd.linalg.subspaces import leading, lower, orthonormal, outside


class Linearised(NamedTuple):
    """What a pass saw of a loss at some `factors`, for data of unit norm.

    Attributes:
        directions: Orthonormal columns that span the factor, for each axis that is to have a basis.
        core: The entries' descent in those directions.
        descents: Minus half the gradient in those axes' factors.
        roots, weights: As in a `Surrogate`.
    """

    factors: Factors
    error: float
    directions: dict[int, np.ndarray]
    core: np.ndarray
    descents: dict[int, np.ndarray]
    roots: dict[int, np.ndarray]
    weights: np.ndarray

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite([self.error, self.core.sum(), self.weights.sum()]).all())

    def times(self, gain: float) -> "Linearised":
        """The same for a multiple of the loss."""
        return self._replace(
            error=gain * self.error,
            core=gain * self.core,
            descents={axis: gain * own for axis, own in self.descents.items()},
            weights=gain * self.weights,
        )

    def surrogate(self, scale: Scalar, damping: float = 1, size: int | None = None) -> Surrogate:
        """With `damping` times the curvature, so that its optimum is nearer to the model.

        Cut to a `size` in each axis it is quicker, but has only about the right gradient.
        """
        axes, weights = range(len(self.factors)), damping * self.weights
        parts = scale, self.core, (), 0.0, tuple(map(self.roots.get, axes)), weights
        form = SliceSurrogate(*parts, *self.directions) if weights.ndim else Surrogate(*parts)
        scaled, memo = form.scaled(self.factors), Memo()
        bases, turns, steps = {}, {}, {}
        for axis, directions in self.directions.items():
            root = self.roots.get(axis, 1.0)
            inside, change = _scaled_basis(directions, root)
            # Beyond the directions, the descent is taken as that which ALS's step would cancel.
            beyond = outside(inside, self.descents[axis] / _or_infinite(root))
            steps[axis] = beyond @ invert(form.gram(scaled, axis, memo))
            bases[axis] = orthonormal(inside, beyond)
            turns[axis] = change @ hermitian(inside) @ bases[axis]
        core = project(self.core, list(map(turns.get, axes))) / _or_infinite(weights)
        within = [lower(bases.get(axis), factor) for axis, factor in enumerate(scaled)]
        core += expand(within)
        for axis, step in steps.items():
            core += expand(
                [lower(bases[k], step) if k == axis else f for k, f in enumerate(within)]
            )
        if size is not None:
            cuts = {axis: leading([unfold(core, axis)], size)[0] for axis in bases}
            core = project(core, list(map(cuts.get, axes)))
            bases = {axis: basis @ cuts[axis] for axis, basis in bases.items()}
        form = changed(form, core=core, bases=tuple(map(bases.get, axes)))
        return changed(form, lost=self.error - form.error(self.factors))


def row_roots(sums: dict[int, np.ndarray], always: Sequence[int]) -> dict[int, np.ndarray]:
    """The `roots` for sums of the entries' weights at each index, where they are needed.

    Some axes `always` have them, so that a program that was compiled for those still serves.
    """
    shares = {axis: own.reshape(-1, 1) / own.mean() for axis, own in sums.items()}
    uneven = (
        k for k, own in shares.items() if k in always or abs(own - 1).max() > defaults.EVEN_ROWS
    )
    return {axis: np.sqrt(shares[axis]) for axis in uneven}


def _scaled_basis(directions: np.ndarray, root: Scalar) -> tuple[Array, Array]:
    """An orthonormal basis for some directions with scaled rows, and the matrix that gives it."""
    if not np.ndim(root):
        return directions, np.eye(directions.shape[1])
    basis, values, right = np.linalg.svd(root * directions, full_matrices=False)
    return basis, hermitian(right) / _or_infinite(values * (values > 1e-7 * values[0]))


def _or_infinite(divisor: Scalar) -> np.ndarray:
    """What has no weight has no descent either."""
    return np.where(divisor, divisor, np.inf)
