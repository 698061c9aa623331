"""A common factor whose columns each lie in a subspace of their own."""

from collections.abc import Callable
from typing import ClassVar

import jax.numpy as jnp

from jaxcpd.couplings import columns as cols
from jaxcpd.couplings.base import Coupling
from jaxcpd.couplings.block import Factors, Params
from jaxcpd.couplings.layout import Layout
from jaxcpd.linalg.arrays import Array
from jaxcpd.linalg.solves import diagonal, mean_gram


class Supported(Coupling):
    """Column r of C is `bases[:, :, r]` times its coordinates; `recover` polishes with it.

    Each basis is orthonormal, and padded with zero columns to the size of the largest.
    """

    bases: Array

    linear: ClassVar[bool] = True

    def params(self, layout: Layout, factors: Factors) -> Params:
        latent = cols.first_of_each(factors, self.columns(layout))
        return {"coordinates": (self.bases.conj() * latent[:, None]).sum(axis=0)}

    def latent(self, layout: Layout, params: Params) -> Array:
        return (self.bases * params["coordinates"]).sum(axis=1)

    def factors(self, layout: Layout, params: Params) -> Factors:
        latent = self.latent(layout, params)
        return {name: cols.take(latent, own) for name, own in self.columns(layout).items()}

    def inverse(self, layout: Layout, params: Params, grams: Factors) -> Callable[[Params], Params]:
        columns = self.columns(layout)
        total = sum(
            cols.spread(diagonal(mean_gram(grams[n])), own, cols.count(columns))
            for n, own in columns.items()
        )
        return lambda descent: {
            "coordinates": descent["coordinates"] / jnp.where(total > 0, total, 1)
        }
