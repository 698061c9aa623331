"""A data set with an evolving mode: its passes, cores, noise level and starts."""

import dataclasses
import functools
import math

import numpy as np

from jaxcpd import defaults
from jaxcpd.data.evolving import Evolving
from jaxcpd.data.stack import stacked_rows
from jaxcpd.forms.base import Factors, Fit, Form, Source, like_unfolding, noise_share
from jaxcpd.forms.dense import Dense
from jaxcpd.forms.masked import as_form
from jaxcpd.forms.slice_cores import FirstPass, SliceCores
from jaxcpd.forms.slice_model import SliceModel
from jaxcpd.forms.slice_starts import SquareCores
from jaxcpd.forms.streamed import Streamed
from jaxcpd.forms.tucker import Tucker
from jaxcpd.linalg.arrays import Array, is_traced
from jaxcpd.linalg.cp import parameters
from jaxcpd.linalg.node import changed, host
from jaxcpd.linalg.products import as_stack, khatri_rao
from jaxcpd.linalg.solves import as_diagonal
from jaxcpd.linalg.subspaces import orthonormal


@dataclasses.dataclass
class Known:
    """What passes over complete slices have found, and the rank that the cores are for."""

    first_pass: FirstPass
    cores: SliceCores | None = None
    rank: int = 0
    loaded: Form | None = None


class Slices(SliceModel):
    """Complete slices under squared error stay where they are. Others are held in memory."""

    slices: Evolving | None = host(default=None)
    known: Known | None = host(default=None)
    within: SliceCores | None = host(default=None)
    """If it is compressed, in what."""

    @classmethod
    def of(cls, source: Source) -> "Slices | None":
        if source.evolving is None:
            return None
        evolving, axes = source.evolving
        stack, norm, _ = first_pass = FirstPass.of(source.name, source.values, axes, source.rank)
        present, kept = stack.present, np.flatnonzero(stack.present)
        levels, loss = source.levels, source.loss
        inner = source._replace(
            values=stack,
            loss=loss and loss.with_offset(stack.along),
            levels=levels and levels._replace(sigmas=stack.along(levels.sigmas)),
        )
        plain = source.is_plain and not np.isnan(norm)
        rows = Dense(norm, stack) if plain else Streamed.over(inner).loaded()
        count, known = int(present.any(axis=1).sum()), Known(first_pass) if plain else None
        some = None if present.all() else kept
        return cls(rows.scale, rows, present, some, axes, count, evolving, known)

    def check_lengths(self, name: str, rank: int) -> None:
        assert self.slices is not None
        lengths = self.present.sum(axis=1)
        for k in np.flatnonzero((lengths > 0) & (lengths < rank))[:1]:
            raise ValueError(
                f"Slice {self.slices.names.tolist()[k]!r} of data set {name!r} has data at only "
                f"{lengths[k]} indices of mode {self.slices.mode!r}, and needs as many as the "
                f"rank, {rank}. Leave it out, or lower the rank."
            )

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
            stack, norm, _ = first_pass = FirstPass.of(name, values, self.axes, source.rank)
            if (stack.present != self.present).any() or (
                np.isnan(norm) and isinstance(self.rows, Dense)
            ):
                raise ValueError(
                    f"The new values of {name!r} have other gaps. Build a new Problem."
                )
            rows = self.rows.with_values(name, stack) or Dense(norm, stack)
            known = Known(first_pass) if isinstance(rows, Dense) else None
        return changed(self, scale=rows.scale, rows=rows, known=known)

    def cores(self, rank: int, size: int | None = None) -> SliceCores:
        """Of complete slices. Unless a size is given, those for a higher rank serve too."""
        known = self.known
        assert known is not None
        if size:
            return SliceCores.leading(known.first_pass, rank, size)
        if known.cores is None or known.rank < rank:
            known.cores = SliceCores.leading(known.first_pass, rank, rank + defaults.SPARE)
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
        most = margin * freedom * cores.left(rank) / math.prod(self.known.first_pass.stack.shape)
        if most < square.error(square.first) < defaults.WORTH_POLISHING * most:
            return square.error(self._polished(square, square.first, fit)) < most
        return square.error(square.first) < most

    def noise(self, rank: int, fit: Fit) -> float | None:
        """From what is left if each slice may have any factor, which needs no fit of PARAFAC2."""
        if self.known is None:
            return self.rows.noise(rank, fit)
        shape = self.rows.shape[0], math.prod(self.rows.shape[1:])
        freedom = self.entries - parameters(shape, rank)
        return noise_share(self.cores(rank).left(rank), self.entries, freedom)

    def unfolding(self, axis: int, rank: int, fit: Fit) -> np.ndarray:
        lengths = np.sum(self.present, axis=1)
        return like_unfolding(self.own_fit(min(rank, lengths[lengths > 0].min()), fit), axis)

    def own_fit(self, rank: int, fit: Fit) -> list[np.ndarray]:
        if rank not in self._own_fits:
            self._own_fits[rank] = self.start(rank, fit, np.random.default_rng(0), 0, True)
        return self._own_fits[rank]

    def explained_alone(self, factors: Factors, fit: Fit) -> float:
        own = self.own_fit(factors[0].shape[1], fit)
        return self.explained(own, float(self.squared_error(own)))

    def _polished(self, square: SquareCores, factors: Factors, fit: Fit) -> list[np.ndarray]:
        rank, rows = square.cores.shape[1], Dense(1.0, as_stack(square.cores))
        small = SliceModel(
            1.0, rows, np.repeat(square.seen[:, None], rank, 1), None, (0, 1), self.count
        )
        return fit(small, rank, start=factors, sweeps=defaults.ROUGH_SWEEPS)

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
