"""The devices and processes of a fit, and all that processes exchange outside its compiled steps.

Every process runs the same code on the same structure. In place of another's data sets it has
zeros, so a sum over data sets is completed by `total`. With one process nothing here does anything.
"""

import contextlib
import functools
import hashlib
import json
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxcpd.algebra.arrays import Array, Tree

AXIS = "device"


class OtherProcessError(RuntimeError):
    """Another process of the fit has failed, ended, or fallen out of step."""


class _Sites:
    """A mesh as one row of devices, process after process."""

    def __init__(self, mesh: Any) -> None:
        if not isinstance(mesh, Mesh) or mesh.empty:
            raise TypeError(
                "mesh must be a jax.sharding.Mesh, such as Mesh(jax.devices(), ('device',)), "
                f"not {mesh!r}."
            )
        devices = sorted(mesh.devices.flat, key=lambda device: device.process_index)
        processes, counts = np.unique([d.process_index for d in devices], return_counts=True)
        if jax.process_index() not in processes or len(set(counts)) > 1:
            raise ValueError(
                "The mesh must have devices of this process, and as many of every other one in it."
            )
        self.mesh, self.axis_names = Mesh(np.array(devices), (AXIS,)), mesh.axis_names
        self.leaders = Mesh(np.array(devices[:: counts[0]]), (AXIS,))
        self.number, self.count = processes.tolist().index(jax.process_index()), len(processes)
        self.owners: dict[str, int] = {}


_current: ContextVar[_Sites | None] = ContextVar("sites", default=None)


@contextlib.contextmanager
def using(mesh: Mesh | None) -> Iterator[None]:
    """Work on a mesh. An error in one of its processes then ends the work in all of them."""
    token = _current.set(None if mesh is None else _Sites(mesh))
    try:
        yield
        in_step("end")
    except OtherProcessError:
        raise
    except BaseException:
        with contextlib.suppress(OtherProcessError):
            _roll_call(-1)
        raise
    finally:
        _current.reset(token)


def mesh() -> Mesh | None:
    sites = _current.get()
    return None if sites is None else sites.mesh


def has_axis(name: str) -> bool:
    sites = _current.get()
    return sites is not None and name in sites.axis_names


def count() -> int:
    """The number of processes."""
    sites = _current.get()
    return 1 if sites is None else sites.count


def several() -> bool:
    return count() > 1


def number() -> int:
    """This process's place among them."""
    sites = _current.get()
    return 0 if sites is None else sites.number


def owner(name: str) -> int:
    sites = _current.get()
    return 0 if sites is None else sites.owners.get(name, 0)


def has(name: str) -> bool:
    """Whether a data set is this process's own."""
    return owner(name) == number()


def crossed(names: Iterable[str]) -> bool:
    """Whether some data sets belong to more than one process."""
    return len(set(map(owner, names))) > 1


def total(tree: Tree) -> Tree:
    """The sum of each leaf over all processes."""
    if not several() or not jax.tree.leaves(tree):
        return tree
    leaves, structure = jax.tree.flatten(tree)
    in_step([np.shape(leaf) for leaf in leaves])
    # A process that has nothing to add may have real zeros where another has complex numbers.
    complexes = _sum(np.array([np.iscomplexobj(leaf) for leaf in leaves], float))
    leaves = [np.array(x, complex if c else float, order="C") for x, c in zip(leaves, complexes)]
    flat = [leaf.reshape(-1).view(float) for leaf in leaves]
    sums = np.split(_sum(np.concatenate(flat)), np.cumsum([len(part) for part in flat[:-1]]))
    return jax.tree.unflatten(
        structure,
        [part.view(leaf.dtype).reshape(leaf.shape)[()] for part, leaf in zip(sums, leaves)],
    )


def first(array: Array) -> Array:
    """The first process's version of an array that rounding could make differ."""
    return total(array * (number() == 0)) if several() else array


def by_name(own: dict[str, Any]) -> dict[str, Any]:
    """Every process's plain description of each of its data sets, which says who owns what."""
    sites = _current.get()
    assert sites is not None
    text = np.frombuffer(json.dumps(own).encode(), np.uint8)
    ends = np.cumsum(total(len(text) * (np.arange(sites.count) == sites.number))).astype(int)
    texts = np.zeros(ends[-1], np.uint8)
    texts[ends[sites.number] - len(text) : ends[sites.number]] = text
    found: dict[str, Any] = {}
    for process, part in enumerate(np.split(_sum(texts), ends[:-1])):
        for name, description in json.loads(part.tobytes()).items():
            if name in found:
                raise ValueError(
                    f"Processes {sites.owners[name]} and {process} both pass a data set {name!r}. "
                    "Each passes only its own data sets, under names that no other uses."
                )
            found[name], sites.owners[name] = description, process
    return found


def in_step(what: Any, remedy: str = "Run the same version of jaxcpd in all of them.") -> None:
    """Wait for the other processes, and check that they are well and about to do the same thing."""
    if not several():
        return
    codes = _roll_call(int.from_bytes(hashlib.sha256(repr(what).encode()).digest()[:6]))
    if failed := np.flatnonzero(codes < 0).tolist():
        raise OtherProcessError(f"Process {failed[0]} of this fit has failed; its error says why.")
    if len(set(codes)) > 1:
        raise OtherProcessError(f"The processes of this fit do not agree on the work. {remedy}")


@contextlib.contextmanager
def exchanging() -> Iterator[None]:
    """Explain the error that ends a collective when a process has gone."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if several() and any(word in str(error).lower() for word in ("gloo", "nccl")):
            raise OtherProcessError(
                "Another process of this fit has ended or cannot be reached."
            ) from error
        raise


def _roll_call(code: int) -> np.ndarray:
    codes = code * (np.arange(count()) == number()).astype(float)
    return _sum(codes) if several() else codes


def _sum(vector: np.ndarray) -> np.ndarray:
    sites = _current.get()
    assert sites is not None
    with jax.enable_x64(True), exchanging():
        sharding = NamedSharding(sites.leaders, PartitionSpec(AXIS))
        rows = jax.make_array_from_process_local_data(sharding, vector[None])
        return np.array(_add_rows(rows, sites.leaders).addressable_data(0))[0]


@functools.partial(jax.jit, static_argnums=1)
def _add_rows(rows: Array, mesh: Mesh) -> Array:
    add = functools.partial(jax.lax.psum, axis_name=AXIS)
    return jax.shard_map(add, mesh=mesh, in_specs=PartitionSpec(AXIS), out_specs=PartitionSpec())(
        rows
    )
