"""A change of basis that gives many covariance matrices one correlation matrix.

PARAFAC2's slices have X_k'X_k = C D_k B'B D_k C', so the inverse of C is such a change. It is
found by maximum likelihood, as if they were Wishart matrices. That weights the noise wrongly, but
unlike least squares it has hardly any local optima, and needs no Procrustes step.
"""

from typing import NamedTuple

import numpy as np

from jaxcpd import defaults
from jaxcpd.linalg.arrays import phase
from jaxcpd.linalg.solves import diagonal


class Common(NamedTuple):
    """W M_k W' = D_k R_k D_k, with `change` W, diagonal `deviations` and `correlations` R_k."""

    change: np.ndarray
    deviations: np.ndarray
    correlations: np.ndarray
    deviance: float

    @classmethod
    def at(cls, covariances: np.ndarray, change: np.ndarray, like: np.ndarray | None) -> "Common":
        """Deviations are positive, or have the signs that make each R_k most `like` a matrix."""
        changed = change @ covariances @ change.T.copy()
        deviations = np.sqrt(abs(diagonal(changed)))
        correlations = changed / (deviations[:, :, None] * deviations[:, None, :])
        volume = np.log(deviations).sum() / len(deviations) - np.linalg.slogdet(change)[1]
        if like is not None and np.isfinite(volume):
            signs = phase(np.linalg.eigh(correlations * like)[1][..., -1])
            deviations, correlations = (
                deviations * signs,
                correlations * signs[:, None] * signs[..., None],
            )
        deviance = np.linalg.slogdet(correlations.mean(axis=0))[1] + 2 * volume
        return cls(change, deviations, correlations, deviance)

    def scoring(self) -> tuple[np.ndarray, np.ndarray]:
        """Half the gradient and half the Fisher information in E, where W moves by E W."""
        (count, rank), mean = self.deviations.shape, self.correlations.mean(axis=0)
        inverse, identity = np.linalg.inv(mean), np.eye(rank)
        ratios, whitened = (
            self.deviations[:, None] / self.deviations[..., None],
            inverse @ self.correlations,
        )
        slopes = ratios * (whitened + (1 - diagonal(whitened))[..., None] * self.correlations)
        # Entry (r, s) of E moves row r of R_k by `moves[r, s] @ mean`, times a ratio of deviations.
        moves = identity - mean[..., None] * identity[:, None]
        flat, varying = moves.reshape(-1, rank), (ratios - ratios.mean(axis=0)).reshape(count, -1)
        information = inverse[:, None, :, None] * (flat @ mean @ flat.T).reshape((rank,) * 4)
        information += moves[..., None] * moves.transpose(2, 0, 1)[:, None]
        information = information.reshape(rank**2, -1) * (varying.T @ varying / count)
        return (slopes.mean(axis=0) - identity).ravel(), information


def common_correlation(covariances: np.ndarray, rotation: np.ndarray, signed: bool) -> Common:
    """By damped Fisher scoring, from a rotation of the basis in which their mean is white.

    The deviance is a mean over the matrices, and zero if they do have one correlation.
    """
    rank, (damping, gain, most) = len(rotation), defaults.CORRELATION_SCORING
    covariances = covariances + defaults.CORRELATION_FLOOR * covariances.mean(axis=0)
    root = np.linalg.cholesky(covariances.mean(axis=0))
    best = Common.at(covariances, rotation @ np.linalg.inv(root), None)
    best = Common.at(covariances, best.change, best.correlations[0]) if signed else best
    gradient, information = best.scoring()
    for _ in range(most):
        added = damping * information.diagonal() + defaults.TIE * (1 + information.max())
        step = np.linalg.solve(information + np.diag(added), -gradient)
        if -step @ gradient < gain:
            break
        change = best.change + step.reshape(rank, rank) @ best.change
        # Rows of unequal size would leave the information too ill-conditioned to damp.
        change /= np.linalg.norm(change @ root, axis=1, keepdims=True)
        trial = Common.at(covariances, change, best.correlations.mean(axis=0) if signed else None)
        if better := trial.deviance < best.deviance:
            best, (gradient, information) = trial, trial.scoring()
        damping *= 1 / 3 if better else 5  # Marquardt's rule.
    return best._replace(deviance=best.deviance - np.linalg.slogdet(covariances)[1].mean())
