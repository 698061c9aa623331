"""Passes over the slices of an evolving mode, which give each a basis and a core.

The best B_k lies in the span of X_k C. So a basis for X_k V, where V spans C, loses nothing. The
rows of all modes but the evolving one are flattened.
"""

import math
from typing import NamedTuple

import numpy as np

from jaxcpd import defaults
from jaxcpd.data.stack import Stack
from jaxcpd.data.stored import Values
from jaxcpd.forms.base import noise_edge
from jaxcpd.forms.faults import check_values, is_ordinary
from jaxcpd.linalg.arrays import squared
from jaxcpd.linalg.products import as_stack
from jaxcpd.linalg.subspaces import leading, orthonormal, probe


class FirstPass(NamedTuple):
    """The rows that have any data, their norm, and about their leading `directions`.

    If those rows have gaps, the norm is NaN.
    """

    stack: Stack
    norm: float
    directions: np.ndarray

    @classmethod
    def of(cls, name: str, values: Values, axes: tuple[int, int], rank: int) -> "FirstPass":
        """From one pass, which is also a step of subspace iteration.

        If the slices are many, that begins where one over a few of them has led.
        """
        given = Stack.of(values, axes)
        width, count = math.prod(given.shape[1:]), len(given.present)
        start = probe(width, min(rank + defaults.SPARE, width))
        some = given.present & (np.arange(count) % defaults.SLICE_SAMPLE == 0)[:, None]
        if count > 2 * defaults.SLICE_SAMPLE and some.any():
            start = cls._over(name, Stack(values, axes, some), start).directions
        found = cls._over(name, given, start)
        if not (np.isnan(found.norm) or is_ordinary(found.norm)):
            check_values(name, values)
        return found

    @classmethod
    def _over(cls, name: str, given: Stack, start: np.ndarray) -> "FirstPass":
        values, axes, present = given.values, given.axes, given.present.copy()

        def sums(k: int, rows: np.ndarray) -> tuple[float, np.ndarray]:
            rows = rows.reshape(len(rows), -1)
            if not np.isfinite(energy := np.vdot(rows, rows)):
                if np.isinf(rows).any():
                    check_values(name, values)
                present[k, given.present[k]] = seen = ~np.isnan(rows).all(axis=1)
                energy = np.vdot(rows := rows[seen], rows)
            return energy, (rows @ start).T @ rows

        energy, image = 0.0, 0 * start.T
        for own, part in given.each(sums):
            energy, image = energy + own, image + part
        directions = orthonormal(image.T) if is_ordinary(energy**0.5) else start
        return cls(Stack(values, axes, present), energy**0.5, directions)


class SliceCores(NamedTuple):
    """Slice k, over the norm of all, is about bases[k] @ cores[k].

    The bases hold the slices' images of the `spanned` directions. `right` and `strengths` are the
    leading right singular vectors and values of all the cores' rows.
    """

    bases: np.ndarray
    cores: np.ndarray
    spanned: np.ndarray
    right: np.ndarray
    strengths: np.ndarray

    @classmethod
    def of(cls, bases: np.ndarray, cores: np.ndarray, spanned: np.ndarray) -> "SliceCores":
        rows = as_stack(cores)
        return cls(
            bases,
            cores,
            spanned,
            *leading([rows.T @ orthonormal(rows @ spanned)], spanned.shape[1]),
        )

    @classmethod
    def projected(
        cls, stack: Stack, norm: float, directions: np.ndarray, size: int
    ) -> "SliceCores":
        """From one pass. Each basis has `size` columns, which are zero beyond a slice's length."""
        (count, longest), padded = stack.present.shape, np.zeros((len(directions), size))
        padded[:, : directions.shape[1]] = directions
        bases = np.zeros((count, longest, min(size, longest)))
        cores = np.zeros((count, bases.shape[-1], len(directions)))

        def project(k: int, rows: np.ndarray) -> None:
            rows = rows.reshape(len(rows), -1)
            basis = np.linalg.qr(rows @ padded)[0]
            bases[k, stack.present[k], : basis.shape[1]] = basis
            cores[k, : basis.shape[1]] = (basis.T / norm) @ rows

        list(stack.each(project))
        return cls.of(bases, cores, directions)

    @classmethod
    def leading(cls, first_pass: FirstPass, rank: int, size: int) -> "SliceCores":
        """Passes go on until the bases hold most of each of the leading directions."""
        directions = first_pass.directions[:, :size]
        if (lacking := min(size, len(directions)) - directions.shape[1]) > 0:
            directions = orthonormal(directions, probe(len(directions), lacking, 1))
        for _ in range(defaults.HOSVD_PASSES):
            found = cls.projected(first_pass.stack, first_pass.norm, directions, size)
            clear = found.clear(rank)
            if (squared(directions.T @ found.right[:, :clear]).sum(axis=0) > defaults.HELD).all():
                break
            directions = found.right
        return found

    def left(self, rank: int) -> float:
        """The share of the squared norm that no model of this rank can explain."""
        return max(1 - float(squared(self.strengths[:rank]).sum()), 0)

    def clear(self, rank: int) -> int:
        """How many directions, up to the rank, are stronger than noise."""
        least = defaults.CLEAR_OF_NOISE * self._noise_edge(rank) + defaults.NOISE_FLOOR**2
        return int((self.strengths[:rank] ** 2 > least).sum())

    def rival(self, rank: int) -> float:
        """About the squared strength of the next direction."""
        return self._noise_edge(rank) + squared(self.strengths[rank : rank + 1]).sum()

    def _noise_edge(self, rank: int) -> float:
        shape = int(np.count_nonzero(self.bases[..., 0])), len(self.right)
        return noise_edge(shape) * self.left(rank) / math.prod(shape)
