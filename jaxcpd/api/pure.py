"""The pure layer's solvers."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from jaxcpd.linalg.arrays import Array, Tree, precise
from jaxcpd.linalg.devices import default_device, is_accelerator
from jaxcpd.linalg.programs import compiled
from jaxcpd.multistart.plan import choose
from jaxcpd.objective.objective import Objective
from jaxcpd.objective.term import Update
from jaxcpd.problem.problem import Problem
from jaxcpd.solvers.als import ALS
from jaxcpd.solvers.base import Solver
from jaxcpd.solvers.driver import Code, Status, advance, begin
from jaxcpd.solvers.implicit import tangents
from jaxcpd.solvers.splitting import split_modes
from jaxcpd.solvers.sweep import sweep

Solvers = tuple[Solver, ...]


@precise
def solve(problem: Problem, params: Tree, solver: Solver | None = None) -> tuple[Tree, Status]:
    """Run a solver from given parameters to its end. `jit`, `vmap`, `grad` and `jvp` all apply.

    The derivatives are those of the optimum in the problem's leaves, by the implicit function
    theorem. They do not depend on the start or the solver, and are NaN unless it converged.
    """
    if getattr(solver, "consensus", None) is not None:
        raise ValueError("Consensus keeps a copy of the parameters for each data set. Use fit.")
    objective = problem.pure(params)
    return compiled(_optimum, objective, choose(objective, solver), params)


@precise
def als_step(problem: Problem, params: Tree, update: Update = "exact") -> Tree:
    """One plain sweep of `ALS` over all modes. `jit` and `vmap` apply."""
    objective = problem.pure(params)
    choose(objective, ALS(update))
    _check_unsplit(objective, "One sweep cannot keep to them. Use solve.")
    return compiled(sweep, objective, params, update=update)


def _check_unsplit(objective: Objective, words: str) -> None:
    for mode in split_modes(objective):
        raise ValueError(f"The evolving mode {mode!r} has constraints, and so multipliers. {words}")


@jax.custom_jvp
def _optimum(objective: Objective, solvers: Solvers, params: Tree) -> tuple[Tree, Status]:
    """On a CPU, the members of a `vmap` run in turn, so that none waits for the slowest."""
    return (_run if is_accelerator(default_device()) else _in_turn)(objective, solvers, params)


@jax.custom_batching.custom_vmap
def _in_turn(*arguments: Tree) -> tuple[Tree, Status]:
    return _run(*arguments)


@_in_turn.def_vmap
def _each(size: int, batched: Tree, *arguments: Tree) -> tuple[Tree, Tree]:
    """A batch that is explicitly sharded is gathered for the loop, and then spread again."""
    leaves, structure = jax.tree.flatten(arguments)
    mapped = {k: leaves[k] for k, own in enumerate(jax.tree.leaves(batched)) if own}
    sharding = jax.typeof(next(iter(mapped.values()))).sharding

    def one(own: dict[int, Array]) -> tuple[Tree, Status]:
        return _in_turn(*structure.unflatten([own.get(k, x) for k, x in enumerate(leaves)]))

    if (axis := sharding.spec[0]) is None:
        found = jax.lax.map(one, mapped)
    else:
        found = jax.lax.map(one, jax.sharding.reshard(mapped, sharding.update(spec=jax.P())))
        found = jax.sharding.reshard(found, sharding.update(spec=jax.P(axis)))
    return found, jax.tree.map(lambda _: True, found)


def _run(objective: Objective, solvers: Solvers, params: Tree) -> tuple[Tree, Status]:
    """A later solver goes on only if the one before has run out of steps."""

    def stage(solver: Solver, params: Tree, taken: Array) -> tuple[Tree, Status]:
        state = advance(objective, solver, begin(objective, solver, params), solver.max_steps)
        loss = state.iterate.error + objective.offset
        return state.iterate.params, Status(loss, taken + state.steps, state.code)

    found = stage(solvers[0], params, jnp.zeros((), jnp.int32))
    for solver in solvers[1:]:
        onwards = functools.partial(stage, solver, found[0], found[1].steps)
        found = jax.lax.cond(found[1].code == int(Code.MAX_STEPS), onwards, lambda own=found: own)
    return found


@functools.partial(_optimum.defjvp, symbolic_zeros=True)
@precise
def _changes(arguments: tuple, changes: tuple) -> tuple[Tree, Tree]:
    objective, solvers, _ = arguments
    _check_unsplit(objective, "There is then no implicit derivative.")
    if getattr(solvers[0], "update", "exact") != "exact":
        raise ValueError(
            f"{solvers[0].describe()} stops near an optimum rather than at one, so it has no "
            "implicit derivative. Use ALS()."
        )
    params, status = found = _optimum(*arguments)
    (leaves, structure), moves = jax.tree.flatten(objective), jax.tree.leaves(changes[0])
    moves = {k: move for k, move in enumerate(moves) if not isinstance(move, SymbolicZero)}

    def along(function: Callable[[Objective], Tree]) -> Tree:
        def of_moving(moving: dict[int, Array]) -> Tree:
            return function(structure.unflatten([moving.get(k, x) for k, x in enumerate(leaves)]))

        return jax.jvp(of_moving, ({k: leaves[k] for k in moves},), (moves,))[1]

    still = jax.tree.map(lambda x: SymbolicZero(jax.typeof(x).to_tangent_aval()), found)
    if not moves:
        return found, still
    of_params, of_loss = tangents(objective, params, status.converged, along)
    return found, (of_params, still[1]._replace(loss=of_loss))
