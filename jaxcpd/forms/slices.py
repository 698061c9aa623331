"""A data set with an evolving mode: slice k is B_k diag(a_k) C', as in PARAFAC2."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxcpd import defaults
from jaxcpd.data.evolving import Evolving
from jaxcpd.data.stack import stacked_rows
from jaxcpd.forms.base import Factors, Fit, Form, Source, like_unfolding, noise_share
from jaxcpd.forms.dense import Dense
from jaxcpd.forms.masked import as_form
from jaxcpd.forms.slice_cores import SliceCores, Survey
from jaxcpd.forms.slice_starts import SquareCores
from jaxcpd.forms.streamed import Streamed
from jaxcpd.forms.tucker import Tucker
from jaxcpd.linalg.arrays import Array, Scalar, is_traced, namespace
from jaxcpd.linalg.cp import parameters
from jaxcpd.linalg.node import changed, host, static
from jaxcpd.linalg.products import Memo, as_slices, as_stack, gram, khatri_rao
from jaxcpd.linalg.solves import Quadratic, as_diagonal
from jaxcpd.linalg.subspaces import orthonormal


@dataclasses.dataclass
class Known:
    """What passes over complete slices have found, and the rank that the cores are for."""

    survey: Survey
    cores: SliceCores | None = None
    rank: int = 0
    loaded: Form | None = None


def _of_rows(name: str) -> Any:
    return property(lambda self: getattr(self.rows, name))


class Slices(Form):
    """The form of all slices' `rows`, one after another, is that of a model with one mode fewer.

    Its first factor is B_k diag(a_k) for each k in turn. So gaps, entry weights, losses and cores
    are those of any other data set.

    The evolving factor is the stack of all B_k, over the root of their `count`. Each has as many
    rows as the longest slice, and is zero unless they are `present`. If `rows` leaves those out,
    `kept` has the places of the rest. `axes` are that of the slices and the evolving one.
    """

    rows: Form
    present: Array
    kept: Array | None
    axes: tuple[int, int] = static()
    count: int = static()
    slices: Evolving | None = host(default=None)
    known: Known | None = host(default=None)
    within: SliceCores | None = host(default=None)
    """If it is compressed, in what."""

    closed_form, is_quadratic = _of_rows("closed_form"), _of_rows("is_quadratic")
    majorises, numpy_slowdown = _of_rows("majorises"), _of_rows("numpy_slowdown")
    resistant, nonnegative = _of_rows("resistant"), _of_rows("nonnegative")
    noise_level, limit, strays = _of_rows("noise_level"), _of_rows("limit"), _of_rows("strays")

    @classmethod
    def of(cls, source: Source) -> "Slices | None":
        if source.evolving is None:
            return None
        evolving, axes = source.evolving
        stack, norm, _ = survey = Survey.of(source.name, source.values, axes, source.rank)
        present, kept = stack.present, np.flatnonzero(stack.present)
        levels, loss = source.levels, source.loss
        inner = source._replace(
            values=stack,
            loss=loss and loss.with_offset(stack.along),
            levels=levels and levels._replace(sigmas=stack.along(levels.sigmas)),
        )
        plain = source.is_plain and not np.isnan(norm)
        rows = Dense(norm, stack) if plain else Streamed.over(inner).loaded()
        count, known = int(present.any(axis=1).sum()), Known(survey) if plain else None
        some = None if present.all() else kept
        return cls(rows.scale, rows, present, some, axes, count, evolving, known)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._placed(len(self.present), self.present.size, self.rows.shape[1:]))

    @property
    def extent(self) -> tuple[int, ...]:
        return tuple(self._placed(*self.present.shape, self.rows.shape[1:]))

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return tuple(self._placed(*self.present.shape, self.rows.stored_shape[1:]))

    @property
    def evolving(self) -> tuple[int, int]:
        return self.axes

    def check_lengths(self, name: str, rank: int) -> None:
        assert self.slices is not None
        lengths = self.present.sum(axis=1)
        for k in np.flatnonzero((lengths > 0) & (lengths < rank))[:1]:
            raise ValueError(
                f"Slice {self.slices.names.tolist()[k]!r} of data set {name!r} has data at only "
                f"{lengths[k]} indices of mode {self.slices.mode!r}, and needs as many as the "
                f"rank, {rank}. Leave it out, or lower the rank."
            )

    def merged(self, factors: Factors, memo: Memo | None = None) -> list[Array]:
        """The factors of the `rows`."""
        scores, stack, *others = self._sorted(factors)
        return [(memo or Memo())(Slices._product, self, scores, stack), *others]

    def error(self, factors: Factors) -> Array:
        return self.rows.error(self.merged(factors))

    def quadratic(self, factors: Factors, axis: int, memo: Memo) -> Quadratic:
        grams, target = self.rows.quadratic(self.merged(factors, memo), self._inner(axis), memo)
        return Quadratic(self._grams(grams, factors, axis), self._pulled(target, factors, axis))

    def descent(self, factors: Factors) -> Factors:
        return self._pulled_back(self.rows.descent(self.merged(factors)), factors)

    def curvature(self, factors: Factors) -> Callable[[Factors], Factors]:
        apply, (scores, stack, *_) = (
            self.rows.curvature(self.merged(factors)),
            self._sorted(factors),
        )

        def curved(changes: Factors) -> Factors:
            of_scores, of_stack, *others = self._sorted(changes)
            first = self._product(of_scores, stack) + self._product(scores, of_stack)
            return self._pulled_back(apply([first, *others]), factors)

        return curved

    def work(self, rank: int) -> int:
        return self.rows.work(rank)

    def offset(self) -> Scalar:
        return self.rows.offset()

    def at_noise(self, sigma: Scalar) -> "Slices":
        return self._with_rows(self.rows.at_noise(sigma))

    def loaded(self) -> "Slices":
        if self.known is None or self.within is not None:
            return self._with_rows(self.rows.loaded())
        self.known.loaded = self.known.loaded or self.rows.loaded()
        return self._with_rows(self.known.loaded)

    def with_source(self, source: Source) -> "Slices":
        """The rows that are present must be the same."""
        name, values, known = source.name, source.values, None
        if is_traced((values, self.present)):
            kept = np.arange(self.present.size) if self.kept is None else self.kept
            values = stacked_rows(values, self.axes, kept, self.present.shape[1])
            rows = self.rows.with_values(name, values) or Dense((values**2).sum() ** 0.5, values)
        else:
            stack, norm, _ = survey = Survey.of(name, values, self.axes, source.rank)
            if (stack.present != self.present).any() or (
                np.isnan(norm) and isinstance(self.rows, Dense)
            ):
                raise ValueError(
                    f"The new values of {name!r} have other gaps. Build a new Problem."
                )
            rows = self.rows.with_values(name, stack) or Dense(norm, stack)
            known = Known(survey) if isinstance(rows, Dense) else None
        return changed(self, scale=rows.scale, rows=rows, known=known)

    def with_sigma(self, name: str, sigma: Scalar) -> tuple[Form, Scalar]:
        rows, sigma = self.rows.with_sigma(name, super().with_sigma(name, sigma)[1])
        return self._with_rows(rows), sigma

    def observed(self, axis: int) -> np.ndarray:
        inner, shape = self._inner(axis), self.rows.shape
        counts = self.rows.observed(inner)
        counts = (
            np.full(shape[inner], math.prod(shape) // shape[inner]) if counts is None else counts
        )
        if inner:
            return counts
        counts = np.asarray(self._spread(counts[:, None])[..., 0] * self.present)
        return counts.sum(axis=1) if axis == self.axes[0] else counts.ravel()

    def information(self, factors: Factors) -> list[Array]:
        grams = self.rows.information(self.merged(factors))
        return [self._grams(grams[self._inner(k)], factors, k) for k in range(len(factors))]

    def cores(self, rank: int, size: int | None = None) -> SliceCores:
        """Of complete slices. Unless a size is given, those for a higher rank serve too."""
        known = self.known
        assert known is not None
        if size:
            return SliceCores.leading(known.survey, rank, size)
        if known.cores is None or known.rank < rank:
            known.cores = SliceCores.leading(known.survey, rank, rank + defaults.SPARE)
            known.rank = rank
        return known.cores

    def over(self, cores: SliceCores, narrow: bool) -> "Slices":
        """The form of some cores. If `narrow`, a single other mode is projected too."""
        core, shape = as_stack(cores.cores), self.rows.shape[1:]
        bases: tuple[Array | None, ...] = (None,) * (1 + len(shape))
        if (
            narrow
            and len(shape) == 1
            and shape[0] > defaults.WORTH_COMPRESSING * cores.right.shape[1]
        ):
            core, bases, shape = core @ cores.right, (None, cores.right), cores.right.shape[1:]
        rows = Tucker(
            self.scale, core.reshape(-1, *shape), bases, max(1 - np.vdot(core, core), 0.0)
        )
        present = np.arange(cores.bases.shape[-1]) < self.present.sum(axis=1, keepdims=True)
        return changed(self, rows=rows, present=present, kept=None, within=cores)

    def start(
        self, rank: int, fit: Fit, rng: np.random.Generator, attempt: int, polished: bool
    ) -> list[np.ndarray]:
        square = self._square(rank, fit)
        factors = square.start(rng, attempt)
        factors = self._polished(square, factors, fit) if polished else factors
        scores, stack, *others = square.lifted(factors, self.rows.shape[1:])
        return self._placed(scores, stack, others)

    def has_sure_start(self, rank: int, fit: Fit) -> bool:
        """No model beats that in which each slice may have any factor.

        If PARAFAC2 holds, it falls short of that by a chi-squared variable, with a degree of
        freedom for each slice and pair of components.
        """
        freedom, (least, margin) = (self.count - 1) * rank * (rank - 1) / 2, defaults.SURE_START
        if self.known is None or freedom < least:
            return False
        cores, square = self.cores(rank), self._square(rank, fit)
        if square.first is None or cores.clear(rank) < rank:
            return False
        most = margin * freedom * cores.left(rank) / math.prod(self.known.survey.stack.shape)
        if most < square.error(square.first) < defaults.WORTH_POLISHING * most:
            return square.error(self._polished(square, square.first, fit)) < most
        return square.error(square.first) < most

    def outlying_error(self, factors: Factors) -> float:
        return self.rows.outlying_error(self.merged(factors))

    def noise(self, rank: int, fit: Fit) -> float | None:
        """From what is left if each slice may have any factor, which needs no fit of PARAFAC2."""
        if self.known is None:
            return self.rows.noise(rank, fit)
        shape = self.rows.shape[0], math.prod(self.rows.shape[1:])
        freedom = self.entries - parameters(shape, rank)
        return noise_share(self.cores(rank).left(rank), self.entries, freedom)

    def noise_at(self, factors: Factors, error: float) -> float | None:
        return self.rows.noise_at(self.merged(factors), error)

    def residual_freedom(self, rank: int, taken: Any = None) -> float:
        """One cross product for all takes that many degrees of freedom from each slice's factor."""
        scores = (taken or {}).get(self.axes[0], self.count) * rank
        held = (self.count - 1) * rank * (rank + 1) / 2
        others = {self._inner(k): own for k, own in (taken or {}).items() if self._inner(k)}
        mixing = rank * (rank - 1) * (len(self.rows.shape) == 2 and not others)
        return self.rows.residual_freedom(rank, others) + held - scores + rank - mixing

    def unfolding(self, axis: int, rank: int, fit: Fit) -> np.ndarray:
        lengths = np.sum(self.present, axis=1)
        return like_unfolding(self.own_fit(min(rank, lengths[lengths > 0].min()), fit), axis)

    def own_fit(self, rank: int, fit: Fit) -> list[np.ndarray]:
        if rank not in self._own_fits:
            self._own_fits[rank] = self.start(rank, fit, np.random.default_rng(0), 0, True)
        return self._own_fits[rank]

    def typical_weight(self) -> float:
        return self.rows.typical_weight()

    def explained(self, factors: Factors, error: float) -> float:
        return self.rows.explained(self.merged(factors), error)

    def explained_alone(self, factors: Factors, fit: Fit) -> float:
        own = self.own_fit(factors[0].shape[1], fit)
        return self.explained(own, float(self.squared_error(own)))

    def squared_error(self, factors: Factors) -> Array:
        return self.rows.squared_error(self.merged(factors))

    def errors(self, models: Sequence[Factors]) -> np.ndarray:
        return self.rows.errors(list(map(self.merged, models)))

    def _polished(self, square: SquareCores, factors: Factors, fit: Fit) -> list[np.ndarray]:
        rank, rows = square.cores.shape[1], Dense(1.0, as_stack(square.cores))
        small = Slices(
            1.0, rows, np.repeat(square.seen[:, None], rank, 1), None, (0, 1), self.count
        )
        return fit(small, rank, start=factors, sweeps=defaults.ROUGH_SWEEPS)

    def _with_rows(self, rows: Form) -> "Slices":
        return self if rows is self.rows else changed(self, rows=rows)

    def _square(self, rank: int, fit: Fit) -> SquareCores:
        """Slices with gaps or a loss are first fitted with any factor for each."""
        if rank in self._squares:
            return self._squares[rank]
        if self.within is not None:
            cores = self.within._replace(bases=as_diagonal(1.0 * self.present))
        elif self.known is not None:
            cores = self.cores(rank)
        else:
            plain = as_form(self.rows.cleaned(rank, fit).approximation(rank))
            first, *others = fit(plain, rank)
            (bases, triangles), loadings = np.linalg.qr(self._spread(first)), khatri_rao(others)
            bases = bases * self.present[..., None]
            cores = SliceCores.of(bases, triangles @ loadings.T, orthonormal(loadings))
        return self._squares.setdefault(rank, SquareCores.of(cores, rank))

    @functools.cached_property
    def _squares(self) -> dict[int, SquareCores]:
        return {}

    def _sorted(self, items: Sequence[Any]) -> list[Any]:
        """From one for each axis: that of the slices, the evolving one, and the others."""
        return [
            *(items[k] for k in self.axes),
            *(x for k, x in enumerate(items) if k not in self.axes),
        ]

    def _placed(self, first: Any, second: Any, others: Sequence[Any]) -> list[Any]:
        """The inverse of `_sorted`."""
        places = self._sorted(range(2 + len(others)))
        return [item for _, item in sorted(zip(places, (first, second, *others)))]

    def _inner(self, axis: int) -> int:
        """The axis of the `rows`."""
        return 0 if axis in self.axes else 1 + axis - sum(k < axis for k in self.axes)

    def _product(self, scores: Array, stack: Array) -> Array:
        slices = as_slices(stack, len(self.present))
        rows = as_stack(slices * (self.count**0.5 * scores)[..., None, :])
        return rows if self.kept is None else rows[..., self.kept, :]

    def _spread(self, rows: Array) -> Array:
        """A matrix with one row for each of the `rows`, as slices."""
        if self.kept is not None:
            places = namespace(self.present).maximum(self.present.ravel().cumsum() - 1, 0)
            rows = rows[..., places, :] * self.present.reshape(-1, 1)
        return as_slices(rows, len(self.present))

    def _partner(self, factors: Factors, axis: int) -> Array:
        """What multiplies the scores or the stack in the `_product`, as slices."""
        scores, stack = (factors[k] for k in self.axes)
        if axis == self.axes[1]:
            return self.count**0.5 * scores[..., None, :]
        return as_slices(stack, len(self.present)) * (self.count**0.5 * self.present[..., None])

    def _pulled(self, slope: Array, factors: Factors, axis: int) -> Array:
        """A slope in one factor, from that in a factor of the `rows`."""
        if self._inner(axis):
            return slope
        slices, partner = self._spread(slope), self._partner(factors, axis)
        if axis == self.axes[1]:
            return as_stack(slices * partner)
        return namespace(slices, partner).einsum("...jr,...jr->...r", slices, partner)

    def _pulled_back(self, slopes: Factors, factors: Factors) -> Factors:
        return [self._pulled(slopes[self._inner(k)], factors, k) for k in range(len(factors))]

    def _grams(self, grams: Array, factors: Factors, axis: int) -> Array:
        """Likewise. Unless each row has its own, there is one for each slice."""
        if self._inner(axis):
            return grams
        partner = self._partner(factors, axis)
        if grams.ndim < partner.ndim:
            return grams[..., None, :, :] * gram([partner])
        each = self._spread(grams.reshape(grams.shape[:-2] + (-1,)))
        each = each.reshape(each.shape[:-1] + grams.shape[-2:])
        each = each * partner[..., :, None] * partner[..., None, :]
        if axis == self.axes[0]:
            return each.sum(axis=-3)
        return each.reshape(each.shape[:-4] + (-1,) + grams.shape[-2:])
