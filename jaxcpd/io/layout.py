"""Where a table lies among the rows of a file, and whether it has a header."""

import dataclasses
import itertools
import re
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxcpd.io.cells import Column, Notation, is_even, is_measured, is_monotonic, is_whole
from jaxcpd.io.request import Refusal, some

_IDENTIFIER = re.compile(
    r"(.*[\W_])?(id|(sample|subject|patient|donor|participant|specimen)s?[\W_]?(id|no|number)?"
    r"|name|label)\W*|(row[\W_]?)?index|.*(?-i:[a-z]I[Dd])|#",
    re.I,
)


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


def names_of(columns: Sequence[Column]) -> str:
    return some(column.name for column in columns if column.name)


def no_numbers(columns: Sequence[Column]) -> Refusal:
    return Refusal(f"It has no column of numbers. Its columns are {names_of(columns)}.")


def find_column(name: str, columns: Sequence[Column]) -> Column | None:
    found = [column for column in columns if column.name == name]
    found = found or [column for column in columns if column.name.casefold() == name.casefold()]
    if len(found) > 1:
        raise Refusal(f"Several columns are called {name!r}. Give each its own name.")
    return found[0] if found else None


def names_samples(name: str) -> bool:
    return bool(_IDENTIFIER.fullmatch(name))


def names_labels(name: str) -> bool:
    """Whether a name at the top left says that labels, not measurements, stand below it."""
    return names_samples(name) or "\\" in name


def alike(a: str, b: str) -> bool:
    """Whether two names are of one series, as s1 and s2 are, or a and b."""
    return len(a) == len(b) == 1 or re.sub(r"\d+", "0", a) == re.sub(r"\d+", "0", b)


def stands_out(edge: np.ndarray, rest: np.ndarray) -> bool:
    """Whether numbers run in order, as along an axis, and are unlike the rows of `rest`."""
    values = rest[np.isfinite(rest)]
    if len(edge) < 2 or not values.size or not is_monotonic(edge):
        return False
    if len(edge) > 3 and is_even(edge) and not any(is_even(row) for row in rest):
        return True
    return bool(edge.min() > 2 * np.abs(values).max()) or (is_whole(edge) and is_measured(values))


def find_table(rows: list[Row], notation: Notation, header: bool | None, unit: str) -> Table:
    """The table among rows, without lines that have no cells. `unit` is what a row is called."""
    empty = [row.line for row in rows if not row.filled]
    rows = _flush_left(_without_notes(_flush_left([r for r in rows if r.filled]), notation))
    if len(rows) < 2:
        raise Refusal("It holds no table: that needs a header and a row, or two rows of numbers.")
    hollow = [f"{unit} {line}" for line in empty if rows[0].line < line < rows[-1].line]
    grid, across = _grid(rows, unit), None
    if header is None and (notes := _notes_below_header(rows, notation)) > 1:
        grid, rows = np.delete(grid, range(1, 1 + notes), axis=0), [rows[0], *rows[1 + notes :]]
    if header is None and _names_rows(rows, notation, unit):
        across, grid[0, 0], header = grid[0, 0], grid[1, 0], True
        grid, rows = np.delete(grid, 1, axis=0), [rows[0], *rows[2:]]
    places = [f"{unit} {row.line}" for row in rows]
    first = grid[0]
    columns = [Column(name, cells, places[1:], notation) for name, cells in zip(first, grid[1:].T)]
    if _has_header(columns, places[0]) if header is None else header:
        used = [column for column in columns if column.name or any(column.distinct)]
        return Table(used, True, hollow, across)
    numbered = enumerate(grid.T, 1)
    return Table([Column(str(k), cells, places, notation) for k, cells in numbered], False, hollow)


def _notes_below_header(rows: list[Row], notation: Notation) -> int:
    """How many rows have only a first cell of text, above rows whose labels are all numbers."""
    alone = (row.filled == 1 and notation.number(row.cells[0]) is None for row in rows[1:])
    count = len(list(itertools.takewhile(bool, alone)))
    labels = [notation.number(row.cells[0]) for row in rows[1 + count :]]
    return count if labels and None not in labels else 0


def _names_rows(rows: list[Row], notation: Notation, unit: str) -> bool:
    """Whether the second row only names the labels below it, as pandas writes a pivoted table."""
    name, labels = rows[1].cells[0], [row.cells[0] for row in rows[2:]]
    if rows[1].filled > 1 or notation.number(name) is not None or not (labels and rows[0].cells[0]):
        return False
    if names_labels(name) or all(notation.number(label) is not None for label in labels):
        return True
    if names_labels(rows[0].cells[0]) or alike(name, labels[0]):
        return False
    raise Refusal(
        f"{unit} {rows[1].line} has only {name!r}, which may be a missing sample or the name of "
        "the labels below. Pass header=True for a sample, or else delete it."
    )


def _without_notes(rows: list[Row], notation: Notation) -> list[Row]:
    """Drop titles and export details above the table, and notes that stand apart below it."""
    if not rows:
        return rows
    width = statistics.median_high(row.extent for row in rows[len(rows) // 2 :][-200:])
    start = 0
    while start < len(rows) - 1 and _is_title(rows[start], rows[start + 1 :][:50], width, notation):
        start += 1
    end = len(rows)
    while end > start + 1 and rows[end - 1].filled == 1 and not _count(rows[end - 1], notation):
        end -= 1
    apart = (k for k in range(end, len(rows)) if rows[k].line > rows[k - 1].line + 1)
    return rows[start : next(apart, len(rows))]


def _count(row: Row, notation: Notation) -> int:
    """How many cells are numbers."""
    return int(np.isfinite(np.array([notation.number(c) for c in row.cells], float)).sum())


def _words(row: Row, notation: Notation) -> int:
    return sum(notation.number(cell) is None for cell in row.cells)


def _is_title(row: Row, below: Sequence[Row], width: int, notation: Notation) -> bool:
    if not _words(row, notation):
        return False
    if row.filled == 1 and (width > 2 or row.cells[0]):
        return True
    # Otherwise a row is a title only above a longer one that could be the header.
    longer = next((o for o in below if o.filled > row.filled or o.extent > row.extent), None)
    if longer is None or longer.filled < width - 1:
        return False
    if row.cells[0] and not longer.cells[0] and longer.filled == longer.extent - 1 >= row.extent:
        return True
    is_names = not _count(longer, notation) and (
        _words(longer, notation) > _words(below[-1], notation)
    )
    if is_names or row.filled >= width - 1:
        return is_names
    first = next(cell for cell in row.cells if cell)
    if names_labels(longer.cells[0]) and not alike(first, longer.cells[0]):
        return True
    return row.extent == len(row.cells) <= 3 and not alike(first, longer.cells[0])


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


def _has_header(columns: list[Column], place: str) -> bool:
    """`columns` are named by the first row, as if it were a header."""
    if len(columns) < 2:
        raise Refusal("It has one column. Separate columns with commas, semicolons or tabs.")
    first, *others = columns
    number = first.notation.number
    measured = [column for column in others if not column.is_text] or others
    if any(number(column.name) is None for column in measured):
        # One word among numbers is a bad cell, unless a name stands in the corner.
        words = sum(number(column.name) is None for column in columns)
        return not first.name or number(first.name) is None or 2 * words >= len(columns)
    edge = np.array([number(column.name) for column in measured], float)
    rest = np.array([column.numbers for column in measured]).T
    could = bool(np.isfinite(edge).all()) and len(set(edge)) == len(edge)
    is_axis = could and stands_out(edge, rest)
    is_grid = could and is_monotonic(edge) and first.is_unique
    if not first.name:
        if first.is_text or (is_grid and (is_axis or is_whole(edge) or len(edge) > 4)):
            return True
        if not could and not stands_out(first.numbers, rest.T):
            return False
    elif number(first.name) is None:
        if alike(first.name, first.cells[0]) or first.name in first.distinct:
            return False
        if names_labels(first.name) or (is_grid and (is_axis or not first.is_text)):
            return True
    else:  # The number in the corner may begin an axis along the top, or pad two axes.
        top = np.append(np.array(number(first.name), float), edge)
        below = np.column_stack([first.numbers, rest])
        counts = np.array_equal(top, np.arange(len(top))) and is_even(top)  # pandas' default.
        begins = stands_out(top, below) or (counts and not any(map(is_even, below)))
        if not begins and not (is_axis and is_monotonic(first.numbers)):
            return False
    raise Refusal(
        f"{place} may hold the columns' labels or the first values. "
        "Pass header=True for labels, or header=False for values."
    )
