"""Stand-ins for the data sets of other processes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxcpd.data import sites
from jaxcpd.data.dataset import Data


class Elsewhere:
    """An array that another process has. Here it is zero, and is never passed over."""

    def __init__(self, shape: Any, dtype: Any) -> None:
        self.shape, self.dtype = tuple(shape), np.dtype(dtype)

    def __getitem__(self, index: Any) -> np.ndarray:
        return nothing(self.shape, self.dtype)[index]


def nothing(shape: Sequence[int], dtype: Any = float) -> np.ndarray:
    """Zeros that take no memory."""
    return np.broadcast_to(np.zeros((), dtype), shape)


def everyones(sets: Mapping[str, Data]) -> dict[str, Data]:
    """This process's data sets among stand-ins for the others', in the order of the processes."""
    for name, data in sets.items():
        if data.loss is not None:
            raise ValueError(
                f"Data set {name!r} has its own loss, and a fit across processes needs squared "
                "error. Set its outliers to NaN instead."
            )
    described = sites.by_name({name: _description(data) for name, data in sets.items()})
    if len({np.dtype(own["dtype"]).kind == "c" for own in described.values()}) > 1:
        raise TypeError("Across processes, pass all data sets as complex arrays if any is complex.")
    foreign = foreign_modes({name: own["modes"] for name, own in described.items()})
    labels = sites.by_name(
        {
            name: [(k, _plain(own)) for k, own in data.labels.items() if data.modes[k] in foreign]
            for name, data in sets.items()
        }
    )
    every = {}
    for name, own in described.items():
        every[name] = Data(Elsewhere(own.pop("shape"), own.pop("dtype")), **own)
        every[name].labels = {axis: np.array(*plain) for axis, plain in labels[name]}
    return every | dict(sets)


def foreign_modes(modes: Mapping[str, Sequence[str]]) -> set[str]:
    """The modes that other processes have, given those of each data set."""
    return {mode for name, own in modes.items() if not sites.has(name) for mode in own}


def _description(data: Data) -> dict[str, Any]:
    return {
        "shape": [int(length) for length in data.values.shape],
        "dtype": data.values.dtype.str,
        "modes": data.modes,
        "sigma": None if data.sigma is None else float(data.sigma),
        "weight": float(data.weight),
    }


def _plain(labels: np.ndarray) -> tuple[list, str]:
    """The arguments of `np.array` that give the labels again."""
    if labels.dtype.kind in "mM":
        return labels.astype(np.int64).tolist(), labels.dtype.str
    values = [label.item() if isinstance(label, np.generic) else label for label in labels]
    if not all(isinstance(label, str | int | float) for label in values):
        raise TypeError(
            "Across processes, the labels of a shared mode must be strings, numbers, or times "
            f"without a zone, not such as {values[0]!r}."
        )
    return values, labels.dtype.str
