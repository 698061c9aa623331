"""Couplings whose factors are columns of their parameters, and so have updates in closed form."""

import abc
from collections.abc import Callable, Mapping
from typing import ClassVar

from jaxcpd.couplings.base import LinearCoupling
from jaxcpd.couplings.block import Factors, Params
from jaxcpd.couplings.layout import Layout
from jaxcpd.linalg.products import times_gram
from jaxcpd.linalg.solves import Quadratic, invert


class Selection(LinearCoupling):
    """Each factor is a parameter, or some columns of one."""

    rowwise: ClassVar[bool] = True

    @abc.abstractmethod
    def grams(self, layout: Layout, grams: Factors) -> Params:
        """Each parameter's Gram matrix, from those of the data sets."""

    def inverse(self, layout: Layout, params: Params, grams: Factors) -> Callable[[Params], Params]:
        inverses = {key: invert(gram) for key, gram in self.grams(layout, grams).items()}
        return lambda descent: {key: times_gram(descent[key], inv) for key, inv in inverses.items()}

    def update(self, layout: Layout, params: Params, quadratics: Mapping[str, Quadratic]) -> Params:
        factors = self.factors(layout, params)
        descent = self.adjoint(layout, {n: q.descent(factors[n]) for n, q in quadratics.items()})
        inverse = self.inverse(layout, params, {n: q.gram for n, q in quadratics.items()})
        return {key: params[key] + step for key, step in inverse(descent).items()}

    def normal_equations(
        self, layout: Layout, quadratics: Mapping[str, Quadratic]
    ) -> dict[str, Quadratic]:
        """C x (sum of Gram matrices) = sum of products (Cohen et al. 2016, Eq. 11)."""
        grams = self.grams(layout, {name: q.gram for name, q in quadratics.items()})
        targets = self.adjoint(layout, {name: q.target for name, q in quadratics.items()})
        return {key: Quadratic(gram, targets[key]) for key, gram in grams.items()}
