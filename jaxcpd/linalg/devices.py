"""Which device work goes to: the user's choice, or else the host unless the work is heavy.

An accelerator takes longer to compile for, and is no faster on small arrays.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import jax

Device: TypeAlias = Any
"""A `jax.Device`, or the name of a platform where `jax.default_device` takes one."""

_config: Any = jax.config
_host_is_our_choice = contextvars.ContextVar("host is our choice", default=False)


def is_accelerator(device: Device) -> bool:
    return device.platform != "cpu"


def default_device() -> Device:
    """Where JAX now puts work whose arrays are tied to no device."""
    device = _config.jax_default_device
    return jax.local_devices(backend=device)[0] if isinstance(device, str | None) else device


def chosen_device() -> Device | None:
    """The user's `jax.default_device`, or the only platform that `JAX_PLATFORMS` leaves."""
    return default_device() if _user_chose() else None


def device_for(heavy: bool, size: float) -> Device:
    """The device for a program that needs so many bytes."""
    if (chosen := chosen_device()) is not None:
        return chosen
    first = jax.local_devices()[0]
    fits = heavy and size <= (memory_of(first) or size)
    return first if fits else jax.local_devices(backend="cpu")[0]


def memory_of(device: Device) -> int | None:
    """The bytes that JAX may use on an accelerator, if it says."""
    return (device.memory_stats() or {}).get("bytes_limit") if is_accelerator(device) else None


@contextlib.contextmanager
def host_by_default() -> Iterator[None]:
    """Keep JAX's odd jobs on the CPU. It is only named, so a fit on NumPy starts no backend."""
    if _user_chose():
        yield
        return
    token = _host_is_our_choice.set(True)
    try:
        with jax.default_device("cpu"):
            yield
    finally:
        _host_is_our_choice.reset(token)


def with_settings(work: Callable[..., Any]) -> Callable[..., Any]:
    """For another thread: JAX's device and precision as they are in this one."""
    x64, device = _config.jax_enable_x64, _config.jax_default_device
    precision = _config.jax_default_matmul_precision

    def wrapped(*arguments: Any) -> Any:
        with (
            jax.enable_x64(x64),
            jax.default_device(device),
            jax.default_matmul_precision(precision),
        ):
            return work(*arguments)

    return wrapped


def _user_chose() -> bool:
    if "cpu" not in (_config.jax_platforms or "cpu"):
        return True
    return _config.jax_default_device is not None and not _host_is_our_choice.get()
