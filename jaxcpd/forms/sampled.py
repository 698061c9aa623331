"""Entries drawn at random from a data set, whose loss is an unbiased estimate of its own."""

import functools
import math
import operator
from typing import ClassVar

import jax
import jax.numpy as jnp

from jaxcpd.forms.base import Factors, Form
from jaxcpd.forms.dense import Dense
from jaxcpd.forms.masked import Masked
from jaxcpd.forms.sparse import SparseTensor
from jaxcpd.linalg.arrays import Array, Scalar, add_rows, squared
from jaxcpd.linalg.node import changed, static
from jaxcpd.linalg.products import Memo, from_pairs, pairs
from jaxcpd.linalg.solves import Quadratic


class Sampled(Form):
    """The entries are one `column`, a form of its own. Each stands for `gain` of the data set's."""

    column: Form
    indices: Array
    gain: float = static()
    lengths: tuple[int, ...] = static()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.lengths

    @property
    def is_quadratic(self) -> bool:  # type: ignore[override]
        return self.column.is_quadratic

    @property
    def majorises(self) -> bool:  # type: ignore[override]
        return self.column.majorises

    def at_noise(self, sigma: Scalar) -> "Sampled":
        return changed(self, column=self.column.at_noise(sigma))

    def error(self, factors: Factors) -> Array:
        return self.gain * self.column.error(self._of_column(self._rows(factors, None)))

    def quadratic(self, factors: Factors, axis: int, memo: Memo) -> Quadratic:
        """Against a row of ones, each entry's Gram matrix and target hold one number."""
        own = self.column.quadratic(self._of_column(self._rows(factors, None)), 0, Memo())
        rows, where = self._rows(factors, axis), (self.indices[axis], self.lengths[axis])
        grams = from_pairs(add_rows(pairs(rows) * own.gram[..., :1, 0].real.reshape(-1, 1), *where))
        return Quadratic(self.gain * grams, self.gain * add_rows(own.target * rows.conj(), *where))

    def work(self, rank: int) -> int:
        return self.indices.size * rank**2

    def _rows(self, factors: Factors, skip: int | None) -> Array:
        taken = (jnp.asarray(f)[self.indices[k]] for k, f in enumerate(factors) if k != skip)
        return functools.reduce(operator.mul, taken)

    def _of_column(self, rows: Array) -> Factors:
        return [rows, jnp.ones_like(rows[:1])]


class SampledSparse(SparseTensor):
    """The model's own norm stands for the zeros exactly, so only listed entries need be drawn."""

    closed_form: ClassVar[bool] = False

    def offset(self) -> Scalar:
        return 1 - squared(self.values).sum()


def check_whole(form: Form, remedy: str) -> None:
    if isinstance(form, Sampled | SampledSparse):
        raise ValueError(f"This problem is a minibatch, from sample(). {remedy}")


def sampled(name: str, form: Form, key: jax.Array, size: int) -> Form:
    """`size` entries, drawn with replacement. A core is small already, and stays whole."""
    check_whole(form, "Draw each from the whole problem.")
    if isinstance(form, SparseTensor):
        gain, drawn = len(form.values) / size, jax.random.randint(key, (size,), 0, len(form.values))
        indices, values = jnp.asarray(form.indices)[:, drawn], jnp.asarray(form.values)[drawn]
        if not form.missing:
            return SampledSparse(form.scale, indices, gain * values, form.shape, False)
        return Sampled(form.scale, Dense(1.0, values[:, None]), indices, gain, form.shape)
    if not isinstance(form, Dense | Masked):
        return form
    shape = form.shape
    indices = jax.random.randint(key, (len(shape), size), 0, jnp.array(shape)[:, None])

    def taken(array: Array) -> Array:
        """It may only broadcast against the values."""
        return jnp.asarray(array)[tuple(rows * (n > 1) for rows, n in zip(indices, array.shape))][
            :, None
        ]

    column = form.with_entries(name, taken)
    return Sampled(form.scale, column, indices, math.prod(shape) / size, shape)
