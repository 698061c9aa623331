"""A folder with one matrix for each sample, stacked along a first mode."""

import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxcpd.data.align import positions, union
from jaxcpd.data.dataset import is_xarray, unnamed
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
    for file, matrix in matrices.items():
        if not is_xarray(matrix, "DataArray") or matrix.ndim != 2:
            raise Refusal(f"{file.name} does not hold one dense matrix, as each sample must.")
    dims = next(iter(matrices.values())).dims
    named = {file.name: m.T if m.dims[::-1] == dims else m for file, m in matrices.items()}
    labels, places = zip(*(_align(named, axis) for axis in (0, 1)))
    shape = [len(named), *(1 + max(at.max() for at in along) for along in places)]
    dtype = np.result_type(np.float32, *{matrix.dtype for matrix in named.values()})
    remedy = "Check that the files share their labels."
    check_room(math.prod(shape) * dtype.itemsize, f"The stack of {sized(shape)}", remedy)
    tensor = np.full(shape, np.nan, dtype)
    for layer, matrix, rows, columns in zip(tensor, named.values(), *places):
        layer[np.ix_(rows, columns)] = matrix.values
    samples = Notation(".").labels([_stem(file) for file in matrices])
    # An instrument may write each sample's name where the name of the rows would be.
    shared = set(dims).intersection(*(matrix.dims for matrix in named.values()))
    names = [d if d in shared and d != unnamed(axis) else None for axis, d in enumerate(dims)]
    array = dense(tensor, ["sample", *names], [samples, *labels])
    if any(DATA_SET in matrix.encoding for matrix in named.values()):
        array.encoding[DATA_SET] = True
    return array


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
                "Give them one size, or labels to be aligned by."
            )
    if common is None or all(index.equals(common) for _, index in others):
        return None if common is None else common.to_numpy(), [np.arange(length)] * len(matrices)
    for name, index in indexes.items():
        if index.has_duplicates:
            raise Refusal(f"{name} repeats a label of its {what}, so they cannot be aligned.")
        if not index.isin(common).any():
            raise Refusal(
                f"The {what} of {name} ({some(index.tolist(), 3)}) share no label with those of "
                f"{first} ({some(indexes[first].tolist(), 3)}). Label them alike."
            )
        common = union([common, index])
    common = common.sort_values() if common.dtype.kind in "iuf" else common
    return common.to_numpy(), [positions(index, common) for index in indexes.values()]
