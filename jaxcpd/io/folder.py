"""A folder with one matrix for each sample, stacked along a first mode."""

import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxcpd.data.align import moved
from jaxcpd.data.dataset import Data, is_xarray, unnamed
from jaxcpd.data.labels import positions, union
from jaxcpd.io.cells import Notation, alike, tidy
from jaxcpd.io.request import Refusal, check_room, dense, ending, sized, some
from jaxcpd.io.toolboxes import DATA_SET

_IGNORED = re.compile(r"[.~]|(readme|licen[cs]e)\b", re.I)


def sample_files(folder: Path, endings: Iterable[str]) -> list[Path]:
    """The files to stack, with s2 before s10."""
    endings = set(endings)
    files = [f for f in folder.iterdir() if ending(f) in endings and not _IGNORED.match(f.name)]
    files.sort(key=lambda file: (_natural(_stem(file)), file.name))
    if not files:
        raise Refusal("The folder holds no file of a format that is read, and is no Zarr store.")
    kinds = {ending(file): file.name for file in reversed(files)}
    if len(kinds) > 1:
        raise Refusal(
            f"The folder mixes kinds of file, such as {some(sorted(kinds.values()))}. "
            "Keep only the samples in it."
        )
    stems = {_stem(file) for file in files}
    for other in sorted(folder.iterdir()):
        strange = other.is_file() and other not in files and tidy(other.stem) not in stems
        if strange and alike(other.stem, _stem(files[0])) and not _IGNORED.match(other.name):
            raise Refusal(
                f"{other.name} is named like a sample, but its format is not read. Save it as "
                f"{ending(files[0])}, or move it away."
            )
    return files


def _stem(file: Path) -> str:
    return tidy(file.name[: -len(ending(file))])


def _natural(name: str) -> list[Any]:
    parts = re.split(r"(\d+)", name.casefold())
    return [int(part) if k % 2 else part for k, part in enumerate(parts)]


def stack(matrices: Mapping[Path, Any]) -> Any:
    """Rows and columns are matched by label, and what a sample lacks is missing."""
    named, names = _in_one_order(matrices)
    labels, places = zip(*(_align(named, axis) for axis in (0, 1)))
    shape = [len(named), *(1 + max(at.max() for at in along) for along in places)]
    dtype = np.result_type(np.float32, *{matrix.dtype for matrix in named.values()})
    remedy = "Check that the files share their labels."
    check_room(math.prod(shape) * dtype.itemsize, f"The stack of {sized(shape)}", remedy)
    tensor = np.full(shape, np.nan, dtype)
    for layer, matrix, rows, columns in zip(tensor, named.values(), *places):
        layer[np.ix_(rows, columns)] = matrix.values
    array = dense(tensor, ["sample", *names], [_samples(matrices), *labels])
    if any(DATA_SET in matrix.encoding for matrix in named.values()):
        array.encoding[DATA_SET] = True
    return array


def slices(matrices: Mapping[Path, Any], first: str | None, mode: str, by: str) -> Data:
    """Each file keeps its own length in the evolving mode. `first` names that of the files."""
    named, names = _in_one_order(matrices)
    modes = first or "sample", *(name or unnamed(1 + axis) for axis, name in enumerate(names))
    if by != modes[0] or mode not in modes[1:]:
        raise Refusal(
            f"Its modes are {some(modes)}, and evolving must map the second or third to the first. "
            "Name them with modes."
        )
    axis = 2 - modes.index(mode)
    labels, places = _align(named, axis)
    each = []
    for matrix, position in zip(named.values(), places):
        own, length = Data(matrix, modes[1:]), len(position if labels is None else labels)
        own = (
            own
            if np.array_equal(position, np.arange(length))
            else moved(own, axis, position, length)
        )
        own.labels |= {} if labels is None else {axis: labels}
        each.append(own)
    return Data(dict(zip(_samples(matrices), each)), modes, evolving={mode: by})


def _in_one_order(matrices: Mapping[Path, Any]) -> tuple[dict[str, Any], list[str | None]]:
    """By its file's name, each with the first one's axes; and the names that all give those."""
    for file, matrix in matrices.items():
        if not is_xarray(matrix, "DataArray") or matrix.ndim != 2:
            raise Refusal(f"{file.name} does not hold one dense matrix, as each sample must.")
    dims = next(iter(matrices.values())).dims
    named = {file.name: m.T if m.dims[::-1] == dims else m for file, m in matrices.items()}
    # An instrument may write each sample's name where the name of the rows would be.
    shared = set(dims).intersection(*(matrix.dims for matrix in named.values()))
    return named, [d if d in shared and d != unnamed(axis) else None for axis, d in enumerate(dims)]


def _samples(files: Iterable[Path]) -> Any:
    return Notation(".").labels([_stem(file) for file in files])


def _align(matrices: Mapping[str, Any], axis: int) -> tuple[Any, list[np.ndarray]]:
    """All labels of an axis, if it has any, and where each matrix's indices go."""
    what = ("rows", "columns")[axis]
    indexes = {name: matrix.indexes.get(matrix.dims[axis]) for name, matrix in matrices.items()}
    (first, common), *others = indexes.items()
    length = matrices[first].shape[axis]
    for name, index in others:
        if (index is None) != (common is None):
            raise Refusal(f"Only one of {first} and {name} labels its {what}. Label both alike.")
        if index is None and matrices[name].shape[axis] != length:
            raise Refusal(
                f"{name} has {matrices[name].shape[axis]} {what}, and {first} has {length}. "
                "Give them one size or labels to be aligned by, or name that mode in evolving=."
            )
    if common is None or all(index.equals(common) for _, index in others):
        return None if common is None else common.to_numpy(), [np.arange(length)] * len(matrices)
    for name, index in indexes.items():
        if index.has_duplicates:
            raise Refusal(f"{name} repeats a label of its {what}, so they cannot be aligned.")
        if not index.isin(common).any():
            raise Refusal(
                f"The {what} of {name} ({some(index.tolist(), 3)}) share no label with those of "
                f"{first} ({some(indexes[first].tolist(), 3)}). Label them alike, "
                "or name that mode in evolving=."
            )
        common = union([common, index])
    common = common.sort_values() if common.dtype.kind in "iuf" else common
    return common.to_numpy(), [positions(index, common) for index in indexes.values()]
