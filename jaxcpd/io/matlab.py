"""MATLAB files of every version.

Both loaders give plain values: a dict for a struct or an object, an array of objects for a cell
array, a vector of strings for text, and `None` for what only MATLAB can open.
"""

import math
import warnings
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from jaxcpd.io import toolboxes
from jaxcpd.io.request import (
    DAMAGED,
    Refusal,
    Request,
    check_backed,
    check_room,
    choose,
    dense,
    sized,
    some,
    sparse_matrix,
)

_DEFLATE = 1040
"""No zlib stream expands by more than this."""


def read_matlab(request: Request) -> Any:
    import scipy.io

    wanted = (request.variable or "").split(".")[0]
    with request.path.open("rb") as file:
        is_hdf5 = scipy.io.matlab.matfile_version(file)[0] == 2
    load = _load_hdf5 if is_hdf5 else _load_classic
    values = dict(_flattened(load(request, wanted), request.variable or ""))
    shapes = {k: shape for k, value in values.items() if (shape := _shape(value)) is not None}
    others = [name for name in values if name not in shapes]
    if request.variable in others or (others and not shapes):
        raise Refusal(
            f"{some([request.variable] if request.variable in others else others)} cannot be read "
            "as numbers. In MATLAB, convert text, cells, tables and objects to a numeric array, "
            "as with double(full(X)) or cat(3, X{:}), and save that."
        )
    name = choose(shapes, request.variable)
    value = values[name]
    if isinstance(value, dict):
        return toolboxes.unpack(value, request)
    if hasattr(value, "nnz"):
        return sparse_matrix(value, request)
    if isinstance(value, np.ndarray):
        return dense(value).rename(name)
    check_backed(name, value.shape, request.path)
    return value.labelled().rename(name)


def _flattened(values: dict[str, Any], asked: str, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The fields of plain structs become variables, with names such as `study.X`.

    So do those of a struct that looks like a toolbox's object, if one of them is asked for.
    """
    for name, value in values.items():
        inner = f"{prefix}{name}."
        if isinstance(value, dict) and (asked.startswith(inner) or not toolboxes.kind(value)):
            yield from _flattened(value, asked, inner)
        else:
            yield prefix + name, value


def _shape(value: Any) -> tuple[int, ...] | None:
    if isinstance(value, dict):
        return toolboxes.shape(value)
    return tuple(value.shape) if value is not None and value.dtype.kind in "biufc" else None


def _load_classic(request: Request, wanted: str) -> dict[str, Any]:
    import scipy.io

    with request.path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # About variables that only MATLAB can open.
        contents = {name: (shape, kind) for name, shape, kind in _contents(file)}
        names = [wanted] if wanted in contents else [n for n in contents if not n.startswith("__")]
        for name in names:
            _check_size(name, *contents[name], request)
        # With mat_dtype=True, SciPy would drop the imaginary parts.
        loaded = scipy.io.loadmat(file, variable_names=names, spmatrix=False)
    return {name: _plain(loaded.get(name), "int" in contents[name][1]) for name in names}


def _contents(file: IO[bytes]) -> list[tuple[str, tuple[int, ...], str]]:
    """The name, shape and class of each variable, from its header."""
    from scipy.io.matlab import varmats_from_mat, whosmat

    try:
        return whosmat(file)
    except TypeError:  # A string, table or other classdef object has no shape in its header.
        contents = []
        for name, part in varmats_from_mat(file):
            try:
                contents += whosmat(part)
            except TypeError:
                contents.append((name, (), "object"))
        return contents


def _check_size(name: str, shape: tuple[int, ...], kind: str, request: Request) -> None:
    if kind in ("sparse", "logical"):  # SciPy calls a sparse logical matrix logical.
        return
    what, count = f"Variable {name!r} ({sized(shape)})", math.prod(shape)
    if count > _DEFLATE * request.path.stat().st_size:
        raise Refusal(f"{what} is more than a file of this size can hold. {DAMAGED}")
    check_room(8 * count, what, "Save it with -v7.3, which is read in blocks.")


def _plain(value: Any, is_integer: bool = False) -> Any:
    if not isinstance(value, np.ndarray):
        return value if hasattr(value, "nnz") else None
    if type(value).__name__ in ("MatlabOpaque", "MatlabFunction"):
        return None
    if fields := value.dtype.names:
        return {name: _plain(value[name].item()) for name in fields} if value.size == 1 else None
    if value.dtype.kind == "O":
        return np.frompyfunc(_plain, 1, 1)(value)
    # MATLAB stores doubles that are whole numbers in the smallest integer type that holds them.
    return value.astype(float) if value.dtype.kind in "iu" and not is_integer else value


def _load_hdf5(request: Request, wanted: str) -> dict[str, Any]:
    import h5py

    file = h5py.File(request.path, "r")
    names = [wanted] if wanted in list(file) else [n for n in file if not n.startswith("#")]
    return {name: _from_hdf5(file[name]) for name in names}


def _from_hdf5(node: Any, with_cells: bool = False) -> Any:
    """HDF5 holds the axes in reverse order. Numbers are left on disk."""
    import h5py

    from jaxcpd.io.lazy import Stored

    kind = np.bytes_(node.attrs.get("MATLAB_class", b"")).decode()
    if node.attrs.get("MATLAB_object_decode", 2) != 2:
        return None  # A function or a classdef object; 2 marks objects that are stored as structs.
    if "MATLAB_sparse" in node.attrs:
        return _sparse_from_hdf5(node)
    if isinstance(node, h5py.Group):
        return {name: _from_hdf5(node[name], name in toolboxes.CELLS) for name in node}
    if node.attrs.get("MATLAB_empty"):
        return np.empty((0, 0))
    stored = Stored(node, range(node.ndim)[::-1])
    if h5py.check_ref_dtype(node.dtype):
        follow = np.frompyfunc(lambda reference: _from_hdf5(node.file[reference], True), 1, 1)
        return follow(np.asarray(stored)) if with_cells else None
    if kind == "char":
        rows = np.asarray(stored, "<u2").reshape(stored.shape[0], -1)
        return np.array([row.tobytes().decode("utf-16-le", "replace") for row in rows])
    return stored


def _sparse_from_hdf5(group: Any) -> Any:
    import scipy.sparse

    from jaxcpd.io.lazy import Stored

    values, rows, starts = (
        np.asarray(Stored(group[name])).ravel() if name in group else np.empty(0)
        for name in ("data", "ir", "jc")
    )
    shape = int(group.attrs["MATLAB_sparse"]), len(starts) - 1
    matrix = scipy.sparse.csc_array((values, rows.astype(int), starts.astype(int)), shape)
    matrix.check_format()
    return matrix
