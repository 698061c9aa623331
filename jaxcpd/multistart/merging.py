"""Starts that have come to one model, of which only the best need go on.

This is the clustering method of multi-start optimisation. Most starts reach one optimum, and spend
their last third of steps on the same few digits.
"""

from collections.abc import Sequence

import numpy as np

from jaxcpd import defaults
from jaxcpd.linalg.arrays import Tree
from jaxcpd.linalg.cp import CP, absorb
from jaxcpd.linalg.products import gram
from jaxcpd.linalg.trees import joined, rows_of
from jaxcpd.objective.objective import Objective


def can_merge(objective: Objective) -> bool:
    """Where data sets see different columns, equal models can be at different optima."""
    return objective.closed_form and all(
        len(set(mode.columns().values())) == 1 for mode in objective.modes
    )


class Clusters:
    """The optima that starts have converged to, and for each merged start the one it `follows`."""

    def __init__(self, objective: Objective) -> None:
        self.objective, self.follows = objective, dict[int, int]()
        self._optima: list[tuple[np.ndarray, np.ndarray, Tree]] = []

    def __bool__(self) -> bool:
        return bool(self._optima)

    def add(self, numbers: np.ndarray, losses: np.ndarray, params: Tree) -> None:
        """Starts that have converged."""
        self._optima = [_best([*self._optima, (numbers, losses, params)])]

    def merge(self, numbers: np.ndarray, losses: np.ndarray, params: Tree) -> list[int]:
        """Those of some running starts that have met a better one, or an optimum."""
        every, _, params = _best([*self._optima, (numbers, losses, params)])
        with np.errstate(all="ignore"):
            same = np.all(list(map(_same, self.objective.local(params).values())), axis=0)
        pairs = zip(every.tolist(), every[same.argmax(axis=1)].tolist(), same.diagonal())
        running = set(numbers.tolist())
        merged = {k: first for k, first, finite in pairs if finite and k != first and k in running}
        self.follows |= merged
        return list(merged)


def followed(follows: dict[int, int], number: int) -> int:
    """The start that went on in the place of a given one."""
    while number in follows:
        number = follows[number]
    return number


def _best(parts: Sequence[tuple[np.ndarray, np.ndarray, Tree]]) -> Tree:
    """Numbers, losses and parameters, from the least loss up."""
    every = joined(parts)
    return rows_of(every, every[1].argsort(kind="stable")[: defaults.COMPARED_STARTS])


def _same(models: CP) -> np.ndarray:
    """For each pair in a batch, whether every component of either is close to one of the other.

    Components that cancel are far larger than the data, whose norm of 1 is then the yardstick.
    """
    count, rank = models.weights.shape
    overlaps = gram([f.swapaxes(0, 1).reshape(-1, count * rank) for f in absorb(models)]).real
    sizes = overlaps.diagonal()
    close = sizes[:, None] + sizes - 2 * overlaps <= defaults.MERGED * np.minimum(sizes, 1)
    within = close.reshape(count, rank, count, rank).any(axis=1).all(axis=-1)
    return within & within.T
