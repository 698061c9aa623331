"""NumPy's .npy and .npz files."""

import math
import zipfile
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from jaxcpd.io.request import (
    DAMAGED,
    Refusal,
    Request,
    check_room,
    choose,
    dense,
    no_variable,
    sized,
    sparse_matrix,
)


def read_npy(request: Request) -> Any:
    no_variable(request)
    with request.path.open("rb") as file:
        _, dtype = _header(file, request.path.stat().st_size)
    if dtype.kind not in "biufc":
        raise Refusal(f"Its dtype is {dtype}. Save an array of numbers; nothing is unpickled.")
    return dense(npy.open_memmap(request.path, mode="r"))


def read_npz(request: Request) -> Any:
    with zipfile.ZipFile(request.path) as archive:
        headers = {}
        for member in archive.infolist():
            if member.filename.endswith(".npy"):
                with archive.open(member) as file:
                    headers[member.filename[:-4]] = _header(file, member.file_size)
        if request.variable is None and {"format", "shape", "data"} <= headers.keys():
            import scipy.sparse

            return sparse_matrix(scipy.sparse.load_npz(request.path), request)
        shapes = {name: shape for name, (shape, dtype) in headers.items() if dtype.kind in "biufc"}
        name = choose(shapes, request.variable)
        size = archive.getinfo(f"{name}.npy").file_size
        check_room(size, f"Array {name!r}", "Save it as .npy, which is read in blocks.")
        with archive.open(f"{name}.npy") as file:
            return dense(npy.read_array(file, allow_pickle=False)).rename(name)


def _header(file: IO[bytes], size: int) -> tuple[tuple[int, ...], np.dtype]:
    """The shape and dtype of an array, which must fit in the `size` bytes that hold it."""
    old = npy.read_magic(file) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)
    if not dtype.hasobject and math.prod(shape) * dtype.itemsize > size - file.tell():
        raise Refusal(f"An array of {sized(shape)} does not fit in its {size:,} bytes. {DAMAGED}")
    return shape, dtype
