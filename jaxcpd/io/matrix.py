"""A table as a matrix, with whichever labels it has."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxcpd.io import long
from jaxcpd.io.cells import Column, is_even, is_measured, is_monotonic, is_whole
from jaxcpd.io.layout import (
    Table,
    alike,
    find_column,
    names_labels,
    names_samples,
    no_numbers,
    stands_out,
)
from jaxcpd.io.request import Refusal, Request, dense

_SUMMARIES = (*long.TOTALS, "mean", "average", "median", "sd", "std", "stdev")
_TELLING_DIGITS = 4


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
    notes = [c for c in others if (c.is_words or _is_id(c)) and c.notation.number(c.name) is None]
    measured = [column for column in others if column not in notes]
    if measured:
        values = np.stack([column.values() for column in measured], axis=1)
    elif notes and labels and _is_id(labels):  # It describes the samples, as by their classes.
        measured, notes = notes, []
        values = np.stack([column.cells.astype(str) for column in measured], axis=1)
    else:
        raise no_numbers(table.columns)
    if request.row_labels is None:
        _check_summaries(labels, measured, values)
    name = labels.name if labels and table.has_header else ""
    rows = labels and labels.labels()[labels.codes]
    across = _column_labels(measured) if table.has_header else None
    names = [None if {"/", "\\"} & set(name) else name, table.across]
    array = dense(values, names, [rows, across])
    extra = {column.name: (array.dims[0], column.cells.astype(str)) for column in notes}
    return array.assign_coords({k: v for k, v in extra.items() if k not in array.dims})


def _is_measurement(column: Column) -> bool:
    """Whether it has decimals in no order, and would lose nothing by being read as numbers."""
    numeric = column.notation.labels(column.distinct).dtype.kind == "f"
    return numeric and is_measured(column.numbers) and not is_monotonic(column.numbers)


def _is_id(column: Column) -> bool:
    return names_samples(column.name) and column.is_unique and is_whole(column.numbers)


def _check_summaries(labels: Column | None, measured: Sequence[Column], values: np.ndarray) -> None:
    ends = [("The last column", measured[-1].name)] * (
        measured[-1].name.lower() in long.TOTALS
        or (labels is not None and _sums_up(values.T, means=False))
    )
    if labels:
        long.refuse_repeats([labels])
        last = range(len(labels.cells))[-4:]
        ends += [
            (labels.places[k], labels.cells[k])
            for k in last
            if labels.cells[k].lower() in _SUMMARIES
            or (labels.is_text and _sums_up(values[: k + 1]))
        ]
    if ends:
        raise Refusal(
            f"{ends[0][0]} is called {ends[0][1]!r}, and seems to sum up the others. Remove it, or "
            f"keep it with row_labels={labels is not None}."
        )


def _sums_up(values: np.ndarray, means: bool = True) -> bool:
    """Whether the last row is the sum or mean of three or more unlike ones, to its own digits.

    Chance must not explain it, so it has to match in enough digits altogether.
    """
    if values.dtype.kind != "f" or len(values) < 4 or not np.isfinite(values[-1]).all():
        return False
    above, last = values[:-1], values[-1]
    if np.isinf(above).any():
        return False
    step = 10.0 ** -next((k for k in range(9) if (values.round(k)[-1] == last).all()), 9)
    known, spread = (
        np.maximum(np.isfinite(above).sum(axis=0), 1),
        np.ptp(np.nan_to_num(above), axis=0),
    )
    if np.log10(np.maximum(spread / step / len(above) ** 0.5, 1)).sum() < _TELLING_DIGITS:
        return False
    total, slack = np.nansum(above, axis=0), step * len(above) ** 0.5 + 1e-9 * abs(last)
    return any((abs(own - last) <= slack).all() for own in (total, total / known)[: 1 + means])


def _column_labels(columns: Sequence[Column]) -> np.ndarray:
    names: dict[str, None] = {}
    for column in columns:
        if not column.name or column.name in names:
            fault = f"Several columns are called {column.name!r}"
            fault = fault if column.name else f"The column with {column.cells[0]!r} has no name"
            raise Refusal(f"{fault}. Give each column its own name, in one row.")
        names[column.name] = None
    return columns[0].notation.labels(list(names))


def _row_labels(table: Table, request: Request) -> Column | None:
    first, *others = table.columns
    if request.row_labels is False:
        return None
    if table.has_header and (named := _named_labels(table.columns, request)):
        return named
    if request.row_labels:
        return first
    if first.is_text or (first.text.any() and is_whole(first.numbers) and table.has_header):
        return first
    rest = np.array([column.numbers for column in others])
    if not table.has_header:
        is_ids = first.is_unique and is_whole(first.numbers) and all(map(is_measured, rest))
        if len(first.cells) < 3 or not (is_ids or stands_out(first.numbers, rest)):
            return None
    else:
        number = first.notation.number
        if not first.name or (names_labels(first.name) and not _is_measurement(first)):
            return first
        if all(number(column.name) is not None for column in others):
            heads = np.array([number(column.name) for column in table.columns], float)
            pads = is_monotonic(heads[1:]) and not is_monotonic(heads)
            is_axis = heads[0] == 0 and stands_out(first.numbers, rest)
            return first if number(first.name) is None or pads or is_axis else None
        for column in others:
            if column.is_unique and (names_samples(column.name) or column.is_words):
                return column
        if not _could_be_labels(first, others):
            return None
    raise Refusal(
        f"Column {first.name!r} may hold the rows' labels or values. "
        "Pass row_labels=True for labels, or row_labels=False for values."
    )


def _named_labels(columns: Sequence[Column], request: Request) -> Column | None:
    """The column that the first mode names, or identifiers after row numbers or a group."""
    first, *others = columns
    if request.modes and (asked := find_column(request.modes[0], columns)):
        return asked
    numbered = not first.name and not first.is_text
    if first.is_unique and not numbered:
        return None
    found = [column for column in others if _is_id(column)]
    counts = np.array_equal(first.numbers - first.numbers[0], np.arange(len(first.cells)))
    if numbered and counts and first.numbers[0] in (0, 1):
        found += [column for column in others if column.is_words and column.is_unique]
    return found[0] if found else None


def _could_be_labels(first: Column, others: Sequence[Column]) -> bool:
    if not first.is_unique or not np.isfinite(first.numbers).all():
        return False
    if alike(first.name, others[0].name):
        rest = np.array([column.numbers for column in others])
        return len(first.cells) > 2 and stands_out(first.numbers, rest)
    is_axis = is_even(first.numbers) or (len(first.cells) > 4 and is_monotonic(first.numbers))
    return is_axis or is_whole(first.numbers)
