"""A batch of starts under one compiled program."""

from typing import NamedTuple

import jax
import numpy as np

from jaxcpd.algebra.arrays import Array, Tree
from jaxcpd.algebra.trees import select
from jaxcpd.model.objective import Objective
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
        self.objective, self.solver = jax.device_put(loaded(objective)), solver
        shapes = _begin.eval_shape(self.objective, solver, starts[0])
        self.state = jax.tree.map(lambda s: np.zeros((len(starts), *s.shape), s.dtype), shapes)
        for lane, params in enumerate(starts):
            self.refill(lane, params)

    def refill(self, lane: int, params: Tree) -> None:
        for every, one in zip(*map(jax.tree.leaves, (self.state.iterate.params, params))):
            every[lane] = one
        self.state.code[lane], self.state.iterate.error[lane] = Code.NEW, np.inf

    def stop(self, lane: int) -> None:
        self.state.code[lane] = Code.LOST

    def report(self, lane: int, offset: float) -> Finish:
        (params, errors, _, _), steps, codes = self.state
        loss = np.inf if codes[lane] == Code.NON_FINITE else float(errors[lane]) + offset
        params = jax.tree.map(lambda leaf: leaf[lane].copy(), params)
        return Finish(params, loss, int(steps[lane]), Code(codes[lane]))

    def run(self, count: int) -> np.ndarray:
        """Advance every lane, and return the error that each shed per step."""
        before = self.state.iterate.error
        self.state = jax.tree.map(np.array, _run(self.objective, self.solver, self.state, count))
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
