"""Zarr stores, in versions 2 and 3 of the format."""

from pathlib import Path
from typing import Any

from jaxcpd.io.netcdf import check_vectors, read_labelled
from jaxcpd.io.request import Refusal, Request, check_backed, choose, no_variable


def is_zarr(folder: Path) -> bool:
    return any((folder / name).exists() for name in ("zarr.json", ".zgroup", ".zarray"))


def read_zarr(request: Request) -> Any:
    import zarr

    from jaxcpd.io.lazy import Stored
    from jaxcpd.io.packing import unpacked

    store = zarr.storage.LocalStore(request.path, read_only=True)
    if _is_array(request.path):
        no_variable(request)
        arrays: dict[str, Any] = {request.path.stem: zarr.open_array(store, mode="r")}
    else:
        members = zarr.open_group(store, mode="r", use_consolidated=False).members(max_depth=None)
        arrays = {name: node for name, node in sorted(members) if isinstance(node, zarr.Array)}
    for name, array in arrays.items():
        _check_codecs(name, array)
    if not _is_array(request.path) and all(_dims(a) for a in arrays.values() if a.ndim):
        check_vectors(arrays, request)
        return read_labelled(store, request, engine="zarr", consolidated=False)
    shapes = {name: array.shape for name, array in arrays.items() if array.dtype.kind in "biufc"}
    name = choose(shapes, request.variable and request.variable.lstrip("/"))
    check_backed(name, shapes[name], request.path)
    array = Stored(arrays[name]).labelled(_dims(arrays[name])).rename(name)
    return unpacked(array, dict(arrays[name].attrs), arrays[name].fill_value)


def _is_array(folder: Path) -> bool:
    import json

    if (folder / "zarr.json").exists():
        return json.loads((folder / "zarr.json").read_bytes()).get("node_type") == "array"
    return (folder / ".zarray").exists()


def _dims(array: Any) -> list[str | None]:
    names = getattr(array.metadata, "dimension_names", None)
    return list(names or array.attrs.get("_ARRAY_DIMENSIONS", ()))


def _check_codecs(name: str, array: Any) -> None:
    """A store names its own decoders, and one that it can name runs `pickle.loads`."""
    metadata = array.metadata.to_dict()
    codecs = [metadata.get(key) for key in ("codecs", "compressor", "filters")]
    if "pickle" in repr(codecs).lower():
        raise Refusal(f"Array {name!r} is pickled, which is not safe to read. Save plain numbers.")
