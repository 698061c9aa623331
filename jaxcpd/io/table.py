"""A table as a long table, a wide table or a labelled matrix, whichever it is."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxcpd.io import keys, long
from jaxcpd.io.cells import Column, Notation
from jaxcpd.io.layout import Row, Table, find_column, find_table
from jaxcpd.io.matrix import codes, matrix
from jaxcpd.io.request import Refusal, Request, some
from jaxcpd.io.spectra import repeated_axis


def read_rows(rows: list[Row], notation: Notation, request: Request, unit: str) -> Any:
    """`unit` is what a row is called in messages."""
    asked = request.variable, request.header, request.row_labels, request.views
    if asked == (None,) * 4 and (scan := repeated_axis(rows, notation, unit)) is not None:
        return scan
    return _interpret(find_table(rows, notation, request, unit), request)


def _interpret(table: Table, request: Request) -> Any:
    columns, variable, modes = table.columns, request.variable, request.modes or ()
    could_be_matrix = variable is None and request.views is None and len(modes) in (0, 2)
    if request.row_labels is not None:
        if request.views is not None or len(modes) not in (0, 2):
            raise Refusal("row_labels is for a matrix, which has two modes and no views.")
        return matrix(table, request)
    if not table.has_header:
        if variable or request.views or keys.are_indices(columns[:-1]):
            raise Refusal(
                "It has no header. If it is a long table, add a row that names the columns; "
                "if it is a matrix, pass row_labels=False and no variable."
            )
        return matrix(table, request)
    if request.views is not None:
        return _views(columns, request.views, request)
    named = [find_column(mode, columns) for mode in modes]
    given = [column for column in named if column]
    if given and len(given) == len(modes):
        return long.pivot(given, keys.values_of(columns, given, variable))
    by_row = named and named[0] and named[0].is_unique
    is_listed = columns[0].is_text and columns[0].is_unique
    is_outcome = variable and len(modes) == 2
    if is_outcome and (by_row or (not given and (is_listed or not keys.look_long(columns)))):
        return matrix(table, request)
    if given and len(given) == len(modes) - 1 and not could_be_matrix:
        wide = _wide(columns, given, modes[named.index(None)], variable)
        return wide.transpose(*(key.name if key else mode for key, mode in zip(named, modes)))
    if could_be_matrix and (by_row or not keys.look_long(columns)):
        return matrix(table, request)
    if modes:
        unknown = [mode for mode, column in zip(modes, named) if not column]
        raise keys.unclear(f"It has no column {some(unknown)}", columns)
    given = keys.infer(columns, variable)
    return long.pivot(given, keys.values_of(columns, given, variable))


def _wide(columns: Sequence[Column], given: list[Column], mode: str, variable: str | None) -> Any:
    """The columns of values make up the one mode that no column names."""
    found = [keys.values_of(columns, given, variable)] if variable else keys.left(columns, given)
    if len(found) < 2 and not (found and _is_outcome(found[0], given)):
        names = some(key.name for key in given)
        raise keys.unclear(f"It has no column {mode!r}, and rows repeat in {names}", columns)
    if variable:
        return long.side_by_side(*_once(given, found[0]), mode)
    try:
        keys.refuse_repeats(given)
    except Refusal as refusal:
        raise Refusal(f"It has no column {mode!r}, so it is read as wide. {refusal}") from None
    notes = [c for c in found for key in given if keys.describes(c, key, len(found))]
    notes += codes(found)
    return long.side_by_side(given, [c for c in found if c not in notes] or found, mode)


def _is_outcome(column: Column, given: list[Column]) -> bool:
    known = column.text | ~np.isnan(column.numbers)
    return bool(known.any()) and keys.follows(*(own.take(known) for own in (column, *given)))


def _once(given: list[Column], outcome: Column) -> tuple[list[Column], list[Column]]:
    """One row for each entry. An outcome may be written at each visit, or only at some."""
    order = np.argsort(np.isnan(outcome.values()), kind="stable")
    rows = order[np.unique(keys.groups(given)[order], return_index=True)[1]]
    return [key.take(rows) for key in given], [outcome.take(rows)]


def _views(columns: Sequence[Column], name: str, request: Request) -> dict[str, Any]:
    """A mode is named for its view, unless it shares labels with another view's."""
    if (views := find_column(name, columns)) is None:
        raise keys.unclear(f"It has no column of views called {name!r}", columns)
    views.labels()
    rest = [column for column in columns if column is not views]
    rows = {view: views.cells == view for view in views.distinct}
    modes = request.modes or _modes(rest, max(rows.values(), key=np.sum), request.variable)
    named = {column: mode for mode in modes if (column := find_column(mode, rest))}
    long.check_spelling(list(named))
    long.check_spelling([views, *named])
    found = {}
    for view, own in rows.items():
        lacking = [mode for key, mode in named.items() if not any(key.cells[own])]
        apart = [
            k for k in named if any(k.cells[~own]) and set(k.cells[own]).isdisjoint(k.cells[~own])
        ]
        parts = [c.take(own, alone=c in apart) for c in rest if any(c.cells[own])]
        kept = tuple(mode for mode in modes if mode not in lacking)
        array = _interpret(
            Table(parts, True, []), dataclasses.replace(request, views=None, modes=kept)
        )
        names = {key.name: f"{key.name} ({view})" for key in apart if key.name in array.dims}
        found[view] = array.rename(names).rename(view)
    return found


def _modes(columns: Sequence[Column], view: np.ndarray, variable: str | None) -> list[str]:
    """One view fills its tensor better than all do, unless it has a single feature."""
    try:
        found = keys.infer([column.take(view) for column in columns], variable)
    except Refusal:
        found = keys.infer(columns, variable)
    return [key.name for key in found]
