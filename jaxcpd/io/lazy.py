"""Arrays that stay on disk until they are indexed. Importing this imports xarray."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from xarray.core import indexing

from jaxcpd.io.request import check_room, dense, sized


class Stored(xr.backends.BackendArray):
    """Anything that can be sliced, with its axes in the given order."""

    def __init__(self, source: Any, order: Sequence[int] | None = None) -> None:
        self.source = source
        self.order = list(range(len(source.shape)) if order is None else order)
        self.shape = tuple(source.shape[axis] for axis in self.order)
        self.paired = source.dtype.names == ("real", "imag")  # MATLAB's complex numbers.
        self.dtype = np.result_type(source.dtype[0], 1j) if self.paired else source.dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        basic = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, basic, self._block)

    def __array__(self, dtype: Any = None, /, *, copy: Any = None) -> np.ndarray:
        size = math.prod(self.shape) * self.dtype.itemsize
        check_room(size, f"An array of {sized(self.shape)}", "Save it as a variable of its own.")
        return np.asarray(self._block((slice(None),) * len(self.shape)), dtype)

    def _block(self, key: tuple[Any, ...]) -> np.ndarray:
        block = np.asarray(self.source[tuple(key[k] for k in np.argsort(self.order))])
        if self.paired:
            block = block["real"] + 1j * block["imag"]
        kept = [axis for axis, part in zip(self.order, key) if isinstance(part, slice)]
        return block.transpose([sorted(kept).index(axis) for axis in kept])

    def labelled(
        self, names: Sequence[str | None] = (), labels: Sequence[Any] = ()
    ) -> xr.DataArray:
        array = dense(indexing.LazilyIndexedArray(self), names, labels)
        if chunks := getattr(self.source, "chunks", None):
            sizes = [chunks[axis] for axis in self.order]
            array.encoding["preferred_chunks"] = dict(zip(array.dims, sizes))
        return array


def transposed(array: xr.DataArray, order: Sequence[int]) -> xr.DataArray:
    """Unlike xarray's own transpose, this still reads a block of a file as plain slices."""
    dims = [array.dims[axis] for axis in order]
    if array.variable._in_memory:
        return array.transpose(*dims)
    values = indexing.LazilyIndexedArray(Stored(array.variable, order))
    turned = xr.DataArray(xr.Variable(dims, values), array.coords, name=array.name)
    turned.attrs, turned.encoding = array.attrs, array.encoding
    return turned
