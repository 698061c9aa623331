"""What a user knows of each sample, such as its class, in the order of the samples."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxcpd.data.labels import positions


def by_sample(given: Any, what: str, labels: np.ndarray | None, count: int) -> np.ndarray:
    """A value for each sample. A mapping, `Series` or `DataArray` goes by its labels.

    A `Series` with pandas' own count from 0 goes by position, unless the samples have those labels.
    """
    import pandas as pd

    if np.ndim(given) == 2 and np.shape(given)[1] == 1:  # A table of one column.
        given = given.iloc[:, 0] if isinstance(given, pd.DataFrame) else given[:, 0]
    counted = isinstance(given, pd.Series) and given.index.equals(pd.RangeIndex(len(given)))
    given = given.to_series() if getattr(given, "indexes", None) and given.ndim == 1 else given
    given = pd.Series(dict(given)) if isinstance(given, Mapping) else given
    values, wanted = np.asarray(given), np.arange(count) if labels is None else labels
    if isinstance(given, pd.Series) and (labels is not None or given.index.dtype.kind in "iu"):
        if given.index.has_duplicates:
            twice = given.index[given.index.duplicated()].tolist()[0]
            raise ValueError(f"{what} has the label {twice!r} more than once.")
        absent = wanted[(rows := positions(wanted, given.index)) < 0].tolist()
        if absent and not counted:
            raise ValueError(f"{what} has nothing for sample {absent[0]!r}.")
        values = values if absent else values[rows]
    if values.shape != (count,):
        raise ValueError(
            f"{what} must have a value for each of the {count} samples, not shape {values.shape}."
        )
    return values
