"""A data set as the user describes it."""

import functools
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxcpd.data.checks import known
from jaxcpd.data.entries import Entries
from jaxcpd.data.evolving import Evolving, Ragged, check_modes, parse_evolving
from jaxcpd.data.labels import as_index
from jaxcpd.data.listed_slices import joined
from jaxcpd.data.losses import as_loss
from jaxcpd.data.stored import Sliced, Values, behind, in_memory, unmasked
from jaxcpd.linalg.arrays import is_traced

Steps: TypeAlias = tuple[tuple[str, int, np.ndarray], ...]
"""What has been done to values, in order: "center" or "scale", the axis, and the means or sizes."""


class Data:
    """One measured array, the names of its modes, and what is known of its noise.

    Args:
        values: An array of order 2 or more: NumPy, JAX, masked, xarray, sparse (SciPy, pydata or
            JAX), or anything with `shape`, `dtype` and NumPy slicing, such as a memmap or an HDF5
            data set. It is never changed. NaN means missing.
        modes: A name for each axis. Modes of one name are coupled across data sets, and a name
            that is repeated within a data set is one factor. By default a `DataArray`'s dims, or
            `mode0`, `mode1`, ...
        sigma: The standard deviation of the noise, estimated if left out. An array gives each
            entry its own. It broadcasts against the values, by name if it is a `DataArray`.
        weight: Multiplies this data set's term of the loss.
        loss: Squared error unless given: `Huber()`, `Poisson()`, `NegativeBinomial()`,
            `Bernoulli()`, or a JAX function of (observed, modelled) arrays that gives each entry's
            loss. Like squared error, a function of your own is divided by sigma^2; give `sigma=1`
            to have it counted as it is.
        absent: What the unlisted entries of a sparse array are.
        evolving: For PARAFAC2, as in `{"time": "sample"}`: the factor of the first mode differs
            for each index of the second. The values may then be a list, or a mapping by label,
            with an array for each of those indices, of any length in the evolving mode. So may
            sigma and an offset.
    """

    steps: Steps = ()
    slices: Evolving | None = None

    def __init__(
        self,
        values: Values,
        modes: Sequence[str] | None = None,
        *,
        sigma: Any = None,
        weight: float = 1,
        loss: Any = None,
        absent: Literal["zero", "missing"] = "zero",
        evolving: Mapping[str, str] | None = None,
    ) -> None:
        self.labels: dict[int, np.ndarray] = {}
        if absent not in ("zero", "missing"):
            raise ValueError(f"absent must be 'zero' or 'missing', not {absent!r}.")
        loss = as_loss(loss)
        if evolving is not None and is_listed(values):
            given = _slices(values, absent)
            mode, by = parse_evolving(evolving)
            modes, array = self._from_slices(given, _slice_labels(values, by), modes, mode, by)
            beside = functools.partial(_beside, values, given, array)
            values, sigma, loss = array, beside(sigma), loss and loss.with_offset(beside)
        elif is_xarray(values, "DataArray"):
            self.labels = {
                axis: values.indexes[dim].to_numpy()
                for axis, dim in enumerate(values.dims)
                if dim in values.indexes
            }
            modes = values.dims if modes is None else modes
            values = values.variable
        elif "pandas" in sys.modules and isinstance(values, sys.modules["pandas"].DataFrame):
            self.labels, values = _frame_labels(values), values.to_numpy()
        elif is_xarray(values, "Variable") and modes is None:
            modes = values.dims
        self.values = as_array(values, absent == "missing")
        self.modes = _checked_modes(modes, len(self.values.shape))
        self.sigma = sigma
        self.weight, self.absent = weight, absent
        self.loss = loss
        if evolving is not None:
            self.evolve(*parse_evolving(evolving))

    @property
    def evolving(self) -> dict[str, str] | None:
        return {self.slices.mode: self.slices.by} if self.slices else None

    @property
    def where(self) -> tuple[Evolving, tuple[int, int]] | None:
        """Any slices, with their axis and the evolving one."""
        return (self.slices, self.slices.axes(self.modes)) if self.slices else None

    def _from_slices(
        self, slices: Sequence["Data"], labels: np.ndarray | None, modes: Any, mode: str, by: str
    ) -> tuple[tuple[str, ...], Ragged]:
        modes = _checked_modes((by, *slices[0].modes) if modes is None else modes, 0)
        names = np.arange(len(slices)) if labels is None else labels
        values, self.labels, self.slices = joined(slices, names, modes, mode, by)
        self.labels |= {} if labels is None else {modes.index(by): labels}
        return modes, values

    def evolve(self, mode: str, by: str) -> None:
        """The evolving mode's labels go to the slices, since no other data set can share them."""
        check_modes(mode, by, self.modes)
        shape, axis = tuple(self.values.shape), self.modes.index(by)
        if len(shape) != len(self.modes):
            raise ValueError(f"The values have shape {shape}, so need a mode for each axis.")
        if isinstance(self.values, Entries):
            self.values = np.asarray(self.values)
        if self.slices is None:
            count, length = shape[axis], shape[self.modes.index(mode)]
            rows = np.tile(self.labels.pop(self.modes.index(mode), np.arange(length)), count)
            names = self.labels.get(axis, np.arange(count))
            self.slices = Evolving(mode, by, names, np.full(count, length), rows)

    def __repr__(self) -> str:
        sigma = f"array of shape {np.shape(self.sigma)}" if np.ndim(self.sigma) else self.sigma
        return (
            f"Data(shape={tuple(self.values.shape)}, modes={self.modes}, sigma={sigma}, "
            f"weight={self.weight}{f', evolving={self.evolving}' * bool(self.slices)})"
        )


def _checked_modes(modes: Any, order: int) -> tuple[str, ...]:
    modes = list(map(unnamed, range(order))) if modes is None else modes
    if isinstance(modes, str | set) or not all(isinstance(mode, str) for mode in modes):
        raise TypeError(
            f"modes must be a string for each axis, such as ('sample', 'time'), not {modes!r}."
        )
    return tuple(map(str, modes))


def is_listed(values: Any) -> bool:
    """Whether slices come one by one. MATLAB's cells become arrays of objects."""
    cells = isinstance(values, np.ndarray) and values.dtype == object and values.ndim == 1
    return cells or isinstance(values, list | tuple | Mapping)


def _slices(given: Any, absent: Any = "zero") -> list[Data]:
    arrays = given.values() if isinstance(given, Mapping) else given
    slices = [own if isinstance(own, Data) else Data(own, absent=absent) for own in arrays]
    if not slices:
        raise ValueError("There are no slices.")
    if any(own.sigma is not None or own.loss or own.weight != 1 or own.steps for own in slices):
        raise ValueError(
            "A slice cannot have its own sigma, weight, loss, centring or scaling. Give those to "
            "the whole data set; sigma may be a list."
        )
    return slices


def _beside(values: Any, slices: Sequence[Data], whole: Ragged, given: Any) -> Any:
    """Sigmas or offsets as one array, if they come as the `values` did that make up `whole`."""
    if isinstance(given, Mapping) and isinstance(values, Mapping):
        known(values, given, "The data", "slice of the sigmas or offsets")
        given = [given[name] for name in values]
    listed = is_listed(given) and not isinstance(given, Mapping) and len(given)
    if not listed or np.ndim(given[0]) != len(whole.shape) - 1:
        return given
    arrays = _slices(given)
    for own, slice_, kept in zip(arrays, slices, whole.slices):
        labels = (np.array_equal(own.labels.get(k, x), x) for k, x in slice_.labels.items())
        turned = own.modes != slice_.modes and sorted(own.modes) == sorted(slice_.modes)
        if kept is not slice_.values or turned or not all(labels):
            raise ValueError(
                "With a list of sigmas or offsets, all slices and those must have their axes and "
                "labels in one order. Sort them alike."
            )
    return in_memory(Ragged([own.values for own in arrays], whole.by))


def _slice_labels(given: Any, by: str) -> np.ndarray | None:
    """A mapping's keys, or the coordinates that slices of a `DataArray` keep."""
    if isinstance(given, Mapping):
        return as_index(list(given)).to_numpy()
    if all(is_xarray(own, "DataArray") and by in own.coords for own in given):
        return as_index([own[by].values[()] for own in given]).to_numpy()
    return None


def _frame_labels(frame: Any) -> dict[int, np.ndarray]:
    """Its index and columns, unless they are pandas' own count from 0."""
    count = sys.modules["pandas"].RangeIndex
    return {
        axis: index.to_numpy()
        for axis, index in enumerate(frame.axes)
        if not (isinstance(index, count) and index.equals(count(len(index))))
    }


def unnamed(axis: int) -> str:
    """The mode of an axis that was given no name."""
    return f"mode{axis}"


def is_xarray(value: Any, kind: str) -> bool:
    """Whether a value is of a class of xarray, without the cost of importing it."""
    return "xarray" in sys.modules and isinstance(value, getattr(sys.modules["xarray"], kind))


def as_array(values: Values, absent_is_missing: bool = False) -> Values:
    """Something with a shape, a dtype and slicing, where NaN marks the missing entries."""
    if hasattr(values, "nse"):
        return Entries.of_jax(values, absent_is_missing)
    if hasattr(values, "nnz"):
        return Entries.of(values, absent_is_missing)
    if hasattr(getattr(values, "_meta", None), "nnz"):  # Dask's chunks are sparse.
        return Entries.of(values.compute(), absent_is_missing)
    if is_xarray(values, "Variable"):
        return as_array(behind(values), absent_is_missing)
    if isinstance(values, jax.Array):
        values = _unsharded(values)
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind == "V" and jnp.issubdtype(dtype, jnp.floating):
        values = values.astype(np.float32)  # NumPy knows no bfloat16 or float8.
    values = unmasked(values)
    dtype = getattr(values, "dtype", None)
    if isinstance(values, list | tuple) and len({getattr(own, "shape", 0) for own in values}) > 1:
        shapes = list(dict.fromkeys(map(np.shape, values)))
        if len(shapes) > 1:
            raise ValueError(
                f"The slices have different shapes, such as {shapes[0]} and {shapes[1]}. Say which "
                "mode differs, as in Data(slices, modes, evolving={'time': 'sample'})."
            )
    if isinstance(values, np.ndarray) or not hasattr(values, "shape"):
        return np.asarray(values)
    if isinstance(dtype, str | type):
        return Sliced(values, getattr(values, "chunks", None))
    return values if isinstance(dtype, np.dtype) else np.asarray(values)


def _unsharded(values: jax.Array) -> Values:
    """Explicit sharding would make every product ask where its result is to go."""
    if not any(jax.typeof(values).sharding.spec):
        return values
    if is_traced(values):
        return jax.sharding.reshard(values, jax.sharding.PartitionSpec())
    return np.asarray(values)


def all_modes(modes: Iterable[Sequence[str]]) -> list[str]:
    """Each mode of several data sets once, in order of first appearance."""
    return list(dict.fromkeys(mode for own in modes for mode in own))
