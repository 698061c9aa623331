"""What a solver may ask of a data set."""

import abc
import math
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple, Self

import jax
import numpy as np

from jaxcpd.algebra.arrays import Array
from jaxcpd.algebra.node import Node
from jaxcpd.algebra.products import gram
from jaxcpd.algebra.solves import Quadratic


class Outline(NamedTuple):
    """A host array on which to look for a start, and the bases that lift factors of it."""

    tensor: np.ndarray
    mask: np.ndarray | None
    bases: tuple[np.ndarray | None, ...]


class Form(Node):
    """A stored data set. Every method sees it divided by `scale`, its norm.

    Factors come with their weights multiplied in. The defaults suit squared error over a complete
    array.
    """

    scale: Array

    compressible: ClassVar[bool] = False
    """Whether projecting the data onto bases keeps its loss."""

    needs_full_factors: ClassVar[bool] = True
    """Whether its modes must stay at full size, as they must if it can never be compressed."""

    is_quadratic: ClassVar[bool] = True
    """Whether `quadratic` is the loss itself, and not just like it near the given factors."""

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The number of rows that each factor must have."""

    @abc.abstractmethod
    def error(self, factors: Sequence[Array]) -> Array:
        """The part of the loss that depends on the factors."""

    @abc.abstractmethod
    def quadratic(self, factors: Sequence[Array], axis: int) -> Quadratic:
        """The error as a function of one factor, the others held."""

    def outline(self, rank: int) -> Outline:
        raise NotImplementedError

    @abc.abstractmethod
    def work(self, rank: int) -> int:
        """Roughly the multiplications in one evaluation of the error."""

    @property
    def stored_shape(self) -> tuple[int, ...]:
        """The shape of the array that solvers work on."""
        return self.shape

    @property
    def cancels(self) -> bool:
        """Whether `error` subtracts numbers of order 1, and so is only good to about eps."""
        return False

    def offset(self) -> Array:
        """The part of the loss that no factors can change."""
        return 0.0

    def gram(self, factors: Sequence[Array], axis: int) -> Array:
        """The matrix of one factor's normal equations."""
        return gram(factors, skip=axis)

    def curvature(self, factors: Sequence[Array]) -> Callable[[list[Array]], list[Array]]:
        """J^H J as a function of changes to all factors."""
        return gram_curvature(factors)

    def squared_error(self, factors: Sequence[Array]) -> Array:
        """The squared error, whatever the loss."""
        return self.error(factors) + self.offset()

    def at_noise(self, sigma: Array) -> Self:
        """The form for a given noise level, which a loss may depend on."""
        return self

    def loaded(self) -> Self:
        """The form with leaves that JAX accepts."""
        return self

    def observed(self, axis: int) -> np.ndarray | None:
        """How many entries each index of an axis has; `None` if nothing is missing."""
        return None


def gram_curvature(
    factors: Sequence[Array], pairs: Array = 1
) -> Callable[[list[Array]], list[Array]]:
    """J^H J for a complete array, from the factors' Gram matrices alone.

    `pairs` weights each pair of components; the identity treats each as a tensor by itself.
    """

    def overlaps(moving: list[Array]) -> list[Array]:
        grams = [new.T @ old.conj() for new, old in zip(moving, factors)]
        return [
            f @ math.prod(grams[:k] + grams[k + 1 :], start=pairs) for k, f in enumerate(moving)
        ]

    return jax.linearize(overlaps, list(factors))[1]
