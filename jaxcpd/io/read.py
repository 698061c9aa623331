"""A file as something that `fit` accepts."""

import dataclasses
import errno
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from jaxcpd.data.checks import known, listed
from jaxcpd.data.dataset import Data, all_modes, is_xarray, unnamed
from jaxcpd.data.evolving import parse_evolving
from jaxcpd.data.gather import named_sets
from jaxcpd.io.delimited import read_delimited
from jaxcpd.io.folder import sample_files, slices, stack
from jaxcpd.io.hdf5 import read_hdf5
from jaxcpd.io.matlab import read_matlab
from jaxcpd.io.netcdf import read_netcdf, renamed
from jaxcpd.io.npy import read_npy, read_npz
from jaxcpd.io.request import DAMAGED, NOT_UTF8, Refusal, Request, ending, sized
from jaxcpd.io.tns import read_tns
from jaxcpd.io.xlsx import read_xlsx
from jaxcpd.io.zarr import is_zarr, read_zarr

_READERS: dict[str, Callable[[Request], Any]] = {
    ".npy": read_npy,
    ".npz": read_npz,
    ".mat": read_matlab,
    **dict.fromkeys([".nc", ".nc4", ".cdf"], read_netcdf),
    **dict.fromkeys([".h5", ".hdf5", ".hdf"], read_hdf5),
    **dict.fromkeys([".tns", ".tns.gz"], read_tns),
    **dict.fromkeys([".csv", ".csv.gz", ".tsv", ".tsv.gz", ".txt", ".dat"], read_delimited),
    **dict.fromkeys([".xlsx", ".xlsm"], read_xlsx),
}


def read(
    path: str | os.PathLike[str],
    variable: str | None = None,
    modes: Sequence[str] | None = None,
    *,
    decimal: Literal[".", ","] | None = None,
    header: bool | None = None,
    row_labels: bool | None = None,
    selection: bool = True,
    absent: Literal["zero", "missing"] = "zero",
    views: str | None = None,
    hidden: bool | None = None,
    evolving: Mapping[str, str] | None = None,
) -> Any:
    """Read a local file, or a folder with one matrix for each sample.

    The ending gives the format: .npy, .npz, .mat, .nc, .h5, .zarr, .tns, .csv, .tsv, .txt or .xlsx.

    Args:
        path: The file or folder.
        variable: Which array, if there are several: `"X"`, `"group/X"`, or `"struct.X"` in a
            MATLAB file. In a table, the column of values. In a workbook, the sheet, or
            `"sheet/column"`.
        modes: A name for each axis. The file's own names in another order transpose the array.
            In a long table, the columns of labels; in a wide table, those and a name for the rest.
        decimal: A table's decimal mark. With it, thousands separators are read too.
        header: Whether a table's first row holds the labels of its columns.
        row_labels: Whether a matrix's first column holds the labels of its rows. Like `decimal`
            and `header`, it is needed only where an error asks for it.
        selection: `False` reads all of a PLS_Toolbox DataSet, not only what it includes.
        absent: What the unlisted entries of a sparse file are.
        views: In a long table, the column that says which data set each row belongs to.
        hidden: Whether a sheet's hidden rows and columns are read. An error asks if it has any.
        evolving: As in `Data`. A folder's files may then differ in the length of that mode.

    Returns:
        An `xarray.DataArray`; an `xarray.Dataset` for a NetCDF file or Zarr store with several
        variables; a dict of arrays by `views`; or `Data`, for sparse data, for an `evolving` mode,
        and where `modes` repeats a name.

    Raises:
        FileNotFoundError: Nothing is at `path`.
        ValueError: The file is damaged, ambiguous or too large. The message says what to do.
    """
    if not isinstance(variable, str | None):
        raise TypeError(f"variable must be a name, not {variable!r}.")
    if modes is not None:
        if isinstance(modes, str | set) or not all(isinstance(mode, str) for mode in modes):
            raise TypeError(f"modes must be names, such as ('sample', 'time'), not {modes!r}.")
        modes = tuple(modes)
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}.")
    if absent not in ("zero", "missing"):
        raise ValueError(f"absent must be 'zero' or 'missing', not {absent!r}.")
    local = Path(path).expanduser().absolute()
    if not os.fspath(path) or not local.exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), os.fspath(path))
    request = Request(
        local, variable, modes, decimal, header, row_labels, selection, absent, views, hidden
    )
    try:
        if evolving is not None and _reader(local) is _read_folder:
            return slices(
                _matrices(request, named=True),
                modes[0] if modes else None,
                *parse_evolving(evolving),
            )
        found = _open(request)
        if views is not None and not isinstance(found, dict):
            raise Refusal("views is for a long table, which this is not.")
        found = found if views is not None else _named(found, modes)
        return found if evolving is None else with_evolving(found, *parse_evolving(evolving))
    except Refusal as refusal:
        raise ValueError(f"{os.fspath(path)}: {refusal}") from refusal.__cause__


def holds_tables(path: Path, only_sheets: bool = False) -> bool:
    """Whether a file, or a folder's samples, are of a format that the options for tables suit."""
    files = [path] if not path.is_dir() else [] if is_zarr(path) else list(path.iterdir())
    readers = [read_xlsx] if only_sheets else [read_xlsx, read_delimited]
    return any(_READERS.get(ending(file)) in readers for file in files)


def _reader(path: Path) -> Callable[[Request], Any]:
    if path.is_dir():
        return read_zarr if is_zarr(path) else _read_folder
    if ending(path) not in _READERS:
        raise Refusal(f"Its ending names no format that is read. Save it as {', '.join(_READERS)}.")
    if not path.stat().st_size:
        raise Refusal("The file is empty. Save or copy it again.")
    return _READERS[ending(path)]


def _open(request: Request) -> Any:
    try:
        return _reader(request.path)(request)
    except (Refusal, ImportError, PermissionError):
        raise
    except UnicodeDecodeError as error:
        raise Refusal(NOT_UTF8) from error
    except Exception as error:  # The parsers raise every kind of exception for a damaged file.
        reason = " ".join(str(error).split())[:200] or type(error).__name__
        raise Refusal(f"It cannot be read ({reason}). {DAMAGED}") from error


def with_evolving(found: Any, mode: str, by: str) -> Any:
    """Of several data sets, the mode evolves in those that have it."""
    sets = named_sets(found)
    known([mode], all_modes(own.modes for own in sets.values()), "evolving", "mode")
    for own in (own for own in sets.values() if mode in own.modes):
        own.evolve(mode, by)
    return sets if isinstance(found, Mapping) else sets["data"]


def _read_folder(request: Request) -> Any:
    return stack(_matrices(request))


def _matrices(request: Request, named: bool = False) -> dict[Path, Any]:
    if request.views is not None or (request.modes is not None and len(request.modes) != 3):
        raise Refusal(
            "A folder has no views, and three modes: for the files, their rows and their columns."
        )
    matrices = {}
    for path in sample_files(request.path, _READERS):
        one = dataclasses.replace(request, path=path, modes=request.modes and request.modes[1:])
        try:
            matrices[path] = _named(_open(one), one.modes if named else None)
        except Refusal as refusal:
            raise Refusal(f"In {path.name}: {refusal}") from refusal.__cause__
    return matrices


def _named(data: Any, modes: tuple[str, ...] | None) -> Any:
    if is_xarray(data, "Dataset"):
        return data
    shape = data.values.shape if isinstance(data, Data) else data.shape
    if len(shape) < 2 or 0 in shape:
        raise Refusal(f"Its array has shape {shape}, and needs two or more modes, none empty.")
    if modes is None:
        return data
    if len(modes) != len(shape):
        raise Refusal(
            f"Its array is {sized(shape)}, so it needs {len(shape)} modes, not {len(modes)} "
            f"({listed(modes)})."
        )
    if isinstance(data, Data):
        data.modes = modes
        return data
    data = _in_order(data, modes)
    if len(set(modes)) < len(modes):
        return Data(data, modes)  # xarray cannot repeat a dim.
    return renamed(data, dict(zip(data.dims, modes)))


def _in_order(array: Any, modes: tuple[str, ...]) -> Any:
    """Keep each of the file's own names with its axis, whatever its letter case."""
    from jaxcpd.io.lazy import transposed

    fold = str.casefold if len({d.casefold() for d in array.dims}) == array.ndim else str
    own = [None if dim == unnamed(axis) else fold(dim) for axis, dim in enumerate(array.dims)]
    asked = [fold(mode) for mode in modes]
    moved = [name for name, new in zip(own, asked) if name in asked and name != new]
    if not moved:
        return array
    if set(asked) != set(own):
        raise Refusal(
            f"Its modes are {listed(array.dims)}, so {listed(modes)} would give the name "
            f"{moved[0]!r} to another axis. Keep the file's order, or use only its own names."
        )
    return transposed(array, [own.index(name) for name in asked])
