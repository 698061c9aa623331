"""How a batch of starts is stepped: on NumPy, or by one compiled program."""

import abc
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxcpd import defaults
from jaxcpd.data.checks import fits_in_memory
from jaxcpd.data.threads import parallel_map, worker_threads
from jaxcpd.linalg.arrays import Array, Tree, on_host
from jaxcpd.linalg.devices import Device, device_for, is_accelerator
from jaxcpd.linalg.programs import compiled_lightly, result_shapes
from jaxcpd.linalg.trees import joined, replaced_rows, rows_of
from jaxcpd.objective.objective import Objective
from jaxcpd.solvers.base import Iterate, Solver
from jaxcpd.solvers.driver import Code, State, advance, advance_batch, begin
from jaxcpd.stacking.packing import packed


class Placement(abc.ABC):
    """States rest on the host between chunks of steps, stacked along a first axis.

    Attributes:
        width: The starts in a batch.
        work: The multiplications that a sweep over a batch takes on one device.
        chunk_work: Those that it may do before it returns to Python.
    """

    width: int
    work: int
    chunk_work = defaults.CHUNK_WORK

    @abc.abstractmethod
    def begin(self, params: Tree, frequencies: Array | None = None) -> State:
        """The states of new starts."""

    @abc.abstractmethod
    def params(self, states: State) -> Tree: ...

    @abc.abstractmethod
    def run(self, batch: State, count: int) -> State:
        """Take up to `count` steps in one batch."""

    def advance(self, states: State, count: int) -> State:
        return joined(self.each(lambda batch: self.run(batch, count), self.batches(states)))

    def between_merges(self, states: State) -> int:
        """The steps after which it is worth looking for starts that have met."""
        return defaults.LONGEST_CHUNK

    def after(self, states: State) -> tuple["Placement", State]:
        """Where some unfinished starts are to go on, and their states there."""
        return self, states

    def batches(self, tree: Tree) -> list[Tree]:
        size = len(jax.tree.leaves(tree)[0])
        if size <= self.width:
            return [tree]
        return [rows_of(tree, slice(k, k + self.width)) for k in range(0, size, self.width)]

    def each(self, function: Callable[[Tree], State], batches: list[Tree]) -> list[State]:
        """A CPU runs batches side by side, since there is little to share out within one."""
        with worker_threads(math.inf if len(batches) > 1 else 0):
            return list(parallel_map(function, batches, len(batches)))


class OnNumPy(Placement):
    """Nothing is compiled. A start that overflows ends, so NumPy need not warn of it."""

    def __init__(self, objective: Objective, solver: Solver, starts: int) -> None:
        _check_memory(objective.scratch)
        self.given = jax.tree.map(_contiguous, objective.loaded())
        self.objective = solver.for_numpy(self.given)
        self.solver, self.starts, work = solver, starts, objective.work
        most = defaults.NUMPY_BATCH_WORK // work, defaults.NUMPY_BATCH_SIZE // objective.size
        self.width = even_width(starts, min(most))
        self.work = work * self.width

    def begin(self, params: Tree, frequencies: Array | None = None) -> State:
        with np.errstate(all="ignore"):
            first = functools.partial(begin, self.objective, self.solver)
            return joined(self.each(lambda own: first(*own), self.batches((params, frequencies))))

    def params(self, states: State) -> Tree:
        return states.iterate.params

    def run(self, batch: State, count: int) -> State:
        """In a heavy batch, starts that have ended soon leave, so as to cost nothing further."""
        heavy = self.work * len(batch.code) > defaults.NUMPY_OVERHEAD * self.width
        steps = min(count, defaults.NUMPY_CHUNK) if heavy else count
        with np.errstate(all="ignore"):
            if len(batch.code) == 1:  # Numbers are faster than arrays of one.
                alone = advance(self.objective, self.solver, rows_of(batch, 0), count)
                return jax.tree.map(lambda leaf: np.asarray(leaf)[None], alone)
            batch = advance(self.objective, self.solver, batch, steps)
        going = batch.code == Code.RUNNING
        if steps == count or not going.any():
            return batch
        if going.all():
            return self.run(batch, count - steps)
        return replaced_rows(batch, going, self.run(rows_of(batch, going), count - steps))

    def between_merges(self, states: State) -> int:
        fewest, share = defaults.BETWEEN_MERGES
        return max(fewest, int(share * states.steps[0]))

    def after(self, states: State) -> tuple[Placement, State]:
        """A start that crawls is worth a program, as it would soon take as long as compiling."""
        if states.steps.max() * self.solver.effort() < defaults.NUMPY_STEPS:
            return self, states
        device = OnDevice(self.given, self.solver, self.starts)
        fresh = device.begin(self.params(states), states.frequencies)
        return device, fresh._replace(steps=states.steps)


class Compiled(Placement):
    """Every batch has one width, so that one program serves. It also begins the new starts."""

    def __init__(self, work: int, scratch: int, starts: int, device: Device, devices: int) -> None:
        """The starts are shared out over so many `devices`, of which `device` is one."""
        _check_memory(scratch, device)
        self.device, each = device, math.ceil(starts / devices)
        if is_accelerator(device):
            most = min(defaults.ACCELERATOR_BATCH_WORK // work, defaults.ACCELERATOR_WIDTH)
            self.chunk_work = defaults.ACCELERATOR_CHUNK_WORK
        else:
            widest = int(np.clip(each // defaults.BATCHES, *defaults.CPU_WIDTH))
            most = min(defaults.BATCH_WORK // work, widest)
        width = even_width(each, most)
        self.width, self.work = devices * width, work * width

    @abc.abstractmethod
    def pack(self, params: Tree) -> Tree:
        """Stacked parameters in the form in which they are stepped."""

    @abc.abstractmethod
    def carry(self, packed: Tree) -> Tree:
        """Things with the shapes and types of one start's `carry`."""

    def begin(self, params: Tree, frequencies: Array | None = None) -> State:
        packed = self.pack(params)
        size = len(jax.tree.leaves(packed)[0])
        like = self.carry(rows_of(packed, 0))
        carry = jax.tree.map(lambda leaf: np.zeros((size, *leaf.shape), leaf.dtype), like)
        unknown, steps = np.full(size, np.inf), np.zeros(size, np.int32)
        iterate = Iterate(packed, unknown, unknown, carry)
        return State(iterate, steps, steps + np.int32(Code.NEW), None, frequencies)

    def advance(self, states: State, count: int) -> State:
        size = len(states.code)
        if spare := -size % self.width:
            filler = rows_of(states, np.zeros(spare, int))
            states = joined([states, filler._replace(code=np.full(spare, Code.LOST, np.int32))])
        return rows_of(super().advance(states, count), slice(size))


class OnDevice(Compiled):
    """A device has the whole objective, with alike data sets stacked."""

    def __init__(
        self, objective: Objective, solver: Solver, starts: int, devices: Sequence[Device] = ()
    ) -> None:
        heavy = objective.work * starts * solver.effort() >= defaults.ACCELERATOR_WORK
        devices = devices or [device_for(heavy, objective.scratch)]
        super().__init__(objective.work, objective.scratch, starts, devices[0], len(devices))
        self.objective, self.solver = self.put(packed(objective.loaded())), solver

    def put(self, tree: Tree) -> Tree:
        """A compiled call takes a small array from the host much faster than `device_put` does."""

        def placed(leaf: Any) -> Any:
            moves = isinstance(leaf, jax.Array) or np.size(leaf) > defaults.PUT
            return jax.device_put(leaf, self.device) if moves else leaf

        return jax.tree.map(placed, tree)

    def pack(self, params: Tree) -> Tree:
        return self.objective.pack(params, axis=1)

    def params(self, states: State) -> Tree:
        return self.objective.unpack(states.iterate.params, axis=1)

    def carry(self, packed: Tree) -> Tree:
        with jax.default_device(self.device):
            return result_shapes(_first_carry, self.objective, self.solver, packed)

    def run(self, batch: State, count: int) -> State:
        with jax.default_device(self.device):
            ended = compiled_lightly(advance_batch, self.objective, self.solver, batch, count)
        return on_host(ended)

    def each(self, function: Callable[[Tree], State], batches: list[Tree]) -> list[State]:
        if is_accelerator(self.device):
            return list(map(function, batches))
        return super().each(function, batches)


def _check_memory(scratch: int, device: Device | None = None) -> None:
    what = "Fitting data of this size as it is"
    fits_in_memory(scratch, what, "Use compression=Joint().", device)


def _contiguous(leaf: Any) -> Any:
    """Arrays in NumPy, and laid out so that no product copies them."""
    return np.asarray(leaf, order="C") if isinstance(leaf, np.ndarray | jax.Array) else leaf


def _first_carry(objective: Objective, solver: Solver, params: Tree) -> Tree:
    return solver.init(objective, params)


def even_width(starts: int, most: float) -> int:
    """The width of batches that share the starts evenly."""
    return math.ceil(starts / math.ceil(starts / max(most, 1)))
