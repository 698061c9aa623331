"""Where a table lies among the rows of a file."""

import dataclasses
import re
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxcpd.io.cells import QUANTITY, Column, Notation, alike, is_even, is_monotonic
from jaxcpd.io.header import has_header
from jaxcpd.io.request import Refusal, Request


class Row(NamedTuple):
    """Cells without surrounding space, and the number of the line on which they end."""

    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")

    @property
    def extent(self) -> int:
        return next(k for k in range(len(self.cells), 0, -1) if self.cells[k - 1])


@dataclasses.dataclass
class Table:
    """Without a header, the columns are named by their numbers."""

    columns: list[Column]
    has_header: bool
    hollow: list[str]
    """The places, among its rows, of those whose cells are all empty."""
    across: str | None = None
    """The name of the columns' mode, if the file gives one."""


def find_column(name: str, columns: Sequence[Column]) -> Column | None:
    found = [column for column in columns if column.name == name]
    found = found or [column for column in columns if column.name.casefold() == name.casefold()]
    if len(found) > 1:
        raise Refusal(f"Several columns are called {name!r}. Give each its own name.")
    return found[0] if found else None


def find_table(rows: list[Row], notation: Notation, request: Request, unit: str) -> Table:
    """The table among rows, without lines that have no cells. `unit` is what a row is called."""
    empty, header = [row.line for row in rows if not row.filled], request.header
    rows = _without_footer(_flush_left([row for row in rows if row.filled]), notation)
    scan = header is not False and _scan(rows, notation)
    rows = _flush_left(scan or _without_titles(rows, notation))
    if len(rows) < 2:
        raise Refusal("It holds no table: that needs a header and a row, or two rows of numbers.")
    hollow = [f"{unit} {line}" for line in empty if rows[0].line < line < rows[-1].line]
    grid, across = _grid(rows, unit), None
    modes = {mode.casefold() for mode in request.modes or ()}
    if header is None and _names_rows(rows, notation, modes, unit):
        across, grid[0, 0], header = grid[0, 0], grid[1, 0], True
        grid, rows = np.delete(grid, 1, axis=0), [rows[0], *rows[2:]]
    places = [f"{unit} {row.line}" for row in rows]
    first = grid[0]
    columns = [Column(name, cells, places[1:], notation) for name, cells in zip(first, grid[1:].T)]
    if len(columns) < 2:
        raise Refusal("It has one column. Separate columns with commas, semicolons or tabs.")
    if header is None:
        header = first[0].casefold() in modes or has_header(columns, places[0])
    if header:
        used = [column for column in columns if column.name or any(column.distinct)]
        return Table(used, True, hollow, across)
    numbered = enumerate(grid.T, 1)
    return Table([Column(str(k), cells, places, notation) for k, cells in numbered], False, hollow)


def _scan(rows: list[Row], notation: Notation) -> list[Row]:
    """A matrix with an axis above and beside it, less an instrument's settings, units and notes."""
    texts = (k for k in range(len(rows), 0, -1) if not _count(rows[k - 1].cells[:1], notation))
    head, body = rows[: (cut := next(texts, 0))], rows[cut:]
    count = max((row.extent - 1 for row in body), default=0)
    full = [row for row in head if len(set(row.cells[1:]) - {""}) >= count]
    if len(body) < 2 or count < 2 or len(full) != 1:
        return []
    below = head[head.index(full[0]) + 1 :]
    is_axis = is_monotonic(_numbers(full[0].cells[1 : count + 1], notation))
    if not is_axis or any(QUANTITY.match(cell) for row in below for cell in row.cells[1:]):
        return []
    is_name = full[0].cells[0] and len(below) == 1 == below[0].filled < len(below[0].cells)
    return full + below * bool(is_name) + body


def _names_rows(rows: list[Row], notation: Notation, modes: set[str], unit: str) -> bool:
    """Whether the second row only names the labels below it, as pandas writes a pivoted table."""
    name, labels = rows[1].cells[0], [row.cells[0] for row in rows[2:]]
    if rows[1].filled > 1 or notation.number(name) is not None or not (labels and rows[0].cells[0]):
        return False
    if name.casefold() in modes or all(notation.number(label) is not None for label in labels):
        return True
    if rows[0].cells[0].casefold() in modes or alike(name, labels[0]) or name in labels:
        return False
    if len(labels) > 1 and alike(*labels):
        return True
    raise Refusal(
        f"{unit} {rows[1].line} has only {name!r}, which may be a missing sample or the name of "
        "the labels below. Pass header=True for a sample, or else name it among the modes."
    )


def _without_footer(rows: list[Row], notation: Notation) -> list[Row]:
    """Drop notes that a blank line or a rule sets apart below the table."""
    end = len(rows)
    while end > 1 and rows[end - 1].filled == 1 and not _count(rows[end - 1].cells, notation):
        end -= 1
    apart = (
        k
        for k in range(end, len(rows))
        if rows[k].line > rows[k - 1].line + 1 or re.fullmatch(r"\W{3,}", rows[k].cells[0])
    )
    return rows[: next(apart, len(rows))]


def _without_titles(rows: list[Row], notation: Notation) -> list[Row]:
    width = statistics.median_high([row.extent for row in rows[len(rows) // 2 :][-200:]] or [0])
    start = 0
    while start < len(rows) - 1 and _is_title(rows[start], rows[start + 1 :][:50], width, notation):
        start += 1
    return rows[start:]


def _numbers(cells: Sequence[str], notation: Notation) -> np.ndarray:
    return np.array([notation.number(cell) for cell in cells], float)


def _count(cells: Sequence[str], notation: Notation) -> int:
    return int(np.isfinite(_numbers(cells, notation)).sum())


def _words(row: Row, notation: Notation) -> int:
    return sum(notation.number(cell) is None for cell in row.cells)


def _is_title(row: Row, below: Sequence[Row], width: int, notation: Notation) -> bool:
    if not _words(row, notation):
        return False
    if row.filled == 1 and (width > 2 or row.cells[0]):  # Unless it is a sample without values.
        is_series = all(alike(row.cells[0], other.cells[0]) for other in below)
        return not (is_series and row.cells[0] and len(row.cells) >= width)
    # Otherwise a row is a title only above a longer one that could be the header.
    longer = next((o for o in below if o.filled > row.filled or o.extent > row.extent), None)
    if longer is None or longer.filled < width - 1:
        return False
    if row.cells[0] and not longer.cells[0] and longer.filled == longer.extent - 1 >= row.extent:
        return True
    is_names = not _count(longer.cells, notation) and (
        _words(longer, notation) > _words(below[-1], notation)
    )
    if is_names or row.filled >= width - 1:
        return is_names
    first = next(cell for cell in row.cells if cell)
    is_apart = longer.line - row.line > below.index(longer) + 1
    is_axis = is_even(_numbers(longer.cells[1 : longer.extent], notation))
    is_short = row.extent == len(row.cells) <= 3
    return (is_apart or is_axis or is_short) and not alike(first, longer.cells[0])


def _grid(rows: list[Row], unit: str) -> np.ndarray:
    """Rows of one length, without the empty columns at their end."""
    head, *body = rows
    if all(len(row.cells) == len(head.cells) + 1 and row.cells[0] for row in body) and any(
        row.cells[-1] for row in body
    ):
        rows = [Row(head.line, ["", *head.cells]), *body]  # R's write.table has no corner.
    width = max(row.extent for row in rows)
    if any(len(row.cells) < width for row in rows):
        length = statistics.mode(len(row.cells) for row in rows)
        usual = next(row for row in rows if len(row.cells) == length)
        odd = next(
            r for r in rows if (r.extent > length if length < width else len(r.cells) < width)
        )
        raise Refusal(
            f"{unit} {odd.line} has {len(odd.cells)} fields, and {unit.lower()} {usual.line} has "
            f"{length}. If the file is not cut short, give every row the same columns, and put "
            "quotes around cells that contain the separator."
        )
    return np.array([row.cells[:width] for row in rows], object)


def _flush_left(rows: list[Row]) -> list[Row]:
    margin = min((next(k for k, cell in enumerate(row.cells) if cell) for row in rows), default=0)
    return [Row(row.line, row.cells[margin:]) for row in rows] if margin else rows
