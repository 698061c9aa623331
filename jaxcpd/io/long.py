"""Tensors from columns of labels and columns of values."""

import math
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxcpd.io.cells import Column, Notation
from jaxcpd.io.keys import groups, refuse_repeats
from jaxcpd.io.request import Refusal, check_room, dense, sized, some
from jaxcpd.io.summaries import is_sum, summaries


def pivot(keys: Sequence[Column], column: Column) -> Any:
    tensor, labels = _tensor(keys, [column])
    return dense(tensor[..., 0], [key.name for key in keys], labels).rename(column.name)


def side_by_side(keys: Sequence[Column], columns: Sequence[Column], mode: str) -> Any:
    """A row for each combination of labels, and a column for each index of a further mode."""
    tensor, labels = _tensor(keys, columns)
    for column in summing(columns, np.stack([column.numbers for column in columns], axis=1)):
        raise Refusal(
            f"Column {column.name!r} seems to sum up the others. Remove it, or move it among them "
            "if it is data."
        )
    return dense(tensor, [*(key.name for key in keys), mode], [*labels, column_labels(columns)])


def summing(columns: Sequence[Column], values: np.ndarray) -> list[Column]:
    """The columns that sum up the others. One named by a number is a point on an axis."""
    found = (columns[k] for k in summaries(values.T))
    return [column for column in found if column.notation.number(column.name) is None]


def column_labels(columns: Sequence[Column]) -> np.ndarray:
    names: dict[str, None] = {}
    for column in columns:
        if not column.name or column.name in names:
            fault = f"Several columns are called {column.name!r}"
            fault = fault if column.name else f"The column with {column.cells[0]!r} has no name"
            raise Refusal(f"{fault}. Give each column its own name, in one row.")
        names[column.name] = None
    return columns[0].notation.labels(list(names))


def _tensor(keys: Sequence[Column], columns: Sequence[Column]) -> tuple[np.ndarray, list[Any]]:
    """Numbers and dates are sorted, and text keeps its order. Absent rows are missing values."""
    values = np.stack([column.values() for column in columns], axis=1)
    labels = [key.labels() for key in keys]
    check_spelling(keys)
    shape = [*map(len, labels), len(columns)]
    remedy = "Check that these columns hold the modes' labels, or save sparse data as .tns."
    what = f"Fitting the {sized(shape[:-1])} tensor of columns {some(key.name for key in keys)}"
    check_room(50 * math.prod(shape), what, remedy)
    refuse_repeats(keys)
    for key in keys:
        if key.text[-1] and (key.codes == key.codes[-1]).sum() == 1 and is_sum(values):
            raise Refusal(
                f"{key.places[-1]} is called {key.cells[-1]!r}, and is the sum of the others. "
                "Remove it, or move it up if it is data."
            )
    positions = [key.codes for key in keys]
    for axis, along in enumerate(labels):
        if along.dtype.kind != "U":
            labels[axis], ranks = np.unique(along, return_inverse=True)
            positions[axis] = ranks[positions[axis]]
    tensor = np.full(shape, np.nan)
    tensor[tuple(positions)] = values
    return tensor, labels


def check_spelling(keys: Sequence[Column]) -> None:
    """Labels that are spellings of one are two only if an entry has both."""
    for key in keys:
        first: dict[str, int] = {}
        for code, label in enumerate(key.distinct):
            if (other := first.setdefault(_plain(label, key.notation), code)) == code:
                continue
            rest = [own for own in keys if own is not key]
            entries = groups(rest) if rest else np.zeros(len(key.codes), int)
            if not np.isin(entries[key.codes == code], entries[key.codes == other]).any():
                raise Refusal(
                    f"{key.places[(key.codes == code).argmax()]} has {label!r} in column "
                    f"{key.name!r}, and an earlier one has {key.distinct[other]!r}. Spell them "
                    "alike if they are one, or else further apart."
                )


def _plain(label: str, notation: Notation) -> str:
    """Without case, width, spaces, a last stop, a time of midnight, or a number's spare digits."""
    number = notation.number(label)
    if number is not None and abs(number) < 1e15:
        return f"{number:.15g}"
    plain = re.sub(r"[ t]00:00(:00)?$|\s", "", unicodedata.normalize("NFKC", label).casefold())
    return "".join(filter(str.isprintable, plain)).removesuffix(".")
