"""Data in the order in which a result has it."""

from typing import Any

import numpy as np

from jaxcpd.data.align import placed, positions
from jaxcpd.data.checks import known
from jaxcpd.data.dataset import Data, unnamed
from jaxcpd.data.gather import named_sets
from jaxcpd.data.stored import in_memory
from jaxcpd.linalg.node import changed
from jaxcpd.results.record import Record


def as_fitted(result: Record, data: Any, new: str | None = None) -> dict[str, Data]:
    """Data sets with their axes and labels in the result's order. Mode `new` is left as it is."""
    sets = named_sets(data)
    known(sets, result.models, "data", "data set of this result")
    fitted = {}
    for name, own in sets.items():
        modes, values = result.modes[name], own.values
        bare = all(mode == unnamed(axis) for axis, mode in enumerate(own.modes))
        order = list(range(len(own.modes)))
        if sorted(own.modes) == sorted(modes) and own.modes != modes:
            order = [own.modes.index(mode) for mode in modes]
            values = (values if hasattr(values, "transpose") else in_memory(values)).transpose(
                order
            )
        elif own.modes != modes and not (bare and len(own.modes) == len(modes)):
            raise ValueError(
                f"Data set {name!r} has modes {own.modes}, but was fitted with {modes}."
            )
        labels = {k: own.labels[old] for k, old in enumerate(order) if old in own.labels}
        for axis, mode in enumerate(modes):
            wanted, length = result.labels.get((name, mode)), len(result.factor(name, mode))
            if mode != new and wanted is not None and axis in labels:
                values = _reordered(
                    values, axis, labels.pop(axis), wanted, f"mode {mode!r} of {name!r}"
                )
            if mode != new and values.shape[axis] != length:
                raise ValueError(
                    f"Mode {mode!r} of data set {name!r} has length {values.shape[axis]}, but was "
                    f"fitted with {length}."
                )
        fitted[name] = changed(own, values=values, modes=modes, labels=labels)
    return fitted


def _reordered(values: Any, axis: int, labels: np.ndarray, wanted: np.ndarray, what: str) -> Any:
    if np.array_equal(labels, wanted):
        return values
    rows = positions(labels, wanted)
    if strange := labels[rows < 0].tolist():
        raise ValueError(f"The label {strange[0]!r} in {what} was not in the fit.")
    return placed(values, axis, rows, len(wanted))
