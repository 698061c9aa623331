"""A batch of starts under one compiled program."""

from typing import NamedTuple

import jax
import numpy as np

from jaxcpd.algebra.arrays import Array, Tree
from jaxcpd.algebra.trees import select
from jaxcpd.model.objective import Objective
from jaxcpd.model.packing import Packing
from jaxcpd.model.problem import loaded
from jaxcpd.solvers.base import Solver
from jaxcpd.solvers.driver import Code, State, advance, begin


class Finish(NamedTuple):
    """Where one start stands, on the host."""

    params: Tree
    loss: float
    steps: int
    code: Code


class Lanes:
    """States rest on the host between chunks, where a finished lane can take a new start."""

    def __init__(self, objective: Objective, solver: Solver, starts: list[Tree]) -> None:
        self.packing = Packing(loaded(objective), solver.packs)
        self.objective, self.solver = jax.device_put(self.packing.objective), solver
        shapes = _begin.eval_shape(self.objective, solver, self.packing.pack(starts[0]))
        self.state = jax.tree.map(lambda s: np.zeros((len(starts), *s.shape), s.dtype), shapes)
        self._leaves, self._structure = jax.tree.flatten(self.state.iterate.params)
        for lane, params in enumerate(starts):
            self.refill(lane, params)

    def refill(self, lane: int, params: Tree) -> None:
        for every, one in zip(self._leaves, jax.tree.leaves(self.packing.pack(params))):
            every[lane] = one
        self.state.code[lane], self.state.iterate.error[lane] = Code.NEW, np.inf

    def stop(self, lane: int) -> None:
        self.state.code[lane] = Code.LOST

    def params(self, lane: int) -> Tree:
        own = [leaf[lane].copy() for leaf in self._leaves]
        return self.packing.unpack(jax.tree.unflatten(self._structure, own))

    @property
    def errors(self) -> np.ndarray:
        """Infinite where a lane has broken down."""
        return np.where(self.state.code == Code.NON_FINITE, np.inf, self.state.iterate.error)

    def run(self, count: int) -> np.ndarray:
        """Advance every lane, and return the error that each shed per step."""
        before = self.state.iterate.error
        self.state = jax.tree.map(np.array, _run(self.objective, self.solver, self.state, count))
        self._leaves = jax.tree.leaves(self.state.iterate.params)
        with np.errstate(invalid="ignore"):
            return (before - self.state.iterate.error) / count


_begin = jax.jit(begin)


@jax.jit
def _run(objective: Objective, solver: Solver, states: State, count: Array) -> State:
    def run(state: State) -> State:
        fresh = _begin(objective, solver, state.iterate.params)
        return advance(objective, solver, select(state.code == int(Code.NEW), fresh, state), count)

    if len(states.code) == 1:
        return jax.tree.map(lambda x: x[None], run(jax.tree.map(lambda x: x[0], states)))
    return jax.vmap(run)(states)
