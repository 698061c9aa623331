"""Factors that span one subspace."""

from collections.abc import Callable, Mapping
from typing import ClassVar

import numpy as np

from jaxcpd.couplings.base import Basis, Coupling, own
from jaxcpd.couplings.block import Factors, Params
from jaxcpd.couplings.independent import distinct_columns
from jaxcpd.couplings.layout import Layout
from jaxcpd.linalg.arrays import hermitian
from jaxcpd.linalg.products import times_gram
from jaxcpd.linalg.solves import invert, mean_gram
from jaxcpd.linalg.subspaces import leading, lower


class Subspace(Coupling):
    """C_n = W M_n: the factors lie in one subspace W, and are otherwise free.

    W has one dimension for each latent component. Components do not correspond between data sets.
    """

    linear: ClassVar[bool] = True
    binds: ClassVar[bool] = False

    def params(self, layout: Layout, factors: Factors) -> Params:
        size = len({k for member in layout.members for k in member.components})
        span = leading([factors[name] for name in layout.names], size)[0]
        return {"span": span} | {own(name): lower(span, factors[name]) for name in layout.names}

    def factors(self, layout: Layout, params: Params) -> Factors:
        return {name: params["span"] @ params[own(name)] for name in layout.names}

    def basis(self, layout: Layout) -> Basis:
        return "common"

    def columns(self, layout: Layout) -> dict[str, tuple[int, ...]]:
        return distinct_columns(layout)

    def unseen(self, layout: Layout, seen: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return dict.fromkeys(seen, ~np.any(list(seen.values()), axis=0)[:, None])

    def inverse(self, layout: Layout, params: Params, grams: Factors) -> Callable[[Params], Params]:
        mixes = {name: params[own(name)] for name in layout.names}
        of_span = invert(layout.total({n: m @ grams[n] @ hermitian(m) for n, m in mixes.items()}))
        left = invert(hermitian(params["span"]) @ params["span"])
        rights = {own(name): invert(mean_gram(grams[name])) for name in layout.names}

        def apply(descent: Params) -> Params:
            mixed = {key: left @ descent[key] @ right for key, right in rights.items()}
            return {"span": times_gram(descent["span"], of_span)} | mixed

        return apply

    def stages(self, layout: Layout) -> list[list[str] | None]:
        """The factors are linear in the mixtures, and in the span."""
        return [[own(name) for name in layout.names], ["span"]]

    def stackable(self, layout: Layout) -> Coupling:
        return self
