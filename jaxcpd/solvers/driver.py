"""The one loop that steps every solver."""

import enum
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxcpd.algebra.arrays import Array, Tree
from jaxcpd.algebra.trees import select
from jaxcpd.model.objective import Objective
from jaxcpd.solvers.base import Iterate, Solver, rounding


class Code(enum.IntEnum):
    """Why a start has ended."""

    RUNNING = 0
    CONVERGED = 1
    MAX_STEPS = 2
    NON_FINITE = 3
    DEGENERATE = 4
    LOST = 5
    STALLED = 6
    NEW = 7


class Status(NamedTuple):
    """How a solve ended: the loss, the steps taken, and a `code`.

    The code is 1 if it converged, 2 if it ran out of steps, 3 if the loss was not finite, and 6
    if it stopped moving short of an optimum.
    """

    loss: Array
    steps: Array
    code: Array

    @property
    def converged(self) -> Array:
        return self.code == int(Code.CONVERGED)


class State(NamedTuple):
    iterate: Iterate
    steps: Array
    code: Array


def begin(objective: Objective, solver: Solver, params: Tree) -> State:
    error = objective.error(params)
    iterate = Iterate(params, error, jnp.full_like(error, jnp.inf), solver.init(objective, params))
    steps = jnp.zeros((), jnp.int32)
    return State(iterate, steps, _code(objective, solver, iterate, steps))


def advance(objective: Objective, solver: Solver, state: State, count: Array) -> State:
    """Take up to `count` steps. A step to a non-finite loss is undone, and ends the start."""
    first = state.steps

    def running(state: State) -> Array:
        return (state.code == int(Code.RUNNING)) & (state.steps - first < count)

    def step(state: State) -> State:
        iterate, steps = solver.step(objective, state.iterate), state.steps + 1
        params, error = select(jnp.isfinite(iterate.error), iterate[:2], state.iterate[:2])
        kept = iterate._replace(params=params, error=error)
        return State(kept, steps, _code(objective, solver, iterate, steps))

    state = jax.lax.while_loop(running, step, state)
    params, error = state.iterate[:2]
    if (promised := solver.shortfall(objective, params, error)) is None:
        return state
    short = promised > jnp.maximum(1e3 * solver.tol, 1e-6) * jnp.abs(error) + 1e3 * rounding(
        objective, error
    )
    stalled = (state.code == int(Code.CONVERGED)) & short
    return state._replace(code=jnp.where(stalled, int(Code.STALLED), state.code))


_begin = jax.jit(begin)
begin_shape = _begin.eval_shape


@jax.jit
def advance_all(objective: Objective, solver: Solver, states: State, count: Array) -> State:
    """`advance` for a batch of states, after `begin` for those that are new."""

    def run(state: State) -> State:
        fresh = _begin(objective, solver, state.iterate.params)
        return advance(objective, solver, select(state.code == int(Code.NEW), fresh, state), count)

    if len(states.code) == 1:
        return jax.tree.map(lambda x: x[None], run(jax.tree.map(lambda x: x[0], states)))
    return jax.vmap(run)(states)


def _code(objective: Objective, solver: Solver, iterate: Iterate, steps: Array) -> Array:
    small = solver.tol * jnp.abs(iterate.error) + rounding(objective, iterate.error)
    code = jnp.where(steps >= solver.max_steps, int(Code.MAX_STEPS), int(Code.RUNNING))
    code = jnp.where(iterate.gain <= small, int(Code.CONVERGED), code)
    broken = ~jnp.isfinite(iterate.error) | jnp.isnan(iterate.gain)
    return jnp.where(broken, int(Code.NON_FINITE), code).astype(jnp.int32)
