"""Pytrees as vectors, and loops over them that serve NumPy and JAX alike.

Complex entries count as two real ones. Where the leaves have leading batch axes, a length or a
condition has one value for each member.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxcpd.linalg.arrays import Array, Scalar, Tree, along, namespace


def inner(a: Tree, b: Tree, batch: int = 0) -> Array:
    """The inner product, over all but the first `batch` axes."""
    products = ((x.conj() * y).real for x, y in zip(jax.tree.leaves(a), jax.tree.leaves(b)))
    return cast(Array, sum(own.sum(tuple(range(batch, own.ndim))) for own in products))


def moved(point: Tree, length: Scalar, direction: Tree) -> Tree:
    """point + length x direction."""
    return jax.tree.map(lambda x, d: x + along(length, d) * d, point, direction)


def difference(a: Tree, b: Tree) -> Tree:
    return jax.tree.map(operator.sub, a, b)


def scaled(factor: Scalar, tree: Tree) -> Tree:
    return jax.tree.map(lambda x: along(factor, x) * x, tree)


def select(condition: Array | bool, a: Tree, b: Tree) -> Tree:
    xp = namespace(condition)
    if xp is np and (chosen := np.count_nonzero(condition)) in (0, np.size(condition)):
        return a if chosen else b
    return jax.tree.map(lambda x, y: xp.where(along(condition, x), x, y), a, b)


def flattened(tree: Tree, batch: tuple[int, ...]) -> Array:
    """All leaves as one vector, for each member of a batch of this shape."""
    leaves = jax.tree.leaves(tree)
    return namespace(*leaves).concatenate([x.reshape(*batch, -1) for x in leaves], axis=-1)


def unflattened(vector: Array, like: Tree) -> Tree:
    """Undo `flattened`."""
    (leaves, structure), parts, end = jax.tree.flatten(like), [], 0
    for leaf in leaves:
        begin, end = end, end + math.prod(leaf.shape[vector.ndim - 1 :])
        part = vector[..., begin:end].reshape(leaf.shape)
        if part.dtype != leaf.dtype:
            part = (part if leaf.dtype.kind == "c" else part.real).astype(leaf.dtype)
        parts.append(part)
    return structure.unflatten(parts)


def stacked(trees: Sequence[Tree], axis: int = 0) -> Tree:
    return jax.tree.map(lambda *leaves: namespace(*leaves).stack(leaves, axis), *trees)


def joined(trees: Sequence[Tree]) -> Tree:
    """Stacks on the host, one after another."""
    if len(trees) == 1:
        return trees[0]
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *trees)


def rows_of(tree: Tree, rows: Any) -> Tree:
    return jax.tree.map(lambda leaf: leaf[rows], tree)


def replaced_rows(tree: Tree, marked: np.ndarray, new: Tree) -> Tree:
    """A stack with its marked rows replaced by those of another."""
    places = np.where(marked, len(marked) + np.cumsum(marked) - 1, np.arange(len(marked)))
    return rows_of(joined([tree, new]), places)


def each_row(tree: Tree) -> list[Tree]:
    leaves, structure = jax.tree.flatten(tree)
    return [jax.tree.unflatten(structure, row) for row in zip(*leaves)]


def apart(array: Array, axis: int = 0) -> Sequence[Array]:
    """Undo `stacked` for one array."""
    return namespace(array).unstack(array, axis=axis)


def conjugate(tree: Tree) -> Tree:
    return jax.tree.map(jnp.conj, tree)


def value_and_gradient(function: Callable[[Tree], Scalar], point: Tree) -> tuple[Array, Tree]:
    """A value and its direction of steepest ascent, the conjugate of what `jax.grad` gives."""
    value, gradient = jax.value_and_grad(function)(point)
    return value, conjugate(gradient)


def linearise(
    function: Callable[[Tree], Tree], point: Tree
) -> tuple[Tree, Callable[[Tree], Tree], Callable[[Tree], Tree]]:
    """The value at a point, the Jacobian there as a function, and the Jacobian's adjoint."""
    value, push = jax.linearize(function, point)
    transpose = jax.linear_transpose(push, point)
    return value, push, lambda tree: conjugate(transpose(conjugate(tree))[0])


def repeat(count: int, body: Callable[[Any, Tree], Tree], state: Tree) -> Tree:
    """`state = body(k, state)` for k from 0 to count - 1; XLA's own loop under a trace."""
    if namespace(*jax.tree.leaves(state)) is not np:
        return jax.lax.fori_loop(0, count, body, state)
    for k in range(count):
        state = body(k, state)
    return state


def until_done(
    running: Callable[[Tree], Array], body: Callable[[Tree], Tree], state: Tree, holds: bool = True
) -> Tree:
    """Apply `body` while `running`.

    In a batch, the loop `holds` each member once it is done, as under `vmap`; or leaves that to the
    body, if it can do so more cheaply.
    """
    if namespace(*jax.tree.leaves(state)) is not np:
        return jax.lax.while_loop(running, body, state)
    while np.count_nonzero(active := running(state)):
        state = select(active, body(state), state) if holds else body(state)
    return state
