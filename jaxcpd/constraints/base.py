"""What a constraint must say about a factor."""

from collections.abc import Callable
from typing import ClassVar, Literal

import numpy as np

from jaxcpd.linalg.arrays import Array, Scalar, Tree, squared
from jaxcpd.linalg.node import Node


class Constraint(Node):
    """A set that a factor must lie in, or a cost on it. Override the methods that apply.

    Factors arrive at full size, as JAX arrays, with columns of any length.
    """

    stage: ClassVar[int] = 1
    """Constraints on one factor are applied in this order, so that each keeps the earlier ones."""

    smooth: ClassVar[bool] = False
    """Whether there is nothing to project onto, so that every solver can handle it."""

    hard: ClassVar[bool] = True
    """Whether it holds exactly in a result."""

    clips: ClassVar[bool] = False
    """Whether the set is a box, so that projecting treats each entry by itself."""

    closed_form: ClassVar[bool] = False
    """Whether its methods take NumPy arrays with batch axes, and any residuals have a `jacobian`.

    If it also `clips`, it must only bound entries by zero or hold them at `known`, so that HALS
    serves. A subclass must say so again, or it is compiled.
    """

    by_columns: ClassVar[bool] = False
    """Whether it is a cone that takes each column alone, and `project` takes NumPy batches.

    HALS then serves for a whole parameter. A subclass must say so again.
    """

    granularity: ClassVar[Literal["entry", "column", "matrix"]] = "matrix"
    """The parts of a factor for which `project` can take different stiffnesses."""

    @property
    def scale(self) -> Literal["free", "unit", "own"]:
        """Whether columns may have any length, must have length 1, or have one that it sets."""
        return "free"

    @property
    def signed(self) -> bool:
        """Whether the sign of a column matters."""
        return False

    @property
    def ordered(self) -> bool:
        """Whether the order of columns matters."""
        return False

    @property
    def dictates(self) -> bool:
        """Whether `known` leaves no entry free."""
        return self.known() is not None

    @property
    def mixes_rows(self) -> bool:
        """Whether one free row could meet it on behalf of a whole column."""
        return False

    @property
    def mixes_columns(self) -> bool:
        """Whether it ties a column to the others."""
        return False

    def labelled(self, labels: np.ndarray) -> "Constraint":
        """The constraint for a factor whose rows have these labels. It comes before `bind`."""
        return self

    def of_rows(self, rows: np.ndarray) -> "Constraint":
        """The constraint for some of the factor's rows, in rising order. It comes before `bind`."""
        return self

    def bind(self, shape: tuple[int, int], dtype: np.dtype, what: str) -> "Constraint":
        """Check that the constraint suits the factor that `what` describes; return it, ready."""
        if self.signed and dtype.kind == "c":
            raise TypeError(f"{type(self).__name__} needs real data, but {what} is complex.")
        return self

    def project(self, factor: Array, stiffness: Array, anchor: Array) -> Array:
        """The matrix Z that minimises sum(stiffness x |Z - factor|^2) plus the `penalty`.

        `anchor` is the present factor, at which a penalty that is not convex may be linearised.
        """
        return factor

    def penalty(self, factor: Array) -> Scalar:
        """A term of the loss that `project` accounts for."""
        return 0.0

    def residuals(self, factor: Array) -> Tree:
        """Arrays whose sum of squares is added to the loss."""
        return ()

    def jacobian(self, factor: Array) -> tuple[Callable[[Array], Tree], Callable[[Tree], Scalar]]:
        """That of the `residuals` as a function, and its adjoint. Only a `closed_form` needs it."""
        return lambda change: (), lambda image: 0.0

    def stiffness(self, factor: Array) -> Array:
        """For each entry, a bound on the curvature of its cost. Only `Linear` asks for it."""
        return np.zeros((1, factor.shape[-1]), np.float32)

    def ridge(self) -> Scalar | None:
        """The strength of a penalty on the squared weights of the data sets concerned."""
        return None

    def known(self) -> Array | None:
        """The factor, if the constraint dictates it, with NaN for any entries that are free."""
        return None

    def rescaling(self, factor: Array) -> Scalar:
        """What each column is multiplied by in a result, if `scale` is "own" but some are free."""
        return 1.0

    def orient(self, factor: Array) -> Array:
        """The factor with each column multiplied by a number that brings it near the set."""
        if not self.signed:
            return factor
        # A sign that is plainly nearer wins. Otherwise the column's large entries become positive.
        kept, flipped = (
            squared(self.project(signed, np.ones((), np.float32), signed) - signed).sum(axis=-2)
            for signed in (factor, -factor)
        )
        negative = (factor * squared(factor)).real.sum(axis=-2) < 0
        flip = (2 * flipped < kept) | (negative & (flipped < 2 * kept))
        return factor * (1 - 2 * flip[..., None, :]).astype(np.int8)
