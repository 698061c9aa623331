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
from jaxcpd.couplings.exact import Exact
from jaxcpd.couplings.layout import Layout
from jaxcpd.couplings.low_rank import LowRank, metric_of
from jaxcpd.couplings.maps import (
    SparseMap,
    adjoint_times,
    as_map,
    column_squares,
    dense,
    entries_of,
    nonnegative_preimage,
    row_space,
)
from jaxcpd.couplings.noisy import Noisy
from jaxcpd.couplings.spectrum import Spectrum, spectrum
from jaxcpd.data.checks import finite_matrix, known
from jaxcpd.linalg.arrays import Array, Scalar, add_up, hermitian, is_traced, pad, squared, unit
from jaxcpd.linalg.metric import Metric
from jaxcpd.linalg.node import changed
from jaxcpd.linalg.solves import Quadratic, mean_gram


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
            noisy = changed(self.noise, centre=changed(self, noise=None))
            return noisy.bind(layout, context._replace(constrained=False))
        if not self.matrices:
            return Exact().bind(layout, context)
        what = f"Linear on mode {layout.mode!r}"
        known(self.matrices, layout.names, what, "data set with that mode")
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
        bounds, size = None, max(defaults.LOW_RANK // len(self.matrices), 2)
        if context.constrained and not is_traced(self.matrices):
            bounds = {name: LowRank.of(matrix, size) for name, matrix in self.matrices.items()}
        return changed(self, spectrum=spectrum(maps, latent[layout.names[0]]), bounds=bounds)

    def params(self, layout: Layout, factors: Factors) -> Params:
        """Columns of a data set without an H, and least squares where there is none."""
        columns = self.columns(layout)
        plain = {name: factor for name, factor in factors.items() if name not in self.matrices}
        if len({k for name in plain for k in columns[name]}) == cols.count(columns):
            return {"latent": cols.first_of_each(plain, columns)}
        backs = {name: self._back(layout, name, factor) for name, factor in factors.items()}
        return {"latent": self._spectrum.lined_up(backs, columns)}

    def nonnegative(self, layout: Layout, params: Params, factors: Factors) -> Params:
        """Only the constraint tells how the images under several wide matrices go together."""
        latent, columns = params["latent"].copy(), self.columns(layout)
        for names, own in self._views(layout).items():
            maps = [self.matrices[name] for name in names if name in self.matrices]
            if 1 < len(names) == len(maps) and sum(h.shape[0] for h in maps) <= defaults.NNLS_ROWS:
                for k in own:
                    images = [unit(factors[name])[:, columns[name].index(k)] for name in names]
                    latent[:, k] = nonnegative_preimage(maps, images)
        return {"latent": unit(latent)}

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
            ends = np.cumsum([bases[name].shape[1] for name in names])
            members = (layout.member(n)._replace(components=tuple(range(ends[-1]))) for n in names)
            quadratics, identity = {}, np.eye(ends[-1])
            for name, end in zip(names, ends):
                weight = precisions[name] / self._mean_square(name)
                target = bases[name] @ identity[end - bases[name].shape[1] : end]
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
        latent = self._spectrum.solved(source, self._lifted(source, columns), rough)
        return None if latent is None else self._map(target, latent)

    def unseen(self, layout: Layout, seen: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        sizes = {name: abs(matrix) for name, matrix in self.matrices.items()}
        touched = sum(
            sizes[n].T @ (1.0 * s[:, None]) if n in sizes else s[:, None] for n, s in seen.items()
        )
        blind = np.asarray(touched == 0, float)
        return {
            name: np.asarray((sizes[name] @ blind if name in sizes else blind) > 0) for name in seen
        }

    def undetermined(self, layout: Layout, seen: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Those that do not lie in the span of the observed rows. Very large H are not searched."""
        found = {name: np.zeros_like(rows) for name, rows in seen.items()}
        for names in self._views(layout) if self._spectrum.is_exact else ():
            direct = [seen[name] for name in names if name not in self.matrices]
            free = ~np.any([np.zeros(self._length(layout), bool), *direct], axis=0)
            maps = {n: dense(self.matrices[n])[:, free] for n in names if n in self.matrices}
            observed = [h[seen[name]] for name, h in maps.items() if h[seen[name]].any()]
            span = row_space(observed) if observed else np.zeros((free.sum(), 0))
            for name in names:
                if name in maps:
                    inside, whole = (
                        squared(h).sum(axis=1) for h in (maps[name] @ span, maps[name])
                    )
                    found[name] |= ~seen[name] & (inside < 0.999 * whole)
                else:
                    found[name][free] |= squared(span).sum(axis=1) < 0.999
        return found

    def notes(self, layout: Layout) -> list[str]:
        blind = max(map(self._blind, self._views(layout)))
        return [
            f"The matrices of mode {layout.mode!r} leave {blind} dimensions of its latent factor "
            "undetermined. Each data set's own factor is fitted, but latent and fuse show only one "
            "of many answers. Smooth can choose among them."
        ] * bool(blind)

    def shortest(self, layout: Layout, latent: np.ndarray) -> np.ndarray:
        latent = latent.copy()
        for names, own in self._views(layout).items():
            if (rows := self._row_space(names)) is not None:
                latent[:, own] = rows @ (hermitian(rows) @ latent[:, own])
        return latent

    def inverse(self, layout: Layout, params: Params, grams: Factors) -> Callable[[Params], Params]:
        columns, batch = self.columns(layout), params["latent"].ndim - 2
        size = cols.count(columns)
        grams = {n: cols.spread_gram(mean_gram(grams[n], batch), columns[n], size) for n in columns}
        solve = self._spectrum.sylvester(grams, layout.total)
        return lambda descent: {"latent": solve(descent["latent"])}

    def metric(self, layout: Layout, params: Params, grams: Factors) -> Metric | None:
        if self.bounds is None:
            return None
        return metric_of(self.bounds, self.columns(layout), grams, params["latent"].ndim)

    def adjoint(self, layout: Layout, matrices: Factors) -> Params:
        return {"latent": layout.total({n: self._back(layout, n, m) for n, m in matrices.items()})}

    def padded(self, layout: Layout, name: str, rows: int) -> Coupling | None:
        matrix = self.matrices.get(name)
        if matrix is None or isinstance(matrix, SparseMap):
            return None
        return changed(self, matrices=self.matrices | {name: pad(matrix, (rows, matrix.shape[1]))})

    def stackable(self, layout: Layout) -> Coupling | None:
        """A stack has no `metric`, which a few data sets would miss more than they gain."""
        few = self.bounds is not None and len(self.bounds) <= defaults.FEW_MATRICES
        return None if few else changed(self, bounds=None)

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

    def _blind(self, names: tuple[str, ...]) -> int:
        if any(name not in self.matrices for name in names):
            return 0
        maps = [self.matrices[name] for name in names]
        length, touched = maps[0].shape[1], add_up(map(column_squares, maps))
        if (rows := self._row_space(names)) is not None:
            return length - rows.shape[1]
        return max(length - sum(h.shape[0] for h in maps), int(np.sum(touched == 0)))

    def _row_space(self, names: tuple[str, ...]) -> np.ndarray | None:
        """What some data sets see of the latent axis, if each has an H of moderate size."""
        moderate = self._spectrum.is_exact and all(name in self.matrices for name in names)
        return row_space([self.matrices[name] for name in names]) if moderate else None

    @property
    def _spectrum(self) -> Spectrum:
        assert self.spectrum is not None
        return self.spectrum
