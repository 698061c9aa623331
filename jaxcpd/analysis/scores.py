"""Scores for new samples, with all other factors held."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxcpd.couplings.columns import spread, spread_gram
from jaxcpd.linalg.arrays import Scalar, only
from jaxcpd.linalg.cp import CP, absorb
from jaxcpd.linalg.products import mttkrp, row_grams


class Evidence(NamedTuple):
    """New values of one data set, its model, the samples' axis, and the latent columns it sees."""

    values: np.ndarray
    model: CP
    axis: int
    columns: Sequence[int]
    precision: Scalar
    """The weight of its entries, or of each."""


def scores(evidence: Sequence[Evidence], size: int, nonnegative: bool) -> np.ndarray:
    """Weighted least squares over observed entries; NaN for a score that they do not determine."""
    grams: Scalar = 0.0
    targets: Scalar = 0.0
    for values, model, axis, columns, precision in evidence:
        factors, mask = absorb(model, axis - 1), ~np.isnan(values)
        for k in (k for k in range(values.ndim) if k != axis):
            known = ~np.isnan(factors[k]).any(axis=1)
            mask = mask & np.expand_dims(known, [m for m in range(values.ndim) if m != k])
        factors = [np.nan_to_num(factor) for factor in factors]
        grams += spread_gram(row_grams(precision * mask, factors, axis), columns, size)
        target = mttkrp(precision * only(values, mask), [f.conj() for f in factors], axis)
        targets += spread(target, columns, size)
    return _solved(np.asarray(grams), np.asarray(targets), nonnegative)


def _solved(grams: np.ndarray, targets: np.ndarray, nonnegative: bool) -> np.ndarray:
    sizes = np.sqrt(np.diagonal(grams, 0, 1, 2).real)
    sizes = np.where(sizes > 0, sizes, 1)
    grams, targets = grams / sizes[:, :, None] / sizes[:, None, :], targets / sizes
    inverse = np.linalg.pinv(grams, rcond=1e-12, hermitian=True)
    found = (targets[:, None] @ inverse)[:, 0]
    if nonnegative:
        from scipy.optimize import nnls

        for row in np.flatnonzero((found < 0).any(axis=1)):
            root = np.linalg.cholesky(grams[row] + 1e-12 * np.eye(len(grams[row]))).T
            found[row] = nnls(root, root @ found[row])[0]
    determined = np.diagonal(grams @ inverse, 0, 1, 2).real > 1 - 1e-3
    return np.where(determined, found / sizes, np.nan)
