"""Data in the order in which a result has it."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from jaxcpd.analysis.residuals import entrywise, profile
from jaxcpd.analysis.slices import Flat
from jaxcpd.data.align import moved
from jaxcpd.data.checks import known
from jaxcpd.data.dataset import Data, Steps, is_listed, unnamed
from jaxcpd.data.evolving import Evolving
from jaxcpd.data.gather import named_sets
from jaxcpd.data.labels import as_index, positions
from jaxcpd.data.losses import Loss
from jaxcpd.data.preprocess import redone, undone
from jaxcpd.data.stored import in_memory
from jaxcpd.linalg.cp import CP
from jaxcpd.linalg.node import changed
from jaxcpd.results.losses import loss_of
from jaxcpd.results.record import Record


def as_fitted(
    result: Record, data: Any, new: str | None = None, prepared: bool = False
) -> dict[str, Data]:
    """Data sets in the result's order of axes and labels, and centred and scaled as its were.

    Mode `new` keeps its own indices. Values that are `prepared` stay as they are, and so do the
    very ones that were fitted.
    """
    sets = given_sets(result, data)
    known(sets, result.models, "data", "data set of this result")
    fitted = {}
    for name, own in sets.items():
        steps = () if prepared else result.preprocessing.get(name, ())
        redo = bool(steps) and not _same(own.steps, steps)
        bare, shape = not own.steps, _shape(result, name)
        own = _in_order(result, name, undone(own) if redo else changed(own, steps=()), new)
        own = _with_loss(result, name, own, new)
        if redo and bare and tuple(own.values.shape) == shape:
            redo = not is_fitted(result, {name: own})
        axes = [axis for axis, mode in enumerate(own.modes) if mode == new]
        fitted[name] = redone(own, steps, axes) if redo else changed(own, steps=steps)
    return fitted


def given_sets(result: Record, data: Any) -> dict[str, Data]:
    """A bare list of slices evolves as the fitted ones did."""
    named = dict(data) if isinstance(data, Mapping) else {"data": data}
    for name, slices in result.evolving.items():
        if is_listed(named.get(name)):
            named[name] = Data(named[name], result.modes[name], evolving={slices.mode: slices.by})
    return named_sets(named if result.evolving else data)


def new_mode(result: Record, data: Any, among: Collection[str]) -> str | None:
    """The first of some modes whose length or labels show other indices than were fitted."""
    for name, own in given_sets(result, data).items():
        for axis, mode in enumerate(_modes(result, name, own) if name in result.models else ()):
            if mode not in among or any(mode == other.mode for other in result.evolving.values()):
                continue
            old, labels = result.labels.get((name, mode)), own.labels.get(axis)
            if old is not None and labels is not None:
                if (positions(labels, old) < 0).any():
                    return mode
            elif own.values.shape[axis] != len(result.factor(name, mode)):
                return mode
            elif own.slices and (fitted := result.evolving.get(name)) and mode == fitted.by:
                ragged = own.slices.lengths.min() < own.slices.lengths.max()
                if ragged and not np.array_equal(own.slices.lengths, fitted.lengths):
                    return mode
    return None


def is_fitted(result: Record, sets: Mapping[str, Data]) -> bool:
    """Whether the model explains as much of each data set as it did of the fitted one."""
    for name, own in sets.items():
        rows, (weights, factors), _ = Flat.of(own, result[name])
        values = entrywise(name, rows, result.sigma[name])[0]
        error, norm = (
            profile(values, CP(w, factors), 0).squares.sum() for w in (weights, 0 * weights)
        )
        if not np.isclose(error, norm * result.errors[name], 1e-3, 1e-9 * norm):
            return False
    return True


def _with_loss(result: Record, name: str, data: Data, new: str | None) -> Data:
    """The fitted loss and offset, unless the data brings its own."""
    fitted, given = loss_of(result, name), data.loss
    if fitted is None:
        return data
    if given is not None and type(given) is not type(fitted) and fitted.has_link:
        raise ValueError(f"Data set {name!r} was fitted with the loss {type(fitted).__name__}.")
    if given is not None and (given.offset is not None or fitted.offset is None):
        return data
    if has_offset_along(fitted, data.modes, new):
        raise ValueError(
            f"Each index of mode {new!r} of {name!r} had its own offset. Give the new ones theirs, "
            f"as Data(values, loss={type(fitted).__name__}(offset=...))."
        )
    return changed(data, loss=fitted)


def has_offset_along(loss: Loss, modes: Sequence[str], mode: str | None) -> bool:
    return any(m == mode and n > 1 for m, n in zip(modes, getattr(loss.offset, "shape", ())))


def _same(first: Steps, second: Steps) -> bool:
    return len(first) == len(second) and all(
        a[:2] == b[:2] and np.array_equal(a[2], b[2], equal_nan=True) for a, b in zip(first, second)
    )


def _modes(result: Record, name: str, data: Data) -> tuple[str, ...]:
    """The fitted mode of each of its axes."""
    modes = result.modes[name]
    if sorted(data.modes) == sorted(modes):
        return data.modes
    if data.modes != tuple(map(unnamed, range(len(modes)))):
        raise ValueError(f"Data set {name!r} has modes {data.modes}, but was fitted with {modes}.")
    return modes


def _in_order(result: Record, name: str, data: Data, new: str | None) -> Data:
    modes, given, values = result.modes[name], _modes(result, name, data), data.values
    order = list(range(len(modes)))
    if given != modes:
        order = [given.index(mode) for mode in modes]
        values = values if hasattr(values, "transpose") else in_memory(values)
        sigma = np.transpose(data.sigma, order) if np.ndim(data.sigma) else data.sigma
        loss = data.loss and data.loss.with_offset(lambda offset: offset.transpose(order))
        data = changed(data, values=values.transpose(order), sigma=sigma, loss=loss)
    labels = {k: data.labels[old] for k, old in enumerate(order) if old in data.labels}
    data, slices = changed(data, modes=modes, labels=labels), result.evolving.get(name)
    if slices is not None and data.slices is None:
        data.evolve(slices.mode, slices.by)
    if data.evolving != (slices and {slices.mode: slices.by}):
        raise ValueError(f"Data set {name!r} was not fitted with evolving={data.evolving}.")
    for axis, mode in enumerate(modes):
        if slices is not None and mode == slices.mode:
            continue
        wanted, length = result.labels.get((name, mode)), len(result.factor(name, mode))
        if mode != new and wanted is not None and axis in labels:
            data = _reordered(data, axis, labels.pop(axis), wanted, f"mode {mode!r} of {name!r}")
        if mode != new and (found := data.values.shape[axis]) != length:
            raise ValueError(
                f"Mode {mode!r} of data set {name!r} has length {found}, but was "
                f"fitted with {length}."
            )
    if slices is not None and data.slices is not None and new != slices.by:
        _check_slices(name, data.slices, slices)
    return data


def _check_slices(name: str, given: Evolving, fitted: Evolving) -> None:
    """A slice may be absent, padded, or without its labels. Otherwise its rows must be the same."""
    for label, own, old in zip(given.names.tolist(), given.each_labels, fitted.each_labels):
        bare = any(np.array_equal(rows, np.arange(len(rows))) for rows in (own, old))
        alike = len(own) >= len(old) and (bare or as_index(own[: len(old)]).equals(as_index(old)))
        if len(own) and not alike:
            raise ValueError(
                f"Slice {label!r} of {name!r} has other rows in mode {fitted.mode!r} than were "
                "fitted. Use transform for new slices."
            )


def _shape(result: Record, name: str) -> tuple[int, ...]:
    shape = list(result[name].shape)
    if slices := result.evolving.get(name):
        shape[result.modes[name].index(slices.mode)] //= len(slices.lengths)
    return tuple(shape)


def _reordered(data: Data, axis: int, labels: np.ndarray, wanted: np.ndarray, what: str) -> Data:
    if np.array_equal(labels, wanted):
        return data
    rows = positions(labels, wanted)
    if strange := labels[rows < 0].tolist():
        raise ValueError(f"The label {strange[0]!r} in {what} was not in the fit.")
    return moved(data, axis, rows, len(wanted))
