"""One data set's term of the loss (Cohen et al. 2016, Eq. 10)."""

import functools
from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

import numpy as np

from jaxcpd.forms.base import Form, gram_curvature
from jaxcpd.linalg.arrays import Array, Scalar, Tree, add_up, along, column_norms, namespace
from jaxcpd.linalg.cp import CP, absorb
from jaxcpd.linalg.node import Node, changed, host, static
from jaxcpd.linalg.products import Memo, gram, times_gram
from jaxcpd.linalg.solves import Quadratic, add_grams, as_diagonal, diagonal, invert
from jaxcpd.linalg.trees import moved, scaled
from jaxcpd.objective.prior import Prior

Update: TypeAlias = Literal["exact", "blue", "average"]
"""How a shared factor follows from its data sets: by Eq. 11, 12 or 13."""


class Term(Node):
    """(weight x error + ridge x squared weights) / sigma^2, plus any prior.

    Models are of the data divided by its norm, `form.scale`.
    """

    name: str = static()
    modes: tuple[str, ...] = static()
    form: Form
    sigma: Scalar
    weight: Scalar
    ridge: Scalar | None = None
    prior: Prior | None = None
    exposure: Scalar | None = None
    """The typical offset, if the form has counts over offsets."""
    discount: float = host(default=1.0)
    """The part of the weight that is not the user's, and allows for loadings that fit noise."""

    def discounted(self, discount: float) -> "Term":
        return changed(self, weight=self.weight * discount / self.discount, discount=discount)

    @property
    def precision(self) -> Scalar:
        """The term's value for a model of zero."""
        return self.weight * (self.form.scale / self.sigma) ** 2

    @property
    def energy(self) -> Scalar:
        """The `precision`, but for counts in their own units whatever those of the offsets."""
        if self.exposure is None:
            return self.precision
        return self.total(self.each(lambda term: term.precision * term.exposure**2))

    def axes(self, mode: str) -> list[int]:
        return self._axes.get(mode, [])

    @functools.cached_property
    def _axes(self) -> dict[str, list[int]]:
        return {mode: [k for k, m in enumerate(self.modes) if m == mode] for mode in self.modes}

    @property
    def evolving(self) -> tuple[str, str] | None:
        """If a mode evolves: that of the slices, and itself."""
        axes = self.form.evolving
        return axes and (self.modes[axes[0]], self.modes[axes[1]])

    def is_quadratic_in(self, mode: str) -> bool:
        return self.form.is_quadratic and len(self.axes(mode)) == 1

    def each(self, function: Callable[..., Tree], *arguments: Tree) -> Tree:
        """`function(term, *arguments)`, for each data set if the term stands for several."""
        return function(self, *arguments)

    def total(self, array: Array) -> Array:
        """The sum of a result of `each` over the data sets."""
        return array

    @property
    def closed_form(self) -> bool:
        return self.form.closed_form

    def error(self, model: CP) -> Array:
        return self.precision * self._form.error(absorb(model)) + self.shrinkage(model)

    def shrinkage(self, model: CP) -> Scalar:
        """The part of the error that the ridge and the prior add."""
        cost = 0.0 if self.prior is None else self.prior.cost(model, self.precision)
        if self.ridge is None:
            return cost
        return cost + self._pull * diagonal(gram(absorb(model))).sum(axis=-1)

    def quadratic(self, model: CP, axis: int, memo: Memo) -> Quadratic:
        """The term as a function of one axis's factor."""
        plain = self._without_prior(model, axis, memo)
        if self.prior is None:
            return plain
        return plain.plus(self.prior.quadratic(model, axis, self.precision, memo))

    def _without_prior(self, model: CP, axis: int, memo: Memo) -> Quadratic:
        weights, factors, precision = model.weights, list(model.factors), self.precision
        factors[0] = memo(_weighted, factors[0], weights)
        grams, target = self._form.quadratic(factors, axis, memo)
        grams, target = along(precision, grams) * grams, along(precision, target) * target
        if self.ridge is not None:
            squares = diagonal(gram(factors, axis, memo))
            grams = add_grams([grams, as_diagonal(along(self._pull, squares) * squares)])
        if axis:
            return Quadratic(grams, target)
        row = weights.conj()[..., None, :]
        pairs = weights[..., None] * row
        by_row = grams.ndim > target.ndim
        return Quadratic(grams * (pairs[..., None, :, :] if by_row else pairs), target * row)

    def offer(self, model: CP, mode: str, update: Update, memo: Memo) -> Quadratic:
        """What the data set brings to the update of a mode."""
        first, *repeats = self.axes(mode)
        quadratic = self.quadratic(model, first, memo)
        if repeats:
            # A repeated factor moves all its axes at once. Multiplying the curvature by their
            # number bounds the cross terms.
            total = functools.reduce(
                Quadratic.plus, (self.quadratic(model, k, memo) for k in repeats), quadratic
            )
            grams, factor = (1 + len(repeats)) * total.gram, model.factors[first]
            quadratic = Quadratic(grams, total.descent(factor) + times_gram(factor, grams))
        return (
            quadratic
            if update == "exact"
            else _separate(self, quadratic, model.factors[first], update)
        )

    def weight_quadratic(self, model: CP, memo: Memo | None = None) -> Quadratic:
        """The term as a function of the weights, taken as a matrix of one row."""
        weights, (first, *rest) = model
        ones = namespace(weights).ones_like(weights)
        absorbed = CP(ones, [_weighted(first, weights), *rest])
        grams, target = self._without_prior(absorbed, 0, memo or Memo()).in_weights(first)
        if self.prior is not None:
            grams = grams + self.prior.on_weights(model, self.precision, Memo())
        return Quadratic(grams, target)

    def descent(self, model: CP) -> CP:
        """Minus half the gradient in the weights and all factors."""
        factors = absorb(model)
        descents = scaled(self.precision, list(self._form.descent(factors)))
        if self.ridge is not None:
            pulls = [f * diagonal(gram(factors, k))[..., None, :] for k, f in enumerate(factors)]
            descents = moved(descents, -self._pull, pulls)
        if self.prior is None:
            return _unabsorbed(model, descents)
        of_weights, of_factors = self._of_prior(model)
        pulls = [own.descent(f) for own, f in zip(of_factors, model.factors)]
        of_prior = CP(-_row_times(model.weights, of_weights), pulls)
        return moved(_unabsorbed(model, descents), 1, of_prior)

    def curvature(self, model: CP) -> Callable[[CP], CP]:
        """The Gauss-Newton operator, on changes to the weights and all factors."""
        weights, first, factors = model.weights, model.factors[0], absorb(model)
        parts = [(self.precision, self._form.curvature(factors))]
        if self.ridge is not None:
            parts.append((self._pull, gram_curvature(factors, np.eye(first.shape[-1], dtype=bool))))

        def apply(change: CP) -> CP:
            moves = absorb(CP(weights, change.factors))
            moves[0] = moves[0] + _weighted(first, change.weights)
            images = zip(*(scaled(size, list(operator(moves))) for size, operator in parts))
            return _unabsorbed(model, list(map(add_up, images)))

        if self.prior is None:
            return apply
        of_weights, of_factors = self._of_prior(model)

        def with_prior(change: CP) -> CP:
            bent = [times_gram(f, own.gram) for f, own in zip(change.factors, of_factors)]
            return moved(apply(change), 1, CP(_row_times(change.weights, of_weights), bent))

        return with_prior

    def _of_prior(self, model: CP) -> tuple[Array, list[Quadratic]]:
        """Its Gram matrix for the weights, and its quadratic for each factor."""
        assert self.prior is not None
        prior, memo, axes = self.prior, Memo(), range(len(self.modes))
        quadratics = [prior.quadratic(model, axis, self.precision, memo) for axis in axes]
        return prior.on_weights(model, self.precision, memo), quadratics

    @property
    def _form(self) -> Form:
        return self.form.at_noise(self.sigma)

    @property
    def _pull(self) -> Scalar:
        assert self.ridge is not None
        return self.ridge * (self.form.scale / self.sigma) ** 2


def _unabsorbed(model: CP, slopes: Sequence[Array]) -> CP:
    """Slopes in the weights and factors, from those in factors that have absorbed the weights."""
    first, *rest = slopes
    of_weights = (model.factors[0].conj() * first).sum(axis=-2)
    return CP(of_weights, [_weighted(first, model.weights.conj()), *rest])


def _row_times(row: Array, matrix: Array) -> Array:
    return (row[..., None, :] @ matrix)[..., 0, :]


def _weighted(factor: Array, weights: Array) -> Array:
    return factor * weights[..., None, :]


def _separate(term: Term, quadratic: Quadratic, factor: Array, update: Update) -> Quadratic:
    """A round quadratic about a data set's own solution. A sum of them is least at the average.

    The weights are those of Cohen et al. (2016): Eq. 12 for "blue", and Eq. 13 for "average".
    """
    xp, squares = namespace(quadratic.gram), diagonal(quadratic.gram)
    if update == "blue":
        lengths = column_norms(factor)[..., None, :] if quadratic.by_row else column_norms(factor)
        variance = (diagonal(invert(quadratic.gram)) / lengths**2).sum(axis=-1, keepdims=True)
    else:
        variance = along(1 / term.precision, squares)
    informed = squares.sum(axis=-1, keepdims=True) > 0
    weights = xp.where(informed, 1 / xp.where(informed, variance, 1), xp.zeros_like(squares))
    gram = as_diagonal(weights.astype(quadratic.gram.dtype))
    return Quadratic(gram, times_gram(quadratic.minimiser(factor), gram))
