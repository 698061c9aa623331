"""A table as a matrix, with whichever labels it has."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxcpd.io.cells import Column, alike, is_even, is_measured, is_monotonic, is_whole, stands_out
from jaxcpd.io.keys import refuse_repeats, values_of
from jaxcpd.io.layout import Table, find_column
from jaxcpd.io.long import column_labels, summing
from jaxcpd.io.request import Refusal, Request, dense, some
from jaxcpd.io.summaries import summaries


def matrix(table: Table, request: Request) -> Any:
    labels = _row_labels(table, request)
    others = [column for column in table.columns if column is not labels]
    if labels is None and table.hollow:
        raise Refusal(
            f"{table.hollow[0]} is empty, and the rows have no labels. Write NA in its cells if it "
            "is a missing sample, and otherwise delete it."
        )
    if labels and labels is not table.columns[0] and not others[0].name:
        del others[0]  # Row numbers.
    if request.variable is not None:
        others = [values_of(table.columns, [], request.variable)]
    notes = [c for c in others if c.is_words and c.notation.number(c.name) is None]
    if labels and request.row_labels is None:
        notes += codes([column for column in others if column not in notes])
    measured = [column for column in others if column not in notes]
    if measured:
        values = np.stack([column.values() for column in measured], axis=1)
        if request.row_labels is None and (labels or table.has_header):
            _refuse_summaries(labels, measured, values)
            _refuse_identifiers(measured, labels is not None)
    elif notes and labels:  # It describes the samples, as by their classes.
        measured, notes = notes, []
        values = np.stack([column.cells.astype(str) for column in measured], axis=1)
    else:
        raise Refusal(f"It has no column of numbers, only {some(c.name for c in table.columns)}.")
    if labels and request.row_labels is None:
        refuse_repeats([labels])
    name = labels.name if labels and table.has_header else ""
    rows = labels and labels.labels()[labels.codes]
    across = column_labels(measured) if table.has_header else None
    names = [None if {"/", "\\"} & set(name) else name, table.across]
    array = dense(values, names, [rows, across])
    extra = {column.name: (array.dims[0], column.cells.astype(str)) for column in notes}
    return array.assign_coords({k: v for k, v in extra.items() if k not in array.dims})


def _refuse_summaries(labels: Column | None, columns: Sequence[Column], values: np.ndarray) -> None:
    rows = [
        columns[0].places[k] + (f" is called {labels.cells[k]!r}, and" if labels else "")
        for k in summaries(values)
        if (labels.text[k] if labels else k == len(values) - 1)
    ]
    found = rows or [f"Column {column.name!r}" for column in summing(columns, values)]
    if found:
        raise Refusal(
            f"{found[0]} seems to sum up the others. Remove it, or keep it with "
            f"row_labels={labels is not None}."
        )


def _row_labels(table: Table, request: Request) -> Column | None:
    first, *others = table.columns
    if request.row_labels is False:
        return None
    if table.has_header and request.modes and (own := find_column(request.modes[0], table.columns)):
        return own
    if request.row_labels or (first.is_text and not table.has_header):
        return first
    rest, number = np.array([column.numbers for column in others]), first.notation.number
    if not table.has_header:
        is_ids = first.is_unique and is_whole(first.numbers) and all(map(is_measured, rest))
        if len(first.cells) < 3 or not (is_ids or stands_out(first.numbers, rest)):
            return None
    elif all(number(column.name) is not None for column in others):
        heads = np.array([number(column.name) for column in table.columns], float)
        pads = is_monotonic(heads[1:]) and not is_monotonic(heads)
        is_axis = heads[0] == 0 and stands_out(first.numbers, rest)
        return first if np.isnan(heads[0]) or pads or is_axis else None
    else:
        later = [c for c in others if c.is_words and c.is_unique and "" not in c.distinct]
        later += codes([column for column in table.columns if not column.is_words], first)
        is_numbered = not first.name and first.counts and first.numbers[0] <= 1
        if later and (is_numbered or (first.is_text and not first.is_unique)):
            return later[0]
        if first.is_text or not first.name:
            _refuse_second_labels(others, is_numbered, later)
            return first
        is_series = alike(first.name, others[0].name)
        is_alone = not later and all(column.is_words for column in others)
        is_ids = (first.identifies or first.text.any() or is_alone) and is_whole(first.numbers)
        is_common = not first.is_code and any(c.identifies and not c.is_code for c in others)
        if is_ids and not is_series and not is_common:
            return first
        stands = len(first.cells) > 2 and stands_out(first.numbers, rest)
        if not (stands if is_series else _could_be_labels(first)):
            return later[0] if later else None
    raise Refusal(
        f"Column {first.name!r} may hold the rows' labels or values. "
        "Pass row_labels=True for labels, or row_labels=False for values."
    )


def _refuse_second_labels(columns: list[Column], is_numbered: bool, known: list[Column]) -> None:
    """Whole numbers that never repeat may identify the rows too, if the rest are unlike them."""
    first, *rest = columns
    if rest and first not in known and first.is_unique and not first.is_text:
        names = [column.name for column in rest]
        is_odd = is_numbered and not all(is_whole(column.numbers) for column in rest)
        is_odd = is_odd or (len(rest) > 1 and alike(*names))
        if is_odd and is_whole(first.numbers) and not alike(first.name, names[0]):
            raise Refusal(
                f"Column {first.name!r} may hold the rows' labels or values. Name it as the first "
                "of the modes for labels, or pass row_labels=True for values."
            )


def codes(columns: Sequence[Column], but: Column | None = None) -> list[Column]:
    """The one among columns of numbers that counts the rows or is padded, if not by chance."""
    found = [c for c in columns if c is not but and c.is_code and c.notation.number(c.name) is None]
    if len(found) != 1 or len(columns) < 2:
        return []
    return found if len(found[0].cells) >= 4 + np.log10(len(columns)) else []


def _refuse_identifiers(columns: Sequence[Column], has_labels: bool) -> None:
    """One column of whole numbers that never repeat, among measurements with decimals."""
    whole = [c for c in columns if c.is_unique and all(map(str.isdecimal, c.distinct))]
    if len(whole) != 1 or len(columns) < 2 or whole[0].notation.number(whole[0].name) is not None:
        return
    (column,), rest = whole, [c for c in columns if c not in whole]
    is_rare = len(column.cells) >= 20 or (len(column.cells) > 4 and is_monotonic(column.numbers))
    is_odd = 2 * sum(is_measured(c.numbers) for c in rest) > len(rest)
    if is_rare and is_odd and not any(alike(column.name, c.name) for c in rest):
        raise Refusal(
            f"Column {column.name!r} may hold identifiers or values. For identifiers, remove it or "
            f"name it as the first of the modes; for values, pass row_labels={has_labels}."
        )


def _could_be_labels(column: Column) -> bool:
    """Whether it runs along an axis, or has whole numbers that are sorted or hardly repeat."""
    numbers = column.numbers[np.isfinite(column.numbers)]
    if is_even(numbers) or (len(numbers) > 4 and is_monotonic(numbers)):
        return True
    distinct, is_sorted = len(set(numbers)), (np.diff(numbers) >= 0).all()
    return is_whole(numbers) and (
        distinct >= 0.9 * len(column.cells) or (is_sorted and distinct > 2)
    )
