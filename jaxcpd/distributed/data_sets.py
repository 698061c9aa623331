"""Data sets as the nodes of a network, laid out over the devices of one or more processes."""

import contextlib
import math
from collections.abc import Callable, Hashable, Iterable
from typing import Any, Protocol

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxcpd.couplings.columns import first_of_each, take
from jaxcpd.distributed.network import AXIS, Mixing, Network, NetworkALS
from jaxcpd.distributed.nodes import node_of, node_params, pooled, put_back
from jaxcpd.linalg.anderson import History
from jaxcpd.linalg.arrays import Array, Tree, column_norms
from jaxcpd.linalg.node import changed, recast, signature
from jaxcpd.linalg.programs import compiled
from jaxcpd.linalg.trees import flattened, rows_of, stacked
from jaxcpd.multistart.executor import Executor
from jaxcpd.multistart.placement import Compiled
from jaxcpd.objective.mode import Mode
from jaxcpd.objective.objective import Objective
from jaxcpd.objective.term import Term
from jaxcpd.solvers.als import ALS
from jaxcpd.solvers.consensus import Consensus
from jaxcpd.solvers.driver import State, advance_batch

_WHOLE, _BY_NODE, _BY_START_AND_NODE = (
    PartitionSpec(),
    PartitionSpec(AXIS),
    PartitionSpec(None, AXIS),
)

Slots = list[Term | None]
"""The places for one kind of node, device after device, and the data set that each holds."""


def kinds_of(objective: Objective) -> list[list[Term]]:
    """The data sets whose nodes have one structure, and so can be stacked."""
    kinds: dict[Hashable, list[Term]] = {}
    for term in objective.terms:
        kinds.setdefault(signature(node_of(objective, term)), []).append(term)
    return list(kinds.values())


class Processes(Protocol):
    """The part of an executor that says where the data sets are."""

    mesh: Mesh
    number: int
    count: int

    def owner(self, name: str) -> int: ...

    def among(self, names: Iterable[str]) -> Executor: ...

    def stepping(self) -> contextlib.AbstractContextManager[None]: ...


class OverDataSets(Compiled):
    """Every device has some of the data sets, and steps all starts on them."""

    def __init__(
        self, objective: Objective, solver: ALS, starts: int, processes: Processes
    ) -> None:
        share, device = objective.scratch // processes.mesh.size, processes.mesh.local_devices[0]
        super().__init__(objective.work, share, starts, device, 1)
        self.source, self.processes, self.mesh = objective.loaded(), processes, processes.mesh
        self.solver = changed(recast(solver, NetworkALS), consensus=None)
        self._like: Tree = None
        """One start's parameters, for their shapes."""
        kinds = kinds_of(self.source)
        everyones = [_slots(kind, processes) for kind in kinds]
        self.slots = [_own_share(slots, processes) for slots in everyones]
        shared = [mode for mode in objective.modes if mode.shared]
        confined = (m.name for m in shared if processes.among(m.layout.names).holds_all)
        # An empty place holds a copy of the first node of its kind, whose results are ignored.
        self.terms = [[t or kind[0] for t in slots] for kind, slots in zip(kinds, self.slots)]
        nodes = {t.name: node_of(self.source, t) for terms in self.terms for t in terms}
        network = Network(
            [stacked([nodes[term.name] for term in terms]) for terms in self.terms],
            [np.array([term is not None for term in slots]) for slots in self.slots],
            [pooled(mode) for mode in shared],
            self._mixing(solver.consensus, everyones) if solver.consensus else None,
            objective.energy,
            objective.cancelling,
            tuple(confined) if processes.count > 1 else (),
            processes.count,
        )
        self.network = self._on_mesh(network, _network_specs(network))

    def pack(self, params: Tree) -> Tree:
        self._like = rows_of(params, 0)
        return [
            stacked([node_params(self.source, term, params) for term in terms], 1)
            for terms in self.terms
        ]

    def params(self, states: State) -> Tree:
        """Parameters as they were stepped, with zeros for what only other processes have."""
        packed = states.iterate.params
        own = {
            term.name: jax.tree.map(lambda leaf, k=k: leaf[:, k], nodes)
            for slots, nodes in zip(self.slots, packed)
            for k, term in enumerate(slots)
            if term is not None
        }
        count = len(jax.tree.leaves(packed)[0])
        params = jax.tree.map(lambda x: np.zeros((count, *x.shape), x.dtype), self._like)
        for name, node in own.items():
            put_back(self.source, self.source.term(name), node, params)
        for mode in (mode for mode in self.source.modes if mode.shared):
            copies = {
                n: own[n]["modes"][mode.name]["latent"] for n in mode.layout.names if n in own
            }
            self._agree(mode, copies, params)
        return params

    def carry(self, packed: Tree) -> Tree:
        """Each device's share of the flat parameters, one after another."""
        if not self.solver.accelerates:
            return ()
        flat = flattened(packed, ())
        rows = flat.reshape(self.mesh.size // self.processes.count, -1)
        return History(np.zeros((), np.int32), flat, rows, rows)

    def run(self, batch: State, count: int) -> State:
        with self.processes.stepping():
            placed = self._on_mesh(batch, _state_specs(batch))
            ended = compiled(_advance, self.network, self.solver, placed, count, mesh=self.mesh)
            return jax.tree.map(_own_rows, ended)

    def each(self, function: Callable[[Tree], State], batches: list[Tree]) -> list[State]:
        return list(map(function, batches))

    def _agree(self, mode: Mode, copies: dict[str, np.ndarray], params: Tree) -> None:
        """Take each shared column from the first data set that has it.

        After too few rounds of consensus the copies differ, and the weights make up for length.
        """
        zero, columns = 0 * params["modes"][mode.name]["latent"], mode.columns()
        seen = {name: take(copies.get(name, zero), own) for name, own in columns.items()}
        latent = first_of_each(seen, columns)
        latent = self.processes.among(mode.layout.names).total(latent)
        params["modes"][mode.name]["latent"] = latent
        for name in copies:
            agreed = take(latent, columns[name])
            params["weights"][name] *= (agreed.conj() * seen[name]).sum(axis=-2) / column_norms(
                agreed
            ) ** 2

    def _mixing(self, consensus: Consensus, everyones: list[Slots]) -> Mixing:
        names = [term.name for term in self.source.terms]
        weights, devices = consensus.weights(names), self.mesh.size
        places = [[-1 if t is None else names.index(t.name) for t in slots] for slots in everyones]
        order = np.concatenate([np.reshape(own, (devices, -1)) for own in places], axis=1).ravel()
        by_slot = np.pad(weights, (0, 1))[np.ix_(order, order)]
        mixing = Mixing.of(by_slot, consensus.rounds_for(weights), devices)
        return changed(
            mixing, blocks=[_own_share(block, self.processes) for block in mixing.blocks]
        )

    def _on_mesh(self, tree: Tree, specs: Tree) -> Tree:
        def put(leaf: Array, spec: PartitionSpec) -> Array:
            sharding = NamedSharding(self.mesh, spec)
            return jax.make_array_from_process_local_data(sharding, np.asarray(leaf))

        return jax.tree.map(put, tree, specs)


def _slots(kind: list[Term], processes: Processes) -> Slots:
    """Each process's data sets on its own devices, with equally many places on every device."""
    by_process = [[t for t in kind if processes.owner(t.name) == k] for k in range(processes.count)]
    each = processes.mesh.size // processes.count
    places = each * math.ceil(max(map(len, by_process)) / each)
    return [term for own in by_process for term in [*own, *[None] * (places - len(own))]]


def _own_share(rows: Any, processes: Processes) -> Any:
    share = len(rows) // processes.count
    return rows[processes.number * share :][:share]


def _network_specs(network: Network) -> Network:
    def all_of(tree: Tree, spec: PartitionSpec) -> Tree:
        return jax.tree.map(lambda _: spec, tree)

    specs = all_of(network, _WHOLE)
    mixing = network.mixing and changed(
        specs.mixing, blocks=all_of(network.mixing.blocks, _BY_NODE)
    )
    kinds, live = all_of((network.kinds, network.live), _BY_NODE)
    return changed(specs, kinds=kinds, live=live, mixing=mixing)


def _state_specs(states: State) -> State:
    """But for the trail, whatever is more than one number for each start belongs to the nodes."""
    specs = jax.tree.map(lambda leaf: _BY_START_AND_NODE if leaf.ndim > 1 else _WHOLE, states)
    return specs._replace(trail=_WHOLE)


def _own_rows(array: jax.Array) -> np.ndarray:
    if array.is_fully_replicated:
        return np.array(array.addressable_data(0))
    shards = sorted(array.addressable_shards, key=lambda shard: shard.index[1].start or 0)
    return np.concatenate([shard.data for shard in shards], axis=1)


def _advance(network: Any, solver: ALS, states: State, count: int, mesh: Mesh) -> State:
    specs = _state_specs(states)
    return jax.shard_map(
        advance_batch,
        mesh=mesh,
        in_specs=(_network_specs(network), _WHOLE, specs, _WHOLE),
        out_specs=specs,
        check_vma=False,
    )(network, solver, states, count)
