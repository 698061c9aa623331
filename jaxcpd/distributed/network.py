"""ALS over a network whose nodes each hold one data set, as one device sees it."""

import functools
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxcpd.couplings.columns import count, spread, spread_gram
from jaxcpd.distributed.nodes import ALL, OWN
from jaxcpd.linalg.anderson import History
from jaxcpd.linalg.arrays import Array, Scalar, Tree
from jaxcpd.linalg.node import Node, static
from jaxcpd.linalg.products import Memo
from jaxcpd.linalg.solves import Quadratic
from jaxcpd.objective.mode import Mode
from jaxcpd.objective.objective import Objective, rounding
from jaxcpd.objective.term import Update
from jaxcpd.solvers.als import ALS, measured_modes
from jaxcpd.solvers.stationarity import shortfall
from jaxcpd.solvers.sweep import sweep

AXIS = "device"
"""The one axis of the mesh that steps run on."""


class Mixing(Node):
    """The rounds of consensus over devices that each hold the same number of nodes.

    `blocks[k]` has, for each device, the weights that its nodes have for those of the device to
    which `routes[k]` leads. Devices without neighbouring nodes send each other nothing.
    """

    blocks: list[Array]
    rounds: np.int32
    routes: tuple[tuple[tuple[int, int], ...], ...] = static()

    @classmethod
    def of(cls, weights: np.ndarray, rounds: int, devices: int) -> "Mixing":
        size, senders = len(weights) // devices, np.arange(devices)
        grid = weights.reshape(devices, size, devices, size)
        blocks, routes = [], []
        for shift in range(devices):
            receivers = (senders + shift) % devices
            block = grid[receivers, :, senders]
            if (used := block.any(axis=(1, 2))).any():
                blocks.append(block)
                routes.append(tuple(zip(senders[used].tolist(), receivers[used].tolist())))
        return cls(blocks, np.int32(min(rounds, 2**31 - 1)), tuple(routes))

    def __call__(self, values: Tree) -> Tree:
        """Mix arrays that have a row for each of this device's nodes."""

        def mixed(rows: Array) -> Array:
            own, *sent = (jnp.tensordot(block[0], rows, 1) for block in self.blocks)
            received = (jax.lax.ppermute(x, AXIS, to) for x, to in zip(sent, self.routes[1:]))
            return sum(received, own)

        return jax.lax.fori_loop(0, self.rounds, lambda _, x: jax.tree.map(mixed, x), values)


class Network(Node):
    """Stands in for an `Objective` inside `shard_map`. Only sums over nodes leave the device.

    Nodes of one kind are one objective with a leading axis, and so are their parameters, which
    include each node's copy of the `shared` factors. Devices have equally many nodes of a kind;
    those that only fill a place are not `live`.
    """

    kinds: list[Objective]
    live: list[Array]
    shared: list[Mode]
    mixing: Mixing | None
    energy: Scalar
    cancelling: Scalar
    confined: tuple[str, ...] = static()
    """The shared modes that are summed only within each of the `processes`."""
    processes: int = static()

    def error(self, params: Tree) -> Array:
        errors = map(jax.vmap(Objective.error), self.kinds, params)
        return jax.lax.psum(sum(_live(*pair).sum() for pair in zip(self.live, errors)), AXIS)

    def rounding(self, error: Array) -> Array:
        return rounding(error, self.energy, self.cancelling)

    def batch(self, params: Tree) -> tuple[int, ...]:
        return ()

    def shortfall(self, params: Tree) -> Scalar:
        """Shared modes descend for certain, so only a node's own modes can fall short."""
        total, names = 0.0, {mode.name for mode in self.shared}
        for live, kind, own in zip(self.live, self.kinds, params):
            known = names.union(measured_modes(kind))
            if len(known.intersection(kind.terms[0].modes)) < len(kind.modes):
                each = jax.vmap(functools.partial(shortfall, known=known))(kind, own)
                total += jax.lax.psum(_live(live, each).sum(), AXIS)
        return total

    def feasible(self, params: Tree) -> Tree:
        return list(map(jax.vmap(Objective.feasible), self.kinds, params))

    def sweep(self, params: Tree, update: Update) -> Tree:
        """Each node updates what is its own. Then all update each shared factor together."""
        names = {mode.name for mode in self.shared}
        alone = jax.vmap(lambda node, own: sweep(node, own, update, held=names))
        params = list(map(alone, self.kinds, params))
        for mode in self.shared:
            params = self._update_shared(mode, params, update)
        return params

    def _update_shared(self, mode: Mode, params: Tree, update: Update) -> Tree:
        def placed(node: Objective, own: Tree) -> Quadratic:
            """The node's Gram matrix and product, with each column in its latent place."""
            quadratic = node.terms[0].offer(node.local(own)[OWN], mode.name, update, Memo())
            columns = node.mode(mode.name).columns()
            place = columns[OWN], count(columns)
            return Quadratic(spread_gram(quadratic.gram, *place), spread(quadratic.target, *place))

        def solve(own: Tree, pooled: Quadratic) -> Tree:
            latent = mode.update(own["modes"][mode.name], {ALL: pooled})
            return own | {"modes": own["modes"] | {mode.name: latent}}

        offers = {
            k: _live(self.live[k], jax.vmap(placed)(kind, params[k]))
            for k, kind in enumerate(self.kinds)
            if mode.name in kind.terms[0].modes
        }
        if self.mixing is None or mode.name in self.confined:
            sums = jax.tree.map(lambda *parts: sum(x.sum(axis=0) for x in parts), *offers.values())
            devices = np.arange(jax.lax.axis_size(AXIS)).reshape(self.processes, -1).tolist()
            groups = devices if mode.name in self.confined else None
            pooled, axis = (
                dict.fromkeys(offers, jax.lax.psum(sums, AXIS, axis_index_groups=groups)),
                None,
            )
        else:
            pooled, axis = self._agreed(offers, self.mixing), 0
        return [
            jax.vmap(solve, (0, axis))(own, pooled[k]) if k in offers else own
            for k, own in enumerate(params)
        ]

    def _agreed(self, offers: dict[int, Quadratic], mixing: Mixing) -> dict[int, Quadratic]:
        """Each node's mean of the offers. A node without the mode offers zero, and relays."""
        sizes = [len(live) for live in self.live]

        def stacked(*parts: Array) -> Array:
            shape = max((part.shape[1:] for part in parts), key=len)
            full = dict(zip(offers, map(jax.vmap(lambda x: jnp.broadcast_to(x, shape)), parts)))
            none = (jnp.zeros((size, *shape), parts[0].dtype) for size in sizes)
            return jnp.concatenate([full.get(k, zeros) for k, zeros in enumerate(none)])

        grams, targets = mixing(jax.tree.map(stacked, *offers.values()))
        rows = {k: slice(sum(sizes[:k]), sum(sizes[: k + 1])) for k in offers}
        return {k: Quadratic(grams[own], targets[own]) for k, own in rows.items()}


class NetworkALS(ALS):
    """It steps a `Network`. Momentum alone speeds it up, since that needs no further sums."""

    depth: ClassVar[int] = 1

    def shortfall(self, objective: Any, params: Tree) -> Scalar:
        return objective.shortfall(params)

    def _swept(self, objective: Any, params: Tree, before: Array) -> tuple[Tree, Array]:
        params = objective.sweep(params, self.update)
        return params, objective.error(params)

    def _leap(self, past: History) -> Array:
        return past.momentum()


def _live(live: Array, tree: Tree) -> Tree:
    """Zero for the nodes that fill a place, whatever they have computed."""
    return jax.tree.map(lambda x: jax.vmap(jnp.where, (0, 0, None))(live, x, 0), tree)
