"""Data in the order in which a result has it."""

from typing import Any

import numpy as np

from jaxcpd.data.align import moved, positions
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
            values = values if hasattr(values, "transpose") else in_memory(values)
            sigma = np.transpose(own.sigma, order) if np.ndim(own.sigma) else own.sigma
            own = changed(own, values=values.transpose(order), sigma=sigma)
        elif own.modes != modes and not (bare and len(own.modes) == len(modes)):
            raise ValueError(
                f"Data set {name!r} has modes {own.modes}, but was fitted with {modes}."
            )
        labels = {k: own.labels[old] for k, old in enumerate(order) if old in own.labels}
        for axis, mode in enumerate(modes):
            wanted, length = result.labels.get((name, mode)), len(result.factor(name, mode))
            if mode != new and wanted is not None and axis in labels:
                own = _reordered(own, axis, labels.pop(axis), wanted, f"mode {mode!r} of {name!r}")
            if mode != new and (found := own.values.shape[axis]) != length:
                raise ValueError(
                    f"Mode {mode!r} of data set {name!r} has length {found}, but was "
                    f"fitted with {length}."
                )
        fitted[name] = changed(own, modes=modes, labels=labels)
    return fitted


def _reordered(data: Data, axis: int, labels: np.ndarray, wanted: np.ndarray, what: str) -> Data:
    if np.array_equal(labels, wanted):
        return data
    rows = positions(labels, wanted)
    if strange := labels[rows < 0].tolist():
        raise ValueError(f"The label {strange[0]!r} in {what} was not in the fit.")
    return moved(data, axis, rows, len(wanted))
