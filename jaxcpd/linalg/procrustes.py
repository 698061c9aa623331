"""Matrices with orthonormal columns, one for each slice of an evolving mode."""

import jax
import numpy as np

from jaxcpd.linalg.arrays import Array, namespace, one_at_a_time
from jaxcpd.linalg.node import Node
from jaxcpd.linalg.products import as_slices, as_stack


def polar(matrices: Array) -> Array:
    """The nearest with orthonormal columns, which solve the orthogonal Procrustes problem."""
    xp = namespace(matrices)

    def nearest(matrix: Array) -> Array:
        left, _, right = xp.linalg.svd(matrix, full_matrices=False)
        return left @ right

    if xp is np:  # LAPACK would raise for the whole batch if one start has overflowed.
        return nearest(
            matrices
            if np.isfinite(matrices.sum())
            else np.where(np.isfinite(matrices), matrices, 0)
        )
    return one_at_a_time(lambda own: jax.lax.map(nearest, own), matrices)


def gram_schmidt(matrices: Array) -> Array:
    """The Q of each QR decomposition, which unlike `polar` can be differentiated anywhere."""
    xp, rest = namespace(matrices), matrices.mT.copy()
    limits, columns = np.finfo(rest.dtype), []
    if xp is np:
        overlaps = rest @ matrices
        overlaps -= (overlaps[..., :1, :1] > 0.5) * np.eye(rest.shape[-2])
        if abs(overlaps).max() < 64 * limits.eps:
            return matrices
    for _ in range(rest.shape[-2]):
        first, rest = rest[..., :1, :], rest[..., 1:, :]
        columns.append(first / xp.sqrt(xp.maximum(first @ first.mT, limits.tiny**0.5)))
        rest = rest - (rest @ columns[-1].mT) * columns[-1]
    return xp.concatenate(columns, axis=-2).mT.copy()


class BlockDiagonal(Node):
    """A basis for each slice, as one matrix that `lift` and `lower` take."""

    blocks: Array

    def __matmul__(self, stack: Array) -> Array:
        return as_stack(self.blocks @ as_slices(stack, len(self.blocks)))

    def conj(self) -> "BlockDiagonal":
        return self

    def swapaxes(self, first: int, second: int) -> "BlockDiagonal":
        return BlockDiagonal(self.blocks.swapaxes(first, second))
