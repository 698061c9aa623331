"""The few atoms whose combination explains a projected column."""

import math
from typing import NamedTuple

import numpy as np

from jaxcpd.linalg.arrays import squared
from jaxcpd.linalg.subspaces import orthonormal, outside


class Support(NamedTuple):
    """The chosen atoms, the unit-norm column's squared residual, and if it can be trusted."""

    atoms: list[int]
    misfit: float
    explains: bool


class Pursuit:
    """Greedy pursuit, then l1 pursuit if that leaves a residual; each finds what the other misses.

    `atoms` has a row for each atom as the sketch sees it. Atoms count as having unit norm.
    """

    def __init__(self, atoms: np.ndarray, most: int | None) -> None:
        self.atoms = atoms
        count, self.size = atoms.shape
        norms = np.sqrt(
            np.einsum("ij,ij->i", atoms, atoms.conj() if np.iscomplexobj(atoms) else atoms).real
        )
        self.scales = np.divide(1, norms, out=np.zeros(count), where=norms > 0)
        # Beyond half the size, a support explains a column whether or not it is the true one.
        self.most = min(most or self.size, max(self.size // 2, 1), count)

    def __call__(self, column: np.ndarray, variance: float) -> Support:
        """The support of a unit-norm column whose entries have errors of a given variance."""
        variance = max(variance, 1e-15 / self.size)
        greedy = self._greedy(column, variance)
        found = self._pruned(column, greedy, variance)
        if found.explains:
            return found
        other = self._pruned(column, self._least_l1(column, greedy), variance)
        return min(found, other, key=lambda support: (not support.explains, support.misfit))

    def columns(self, chosen: list[int] | np.ndarray) -> np.ndarray:
        return self.atoms[chosen].T * self.scales[chosen]

    def _significant(self, variance: float) -> float:
        """The gain that the luckiest of all idle atoms is unlikely to reach."""
        return variance * (2 * math.log(len(self.atoms)) + 8)

    def _correlations(self, residual: np.ndarray) -> np.ndarray:
        return np.abs(self.atoms @ residual.conj()) * self.scales

    def _greedy(self, column: np.ndarray, variance: float) -> list[int]:
        """Orthogonal matching pursuit, run past the limit so that early mistakes can be pruned."""
        chosen: list[int] = []
        residual = column
        while len(chosen) < min(2 * self.most + 2, self.size - 1, len(self.atoms)) or not chosen:
            if chosen and squared(residual).sum() < variance * (self.size - len(chosen)) / 2:
                break
            scores = self._correlations(residual)
            scores[chosen] = -1
            chosen.append(int(scores.argmax()))
            residual = outside(orthonormal(self.columns(chosen)), column)
        return chosen

    def _least_l1(self, column: np.ndarray, hints: list[int]) -> list[int]:
        """The largest entries of the basis pursuit solution, among the likeliest atoms if many."""
        from scipy.optimize import linprog

        likely = np.argsort(-self._correlations(column))[: max(1000, 300_000 // self.size)]
        likely = np.union1d(likely, hints)
        matrix, target = self.columns(likely), column
        if np.iscomplexobj(matrix) or np.iscomplexobj(column):
            matrix = np.block([[matrix.real, -matrix.imag], [matrix.imag, matrix.real]])
            target = np.concatenate([column.real, column.imag])
        costs = np.ones(2 * matrix.shape[1])
        solved = linprog(
            costs, A_eq=np.hstack([matrix, -matrix]), b_eq=target, options={"presolve": False}
        )
        if not solved.success:
            return hints
        sizes = np.linalg.norm(solved.x.reshape(-1, len(likely)), axis=0)
        return likely[np.argsort(-sizes)[: len(hints)]].tolist()

    def _pruned(self, column: np.ndarray, chosen: list[int], variance: float) -> Support:
        """Drop the least useful atom while there are too many, or noise would explain it."""
        chosen = list(chosen)
        while len(chosen) > 1:
            inverse = np.linalg.pinv(self.columns(chosen))
            losses = squared(inverse @ column) / np.maximum(squared(inverse).sum(axis=1), 1e-300)
            if len(chosen) <= self.most and losses.min() > self._significant(variance):
                break
            del chosen[losses.argmin()]
        misfit = float(squared(outside(orthonormal(self.columns(chosen)), column)).sum())
        allowed = 2 * variance * (self.size - len(chosen)) + 2 * self._significant(variance)
        return Support(
            sorted(chosen), misfit, misfit <= allowed and self._chance(chosen, misfit) < 0.01
        )

    def _chance(self, chosen: list[int], misfit: float) -> float:
        """How many supports of this size would fit a random column as well."""
        from scipy.special import betainc, comb

        parts = 1 if np.iscomplexobj(self.atoms) else 0.5
        one = betainc(parts * (self.size - len(chosen)), parts * len(chosen), min(misfit, 1))
        return float(one and one * comb(len(self.atoms), len(chosen)))
