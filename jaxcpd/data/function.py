"""A user's JAX function, as part of a compiled program's identity."""

import dataclasses
import hashlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcpd.linalg.arrays import Array, Tree, double, is_traced


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(frozen=True)
class Function:
    """Equal to another only if it computes the same thing.

    JAX reuses a compiled program whenever it meets the same function object, even if a global that
    the function reads has changed since. The fingerprint of its trace prevents that.

    One that closes over traced values, such as a strength, has those as its leaves.
    """

    call: Callable[..., Any] = dataclasses.field(compare=False)
    identity: int = 0
    fingerprint: str = ""
    closure: tuple[Array, ...] = ()

    def tree_flatten(self) -> tuple[tuple, "Function"]:
        return self.closure, dataclasses.replace(self, closure=())

    @classmethod
    def tree_unflatten(cls, bare: "Function", closure: tuple) -> "Function":
        return dataclasses.replace(bare, closure=tuple(closure))

    @classmethod
    def of(cls, call: Any, what: str) -> "Function":
        if not callable(call):
            raise TypeError(f"{what} must be a function, not {call!r}.")
        return cls(call, id(call))

    def checked(
        self, what: str, shapes: list[tuple[int, ...]], *arguments: Tree, real: bool = True
    ) -> "Function":
        """Trace the function on abstract arguments, and require a result of one of the shapes."""
        with jax.enable_x64(True):
            try:
                traced, result = jax.make_jaxpr(lambda *a: self(*a), return_shape=True)(*arguments)
            except Exception as error:
                raise TypeError(
                    f"{what} failed when called with JAX arrays. It must use jax.numpy, and not "
                    f"branch on values. {type(error).__name__}: {error}"
                ) from error
        if getattr(result, "shape", None) not in shapes or (real and result.dtype.kind == "c"):
            wanted = f"an array of shape {shapes[0]}" if shapes[0] else "one real number"
            raise TypeError(f"{what} must return {wanted}, but returns {result}.")
        if is_traced(traced.consts):
            return self._opened(arguments)
        digest = hashlib.sha256(str(traced).encode())
        for constant in traced.consts:
            is_key = jax.dtypes.issubdtype(jax.typeof(constant).dtype, jax.dtypes.prng_key)
            digest.update(
                np.asarray(jax.random.key_data(constant) if is_key else constant).tobytes()
            )
        return dataclasses.replace(self, fingerprint=digest.hexdigest())

    def __call__(self, *arguments: Tree) -> Array:
        return self.call(*self.closure, *arguments)

    def _opened(self, arguments: Tree) -> "Function":
        """Its trace under the caller's settings, with what it closes over as first arguments."""
        structs = jax.eval_shape(lambda own: own, arguments)
        traced = jax.make_jaxpr(lambda *a: self(*a))(*structs)
        program, count = traced.jaxpr, len(traced.consts)

        def call(*given: Tree) -> Array:
            leaves = jax.tree.leaves(given)
            inputs: Any = (*program.constvars, *program.invars)
            cast = [jnp.asarray(x, v.aval.dtype) for x, v in zip(leaves, inputs, strict=True)]
            found = jax.core.eval_jaxpr(program, cast[:count], *cast[count:])[0]
            like = jnp.result_type(leaves[count])
            return found.astype(like if found.dtype.kind == "c" else jnp.finfo(like).dtype)

        identity = id(self.call.__code__) if hasattr(self.call, "__code__") else self.identity
        fingerprint = hashlib.sha256(str(program).encode()).hexdigest()
        return Function(call, identity, fingerprint, tuple(traced.consts))


def learnable(params: Tree) -> Tree:
    """A user's initial parameters, with floating-point arrays for leaves."""

    def convert(leaf: Any) -> Array:
        if is_traced(leaf):
            return leaf
        array = np.asarray(leaf)
        if array.dtype.kind not in "biufc" or not np.isfinite(array).all():
            raise ValueError(f"params must hold only finite numbers, but holds {leaf!r}.")
        return array.astype(double(array.dtype))

    return jax.tree.map(convert, params)
