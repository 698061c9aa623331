"""Long tables: a column of labels for each mode, and a column of values."""

import itertools
import math
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxcpd.io.cells import Column
from jaxcpd.io.layout import names_samples
from jaxcpd.io.request import Refusal, check_room, dense, sized, some

TOTALS = ("total", "totals", "grand total", "sum", "all")

_FULL = 0.5
"""Columns are taken for modes unasked only if the rows fill this much of their tensor."""


def pivot(keys: Sequence[Column], column: Column) -> Any:
    """Numeric labels are sorted, and text keeps its order. Absent rows are missing values."""
    values, labels = column.values(), [key.labels() for key in keys]
    for key in keys:
        _check_spelling(key, keys)
    shape = [len(along) for along in labels]
    remedy = "Check that these columns hold the modes' labels, or save sparse data as .tns."
    what = f"Fitting the {sized(shape)} tensor of columns {some(key.name for key in keys)}"
    check_room(50 * math.prod(shape), what, remedy)
    refuse_repeats(keys)
    for key in keys:
        if key.cells[-1].lower() in TOTALS and (key.codes == key.codes[-1]).sum() == 1:
            raise Refusal(
                f"{key.places[-1]} is called {key.cells[-1]!r}, and seems to sum up the others. "
                "Remove or rename it."
            )
    positions = [key.codes for key in keys]
    for axis, along in enumerate(labels):
        if along.dtype.kind != "U":
            labels[axis], ranks = np.unique(along, return_inverse=True)
            positions[axis] = ranks[positions[axis]]
    tensor = np.full(shape, np.nan)
    tensor[tuple(positions)] = values
    return dense(tensor, [key.name for key in keys], labels).rename(column.name)


def _check_spelling(key: Column, keys: Sequence[Column]) -> None:
    """Labels apart only by case, width, spaces or a last stop are two if an entry has both."""
    first: dict[str, int] = {}
    for code, label in enumerate(key.distinct):
        plain = "".join(unicodedata.normalize("NFKC", label).casefold().split()).removesuffix(".")
        if (other := first.setdefault(plain, code)) == code:
            continue
        rest = [own for own in keys if own is not key]
        groups = _groups(rest) if rest else np.zeros(len(key.codes), int)
        if not np.isin(groups[key.codes == code], groups[key.codes == other]).any():
            raise Refusal(
                f"{key.places[(key.codes == code).argmax()]} has {label!r} in column {key.name!r}, "
                f"and an earlier one has {key.distinct[other]!r}. Spell them alike if they are "
                "one, or else further apart."
            )


def side_by_side(keys: Sequence[Column], columns: Sequence[Column], mode: str) -> Any:
    """A row for each combination of labels, and a column for each index of a further mode."""
    import xarray as xr

    labels = columns[0].notation.labels([column.name for column in columns])
    if len(set(labels.tolist())) < len(labels):
        raise Refusal("Several columns have one name. Give each column its own.")
    layers = xr.concat([pivot(keys, column).rename(None) for column in columns], mode)
    return layers.assign_coords({mode: labels}).transpose(..., mode)


def refuse_repeats(keys: Sequence[Column]) -> None:
    groups = _groups(keys) if keys else np.arange(0)
    if (repeats := groups != np.arange(len(groups))).any():
        row, places = int(repeats.argmax()), keys[0].places
        for key in (key for key in keys if not key.cells[row]):
            key.labels()
        labels = ", ".join(f"{key.name}={key.cells[row]!r}" for key in keys)
        raise Refusal(
            f"{places[row]} repeats {places[int(groups[row])].lower()}: both have {labels}. "
            "Average or remove repeats, or add the column that tells them apart to the modes."
        )


def tell_apart(keys: Sequence[Column]) -> bool:
    return _groups(keys).max() == len(keys[0].cells) - 1


def find_keys(columns: Sequence[Column]) -> list[Column] | None:
    """The columns whose labels tell all rows apart in the smallest tensor, if it is full enough."""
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
    for keys in sorted(itertools.chain(*subsets), key=lambda keys: (_size(keys), _doubts(keys))):
        if count <= _size(keys) <= count / _FULL and tell_apart(keys):
            return list(keys)
    return None


def by_chance(keys: Sequence[Column]) -> bool:
    """Whether they are so few that a matrix of small counts could look like them."""
    count = len(keys[0].cells)
    return count < min(10, _size(keys)) and not any(key.is_text for key in keys)


def follows(column: Column, key: Column) -> bool:
    """Whether a column only describes a mode's labels, as a diagnosis describes a donor."""
    return _groups([key, column]).max() == len(key.distinct) - 1


def _doubts(keys: Sequence[Column]) -> int:
    """Of columns that tell the same rows apart, an identifier is likelier a mode than an age."""
    return sum(2 * (not names_samples(key.name)) + (not key.is_text) for key in keys)


def _size(keys: Sequence[Column]) -> int:
    return math.prod(len(key.distinct) for key in keys)


def _groups(keys: Sequence[Column]) -> np.ndarray:
    """A number for each row's combination of labels, in order of first appearance."""
    import pandas as pd

    groups = keys[0].codes
    for key in keys[1:]:
        groups = pd.factorize(groups * len(key.distinct) + key.codes)[0]
    return groups
