"""Coordinates in which the normal equations of a linear coupling are diagonal."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxcpd import defaults
from jaxcpd.couplings.columns import Columns, count
from jaxcpd.couplings.maps import column_squares, dense, entries_of
from jaxcpd.linalg.arrays import Array, add_up, hermitian, namespace, one_at_a_time, unit
from jaxcpd.linalg.solves import as_diagonal, diagonal
from jaxcpd.linalg.subspaces import lift, orthonormal, outside

Total = Callable[[Mapping[str, Array]], Array]
"""A sum over data sets."""


class Spectrum(NamedTuple):
    """A `basis` V that makes each data set's H^H H nearly diagonal, and those `diagonals`.

    For two data sets it does so exactly. V has zero columns for directions that none sees. If it
    only rescales, it is kept as a stack of one column of scales.

    On a long axis, V spans only the matrices' `rows`. Whatever lies outside those is seen alike by
    all data sets that have no H, and follows V's coordinates as it is.
    """

    basis: Array
    diagonals: dict[str, Array]
    rows: Array | None = None

    def into(self, matrix: Array) -> Array:
        if self._rescales:
            return self.basis[0] * matrix
        inside = hermitian(self.basis) @ matrix
        if self.rows is None:
            return inside
        return namespace(inside).concatenate([inside, outside(self.rows, matrix)], axis=-2)

    def out_of(self, matrix: Array) -> Array:
        if self._rescales:
            return self.basis[0] * matrix
        size = self.basis.shape[1]
        inside = self.basis @ matrix[..., :size, :]
        return inside if self.rows is None else inside + outside(self.rows, matrix[..., size:, :])

    def sylvester(self, grams: Mapping[str, Array], total: Total) -> Callable[[Array], Array]:
        """Solves sum of H^H H X gram = a matrix, by diagonalising on both sides."""
        xp = namespace(*grams.values())
        seen = total({n: diagonal(gram) * self.diagonals[n].mean() for n, gram in grams.items()})
        scale = xp.where(seen > 0, seen, 1)[..., None] ** -0.5
        right, sizes = diagonalise({n: gram * scale * scale.mT for n, gram in grams.items()}, total)
        right = scale * right
        curvature = total({n: self.diagonals[n][:, None] * sizes[n][..., None, :] for n in grams})
        give = (curvature > 0) / xp.where(curvature > 0, curvature, 1)
        return lambda matrix: self.out_of(give * (self.into(matrix) @ right)) @ hermitian(right)

    def solved(self, name: str, back: np.ndarray, rough: bool) -> np.ndarray | None:
        """X from one data set's H^H H X, if that determines it well, or else if `rough` will do."""
        seen = self.diagonals[name][:, None]
        clear = seen > defaults.CLEARLY_SEEN * seen.max()
        if not (rough or (clear.all() and self.is_exact)):
            return None
        return self.out_of(self.into(back) * clear / np.where(clear, seen, 1))

    def lined_up(self, backs: Mapping[str, Array], columns: Columns) -> Array:
        """The latent columns whose images best line up with some factors, given H^H times those.

        The factors' best lengths are the leading eigenvector of a small matrix for each column,
        found by repeated squaring. Where any lengths would do, they stay equal.
        """
        xp, numbers = namespace(*backs.values()), np.arange(count(columns))
        totals = add_up(self.diagonals[n][:, None] * np.isin(numbers, columns[n]) for n in backs)
        gives = (totals > 1e-12 * totals.max()) / xp.maximum(totals, 1e-12 * totals.max())
        # By component, row and data set.
        stack = xp.stack(list(map(self.into, backs.values())), axis=-1).swapaxes(-2, -3)
        power = hermitian(stack) @ (gives.T[..., None] * stack)
        for _ in range(16):
            power = power @ power
            power = power / xp.maximum(abs(power).max(axis=(-2, -1), keepdims=True), 1e-30)
        lengths = power @ np.linspace(1, 1.001, len(backs), dtype=np.float32)[:, None]
        return unit(self.out_of(gives * (stack @ lengths)[..., 0].mT))

    @property
    def is_exact(self) -> bool:
        """Whether V spans all that the matrices see, and so reveals their ranks."""
        return not self._rescales

    @property
    def _rescales(self) -> bool:
        return self.basis.ndim == 3


def spectrum(maps: Mapping[str, Any], length: int) -> Spectrum:
    """`None` is the identity."""
    given = [h for h in maps.values() if h is not None]
    xp, height = namespace(*map(entries_of, given)), sum(h.shape[0] for h in given)
    small = (
        min(length, height) <= defaults.DENSE_SPECTRUM and length * height <= defaults.DENSE_MAPS
    )
    if not small:
        sums = {
            n: np.ones((length, 1)) if h is None else column_squares(h) for n, h in maps.items()
        }
        total = add_up(sums.values())
        scale = (total > 0) / xp.sqrt(xp.where(total > 0, total, 1))
        return Spectrum(scale[None], {name: (s * scale**2)[:, 0] for name, s in sums.items()})
    thin = 2 * height < length or length > defaults.DENSE_SPECTRUM
    rows = orthonormal(*(hermitian(dense(h)) for h in given)) if thin else None
    identity = xp.eye(height if thin else length)
    images = {n: dense(h) for n, h in maps.items() if h is not None}
    images = images if rows is None else {name: image @ rows for name, image in images.items()}
    grams = {n: hermitian(images[n]) @ images[n] if n in images else identity for n in maps}
    basis, diagonals = diagonalise(grams, lambda parts: add_up(parts.values()))
    if rows is None or len(given) == len(maps):
        return Spectrum(lift(rows, basis), diagonals)
    rest = {name: np.full(length, float(h is None)) for name, h in maps.items()}
    return Spectrum(rows @ basis, {n: xp.concatenate([diagonals[n], rest[n]]) for n in maps}, rows)


def diagonalise(grams: Mapping[str, Array], total: Total) -> tuple[Array, dict[str, Array]]:
    """A basis that diagonalises the first matrix and the sum of all, and each one's diagonal."""
    xp = namespace(*grams.values())

    def eigh(matrix: Array) -> tuple[Array, Array]:
        finite = xp.where(xp.isfinite(matrix), matrix, 0)
        return one_at_a_time(lambda m: tuple(xp.linalg.eigh(m)), finite)

    def of_unit_trace(gram: Array) -> Array:
        trace = diagonal(gram).sum(axis=-1)[..., None, None]
        return gram / xp.where(trace > 0, trace, 1)

    balanced = [total({name: of_unit_trace(gram)}) for name, gram in grams.items()]
    values, vectors = eigh(add_up(balanced))
    seen = values > 100 * xp.finfo(values.dtype).eps * values[..., -1:]
    basis = vectors * (seen / xp.sqrt(xp.where(seen, values, 1)))[..., None, :]
    # Unseen directions get the eigenvalue -1, which keeps them from mixing with the others.
    basis = basis @ eigh(hermitian(basis) @ balanced[0] @ basis - as_diagonal(1.0 * ~seen))[1]
    sizes = {n: (basis.conj() * (g @ basis)).real.sum(axis=-2) for n, g in grams.items()}
    # What is only rounding must be zero, or it would be inverted.
    share = defaults.GRAM_SHIFT * xp.finfo(values.dtype).eps
    return basis, {n: s * (s > share * s.max(axis=-1, keepdims=True)) for n, s in sizes.items()}
