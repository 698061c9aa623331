"""The signs of PARAFAC2's slices.

A slice's scores and profiles can all change sign together, and its fit and cross product stay.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxcpd import defaults
from jaxcpd.linalg.arrays import column_norms, phase, squared, unit
from jaxcpd.linalg.cp import CP
from jaxcpd.linalg.products import as_slices, as_stack
from jaxcpd.linalg.subspaces import leading, orthonormal
from jaxcpd.objective.objective import Objective
from jaxcpd.objective.term import Term


class Signs(NamedTuple):
    """Of a model at full size.

    Attributes:
        whole: For each slice, the sign that makes its profiles lean as the others' do if they are
            peaks, and else that makes its scores most like theirs.
        one_signed: The components whose part of every slice has one sign, as in non-negative data.
        inverted: By slice, those of them that even then are clear peaks, and upside down.
    """

    whole: np.ndarray
    one_signed: np.ndarray
    inverted: np.ndarray

    @classmethod
    def of(cls, model: CP, axes: tuple[int, int]) -> "Signs":
        (scores, stack), (least, share) = (model.factors[k] for k in axes), defaults.ONE_SIGNED
        weights = model.weights * math.prod(map(column_norms, model.factors))
        scores, slices = unit(scores), as_slices(stack, len(scores))
        cubes, ones = slices * slices * slices, np.ones(slices.shape[1])
        leanings = ones @ cubes / np.maximum(ones @ abs(cubes), np.finfo(float).tiny)
        one_signed = abs((scores * abs(scores) * leanings).sum(axis=0)) > least
        peaks = ((scores**2 * abs(leanings)).sum(axis=0) > least).all()
        evidence = abs(scores) * phase(leanings) if peaks else scores
        usual = leading([unit((evidence * weights).T)], 1)[0][:, 0] * phase(weights)
        whole = phase(evidence @ (usual * abs(weights)))[:, None]
        contrary = evidence * whole * phase(usual) < -share / len(scores) ** 0.5
        return cls(whole, one_signed, contrary & one_signed & (abs(leanings) > least))


def with_free_signs(objective: Objective) -> Iterator[tuple[Term, tuple[int, int]]]:
    """The terms in which nothing else sees the sign of a slice, with their `evolving` axes."""
    for term in () if objective.penalties else objective.terms:
        if axes := term.form.evolving:
            scores, profiles = (objective.mode(term.modes[axis]) for axis in axes)
            alone = scores.is_one_matrix and len(scores.layout.members) == 1
            if alone and not scores.constraints and not profiles.keeps_sign(term.name):
                yield term, axes


def upright_slices(model: CP, axes: tuple[int, int]) -> CP:
    """The same slices. A peak that is upside down turns by itself, and so do its cross products."""
    whole, _, inverted = Signs.of(model, axes)
    return CP(model.weights, turned(model.factors, axes, whole * np.where(inverted, -1, 1)))


def turned(
    factors: Sequence[np.ndarray], axes: tuple[int, int], signs: np.ndarray
) -> list[np.ndarray]:
    """With other signs for each slice's scores and profiles."""
    factors = list(factors)
    factors[axes[0]] = factors[axes[0]] * signs
    factors[axes[1]] = as_stack(as_slices(factors[axes[1]], len(signs)) * signs[:, None])
    return factors


def agreeing(scores: np.ndarray, others: np.ndarray) -> np.ndarray:
    """A sign for each slice: 1, unless others bring its scores plainly into line with some others.

    Signs s give an overlap of |sum of s_k u_k q_k'|^2, which a singular vector nearly maximises.
    """
    first, second = (orthonormal(own[:, own.any(axis=0)]) for own in (scores, others))
    products = (first[:, :, None] * second[:, None]).reshape(len(scores), -1)
    signs, (gain, share) = phase(leading([unit(products.T).T], 1)[0]), defaults.WORTH_SIGNS
    least = max(
        gain * squared(products.sum(axis=0)).sum(), share * min(first.shape[1], second.shape[1])
    )
    return signs if squared(signs.T @ products).sum() > least else np.ones_like(signs)
