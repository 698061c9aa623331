"""The rounds of consensus between devices."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxcpd.linalg.arrays import Array, Tree
from jaxcpd.linalg.node import Node, static

AXIS = "device"
"""The one axis of the mesh that steps run on."""


class Mixing(Node):
    """The rounds of consensus over devices that each hold the same number of nodes.

    `blocks[k]` has, for each device, the weights that its nodes have for those of the device to
    which `routes[k]` leads. Devices without neighbouring nodes send each other nothing.
    """

    blocks: list[Array]
    rounds: Array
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
