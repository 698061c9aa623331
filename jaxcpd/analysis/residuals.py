"""What a model leaves of its data, from one pass over the blocks."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxcpd import defaults
from jaxcpd.data.blocks import reduce_blocks
from jaxcpd.data.dataset import Data
from jaxcpd.data.entries import Entries
from jaxcpd.data.levels import Levels
from jaxcpd.data.losses import Loss
from jaxcpd.data.stored import Index, Values
from jaxcpd.data.working import working
from jaxcpd.forms.entrywise import Entrywise
from jaxcpd.linalg.arrays import Array, namespace, only, squared
from jaxcpd.linalg.cp import CP, absorb, expand, normalise
from jaxcpd.linalg.products import gram, mttkrp, project


class Profile(NamedTuple):
    """For each index of an axis, the summed squared residual and the number of observations."""

    squares: np.ndarray
    counts: np.ndarray


def profile(values: Values, model: CP, axis: int, levels: Levels | None = None) -> Profile:
    """With `levels`, the residuals are those that an entry of the typical sigma would have."""
    if isinstance(values, Entries) and levels is None:
        return _sparse_profile(values, model, axis)
    others = tuple(k for k in range(len(model.factors)) if k != axis)

    def kernel(block: Array, index: Index) -> list[Array]:
        errors, xp = squared(_residual(block, index, absorb(model))), namespace(block)
        errors = errors if levels is None else errors * levels.weights(~xp.isnan(block), index)
        return [
            xp.nansum(errors, others, keepdims=True),
            (~xp.isnan(errors)).sum(others, keepdims=True),
        ]

    return Profile(*(total.ravel() for total in reduce_blocks(values, kernel, [[axis], [axis]])))


def entrywise(name: str, data: Data, sigma: float) -> tuple[Values, Entrywise]:
    """A data set's working values, and its loss for models in the data's units."""
    levels = Levels.of(name, data.values, data.sigma)
    values = (
        np.asarray(data.values) if data.loss and isinstance(data.values, Entries) else data.values
    )
    values, loss = working(name, values, data.loss, levels is not None)
    return values, Entrywise(1.0, loss, levels, levels.typical if levels else sigma, np.ones(()))


def standardised(name: str, data: Data, sigma: float, model: CP, axis: int) -> Profile:
    """Over sigma^2. It is of the deviance if the loss is one, and nowhere below zero."""
    values, under = entrywise(name, data, sigma)
    if under.loss is not None and under.loss.deviance:
        weights, factors = model
        known = absorb(CP(weights, list(map(np.nan_to_num, factors))))
        squares, counts = under.deviances(values, known, axis)
        if (squares / under.sigma**2 > -(defaults.EXACT_FIT**0.25)).all():
            blind = np.isnan(factors[axis]).any(axis=1)
            return Profile(abs(squares) / under.sigma**2, np.where(blind, 0, counts))
    squares, counts = profile(values, model, axis, under.levels)
    return Profile(squares / under.sigma**2, counts)


def _sparse_profile(entries: Entries, model: CP, axis: int) -> Profile:
    rows, length, modelled = entries.indices[axis], entries.shape[axis], _at(entries, model)
    errors = squared(entries.values - modelled)
    squares = np.bincount(rows, np.nan_to_num(errors), length)
    gaps = np.bincount(rows, np.isnan(errors), length)
    if entries.missing:
        return Profile(squares, np.bincount(rows, minlength=length) - gaps)
    factors = absorb(model, axis)
    whole = ((factors[axis] @ gram(factors, axis)) * factors[axis].conj()).real.sum(axis=1)
    unlisted = np.maximum(whole - np.bincount(rows, squared(modelled), length), 0)
    return Profile(squares + unlisted, float(math.prod(entries.shape) // length) - gaps)


def _at(entries: Entries, model: CP) -> np.ndarray:
    return (
        np.prod([f[rows] for f, rows in zip(model.factors, entries.indices)], axis=0)
        @ model.weights
    )


def core_consistency(
    values: Values,
    model: CP,
    limit: float = np.inf,
    loss: Loss | None = None,
    inverses: list[np.ndarray] | None = None,
) -> float:
    """100 x (1 - |core - identity|^2 / rank), for the least-squares Tucker core of the factors.

    That is the diagnostic of Bro and Kiers (2003). As in their N-way Toolbox, the weights are
    spread evenly over the factors. Missing entries take the model's values.
    Residuals count up to a size of `limit`. The values are the working ones of any `loss`. Given
    `inverses` take the place of the factors' own.
    """
    weights, units = normalise(CP(model.weights, list(map(np.nan_to_num, model.factors))))
    sizes = np.abs(weights) ** (1 / len(units))
    inverses = inverses or [np.linalg.pinv(factor * sizes).conj().T for factor in units]

    def kernel(block: Array, index: Index) -> list[Array]:
        xp = namespace(block)
        residual = xp.nan_to_num(_residual(block, index, absorb(model), loss))
        residual = residual / xp.maximum(xp.abs(residual) / limit, 1)
        return [project(residual, [inverse[rows] for inverse, rows in zip(inverses, index)])]

    if isinstance(values, Entries) and limit == np.inf:
        # Unlisted zeros leave the whole model in the residual; gaps leave only its listed part.
        modelled, adjoints = _at(values, model), [inverse.conj() for inverse in inverses]
        known = (
            np.where(np.isnan(values.values), modelled, values.values) - values.missing * modelled
        )
        excess = dataclasses.replace(values, values=np.nan_to_num(known)).project(adjoints)
        if not values.missing:
            excess = excess - expand([a.T @ f for a, f in zip(adjoints, absorb(model))])
    else:
        excess = reduce_blocks(values, kernel, [()])[0]
    return float(100 * (1 - squared(excess).sum() / len(sizes)))


def shares(values: Values, model: CP) -> tuple[np.ndarray, np.ndarray]:
    """Each component's inner products with the data and with the model, where there is data."""
    factors = absorb(CP(model.weights, list(map(np.nan_to_num, model.factors))))
    if isinstance(values, Entries):
        seen = ~np.isnan(values.values)
        parts = np.prod([f[rows] for f, rows in zip(factors, values.indices)], axis=0).conj()
        overlaps = parts.T @ (parts.conj() * (seen if values.missing else ~seen)[:, None])
        overlaps = overlaps if values.missing else gram(factors).conj() - overlaps
        return (np.nan_to_num(values.values) @ parts).real, overlaps.sum(axis=1).real

    def kernel(block: Array, index: Index) -> list[Array]:
        xp = namespace(block)
        own, seen = [xp.asarray(f[rows]) for f, rows in zip(factors, index)], ~xp.isnan(block)
        adjoints = [factor.conj() for factor in own]
        pulls = (mttkrp(only(tensor, seen), adjoints, 0) for tensor in (block, expand(own)))
        return [(adjoints[0] * pull).sum(axis=0).real for pull in pulls]

    with_data, with_model = reduce_blocks(values, kernel, [(), ()])
    return with_data, with_model


def leverage(factor: np.ndarray) -> np.ndarray:
    """The diagonal of the projection onto a factor's columns."""
    known = np.nan_to_num(factor)
    found = (known * np.linalg.pinv(known).T).sum(axis=1).real
    return np.where(np.isnan(factor).all(axis=1), np.nan, found)


def _residual(
    block: Array, index: Index, factors: Sequence[np.ndarray], loss: Loss | None = None
) -> Array:
    xp = namespace(block)
    modelled = expand([xp.asarray(factor[rows]) for factor, rows in zip(factors, index)])
    if loss is None:
        return block - modelled
    return block - loss.part(index).working(loss.part(index).mean(modelled))
