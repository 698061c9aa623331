"""Compiled programs, of which only the latest are kept.

JAX never frees a program by itself. Each holds megabytes and hundreds of memory mappings, and a
process crashes when it runs out of those.
"""

import collections
import functools
import threading
from collections.abc import Callable, Hashable
from typing import Any

import jax

from jaxcpd import defaults
from jaxcpd.linalg.arrays import Tree
from jaxcpd.linalg.node import signature

_programs: collections.OrderedDict[Hashable, Any] = collections.OrderedDict()
_lock = threading.Lock()


def compiled(function: Callable[..., Tree], /, *arguments: Tree, **options: Hashable) -> Tree:
    """`function(*arguments, **options)` under `jit`. The options are part of the program."""
    return program(function, *arguments, **options)(*arguments)


def program(function: Callable[..., Tree], /, *arguments: Tree, **options: Hashable) -> Any:
    """The jitted function for arguments of these shapes."""
    key = function, signature(arguments), tuple(options.items())
    with _lock:
        # JAX holds a program only as long as its function lives, so each gets a new function.
        found = _programs.pop(key, None) or jax.jit(functools.partial(function, **options))
        _programs[key] = found
        if len(_programs) > defaults.PROGRAMS:
            _programs.popitem(last=False)[1].clear_cache()
    return found
