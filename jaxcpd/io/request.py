"""What every reader is asked, how it refuses, and how it builds its answer."""

import dataclasses
import gzip
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TextIO

import numpy as np

from jaxcpd.data.checks import fits_in_memory, listed
from jaxcpd.data.dataset import Data, unnamed

if TYPE_CHECKING:
    import xarray as xr

DAMAGED = "It may be cut short or damaged; save or copy it again."
NOT_UTF8 = "It is not UTF-8 text. Save it as UTF-8 (in Excel, as 'CSV UTF-8' or as .xlsx)."


@dataclasses.dataclass(frozen=True)
class Request:
    """The arguments of `read`. The path is absolute, so no library takes it for a URL."""

    path: Path
    variable: str | None
    modes: tuple[str, ...] | None
    decimal: str | None
    header: bool | None
    row_labels: bool | None
    selection: bool
    absent: Literal["zero", "missing"]
    views: str | None
    hidden: bool | None


class Refusal(ValueError):
    """Why a file cannot be read. `read` puts the file's name in front."""


def some(names: Iterable[Any], most: int = 20) -> str:
    names = list(names)
    return listed(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def sized(shape: Sequence[int]) -> str:
    return " x ".join(f"{length}" for length in shape) or "one number"


def choose(shapes: Mapping[str, Sequence[int]], variable: str | None) -> str:
    """The array that was asked for, or the only one that is more than a vector."""
    if variable in shapes:
        return str(variable)
    arrays = [name for name, shape in shapes.items() if len(shape) >= 2]
    if not arrays:
        raise Refusal("It holds no array of numbers with two or more modes.")
    likely = [name for name in arrays if sum(length > 1 for length in shapes[name]) >= 2] or arrays
    if variable is None and len(likely) == 1:
        return likely[0]
    choices = ", ".join(f"{name!r} ({sized(shapes[name])})" for name in likely)
    fault = "several arrays" if variable is None else f"no array of numbers called {variable!r}"
    raise Refusal(f"It holds {fault}. Name one of these as the variable: {choices}.")


def no_variable(request: Request) -> None:
    if request.variable is not None:
        raise Refusal(f"It holds one unnamed array, so leave out variable {request.variable!r}.")


def check_room(size: float, what: str, remedy: str) -> None:
    try:
        fits_in_memory(size, what, remedy)
    except ValueError as error:
        raise Refusal(str(error)) from None


def check_backed(name: str, shape: Sequence[int], path: Path) -> None:
    """Refuse an array that exceeds memory and is far too large for its file to hold."""
    size = 8 * math.prod(shape)
    if size < 2**30:
        return
    stored = 0
    for file in path.rglob("*") if path.is_dir() else [path]:
        stored += file.stat().st_size if file.is_file() else 0
        if 10_000 * stored > size:
            return
    remedy = f"Only {stored:,} bytes are stored, so nearly all of it was never written."
    check_room(size, f"Array {name!r} ({sized(shape)})", remedy)


def ending(path: Path) -> str:
    name = path.name.lower()
    return Path(name[:-3]).suffix + ".gz" if name.endswith(".gz") else Path(name).suffix


def open_text(path: Path) -> TextIO:
    if path.suffix.lower() == ".gz":
        return gzip.open(path, "rt", encoding="utf-8-sig")
    return path.open(encoding="utf-8-sig")


def dense(
    values: Any, names: Sequence[str | None] = (), labels: Sequence[Any] = ()
) -> "xr.DataArray":
    """An array with whichever names and labels its axes have. A repeated name is not used."""
    import xarray as xr

    names = names or [None] * len(values.shape)
    dims = [name if name and names.count(name) == 1 else unnamed(k) for k, name in enumerate(names)]
    coords = {dim: along for dim, along in zip(dims, labels) if along is not None}
    return xr.DataArray(xr.Variable(dims, values), coords)


def sparse(indices: np.ndarray, values: np.ndarray, shape: Sequence[int], request: Request) -> Data:
    """A data set from positions that count from 0, with one row of them for each mode."""
    import scipy.sparse

    shape = tuple(int(length) for length in shape)
    remedy = "Check its indices, and number them from 1 without large gaps."
    check_room(200 * sum(shape), f"A model of its shape ({sized(shape)})", remedy)
    if len(shape) < 2:
        raise Refusal("It holds a vector, and a data set needs at least two modes.")
    fits = (indices >= 0) & (indices < np.array(shape)[:, None]) & (indices == np.floor(indices))
    if not fits.all():
        entry = fits.all(axis=0).argmin() + 1
        raise Refusal(f"Entry {entry} has an index that does not fit the shape {sized(shape)}.")
    array = scipy.sparse.coo_array((values, tuple(indices.astype(np.int64))), shape)
    return Data(array, absent=request.absent)


def sparse_matrix(matrix: Any, request: Request) -> Data:
    entries = matrix.tocoo()
    return sparse(np.array(entries.coords), entries.data, entries.shape, request)
