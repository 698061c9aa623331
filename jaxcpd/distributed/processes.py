"""The executor for several processes, and all that they exchange outside the compiled steps.

Every process runs the same code on the same structure. In place of another's data sets it has
zeros, so a sum over data sets is completed by `total`.
"""

import contextlib
import functools
import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxcpd.data.dataset import Data
from jaxcpd.distributed.mesh import MeshExecutor
from jaxcpd.distributed.network import AXIS
from jaxcpd.distributed.nodes import objection_to_nodes
from jaxcpd.distributed.remote import with_remote_forms, with_remote_sets
from jaxcpd.forms.base import Form
from jaxcpd.linalg.arrays import Array, Tree
from jaxcpd.linalg.programs import compiled
from jaxcpd.multistart.executor import LOCAL, Executor
from jaxcpd.objective.objective import Objective
from jaxcpd.solvers.als import ALS
from jaxcpd.solvers.base import Solver


class OtherProcessError(RuntimeError):
    """Another process of the fit has failed, ended, or fallen out of step."""


class ProcessExecutor(MeshExecutor):
    """A context, within which an error in one process ends the work in all of them."""

    holds_all = False

    def __init__(self, mesh: Mesh) -> None:
        super().__init__(mesh)
        devices = self.mesh.devices
        processes, counts = np.unique([d.process_index for d in devices], return_counts=True)
        if jax.process_index() not in processes or len(set(counts)) > 1:
            raise ValueError(
                "The mesh must have devices of this process, and as many of every other one in it."
            )
        self.number, self.count = processes.tolist().index(jax.process_index()), len(processes)
        self.leads = self.number == 0
        self._leaders, self._owners = Mesh(devices[:: counts[0]], (AXIS,)), dict[str, int]()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> None:
        if error is None:
            self._in_step("end")
        elif not isinstance(error, OtherProcessError):
            with contextlib.suppress(OtherProcessError):
                self._roll_call(-1)

    def owner(self, name: str) -> int:
        return self._owners[name]

    def holds(self, name: str) -> bool:
        return self._owners[name] == self.number

    def among(self, names: Iterable[str]) -> Executor:
        return self if len(set(map(self.owner, names))) > 1 else LOCAL

    def total(self, tree: Tree) -> Tree:
        leaves, structure = jax.tree.flatten(tree)
        if not leaves:
            return tree
        self._in_step([np.shape(leaf) for leaf in leaves])
        # A process that has nothing to add may have real zeros where another has complex numbers.
        complexes = self._sum(np.array([np.iscomplexobj(leaf) for leaf in leaves], float))
        leaves = [
            np.array(x, complex if c else float, order="C") for x, c in zip(leaves, complexes)
        ]
        flat = [leaf.reshape(-1).view(float) for leaf in leaves]
        ends = np.cumsum([len(part) for part in flat[:-1]], dtype=int)
        sums = np.split(self._sum(np.concatenate(flat)), ends)
        return structure.unflatten(
            [part.view(leaf.dtype).reshape(leaf.shape)[()] for part, leaf in zip(sums, leaves)]
        )

    def agreed(self, array: Array) -> Array:
        return self.total(array * self.leads)

    def gather_sets(self, sets: dict[str, Data]) -> dict[str, Data]:
        return with_remote_sets(sets, self._by_name)

    def gather_forms(self, forms: dict[str, Form], sets: Mapping[str, Data]) -> dict[str, Form]:
        return with_remote_forms(forms, sets, self._by_name)

    def solver_for(
        self, objective: Objective, solver: Solver | None, options: dict[str, Any]
    ) -> Solver | None:
        solver = solver or ALS()
        objection = (
            objection_to_nodes(objective) if type(solver) is ALS else "it needs solver=ALS()"
        )
        if options["init"] is None:
            objection = "it makes its own starts, so init is 'auto' or 'random'"
        if objection is not None:
            raise ValueError(f"This fit cannot run across processes: {objection}.")
        model = [
            (
                m.layout,
                m.coupling.describe(),
                [(type(p.constraint).__name__, p.names) for p in placed],
            )
            for m in objective.modes
            for placed in [m.constraints.placed]
        ]
        strengths = [m.constraints for m in objective.modes], [t.ridge for t in objective.terms]
        numbers = [np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(strengths)]
        self._in_step(
            (model, numbers, solver, options),
            "Apart from the data, give fit the same arguments in all of them.",
        )
        return super().solver_for(objective, solver, options)

    @contextlib.contextmanager
    def stepping(self) -> Iterator[None]:
        self._in_step("run")
        with _exchanging():
            yield

    def _by_name(self, own: dict[str, Any]) -> dict[str, Any]:
        """Every process's plain description of each of its data sets, which says who owns what."""
        text = np.frombuffer(json.dumps(own).encode(), np.uint8)
        ends = np.cumsum(self.total(len(text) * (np.arange(self.count) == self.number))).astype(int)
        texts = np.zeros(ends[-1], np.uint8)
        texts[ends[self.number] - len(text) : ends[self.number]] = text
        found: dict[str, Any] = {}
        for process, part in enumerate(np.split(self._sum(texts), ends[:-1])):
            for name, description in json.loads(part.tobytes()).items():
                if name in found:
                    raise ValueError(
                        f"Processes {self._owners[name]} and {process} both pass a data set "
                        f"{name!r}. Each passes only its own data sets, under names that no other "
                        "uses."
                    )
                found[name], self._owners[name] = description, process
        return found

    def _in_step(
        self, what: Any, remedy: str = "Run the same version of jaxcpd in all of them."
    ) -> None:
        """Wait for the others, and check that they are well and about to do the same thing."""
        codes = self._roll_call(int.from_bytes(hashlib.sha256(repr(what).encode()).digest()[:6]))
        if failed := np.flatnonzero(codes < 0).tolist():
            raise OtherProcessError(
                f"Process {failed[0]} of this fit has failed; its error says why."
            )
        if len(set(codes)) > 1:
            raise OtherProcessError(f"The processes of this fit do not agree on the work. {remedy}")

    def _roll_call(self, code: int) -> np.ndarray:
        return self._sum(code * (np.arange(self.count) == self.number).astype(float))

    def _sum(self, vector: np.ndarray) -> np.ndarray:
        with jax.enable_x64(True), _exchanging():
            sharding = NamedSharding(self._leaders, PartitionSpec(AXIS))
            rows = jax.make_array_from_process_local_data(sharding, vector[None])
            return np.array(compiled(_add_rows, rows, mesh=self._leaders).addressable_data(0))[0]


@contextlib.contextmanager
def _exchanging() -> Iterator[None]:
    """Explain the error that ends a collective when a process has gone."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if any(word in str(error).lower() for word in ("gloo", "nccl")):
            raise OtherProcessError(
                "Another process of this fit has ended or cannot be reached."
            ) from error
        raise


def _add_rows(rows: Array, mesh: Mesh) -> Array:
    add = functools.partial(jax.lax.psum, axis_name=AXIS)
    return jax.shard_map(add, mesh=mesh, in_specs=PartitionSpec(AXIS), out_specs=PartitionSpec())(
        rows
    )
