"""The precision of JAX's arithmetic."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax
import numpy as np

from jaxcpd.linalg.arrays import Tree

P = ParamSpec("P")
T = TypeVar("T")


def precise(function: Callable[P, T]) -> Callable[P, T]:
    """Trace with full-precision products; on NVIDIA GPUs float32 would otherwise mean TF32."""

    @functools.wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> T:
        with jax.default_matmul_precision("highest"):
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
