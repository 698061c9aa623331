"""Scans that repeat their axis for each spectrum, side by side or one below another."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxcpd.io.cells import Notation, is_monotonic
from jaxcpd.io.layout import Row
from jaxcpd.io.request import dense


def repeated_axis(rows: Sequence[Row], notation: Notation) -> Any:
    """The matrix of axis x spectrum, or `None` if the rows have no such layout.

    They are the longest run of rows of numbers. Text above may label the spectra; text below is a
    log.
    """

    def width(row: Row) -> int:
        numeric = row.filled and all(notation.number(cell) is not None for cell in row.cells)
        return row.extent if numeric else 0

    if not any(
        width(row) == 2 or (len(row.cells) > 3 and row.cells[0] == row.cells[2]) for row in rows
    ):
        return None
    runs = (list(run) for length, run in itertools.groupby(rows, width) if length)
    body = max(runs, key=len, default=[])
    above, below = (
        [row for row in rows if body and row.filled and side * (row.line - body[end].line) > 0]
        for side, end in ((-1, 0), (1, -1))
    )
    if (
        len(body) < 3
        or body[0].extent % 2
        or any(width(row) == body[0].extent for row in (*above, *below))
    ):
        return None
    numbers = np.array([[notation.number(c) for c in row.cells[: row.extent]] for row in body])
    axes, values = numbers[:, ::2], numbers[:, 1::2]
    if stacked := axes.shape[1] == 1:
        count = np.count_nonzero(axes == axes[0])
        if count < 2 or len(axes) % count:
            return None
        axes, values = (own.reshape(count, -1).T for own in (axes, values))
    if len(axes) < 3 or not is_monotonic(axes[:, 0]) or (axes != axes[:, :1]).any():
        return None
    names = None if stacked else _names(above, values.shape[1], notation)
    return dense(
        values, labels=[notation.labels([row.cells[0] for row in body[: len(axes)]]), names]
    )


def _names(above: Sequence[Row], count: int, notation: Notation) -> np.ndarray | None:
    """From a row that names each pair. Where the names differ only in a number, that number."""
    for row in reversed(above):
        for names in (row.cells[first::2][:count] for first in (0, 1)):
            if len(set(names) - {""}) == count:
                pieces = [re.split(r"(\d+(?:[.,]\d+)?)", name) for name in names]
                differing = [own for own in zip(*pieces) if len(set(own)) > 1]
                alike = len(differing) == 1 and len(set(map(len, pieces))) == 1
                parts = differing[0] if alike else names
                numbers = np.array([notation.number(part) for part in parts], float)
                return notation.labels(parts if np.isfinite(numbers).all() else names)
    return None
