"""Anderson acceleration of a fixed-point iteration on flat vectors, with leading batch axes."""

from typing import NamedTuple

import numpy as np

from jaxcpd.linalg.arrays import Array, namespace
from jaxcpd.linalg.solves import invert


class History(NamedTuple):
    """A step's `residual` is its output less its input."""

    streak: Array
    """The steps in a row that have lowered the loss."""
    residual: Array
    moves: Array
    """How the latest steps' outputs differed from the ones before, newest first."""
    changes: Array
    """The same for their residuals. Those from before the streak are zero."""

    @classmethod
    def empty(cls, point: Array, depth: int) -> "History":
        xp, batch = namespace(point), point.shape[:-1]
        none = xp.zeros((*batch, depth, point.shape[-1]), point.dtype)
        return cls(xp.zeros(batch, np.int32), 0 * point, none, none)

    def after(self, move: Array, residual: Array, gained: Array | bool) -> "History":
        streak = (self.streak + 1) * gained
        changes = pushed(residual - self.residual, self.changes)
        xp, kept = namespace(streak), streak > 1
        if xp is not np:
            changes = xp.where(kept[..., None, None], changes, 0)
        elif not kept.all():
            changes[~kept] = 0
        return History(streak, residual, pushed(move, self.moves), changes)

    def leap(self) -> tuple[Array, Array]:
        """The mixture of the latest moves that would cancel the residual if all were linear.

        Near a saddle or in a swamp that points back uphill, so it comes with whether it leads on.
        """
        # A copy, for the reason given at `products._gram`.
        changes, residual = namespace(self.streak).conjugate(self.changes), self.residual[..., None]
        mixture = -(changes @ residual).real.mT @ invert((changes @ self.changes.mT).real)
        leap = mixture @ self.moves
        return leap[..., 0, :], (leap.conj() @ residual).real[..., 0, 0] > 0

    def momentum(self) -> Array:
        """Nesterov's share of the last move."""
        move = self.moves[..., 0, :]
        return (self.streak / (self.streak + 3)).astype(move.real.dtype)[..., None] * move


def pushed(newest: Array, older: Array) -> Array:
    return namespace(newest, older).concatenate([newest[..., None, :], older[..., :-1, :]], axis=-2)
