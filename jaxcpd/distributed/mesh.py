"""The executor for several devices of one process, and for consensus."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxcpd.distributed.data_sets import OverDataSets, kinds_of
from jaxcpd.distributed.network import AXIS
from jaxcpd.distributed.nodes import objection_to_nodes
from jaxcpd.linalg.arrays import Tree, on_host
from jaxcpd.linalg.devices import default_device
from jaxcpd.linalg.programs import compiled
from jaxcpd.multistart.executor import Executor
from jaxcpd.multistart.placement import OnDevice, Placement
from jaxcpd.objective.objective import Objective
from jaxcpd.solvers.als import ALS
from jaxcpd.solvers.base import Solver
from jaxcpd.solvers.driver import State, advance_batch


class MeshExecutor(Executor):
    """A mesh as one row of devices, process after process. Without one, only consensus differs."""

    number, count = 0, 1
    """This process's place among those of the mesh, and how many there are."""

    def __init__(self, mesh: Mesh | None) -> None:
        devices = [default_device()] if mesh is None else mesh.devices.flat
        self.mesh = Mesh(np.array(sorted(devices, key=lambda d: d.process_index)), (AXIS,))
        self.spreads_starts = mesh is not None and "starts" in mesh.axis_names

    def owner(self, name: str) -> int:
        return 0

    def stepping(self) -> contextlib.AbstractContextManager[None]:
        """The context of a chunk of steps."""
        return contextlib.nullcontext()

    def solver_for(
        self, objective: Objective, solver: Solver | None, options: dict[str, Any]
    ) -> Solver | None:
        if isinstance(solver, ALS) and solver.consensus is not None:
            solver.consensus.rounds_for(solver.consensus.weights([t.name for t in objective.terms]))
            if (objection := objection_to_nodes(objective)) is not None:
                raise ValueError(f"ALS cannot fit this problem by consensus: {objection}.")
        return solver

    def on_numpy(self, objective: Objective, solver: Solver, starts: int) -> bool:
        return False

    def place(self, objective: Objective, solver: Solver, starts: int) -> Placement:
        """Data sets become nodes where they must, or where that pays. Else starts are spread."""
        if type(solver) is ALS and (
            solver.consensus or self.count > 1 or self._nodes_pay(objective)
        ):
            return OverDataSets(objective, solver, starts, self)
        return OverStarts(objective, solver, starts, self.mesh)

    def _nodes_pay(self, objective: Objective) -> bool:
        """Whether each kind of data set fills the mesh."""
        if self.mesh.size == 1 or self.spreads_starts or objection_to_nodes(objective):
            return False
        return min(map(len, kinds_of(objective.loaded()))) >= self.mesh.size


class OverStarts(OnDevice):
    """Every device has some of the starts. They exchange nothing."""

    def __init__(self, objective: Objective, solver: Solver, starts: int, mesh: Mesh) -> None:
        self.mesh = mesh
        super().__init__(objective, solver, starts, list(mesh.devices.flat))

    def put(self, tree: Tree) -> Tree:
        return jax.device_put(tree, NamedSharding(self.mesh, PartitionSpec()))

    def run(self, batch: State, count: int) -> State:
        arguments = self.objective, self.solver, batch, count
        return on_host(compiled(_advance_apart, *arguments, mesh=self.mesh))

    def each(self, function: Callable[[Tree], State], batches: list[Tree]) -> list[State]:
        return list(map(function, batches))


def _advance_apart(
    objective: Objective, solver: Solver, states: State, count: int, mesh: Mesh
) -> State:
    whole, split = PartitionSpec(), PartitionSpec(AXIS)
    return jax.shard_map(
        advance_batch,
        mesh=mesh,
        in_specs=(whole, whole, split, whole),
        out_specs=split,
        check_vma=False,
    )(objective, solver, states, count)
