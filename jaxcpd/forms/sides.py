"""A compression within which factors can leave their bases."""

import math
from typing import ClassVar

from jaxcpd import defaults
from jaxcpd.forms.base import Factors, Form
from jaxcpd.forms.tucker import Tucker
from jaxcpd.linalg.arrays import Array, add_up, unit
from jaxcpd.linalg.products import Memo, gram, mode_product, unfold
from jaxcpd.linalg.solves import Quadratic
from jaxcpd.linalg.subspaces import leading, orthonormal, outside


class Sides(Form):
    """The part of a data set that lies outside its bases along one axis at most.

    A core alone would hold each factor within its basis, and so hide most of its variance. With
    the sides, the gradient is exact there, and wrong elsewhere only in the second order.
    """

    parts: tuple[Tucker, ...]

    closed_form: ClassVar[bool] = True

    @classmethod
    def about(cls, form: Form, factors: Factors, whole: int) -> "Sides | None":
        """From one pass, with one axis kept `whole`. `None` unless it is much the smaller.

        The bases span the factors, and the strongest directions that those leave.
        """
        size, shape = factors[0].shape[1] + defaults.SPARE, form.shape
        axes = [
            k for k, n in enumerate(shape) if k != whole and n > defaults.WORTH_COMPRESSING * size
        ]
        share = sum(math.prod(size / shape[j] for j in axes if j != k) for k in axes)
        if not (form.compressible and axes) or share * defaults.WORTH_COMPRESSING > 1:
            return None
        sides, bases = form.hosvd(factors[0].shape[1]).projection.sides, dict[int, Array]()
        for k in axes:
            own = orthonormal(unit(factors[k]))
            rest = leading([outside(own, unfold(sides[k], k))], defaults.SPARE)[0]
            bases[k] = orthonormal(own, rest)
        seen, parts = form.project([bases.get(k) for k in range(len(shape))]), list[Tucker]()
        for k in axes:
            side = seen.sides[k]
            side = side - mode_product(seen.core, bases[k].T, k) if parts else side
            others = tuple(None if j == k else basis for j, basis in enumerate(seen.bases))
            parts.append(Tucker(form.scale, side, others, 0.0))
        return cls(form.scale, tuple(parts))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.parts[0].shape

    @property
    def cancels(self) -> bool:
        return True

    def error(self, factors: Factors) -> Array:
        overlap = (factors[0].conj() * self.target(factors, 0, Memo())).real.sum(axis=(-2, -1))
        return 1 - 2 * overlap + gram(factors).real.sum(axis=(-2, -1))

    def quadratic(self, factors: Factors, axis: int, memo: Memo) -> Quadratic:
        return Quadratic(self.grams(factors, axis, memo), self.target(factors, axis, memo))

    def grams(self, factors: Factors, axis: int, memo: Memo) -> Array:
        return gram(factors, axis, memo)

    def target(self, factors: Factors, axis: int, memo: Memo) -> Array:
        return add_up(part.target(factors, axis, memo) for part in self.parts)

    def work(self, rank: int) -> int:
        return sum(part.work(rank) for part in self.parts)
