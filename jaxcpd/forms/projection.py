"""What one pass over a data set yields."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxcpd.data.blocks import reduce_blocks
from jaxcpd.data.stored import Index, Values
from jaxcpd.forms.faults import NotFinite
from jaxcpd.linalg.arrays import Array, Scalar, double, hermitian, is_traced, namespace, squared
from jaxcpd.linalg.products import mode_product, project, project_all_but_one
from jaxcpd.linalg.programs import compiled


class Projection(NamedTuple):
    """A data set, divided by its norm `scale`, in orthonormal `bases` (`None` is the identity).

    `sides[k]` is projected along every axis but k. The sides give the next, better bases, and the
    full data's gradient for any model within these ones.
    """

    bases: tuple[Array | None, ...]
    sides: tuple[Array, ...]
    core: Array
    scale: Scalar
    approximate: tuple[int, ...] = ()
    """The axes whose sides are only approximate."""
    sampled: bool = False
    """Whether the bases come from only a sample of the data."""
    better: dict[int, Array] | None = None
    """The leading subspaces of the sides, if they have been found."""
    residual: Scalar | None = None
    """What is `lost`, where single precision has had to measure it."""

    @property
    def lost(self) -> Scalar:
        """The share of the squared norm that lies outside the bases."""
        if self.residual is not None:
            return self.residual
        return namespace(self.core).maximum(1 - squared(self.core).sum(), 0)


def rebased(known: Projection, bases: Sequence[Array | None]) -> Projection | None:
    """The projection in other bases without a pass, which is possible if at most one differs.

    The core is exact. The other axes' sides lack what only the new basis sees outside their own.
    """
    moved = [axis for axis, basis in enumerate(bases) if basis is not known.bases[axis]]
    if len(moved) != 1 or moved[0] in known.approximate:
        return None if moved else known
    (axis,), sides = moved, list(known.sides)
    old, new = known.bases[axis], bases[axis]
    core = sides[axis] if new is None else mode_product(sides[axis], new.conj(), axis)
    for k, basis in enumerate(bases):
        if basis is None:
            sides[k] = core
        elif k != axis:
            beyond = sides[k] - mode_product(known.core, basis.T, k)
            beyond = beyond if old is None else mode_product(beyond, old.T, axis)
            beyond = beyond if new is None else mode_product(beyond, new.conj(), axis)
            sides[k] = mode_product(core, basis.T, k) + beyond
    approximate = tuple(k for k, basis in enumerate(bases) if basis is not None and k != axis)
    return Projection(tuple(bases), tuple(sides), core, known.scale, approximate)


def one_pass(
    values: Values, bases: Sequence[Array | None], scale: Scalar | None = None
) -> Projection:
    """Project the data in one pass, which also measures its norm if that is not given."""
    whole = all(basis is None for basis in bases)
    if whole and type(values) is np.ndarray and scale is not None and not is_traced(scale):
        core = np.divide(values, scale, dtype=double(values.dtype), order="C")
        return Projection(tuple(bases), (core,) * core.ndim, core, scale)
    if isinstance(values, np.ndarray) and values.flags.fnc and not is_traced(bases):
        flipped = one_pass(values.T, bases[::-1], scale)
        sides = tuple(np.ascontiguousarray(side.T) for side in flipped.sides[::-1])
        return Projection(tuple(bases), sides, np.ascontiguousarray(flipped.core.T), flipped.scale)
    axes = [axis for axis, basis in enumerate(bases) if basis is not None]
    if is_traced((values, bases)):
        values = jax.numpy.asarray(values)
        values = values.astype(jax.numpy.result_type(values, float))
        parts = project_all_but_one(values, bases) if axes else [values]
        norm = jax.numpy.linalg.norm(values.ravel())
    else:
        parts, norm = _stream(values, bases, axes, measure=scale is None)
    scale = norm if scale is None else scale
    with np.errstate(all="ignore"):  # The caller looks at the norm before anything else.
        parts = [part / scale for part in parts]
        first = [b if axis in axes[:1] else None for axis, b in enumerate(bases)]
        core = project(parts[0], first)
    by_axis, residual = dict(zip(axes, parts)), None
    if is_traced(core) and axes:
        kept = project(core, [None if basis is None else hermitian(basis) for basis in bases])
        residual = squared(values / scale - kept).sum()
    sides = tuple(by_axis.get(k, core) for k in range(len(bases)))
    return Projection(tuple(bases), sides, core, scale, residual=residual)


def _stream(
    values: Values, bases: Sequence[Array | None], axes: list[int], measure: bool
) -> tuple[list[Array], Array]:
    whole = [axis for axis, basis in enumerate(bases) if basis is None]

    def kernel(block: Array, index: Index) -> list[Array]:
        rows = [None if b is None else b[rows] for b, rows in zip(bases, index)]
        if namespace(block) is np:
            energy = _finite(np.vdot(block, block).real if measure else np.zeros(()))
            return [energy, *(project_all_but_one(block, rows) if axes else [block])]
        energy, parts = compiled(_energy_and_sides, block, rows)
        return [_finite(energy), *(parts or [block])]

    kept = [(), *([(axis, *whole) for axis in axes] or [tuple(whole)])]
    thin = any(basis is not None and 8 * basis.shape[1] <= len(basis) for basis in bases)
    energy, *parts = reduce_blocks(values, kernel, kept, thin)
    return parts, np.sqrt(energy)


def _finite(energy: Array) -> Array:
    if not np.isfinite(energy):
        raise NotFinite
    return energy


def _energy_and_sides(block: Array, bases: Sequence[Array | None]) -> tuple[Array, list[Array]]:
    """One program serves every pass on a device."""
    whole = all(basis is None for basis in bases)
    return squared(block).sum(), [] if whole else project_all_but_one(block, bases)
