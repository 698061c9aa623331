"""No tie at all."""

import itertools
from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from jaxcpd.couplings.base import Basis, Context, Coupling, Target, own
from jaxcpd.couplings.block import Factors, Params
from jaxcpd.couplings.layout import Layout
from jaxcpd.couplings.selection import Selection


class Independent(Selection):
    """Each data set has its own factor, of any length, as if the mode had different names."""

    binds: ClassVar[bool] = False
    closed_form: ClassVar[bool] = True

    def params(self, layout: Layout, factors: Factors) -> Params:
        return {own(name): factors[name] for name in layout.names}

    def factors(self, layout: Layout, params: Params) -> Factors:
        return {name: params[own(name)] for name in layout.names}

    def basis(self, layout: Layout) -> Basis:
        return "own"

    def columns(self, layout: Layout) -> dict[str, tuple[int, ...]]:
        return distinct_columns(layout)

    def aligns(self, name: str) -> bool:
        return False

    def bind(self, layout: Layout, context: Context) -> Coupling:
        return self

    def targets(self, layout: Layout, name: str | None, spreads: bool) -> list[Target]:
        return [Target(own(n), None, (n,)) for n in layout.names if name in (None, n)]

    def unseen(self, layout: Layout, seen: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {name: ~rows[:, None] for name, rows in seen.items()}

    def adjoint(self, layout: Layout, matrices: Factors) -> Params:
        return {own(name): matrix for name, matrix in matrices.items()}

    def grams(self, layout: Layout, grams: Factors) -> Params:
        return {own(name): gram for name, gram in grams.items()}

    def padded(self, layout: Layout, name: str, rows: int) -> Coupling | None:
        return self

    def stackable(self, layout: Layout) -> Coupling:
        return self


def distinct_columns(layout: Layout) -> dict[str, tuple[int, ...]]:
    numbers = itertools.count()
    return {m.name: tuple(next(numbers) for _ in m.components) for m in layout.members}
