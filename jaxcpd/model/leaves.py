"""An objective's arrays as JAX takes them."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxcpd.algebra.arrays import Tree
from jaxcpd.algebra.node import changed
from jaxcpd.model.objective import Objective


def precise(function: Callable[..., Any]) -> Callable[..., Any]:
    """Trace with full-precision products; on NVIDIA GPUs float32 would otherwise mean TF32."""

    @functools.wraps(function)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return function(*args, **kwargs)

    return wrapped


def loaded(objective: Objective) -> Objective:
    terms = tuple(changed(term, form=term.form.loaded()) for term in objective.terms)
    return changed(objective, terms=terms)


def narrowed(tree: Tree, dtype: np.dtype) -> Tree:
    """Double-precision leaves in single precision, if that is what `dtype` has."""
    if np.finfo(dtype).bits == 64:
        return tree
    single = {np.dtype(np.float64): np.float32, np.dtype(np.complex128): np.complex64}
    return jax.tree.map(
        lambda x: x.astype(single[x.dtype]) if getattr(x, "dtype", None) in single else x, tree
    )
