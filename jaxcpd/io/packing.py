"""Packed and missing values, by the CF conventions, whichever format holds their attributes."""

import math
import numbers
from typing import Any

import numpy as np
import xarray as xr
from xarray.core import indexing

from jaxcpd.io.lazy import Stored

ATTRIBUTES = (
    *("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned"),
    *("valid_range", "valid_min", "valid_max"),
)
_UNWRITTEN = {
    **dict.fromkeys(["f4", "f8"], 9.969209968386869e36),
    **{"i2": -32767, "i4": -2147483647, "i8": -9223372036854775806},
    **{"u2": 65535, "u4": 4294967295},
}
"""What NetCDF puts where nothing was written, unless a variable has its own `_FillValue`."""

_SCANNED = 10**7
"""The most integers that are searched for a fill value, to see whether they can stay integers."""


def netcdf_fill(array: xr.DataArray) -> Any:
    return None if "_FillValue" in array.attrs else _UNWRITTEN.get(array.dtype.str[1:])


def unpacked(array: xr.DataArray, attributes: Any, fill: Any) -> xr.DataArray:
    """Still on disk. xarray does the decoding, but knows nothing of ranges or of a store's `fill`.

    That stands where nothing was written, but one of 0 or 1 is a value, as in `zarr.zeros`.
    """
    attrs = {key: np.squeeze(attributes[key])[()] for key in ATTRIBUTES if key in attributes}
    limits = attrs.pop("valid_min", -np.inf), attrs.pop("valid_max", np.inf)
    low, high = attrs.pop("valid_range", limits)
    variable, is_whole = array.variable, array.dtype.kind in "iu" and array.size <= _SCANNED
    is_mark = isinstance(fill, numbers.Real) and fill not in (0, 1) and not math.isnan(fill)
    fill = np.array(fill, array.dtype) if is_mark else None
    if is_mark and is_whole and not (variable.values == fill).any():
        fill = None
    ranged = bool(np.isfinite([low, high]).any())
    if not (attrs or ranged or fill is not None):
        return array
    source = _Decoded(variable, attrs, (low, high) if ranged else None, fill)
    kept = {key: value for key, value in array.attrs.items() if key not in ATTRIBUTES}
    lazy = xr.Variable(variable.dims, indexing.LazilyIndexedArray(Stored(source)), kept)
    found = xr.DataArray(lazy, array.coords, name=array.name)
    found.encoding = {k: v for k, v in array.encoding.items() if k == "preferred_chunks"}
    return found


class _Decoded:
    """Each block is read once, decoded, and given NaN where it is the `fill` or out of range."""

    def __init__(self, raw: Any, attrs: dict[str, Any], limits: tuple | None, fill: Any) -> None:
        self.raw, self.attrs, self.limits, self.fill = raw, attrs, limits, fill
        self.shape = raw.shape
        self.dtype = np.result_type(self._decoded(np.zeros(1, raw.dtype)).dtype, np.float32)

    def __getitem__(self, key: Any) -> np.ndarray:
        raw = np.asarray(self.raw[key])
        values = np.array(self._decoded(raw), self.dtype)
        if self.limits is not None:
            # A range in floats, for packed integers, is one of the unpacked values.
            floats = all(isinstance(limit, float | np.floating) for limit in self.limits)
            unsigned = str(self.attrs.get("_Unsigned")).lower() == "true"
            ruled = values if floats and raw.dtype.kind != "f" else raw
            low, high = self.limits
            if unsigned and ruled is raw:
                ruled, low, high = (
                    np.mod(x, 2.0 ** (8 * raw.itemsize)) if np.isfinite(x).all() else x
                    for x in (raw, low, high)
                )
            values[(ruled < low) | (ruled > high)] = np.nan
        if self.fill is not None:
            values[raw == self.fill] = np.nan
        return values

    def _decoded(self, raw: np.ndarray) -> np.ndarray:
        if not self.attrs:
            return raw
        block = xr.Dataset({"values": ("entry", raw.ravel(), self.attrs)})
        decoded = xr.decode_cf(block, decode_times=False, decode_timedelta=False)
        return decoded["values"].values.reshape(raw.shape)
