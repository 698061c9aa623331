"""Labels matched with others, and the union of several axes' labels."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np


def union(labels: Iterable[Any]) -> Any:
    """A `pandas.Index` of every label once.

    Numbers and times are put in order, rising unless the first that has an order falls. They keep
    the first one's, as other labels do, if it has them all and none of them is in order.
    """
    first, *others = indexes = list(map(as_index, labels))
    common = functools.reduce(lambda all_, own: all_.append(own[~own.isin(all_)]), others, first)
    ordered = [i for i in indexes if i.is_monotonic_increasing or i.is_monotonic_decreasing]
    if common.dtype.kind not in "iufmM" or (not ordered and len(common) == len(first)):
        return common
    rising = next((own.is_monotonic_increasing for own in ordered if len(own) > 1), True)
    return common.sort_values(ascending=rising)


def positions(labels: Any, among: Any) -> np.ndarray:
    """Where each label first stands among others, or -1."""
    index = as_index(among)
    firsts = np.flatnonzero(~index.duplicated())
    return np.append(firsts, -1)[index[firsts].get_indexer(as_index(snapped(labels, among)))]


def snapped(labels: Any, among: Any) -> Any:
    """Floats that differ from some others only by the rounding of the coarser type become those."""
    types = [getattr(own, "dtype", None) for own in (labels, among)]
    if not all(isinstance(own, np.dtype) and own.kind == "f" for own in types):
        return labels
    own, points = np.asarray(labels, float), np.unique(np.asarray(among, float))
    if len(points) < 2 or not np.isfinite(points).all():
        return labels
    nearest = points[np.searchsorted((points[1:] + points[:-1]) / 2, own)]
    rounding = 4 * max(np.finfo(kind).eps for kind in types) * abs(points).max()
    close = abs(nearest - own) <= min(rounding, np.diff(points).min() / 4)
    return np.where(close, nearest, own).astype(np.result_type(*types))


def as_index(labels: Any) -> Any:
    import pandas as pd  # Loaded by xarray, the only source of labels.

    return pd.Index(labels, tupleize_cols=False)
