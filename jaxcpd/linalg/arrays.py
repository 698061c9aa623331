"""Helpers that let one function serve NumPy on the host and JAX under a trace.

NumPy costs no compilation and no copy. Matrices may have leading batch axes throughout.
"""

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ParamSpec, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

Array: TypeAlias = np.ndarray
"""An array of either library, or a tracer. Code is checked against NumPy's interface, which JAX's
arrays follow, so that one function needs no overloads to serve both."""

Scalar: TypeAlias = Array | float
"""One number, or one for each member of a batch."""

Tree: TypeAlias = Any
"""A pytree of arrays."""


def namespace(*arrays: object) -> Any:
    """`jax.numpy` if any argument belongs to JAX, else `numpy`."""
    for array in arrays:
        if type(array) is not np.ndarray and isinstance(array, jax.Array):
            return jnp
    return np


def is_traced(tree: Tree) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def on_host(tree: Tree) -> Tree:
    return jax.tree.map(np.asarray, tree)


def double(dtype: Any) -> np.dtype:
    """float64, or complex128 for a complex type."""
    return np.dtype(np.complex128 if np.dtype(dtype).kind == "c" else np.float64)


def add_up(arrays: Iterable[Array]) -> Array:
    """The sum of one or more arrays."""
    return functools.reduce(operator.add, arrays)


def hermitian(matrix: Array) -> Array:
    return matrix.conj().swapaxes(-1, -2)


def squared(array: Array) -> Array:
    """The squared modulus of each entry; unlike `abs(x) ** 2`, smooth at zero."""
    return (array * array.conj()).real


def sum_of_squares(array: Array, order: int) -> Array:
    """The squared norm over the last `order` axes."""
    if namespace(array) is not np:
        return squared(array).sum(axis=tuple(range(-order, 0)))
    flat = array.reshape(array.shape[: array.ndim - order] + (-1,))
    return np.vecdot(flat, flat).real


def along(values: Scalar, array: Array) -> Scalar:
    """One value for each member of a batch, shaped to broadcast against the batch's arrays."""
    if isinstance(values, (float, int)) or not values.ndim:
        return values
    return values.reshape(values.shape + (1,) * (array.ndim - values.ndim))


def across(directions: Array, change: Array) -> Array:
    """The part of a change that turns each unit-norm column."""
    return change - directions * (directions.conj() * change).real.sum(axis=-2, keepdims=True)


def column_norms(matrix: Array) -> Array:
    """Euclidean norms, kept just above zero so that they can divide and be differentiated."""
    xp = namespace(matrix)
    if xp is np:  # Five times faster than a sum, if the matrix is long and thin.
        squares = np.einsum("...ij,...ij->...j", matrix.conj(), matrix).real
    else:
        squares = squared(matrix).sum(axis=-2)
    return xp.sqrt(xp.maximum(squares, xp.finfo(squares.dtype).tiny ** 0.5))


def unit(matrix: Array) -> Array:
    """Columns scaled to unit norm. A zero column stays zero."""
    return matrix / column_norms(matrix)[..., None, :]


def phase(values: Array) -> Array:
    """The sign or complex phase of each entry, and 1 at zero."""
    xp = namespace(values)
    return xp.where(values == 0, 1, xp.sign(values))


def only(array: Array, kept: Array) -> Array:
    """Zero where `kept` is false, even in place of NaN.

    NumPy's `where` takes eight times as long as this product of bits, if the pattern is random.
    """
    if type(array) is not np.ndarray or type(kept) is not np.ndarray or array.dtype != np.float64:
        return namespace(array, kept).where(kept, array, 0)
    return (array.view(np.int64) * kept).view(np.float64)


def margins(array: Array, shape: Sequence[int]) -> list[Array]:
    """For each axis, the sums over all others of an array that is broadcast to a shape.

    Those others keep a length of 1.
    """
    sums, xp = _margins(array.astype(float, copy=False)), namespace(array)
    return [
        xp.repeat(own, length // own.size, axis)
        * (math.prod(shape) * own.size / length / array.size)
        for axis, (own, length) in enumerate(zip(sums, shape))
    ]


def _margins(array: Array) -> list[Array]:
    """It is read only twice, and by BLAS."""
    if array.ndim == 1:
        return [array]
    rows = array.reshape(-1, array.shape[-1])
    inner = (rows @ np.ones(rows.shape[1])).reshape(array.shape[:-1])
    last = (np.ones(len(rows)) @ rows).reshape((1,) * inner.ndim + (-1,))
    return [*(margin[..., None] for margin in _margins(inner)), last]


def add_rows(parts: Array, rows: Array, length: int) -> Array:
    """A matrix of a given length, with each row of `parts` added to the row that `rows` names."""
    xp = namespace(parts, rows)
    shape = (*parts.shape[:-2], length, parts.shape[-1])
    if xp is not np:
        return jnp.zeros(shape, parts.dtype).at[..., rows, :].add(parts)
    # With flat indices, `add.at` is many times faster than with whole rows.
    total = np.zeros(shape, parts.dtype)
    places = (rows.astype(np.intp)[:, None] * shape[-1] + np.arange(shape[-1])).ravel()
    for flat, own in zip(total.reshape(-1, length * shape[-1]), parts.reshape(-1, len(places))):
        np.add.at(flat, places, own)
    return total


def contiguous(array: Array) -> Array:
    """In C order, if that is up to us."""
    return np.ascontiguousarray(array) if type(array) is np.ndarray else array


def by_columns(matrix: Array) -> Array:
    """The same matrix, with each column together in memory if that is up to us.

    NumPy then works entry by entry on a long, thin matrix about ten times faster.
    """
    return np.ascontiguousarray(matrix.mT).mT if type(matrix) is np.ndarray else matrix


def one_at_a_time(function: Callable[[Array], Tree], matrix: Array) -> Tree:
    """Apply a LAPACK routine, without a gradient and never as a batch.

    Independent batched LAPACK calls in one program can deadlock jaxlib 0.10, so under `vmap` the
    call becomes a loop.
    """
    if namespace(matrix) is np:
        return function(matrix)
    return jax.custom_batching.sequential_vmap(function)(jax.lax.stop_gradient(matrix))


def nothing(shape: Sequence[int], dtype: Any = float) -> np.ndarray:
    """Zeros that take no memory."""
    return np.broadcast_to(np.zeros((), dtype), shape)


def pad(array: Array, shape: Sequence[int]) -> Array:
    """Zeros after the last entries, up to a shape."""
    if tuple(shape) == array.shape:
        return array
    return namespace(array).pad(array, [(0, n - own) for n, own in zip(shape, array.shape)])


P = ParamSpec("P")
T = TypeVar("T")


@contextlib.contextmanager
def usual_settings() -> Iterator[None]:
    """Full-precision products, not TF32 as on NVIDIA GPUs; and NumPy's rules of promotion."""
    with (
        jax.default_matmul_precision("highest"),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        yield


def precise(function: Callable[P, T]) -> Callable[P, T]:
    """Trace under the `usual_settings`."""

    @functools.wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> T:
        with usual_settings():
            return function(*args, **kwargs)

    return wrapped


def narrowed(tree: Tree, dtype: np.dtype) -> Tree:
    """Double-precision leaves in single precision, if that is what `dtype` has."""
    if np.finfo(dtype).bits == 64:
        return tree
    single = {np.dtype(np.float64): np.float32, np.dtype(np.complex128): np.complex64}
    return jax.tree.map(
        lambda x: x.astype(single[x.dtype]) if getattr(x, "dtype", None) in single else x, tree
    )
