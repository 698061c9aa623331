"""How alike two models are."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcpd.linalg.arrays import Array, double, hermitian, is_traced, precise, unit
from jaxcpd.linalg.cp import CP


@precise
def match_score(a: CP, b: CP) -> Any:
    """The factor match score of two models, from 0 to 1; blind to order, sign and scale.

    Two components score the product, over modes, of the absolute cosines between their columns.
    Components are paired to make the total greatest, and the mean over pairs is returned. If the
    ranks differ, the larger model's spare components are left out. A zero column scores 0, and a
    NaN entry counts as 0. It can be traced, and is differentiable for the best pairing.
    """
    first, second = _factors(a), _factors(b)
    shapes = [tuple(len(factor) for factor in factors) for factors in (first, second)]
    if shapes[0] != shapes[1]:
        raise ValueError(f"Cannot match a model of shape {shapes[0]} with one of {shapes[1]}.")
    if is_traced((first, second)):
        from optax.assignment import hungarian_algorithm  # Slow to import.

        pairs = jnp.asarray(math.prod(cosines(_tame(x), _tame(y)) for x, y in zip(first, second)))
        return jnp.minimum(pairs[hungarian_algorithm(-jax.lax.stop_gradient(pairs))].mean(), 1)
    return float(match_scores(first, [factor[None] for factor in second])[0])


def match_scores(factors: Sequence[Array], stacks: Sequence[Array]) -> np.ndarray:
    """The `match_score` of one model's factors with each of many, stacked along a first axis."""
    pairs = np.asarray(math.prod(cosines(_tame(x), _tame(y)) for x, y in zip(factors, stacks)))
    return np.minimum([scores[assign(-scores)].sum() / min(scores.shape) for scores in pairs], 1)


def cosines(a: Array, b: Array) -> np.ndarray:
    """The absolute cosine between each column of one matrix and each of another."""
    return abs(hermitian(unit(a)) @ unit(b))


def assign(costs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns of the cheapest one-to-one pairing, by the Hungarian method.

    SciPy has it too, in a module that takes ten times as long to import as a small fit takes.
    """
    count, width = costs.shape
    if count > width:
        columns, rows = assign(costs.T)
        return np.sort(rows), columns[np.argsort(rows)]
    cheapest = costs.argmin(axis=1)
    if len(set(cheapest.tolist())) == count:
        return np.arange(count), cheapest
    # A further column holds each new row, from which the shortest path to a free column is found.
    costs, owners = np.nan_to_num(costs), np.full(width + 1, -1)
    of_rows, of_columns = np.zeros(count), np.zeros(width + 1)
    for owners[width] in range(count):
        distances, before = np.full(width + 1, np.inf), np.zeros(width + 1, int)
        seen, column = np.zeros(width + 1, bool), width
        while (row := owners[column]) >= 0:
            seen[column] = True
            through = np.append(costs[row], 0) - of_rows[row] - of_columns
            nearer = ~seen & (through < distances)
            distances[nearer], before[nearer] = through[nearer], column
            column = int(np.where(seen, np.inf, distances).argmin())
            step = distances[column]
            of_rows[owners[seen]] += step
            of_columns[seen] -= step
            distances -= step
        while column != width:
            owners[column], column = owners[before[column]], before[column]
    return np.arange(count), np.argsort(owners[:width])[width - count :]


def _factors(model: CP) -> list[np.ndarray]:
    try:
        _, factors = model
        matrices = [factor if is_traced(factor) else np.asarray(factor) for factor in factors]
    except (TypeError, ValueError):
        matrices = []
    if not matrices or any(m.ndim != 2 or m.shape[1] != matrices[0].shape[1] for m in matrices):
        raise TypeError(
            "match_score takes two models, each a pair (weights, factors) such as result[name], "
            "whose factors are matrices with one column for each component."
        )
    return matrices


def _tame(factor: np.ndarray) -> np.ndarray:
    """Zero for entries that are not finite, and columns that can be squared."""
    xp = jnp if is_traced(factor) else np
    factor = xp.where(xp.isfinite(factor), factor, 0)
    factor = factor.astype(double(factor.dtype)) if xp is np else factor
    peaks = abs(factor).max(axis=-2, keepdims=True)
    return factor / xp.where(peaks > 0, peaks, 1)
