"""A nested record as JSON, beside arrays of the number types that NetCDF has.

What JSON lacks is an object with one key, its tag. Decoding calls only what a fixed table lists.
"""

import hashlib
import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from jaxcpd.data.checks import fits_in_memory
from jaxcpd.io.saved_values import KINDS

Store = Callable[[np.ndarray, str], str]
"""Keeps an array that was found at a place in the record, and returns its variable's name."""

Fetch = Callable[[str], np.ndarray]


def plain_numbers(array: np.ndarray) -> np.ndarray:
    """The same bits as integers or floats. A complex entry becomes a pair along a new last axis."""
    kind, size = array.dtype.kind, array.dtype.itemsize
    if kind in "iu" or (kind == "f" and size in (4, 8)):
        return array
    if kind in "bmM":
        return array.view(array.dtype.str.replace(kind, "i").partition("[")[0])
    parts = array.real.dtype if kind == "c" and size <= 16 else np.dtype(np.uint8)
    return array[..., None].copy().view(parts)


def encode(value: Any, store: Store, place: str = "") -> Any:
    def inner(item: Any, key: Any) -> Any:
        return encode(item, store, f"{place}.{key}" if place else str(key))

    if value is None or type(value) in (bool, int) or isinstance(value, str):
        return value
    if type(value) is float and math.isfinite(value):
        return value
    if isinstance(value, np.ndarray | jax.Array):
        return {"array": _encoded_array(np.asarray(value), store, place)}
    if isinstance(value, Mapping):
        if all(isinstance(key, str) for key in value):
            return {"dict": {key: inner(item, key) for key, item in value.items()}}
        return {"pairs": [[inner(k, n), inner(v, n)] for n, (k, v) in enumerate(value.items())]}
    if type(value) in (list, tuple):
        items = [inner(item, n) for n, item in enumerate(value)]
        return items if type(value) is list else {"tuple": items}
    for tag, kind in KINDS.items():
        if isinstance(value, kind.of):
            return {tag: [encode(part, store, place) for part in kind.parts(value)]}
    warnings.warn(
        f"A {type(value).__name__} in {place} cannot be saved as it is, so it is saved as text.",
        stacklevel=2,
    )
    return str(value)


def _encoded_array(array: np.ndarray, store: Store, place: str) -> dict[str, Any]:
    about = {"dtype": "T" if array.dtype.kind == "T" else str(array.dtype), "shape": array.shape}
    if array.dtype.kind not in "OSTU" and array.size:
        return about | {"variable": store(array, place), "sha256": _digest(array)}
    return about | {"items": [encode(_label(item), store, place) for item in array.flat]}


def _label(item: Any) -> Any:
    """A named tuple equals the plain one, so that will do as a label."""
    return tuple(map(_label, item)) if isinstance(item, tuple) else item


def decode(node: Any, fetch: Fetch) -> Any:
    if isinstance(node, list):
        return [decode(item, fetch) for item in node]
    if not isinstance(node, dict):
        return node
    ((tag, content),) = node.items()
    if tag == "array":
        return _decoded_array(content, fetch)
    if tag == "dict":
        return {key: decode(item, fetch) for key, item in content.items()}
    parts = decode(list(content), fetch)
    if tag in ("tuple", "pairs"):
        return tuple(parts) if tag == "tuple" else dict(parts)
    return KINDS[tag].build(*parts)


def _decoded_array(about: dict[str, Any], fetch: Fetch) -> np.ndarray:
    dtype, shape = np.dtype(about["dtype"]), tuple(about["shape"])
    if "items" in about:
        items = decode(about["items"], fetch)
        fits_in_memory(dtype.itemsize * len(items), "An array of text", "")
        array = np.empty(len(items), dtype)
        for position, item in enumerate(items):
            array[position] = item
        return array.reshape(shape)
    numbers, wanted = fetch(about["variable"]), plain_numbers(np.empty(0, dtype))
    if numbers.shape != shape + wanted.shape[1:]:
        raise ValueError(f"{about['variable']!r} has shape {numbers.shape}, not {shape}")
    array = numbers.astype(wanted.dtype, casting="equiv").ravel().view(dtype).reshape(shape)
    if about.get("sha256") not in (None, _digest(array)):
        raise ValueError(f"{about['variable']!r} does not match its digest")
    return array


def _digest(array: np.ndarray) -> str:
    return hashlib.sha256(array.tobytes()).hexdigest()
