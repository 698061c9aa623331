"""Scores for new samples, with all other factors held."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxcpd import defaults
from jaxcpd.couplings.columns import count, first_of_each, spread, spread_gram
from jaxcpd.forms.base import noise_edge
from jaxcpd.linalg.arrays import Scalar, add_up, hermitian, only, squared
from jaxcpd.linalg.cp import CP, absorb
from jaxcpd.linalg.gaussian import Gaussian, reliability
from jaxcpd.linalg.products import gram, mttkrp, row_grams
from jaxcpd.linalg.solves import Quadratic, diagonal, invert
from jaxcpd.results.losses import curvature
from jaxcpd.results.record import Record


class Evidence(NamedTuple):
    """What one data set says of each sample's scores, and the share of its entries that it has."""

    name: str
    axis: int
    quadratic: Quadratic
    shares: np.ndarray

    @classmethod
    def of(
        cls, result: Record, name: str, axis: int, values: np.ndarray, precision: Scalar
    ) -> "Evidence":
        """`precision` is the weight of the entries, or of each."""
        factors, mask = absorb(result[name], axis - 1), ~np.isnan(values)
        others, usable = tuple(k for k in range(values.ndim) if k != axis), 1
        for k in others:
            known = ~np.isnan(factors[k]).any(axis=1)
            mask = mask & np.expand_dims(known, [m for m in range(values.ndim) if m != k])
            usable *= int(known.sum())
        factors = [np.nan_to_num(factor) for factor in factors]
        target = mttkrp(precision * only(values, mask), [f.conj() for f in factors], axis)
        quadratic = Quadratic(row_grams(precision * mask, factors, axis), target)
        return cls(name, axis, quadratic, mask.sum(others) / max(usable, 1))


class Scores(NamedTuple):
    """A row for each sample, and the covariance of its error."""

    rows: np.ndarray
    covariances: np.ndarray

    def of_columns(self, columns: Sequence[int]) -> "Scores":
        own = np.array(columns)
        return Scores(self.rows[:, own], self.covariances[:, own[:, None], own])


def with_rows(model: CP, modes: Sequence[str], mode: str, rows: np.ndarray) -> CP:
    return CP(model.weights, [rows if m == mode else f for m, f in zip(modes, model.factors)])


def scores(result: Record, mode: str, evidence: Sequence[Evidence]) -> Scores:
    """By least squares, or under a prior if the fit was shrunk or a sample leaves them in doubt.

    Without a prior, a score that the data does not determine is NaN. So is a sample with no data.
    """
    columns, nonnegative = result.columns[mode], mode in result.nonnegative
    dispersion, shares = result.dispersion or 1.0, np.array([own.shares for own in evidence])
    of_given = np.mean([noise_variance(result, own.name) for own in evidence])
    plain = _solved(_pooled(result, mode, evidence), nonnegative, float(of_given))
    if result.dispersion is None:
        return plain
    latent = first_of_each({n: np.nan_to_num(result.factor(n, mode)) for n in columns}, columns)
    latent = latent[np.any([~np.isnan(result.factor(n, mode)).all(axis=1) for n in columns], 0)]
    adjusted = [_discounted(result, own) for own in evidence]
    if result.shrunk:
        mean, precision, adjusted = _as_learned(result, mode, adjusted, latent)
    else:
        mean, covariance = Gaussian.of(latent)
        precision = dispersion * invert(covariance)
    total = _pooled(result, mode, adjusted).plus(Quadratic(precision, mean @ precision))
    shrunk = _solved(total, nonnegative, dispersion, sure=True)
    left = diagonal(shrunk.covariances) / (dispersion * diagonal(invert(precision)))
    lacking = (shares < 1).any(axis=0) | (len(evidence) < len(columns))
    doubtful = (lacking & (left > defaults.DOUBT).any(axis=1)) | np.isnan(plain.rows).any(axis=1)
    chosen = (doubtful | result.shrunk) & shares.any(axis=0)
    return Scores(
        np.where(chosen[:, None], shrunk.rows, plain.rows),
        np.where(chosen[:, None, None], shrunk.covariances, plain.covariances),
    )


def noise_variance(result: Record, name: str) -> float:
    """That of one data set, in units of the loss."""
    sigma = result.sigma[name]
    return result.weight[name] * ((result.noise[name] or sigma) / sigma) ** 2


def complete_gram(result: Record, name: str, axis: int) -> np.ndarray:
    """The Gram matrix of a sample that has all of a data set's entries."""
    factors = [np.nan_to_num(factor) for factor in absorb(result[name], axis - 1)]
    return (
        gram(factors, axis)
        * curvature(result, name)
        * result.weight[name]
        / result.sigma[name] ** 2
    )


def _as_learned(
    result: Record, mode: str, evidence: Sequence[Evidence], latent: np.ndarray
) -> tuple[np.ndarray, np.ndarray, list[Evidence]]:
    """The fit's own prior, and the evidence with the uncertainty of the other factors."""
    assert result.priors is not None
    columns, lengths = result.columns[mode], np.sqrt(squared(latent).mean(axis=0))
    lengths = np.where(lengths > 0, lengths, len(latent) ** -0.5)
    mean, parts = np.zeros(len(lengths), latent.dtype), []
    for name, own in columns.items():
        for axis in (k for k, other in enumerate(result.modes[name]) if other == mode):
            mean[list(own)] = result.priors[name]["mean"][axis]
            parts.append(spread_gram(result.priors[name]["precision"][axis], own, len(mean)))
    pairs, adjusted = np.outer(lengths, lengths), []
    for one in evidence:
        own, (grams, target) = columns[one.name], one.quadratic
        seen = (
            ~np.isnan(f).any(axis=1) for k, f in enumerate(result[one.name][1]) if k != one.axis
        )
        entries = one.shares[:, None, None] * np.prod([rows.sum() for rows in seen], dtype=float)
        added = result.priors[one.name]["added"][one.axis] / pairs[np.ix_(own, own)]
        adjusted.append(one._replace(quadratic=Quadratic(grams + entries * added, target)))
    return mean * lengths, add_up(parts) / pairs, adjusted


def _discounted(result: Record, evidence: Evidence) -> Evidence:
    """Less what loadings that fit only noise would claim to tell.

    Priors have taken off what such loadings are expected to have, but not what chance adds.
    """
    name, axis, (grams, target), shares = evidence
    factors, whole = result[name].factors, complete_gram(result, name, axis)
    lengths = [len(whole), *(len(f) for k, f in enumerate(factors) if k != axis)]
    edge = defaults.CHANCE_LOADING + 2 * len(whole) if result.shrunk else noise_edge(lengths)
    scatter = gram([np.nan_to_num(factors[axis])]).conj()
    kept = reliability(whole, scatter, (result.dispersion or 1) * edge, result.shrunk)
    added = shares[:, None, None] * (kept @ whole - kept @ whole @ hermitian(kept))
    own = Quadratic(kept @ grams @ hermitian(kept) + added, target @ hermitian(kept))
    return evidence._replace(quadratic=own)


def _pooled(result: Record, mode: str, evidence: Sequence[Evidence]) -> Quadratic:
    columns = result.columns[mode]
    return Quadratic(
        add_up(spread_gram(e.quadratic.gram, columns[e.name], count(columns)) for e in evidence),
        add_up(spread(e.quadratic.target, columns[e.name], count(columns)) for e in evidence),
    )


def _solved(
    quadratic: Quadratic, nonnegative: bool, dispersion: float, sure: bool = False
) -> Scores:
    """With a prior, every score is `sure` to be determined."""
    sizes = np.sqrt(np.abs(diagonal(quadratic.gram)))
    sizes = np.where(sizes > 1e-100 * sizes.max(axis=1, keepdims=True), sizes, np.inf)
    pairs = sizes[:, :, None] * sizes[:, None, :]
    grams, targets = (
        (quadratic.gram + hermitian(quadratic.gram)) / (2 * pairs),
        quadratic.target / sizes,
    )
    inverse = np.linalg.pinv(grams, rcond=1e-12, hermitian=True)
    found = (targets[:, None] @ inverse)[:, 0]
    if nonnegative:
        from scipy.optimize import nnls

        for row in np.flatnonzero((found < 0).any(axis=1)):
            root = np.linalg.cholesky(grams[row] + 1e-12 * np.eye(len(grams[row]))).T
            found[row] = nnls(root, root @ found[row])[0]
    determined = sure | (diagonal(grams @ inverse) > 1 - 1e-3)
    return Scores(np.where(determined, found / sizes, np.nan), dispersion * inverse / pairs)
