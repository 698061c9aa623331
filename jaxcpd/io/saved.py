"""The NetCDF file of a result: labelled variables for any program, and an exact record for us."""

import contextlib
import io
import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xarray as xr

from jaxcpd.data.checks import fits_in_memory
from jaxcpd.io.atomic import write_atomically
from jaxcpd.io.saved_names import as_text, cleaned, safe_names, unused
from jaxcpd.io.saved_record import decode, encode, plain_numbers

VERSION = 2

_MARK = "jaxcpd_format_version"
_GROUP = "jaxcpd"
_RECORD = "record"
_PARTS = "real_imag"
_INFLATION = 1100
"""More than deflate can shrink anything by, should someone have compressed the file."""
_DAMAGE = (ArithmeticError, AttributeError, LookupError, OSError, RuntimeError, TypeError)


def write_saved(path: Any, shown: xr.Dataset, record: Mapping[str, Any]) -> None:
    """`shown` goes in the root group. Arrays of the record that it lacks go in another."""
    names = safe_names(shown.variables, reserved=(_GROUP, _PARTS))
    places = {id(variable.data): f"/{names[name]}" for name, variable in shown.data_vars.items()}
    others: dict[str, Any] = {}

    def store(array: np.ndarray, place: str) -> str:
        if id(array) in places:
            return places[id(array)]
        name, numbers = unused(cleaned(place), others), plain_numbers(array)
        others[name] = [f"axis{axis}:{n}" for axis, n in enumerate(numbers.shape)], numbers
        return f"/{_GROUP}/{name}"

    text = json.dumps(encode(record, store), allow_nan=False, separators=(",", ":"))
    others[_RECORD] = (), np.bytes_(text)
    content = io.BytesIO()
    _add(content, _portable(shown, names), mode="w")
    _add(content, xr.Dataset(others), mode="a", group=_GROUP)
    write_atomically(path, content.getvalue())


def _add(content: io.BytesIO, dataset: xr.Dataset, **where: Any) -> None:
    """With checksums, which HDF5 keeps for all but scalars and strings of varying length."""
    encoding = {
        name: {"_FillValue": None, "fletcher32": bool(own.ndim) or own.dtype.kind == "S"}
        for name, own in dataset.variables.items()
        if own.dtype.kind in "iufS"
    }
    dataset.to_netcdf(content, engine="h5netcdf", encoding=encoding, **where)


def _portable(shown: xr.Dataset, names: Mapping[Any, str]) -> xr.Dataset:
    """With only the names and types that every NetCDF reader takes."""
    variables: dict[str, Any] = {}
    for name, variable in shown.data_vars.items():
        numbers = plain_numbers(variable.values)
        dims = [*(names[dim] for dim in variable.dims), _PARTS][: numbers.ndim]
        variables[names[name]] = dims, numbers, _attributes(variable.attrs)
    coords = {
        names[name]: (names[labels.dims[0]], _coordinate(labels.values))
        for name, labels in shown.coords.items()
    }
    # NetCDF lists other coordinates by name with spaces between, so they become plain variables.
    variables |= {n: coords.pop(n) for n, (dim, _) in list(coords.items()) if n != dim}
    return xr.Dataset(variables, coords, {_MARK: np.int32(VERSION)} | _attributes(shown.attrs))


def _attributes(about: Mapping[str, Any]) -> dict[str, Any]:
    return {key: as_text(v) if isinstance(v, str) else v for key, v in about.items()}


def _coordinate(labels: np.ndarray) -> np.ndarray:
    kind = labels.dtype.kind
    if kind in "mM":
        # xarray reads times as nanoseconds, which must span any two of them. NaT fails this too.
        tick = np.array(1, f"m8[{np.datetime_data(labels.dtype)[0]}]") / np.timedelta64(1, "ns")
        if np.abs(plain_numbers(labels) * tick).max() < 2**62:
            return labels
    elif kind in "biuf":
        return labels.astype(float) if kind == "f" else plain_numbers(labels)
    return np.array([as_text(label) for label in labels], object)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    """Through a stream, HDF5 takes no lock, and does not mind who else has the file open."""
    with path.open("rb") as stream, h5py.File(stream) as file:
        yield file


def is_saved(path: Any) -> bool:
    """Whether a file says that it is a saved result."""
    with contextlib.suppress(ValueError, *_DAMAGE), _opened(Path(path).expanduser()) as file:
        return _MARK in file.attrs
    return False


def read_saved(path: Any, build: Callable[[dict[str, Any]], Any]) -> Any:
    """What `build` makes of a file's record. Any failure to do so is reported as damage."""
    path = Path(path).expanduser()
    what = repr(str(path))
    with path.open("rb") as stream:
        if stream.read(8) != b"\x89HDF\r\n\x1a\n":
            raise ValueError(f"{what} is not a saved result: it is not a NetCDF-4 file.")
    try:
        with _opened(path) as file:
            version = np.asarray(file.attrs.get(_MARK, 0)).item()
            if version in range(1, VERSION + 1):
                fetch = _fetcher(file, path.stat().st_size)
                return build(decode(json.loads(fetch(f"{_GROUP}/{_RECORD}").tobytes()), fetch))
            newer = version > VERSION
    except (ValueError, *_DAMAGE) as error:
        raise ValueError(
            f"{what} is truncated or damaged ({str(error).strip()}). Copy or save it again."
        ) from error
    if newer:
        raise ValueError(
            f"{what} has format version {version}, and this jaxcpd reads up to version {VERSION}. "
            "Upgrade jaxcpd."
        )
    raise ValueError(f"{what} is not a saved result. If it holds data, open it with jaxcpd.read.")


def _fetcher(file: h5py.File, size: int) -> Callable[[str], np.ndarray]:
    """Reads variables, but never more than a file of this size can hold."""
    total = 0

    def fetch(name: str) -> np.ndarray:
        nonlocal total
        if name not in file:
            raise ValueError(f"it has no variable {name!r}")
        variable = file[name]
        total += variable.nbytes
        if total > _INFLATION * size:
            raise ValueError(
                f"{name!r} claims {variable.nbytes:,} bytes, in a file of only {size:,}"
            )
        fits_in_memory(total, "The result", "")
        # The index of chunks has no checksum, and a chunk that it has lost would read as zeros.
        for chunk in variable.iter_chunks() if variable.chunks else ():
            if variable.id.read_direct_chunk(tuple(rows.start for rows in chunk))[0]:
                raise ValueError(f"a part of {name!r} has lost its checksum")
        return variable[...]

    return fetch
