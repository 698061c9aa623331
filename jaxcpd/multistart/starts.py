"""Starting points, made on the host."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from jaxcpd.couplings.columns import count
from jaxcpd.linalg.arrays import Array, Tree, on_host, unit
from jaxcpd.linalg.cp import CP
from jaxcpd.linalg.trees import joined, rows_of, stacked
from jaxcpd.multistart.algebraic import AlgebraicStarts
from jaxcpd.multistart.matching import rearranged
from jaxcpd.objective.objective import Models, Objective


class StartingPoints(Protocol):
    @property
    def frequencies(self) -> np.ndarray | None:
        """If each start has a problem of its own, a row for each: how often it has each sample."""

    def __len__(self) -> int: ...

    def make(self, numbers: Sequence[int]) -> tuple[Tree, np.ndarray]:
        """Parameters stacked along a first axis, and which of them are only random numbers."""


@dataclasses.dataclass(frozen=True)
class Given:
    points: Sequence[Tree]
    frequencies: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.points)

    def make(self, numbers: Sequence[int]) -> tuple[Tree, np.ndarray]:
        return stacked([self.points[k] for k in numbers]), np.zeros(len(numbers), bool)


@dataclasses.dataclass(frozen=True)
class Seeded:
    """Start k is a function of k and the seed alone.

    A `given` start comes first. With `algebraic` ones, Gaussian starts alternate with those.
    """

    objective: Objective
    dtype: np.dtype
    seed: int
    count: int
    algebraic: AlgebraicStarts | None
    given: Tree = None
    frequencies: None = None

    def __len__(self) -> int:
        return self.count

    def make(self, numbers: Sequence[int]) -> tuple[Tree, np.ndarray]:
        own = np.array(numbers) - (self.given is not None)
        random = own >= 0
        if self.algebraic is not None:
            random &= (own % 2 == 1) & (not self.algebraic.needed)
        built = [self._built(k) for k in own[~random].tolist()]
        parts = [stacked(built)] if built else []
        parts += [self._drawn([self._rng(k) for k in own[random].tolist()])] if random.any() else []
        return rows_of(joined(parts), np.argsort(np.argsort(random, kind="stable"))), random

    def _built(self, number: int) -> Tree:
        if number < 0:
            return self.given
        assert self.algebraic is not None
        attempt = number if self.algebraic.needed else number // 2
        models = self.algebraic.models(self._rng(number), attempt)
        return on_host(self.objective.encode(rearranged(self.objective, models)))

    def _drawn(self, rngs: list[np.random.Generator]) -> Tree:
        """Gaussian starts, all at once if the objective takes batches."""

        def normal(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
            real = rng.standard_normal((shape[0], shape[1] * self.dtype.itemsize // 8))
            return real.view(self.dtype)

        def encoded(draw: Callable[[tuple[int, int]], Array]) -> Tree:
            return on_host(self.objective.encode(random_models(self.objective, draw)))

        if self.objective.closed_form:
            return encoded(lambda shape: np.stack([normal(rng, shape) for rng in rngs]))
        return stacked([encoded(functools.partial(normal, rng)) for rng in rngs])

    def _rng(self, number: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, number])


def random_models(objective: Objective, normal: Callable[[tuple[int, int]], Array]) -> Models:
    """Local models from one Gaussian draw for each mode, which its data sets have in common."""
    factors: dict[tuple[str, int], Array] = {}
    for mode in objective.modes:
        columns, terms = mode.columns(), [objective.term(name) for name in mode.layout.names]
        rows = {(t.name, k): t.form.shape[k] for t in terms for k in t.axes(mode.name)}
        draw = normal((max(rows.values()), count(columns)))
        signed = any(p.constraint.signed for p in mode.constraints.placed)
        if signed or mode.name in objective.evolving.values():
            draw = abs(draw)
        factors |= {
            slot: unit(draw[..., :n, np.array(columns[slot[0]])]) for slot, n in rows.items()
        }
    return {
        term.name: CP(
            np.full(rank, rank**-0.5, np.float32),
            [factors[term.name, axis] for axis in range(len(term.modes))],
        )
        for term in objective.terms
        for rank in [objective.rank(term)]
    }
