"""Starting points, made on the host."""

import jax
import numpy as np

from jaxcpd.algebra.arrays import Tree
from jaxcpd.model.draws import random_models
from jaxcpd.model.objective import Objective
from jaxcpd.solvers.relay import Relay
from jaxcpd.solvers.rematch import rematch


class Starts:
    """The parameters of start k, as a function of k and the seed alone.

    A `given` start comes first. If `informed`, the next is algebraic where shapes allow, and after
    it Gaussian starts alternate with others built from the data.
    """

    def __init__(
        self, objective: Objective, dtype: np.dtype, seed: int, informed: bool, given: Tree = None
    ) -> None:
        self.objective, self.dtype, self.seed, self.given = objective, dtype, seed, given
        self.relay = Relay(objective, dtype) if informed else None

    def __call__(self, number: int) -> Tree:
        if self.given is not None:
            if number == 0:
                return self.given
            number -= 1
        rng = np.random.default_rng([self.seed, number])
        if self.relay is not None and (number % 2 == 0 or self.relay.needed):
            models = self.relay.models(rng, number if self.relay.needed else number // 2)
            return on_host(self.objective.encode(rematch(self.objective, models)))

        def normal(shape: tuple[int, int]) -> np.ndarray:
            return rng.standard_normal((shape[0], shape[1] * self.dtype.itemsize // 8)).view(
                self.dtype
            )

        return on_host(self.objective.encode(random_models(self.objective, normal)))


def on_host(tree: Tree) -> Tree:
    return jax.tree.map(np.asarray, tree)
