"""Tables as text, with commas, semicolons, tabs or spaces between the cells."""

import collections
import contextlib
import csv
from collections.abc import Iterator
from typing import Any

from jaxcpd.io.cells import Notation, tidy
from jaxcpd.io.layout import Row
from jaxcpd.io.request import NOT_UTF8, Refusal, Request, open_text
from jaxcpd.io.table import read_rows
from jaxcpd.io.tns import read_tns


def read_delimited(request: Request) -> Any:
    with open_text(request.path) as file:
        lines = file.readlines()
    if any("\0" in line for line in lines):
        raise Refusal(NOT_UTF8)
    if lines and lines[0].strip() in ("tensor", "sptensor"):
        return read_tns(request)
    top = next((k for k, line in enumerate(lines) if line.strip()[:1] not in "#"), 0)
    separator = _separator([line for line in lines[top:] if line.strip()][:200])
    for k, line in enumerate(lines[:top]):  # Comments, but for a last one that names the columns.
        if k < top - 1 or separator == " " or line.count(separator) != lines[top].count(separator):
            lines[k] = ""
        else:
            lines[k] = line.removeprefix("# ")
    rows = list(_rows(lines, separator))
    cells = (cell for row in rows for cell in row.cells)
    notation = Notation.of(cells, request.decimal, expect_points=separator != ";")
    return read_rows(rows, notation, request, "Line")


def _rows(lines: list[str], separator: str) -> Iterator[Row]:
    if separator == " ":
        lines = [line.strip() for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = 0
    try:
        for cells in reader:
            line, cells = reader.line_num, [tidy(cell) for cell in cells]
            if any(cells) or len(cells) > 1:
                yield Row(line, cells)
    except csv.Error as error:
        raise Refusal(
            f"Line {line + 1} cannot be split into cells ({error}). Check its quotation marks."
        ) from None


def _separator(lines: list[str]) -> str:
    """The one that gives the most rows one length. Commas lose ties: they may mark decimals."""
    steady = {separator: _steady(lines, separator) for separator in "\t;|, "}
    best = max("\t;|,", key=steady.__getitem__)
    if best == ",":  # They may be decimal commas between spaces.
        return " " if steady[" "] > steady[","] and 2 * steady[","] <= len(lines) else best
    return " " if 2 * steady[best] < steady[" "] else best


def _steady(lines: list[str], separator: str) -> int:
    lengths: collections.Counter[int] = collections.Counter()
    with contextlib.suppress(Refusal):
        for row in _rows(lines, separator):
            lengths[len(row.cells)] += bool(row.filled)
    return max((count for length, count in lengths.items() if length > 1), default=0)
