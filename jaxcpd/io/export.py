"""Labelled factors as CSV files that are safe to open in a spreadsheet."""

import csv
import io
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcpd.io.atomic import write_atomically
from jaxcpd.io.saved_names import as_text, safe_names

if TYPE_CHECKING:
    import xarray as xr


def write_tables(folder: Any, shown: "xr.Dataset") -> list[Path]:
    """One file for each variable. Names differ even on a file system that ignores case."""
    folder = Path(folder).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    names = safe_names(shown.data_vars, str.casefold)
    paths = {name: folder / f"{names[name]}.csv" for name in shown.data_vars}
    for name, path in paths.items():
        text = io.StringIO()
        csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(_rows(shown[name]))
        # Without a byte-order mark, Excel does not take the file for UTF-8.
        write_atomically(path, text.getvalue().encode("utf-8-sig"))
    return list(paths.values())


def is_table_name(name: str) -> bool:
    """Whether `write_tables` might write a file of this name."""
    name = name.casefold()
    return name.endswith(".csv") and name.startswith(
        ("factor.", "latent.", "weights.", "tied_weights.")
    )


def _rows(variable: "xr.DataArray") -> list[list[Any]]:
    labels, *columns = (variable.indexes[dim] for dim in variable.dims)
    values = variable.values.reshape(len(labels), -1)
    titles = [f"component {k}" for k in columns[0]] if columns else ["weight"]
    if np.iscomplexobj(values):
        values = np.stack([values.real, values.imag], axis=-1).reshape(len(labels), -1)
        titles = [f"{title} {part}" for title in titles for part in ("real", "imag")]
    rows = [[variable.attrs.get("mode", "component"), *titles]]
    rows += [[label, *row] for label, row in zip(labels, values.tolist())]
    for name in (
        variable.coords.keys() - variable.dims
    ):  # The slice of each row of an evolving mode.
        rows = [[own, *row] for own, row in zip([name, *variable[name].to_index()], rows)]
    return [[_cell(value) for value in row] for row in rows]


def _cell(value: Any) -> Any:
    """A number, or text that no spreadsheet takes for a formula."""
    if isinstance(value, int | np.integer) and not isinstance(value, bool | np.timedelta64):
        return value
    if isinstance(value, float | np.floating) and not math.isinf(value):
        return "" if math.isnan(value) else value
    text = as_text(value)
    risky = text.startswith(("\t", "\r")) or text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if risky else text
