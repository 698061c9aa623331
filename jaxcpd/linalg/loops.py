"""Loops that are plain Python on NumPy arrays, and XLA's own under a trace."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxcpd.linalg.arrays import Array, Tree, namespace
from jaxcpd.linalg.trees import select


def repeat(count: int, body: Callable[[Any, Tree], Tree], state: Tree) -> Tree:
    """`state = body(k, state)` for k from 0 to count - 1."""
    if namespace(*jax.tree.leaves(state)) is not np:
        return jax.lax.fori_loop(0, count, body, state)
    for k in range(count):
        state = body(k, state)
    return state


def until_done(running: Callable[[Tree], Array], body: Callable[[Tree], Tree], state: Tree) -> Tree:
    """Apply `body` while `running`. In a batch, each member stops by itself, as under `vmap`."""
    if namespace(*jax.tree.leaves(state)) is not np:
        return jax.lax.while_loop(running, body, state)
    while np.count_nonzero(active := running(state)):
        state = select(active, body(state), state)
    return state
