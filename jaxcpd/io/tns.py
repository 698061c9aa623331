"""Both kinds of .tns file: FROSTT's bare entries, and the Tensor Toolbox's, which has a header."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, TextIO

import numpy as np

from jaxcpd.io.request import (
    DAMAGED,
    Refusal,
    Request,
    dense,
    no_variable,
    open_text,
    sparse,
)

Lines = Iterator[tuple[int, list[str]]]


def read_tns(request: Request) -> Any:
    no_variable(request)
    with open_text(request.path) as file:
        lines = _lines(file)
        line, first = next(lines, (0, []))
        if not first:
            raise Refusal("It has no entries.")
        kind = first[0].lower()
        if kind in ("ktensor", "ttensor", "matrix"):  # Writers differ on a matrix's order.
            raise Refusal(f"It holds a {kind}. Export the data as a tensor or an sptensor.")
        if kind not in ("tensor", "sptensor"):
            return _entries(_numbers(file, request, line - 1, " ".join(first)), None, request)
        _, (order,) = _counts(lines, 1, "the number of modes")
        line, shape = _counts(lines, order, "the length of each mode")
        count = math.prod(shape)
        if kind == "sptensor":
            line, (count,) = _counts(lines, 1, "the number of entries")
        rows = _numbers(file, request, line, " ".join(next(lines, (0, []))[1]))
    if (found := rows.size if kind == "tensor" else len(rows)) != count:
        raise Refusal(f"Its header promises {count:,} entries, and it has {found:,}. {DAMAGED}")
    if kind == "tensor":
        return dense(rows.ravel().reshape(shape, order="F"))
    return _entries(rows, shape, request)


def _lines(file: TextIO) -> Lines:
    for line, text in enumerate(file, 1):
        if words := text.partition("#")[0].split():
            yield line, words


def _counts(lines: Lines, count: int, what: str) -> tuple[int, list[int]]:
    line, words = next(lines, (0, []))
    if not words:
        raise Refusal(f"It ends before {what}. {DAMAGED}")
    if len(words) != count or not all(word.isdecimal() for word in words):
        raise Refusal(f"Line {line} should give {what}, not {' '.join(words)[:40]!r}.")
    return line, [int(word) for word in words]


def _numbers(file: TextIO, request: Request, skipped: int, first: str) -> np.ndarray:
    """The line `first`, which has been read already, and the rest of the file."""
    if not first:
        raise Refusal(f"It has no entries after its header. {DAMAGED}")
    try:
        return np.loadtxt(itertools.chain([first], file), ndmin=2)
    except ValueError:
        _find_fault(request, skipped, len(first.split()))
        raise


def _find_fault(request: Request, skipped: int, width: int) -> None:
    """Name the line that NumPy refused. Its own message leaves out comments when it counts."""
    with open_text(request.path) as file:
        for line, words in _lines(file):
            if line <= skipped:
                continue
            if len(words) != width:
                raise Refusal(f"Line {line} has {len(words)} fields, not {width}. {DAMAGED}")
            try:
                np.array(words, float)
            except ValueError:
                raise Refusal(
                    f"Line {line} is {' '.join(words)[:40]!r}. Write numbers with decimal points "
                    "and spaces between them, and begin a comment with #."
                ) from None


def _entries(rows: np.ndarray, shape: list[int] | None, request: Request) -> Any:
    indices, values = rows[:, :-1].T, rows[:, -1]
    if len(indices) < 2 or (shape and len(indices) != len(shape)):
        need = f"{len(shape)} indices" if shape else "two or more indices"
        raise Refusal(f"Each line needs {need} and a value, but has {rows.shape[1]} fields.")
    if not np.isfinite(indices).all():
        raise Refusal(f"Entry {np.isfinite(indices).all(axis=0).argmin() + 1} has no finite index.")
    base = int(indices.min() > 0)
    data = sparse(indices - base, values, shape or indices.max(axis=1) + 1 - base, request)
    if len(data.values.values) < len(values):
        positions, counts = np.unique(indices.astype(int), axis=1, return_counts=True)
        position = tuple(positions[:, counts.argmax()].tolist())
        raise Refusal(f"Position {position} is listed more than once. Add up or remove repeats.")
    return data
