"""Scans that repeat their axis for each spectrum, side by side or one below another."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxcpd.io.cells import Column, Notation, is_monotonic
from jaxcpd.io.layout import Row
from jaxcpd.io.request import Refusal, dense


def repeated_axis(rows: Sequence[Row], notation: Notation, unit: str) -> Any:
    """The matrix of axis x spectrum, or `None` if the rows have no such layout.

    They are the longest run of rows with a number where an axis would be. Text above may label the
    spectra; text below is a log.
    """

    def is_point(row: Row) -> bool:
        first = next((cell for cell in row.cells[::2] if cell), "")
        return bool(np.isfinite(np.array(notation.number(first), float)))

    if not any(
        row.filled and (row.extent == 2 or (len(row.cells) > 3 and row.cells[0] == row.cells[2]))
        for row in rows
    ):
        return None
    runs = [list(run) for found, run in itertools.groupby(rows, is_point) if found]
    body = max(runs, key=len, default=[])
    width = max((row.extent for row in body), default=0)
    apart = (row for run in runs if run is not body for row in run)
    if len(body) < 3 or width % 2 or any(row.filled == width for row in apart):
        return None
    grid = np.array([(row.cells + [""] * width)[:width] for row in body], object)
    places = [f"{unit} {row.line}" for row in body]
    columns = [Column(str(k), cells, places, notation) for k, cells in enumerate(grid.T, 1)]
    axes = np.array([column.numbers for column in columns[::2]]).T
    axis = np.fmax.reduce(axes, axis=1)
    starts = np.flatnonzero(axis == axis[0])
    length = starts[1] if width == 2 and len(starts) > 1 else len(axis)
    absent = (grid[:, ::2] == "") & (grid[:, 1::2] == "")  # Where a spectrum is shorter.
    agrees = (axes == np.resize(axis[:length], len(axis))[:, None]) | absent
    repeats = agrees.all() and np.isfinite(axes).sum() >= length + 2
    if length < 3 or not (repeats and is_monotonic(axis[:length])):
        return None
    if len(axis) % length:
        raise Refusal(
            f"{places[-1]} ends a spectrum after {len(axis) % length} of {length} points. If the "
            "file is not cut short, and is a matrix of two columns, pass row_labels=False."
        )
    values = np.hstack([column.values().reshape(-1, length).T for column in columns[1::2]])
    above = [row for row in rows if row.line < body[0].line]
    names = None if width == 2 else _names(above, values.shape[1], notation)
    points = [next(filter(None, cells)) for cells in grid[:length, ::2]]
    return dense(values, labels=[notation.labels(points), names])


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
