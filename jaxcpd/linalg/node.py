"""Classes whose instances are pytrees."""

import abc
import dataclasses
import functools
import inspect
from typing import Any, TypeVar, dataclass_transform

import jax
import numpy as np

T = TypeVar("T")


def static(**options: Any) -> Any:
    """A field that is part of a compiled program's identity, rather than an array passed to it."""
    return dataclasses.field(metadata={"static": True}, **options)


def host(**options: Any) -> Any:
    """A field that JAX never sees. After a transformation it has its default again."""
    return dataclasses.field(metadata={"host": True}, **options)


@dataclass_transform(field_specifiers=(static, host))
class Node(abc.ABC):  # noqa: B024
    """Every subclass is a dataclass and a pytree, with no registration. Treat it as immutable.

    Unlike `equinox.Module` it does not wrap each method call, which would take half the time of a
    small fit. Fields made with `equinox.field(static=True)` work here too.
    """

    def __init_subclass__(cls) -> None:
        adds_fields = inspect.get_annotations(cls).keys() - getattr(cls, "__dataclass_fields__", {})
        dataclasses.dataclass(cls, init=bool(adds_fields) and "__init__" not in vars(cls), eq=False)
        fields = dataclasses.fields(cls)  # type: ignore[arg-type]
        fixed = [field.name for field in fields if field.metadata.get("static")]
        skipped = {*fixed, *(f.name for f in fields if f.metadata.get("host")), *_cached(cls)}

        def flatten(node: Node) -> tuple[list[Any], tuple]:
            names = tuple(sorted(vars(node).keys() - skipped))
            return [getattr(node, n) for n in names], (names, *(getattr(node, n) for n in fixed))

        def unflatten(aux: tuple, children: Any) -> Node:
            node = object.__new__(cls)
            vars(node).update(zip((*aux[0], *fixed), (*children, *aux[1:])))
            return node

        jax.tree_util.register_pytree_node(cls, flatten, unflatten)


def changed(node: T, **fields: Any) -> T:
    """A copy with some fields replaced, made without running `__init__`."""
    kind: Any = type(node)
    result = object.__new__(kind)
    vars(result).update(vars(node))
    for name in _cached(kind):
        vars(result).pop(name, None)
    vars(result).update(fields)
    return result


def recast(node: Node, kind: type[T]) -> T:
    """A copy as another class with the same fields."""
    result = object.__new__(kind)
    vars(result).update(vars(changed(node)))
    return result


def declares(node: object, flag: str) -> bool:
    """Whether a node's own class sets a flag. A subclass may have changed what it vouched for."""
    return vars(type(node)).get(flag) is not None and bool(getattr(node, flag))


def signature(tree: Any) -> tuple[Any, tuple]:
    """Equal for pytrees that differ only in the values of their arrays."""
    leaves, structure = jax.tree.flatten(tree)
    kinds: list[Any] = [(np.shape(x), getattr(x, "dtype", type(x))) for x in leaves]
    return structure, tuple(kinds)


@functools.cache
def _cached(kind: Any) -> list[str]:
    """Cached properties are neither leaves nor copied."""
    members = (item for base in kind.__mro__ for item in vars(base).items())
    return [name for name, member in members if isinstance(member, functools.cached_property)]
