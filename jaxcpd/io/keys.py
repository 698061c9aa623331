"""Which columns of a table hold the modes' labels, going by what repeats in them."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from jaxcpd.io.cells import Column, alike, is_measured, is_whole
from jaxcpd.io.layout import find_column
from jaxcpd.io.request import Refusal, some

_FULL = 0.5
"""Columns are taken for modes unasked only if the rows fill this much of their tensor."""


def unclear(fault: str, columns: Sequence[Column]) -> Refusal:
    return Refusal(
        f"{fault}. Its columns are {some(c.name for c in columns if c.name)}. For a long table, "
        "name the columns of labels as the modes and that of values as the variable; with several "
        "columns of values, add a name for those to the modes. For a matrix, pass row_labels=True "
        "if the first column holds labels, or else row_labels=False."
    )


def look_long(columns: Sequence[Column]) -> bool:
    """A matrix has one row for each label, so labels that repeat mean a long table."""
    first, rest = columns[0], _unnumbered(columns)
    if len(rest) < 3 or all(first.notation.number(c.name) is not None for c in columns[1:]):
        return False
    keys, words = _find(rest), [c for c in rest if c.is_words and not c.is_unique]
    complete = bool(keys) and len(_values(rest, keys)) == 1
    is_sparse = len(words) > 1 and [c for c in rest if not c.is_words] == rest[-1:]
    if is_sparse and first.is_unique and first.is_text:  # Samples, with their classes and a number.
        is_sparse = len(firsts(words)) == len(first.cells)
    if is_sparse or (complete and any(key.is_text for key in keys)):
        return True
    if first.is_unique and (first.is_text or (first.name and first.identifies)):
        if complete and not first.is_text and not _by_chance(keys):
            raise unclear(f"Column {first.name!r} may number a long table's rows", columns)
        return False
    if complete or any(c.is_unique and (c.is_words or c.identifies) for c in rest if words):
        return complete
    if words or first.is_text:
        return not (first.is_unique and is_whole(first.numbers) and left(columns, []) == [first])
    is_series = alike(*(column.name for column in rest))
    if keys and keys == rest[: len(keys)] and not is_series:
        return True
    # A few columns of numbers that repeat may be a sparse table, or one with a fault.
    free = [column for column in rest if not _could_be_key(column)]
    if len(free) > 1 or len(rest) > 8 or any(c.is_words for c in rest):
        return False
    return not is_series or any(is_measured(column.numbers) for column in free)


def are_indices(columns: Sequence[Column]) -> bool:
    """Whether columns without names look like the labels of a long table."""
    if len(columns) < 2 or not all(c.is_text or is_whole(c.numbers) for c in columns):
        return False
    return any(c.is_words and not c.is_unique for c in columns) or _find(columns) == list(columns)


def infer(columns: Sequence[Column], variable: str | None) -> list[Column]:
    value = values_of(columns, [], variable) if variable or len(left(columns, [])) == 1 else None
    others = [column for column in _unnumbered(columns) if column is not value]
    texts = [column for column in others if column.is_text and not column.is_unique]
    keys = _find(others)
    if keys and not _by_chance(keys):
        for column in texts:
            if "" not in column.distinct and not any(follows(column, key) for key in keys):
                fault = f"Column {column.name!r} is another mode, or has a label that is misspelt"
                raise unclear(fault, columns)
        return keys
    # The table is sparse, or has a fault that can be named.
    for column in texts:
        if 0 < (column.cells == "").sum() <= len(column.cells) / 2:
            column.labels()
    others = [column for column in others if not (column.is_words and column.is_unique)]
    keys = [c for c in others if not any(follows(c, o) for o in texts if o is not c)]
    if len(keys) > 1 and all(key.is_text for key in keys):
        return keys
    labels = [c for c in others if value or c.is_text or is_whole(c.numbers) or _could_be_key(c)]
    if 1 < len(labels) == len(others) - (value is None):
        refuse_repeats(labels)
    elif not value and len(texts) == 1 and 2 * len(texts[0].distinct) >= len(texts[0].cells):
        refuse_repeats(texts)
    raise unclear("It is not clear which columns are modes", columns)


def values_of(columns: Sequence[Column], keys: Sequence[Column], variable: str | None) -> Column:
    if variable is not None:
        if column := find_column(variable, [c for c in columns if c not in keys]):
            return column
        raise unclear(f"It has no column of values called {variable!r}", columns)
    if len(values := _values(columns, keys)) != 1:
        raise unclear("It is not clear which column holds the values", columns)
    return values[0]


def left(columns: Sequence[Column], keys: Sequence[Column]) -> list[Column]:
    """The columns of numbers that are no labels."""
    found = [c for c in _unnumbered(columns) if c not in keys and not c.is_words]
    return found or [c for c in columns if c not in keys and not c.is_words]


def _values(columns: Sequence[Column], keys: Sequence[Column]) -> list[Column]:
    found = left(columns, keys)
    return [c for c in found if not any(follows(c, key) for key in keys)] or found


def _unnumbered(columns: Sequence[Column]) -> list[Column]:
    """Without a first column that only numbers the rows, as pandas and R add."""
    first = columns[0]
    return list(columns[1:] if first.is_unique and (not first.name or first.counts) else columns)


def _could_be_key(column: Column) -> bool:
    few = len(column.distinct) <= 0.75 * len(column.cells)
    return few or (is_whole(column.numbers) and not column.is_unique)


def _find(columns: Sequence[Column]) -> list[Column]:
    """The columns whose labels tell all rows apart in the smallest tensor, if it is full enough.

    Of those that do so equally well, text comes before numbers, and the left before the right.
    """
    count = len(columns[0].cells) if columns else 0
    repeating = [
        column
        for column in columns
        if column.name
        and "" not in column.distinct
        and 1 < len(column.distinct) <= (count - 1 if column.is_text else 0.75 * count)
    ]
    if len(repeating) > 12:
        repeating = [column for column in repeating if column.is_text][:12]
    subsets = (itertools.combinations(repeating, order) for order in range(2, len(repeating) + 1))
    for keys in sorted(
        itertools.chain(*subsets), key=lambda keys: (_size(keys), sum(not k.is_text for k in keys))
    ):
        if count <= _size(keys) <= count / _FULL and len(firsts(keys)) == count:
            return list(keys)
    return []


def _by_chance(keys: Sequence[Column]) -> bool:
    """Whether they are so few that a matrix of small counts could look like them."""
    return len(keys[0].cells) < min(10, _size(keys)) and not any(key.is_text for key in keys)


def _size(keys: Sequence[Column]) -> int:
    return math.prod(len(key.distinct) for key in keys)


def follows(column: Column, *keys: Column) -> bool:
    """Whether rows with the same labels agree in a column, as a donor's do in the diagnosis."""
    return bool(groups([*keys, column]).max() == groups(keys).max())


def describes(column: Column, key: Column, among: int) -> bool:
    """Whether it follows a mode more closely than one of so many columns would by chance."""
    agreeing = float(((np.bincount(column.codes) / len(column.codes)) ** 2).sum())
    return among * agreeing ** (len(key.cells) - len(key.distinct)) < 0.2 and follows(column, key)


def refuse_repeats(keys: Sequence[Column]) -> None:
    found = groups(keys)
    if (repeats := found != np.arange(len(found))).any():
        row, places = int(repeats.argmax()), keys[0].places
        for key in (key for key in keys if not key.cells[row]):
            key.labels()
        labels = ", ".join(f"{key.name}={key.cells[row]!r}" for key in keys)
        raise Refusal(
            f"{places[row]} repeats {places[int(found[row])].lower()}: both have {labels}. "
            "Average or remove repeats, or add the column that tells them apart to the modes."
        )


def firsts(keys: Sequence[Column]) -> np.ndarray:
    """The first row of each combination of labels."""
    return np.unique(groups(keys), return_index=True)[1]


def groups(keys: Sequence[Column]) -> np.ndarray:
    """A number for each row's combination of labels, in order of first appearance."""
    import pandas as pd

    found = keys[0].codes
    for key in keys[1:]:
        found = pd.factorize(found * len(key.distinct) + key.codes)[0]
    return found
