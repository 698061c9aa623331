"""What a fit may ask of a data set."""

import abc
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, Self, TypeAlias

import numpy as np

from jaxcpd import defaults
from jaxcpd.data.entries import Entries
from jaxcpd.data.evolving import Evolving
from jaxcpd.data.levels import Levels
from jaxcpd.data.losses import Loss
from jaxcpd.data.stored import Values
from jaxcpd.forms.hosvd import Hosvd
from jaxcpd.forms.projection import Projection
from jaxcpd.linalg.arrays import Array, Scalar, add_up
from jaxcpd.linalg.cp import parameters
from jaxcpd.linalg.node import Node
from jaxcpd.linalg.products import Memo, gram, mttkrp
from jaxcpd.linalg.solves import Quadratic

Factors: TypeAlias = Sequence[Array]
"""A factor for each axis, with the weights multiplied in."""

Bases: TypeAlias = Sequence[Array | None]
"""An orthonormal basis for each axis. `None` is the identity."""


class Source(NamedTuple):
    """A user's data set as a form is chosen for it, its rank, and a way to fit a part of it."""

    name: str
    values: Values
    rank: int
    fit: "Fit"
    loss: Loss | None = None
    levels: Levels | None = None
    evolving: tuple[Evolving, tuple[int, int]] | None = None
    """Its slices, with their axis and the evolving one."""

    @property
    def is_plain(self) -> bool:
        """Whether its loss is squared error, with one weight for all entries."""
        return self.loss is None and self.levels is None

    def as_dense(self) -> Values:
        return np.asarray(self.values) if isinstance(self.values, Entries) else self.values


class Approximation(NamedTuple):
    """A host array of about unit norm to look for a start on, and the bases that lift its factors.

    Unless all entries count alike, `weights` has one for each, or marks the observed ones. The
    others are zero.
    """

    tensor: np.ndarray
    weights: np.ndarray | None
    bases: tuple[np.ndarray | None, ...]


class Fit(Protocol):
    """Fits one form by itself: roughly, carefully, or for some `sweeps` from a `start`."""

    def __call__(
        self,
        form: "Form",
        rank: int,
        *,
        careful: bool = False,
        start: Factors | None = None,
        sweeps: int = ...,
    ) -> list[np.ndarray]: ...


class Form(Node):
    """A stored data set. Every method sees it divided by `scale`, its norm.

    The defaults suit squared error over an array that is never compressed.
    """

    scale: Scalar

    closed_form: ClassVar[bool] = False
    """Whether the solvers' methods take NumPy arrays with batch axes, and need no autodiff."""

    compressible: ClassVar[bool] = False
    """Whether projecting the data onto bases keeps its loss. It then has `project` and `hosvd`."""

    needs_full_factors: ClassVar[bool] = True
    """Whether its modes must stay at full size, as they must if it can never be compressed."""

    is_quadratic: ClassVar[bool] = True
    """Whether `quadratic` is the loss itself, and not just like it near the given factors."""

    majorises: ClassVar[bool] = True
    """Whether `quadratic` is nowhere below the loss, so that its minimiser is sure to descend."""

    numpy_slowdown: ClassVar[int] = 1
    """About how many times as long NumPy takes as compiled code, on large work."""

    @property
    def resistant(self) -> bool:
        """Whether it may have outliers, which a start must not see at their full size."""
        return False

    @property
    def nonnegative(self) -> bool:
        """Whether its loss needs a model that is."""
        return False

    @property
    def noise_level(self) -> Scalar:
        """The sigma that its loss is for."""
        return self.scale

    @property
    def evolving(self) -> tuple[int, int] | None:
        """If a mode evolves: the axis of the slices, and its own."""
        return None

    # What solvers ask.

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The number of rows that each factor must have."""

    @abc.abstractmethod
    def error(self, factors: Factors) -> Array:
        """The part of the loss that depends on the factors."""

    @abc.abstractmethod
    def quadratic(self, factors: Factors, axis: int, memo: Memo) -> Quadratic:
        """The error as a function of one factor, the others held."""

    def grams(self, factors: Factors, axis: int, memo: Memo) -> Array:
        """One half of `quadratic`, for a form that can give it at less cost."""
        return self.quadratic(factors, axis, memo).gram

    def target(self, factors: Factors, axis: int, memo: Memo) -> Array:
        """The other half."""
        return self.quadratic(factors, axis, memo).target

    def descent(self, factors: Factors) -> Factors:
        """Minus half the gradient in each factor.

        One that comes from the residual is better: its rounding vanishes as a fit becomes exact.
        """
        memo = Memo()
        return [self.quadratic(factors, k, memo).descent(f) for k, f in enumerate(factors)]

    def curvature(self, factors: Factors) -> Callable[[Factors], Factors]:
        """J^H J as a function of changes to all factors."""
        return gram_curvature(factors)

    @abc.abstractmethod
    def work(self, rank: int) -> int:
        """Roughly the multiplications in one evaluation of the error."""

    @property
    def stored_shape(self) -> tuple[int, ...]:
        """The shape of the array that solvers work on."""
        return self.shape

    @property
    def extent(self) -> tuple[int, ...]:
        """The shape of the data, which is `shape` unless a mode evolves."""
        return self.shape

    @property
    def strays(self) -> bool:
        """Whether factors can leave the bases that its error is exact within."""
        return False

    @property
    def cancels(self) -> bool:
        """Whether `error` subtracts numbers of order 1, and so is only good to about eps."""
        return False

    def offset(self) -> Scalar:
        """The part of the loss that no factors can change."""
        return 0.0

    def at_noise(self, sigma: Scalar) -> Self:
        """The form for a given noise level, which a loss may depend on."""
        return self

    def resampled(self, frequencies: Array) -> Self:
        """The form for a draw of its samples, or a batch of draws, if it is set up for that."""
        return self

    def loaded(self) -> "Form":
        """The form with all of its values in memory, as leaves that JAX accepts."""
        return self

    def in_memory(self) -> "Form":
        """The form that solvers can step on without a surrogate. It may still read its values."""
        return self

    def padded(self, shape: Sequence[int], stored_shape: Sequence[int]) -> "Form | None":
        """A larger form that has the same error for factors padded with zeros, if there is one."""
        return None

    # Its life outside the solvers.

    @classmethod
    def of(cls, source: Source) -> "Form | None":
        """The form of a user's data set, or `None` if this kind does not suit it."""
        return None

    def with_values(self, name: str, values: Values) -> "Form | None":
        """The same form with other values, or `None` to choose a form for them afresh."""
        return None

    def with_source(self, source: Source) -> "Form | None":
        """Likewise, for a form that needs to know the rank."""
        return self.with_values(source.name, source.values)

    def with_sigma(self, name: str, sigma: Scalar) -> tuple["Form", Scalar]:
        """The form for another sigma, be it a number or an array, and the term's one sigma."""
        if np.ndim(sigma):
            raise ValueError(
                f"Data set {name!r} was prepared for one sigma, and cannot take an array of them. "
                "Build a new Problem."
            )
        return self, sigma

    def observed(self, axis: int) -> np.ndarray | None:
        """How many entries each index of an axis has; `None` if nothing is missing."""
        return None

    @property
    def entries(self) -> int:
        """How many entries are observed."""
        observed = self.observed(0)
        return math.prod(self.shape) if observed is None else int(observed.sum())

    def slope(self, factors: Factors, axis: int) -> Array:
        """The `descent` in one factor, on the host."""
        return np.asarray(self.quadratic(factors, axis, Memo()).descent(factors[axis]))

    def information(self, factors: Factors) -> list[Array]:
        """For each axis, about the Gram matrix of `quadratic`, on the host and at little cost."""
        memo, axes = Memo(), range(len(factors))
        if self.observed(0) is None:
            return [gram(factors, axis, memo) for axis in axes]
        return [np.asarray(self.grams(factors, axis, memo)) for axis in axes]

    def approximation(self, rank: int) -> Approximation:
        raise NotImplementedError

    def start(
        self, rank: int, fit: Fit, rng: np.random.Generator, attempt: int, polished: bool
    ) -> list[np.ndarray] | None:
        """Factors of its own making, if it is no CP model and so has no `approximation`."""
        return None

    def has_sure_start(self, rank: int, fit: Fit) -> bool:
        """Whether its first `start` leaves only noise already, so that others can find no more."""
        return False

    def cleaned(self, rank: int, fit: Fit) -> "Form":
        """The data with its outliers drawn in to a rough fit, if it is `resistant`."""
        return self

    def outlying_error(self, factors: Factors) -> float:
        """If it is `resistant`, what errors add by being larger than its ordinary values are."""
        return 0.0

    def noise(self, rank: int, fit: Fit) -> float | None:
        """Sigma over the root mean square entry; `None` if its own residual cannot tell."""
        if self.residual_freedom(rank) < defaults.LEAST_FREEDOM:
            return None
        factors = self.own_fit(rank, fit)
        return self.noise_at(factors, float(self.error(factors)))

    def noise_at(self, factors: Factors, error: float) -> float | None:
        """The same, from a given model, which leaves a squared `error`."""
        freedom = self.residual_freedom(factors[0].shape[1])
        return noise_share(error, self.entries, freedom)

    def residual_freedom(self, rank: int, taken: Mapping[int, float] | None = None) -> float:
        """The degrees of freedom that CP leaves. A row takes no more than it has entries.

        Where other data sets help to find a factor, `taken` is how many rows' worth this one
        gives to it, by axis.
        """
        seen = map(self.observed, range(len(self.shape)))
        counts = [np.full(n, rank) if own is None else own for n, own in zip(self.shape, seen)]
        if not taken and len(counts) == 2 and min(map(np.count_nonzero, counts)) <= rank:
            return 0
        lengths = [np.minimum(own / rank, 1).sum() for own in counts]
        if not taken:
            return self.entries - parameters(lengths, rank)
        own = (
            taken[k] * (1 - 1 / len(counts[k])) if k in taken else n - 1
            for k, n in enumerate(lengths)
        )
        return self.entries - rank * (1 + sum(own))

    def own_fit(self, rank: int, fit: Fit) -> list[np.ndarray]:
        """A careful fit of this data set alone."""
        if rank not in self._own_fits:
            self._own_fits[rank] = fit(self, rank, careful=True)
        return self._own_fits[rank]

    @functools.cached_property
    def _own_fits(self) -> dict[int, list[np.ndarray]]:
        return {}

    def unfolding(self, axis: int, rank: int, fit: Fit) -> np.ndarray:
        """A matrix with about the leading singular vectors and values of an unfolding."""
        return like_unfolding(self.own_fit(rank, fit), axis)

    def typical_weight(self) -> float:
        """That of an entry under its loss."""
        return 1.0

    @property
    def limit(self) -> float:
        """The size past which a model is on its way to infinity, as where classes separate."""
        return np.inf

    def explained(self, factors: Factors, error: float) -> float:
        """The share that a model explains, which leaves a squared `error`."""
        return 1 - error

    def explained_alone(self, factors: Factors, fit: Fit) -> float:
        """About what a model of the same rank would explain if it served no other data set."""
        # A component that has shrunk to nothing would overflow as the sweeps restore it.
        sizes = np.prod([np.linalg.norm(factor, axis=0) for factor in factors], axis=0)
        start = [factor * (sizes > np.finfo(float).eps * sizes.max()) for factor in factors]
        own = fit(self, len(sizes), start=start, sweeps=defaults.GEVD_SWEEPS)
        return self.explained(own, float(self.squared_error(own)))

    def squared_error(self, factors: Factors) -> Array:
        """The squared error on the host, whatever the loss."""
        return self.error(factors) + self.offset()

    def errors(self, models: Sequence[Factors]) -> np.ndarray:
        """A row for each model, on the host: its squared error, and that under the form's loss."""
        return np.array([(float(self.squared_error(factors)),) * 2 for factors in models])

    def project(self, bases: Bases) -> Projection:
        """The data in given bases, from one pass."""
        raise NotImplementedError

    def hosvd(self, rank: int, size: int | None = None) -> Hosvd:
        """The data in its own leading subspaces, of at least `size` dimensions."""
        raise NotImplementedError


def noise_share(
    error: float, entries: int, freedom: float, signal: Factors | None = None
) -> float | None:
    """Noise over root mean square entry, from a squared error over the squared norm.

    Where outliers may be most of that norm, the least noise is a share of a model's, the `signal`.
    """
    if freedom < defaults.LEAST_FREEDOM:
        return None
    size = 1 if signal is None else min(math.sqrt(abs(gram(signal).sum())), 1)
    return max(defaults.NOISE_FLOOR * size, math.sqrt(max(error, 0) * entries / freedom))


def like_unfolding(factors: Factors, axis: int) -> np.ndarray:
    """A thin matrix with the left singular vectors and values of a model's unfolding."""
    values, vectors = np.linalg.eigh(gram(factors, skip=axis))
    return factors[axis] @ vectors * np.sqrt(np.maximum(values, 0))


def noise_edge(shape: Sequence[int]) -> float:
    """About the most squared error that a term of rank one can take from noise of deviation 1."""
    return sum(map(math.sqrt, shape)) ** 2


def clear_rank(factors: Factors, least: float) -> int:
    """The most squared singular values above the `least` that any unfolding of a model has.

    So a component that has split in two counts once, and one that is weak not at all.
    """
    values = (np.linalg.svdvals(like_unfolding(factors, axis)) for axis in range(len(factors)))
    return max(int((own**2 > least).sum()) for own in values)


def gram_curvature(factors: Factors, pairs: Scalar = 1) -> Callable[[Factors], Factors]:
    """J^H J for a complete array, from the factors' Gram matrices alone.

    `pairs` weights each pair of components; the identity treats each as a tensor by itself.
    """
    axes, grams = range(len(factors)), [gram([factor]) for factor in factors]
    others: dict[tuple[int, int], Any] = {
        (k, j): math.prod((grams[i] for i in axes if i not in (k, j)), start=pairs)
        for k in axes
        for j in axes
    }

    def apply(changes: Factors) -> Factors:
        overlaps = [change.mT @ factor.conj() for change, factor in zip(changes, factors)]
        return [
            changes[k] @ others[k, k]
            + factors[k] @ add_up(overlaps[j] * others[k, j] for j in axes if j != k)
            for k in axes
        ]

    return apply


def pulled_back(tensor: Array, factors: Factors) -> Factors:
    """J^H times a tensor."""
    memo = Memo()
    return [mttkrp(tensor, conjugates(factors, memo), k, memo) for k in range(len(factors))]


def conjugates(factors: Factors, memo: Memo) -> Factors:
    if factors[0].dtype.kind != "c":
        return factors
    return [memo(_conjugate, factor) for factor in factors]


def _conjugate(factor: Array) -> Array:
    return factor.conj()
