"""Factors that are linear images of a common one (Cohen et al. 2016, Eq. 17)."""

from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxcpd import defaults
from jaxcpd.couplings import columns as cols
from jaxcpd.couplings.base import Context, Coupling, LinearCoupling, Target
from jaxcpd.couplings.block import Factors, Params
from jaxcpd.couplings.layout import Layout
from jaxcpd.couplings.maps import SparseMap, Spectrum, as_map, diagonalise, spectrum
from jaxcpd.couplings.noisy import Noisy
from jaxcpd.data.checks import known
from jaxcpd.linalg.arrays import Array, add_up, hermitian, namespace, pad, unit
from jaxcpd.linalg.node import changed
from jaxcpd.linalg.solves import diagonal, mean_gram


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

    def __init__(self, matrices: Mapping[str, Any], sigma: Any = None) -> None:
        if not isinstance(matrices, Mapping):
            raise TypeError("Linear takes a mapping from a data set's name to its matrix H.")
        self.matrices = {
            n: as_map(h, f"The matrix H of data set {n!r}") for n, h in matrices.items()
        }
        self.noise = None if sigma is None else Noisy(sigma)
        self.spectrum = None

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
            if matrix.dtype.kind == "c" and context.dtype.kind != "c":
                raise TypeError(f"{what} is complex, but the data is real.")
        if len(set(latent.values())) > 1:
            raise ValueError(
                f"The data sets disagree on the latent length of mode {layout.mode!r}: {latent}. "
                "It is the number of columns of each H, and the length of a data set with none."
            )
        return changed(self, spectrum=spectrum(maps, latent[layout.names[0]]))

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

    def aligns(self, name: str) -> bool:
        return name not in self.matrices

    def targets(self, layout: Layout, name: str | None, spreads: bool) -> list[Target]:
        return [] if name in self.matrices else super().targets(layout, name, spreads)

    def carry(
        self, columns: np.ndarray, source: str, target: str, rough: bool
    ) -> np.ndarray | None:
        if source not in self.matrices:
            return self._map(target, columns)
        matrix = self.matrices[source]
        if matrix.shape[1] > defaults.DENSE_LATENT:
            return self._map(target, matrix.conj().T @ columns) if rough else None
        latent, _, rank, _ = np.linalg.lstsq(matrix, columns, rcond=1e-2)
        return self._map(target, latent) if rough or rank == matrix.shape[1] else None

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
        columns = self.columns(layout)
        views = {
            tuple(n for n, own in columns.items() if k in own) for k in range(cols.count(columns))
        }
        blind = max(self._undetermined(names) for names in views)
        return [
            f"The matrices of mode {layout.mode!r} leave {blind} dimensions of its latent factor "
            "undetermined. Each data set's own factor is fitted, but latent and fuse show only one "
            "of many answers. A constraint such as Smooth can choose among them."
        ] * bool(blind)

    def inverse(self, layout: Layout, params: Params, grams: Factors) -> Callable[[Params], Params]:
        """Diagonalise on both sides; for two data sets that solves the Sylvester equation."""
        assert self.spectrum is not None
        left, columns = self.spectrum, self.columns(layout)
        grams = {
            n: cols.spread_gram(mean_gram(grams[n]), own, cols.count(columns))
            for n, own in columns.items()
        }
        seen = {name: diagonal(gram) * left.diagonals[name].mean() for name, gram in grams.items()}
        scale = jnp.where((squares := layout.total(seen)) > 0, squares, 1) ** -0.5
        grams = {name: gram * jnp.outer(scale, scale) for name, gram in grams.items()}
        right, sizes = diagonalise(grams, layout.total)
        right = scale[:, None] * right
        curvature = layout.total({n: jnp.outer(left.diagonals[n], sizes[n]) for n in grams})
        floor = defaults.GRAM_SHIFT * jnp.finfo(curvature.dtype).eps * curvature.max()
        give = jnp.where(floor > 0, 1 / (curvature + floor), 0)
        return lambda descent: {
            "latent": left.out_of(give * (left.into(descent["latent"]) @ right)) @ hermitian(right)
        }

    def adjoint(self, layout: Layout, matrices: Factors) -> Params:
        return {"latent": layout.total({n: self._back(layout, n, m) for n, m in matrices.items()})}

    def padded(self, layout: Layout, name: str, rows: int) -> Coupling | None:
        matrix = self.matrices.get(name)
        if matrix is None or isinstance(matrix, SparseMap):
            return None
        return changed(self, matrices=self.matrices | {name: pad(matrix, (rows, matrix.shape[1]))})

    def stackable(self, layout: Layout) -> Coupling:
        return self

    def _back(self, layout: Layout, name: str, matrix: Array) -> Array:
        columns = self.columns(layout)
        matrix = self.matrices[name].conj().T @ matrix if name in self.matrices else matrix
        return cols.spread(matrix, columns[name], cols.count(columns))

    def _map(self, name: str, latent: Array) -> Array:
        return self.matrices[name] @ latent if name in self.matrices else latent

    def _undetermined(self, names: tuple[str, ...]) -> int:
        if any(name not in self.matrices for name in names):
            return 0
        maps = [self.matrices[name] for name in names]
        length = maps[0].shape[1]
        if length > defaults.DENSE_LATENT:
            touched = sum(abs(h).T @ np.ones((h.shape[0], 1)) for h in maps)
            return max(length - sum(h.shape[0] for h in maps), int(np.sum(touched == 0)))
        stacked = np.concatenate([h / np.linalg.norm(h) for h in maps])
        return length - int(np.linalg.matrix_rank(stacked, rtol=2e-7))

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
        power = xp.einsum("nir,ir,mir->rnm", xp.stack(backs).conj(), gives, xp.stack(backs))
        for _ in range(16):
            power = power @ power
            power = power / xp.maximum(abs(power).max(axis=(1, 2), keepdims=True), 1e-30)
        lengths = power @ np.linspace(1, 1.001, len(backs), dtype=np.float32)
        return unit(self.spectrum.out_of(gives * xp.einsum("nir,rn->ir", xp.stack(backs), lengths)))
