"""A user's list of slices, checked against each other."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from jaxcpd.data.evolving import Evolving, Ragged, check_modes
from jaxcpd.data.labels import positions
from jaxcpd.data.stored import Values, in_memory


class Slice(Protocol):
    values: Values
    modes: tuple[str, ...]
    labels: dict[int, np.ndarray]


class Joined(NamedTuple):
    """Slices as one array, with the labels of the modes that they share."""

    values: Ragged
    labels: dict[int, np.ndarray]
    slices: Evolving


def joined(
    slices: Sequence[Slice], names: np.ndarray, modes: Sequence[str], mode: str, by: str
) -> Joined:
    """A slice whose axes have the modes' names goes by those, and one with labels by its labels."""
    check_modes(mode, by, modes)
    within = [own for own in modes if own != by]
    arrays, labels = zip(*(_in_order(own, n, within) for own, n in zip(slices, names.tolist())))
    values, common = list(arrays), {}
    for axis, shared in enumerate(within):
        if shared != mode and (own := _agreed(values, labels, names, axis, shared)) is not None:
            common[modes.index(shared)] = own
    axis = within.index(mode)
    rows = [own.get(axis, np.arange(array.shape[axis])) for own, array in zip(labels, values)]
    if len({own.dtype.kind in "iuf" for own in rows}) > 1:
        rows = [own.astype(object) for own in rows]
    evolving = Evolving(mode, by, names, np.array(list(map(len, rows))), np.concatenate(rows))
    return Joined(Ragged(values, modes.index(by)), common, evolving)


def _in_order(
    given: Slice, name: object, modes: Sequence[str]
) -> tuple[Values, dict[int, np.ndarray]]:
    values = given.values
    if len(values.shape) != len(modes) or np.dtype(values.dtype).kind not in "biufc":
        raise ValueError(
            f"Slice {name!r} must be an array of numbers with the modes {tuple(modes)}, not "
            f"{values.dtype} of shape {tuple(values.shape)}."
        )
    if sorted(given.modes) != sorted(modes) or list(given.modes) == modes:
        return values, given.labels
    order = list(map(given.modes.index, modes))
    labels = {k: given.labels[old] for k, old in enumerate(order) if old in given.labels}
    return in_memory(values).transpose(order), labels


def _agreed(
    values: list[Values],
    labels: Sequence[Mapping[int, np.ndarray]],
    names: np.ndarray,
    axis: int,
    mode: str,
) -> np.ndarray | None:
    """The labels of a shared axis, if it has any. The `values` are put in their order."""
    first = next((k for k, own in enumerate(labels) if axis in own), 0)
    common, length = labels[first].get(axis), values[first].shape[axis]
    for k, name in enumerate(listed := names.tolist()):
        what = f"Slice {name!r} differs from slice {listed[first]!r} in mode {mode!r}"
        if values[k].shape[axis] != length:
            raise ValueError(
                f"{what}, which does not evolve: its length is {values[k].shape[axis]}, not "
                f"{length}. Fill what it lacks with NaN."
            )
        if common is None or np.array_equal(own := labels[k].get(axis, common), common):
            continue
        if len(np.unique(places := positions(common, own))) < length or places.min() < 0:
            raise ValueError(f"{what}, which does not evolve: they have other labels there.")
        values[k] = in_memory(values[k]).take(places, axis)
    return common
