"""Compiled programs, of which only the latest are kept.

JAX never frees a program by itself. Each holds megabytes and hundreds of memory mappings, and a
process crashes when it runs out of those.
"""

import collections
import threading
from collections.abc import Callable, Hashable
from typing import Any

import jax

from jaxcpd import defaults
from jaxcpd.linalg.arrays import Array, Tree, precise
from jaxcpd.linalg.devices import default_device, is_accelerator
from jaxcpd.linalg.node import signature

_programs: collections.OrderedDict[Hashable, Any] = collections.OrderedDict()
_lock = threading.Lock()


def compiled(function: Callable[..., Tree], /, *arguments: Tree, **options: Hashable) -> Tree:
    """`function(*arguments, **options)` under `jit`. The options are part of the program."""
    return _program(function, arguments, options)(*jax.tree.leaves(arguments))


def compiled_lightly(function: Callable[..., Tree], /, *arguments: Tree) -> Tree:
    """`compiled` outside any trace, with less optimisation on a CPU."""
    level = {"xla_backend_optimization_level": defaults.CPU_OPTIMISATION}
    flags = None if is_accelerator(default_device()) else level
    return _program(function, arguments, {}, flags)(*jax.tree.leaves(arguments))


def result_shapes(function: Callable[..., Tree], /, *arguments: Tree) -> Tree:
    """`jax.eval_shape`, which traces only once for arguments of these shapes."""
    return _program(function, arguments, {}).eval_shape(*jax.tree.leaves(arguments))


def _program(
    function: Callable[..., Tree],
    arguments: Tree,
    options: dict[str, Hashable],
    flags: dict[str, int] | None = None,
) -> Any:
    """JAX holds a program only while its function lives, so each program gets a new function.

    That takes bare leaves. JAX's caches would keep a tree's structure, and with it users' functions
    and whatever those close over.
    """
    structure, kinds = signature(arguments)
    key = function, structure, kinds, tuple(options.items()), flags is None

    @precise
    def of_leaves(*leaves: Array) -> Tree:
        return function(*jax.tree.unflatten(structure, leaves), **options)

    with _lock:
        found = _programs[key] = _programs.pop(key, None) or jax.jit(
            of_leaves, compiler_options=flags
        )
        if len(_programs) > defaults.PROGRAMS:
            _programs.popitem(last=False)[1].clear_cache()
    return found
