"""Variances of a coupled model's entries from its Fisher information, with the scale fixed."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from jaxcpd.couplings.columns import spread_gram
from jaxcpd.data.checks import fits_in_memory
from jaxcpd.linalg.arrays import squared
from jaxcpd.linalg.products import gram, row_grams
from jaxcpd.linalg.subspaces import lower, orthonormal

Key: TypeAlias = tuple[str, ...]
"""Names a latent matrix. A data set's weights are one too, of one row, under the key (name,)."""

Latents: TypeAlias = Mapping[Key, np.ndarray]


class View(NamedTuple):
    """A data set: for its weights and then each axis, the latent matrix and the columns seen."""

    name: str
    axes: list[tuple[Key, list[int]]]
    mask: np.ndarray | None
    priors: list[np.ndarray]


def variances(latents: Latents, views: Sequence[View], precisions: Mapping[str, float]) -> Latents:
    """The variance of each entry of each latent matrix, for factors of unit-norm columns.

    No matrix spans all parameters. Where a mode has no gaps, changes outside its factor's span are
    independent of all else, so only coordinates within it are kept. Of the modes that remain, the
    longest is eliminated row by row.
    """
    masked = {key for view in views if view.mask is not None for key, _ in view.axes}
    bases = {
        k: orthonormal(x) for k, x in latents.items() if k not in masked and len(x) > x.shape[1]
    }
    information = _Information({k: lower(bases.get(k), x) for k, x in latents.items()}, views)
    for view in views:
        information.add(view, precisions[view.name])
    roots, found = information.roots()
    for key, root in roots.items():
        if key in bases:
            inside = np.einsum("arn,brn->abr", root, root)
            beyond = np.diag(_inverse(information.rows[key][0]))
            found[key] = np.einsum("ia,abr,ib->ir", bases[key], inside, bases[key], optimize=True)
            found[key] += np.outer(1 - squared(bases[key]).sum(axis=1), beyond)
        else:
            found[key] = found.get(key, 0) + squared(root).sum(axis=-1)
    return found


class _Information:
    """J^T J: a Gram matrix for each row of the `long` matrix, a dense rest, and their cross."""

    def __init__(self, latents: Latents, views: Sequence[View]) -> None:
        self.latents, self.views = latents, views
        keys = [[key for key, _ in view.axes[1:]] for view in views]
        once = {key for own in keys for key in own} - {
            k for own in keys for k in own if own.count(k) > 1
        }
        tall = [key for key in latents if key in once and len(latents[key]) > latents[key].shape[1]]
        self.long = max(tall, key=lambda key: latents[key].size, default=None)
        self.places, size = {}, 0
        for key, x in latents.items():
            self.places[key] = np.arange(x.size).reshape(x.shape) + size * (key != self.long)
            size += x.size * (key != self.long)
        tail = 0 if self.long is None else latents[self.long].size
        fits_in_memory(
            48 * size * (size + tail), "The information matrix", "Fill the gaps, or lower the rank."
        )
        self.rows = {key: np.zeros((*x.shape, x.shape[1])) for key, x in latents.items()}
        self.dense, self.cross = np.zeros((size, size)), np.zeros((tail, size))

    def add(self, view: View, precision: float) -> None:
        factors = [self.latents[key][:, own] for key, own in view.axes]
        mask = None if view.mask is None else view.mask[None].astype(float)
        for axis, (key, own) in enumerate(view.axes):
            grams = gram(factors, axis) if mask is None else row_grams(mask, factors, axis)
            self.rows[key] += precision * spread_gram(grams, own, self.latents[key].shape[1])
        for (key, own), prior in zip(view.axes[1:], view.priors):
            self.rows[key] += spread_gram(prior, own, self.latents[key].shape[1])
        for k, m in itertools.permutations(range(len(factors)), 2):
            (first, mine), (second, theirs) = view.axes[k], view.axes[m]
            if second == self.long:
                continue
            rest = [factor for axis, factor in enumerate(factors) if axis not in (k, m)]
            if mask is None:
                grams = gram(rest)
            else:
                pairs = np.moveaxis(mask, (k, m), (0, 1)).reshape(-1, *map(len, rest))
                grams = row_grams(pairs, [rest[0], *rest], 0)
                grams = grams.reshape(len(factors[k]), len(factors[m]), *grams.shape[1:])
            block = precision * grams * factors[m][None, :, :, None] * factors[k][:, None, None, :]
            rows = self.places[first][:, mine][:, None, :, None]
            columns = self.places[second][:, theirs][None, :, None, :]
            (self.cross if first == self.long else self.dense)[rows, columns] += block

    def roots(self) -> tuple[dict[Key, np.ndarray], dict[Key, np.ndarray]]:
        """A square root of each matrix's covariance; and what the long rows add by themselves."""
        for key, places in self.places.items():
            if key != self.long:
                self.dense[places[:, :, None], places[:, None, :]] += _alive(self.rows[key])
        self._fix_scales()
        own = {}
        if self.long is not None:
            inverse, long = _inverse(_alive(self.rows[self.long])), self.latents[self.long]
            pulled = inverse @ self.cross.reshape(*long.shape, -1)
            self.dense -= self.cross.T @ pulled.reshape(long.size, -1)
        root = _inverse_root(self.dense)
        roots = {key: root[places] for key, places in self.places.items() if key != self.long}
        if self.long is not None:
            roots[self.long] = -pulled @ root
            own = self._own_variances(self.long, inverse)
        return self._normalised(roots), own

    def _fix_scales(self) -> None:
        """Pin each column's length, or for the long matrix a weight that goes with the column."""
        diagonal = np.diag(self.dense).copy()
        for key, x in self.latents.items():
            if len(key) > 1 and key != self.long:
                for places, column in zip(self.places[key].T, x.T):
                    self.dense[np.ix_(places, places)] += diagonal[places].mean() * np.outer(
                        column, column
                    )
        pinned: dict[int, int] = {}
        for view in self.views:
            for own in (own for key, own in view.axes if key == self.long):
                pinned |= dict(zip(own, self.places[view.axes[0][0]][0]))
        for place in pinned.values():
            self.dense[place, place] += diagonal[place]

    def _normalised(self, roots: dict[Key, np.ndarray]) -> dict[Key, np.ndarray]:
        """Move each column's change of length into the weights, which undoes the pinning."""
        stretches = {
            k: np.einsum("ir,irn->rn", self.latents[k], roots[k]) for k in roots if len(k) > 1
        }
        moved = {k: roots[k] - self.latents[k][:, :, None] * s for k, s in stretches.items()}
        for (weights, _), *axes in (view.axes for view in self.views):
            stretch = sum(stretches[key][own] for key, own in axes)
            moved[weights] = roots[weights] + self.latents[weights][:, :, None] * stretch
        return moved

    def _own_variances(self, key: Key, inverse: np.ndarray) -> dict[Key, np.ndarray]:
        """The same move, for the part of each long row's error that is independent of all else."""
        long, spread = self.latents[key], np.diagonal(inverse, 0, 1, 2)
        stretch = (long**2 * spread).sum(axis=0)
        found = {key: spread * (1 - 2 * long**2) + long**2 * stretch}
        for (weights, _), *axes in (view.axes for view in self.views):
            for own in (own for other, own in axes if other == key):
                found[weights] = self.latents[weights] ** 2 * stretch[own]
        return found


def _alive(grams: np.ndarray) -> np.ndarray:
    """Entries that nothing observes get information of their own, and so affect no others."""
    return grams + (np.diagonal(grams, 0, 1, 2) == 0)[:, :, None] * np.eye(grams.shape[1])


def _inverse_root(matrices: np.ndarray) -> np.ndarray:
    scale = np.maximum(np.diagonal(matrices, 0, -2, -1), 1e-300)[..., None] ** -0.5
    values, vectors = np.linalg.eigh(matrices * scale * scale.swapaxes(-1, -2))
    if values.min() < 1e-11:
        raise ValueError(
            "There are no standard errors, because the model is not unique: some change of its "
            "factors leaves the fit as it is. Lower the rank, or couple to a tensor."
        )
    return scale * vectors / np.sqrt(values[..., None, :])


def _inverse(matrices: np.ndarray) -> np.ndarray:
    root = _inverse_root(matrices)
    return root @ root.swapaxes(-1, -2)
