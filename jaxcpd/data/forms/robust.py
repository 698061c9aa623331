"""An array, with or without gaps, under a loss other than squared error."""

from collections.abc import Sequence
from typing import ClassVar

import jax.numpy as jnp
import numpy as np

from jaxcpd.algebra.arrays import Array
from jaxcpd.algebra.cp import expand
from jaxcpd.algebra.node import changed
from jaxcpd.algebra.products import mttkrp, times_gram
from jaxcpd.algebra.solves import Quadratic
from jaxcpd.algebra.trees import value_and_gradient
from jaxcpd.data.forms.base import Outline
from jaxcpd.data.forms.gappy import Gappy
from jaxcpd.data.losses import Loss


class Robust(Gappy):
    """Near given factors the loss is weighted squared error, with the loss's own gradient."""

    loss: Loss
    sigma: Array = 1.0

    is_quadratic: ClassVar[bool] = False

    def at_noise(self, sigma: Array) -> "Robust":
        return changed(self, sigma=sigma)

    def error(self, factors: Sequence[Array]) -> Array:
        return self._total(jnp.asarray(expand(factors)))

    def quadratic(self, factors: Sequence[Array], axis: int) -> Quadratic:
        slope = value_and_gradient(self._total, expand(factors))[1]
        gram = self.gram(factors, axis)
        descent = mttkrp(-slope / 2, [factor.conj() for factor in factors], axis)
        return Quadratic(gram, descent + times_gram(factors[axis], gram))

    def outline(self, rank: int) -> Outline:
        """Extreme entries are cut down, so that none can claim a component of a start."""
        outline = super().outline(rank)
        if not self.loss.resistant:
            return outline
        sizes = np.abs(outline.tensor)
        limit = 3 * np.quantile(sizes[sizes > 0], 0.9)
        return outline._replace(tensor=outline.tensor / np.maximum(sizes / limit, 1))

    def entry_weights(self, factors: Sequence[Array]) -> Array:
        observed, modelled, _ = self._entries(expand(factors))
        return jnp.where(self.mask, self.loss.weights(observed, modelled, self.sigma), 0)

    def _entries(self, model: Array) -> tuple[Array, Array, Array]:
        """Data and model in the data's units. Both get one harmless value where data is missing."""
        values = jnp.asarray(self.values, model.dtype)
        filler = values.sum() / self.mask.sum()
        return (
            jnp.where(self.mask, values, filler),
            jnp.where(self.mask, model * self.scale, filler),
            filler,
        )

    def _total(self, model: Array) -> Array:
        observed, modelled, filler = self._entries(model)
        losses = self.loss(observed, modelled, self.sigma)
        if losses.ndim:
            return jnp.where(self.mask, losses, 0).sum() / self.scale**2
        fillers = jnp.full_like(observed, filler)
        idle = self.loss(fillers, fillers, self.sigma) * (1 - self.mask.mean(dtype=losses.dtype))
        return (losses - jnp.where(self.mask.all(), 0, idle)) / self.scale**2
