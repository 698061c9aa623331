"""A table as a long table or as a labelled matrix, whichever it is."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from jaxcpd.io import long
from jaxcpd.io.cells import Column, is_whole
from jaxcpd.io.layout import (
    Table,
    alike,
    find_column,
    names_of,
    names_samples,
    no_numbers,
)
from jaxcpd.io.matrix import matrix
from jaxcpd.io.request import Refusal, Request, some

_VALUES = ("value", "values", "val", "count", "intensity", "measurement", "rating")


def interpret(table: Table, request: Request) -> Any:
    columns = table.columns
    if request.views is not None:
        return _views(table, request)
    if all(column.is_text for column in columns) and request.variable is None:
        if quantities := [c for c in columns if not c.is_words and not names_samples(c.name)]:
            quantities[-1].values()
        if not (table.has_header and names_samples(columns[0].name) and columns[0].is_unique):
            raise no_numbers(columns)
    if not table.has_header:
        if request.variable or (request.row_labels is None and _is_bare_long(columns)):
            raise Refusal(
                "It has no header. If it is a long table, add a row that names the columns; "
                "if it is a matrix, pass row_labels=False and no variable."
            )
        return matrix(table, request)
    named = [find_column(mode, columns) for mode in request.modes or ()]
    keys = [column for column in named if column]
    if keys and len(keys) == len(named) and request.row_labels is None:
        return _long(columns, keys, request.variable)
    if (
        named
        and len(keys) == len(named) - 1
        and (len(keys) > 1 or request.variable)
        and request.row_labels is None
    ):
        assert request.modes is not None
        if measured := _measured(columns, keys, request.variable):
            return long.side_by_side(keys, measured, request.modes[named.index(None)]).transpose(
                *(key.name if key else mode for key, mode in zip(named, request.modes))
            )
    could_be_matrix = request.variable is None and len(named) in (0, 2)
    by_row = request.row_labels is not None or (named and named[0] and named[0].is_unique)
    if could_be_matrix and (by_row or not _looks_long(columns)):
        return matrix(table, request)
    if request.row_labels is not None:
        raise Refusal("row_labels is for a matrix, which has two modes and no variable.")
    if request.modes:
        unknown = [mode for mode, column in zip(request.modes, named) if not column]
        raise _unclear(f"It has no column {some(unknown)}", columns)
    return _long(columns, _guess_keys(columns, request.variable), request.variable)


def _measured(columns: Sequence[Column], keys: list[Column], variable: str | None) -> list[Column]:
    """The columns that make up a mode which no column names; none if that is a misspelt one.

    The other modes must then tell the rows apart.
    """
    others = [column for column in columns if column not in keys]
    found = (
        [c for c in others if not c.is_words and c.name]
        if variable is None
        else [_values(others, variable)]
    )
    return found if long.tell_apart(keys) and (variable or len(found) > 1) else []


def _views(table: Table, request: Request) -> dict[str, Any]:
    """Each view's modes are named for it, unless they share labels with another view's."""
    assert request.views is not None
    if not table.has_header or (column := find_column(request.views, table.columns)) is None:
        raise _unclear(f"It has no column of views called {request.views!r}", table.columns)
    column.labels()
    rest, found = [own for own in table.columns if own is not column], {}
    plain = dataclasses.replace(request, views=None)
    if plain.modes is None:
        keys = _guess_keys_of_views(rest, request.variable)
        plain = dataclasses.replace(plain, modes=tuple(key.name for key in keys))
    for code, view in enumerate(column.distinct):
        rows = column.codes == code
        places = [place for place, taken in zip(column.places, rows) if taken]
        parts = [Column(own.name, own.cells[rows], places, own.notation) for own in rest]
        found[view] = interpret(Table(parts, True, []), plain)
    names = {
        view: {dim: dim if _is_common(view, dim, found) else f"{dim} ({view})" for dim in own.dims}
        for view, own in found.items()
    }
    return {view: own.rename(names[view]).rename(view) for view, own in found.items()}


def _guess_keys_of_views(columns: Sequence[Column], variable: str | None) -> list[Column]:
    values = (
        [_values(columns, variable)]
        if variable
        else [c for c in columns if not c.is_text and not _is_row_id(c)]
    )
    keys = [c for c in columns if c not in values and not _is_row_id(c)]
    if len(values) != 1 or len(keys) < 2:
        raise _unclear("It is not clear which columns are modes", columns)
    return keys


def _is_common(view: str, dim: str, found: dict[str, Any]) -> bool:
    others = (own.indexes[dim] for name, own in found.items() if name != view)
    return len(found) == 1 or any(found[view].indexes[dim].isin(own).any() for own in others)


def _unclear(fault: str, columns: Sequence[Column]) -> Refusal:
    return Refusal(
        f"{fault}. Its columns are {names_of(columns)}. For a long table, name the columns of "
        "labels as the modes and that of values as the variable. For a matrix, pass "
        "row_labels=True if the first column holds labels, or else row_labels=False."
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
    indexed = all(_could_be_key(column) for column in rest[:-1])
    # A few columns of repeated numbers, under names of no series, may be a table with a fault.
    doubtful = len(rest) <= 8 and not alike(rest[0].name, rest[1].name)
    measured = not is_whole(rest[-1].numbers)
    return len(keys) == len(rest) - 1 or (indexed and (measured or doubtful))


def _could_be_key(column: Column) -> bool:
    few = len(column.distinct) <= 0.75 * len(column.cells)
    return few or (is_whole(column.numbers) and not column.is_unique)


def _guess_keys(columns: Sequence[Column], variable: str | None) -> list[Column]:
    value = _values(columns, variable) if variable else None
    if (value or columns[-1]).has_thousands:
        (value or columns[-1]).values()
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
    labels = [c for c in others if value or c.is_text or is_whole(c.numbers) or _could_be_key(c)]
    if len(labels) == len(others) - (value is None):
        long.refuse_repeats(labels)
    elif len(texts) == 1 and 2 * len(texts[0].distinct) >= len(texts[0].cells):
        long.refuse_repeats(texts)
    raise _unclear("It is not clear which columns are modes", columns)


def _values(columns: Sequence[Column], variable: str) -> Column:
    if (column := find_column(variable, columns)) is None:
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
