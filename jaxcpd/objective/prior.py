"""Gaussian priors on the rows of one data set's factors, as a term of the loss.

This is the part of the variational free energy of a Bayesian CP model that depends on the factors'
means. In its variance term the mask is replaced by the product of its margins, so that the term
needs no pass over the data.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxcpd.linalg.arrays import Array, Scalar, pad
from jaxcpd.linalg.cp import CP
from jaxcpd.linalg.node import Node, changed
from jaxcpd.linalg.products import Memo, gram
from jaxcpd.linalg.solves import Quadratic


class Learned(NamedTuple):
    """What is learned of a data set's factors. It holds for any number of rows.

    Attributes:
        mean: For each axis, that of a row.
        precision: For each axis, this data set's part of the rows' precision, in units of the loss.
        uncertainty: For each axis, the covariance of a row's error, averaged over the observations.
        curvature: The mean weight of an entry under the data set's loss; 1 for squared error.
    """

    mean: Array
    precision: Array
    uncertainty: Array
    curvature: Scalar

    def times(self, gains: np.ndarray) -> "Learned":
        """For factors whose columns are multiplied by a row of `gains` for each axis."""
        pairs = _pairs(gains)
        return Learned(
            self.mean * gains, self.precision / pairs, self.uncertainty * pairs, self.curvature
        )

    def in_order(self, order: np.ndarray) -> "Learned":
        pairs = slice(None), order[:, None], order
        return Learned(
            self.mean[:, order], self.precision[pairs], self.uncertainty[pairs], self.curvature
        )


class Prior(Node):
    """The sum over axes and rows u of (u - mean) precision (u - mean)^H, plus the squared error
    that the uncertainty of the factors is expected to add.

    So it settles each column's length, sign and place. Methods take the `strength` of the data
    set, which is its loss for a model of zero.

    Attributes:
        entries: How many are observed.
        rows: For each axis, a column of 1 where a row has data, here or through a coupling.
        roots: For each axis, a column of the roots of each row's share of the observations.
            Without gaps, this and `rows` have one entry, which stands for all.
    """

    learned: Learned
    entries: Scalar
    rows: tuple[Array, ...]
    roots: tuple[Array, ...]

    def cost(self, model: CP, strength: Scalar) -> Array:
        total = self.variance(model, strength)
        for factor, rows, mean, precision in zip(model.factors, self.rows, *self.learned[:2]):
            offset = (factor - mean[None]) * rows
            total = total + (offset @ precision * offset.conj()).real.sum((-2, -1))
        return total

    def variance(self, model: CP, strength: Scalar) -> Array:
        grams = self.on_weights(model, strength, Memo())
        return (_pairs(model.weights) * grams).real.sum((-2, -1))

    def on_weights(self, model: CP, strength: Scalar, memo: Memo) -> Array:
        """The term's Gram matrix for the row of weights."""
        return self._moments(model, None, strength, memo)[1]

    def on_rows(self, model: CP, axis: int, strength: Scalar, memo: Memo) -> list[Array]:
        """The Gram matrix of a row with all observations: from the means, and what is added."""
        return [_pairs(model.weights) * own for own in self._moments(model, axis, strength, memo)]

    def quadratic(self, model: CP, axis: int, strength: Scalar, memo: Memo) -> Quadratic:
        rows, shares = self.rows[axis], self.roots[axis] ** 2
        added, precision = (
            self.on_rows(model, axis, strength, memo)[1],
            self.learned.precision[axis],
        )
        grams = added[..., None, :, :] * shares[..., None] + precision * rows[..., None]
        target = 0 * model.factors[axis] + rows * (self.learned.mean[axis][None] @ precision)
        return Quadratic(grams if len(rows) > 1 else grams[..., 0, :, :], target)

    def padded(self, old: Sequence[int], new: Sequence[int]) -> "Prior":
        def longer(columns: Sequence[Array]) -> tuple[Array, ...]:
            whole = (np.broadcast_to(own, (n, 1)) for own, n in zip(columns, old))
            return tuple(pad(own, (n, 1)) for own, n in zip(whole, new))

        return changed(self, rows=longer(self.rows), roots=longer(self.roots))

    def _moments(self, model: CP, skip: int | None, strength: Scalar, memo: Memo) -> list[Array]:
        """The product of the factors' second moments, and what their uncertainty adds to it."""
        plain: Any = strength * self.learned.curvature * self.entries
        added: Any = 0.0
        for axis, factor in enumerate(model.factors):
            if axis != skip:
                moment, spread = (
                    memo(_moment, factor, self.roots[axis]),
                    self.learned.uncertainty[axis],
                )
                plain, added = plain * moment, added * (moment + spread) + plain * spread
        return [plain, added]


def _moment(factor: Array, roots: Array) -> Array:
    return gram([factor * roots])


def _pairs(weights: Array) -> Array:
    return weights[..., :, None] * weights.conj()[..., None, :]
