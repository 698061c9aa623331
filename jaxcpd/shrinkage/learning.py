"""The variational updates of the factors' uncertainty, and the EM updates of their priors."""

import math
from collections.abc import Mapping

import numpy as np

from jaxcpd import defaults
from jaxcpd.compression.joint import Slot
from jaxcpd.couplings.columns import spread_gram
from jaxcpd.linalg.arrays import add_up, hermitian
from jaxcpd.linalg.cp import CP, absorb
from jaxcpd.linalg.gaussian import Gaussian
from jaxcpd.linalg.node import changed
from jaxcpd.linalg.products import Memo, gram
from jaxcpd.linalg.solves import as_diagonal, diagonal, invert
from jaxcpd.multistart.executor import Executor
from jaxcpd.objective.objective import Models, Objective
from jaxcpd.objective.prior import Learned, Prior
from jaxcpd.objective.term import Term
from jaxcpd.shrinkage.rows import Rows, at_full_size, every_rows, lengths


def with_ridges(whole: Objective, models: Models, dispersion: float) -> Objective:
    """About what priors would do if each component had an equal part of the data.

    A ridge is indifferent to the components' order and signs, so it suits any start. The `models`
    tell only how sharply each loss curves.
    """
    counts = dict.fromkeys(models, 0.0)
    for rows in every_rows(whole):
        for name in rows.names:
            counts[name] += len(rows.seen) / len(rows.names)
    terms = []
    for term in whole.terms:
        curvature, rank = _curvature(term, models[term.name]), whole.rank(term)
        share = dispersion * rank * counts[term.name] / (term.precision * curvature)
        ridge = np.clip(share, *defaults.FIRST_RIDGE) * term.weight * curvature
        ridge *= term.form.entries / math.prod(term.form.shape)
        terms.append(changed(term, ridge=ridge + (term.ridge or 0)))
    return changed(at_full_size(whole), terms=tuple(terms))


def first_priors(whole: Objective, models: Models, dispersion: float) -> dict[str, Learned]:
    """Centred on zero, and as wide as the columns of some models."""
    priors = {}
    for name, own in lengths(every_rows(whole), models).items():
        zeros = np.zeros(own.shape, models[name].factors[0].dtype)
        precision = as_diagonal(
            zeros + dispersion / np.where(own > defaults.RANGE**-0.5, own, 1) ** 2
        )
        curvature = _curvature(whole.term(name), models[name])
        priors[name] = Learned(zeros, precision, 0 * precision, curvature)
    return priors


def learn(
    objective: Objective, every: list[Rows], models: Models, dispersion: float, executor: Executor
) -> Objective:
    """Update one latent matrix after another."""
    terms = {term.name: term for term in objective.terms}
    for rows in every:
        # A discounted data set's own rows are as well determined as its noise allows.
        own = dispersion * max(terms[name].discount for name in rows.names)
        for (name, axis), parts in _of_rows(terms, rows, models, own, executor).items():
            prior = prior_of(terms[name])
            mean, precision, uncertainty = map(np.array, prior.learned[:3])
            mean[axis], precision[axis], uncertainty[axis] = parts
            learned = Learned(mean, precision, uncertainty, prior.learned.curvature)
            terms[name] = changed(terms[name], prior=changed(prior, learned=learned))
    return changed(objective, terms=tuple(terms.values()))


def _of_rows(
    terms: Mapping[str, Term], rows: Rows, models: Models, dispersion: float, executor: Executor
) -> dict[Slot, tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For each axis: its mean, precision and uncertainty."""
    grams, shares, before = {}, {}, {}
    for name, axis in rows.columns:
        prior = prior_of(terms[name])
        shares[name, axis], before[name, axis] = (
            prior.roots[axis] ** 2,
            prior.learned.precision[axis],
        )
        of_all = add_up(prior.on_rows(models[name], axis, terms[name].precision, Memo()))
        of_rows = shares[name, axis][..., None] * of_all
        grams[name, axis] = of_rows if len(of_rows) > 1 else of_rows[0]
    scores, free = rows.scores(models), _uncertain(rows)
    covariances = invert(
        (rows.pooled(grams, executor) + rows.joined(before)) * np.outer(free, free)
    )
    covariances = dispersion * np.where(np.outer(free, free), covariances, 0)
    errors = covariances.mean(axis=0)
    mean, covariance = Gaussian.of(scores, errors).damped(len(scores))
    precisions = _precisions(rows, covariance)
    scatter = hermitian(scores - mean) @ (scores - mean) / len(scores) + errors
    gains = _likeliest_gains(rows.joined(precisions), scatter)
    found = {}
    for slot, own in rows.columns.items():
        share = shares[slot][rows.seen, :, None] if len(shares[slot]) > 1 else 1 / len(covariances)
        uncertainty = (share * covariances).sum(axis=0)[np.ix_(own, own)].conj()
        precision = dispersion * precisions[slot] * np.outer(gains, gains)[np.ix_(own, own)]
        found[slot] = mean[list(own)], precision, uncertainty
    return found


def _likeliest_gains(precision: np.ndarray, scatter: np.ndarray) -> np.ndarray:
    """Scales for a precision with damped correlations, at which no column gains by stretching."""
    products, gains = (precision * scatter.conj()).real, np.ones(len(scatter))
    products += np.diag(np.maximum(defaults.LEAST_SCATTER - np.diag(products), 0))
    for _ in range(defaults.GAIN_STEPS):
        curvature = products + np.diag(gains**-2.0)
        gains = np.maximum(
            gains + np.linalg.solve(curvature, 1 / gains - products @ gains), gains / 2
        )
    return gains


def _precisions(rows: Rows, covariance: np.ndarray) -> dict[Slot, np.ndarray]:
    """By the chain rule, each data set has the prior of its new columns given its others."""
    found, taken = {}, set[int]()
    kinds = [frozenset(own) for own in rows.columns.values()]
    befores: dict[frozenset, set[int]] = {}
    for (slot, own), kind in zip(rows.columns.items(), kinds):
        before = befores.setdefault(kind, taken & kind)
        given = [place for place, k in enumerate(own) if k in before]
        part = covariance[np.ix_(own, own)]
        precision = invert(part)
        if given:
            precision = precision - spread_gram(invert(part[np.ix_(given, given)]), given, len(own))
        found[slot] = (precision + hermitian(precision)) / (2 * kinds.count(kind))
        taken = taken | kind
    return found


def _uncertain(rows: Rows) -> np.ndarray:
    """The columns that no constraint fixes."""
    free = np.ones(rows.width, bool)
    for (name, _), own in rows.columns.items():
        if (known := rows.mode.expected(name)) is not None:
            free[list(own)] &= np.isnan(known).any(axis=0)
    return free


def _curvature(term: Term, model: CP) -> float:
    if term.form.is_quadratic:
        return 1.0
    factors, shape = absorb(model, -1), term.form.shape
    weighted = diagonal(term.form.at_noise(term.sigma).information(factors)[0]).sum()
    return float(
        weighted
        / diagonal(gram(factors, 0)).sum()
        * np.prod(shape[1:], dtype=float)
        / term.form.entries
    )


def prior_of(term: Term) -> Prior:
    assert term.prior is not None
    return term.prior
