"""A data set with an evolving mode, as the rows of all its slices."""

from typing import Any, NamedTuple

import numpy as np

from jaxcpd.data.dataset import Data
from jaxcpd.data.evolving import profiles
from jaxcpd.data.stack import Stack
from jaxcpd.linalg.cp import CP, normalise
from jaxcpd.linalg.node import changed
from jaxcpd.linalg.products import as_slices, as_stack


class Flat(NamedTuple):
    """Data and an ordinary CP model of it, so that residuals need no case for an evolving mode.

    If one does evolve, the first axis has the rows of all slices that are `present` in the model.
    """

    data: Data
    model: CP
    present: np.ndarray | None = None

    @classmethod
    def of(cls, data: Data, model: CP) -> "Flat":
        if data.slices is None:
            return cls(data, model)
        axes, (weights, factors) = data.slices.axes(data.modes), model
        scores, stack = (factors[axis] for axis in axes)
        slices = profiles(stack, len(scores))
        present = ~np.isnan(slices).all(axis=-1)
        present &= np.arange(present.shape[1]) < data.slices.lengths[:, None]
        values, others = (
            Stack(data.values, axes, present),
            [k for k in range(len(factors)) if k not in axes],
        )
        rows = changed(
            data,
            values=values,
            modes=(data.slices.mode, *(data.modes[k] for k in others)),
            sigma=values.along(data.sigma) if np.ndim(data.sigma) else data.sigma,
            loss=data.loss and data.loss.with_offset(values.along),
            slices=None,
        )
        merged = (slices * scores[:, None])[present]
        return cls(rows, CP(weights, [merged, *(factors[k] for k in others)]), present)

    def axis(self, mode: str) -> int:
        """That of the slices is the first too."""
        return self.data.modes.index(mode) if mode in self.data.modes else 0

    def summed(self, values: np.ndarray, mode: str) -> np.ndarray:
        """From a value for each index of its `axis` to one for each row of a mode's factor."""
        if self.present is None or self.axis(mode):
            return values
        spread: Any = np.zeros(self.present.shape)
        spread[self.present] = values
        return spread.ravel() if mode in self.data.modes else spread.sum(axis=1)


def left_inverses(model: CP, axes: tuple[int, int], present: np.ndarray) -> list[np.ndarray]:
    """For `Flat` rows, what takes each slice to the core of the projected slices' CP model."""
    weights, factors = normalise(CP(model.weights, list(map(np.nan_to_num, model.factors))))
    sizes, seen = abs(weights) ** (1 / len(factors)), present.any(axis=1)
    factors[axes[0]] = factors[axes[0]] * seen[:, None]
    factors[axes[1]] = as_slices(factors[axes[1]], len(seen)) * seen.sum() ** 0.5
    inverses = [np.linalg.pinv(factor * sizes).mT for factor in factors]
    both = inverses[axes[0]][:, None, :, None] * inverses[axes[1]][:, :, None, :]
    rows = as_stack(both.reshape(*present.shape, -1))[present.ravel()]
    return [rows, *(own for k, own in enumerate(inverses) if k not in axes)]
