"""Some indices of a mode, as data sets of their own."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxcpd.data.dataset import Data
from jaxcpd.data.entries import Entries
from jaxcpd.data.stored import Taken, Values, mapping_of
from jaxcpd.linalg.node import changed


def subset(sets: Mapping[str, Data], mode: str, rows: np.ndarray) -> dict[str, Data]:
    """The `rows` must be rising. A data set without the mode stays whole."""
    return {
        name: _subset(own, own.modes.index(mode), rows) if mode in own.modes else own
        for name, own in sets.items()
    }


def _subset(data: Data, axis: int, rows: np.ndarray) -> Data:
    def along(array: Any) -> Any:
        return array.take(rows, axis) if np.ndim(array) and array.shape[axis] > 1 else array

    sliced = data.slices is not None and data.modes[axis] == data.slices.by
    return changed(
        data,
        slices=data.slices.taken(rows) if data.slices and sliced else data.slices,
        values=_taken(data.values, axis, rows),
        sigma=along(data.sigma),
        loss=data.loss and data.loss.with_offset(along),
        steps=tuple((kind, k, along(amounts)) for kind, k, amounts in data.steps),
        labels={k: own[rows] if k == axis else own for k, own in data.labels.items()},
    )


def _taken(values: Values, axis: int, rows: np.ndarray) -> Values:
    if isinstance(values, np.ndarray | jax.Array) and mapping_of(values) is None:
        return values.take(rows, axis)
    stored = Taken(values, axis, rows)
    if not isinstance(values, Entries):
        return stored
    kept = np.isin(values.indices[axis], rows)
    indices = values.indices[:, kept]
    indices[axis] = np.searchsorted(rows, indices[axis])
    return Entries(indices, values.values[kept], stored.shape, values.missing)
