"""The objects of PLS_Toolbox and the Tensor Toolbox, known by their fields."""

from typing import Any

import numpy as np

from jaxcpd.io.request import Refusal, Request, dense, sparse

CELLS = ("axisscale", "includ", "include", "label", "title")
"""The cell arrays of a DataSet that are used. Each has a row for each mode."""

DATA_SET = "pls_data_set"
"""The key in an array's encoding that marks a DataSet, for which `selection` matters."""

_FIELDS = {
    "DataSet": {"data", "label", "axisscale"},
    "tensor": {"data", "size"},
    "sptensor": {"subs", "vals", "size"},
    "ktensor": {"lambda", "u"},
    "ttensor": {"core", "u"},
    "tenmat": {"tsize", "data"},
    "sptenmat": {"tsize", "subs"},
}


def kind(fields: dict[str, Any]) -> str | None:
    """A plain struct may have `data` and `size` too, but then with other fields or meanings."""
    found = next((name for name, needed in _FIELDS.items() if needed <= fields.keys()), None)
    if found != "tensor":
        return found
    shapes = (np.ravel(fields["size"]).tolist(), getattr(fields["data"], "shape", ()))
    size, stored = ([n for n in lengths if n != 1] for lengths in shapes)
    return found if len(fields) == 2 and size == stored else None


def shape(fields: dict[str, Any]) -> tuple[int, ...] | None:
    """`None` for an object that is not read: a model, an unfolding, or a DataSet of batches."""
    if kind(fields) in ("tensor", "sptensor"):
        return tuple(int(length) for length in np.asarray(fields["size"]).ravel())
    values = fields["data"] if kind(fields) == "DataSet" else None
    return values.shape if values is not None and values.dtype.kind in "biufc" else None


def unpack(fields: dict[str, Any], request: Request) -> Any:
    if kind(fields) == "DataSet":
        return _data_set(fields, request.selection)
    lengths = shape(fields) or ()
    if kind(fields) == "tensor":  # `size` keeps the last axes of length 1, which MATLAB drops.
        return dense(np.asarray(fields["data"]).reshape(lengths, order="F"))
    indices = np.asarray(fields["subs"]).reshape(-1, len(lengths)).T - 1
    return sparse(indices, np.asarray(fields["vals"]).ravel(), lengths, request)


def _data_set(fields: dict[str, Any], selection: bool) -> Any:
    values = fields["data"]
    values = values.toarray() if hasattr(values, "nnz") else np.asarray(values)
    titles = [_texts(_entry(fields, "title", axis)) for axis in range(values.ndim)]
    names = [str(title[0]) if len(title) else None for title in titles]
    array = dense(values, names, [_labels(fields, *axis) for axis in enumerate(values.shape)])
    array.encoding[DATA_SET] = True
    if not selection:
        return array
    for axis, length in enumerate(values.shape):
        kept = _entry(fields, "include" if "include" in fields else "includ", axis).ravel()
        if not np.isin(kept, np.arange(1, length + 1)).all():
            raise Refusal(f"The selection in mode {axis} is out of range. Pass selection=False.")
        if len(kept):
            array = array.isel({array.dims[axis]: kept.astype(int) - 1})
    return array


def _entry(fields: dict[str, Any], name: str, axis: int) -> np.ndarray:
    """A mode's first set of labels, scales or the like."""
    cells = fields.get(name)
    if cells is None or cells.dtype.kind != "O" or axis >= len(cells):
        return np.empty(0)
    entry = cells[axis].flat[0]
    return np.empty(0) if entry is None else np.asarray(entry)


def _texts(entry: np.ndarray) -> np.ndarray:
    """The rows of a character matrix without their padding, or a cell array's strings."""
    if entry.dtype.kind == "O":
        return np.array(["".join(_texts(np.asarray(cell))) for cell in entry.ravel()])
    return np.strings.strip(entry.ravel()) if entry.dtype.kind == "U" else np.empty(0, str)


def _labels(fields: dict[str, Any], axis: int, length: int) -> np.ndarray | None:
    """Samples go by name and other modes by their scale, unless only the other one is unique."""
    both = [_texts(_entry(fields, "label", axis)), _entry(fields, "axisscale", axis).ravel()]
    whole = [labels for labels in (both[::-1] if axis else both) if len(labels) == length]
    return next((labels for labels in whole if len(np.unique(labels)) == length), None)
