"""From whatever the user passes as data to checked, named data sets."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxcpd.data.checks import known, listed, positive
from jaxcpd.data.dataset import Data, is_xarray
from jaxcpd.data.labels import as_index, positions
from jaxcpd.data.levels import broadcasting
from jaxcpd.linalg.arrays import Array, is_traced
from jaxcpd.linalg.node import changed


def gather(data: Any) -> dict[str, Data]:
    """Checked data sets that are all joined through shared modes."""
    sets = named_sets(data)
    check_connected(sets)
    return sets


def named_sets(data: Any) -> dict[str, Data]:
    if isinstance(data, list | tuple) and any(
        isinstance(item, Data) or is_xarray(item, "DataArray") for item in data
    ):
        raise TypeError("Give each data set a name: pass {'name': Data(...), ...}, not a list.")
    named = dict(data) if isinstance(data, Mapping) else {"data": data}
    if not named:
        raise ValueError("There are no data sets to fit.")
    sets = {}
    for name, value in named.items():
        if not isinstance(name, str):
            raise TypeError(f"The name of a data set must be a string, not {name!r}.")
        if type(value).__module__.startswith("jaxcpd.") and not isinstance(value, Data):
            raise TypeError(f"This takes data sets, not a {type(value).__name__}.")
        own = sets[name] = value if isinstance(value, Data) else Data(value)
        _check(name, own)
        if np.ndim(own.sigma):
            own = sets[name] = changed(own, sigma=_by_entry(name, "sigma", own, own.sigma))
        if own.loss is not None and own.loss.offset is not None:
            offset = np.asarray(_by_entry(name, "offset", own, own.loss.offset), float)
            sets[name] = changed(own, loss=changed(own.loss, offset=offset))
    return sets


def _check(name: str, data: Data) -> None:
    shape, what = tuple(data.values.shape), f"Data set {name!r}"
    if is_traced((data.values, data.sigma, data.weight)):
        raise TypeError(
            f"{what} is being traced. Build the Problem outside jit and vmap, and pass traced "
            "values to problem.replace(...)."
        )
    if np.dtype(data.values.dtype).kind not in "biufc":
        raise TypeError(f"{what} must hold numbers, but its dtype is {data.values.dtype}.")
    if len(shape) < 2:
        raise ValueError(
            f"{what} has shape {shape}, and needs at least two modes. "
            "Pass a vector as a matrix with one column."
        )
    if len(data.modes) != len(shape):
        raise ValueError(
            f"{what} has shape {shape} but {len(data.modes)} mode names ({listed(data.modes)}). "
            "Give one name for each axis."
        )
    for mode, length in zip(data.modes, shape):
        if np.isnan(length):
            raise ValueError(
                f"{what} has chunks of unknown size in mode {mode!r}. Call its "
                "compute_chunk_sizes() first."
            )
        if length == 0:
            raise ValueError(f"{what} is empty: mode {mode!r} has length 0.")
        if length != (first := shape[data.modes.index(mode)]):
            raise ValueError(
                f"{what} repeats mode {mode!r} with lengths {first} and {length}. "
                "A repeated mode is one factor; rename one of the axes."
            )
    if data.slices is not None and np.dtype(data.values.dtype).kind == "c":
        raise TypeError(f"{what} is complex, and an evolving mode needs real data.")
    if data.sigma is not None and not np.ndim(data.sigma):
        positive(data.sigma, f"The sigma of data set {name!r}")
    positive(data.weight, f"The weight of data set {name!r}")


def _by_entry(name: str, what: str, data: Data, array: Any) -> Array:
    """An array in the order of the values. It goes by whichever names and labels it has."""
    if hasattr(array, "iloc"):
        array = _from_pandas(array, data)
    if is_xarray(array, "DataArray"):
        known(array.dims, data.modes, f"The {what} of data set {name!r}", "mode")
        slices = data.slices
        index: Any = slices and array.indexes.get(slices.mode)
        rows = slices.each_labels if slices and index is not None else ()
        if slices and not all(index[: len(own)].equals(as_index(own)) for own in rows):
            raise ValueError(
                f"The {what} of data set {name!r} must have the values' labels in mode "
                f"{slices.mode!r}, in their order, or none."
            )
        for axis, labels in data.labels.items():
            if (index := array.indexes.get(mode := data.modes[axis])) is not None:
                if index.has_duplicates and not np.array_equal(index, labels):
                    raise ValueError(
                        f"The {what} of data set {name!r} repeats a label of mode {mode!r}, so it "
                        "cannot be aligned. Make the labels unique."
                    )
                places = np.arange(len(index)) if index.has_duplicates else positions(labels, index)
                array = array.drop_vars(mode).pad({mode: (0, 1)}).isel({mode: places})
        lacking = [mode for mode in data.modes if mode not in array.dims]
        array = array.expand_dims(lacking).transpose(*data.modes).values
    return broadcasting(name, what, array, tuple(data.values.shape))


def _from_pandas(given: Any, data: Data) -> Any:
    """A frame lies along the last two modes, and a series along the last that has its labels."""
    import xarray as xr

    labels = Data(given.to_frame(0) if given.ndim == 1 else given).labels
    dims = data.modes[-given.ndim :]
    if given.ndim == 1 and 0 in labels:
        shared = [k for k, own in data.labels.items() if (positions(own, labels[0]) >= 0).any()]
        dims = (data.modes[max(shared, default=-1)],)
    coords = {dim: labels[axis] for axis, dim in enumerate(dims) if axis in labels}
    return xr.DataArray(given.to_numpy(), coords, dims)


def check_connected(sets: Mapping[str, Data]) -> None:
    first, *apart = sets
    joined, modes = [first], set(sets[first].modes)
    while near := [name for name in apart if modes & set(sets[name].modes)]:
        joined += near
        modes.update(*(sets[name].modes for name in near))
        apart = [name for name in apart if name not in near]
    if apart:
        names = "; ".join(f"{name!r} has {listed(data.modes)}" for name, data in sets.items())
        raise ValueError(
            f"Data sets {listed(apart)} have no mode in common with {listed(joined)}, so nothing "
            f"would be coupled ({names}). Give shared modes one name, or fit them separately."
        )
