"""A table as a long table or as a labelled matrix, whichever it is."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxcpd.files import long
from jaxcpd.files.cells import Column, is_even, is_measured, is_monotonic, is_whole
from jaxcpd.files.layout import Table, alike, names_labels, names_samples, stands_out
from jaxcpd.files.request import Refusal, Request, dense, some

_VALUES = ("value", "values", "val", "count", "intensity", "measurement", "rating")
_TOTALS = ("total", "totals", "grand total", "sum", "mean", "average")


def interpret(table: Table, request: Request) -> Any:
    columns = table.columns
    if all(column.is_text for column in columns) and request.variable is None:
        if quantities := [column for column in columns if not column.is_words]:
            quantities[-1].values()
        raise Refusal(f"It has no column of numbers. Its columns are {_names(columns)}.")
    if not table.has_header:
        if request.variable or (request.row_labels is None and _is_bare_long(columns)):
            raise Refusal(
                "It has no header. If it is a long table, add a row that names the columns; "
                "if it is a matrix, pass row_labels=False and no variable."
            )
        return _matrix(table, request)
    named = [_find(mode, columns) for mode in request.modes or ()]
    keys = [column for column in named if column]
    if keys and len(keys) == len(named) and request.row_labels is None:
        return _long(columns, keys, request.variable)
    could_be_matrix = request.variable is None and len(named) in (0, 2)
    if could_be_matrix and (request.row_labels is not None or not _looks_long(columns)):
        return _matrix(table, request)
    if request.row_labels is not None:
        raise Refusal("row_labels is for a matrix, which has two modes and no variable.")
    if request.modes:
        unknown = [mode for mode, column in zip(request.modes, named) if not column]
        raise _unclear(f"It has no column {some(unknown)}", columns)
    return _long(columns, _guess_keys(columns, request.variable), request.variable)


def _names(columns: Sequence[Column]) -> str:
    return some(column.name for column in columns if column.name)


def _find(name: str, columns: Sequence[Column]) -> Column | None:
    found = [column for column in columns if column.name == name]
    found = found or [column for column in columns if column.name.casefold() == name.casefold()]
    if len(found) > 1:
        raise Refusal(f"Several columns are called {name!r}. Give each its own name.")
    return found[0] if found else None


def _unclear(fault: str, columns: Sequence[Column]) -> Refusal:
    return Refusal(
        f"{fault}. Its columns are {_names(columns)}. For a long table, name the columns of labels "
        "as the modes and that of values as the variable. For a matrix, pass row_labels=True if "
        "the first column holds labels, or else row_labels=False."
    )


def _is_row_id(column: Column) -> bool:
    """Whether a column only identifies the rows, as the one that pandas and R add does."""
    return column.is_unique and (not column.name or names_samples(column.name))


def _is_bare_long(columns: Sequence[Column]) -> bool:
    indices = columns[:-1]
    if len(indices) < 2 or not all(c.is_text or is_whole(c.numbers) for c in indices):
        return False
    if any(column.is_words and not column.is_unique for column in indices):
        return True
    return len(long.find_keys(indices) or ()) == len(indices)


def _looks_long(columns: Sequence[Column]) -> bool:
    """A matrix has one row for each label, so repeated labels mean a long table."""
    first = columns[0]
    has_ids = _is_row_id(first) or (first.is_unique and first.is_text)
    rest = columns[1:] if has_ids else columns
    if len(columns) < 3 or all(first.notation.number(c.name) is not None for c in columns[1:]):
        return False
    if sum(not column.is_words for column in rest) == 1:
        return True
    labels = [column for column in columns if column.is_text or names_samples(column.name)]
    if labels and not any(column.is_unique for column in labels):
        return any(c.is_words or c is first or names_samples(c.name) for c in labels)
    if len(rest) < 3 or (has_ids and first.is_text):
        return False
    keys = long.find_keys(rest) or []
    if rest[-1].name.lower() in _VALUES or any(key.is_text for key in keys):
        return True
    if has_ids and first.name:
        return False
    indexed = all(is_whole(column.numbers) and not column.is_unique for column in rest[:-1])
    return len(keys) == len(rest) - 1 or (indexed and not is_whole(rest[-1].numbers))


def _guess_keys(columns: Sequence[Column], variable: str | None) -> list[Column]:
    value = _values(columns, variable) if variable else None
    others = [column for column in columns if column is not value and not _is_row_id(column)]
    numeric = [column for column in others if not column.is_text]
    if value is None and numeric and (len(numeric) == 1 or numeric[-1].name.lower() in _VALUES):
        others.remove(value := numeric[-1])
    texts = [column for column in others if column.is_text]
    keys = long.find_keys(others)
    if keys and not long.by_chance(keys):
        for column in texts:
            if "" not in column.distinct and not any(long.follows(column, key) for key in keys):
                fault = f"Column {column.name!r} is another mode, or has a label that is misspelt"
                raise _unclear(fault, columns)
        return keys
    # The table is sparse, or has a fault that can be named.
    if value:
        value.values()
    for column in texts:
        if 0 < (column.cells == "").sum() <= len(column.cells) / 4:
            column.labels()
    keys = [c for c in others if not any(long.follows(c, o) for o in texts if o is not c)]
    if len(keys) > 1 and all(key.is_text for key in keys):
        return keys
    labels = [c for c in others if c.is_text or value or is_whole(c.numbers)]
    if len(labels) == len(others) - (value is None):
        long.refuse_repeats(labels)
    elif len(texts) == 1 and 2 * len(texts[0].distinct) >= len(texts[0].cells):
        long.refuse_repeats(texts)
    raise _unclear("It is not clear which columns are modes", columns)


def _values(columns: Sequence[Column], variable: str) -> Column:
    if (column := _find(variable, columns)) is None:
        raise _unclear(f"It has no column of values called {variable!r}", columns)
    return column


def _long(columns: Sequence[Column], keys: list[Column], variable: str | None) -> Any:
    others = [column for column in columns if column not in keys]
    if variable is not None:
        return long.pivot(keys, _values(others, variable))
    values = [column for column in others if not column.is_words and not _is_row_id(column)]
    if len(values) > 1:
        values = [v for v in values if not any(long.follows(v, key) for key in keys)] or values
    if len(values) != 1:
        raise _unclear("It is not clear which column holds the values", columns)
    return long.pivot(keys, values[0])


def _matrix(table: Table, request: Request) -> Any:
    labels = _row_labels(table, request)
    others = [column for column in table.columns if column is not labels]
    notes = [c for c in others if c.is_words and c.notation.number(c.name) is None]
    measured = [column for column in others if column not in notes]
    if not measured:
        raise Refusal(f"It has no column of numbers. Its columns are {_names(table.columns)}.")
    values = np.stack([column.values() for column in measured], axis=1)
    name = labels.name if labels and table.has_header else ""
    rows = labels and _checked_rows(labels, request)
    across = _column_labels(measured) if table.has_header else None
    array = dense(values, [None if {"/", "\\"} & set(name) else name, None], [rows, across])
    extra = {column.name: (array.dims[0], column.cells.astype(str)) for column in notes}
    return array.assign_coords({k: v for k, v in extra.items() if k not in array.dims})


def _checked_rows(labels: Column, request: Request) -> np.ndarray:
    if request.row_labels is None:
        long.refuse_repeats([labels])
        if labels.cells[-1].lower() in _TOTALS:
            raise Refusal(
                f"{labels.places[-1]} is called {labels.cells[-1]!r}, and seems to sum up the "
                "others. Remove it, or keep it with row_labels=True."
            )
    return labels.labels()[labels.codes]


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
    if request.row_labels is not None:
        return first if request.row_labels else None
    if first.is_text or (first.text.any() and is_whole(first.numbers) and table.has_header):
        return first
    rest = np.array([column.numbers for column in others])
    if not table.has_header:
        is_ids = first.is_unique and is_whole(first.numbers) and all(map(is_measured, rest))
        if len(first.cells) < 3 or not (is_ids or stands_out(first.numbers, rest)):
            return None
    else:
        number, asked = first.notation.number, request.modes or ("",)
        if first.name.casefold() in ("", asked[0].casefold()) or names_labels(first.name):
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


def _could_be_labels(first: Column, others: Sequence[Column]) -> bool:
    if not first.is_unique or not np.isfinite(first.numbers).all():
        return False
    if alike(first.name, others[0].name):
        rest = np.array([column.numbers for column in others])
        return len(first.cells) > 2 and stands_out(first.numbers, rest)
    is_axis = is_even(first.numbers) or (len(first.cells) > 4 and is_monotonic(first.numbers))
    return is_axis or is_whole(first.numbers)
