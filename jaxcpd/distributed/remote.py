"""Stand-ins for the data sets of other processes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxcpd.data.dataset import Data
from jaxcpd.forms.base import Bases, Form
from jaxcpd.forms.dense import Dense
from jaxcpd.forms.masked import Masked
from jaxcpd.forms.projection import Projection
from jaxcpd.linalg.arrays import double, nothing

Exchange = Callable[[dict[str, Any]], dict[str, Any]]
"""From plain facts about this process's data sets, by name, to those about all."""


class Remote:
    """An array that another process has. Here it is zero, and is never passed over."""

    def __init__(self, shape: Any, dtype: Any) -> None:
        self.shape, self.dtype = tuple(shape), np.dtype(dtype)

    def __getitem__(self, index: Any) -> np.ndarray:
        return nothing(self.shape, self.dtype)[index]

    def resized(self, shape: Sequence[int]) -> "Remote":
        return Remote(shape, self.dtype)


class RemoteDense(Dense):
    def project(self, bases: Bases) -> Projection:
        dtype = double(self.values.dtype)
        sizes = [n if b is None else b.shape[1] for n, b in zip(self.shape, bases)]
        alike = tuple(None if basis is None else np.asarray(basis, dtype) for basis in bases)
        return Projection(alike, (), nothing(sizes, dtype), self.scale)


class RemoteMasked(Masked):
    """Its observations are known only as a total, and as counts along the shared modes."""

    counts: Any
    total: int

    def observed(self, axis: int) -> np.ndarray | None:
        return None if self.counts[axis] is None else np.array(self.counts[axis])

    @property
    def entries(self) -> int:
        return self.total

    def loaded(self) -> Form:
        return Masked(self.scale, self.values, self.mask, None)


def with_remote_sets(sets: dict[str, Data], exchange: Exchange) -> dict[str, Data]:
    """This process's data sets among stand-ins for the others', in the order of the processes."""
    for name, data in sets.items():
        if data.loss is not None:
            raise ValueError(
                f"Data set {name!r} has its own loss, and a fit across processes needs squared "
                "error. Set its outliers to NaN instead."
            )
        if data.slices:
            raise ValueError(f"Data set {name!r} has an evolving mode, so needs a single process.")
        if np.ndim(data.sigma):
            raise ValueError(
                f"Data set {name!r} has an array of sigmas, and a fit across processes needs one."
            )
    described = exchange({name: _description(data) for name, data in sets.items()})
    if len({np.dtype(own["dtype"]).kind == "c" for own in described.values()}) > 1:
        raise TypeError("Across processes, pass all data sets as complex arrays if any is complex.")
    foreign = {mode for name, own in described.items() if name not in sets for mode in own["modes"]}
    labels = exchange(
        {
            name: [(k, _plain(own)) for k, own in data.labels.items() if data.modes[k] in foreign]
            for name, data in sets.items()
        }
    )
    every = {}
    for name, own in described.items():
        every[name] = Data(Remote(own.pop("shape"), own.pop("dtype")), **own)
        every[name].labels = {axis: np.array(*plain) for axis, plain in labels[name]}
    return every | sets


def with_remote_forms(
    forms: dict[str, Form], sets: Mapping[str, Data], exchange: Exchange
) -> dict[str, Form]:
    forms = {name: form.in_memory() for name, form in forms.items()}
    foreign = {mode for name, data in sets.items() if name not in forms for mode in data.modes}
    facts = exchange({n: _facts(n, form, sets[n].modes, foreign) for n, form in forms.items()})
    return {name: forms.get(name) or _remote_form(**facts[name]) for name in sets}


def _facts(name: str, form: Form, modes: Sequence[str], foreign: set[str]) -> dict[str, Any]:
    if not isinstance(form, Dense | Masked):
        raise ValueError(f"Data set {name!r} is sparse; across processes, pass a dense array.")
    counts = [
        observed.tolist() if mode in foreign else None
        for axis, mode in enumerate(modes)
        if (observed := form.observed(axis)) is not None
    ]
    return {
        "shape": [int(length) for length in form.shape],
        "dtype": form.values.dtype.str,
        "scale": float(form.scale),
        "entries": form.entries,
        "counts": counts,
    }


def _remote_form(shape: list[int], dtype: str, scale: float, entries: int, counts: list) -> Form:
    if not counts:
        return RemoteDense(np.float64(scale), Remote(shape, dtype))
    zeros, mask = nothing(shape, dtype), nothing(shape, bool)
    return RemoteMasked(np.float64(scale), zeros, mask, None, counts, entries)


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
