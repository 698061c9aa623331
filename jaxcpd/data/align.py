"""Line up shared modes by their labels."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxcpd.data.blocks import reduce_blocks
from jaxcpd.data.checks import fits_in_memory, listed
from jaxcpd.data.dataset import Data
from jaxcpd.data.entries import Entries
from jaxcpd.data.evolving import Ragged
from jaxcpd.data.labels import as_index, positions, snapped, union
from jaxcpd.data.stored import Index, Kept, Kernel, Taken, Values, in_memory, mapping_of
from jaxcpd.linalg.arrays import Array
from jaxcpd.linalg.node import changed

Labels = Mapping[tuple[str, str], np.ndarray]
"""The labels of each (data set, mode) that has any."""


def align(
    sets: Mapping[str, Data], aligned: Callable[[str, str], bool]
) -> tuple[dict[str, Data], Labels]:
    """Put each mode's indices in one order, with NaN where a data set lacks a label.

    `union` gives the order. `aligned(name, mode)` says which data sets take part.
    """
    sets = {name: copy.copy(data) for name, data in sets.items()}
    labels: dict[tuple[str, str], np.ndarray] = {}
    groups: dict[tuple[str, str | None], list[tuple[str, int]]] = {}
    for name, data in sets.items():
        for axis, mode in enumerate(data.modes):
            groups.setdefault((mode, None if aligned(name, mode) else name), []).append(
                (name, axis)
            )
    for (mode, _), axes in groups.items():
        given = {(n, axis): sets[n].labels[axis] for n, axis in axes if axis in sets[n].labels}
        if not given:
            continue
        common = next(iter(given.values()))
        if len(given) > 1:
            common, positions = _union(mode, given)
            if positions and len(given) < len(axes):
                bare = [name for name, axis in axes if (name, axis) not in given]
                raise ValueError(
                    f"The labels of mode {mode!r} differ between data sets, and {listed(bare)} has "
                    "none to be aligned by. Give it coordinates for that mode."
                )
            for (name, axis), position in positions.items():
                sets[name] = moved(sets[name], axis, position, len(common))
        labels.update({(name, mode): common.copy() for name, _ in axes})
    return sets, labels


def _union(
    mode: str, given: Mapping[tuple[str, int], np.ndarray]
) -> tuple[np.ndarray, dict[tuple[str, int], np.ndarray]]:
    """All labels, and where the indices go for each axis that is not in that order already."""
    finest = max(given.values(), key=lambda own: own.dtype.itemsize * (own.dtype.kind == "f"))
    indexes = {key: as_index(snapped(values, finest)) for key, values in given.items()}
    for key, index in indexes.items():
        if index.has_duplicates:
            raise ValueError(
                f"Data set {key[0]!r} has the label {index[index.duplicated()].tolist()[0]!r} more "
                f"than once in mode {mode!r}, so it cannot be aligned. Make the labels unique."
            )
        if not any(index.isin(other).any() for k, other in indexes.items() if k != key):
            raise ValueError(
                f"Data set {key[0]!r} shares no label of mode {mode!r} with the others (its own "
                f"begin {index[:3].tolist()}). Check their spelling and type, or couple different "
                "axes with Linear."
            )
    common = union(indexes.values())
    places = {k: positions(own, common) for k, own in indexes.items() if not own.equals(common)}
    return common.to_numpy(), places


def moved(data: Data, axis: int, position: np.ndarray, length: int) -> Data:
    """A data set with its values `placed`, and any arrays for its entries that differ there."""

    def along(array: Any) -> Any:
        varies = np.ndim(array) and array.shape[axis] > 1
        return placed(np.array(array), axis, position, length) if varies else array

    values = placed(data.values, axis, position, length)
    steps = tuple((kind, k, along(amounts)) for kind, k, amounts in data.steps)
    loss = data.loss and data.loss.with_offset(along)
    data = changed(data, values=values, sigma=along(data.sigma), loss=loss, steps=steps)
    if data.slices is None or data.modes[axis] != data.slices.by:
        return data
    sources = np.full(length, -1)
    sources[position] = np.arange(len(position))
    return changed(data, slices=data.slices.taken(sources))


def placed(values: Values, axis: int, position: np.ndarray, length: int) -> Values:
    """The values with index k of an axis at `position[k]`, and NaN where nothing goes."""
    shape = [length if k == axis else n for k, n in enumerate(values.shape)]
    if hasattr(values, "resized"):  # A stand-in has no values to move.
        return values.resized(shape)
    if isinstance(values, Ragged) and axis == values.by:
        return values.placed(position, length)
    held = isinstance(values, Entries | np.ndarray) and mapping_of(values) is None
    if length == values.shape[axis] == len(set(position.tolist())) and not held:
        return Reordered(values, axis, position)
    remedy = "Select the labels that all data sets have."
    fits_in_memory(16 * math.prod(shape), "A data set with gaps for the labels it lacks", remedy)
    placed = np.full(shape, np.nan, np.result_type(values.dtype, np.float32))
    placed[(slice(None),) * axis + (position,)] = in_memory(values)
    return placed


class Reordered:
    """Stored index k of an axis is index `position[k]` here.

    A pass still reads the blocks in the order in which they are stored.
    """

    def __init__(self, values: Values, axis: int, position: np.ndarray) -> None:
        self.values, self.axis, self.position = values, axis, position
        self.shape, self.dtype = tuple(values.shape), values.dtype

    def __getitem__(self, index: tuple[slice, ...]) -> Array:
        return Taken(self.values, self.axis, np.argsort(self.position))[index]

    def reduce_blocks(self, kernel: Kernel, kept: Kept) -> list[np.ndarray]:
        axis, position = self.axis, self.position

        def relabelled(block: Array, index: Index) -> Sequence[Array]:
            return kernel(block, (*index[:axis], position[index[axis]], *index[axis + 1 :]))

        totals = reduce_blocks(self.values, relabelled, kept)
        return [self._sorted(total) if axis in axes else total for total, axes in zip(totals, kept)]

    def _sorted(self, array: Array) -> Array:
        return array.take(np.argsort(self.position), self.axis)
