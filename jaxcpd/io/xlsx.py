"""Excel workbooks."""

import bisect
import dataclasses
import datetime
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from typing import IO, Any
from xml.etree import ElementTree

from jaxcpd.io.cells import Notation, tidy
from jaxcpd.io.layout import Row
from jaxcpd.io.request import DAMAGED, Refusal, Request, some
from jaxcpd.io.table import read_rows

_NUMBER = re.compile(r"[+-]?\d[\d.,]*(e[+-]?\d+)?")
_LAST_ROW = 2**20

Cells = dict[tuple[int, int], Any]
"""The values of a sheet by row and column, with `None` for cells that have only a format."""
Lines = tuple[set[int], set[int]]
"""Some rows and some columns, by number."""


def read_xlsx(request: Request) -> Any:
    import openpyxl

    with request.path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # About styles and extensions, which are not needed.
        with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
            sheet, column = _sheet(book, request.variable)
            cells = {(cell.row, cell.column): cell.value for cell in _cells(sheet)}
            merged, hidden = _arrangement(sheet)
        unknown = (None, 0) if _never_calculated(file) else (None,)
        if any(value in unknown for value in cells.values()):
            with closing(openpyxl.load_workbook(file, read_only=True)) as book:
                _check_formulas(book[sheet.title], cells, unknown)
    cells = _unmerged({k: v for k, v in cells.items() if v is not None}, merged)
    skipped: Lines = hidden if request.hidden is False else (set(), set())
    cells = _shown(cells, hidden, request.hidden)
    rows = _rows(cells, skipped, ".")
    texts = (cell for row in rows for cell in row.cells)
    notation = Notation.of(texts, request.decimal, expect_points=True)
    if notation.decimal != ".":  # That is the mark of numbers stored as text. The others follow it.
        rows = _rows(cells, skipped, notation.decimal)
    return read_rows(rows, notation, dataclasses.replace(request, variable=column), "Row")


def _sheet(book: Any, variable: str | None) -> tuple[Any, str | None]:
    """The sheet, and what is left of `variable` to name a column. No sheet's name has a slash."""
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    name, _, column = (variable or "").partition("/")
    if name in sheets:
        return sheets[name], column or None
    shown = [name for name, sheet in sheets.items() if sheet.sheet_state == "visible"]
    used = [name for name in shown if any(cell.value is not None for cell in _cells(sheets[name]))]
    used = [name for name in used if _has_numbers(sheets[name])] or used
    if len(used) > 1:
        raise Refusal(
            f"It has several sheets. Name one of these as the variable: {some(used)}. "
            "For a long table's column of values, write 'sheet/column'."
        )
    return sheets[(used or list(sheets))[0]], variable


def _has_numbers(sheet: Any) -> bool:
    """Whether a sheet has more cells like numbers than a page of notes might."""
    numbers = (c for c in _cells(sheet) if c.value is not None and _NUMBER.fullmatch(str(c.value)))
    return len(list(itertools.islice(numbers, 2))) == 2


def _cells(sheet: Any) -> Iterator[Any]:
    from openpyxl.cell.read_only import EMPTY_CELL

    sheet.reset_dimensions()  # The stored size may be wrong, and rows would be cut or padded to it.
    for line, row in enumerate(sheet.iter_rows(), 1):
        if line > _LAST_ROW:
            raise Refusal(f"It has more rows than a sheet can. {DAMAGED}")
        for cell in row:
            # A formula whose result is empty text has no value, and the type "str".
            if cell is not EMPTY_CELL and (cell.value is not None or cell.data_type == "n"):
                yield cell


def _arrangement(sheet: Any) -> tuple[list[str], Lines]:
    """The merged ranges, and the hidden rows and columns, which openpyxl skips when it streams."""
    merged, rows, columns, line = [], set(), set[int](), 0
    with sheet._get_source() as source:
        for _, node in ElementTree.iterparse(source):
            tag, is_hidden = node.tag.rpartition("}")[2], node.get("hidden") in ("1", "true")
            if tag == "row":
                line = int(node.get("r", line + 1))
                rows |= {line} if is_hidden else set()
                node.clear()
            elif tag == "col" and is_hidden:
                columns.update(
                    range(int(node.attrib["min"]), min(int(node.attrib["max"]), 2**14) + 1)
                )
            elif tag == "mergeCell":
                merged.append(node.attrib["ref"])
    return merged, (rows, columns)


def _unmerged(cells: Cells, merged: list[str]) -> Cells:
    """A cell that spans rows holds for each. Text that spans columns is a title or a heading."""
    from openpyxl.utils import range_boundaries

    lines = sorted({line for line, _ in cells})
    for span in merged:
        left, top, right, bottom = range_boundaries(span)
        if (value := cells.get((top, left))) is None:
            continue
        if right > left and isinstance(value, int | float):
            raise Refusal(
                f"Cells {span} are merged, and hold one number for several columns. Unmerge them."
            )
        spanned = lines[bisect.bisect(lines, top) : bisect.bisect(lines, bottom)]
        cells.update({(line, left): value for line in spanned})
    return cells


def _shown(cells: Cells, hidden: Lines, keep: bool | None) -> Cells:
    from openpyxl.utils import get_column_letter

    rows, columns = hidden
    shown = {at: value for at, value in cells.items() if at[0] not in rows and at[1] not in columns}
    if keep is None and len(shown) < len(cells):
        line, column = min(cells.keys() - shown.keys())
        what = f"Row {line}" if line in rows else f"Column {get_column_letter(column)}"
        raise Refusal(
            f"{what} is hidden, or filtered out. Pass hidden=True to read hidden rows and columns, "
            "or hidden=False to leave them out."
        )
    return cells if keep else shown


def _never_calculated(file: IO[bytes]) -> bool:
    """A program that cannot calculate stores 0 as each result, and asks Excel to do so on loading.

    openpyxl reports that request for every workbook.
    """
    with zipfile.ZipFile(file) as archive:
        parts = (name for name in archive.namelist() if name.endswith("/workbook.xml"))
        return any(re.search(rb'fullCalcOnLoad="(1|true)"', archive.read(name)) for name in parts)


def _check_formulas(sheet: Any, cells: Cells, unknown: tuple) -> None:
    for cell in _cells(sheet):
        if cell.data_type == "f" and cells.get((cell.row, cell.column), "") in unknown:
            raise Refusal(
                f"Cell {cell.coordinate} has a formula but no stored result. "
                "Open the workbook in a spreadsheet program, and save it."
            )


def _rows(cells: Cells, skipped: Lines, decimal: str) -> list[Row]:
    from openpyxl.utils import get_column_letter

    if not cells:
        return []
    lines, columns = zip(*cells)
    places = {
        k: at
        for at, k in enumerate(sorted(set(range(min(columns), max(columns) + 1)) - skipped[1]))
    }
    width = len(places)
    if (max(lines) - min(lines) + 1) * width > 10_000 + 100 * len(cells):
        line, column = max(cells, key=lambda position: position[0] * position[1])
        raise Refusal(
            f"Its cells reach {get_column_letter(column)}{line}, but only {len(cells):,} are "
            "filled. Delete those that lie far from the table."
        )
    rows = {line: [""] * width for line in range(min(lines), max(lines) + 1)}
    for (line, column), value in cells.items():
        rows[line][places[column]] = _text(value, decimal)
    return [Row(line, texts) for line, texts in rows.items() if line not in skipped[0]]


def _text(value: Any, decimal: str) -> str:
    if isinstance(value, float):
        return repr(value).replace(".", decimal)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    return tidy(str(value))
