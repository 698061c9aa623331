"""Whether the first row of a table names its columns."""

import numpy as np

from jaxcpd.io.cells import Column, alike, is_even, is_monotonic, is_whole, stands_out
from jaxcpd.io.request import Refusal


def has_header(columns: list[Column], place: str) -> bool:
    """`columns` are named by the first row, as if it were a header."""
    first, *others = columns
    number = first.notation.number
    measured = [column for column in others if not column.is_text] or others
    if any(number(column.name) is None for column in measured):
        # One word among numbers is a bad cell, unless a name stands in the corner.
        words = sum(number(column.name) is None for column in columns)
        return not first.name or number(first.name) is None or 2 * words >= len(columns)
    edge = np.array([number(column.name) for column in measured], float)
    rest = np.array([column.numbers for column in measured]).T
    could = bool(np.isfinite(edge).all()) and len(set(edge)) == len(edge)
    is_axis = could and stands_out(edge, rest)
    is_grid = could and is_monotonic(edge) and first.is_unique
    if not first.name:
        if first.is_text or (is_grid and (is_axis or is_whole(edge) or len(edge) > 4)):
            return True
        if not could and not stands_out(first.numbers, rest.T):
            return False
    elif number(first.name) is None:
        if alike(first.name, first.cells[0]) or first.name in first.distinct:
            return False
        # Few rows of values are in order by chance, if they are long or their steps are even.
        is_rare = (len(edge) > 4 or is_even(edge)) and 2 * sum(map(is_monotonic, rest)) < len(rest)
        is_odd = len(first.cells) > 1 and alike(*first.distinct) and is_whole(edge)
        if (could and not first.is_text) or (is_grid and (is_axis or is_rare or is_odd)):
            return True
    else:  # The number in the corner may begin an axis along the top, or pad two axes.
        top = np.append(np.array(number(first.name), float), edge)
        below = np.column_stack([first.numbers, rest])
        counts = np.array_equal(top, np.arange(len(top))) and is_even(top)  # pandas' default.
        begins = stands_out(top, below) or (counts and not any(map(is_even, below)))
        if not begins and not (is_axis and is_monotonic(first.numbers)):
            return False
    raise Refusal(
        f"{place} may hold the columns' labels or the first values. "
        "Pass header=True for labels, or header=False for values."
    )
