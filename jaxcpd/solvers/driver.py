"""The one loop that steps every solver."""

import enum
from typing import Any, NamedTuple, cast

import jax
import numpy as np

from jaxcpd import defaults
from jaxcpd.linalg.arrays import Array, Tree, namespace
from jaxcpd.linalg.trees import select, until_done
from jaxcpd.objective.objective import Objective
from jaxcpd.solvers.base import Iterate, Solver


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
    """How a `solve` ended. It is a pytree, so under `vmap` each field has a batch axis.

    Attributes:
        loss: The problem's loss at the parameters that came with it.
        steps: How many the solver took.
        code: 1 if it converged, 2 if it ran out of steps, 3 if the loss was not finite, and 6 if it
            stopped moving where the projected gradient is not small.
    """

    loss: Array
    steps: Array
    code: Array

    @property
    def converged(self) -> Array:
        """Whether the code is 1."""
        return self.code == int(Code.CONVERGED)


class State(NamedTuple):
    iterate: Iterate
    steps: Array
    code: Array
    trail: Array | None = None
    """If it is kept, the error after step k is at k modulo its length."""
    frequencies: Array | None = None
    """In a bootstrap, how often this start's problem has each sample."""


def begin(
    objective: Objective, solver: Solver, params: Tree, frequencies: Array | None = None
) -> State:
    if frequencies is not None:
        objective = objective.resampled(frequencies)
    error = objective.error(params)
    xp = namespace(error)
    iterate = Iterate(params, error, xp.full_like(error, np.inf), solver.init(objective, params))
    steps = xp.zeros(error.shape, np.int32)
    return State(iterate, steps, _code(objective, solver, iterate, steps), None, frequencies)


def advance(objective: Objective, solver: Solver, state: State, count: int) -> State:
    """Take up to `count` steps. A step to a non-finite loss is undone, and ends the start."""
    xp, first = namespace(state.steps), state.steps
    if state.frequencies is not None:
        objective = objective.resampled(state.frequencies)

    def running(state: State) -> Array:
        return (state.code == int(Code.RUNNING)) & (state.steps - first < count)

    def step(state: State) -> State:
        """In a batch, a start that has ended stays as it is, but for its carry."""
        old, iterate = state.iterate, solver.step(objective, state.iterate)
        live = running(state) if xp is np else True
        params, error = select(live & xp.isfinite(iterate.error), iterate[:2], old[:2])
        steps = state.steps + live
        code = select(live, _code(objective, solver, iterate, steps), state.code)
        trail = state.trail
        if trail is not None and xp is np:
            trail.put(np.arange(0, trail.size, trail.shape[-1]) + steps % trail.shape[-1], error)
        elif trail is not None:
            trail = cast(Any, trail).at[steps % len(trail)].set(error)
        iterate = Iterate(params, error, iterate.gain, iterate.carry)
        return State(iterate, steps, code, trail, state.frequencies)

    state = until_done(running, step, state, holds=False)
    at_rest = state.code == int(Code.CONVERGED)
    if xp is np and not at_rest.any():
        return state
    params, error = state.iterate[:2]
    small = defaults.STALL_MARGIN * (solver.enough(error) + objective.rounding(error))
    small = xp.maximum(small, defaults.STATIONARY * abs(error))
    # Singular blocks, and losses that cancel, blur the gradient by up to this much.
    small += np.finfo(error.dtype).eps * objective.energy
    stalled = at_rest & (solver.shortfall(objective, params) > small)
    return state._replace(code=xp.where(stalled, int(Code.STALLED), state.code))


def advance_batch(objective: Objective, solver: Solver, states: State, count: int) -> State:
    """`advance` under `vmap`, after `begin` for new states, so that one program does it all."""

    def run(state: State) -> State:
        fresh = begin(objective, solver, state.iterate.params, state.frequencies)
        fresh = fresh._replace(steps=state.steps, trail=state.trail)
        return advance(objective, solver, select(state.code == int(Code.NEW), fresh, state), count)

    if len(states.code) == 1:
        return jax.tree.map(lambda x: x[None], run(jax.tree.map(lambda x: x[0], states)))
    return jax.vmap(run)(states)


def _code(objective: Objective, solver: Solver, iterate: Iterate, steps: Array) -> Array:
    xp, error = namespace(iterate.error), iterate.error
    small = solver.enough(error) + objective.rounding(error)
    code = xp.where(
        iterate.gain <= small,
        int(Code.CONVERGED),
        (steps >= solver.max_steps) * int(Code.MAX_STEPS),
    )
    sound = xp.isfinite(error) & ~xp.isnan(iterate.gain)
    return xp.where(sound, code, int(Code.NON_FINITE)).astype(np.int32)
