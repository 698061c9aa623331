"""Arrays that are not in memory."""

import math

import dask.array as da
import h5py
import numpy as np
import xarray as xr
import zarr


class Counted:
    """The least that an array must offer. It remembers the slices that were read."""

    def __init__(self, values, chunks=None):
        self._values, self.shape, self.dtype = values, values.shape, values.dtype
        self.chunks, self.reads = chunks, []

    def __getitem__(self, index):
        self.reads.append([(rows.start, rows.stop) for rows in index])
        return self._values[index]

    @property
    def passes(self):
        entries = sum(math.prod(stop - start for start, stop in read) for read in self.reads)
        return entries / self._values.size


def store(kind, values, path, chunks=(7, 5, 6)):
    if kind == "memmap":
        np.save(path.with_suffix(".npy"), values)
        return np.load(path.with_suffix(".npy"), mmap_mode="r")
    if kind == "HDF5":
        return h5py.File(path, "w").create_dataset("x", data=values, chunks=chunks)
    if kind == "Zarr":
        return zarr.create_array(path, data=values, chunks=chunks)
    if kind == "NetCDF":
        xr.DataArray(values, name="x").to_netcdf(path, encoding={"x": {"chunksizes": chunks}})
        return xr.open_dataarray(path)
    lazy = da.from_array(values, chunks)
    return lazy if kind == "Dask" else xr.DataArray(lazy)
