"""Checks of users' numbers and names, with messages that say what to change."""

import contextlib
import math
import numbers
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from jaxcpd import defaults
from jaxcpd.linalg.arrays import double, is_traced
from jaxcpd.linalg.devices import Device, memory_of


def whole(value: Any, what: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{what} must be a whole number, not {value!r}.")
    if int(value) < least:
        raise ValueError(f"{what} must be at least {least}, not {value}.")
    return int(value)


def positive(value: Any, what: str, or_zero: bool = False) -> Any:
    """A finite number above zero, as a float. A tracer has no value to check, and passes."""
    if is_traced(value):
        return value
    number = np.asarray(value)
    if number.ndim or number.dtype.kind not in "iuf":
        raise TypeError(f"{what} must be one real number, not {value!r}.")
    if not math.isfinite(number) or number < 0 or (number == 0 and not or_zero):
        bound = "at least 0" if or_zero else "above 0"
        raise ValueError(f"{what} must be finite and {bound}, not {value}.")
    return float(number)


def known(names: Iterable[Any], choices: Iterable[Any], where: str, kind: str) -> None:
    """Refuse a name that is not among the choices."""
    choices = list(choices)
    for name in names:
        if name not in choices:
            raise ValueError(
                f"{where} names {name!r}, which is not a {kind} here. "
                f"Choose from {listed(choices)}."
            )


def listed(names: Iterable[Any]) -> str:
    return ", ".join(repr(name) for name in names)


def physical_memory() -> float:
    """The most that this process may have: the machine's, or less under `ulimit` or a container."""
    import psutil

    limits = [psutil.virtual_memory().total]
    if hasattr(psutil, "RLIMIT_AS"):
        limits += [
            psutil.Process().rlimit(kind)[0] for kind in (psutil.RLIMIT_AS, psutil.RLIMIT_DATA)
        ]
    for file in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", file).read_text()))
    return min(limit for limit in limits if limit > 0)


def fits_in_memory(size: float, what: str, remedy: str, device: Device = None) -> None:
    """Refuse work that needs more bytes than the process may have, here or on a device."""
    if size <= defaults.SURELY_FITS:
        return
    own = None if device is None else memory_of(device)
    place, memory = (device, own) if own else ("this machine", physical_memory())
    if size > memory:
        raise ValueError(
            f"{what} needs about {size / 2**30:,.0f} GiB, and {place} has "
            f"{memory / 2**30:,.0f} GiB. {remedy}"
        )


def finite_matrix(matrix: Any, what: str) -> Any:
    """A `number_matrix` that is finite and not all zero."""
    array = number_matrix(matrix, what)
    if not (is_traced(array) or (np.isfinite(array).all() and array.any())):
        raise ValueError(f"{what} must be finite and not all zero.")
    return array


def number_matrix(matrix: Any, what: str) -> Any:
    """A copy in double precision. A tracer has only its shape checked."""
    if getattr(matrix, "indexes", None):
        raise TypeError(f"{what} is used by position, not by label. Order it, and pass its values.")
    array = matrix if is_traced(matrix) else np.asarray(matrix)
    if array.ndim != 2 or array.dtype.kind not in "biufc":
        raise TypeError(
            f"{what} must be a matrix of numbers, not {array.dtype} of shape {array.shape}."
        )
    return array if is_traced(array) else array.astype(double(array.dtype))
