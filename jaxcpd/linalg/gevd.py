"""CP factors of one small tensor by a generalised eigenvalue decomposition (GEVD)."""

import math
from collections.abc import Sequence

import numpy as np

from jaxcpd.linalg.arrays import unit
from jaxcpd.linalg.products import project, unfold
from jaxcpd.linalg.subspaces import leading


def gevd_axes(shape: Sequence[int], rank: int) -> list[int] | None:
    """The two axes that make a matrix pencil of this rank, or `None` if the shape has none."""
    axes = sorted(range(len(shape)), key=lambda axis: -shape[axis])
    slices = math.prod(shape[axis] for axis in axes[2:])
    return axes[:2] if shape[axes[1]] >= rank and slices >= 2 else None


class Gevd:
    """Factors from the generalised eigenvectors of two slices; exact for a noiseless tensor.

    Every mixture of slices is A D B' with D diagonal, so the eigenvectors of one times the inverse
    of another are the columns of A.
    """

    def __init__(self, tensor: np.ndarray, rank: int) -> None:
        self.tensor, self.rank, self.axes = tensor, rank, gevd_axes(tensor.shape, rank)
        if self.axes is not None:
            bases = {axis: leading([unfold(tensor, axis)], rank)[0] for axis in self.axes}
            core = project(tensor, [bases.get(axis) for axis in range(tensor.ndim)])
            slices = np.moveaxis(core, self.axes, (0, 1)).reshape(rank * rank, -1)
            self._basis, self._mixtures = bases[self.axes[0]], leading([slices], max(rank, 2))

    def factors(self, rng: np.random.Generator | None = None) -> list[np.ndarray] | None:
        """From the two dominant mixtures or, given `rng`, two random ones that favour those."""
        if self.axes is None:
            return _from_rank_one_slices(self.tensor, self.rank, rng)
        (mixtures, strengths), rank = self._mixtures, self.rank
        if rng is not None:
            mixtures = (mixtures * strengths) @ rng.standard_normal((len(strengths), 2))
        first, second = (mixtures[:, k].reshape(rank, rank) for k in (0, -1 if rank == 1 else 1))
        values, vectors = np.linalg.eig(second @ np.linalg.pinv(first))
        if not np.iscomplexobj(self.tensor):
            # Noise can merge two real eigenvalues into a conjugate pair, in the same plane.
            vectors = np.where(values.imag < 0, vectors.imag, vectors.real)
        return factors_given(self.tensor, self.axes[0], self._basis @ vectors)


def _from_rank_one_slices(
    tensor: np.ndarray, rank: int, rng: np.random.Generator | None
) -> list[np.ndarray] | None:
    """Factors when only one length reaches the rank, by simultaneous diagonalisation.

    The slices across the long axis span one matrix of rank one for each component. A mixture w of
    slices has rank one if its 2 x 2 minors vanish, which is a linear condition on w w'. The
    solutions of that condition form a tensor that does have a pencil.
    """
    long, short, *_ = sorted(range(tensor.ndim), key=lambda axis: -tensor.shape[axis])
    rows = tensor.shape[short]
    columns = tensor.size // (rows * tensor.shape[long])
    minors = rows * (rows - 1) * columns * (columns - 1)
    if not 1 < rank <= min(tensor.shape[long], 50) or minors < 2 * rank * (rank - 1):
        return None
    unfolded = np.moveaxis(tensor, (long, short), (0, 1)).reshape(tensor.shape[long], -1)
    slices = leading([unfolded.T], rank)[0].T
    stacked = slices.reshape(rank * rows, columns)
    pairs = (stacked @ stacked.conj().T).reshape(rank, rows, rank, rows)
    overlaps = np.einsum("tisj,ujri->rstu", pairs, pairs, optimize=True).reshape(rank**2, -1)
    first, second = np.triu_indices(rank)
    symmetric = np.zeros((rank, rank, len(first)))
    symmetric[first, second, range(len(first))] = symmetric[second, first, range(len(first))] = 1
    symmetric = unit(symmetric.reshape(rank**2, -1))
    solutions = symmetric @ np.linalg.eigh(symmetric.T @ overlaps @ symmetric)[1][:, -rank:]
    mixtures = Gevd(solutions.reshape(rank, rank, rank), rank).factors(rng)
    assert mixtures is not None
    return factors_given(tensor, long, unfolded @ np.linalg.pinv(mixtures[0].T @ slices))


def factors_given(tensor: np.ndarray, axis: int, factor: np.ndarray) -> list[np.ndarray]:
    """All factors from one of full column rank, whose pseudo-inverse isolates each component."""
    shape = tensor.shape[:axis] + tensor.shape[axis + 1 :]
    rest = np.linalg.pinv(factor) @ unfold(tensor, axis)
    factors = []
    for length in shape[:-1]:
        left, values, right = np.linalg.svd(rest.reshape(len(rest), length, -1), False)
        factors.append(left[:, :, 0].T)
        rest = values[:, :1] * right[:, 0]
    factors.append(rest.T)
    factors.insert(axis, factor)
    return factors
