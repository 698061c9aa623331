"""The choice of an executor."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
from jax.sharding import Mesh

from jaxcpd.distributed.mesh import MeshExecutor
from jaxcpd.distributed.processes import ProcessExecutor
from jaxcpd.multistart.executor import LOCAL, Executor


@contextlib.contextmanager
def executor_for(mesh: Any, solver: Any) -> Iterator[Executor]:
    if mesh is not None and (not isinstance(mesh, Mesh) or mesh.empty):
        raise TypeError(
            "mesh must be a jax.sharding.Mesh, such as Mesh(jax.devices(), ('device',)), "
            f"not {mesh!r}."
        )
    if mesh is None:
        yield LOCAL if getattr(solver, "consensus", None) is None else MeshExecutor(None)
    elif spans_processes(mesh):
        with ProcessExecutor(mesh) as executor:
            yield executor
    else:
        yield MeshExecutor(mesh)


def spans_processes(mesh: Any) -> bool:
    return isinstance(mesh, Mesh) and any(
        d.process_index != jax.process_index() for d in mesh.devices.flat
    )
