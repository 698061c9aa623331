"""HDF5 files."""

from typing import Any

import numpy as np

from jaxcpd.files.netcdf import read_netcdf
from jaxcpd.files.request import Request, check_backed, choose


def read_hdf5(request: Request) -> Any:
    import h5py

    from jaxcpd.files.lazy import Stored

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
    return arrays[name].labelled(names, labels).rename(name)


def hdf5_arrays(file: Any) -> dict[str, Any]:
    """Every array in a file, by its path. Links to other files are not followed."""
    names: list[str] = []
    file.visit(names.append)
    return {name: file[name] for name in names if getattr(file[name], "shape", None)}


def check_vectors(arrays: dict[str, Any], request: Request) -> None:
    """xarray loads labels as it opens a file, so their size must be checked before that."""
    for name, array in arrays.items():
        if len(array.shape) == 1:
            check_backed(name, array.shape, request.path)


def _labels(scale: Any, length: int) -> np.ndarray | None:
    if scale is None or scale.shape != (length,):
        return None
    return scale.asstr("utf-8")[()].astype(str) if scale.dtype.kind in "OS" else scale[()]
