"""Labels from the coordinates of the CF conventions."""

import contextlib
from typing import Any

import numpy as np


def with_labels(array: Any) -> Any:
    """Labels as text rather than bytes, and times as dates where NumPy can hold them."""
    for dim in array.dims:
        labels = array[dim].variable if dim in array.indexes else _auxiliary(array, dim)
        if labels is None or not labels.size:
            continue
        if isinstance(labels.values[0], bytes):
            texts = np.strings.decode(labels.values.astype(bytes), "utf-8", "backslashreplace")
            labels = np.strings.rstrip(texts)
        elif " since " in str(labels.attrs.get("units")):
            with contextlib.suppress(ValueError, OverflowError):
                labels = _dates(labels)
        array = array.assign_coords({dim: labels})
    return array


def _auxiliary(array: Any, dim: str) -> Any:
    """The coordinate that `cf_role` marks, or else the only text that tells the indices apart."""
    along = [own.variable for own in array.coords.values() if own.dims == (dim,)]
    found = [own for own in along if "cf_role" in own.attrs]
    found = found or [own for own in along if own.dtype.kind in "OSTU"]
    found = [own for own in found if len(set(own.values.tolist())) == own.size]
    return found[0].to_base_variable() if len(found) == 1 else None


def _dates(times: Any) -> Any:
    import xarray as xr

    if str(times.attrs.get("calendar")).lower() not in ("noleap", "365_day"):
        return xr.coders.CFDatetimeCoder(use_cftime=False).decode(times).load()
    # Each such date is a real one. It is found within 2001, a common year, and moved to its own.
    about = {"units": times.attrs["units"], "calendar": "proleptic_gregorian"}
    coder = xr.coders.CFDatetimeCoder(use_cftime=False, time_unit="us")
    epoch, later = coder.decode(xr.Variable("time", [0, 1], about)).values
    january, years = np.datetime64("2001-01"), epoch.astype("M8[Y]") - np.datetime64("2001")
    elapsed = _moved(epoch, -years) - january + times.values.astype(float) * (later - epoch)
    more, rest = np.divmod(elapsed, np.timedelta64(365, "D"))
    return _moved(january + rest, years + more.astype("m8[Y]"))


def _moved(dates: Any, years: Any) -> Any:
    months = dates.astype("M8[M]")
    return months + years + (dates - months)
