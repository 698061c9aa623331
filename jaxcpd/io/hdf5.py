"""HDF5 files."""

from typing import Any

import numpy as np

from jaxcpd.io.netcdf import check_filters, hdf5_arrays, read_netcdf
from jaxcpd.io.request import Request, check_backed, choose


def read_hdf5(request: Request) -> Any:
    import h5py

    from jaxcpd.io.lazy import Stored
    from jaxcpd.io.packing import unpacked

    file = h5py.File(request.path, "r")
    if "_NCProperties" in file.attrs:
        file.close()
        return read_netcdf(request)
    arrays = {name: Stored(array) for name, array in hdf5_arrays(file).items()}
    shapes = {name: array.shape for name, array in arrays.items() if array.dtype.kind in "biufc"}
    name = choose(shapes, request.variable and request.variable.lstrip("/"))
    array = file[name]
    if not array.is_virtual:
        check_backed(name, array.shape, request.path)
    scales = [dim[0] if len(dim) else None for dim in array.dims]
    names = [
        dim.label or (scale and scale.name.rpartition("/")[2])
        for dim, scale in zip(array.dims, scales)
    ]
    labels = [_labels(scale, length) for scale, length in zip(scales, array.shape)]
    check_filters(name, array)
    return unpacked(arrays[name].labelled(names, labels).rename(name), array.attrs, array.fillvalue)


def _labels(scale: Any, length: int) -> np.ndarray | None:
    if scale is None or scale.shape != (length,):
        return None
    return scale.asstr("utf-8")[()].astype(str) if scale.dtype.kind in "OS" else scale[()]
