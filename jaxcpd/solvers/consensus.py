"""Averaging between neighbours, in place of a sum over all data sets (Cohen et al. 2016, IV)."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxcpd import defaults
from jaxcpd.data.checks import known, listed, whole


@dataclasses.dataclass(frozen=True)
class Consensus:
    """Let each data set keep its own copy of a shared factor, and talk only to its neighbours.

    In a round, each replaces its terms of the update by a weighted mean of its own and its
    neighbours'. A neighbour's weight is 1 / (1 + the greater of their numbers of neighbours), so
    all tend to the mean over all data sets, and the update to the centralised one.

    Args:
        graph: "ring", which joins the data sets in their order, or pairs of neighbours' names.
        rounds: The rounds in each update. By default, enough to shrink any disagreement by 1e-9.
    """

    graph: Any = "ring"
    rounds: int | None = None

    def __post_init__(self) -> None:
        if self.rounds is not None:
            whole(self.rounds, "rounds", least=0)
        if isinstance(self.graph, str) and self.graph == "ring":
            return
        pairs = list(self.graph) if np.iterable(self.graph) else [self.graph]
        if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
            raise TypeError(
                "graph must be 'ring' or pairs of names, such as [('a', 'b'), ('b', 'c')], not "
                f"{self.graph!r}."
            )
        object.__setattr__(self, "graph", tuple(map(tuple, pairs)))

    def weights(self, names: Sequence[str]) -> np.ndarray:
        """The matrix of one round."""
        from scipy.sparse.csgraph import connected_components  # Slow to import.

        pairs = zip(names, [*names[1:], names[0]]) if self.graph == "ring" else self.graph
        places, joined = {n: k for k, n in enumerate(names)}, np.zeros((len(names),) * 2, bool)
        for a, b in pairs:
            known([a, b], places, "The graph", "data set")
            joined[places[a], places[b]] = joined[places[b], places[a]] = a != b
        parts = connected_components(joined)[1]
        if apart := [name for name, part in zip(names, parts) if part != parts[0]]:
            raise ValueError(
                f"The graph is not connected: no path leads from {names[0]!r} to {listed(apart)}, "
                "so they could never agree. Add a pair that joins them."
            )
        degrees = joined.sum(axis=0)
        weights = joined / (1 + np.maximum.outer(degrees, degrees))
        return weights + np.diag(1 - weights.sum(axis=1))

    def rounds_for(self, weights: np.ndarray) -> int:
        if self.rounds is not None:
            return self.rounds
        rate = np.abs(np.linalg.eigvalsh(weights - 1 / len(weights))).max()
        rounds = math.ceil(
            math.log(defaults.CONSENSUS_TOL) / math.log(max(rate, defaults.CONSENSUS_TOL))
        )
        if rounds > defaults.CONSENSUS_ROUNDS:
            raise ValueError(
                f"On this graph, agreement takes {rounds:,} rounds for each update. Join some "
                "distant data sets, or give rounds."
            )
        return rounds
