"""Factors that are linear images of a common one (Cohen et al. 2016, Eq. 17)."""

import collections
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import jax
import numpy as np

from jaxcpd import defaults
from jaxcpd.couplings import columns as cols
from jaxcpd.couplings.base import Basis, Context, Coupling, LinearCoupling, Target
from jaxcpd.couplings.block import Block, Factors, Params
from jaxcpd.couplings.layout import Layout
from jaxcpd.couplings.low_rank import LowRank, diagonal_bound
from jaxcpd.couplings.maps import (
    SparseMap,
    adjoint_times,
    as_map,
    column_squares,
    dense,
    entries_of,
)
from jaxcpd.couplings.noisy import Noisy
from jaxcpd.couplings.spectrum import Spectrum, diagonalise, spectrum
from jaxcpd.data.checks import finite_matrix, known
from jaxcpd.linalg.arrays import Array, Scalar, add_up, hermitian, is_traced, namespace, pad, unit
from jaxcpd.linalg.metric import Metric
from jaxcpd.linalg.node import changed
from jaxcpd.linalg.solves import Quadratic, diagonal, mean_gram


class Linear(LinearCoupling):
    """C_n = H_n C, with the identity for data sets that have no H. `resampling` builds a common H.

    Args:
        matrices: From a data set's name to its H, of shape (its length, the latent length): dense
            or sparse, and of any rank. A data set with an H is not aligned by label.
        sigma: If given, each C_n only lies near H_n C, as in `Noisy`.
    """

    matrices: dict[str, Array]
    noise: Noisy | None
    spectrum: Spectrum | None
    bounds: dict[str, LowRank] | None

    closed_form: ClassVar[bool] = True

    def __init__(self, matrices: Mapping[str, Any], sigma: Any = None) -> None:
        if not isinstance(matrices, Mapping):
            raise TypeError("Linear takes a mapping from a data set's name to its matrix H.")
        self.matrices = {
            n: as_map(h, f"The matrix H of data set {n!r}") for n, h in matrices.items()
        }
        self.noise = None if sigma is None else Noisy(sigma)
        self.spectrum = self.bounds = None

    def bind(self, layout: Layout, context: Context) -> Coupling:
        if self.noise is not None:
            return changed(self.noise, centre=changed(self, noise=None)).bind(layout, context)
        known(
            self.matrices,
            layout.names,
            f"Linear on mode {layout.mode!r}",
            "data set with that mode",
        )
        maps = {name: self.matrices.get(name) for name in layout.names}
        latent = {
            m.name: m.length if (h := maps[m.name]) is None else h.shape[1] for m in layout.members
        }
        for name, matrix in self.matrices.items():
            what = f"The matrix H of data set {name!r} in mode {layout.mode!r}"
            if matrix.shape[0] != layout.member(name).length:
                raise ValueError(
                    f"{what} has shape {matrix.shape}, but needs {layout.member(name).length} rows "
                    "(one for each of that data set's indices) and a column for each latent one."
                )
            finite_matrix(entries_of(matrix).reshape(1, -1), what)
            if matrix.dtype.kind == "c" and context.dtype.kind != "c":
                raise TypeError(f"{what} is complex, but the data is real.")
        if len(set(latent.values())) > 1:
            raise ValueError(
                f"The data sets disagree on the latent length of mode {layout.mode!r}: {latent}. "
                "It is the number of columns of each H, and the length of a data set with none."
            )
        bounds, size = None, max(defaults.LOW_RANK // max(len(self.matrices), 1), 2)
        if context.constrained and self.matrices and not is_traced(self.matrices):
            bounds = {name: LowRank.of(matrix, size) for name, matrix in self.matrices.items()}
        return changed(self, spectrum=spectrum(maps, latent[layout.names[0]]), bounds=bounds)

    def params(self, layout: Layout, factors: Factors) -> Params:
        """Columns of a data set without an H, and least squares where there is none."""
        columns = self.columns(layout)
        plain = {name: factor for name, factor in factors.items() if name not in self.matrices}
        if len({k for name in plain for k in columns[name]}) == cols.count(columns):
            return {"latent": cols.first_of_each(plain, columns)}
        return {"latent": self._least_squares(layout, factors)}

    def factors(self, layout: Layout, params: Params) -> Factors:
        return {
            n: self._map(n, cols.take(params["latent"], own))
            for n, own in self.columns(layout).items()
        }

    def basis(self, layout: Layout) -> Basis:
        return "latent" if type(self) is Linear else "none"

    def images(self, latent: Array | None) -> dict[str, Array]:
        """Each H times a latent basis, or H itself, which may be sparse, for `None`."""
        return {name: h if latent is None else h @ latent for name, h in self.matrices.items()}

    def preimages(
        self, layout: Layout, bases: Mapping[str, Array], precisions: Mapping[str, Scalar]
    ) -> list[Array]:
        """Columns that span every latent factor whose images lie within the data sets' `bases`.

        Such a column c is the sum over its data sets of M^+ H^H (H c), where M sums their H^H H.
        """
        if is_traced(parts := (self, bases, precisions)):
            self, bases, precisions = jax.lax.stop_gradient(parts)
        found = []
        for names in self._views(layout):
            wanted, ends = (
                {n: bases[n] for n in names},
                np.cumsum([bases[n].shape[1] for n in names]),
            )
            members = (layout.member(n)._replace(components=tuple(range(ends[-1]))) for n in names)
            quadratics, identity = {}, np.eye(ends[-1])
            for (name, basis), end in zip(wanted.items(), ends):
                weight = precisions[name] / self._mean_square(name)
                target = basis @ identity[end - basis.shape[1] : end]
                quadratics[name] = Quadratic(weight * identity, weight * target)
            zero = {"latent": 0 * self._lifted(name, target)}
            block = Block(self, Layout(layout.mode, tuple(members)), zero, quadratics)
            found.append(block.minimiser(effort=defaults.PREIMAGE_INNER)["latent"])
        return found

    def restricted(
        self, layout: Layout, latent: Array | None, bases: Mapping[str, Array]
    ) -> Coupling:
        """The coupling between coordinates, in bases that span the images of the latent one."""
        small = {
            n: image if n not in bases else hermitian(adjoint_times(image, bases[n]))
            for n, image in self.images(latent).items()
        }
        length = self._length(layout) if latent is None else latent.shape[1]
        maps = {name: small.get(name) for name in layout.names}
        return changed(self, matrices=small, spectrum=spectrum(maps, length), bounds=None)

    def aligns(self, name: str) -> bool:
        return name not in self.matrices

    def targets(self, layout: Layout, name: str | None, spreads: bool) -> list[Target]:
        return [] if name in self.matrices else super().targets(layout, name, spreads)

    def carry(
        self, columns: np.ndarray, source: str, target: str, rough: bool
    ) -> np.ndarray | None:
        if source not in self.matrices:
            return self._map(target, columns)
        assert self.spectrum is not None
        seen = self.spectrum.diagonals[source][:, None]
        clear = seen > defaults.CLEARLY_SEEN * seen.max()
        if not (rough or (clear.all() and self.spectrum.is_exact)):
            return None
        back = self.spectrum.into(adjoint_times(self.matrices[source], columns))
        return self._map(target, self.spectrum.out_of(back * clear / np.where(clear, seen, 1)))

    def unseen(self, layout: Layout, seen: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        sizes = {name: abs(matrix) for name, matrix in self.matrices.items()}
        touched = sum(
            sizes[n].T @ (1.0 * s[:, None]) if n in sizes else s[:, None] for n, s in seen.items()
        )
        blind = np.asarray(touched == 0, float)
        return {
            name: np.asarray((sizes[name] @ blind if name in sizes else blind) > 0) for name in seen
        }

    def notes(self, layout: Layout) -> list[str]:
        blind = max(map(self._undetermined, self._views(layout)))
        return [
            f"The matrices of mode {layout.mode!r} leave {blind} dimensions of its latent factor "
            "undetermined. Each data set's own factor is fitted, but latent and fuse show only one "
            "of many answers. A constraint such as Smooth can choose among them."
        ] * bool(blind)

    def shortest(self, layout: Layout, latent: np.ndarray) -> np.ndarray:
        latent = latent.copy()
        for names, own in self._views(layout).items():
            if (rows := self._row_space(names)) is not None:
                latent[:, own] = rows @ (hermitian(rows) @ latent[:, own])
        return latent

    def inverse(self, layout: Layout, params: Params, grams: Factors) -> Callable[[Params], Params]:
        """Diagonalise on both sides; for two data sets that solves the Sylvester equation."""
        assert self.spectrum is not None
        left, columns, xp = self.spectrum, self.columns(layout), namespace(*grams.values())
        batch, size = params["latent"].ndim - 2, cols.count(columns)
        grams = {n: cols.spread_gram(mean_gram(grams[n], batch), columns[n], size) for n in columns}
        seen = {name: diagonal(gram) * left.diagonals[name].mean() for name, gram in grams.items()}
        scale = xp.where((squares := layout.total(seen)) > 0, squares, 1)[..., None] ** -0.5
        right, sizes = diagonalise(
            {n: g * scale * scale.mT for n, g in grams.items()}, layout.total
        )
        right = scale * right
        parts = {n: left.diagonals[n][:, None] * sizes[n][..., None, :] for n in grams}
        curvature = layout.total(parts)
        give = (curvature > 0) / xp.where(curvature > 0, curvature, 1)
        return lambda descent: {
            "latent": left.out_of(give * (left.into(descent["latent"]) @ right)) @ hermitian(right)
        }

    def metric(self, layout: Layout, params: Params, grams: Factors) -> Metric | None:
        if self.bounds is None:
            return None
        columns, latent, xp = self.columns(layout), params["latent"], namespace(params["latent"])
        diagonals, gains = [], []
        for name, own in columns.items():
            rows = cols.spread(diagonal_bound(grams[name]), own, latent.shape[-1])
            rows = rows if rows.ndim == latent.ndim else rows[..., None, :]
            if (bound := self.bounds.get(name)) is not None:
                most = rows.max(axis=-2, keepdims=True)
                gains.append(most**0.5 * np.ones((len(bound.directions), 1), np.float32))
                rows = most * bound.rest
            diagonals.append(rows)
        total = add_up(diagonals)
        directions = [self.bounds[name].directions for name in columns if name in self.bounds]
        parts = xp.concatenate(directions), xp.concatenate(gains, axis=-2)
        return Metric(xp.where(total > 0, total, 1), *parts)

    def adjoint(self, layout: Layout, matrices: Factors) -> Params:
        return {"latent": layout.total({n: self._back(layout, n, m) for n, m in matrices.items()})}

    def padded(self, layout: Layout, name: str, rows: int) -> Coupling | None:
        matrix = self.matrices.get(name)
        if matrix is None or isinstance(matrix, SparseMap):
            return None
        return changed(self, matrices=self.matrices | {name: pad(matrix, (rows, matrix.shape[1]))})

    def stackable(self, layout: Layout) -> Coupling:
        return changed(self, bounds=None)

    def _views(self, layout: Layout) -> dict[tuple[str, ...], list[int]]:
        """The components, by the data sets that see them."""
        columns, views = self.columns(layout), collections.defaultdict(list)
        for k in range(cols.count(columns)):
            views[tuple(name for name in columns if k in columns[name])].append(k)
        return views

    def _length(self, layout: Layout) -> int:
        name, length, _ = layout.members[0]
        return self.matrices[name].shape[1] if name in self.matrices else length

    def _mean_square(self, name: str) -> Scalar:
        return column_squares(self.matrices[name]).mean() if name in self.matrices else 1.0

    def _back(self, layout: Layout, name: str, matrix: Array) -> Array:
        columns = self.columns(layout)
        return cols.spread(self._lifted(name, matrix), columns[name], cols.count(columns))

    def _lifted(self, name: str, matrix: Array) -> Array:
        return adjoint_times(self.matrices[name], matrix) if name in self.matrices else matrix

    def _map(self, name: str, latent: Array) -> Array:
        return self.matrices[name] @ latent if name in self.matrices else latent

    def _undetermined(self, names: tuple[str, ...]) -> int:
        if any(name not in self.matrices for name in names):
            return 0
        maps = [self.matrices[name] for name in names]
        length, touched = maps[0].shape[1], add_up(map(column_squares, maps))
        if (rows := self._row_space(names)) is not None:
            return length - rows.shape[1]
        return max(length - sum(h.shape[0] for h in maps), int(np.sum(touched == 0)))

    def _row_space(self, names: tuple[str, ...]) -> np.ndarray | None:
        """What some data sets see of the latent axis, if each has an H of moderate size."""
        assert self.spectrum is not None
        if any(name not in self.matrices for name in names) or not self.spectrum.is_exact:
            return None
        maps = (self.matrices[name] for name in names)
        stacked = np.concatenate([dense(h) / np.linalg.norm(entries_of(h)) for h in maps])
        vectors, values, _ = np.linalg.svd(hermitian(stacked), full_matrices=False)
        return vectors[:, values > 2e-7 * values[0]]

    def _least_squares(self, layout: Layout, factors: Factors) -> Array:
        """The latent columns whose images best line up with the factors, whatever their lengths.

        The best lengths are the leading eigenvector of a small matrix for each column, found by
        repeated squaring. Where any lengths would do, they stay equal.
        """
        assert self.spectrum is not None
        columns, xp = self.columns(layout), namespace(*factors.values())
        size = cols.count(columns)
        backs = [self.spectrum.into(self._back(layout, n, factor)) for n, factor in factors.items()]
        sees = {n: np.isin(np.arange(size), columns[n]) for n in factors}
        totals = add_up(self.spectrum.diagonals[n][:, None] * sees[n] for n in factors)
        gives = (totals > 1e-12 * totals.max()) / xp.maximum(totals, 1e-12 * totals.max())
        stack = xp.stack(backs, axis=-1).swapaxes(-2, -3)  # Component, row, data set.
        power = hermitian(stack) @ (gives.T[..., None] * stack)
        for _ in range(16):
            power = power @ power
            power = power / xp.maximum(abs(power).max(axis=(-2, -1), keepdims=True), 1e-30)
        lengths = power @ np.linspace(1, 1.001, len(backs), dtype=np.float32)[:, None]
        return unit(self.spectrum.out_of(gives * (stack @ lengths)[..., 0].mT))
