"""Starting points for PARAFAC2, from a square core for each slice."""

import dataclasses
import functools

import numpy as np

from jaxcpd import defaults
from jaxcpd.forms.slice_cores import SliceCores
from jaxcpd.linalg.arrays import pad, squared
from jaxcpd.linalg.common_correlation import common_correlation
from jaxcpd.linalg.gevd import factors_given
from jaxcpd.linalg.procrustes import polar
from jaxcpd.linalg.products import as_slices, as_stack, gram


@dataclasses.dataclass(frozen=True)
class SquareCores:
    """Slice k is about left[k] @ cores[k] @ right.T. Starts are the three factors of those cores.

    Their scores are positive if they can be, as other signs give each slice its own local optima.
    """

    left: np.ndarray
    cores: np.ndarray
    right: np.ndarray
    seen: np.ndarray

    @classmethod
    def of(cls, found: SliceCores, rank: int) -> "SquareCores":
        right, seen = found.right[:, :rank], found.bases.any(axis=(1, 2))
        left, cores = np.linalg.qr(found.cores @ pad(right, (len(right), rank)))
        return cls(found.bases @ left, cores[..., : right.shape[1]], right, seen)

    def start(self, rng: np.random.Generator, attempt: int) -> list[np.ndarray]:
        """From all slices' common correlation; then in turn from a resample's, and random."""
        (count, rank, size), rows = self.cores.shape, np.flatnonzero(self.seen)
        if self.first is None or (attempt and attempt % 2 == 0):
            return self._factors(np.ones((count, rank)), np.eye(rank), _rotation(rng, rank)[:size])
        if not attempt:
            return self.first
        return self._correlated(rng.choice(rows, len(rows)), rng)

    @functools.cached_property
    def first(self) -> list[np.ndarray] | None:
        """`None` if the rows have fewer directions than the rank, or that is very high."""
        _, rank, size = self.cores.shape
        if size < rank or rank > defaults.CORRELATED_RANK:
            return None
        values = np.linalg.svdvals(as_stack(self.cores))
        full = values[-1] > defaults.NOISE_FLOOR * values[0]
        return (
            self._correlated(np.flatnonzero(self.seen), np.random.default_rng(0)) if full else None
        )

    def error(self, factors: list[np.ndarray]) -> float:
        scores, stack, loadings = factors
        slices = as_slices(stack, len(scores)) * scores[:, None] * self.seen.sum() ** 0.5
        return float(squared(slices @ loadings.T - self.cores).sum())

    def lifted(self, factors: list[np.ndarray], shape: tuple[int, ...]) -> list[np.ndarray]:
        """With a factor for each of the other modes, which have this shape."""
        scores, stack, loadings = factors
        rank, others = scores.shape[1], [self.right @ loadings]
        if len(shape) > 1:
            others = factors_given(others[0].T.reshape(rank, *shape), 0, np.eye(rank))[1:]
        return [scores, as_stack(self.left @ as_slices(stack, len(scores))), *others]

    def _correlated(self, rows: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        """Scores take either sign only if that explains most of a clear misfit."""
        covariances = gram([self.cores[rows]]) + defaults.TIE * gram([as_stack(self.cores)])

        def attempt(signed: bool) -> tuple[list[np.ndarray], float]:
            with np.errstate(all="ignore"):  # A step that overflows is refused.
                found = common_correlation(covariances, _rotation(rng, self.cores.shape[1]), signed)
            scores = np.linalg.norm(self.cores @ found.change.T, axis=1)
            scores[rows] *= np.sign(found.deviations)
            square = np.linalg.cholesky(found.correlations.mean(axis=0)).T
            return self._factors(scores, square, np.linalg.inv(found.change)), found.deviance

        (positive, deviance), (clear, share, count) = attempt(False), defaults.SIGNED_SCORES
        if deviance < clear:
            return positive
        signed = min((attempt(True)[0] for _ in range(count)), key=self.error)
        return signed if self.error(signed) < share * self.error(positive) else positive

    def _factors(
        self, scores: np.ndarray, square: np.ndarray, loadings: np.ndarray
    ) -> list[np.ndarray]:
        bases = (
            polar((self.cores @ loadings * scores[:, None]) @ square.T) * self.seen[:, None, None]
        )
        return [scores, as_stack(bases @ square) / self.seen.sum() ** 0.5, loadings]


def _rotation(rng: np.random.Generator, rank: int) -> np.ndarray:
    return np.linalg.qr(rng.standard_normal((rank, rank)))[0]
