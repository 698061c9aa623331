"""A Gaussian distribution of rows, and what noisy loadings can tell of a row."""

from typing import NamedTuple

import numpy as np

from jaxcpd import defaults
from jaxcpd.linalg.arrays import Scalar, hermitian, squared


class Gaussian(NamedTuple):
    mean: np.ndarray
    covariance: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, errors: Scalar = 0.0) -> "Gaussian":
        """From estimates of some rows, and the mean covariance of their `errors`.

        A few rows tell only their mean squares.
        """
        count, width = rows.shape
        enough = count >= defaults.ROWS_FOR_A_MEAN
        mean = rows.mean(axis=0) * enough
        covariance = hermitian(rows - mean) @ (rows - mean) / count + errors
        finest = defaults.LEAST_VARIANCE * squared(rows).mean(axis=0) + 1 / defaults.RANGE
        own = cls(mean, covariance + np.diag(finest))
        return own if enough and count > 2 * width else own.damped(count * enough)

    def damped(self, count: int) -> "Gaussian":
        """With the correlations of `count` rows and, for each column, one more that has none."""
        trust, variances = count / (count + len(self.mean)), np.diag(np.diag(self.covariance))
        return Gaussian(self.mean, trust * self.covariance + (1 - trust) * variances)


def reliability(
    gram: np.ndarray, scatter: np.ndarray, noise: float, shrunk: bool = False
) -> np.ndarray:
    """The matrix that takes loadings to their expected true values, by James and Stein's rule.

    The loadings have a `gram` matrix, and were regressed on scores with a `scatter` matrix. Noise
    alone would have given any direction of the scores a squared norm of up to `noise`. Those that
    are `shrunk` already are kept whole, or not at all.
    """
    values, vectors = np.linalg.eigh(scatter)
    root = vectors * np.sqrt(np.maximum(values, 1e-12 * values[-1]) + 1e-300)
    strengths, turn = np.linalg.eigh(hermitian(root) @ gram @ root)
    kept, basis = 1 - noise / np.maximum(strengths, noise), root @ turn
    kept = kept > 0 if shrunk else kept
    return np.linalg.solve(hermitian(basis), kept[:, None] * hermitian(basis))
