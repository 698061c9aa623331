"""Factors that differ from a common one in only a few entries, rows or columns."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcpd import defaults
from jaxcpd.couplings.base import Context, Coupling, own
from jaxcpd.couplings.block import Factors, Params
from jaxcpd.couplings.columns import count, first_of_each, spread, take
from jaxcpd.couplings.exact import Exact
from jaxcpd.couplings.layout import Layout
from jaxcpd.data.checks import listed, positive
from jaxcpd.linalg.arrays import Array, Scalar, namespace, phase, squared, unit
from jaxcpd.linalg.node import changed, static
from jaxcpd.linalg.products import times_gram
from jaxcpd.linalg.solves import diagonal, invert, mean_gram

GROUPS = {"entry": (), "row": (-1,), "column": (-2,)}
"""The axes along which a norm is taken."""


class Fused(Coupling):
    """Adds strength x the sum over data sets of |C_n - C|, on unit-norm columns, to the loss.

    Most differences are then exactly zero. One survives if it exceeds about
    strength x (sigma / weight)^2, where weight is its component's. Of the hard constraints, its
    mode takes only `NonNegative`.

    Args:
        by: "entry" is the l1 norm. "row" and "column" are the group lasso, the sum of their
            Euclidean norms, under which few indices or few components differ.
    """

    strength: Scalar
    by: str = static()
    positive: bool = static()

    def __init__(self, strength: float, by: Literal["entry", "row", "column"] = "entry") -> None:
        if not isinstance(by, str) or by not in GROUPS:
            raise ValueError(f"by must be one of {listed(GROUPS)}, not {by!r}.")
        self.strength = positive(strength, "The strength of Fused", or_zero=True)
        self.by, self.positive = by, False

    def bind(self, layout: Layout, context: Context) -> Coupling:
        layout.require_one_length()
        if others := [kind for kind in context.projections if kind != "NonNegative"]:
            raise ValueError(
                f"Fused cannot keep to {others[0]} on mode {layout.mode!r}. Of the constraints "
                "that need projecting onto, it takes only NonNegative. Use Noisy instead."
            )
        return changed(self, positive=bool(context.projections))

    def params(self, layout: Layout, factors: Factors) -> Params:
        """Each data set's own parameter is its difference from the latent factor."""
        columns, xp = self.columns(layout), namespace(*factors.values())
        first = first_of_each(factors, columns)
        first = first * phase((first * squared(first)).sum(axis=0, keepdims=True)).conj()
        turned = {
            n: f * phase((f.conj() * take(first, columns[n])).sum(axis=0, keepdims=True))
            for n, f in factors.items()
        }
        if self.positive:
            turned = {name: unit(xp.maximum(factor, 0)) for name, factor in turned.items()}
        latent = unit(Exact().adjoint(layout, turned)["latent"])
        return {"latent": latent} | {
            own(n): f - take(latent, columns[n]) for n, f in turned.items()
        }

    def factors(self, layout: Layout, params: Params) -> Factors:
        sums = {
            n: take(params["latent"], k) + params[own(n)] for n, k in self.columns(layout).items()
        }
        if self.positive:
            sums = {name: namespace(x).where(x < 0, 0, x) for name, x in sums.items()}
        return {name: unit(x) for name, x in sums.items()}

    def cost(self, layout: Layout, params: Params) -> Scalar:
        latent, columns = unit(params["latent"]), self.columns(layout)
        gaps = (f - take(latent, columns[n]) for n, f in self.factors(layout, params).items())
        return self.strength * sum(_norms(gap, GROUPS[self.by]).sum() for gap in gaps)

    def proximal(self, layout: Layout, point: Params, stiffness: Params, anchor: Params) -> Params:
        """Soft thresholding of the differences, with all columns' unit norms linearised."""
        columns = self.columns(layout)

        def stack(params: Params, absent: float = 0) -> Array:
            """The latent factor, and then the differences in its columns."""
            size, own_ones = count(columns), {n: jnp.ones_like(params[own(n)]) for n in columns}
            parts = (
                spread(params[own(n)] - absent * own_ones[n], k, size) + absent
                for n, k in columns.items()
            )
            return jnp.stack([params["latent"], *parts])

        even = {key: jnp.broadcast_to(stiffness[key], (1, x.shape[1])) for key, x in point.items()}
        seen = stack(jax.tree.map(jnp.ones_like, even))
        step = _Step(stack(point), stack(even, 1), seen * _sums(stack(anchor)), seen, self)
        latent, *differences = step.solved()
        return {"latent": latent} | {
            own(n): take(d, columns[n]) for n, d in zip(columns, differences)
        }

    @property
    def granularity(self) -> Literal["column", "matrix"]:
        return "matrix" if self.by == "row" else "column"

    def inverse(self, layout: Layout, params: Params, grams: Factors) -> Callable[[Params], Params]:
        """Each parameter by itself."""
        each = Exact().grams(layout, grams) | {own(name): gram for name, gram in grams.items()}
        inverses = {key: invert(gram + _ridge(gram)) for key, gram in each.items()}
        return lambda descent: {key: times_gram(descent[key], inverses[key]) for key in descent}

    def scale(self, latent: Array) -> Array:
        return np.ones(latent.shape[1])

    @property
    def odd(self) -> bool:
        return True

    @property
    def shares_rows(self) -> bool:
        return True

    def carry(
        self, columns: np.ndarray, source: str, target: str, rough: bool
    ) -> np.ndarray | None:
        return columns

    def describe(self) -> str:
        return f"Fused({float(self.strength):g}, by={self.by!r})"


class _Step(NamedTuple):
    """The proximal step, through its dual: a multiplier for the norm of each column of each factor.

    Arrays hold the latent factor's part and then each data set's. `normals` are the factors at
    which the norms are linearised, and `seen` marks the columns that a data set has.
    """

    point: Array
    stiffness: Array
    normals: Array
    seen: Array
    coupling: Fused

    def solved(self) -> Array:
        """By Newton's method. Only its last step carries a derivative, which is then exact."""
        held: _Step = jax.lax.stop_gradient(self)
        lengths = defaults.BACKTRACK ** jnp.arange(defaults.FUSED_LENGTHS, dtype=self.seen.dtype)
        small = defaults.GRAM_SHIFT**0.5 * jnp.finfo(self.seen.dtype).eps

        def step(state: tuple) -> tuple:
            taken, multipliers, excess = state
            trials = (
                multipliers + lengths[:, None, None, None] * held.newton(multipliers, excess)[None]
            )
            values, excesses = jax.vmap(held.dual)(trials)
            # Near the solution the dual is flat to rounding, and the excess judges better.
            best = jnp.where(abs(excesses[0]).max() < abs(excess).max() / 2, 0, values.argmax())
            return taken + 1, trials[best], excesses[best]

        def running(state: tuple) -> Array:
            return (state[0] < defaults.FUSED_STEPS) & (abs(state[2]).max() > small)

        zero = jnp.zeros_like(held.seen)
        found = jax.lax.while_loop(running, step, (0, zero, held.dual(zero)[1]))[1]
        excess = self.dual(found)[1]
        return self.primal(found + held.newton(found, excess - jax.lax.stop_gradient(excess)))

    def newton(self, multipliers: Array, excess: Array) -> Array:
        size = excess.size
        slopes = -jax.jacfwd(lambda own: self.dual(own)[1])(multipliers).reshape(size, size)
        least = jnp.finfo(slopes.dtype).eps ** defaults.FUSED_DAMPING / self.stiffness.ravel()
        return (invert((slopes + slopes.T) / 2 + jnp.diag(least)) @ excess.ravel()).reshape(
            excess.shape
        )

    def dual(self, multipliers: Array) -> tuple[Array, Array]:
        """The Lagrangian at its minimiser, and by how much the linearised norms exceed 1 there."""
        found, coupling = self.primal(multipliers), self.coupling
        lengths = (self.normals.conj() * (2 * _sums(found) - self.normals)).real
        excess = lengths.sum(axis=-2, keepdims=True) - self.seen
        cost = coupling.strength * _norms(found[1:], GROUPS[coupling.by]).sum()
        distance = (self.stiffness * squared(found - self.point)).sum()
        return distance + cost + (multipliers * excess).sum(), excess

    def primal(self, multipliers: Array) -> Array:
        pushes, axes = multipliers * self.normals, GROUPS[self.coupling.by]
        pushed = self.point - jnp.concatenate([pushes.sum(0)[None], pushes[1:]]) / self.stiffness
        latent, wanted, stiffness = pushed[:1], pushed[1:], self.stiffness[1:]
        threshold = self.coupling.strength / (2 * stiffness)
        kept = _kept(wanted, threshold, axes)
        if not self.coupling.positive:
            return jnp.concatenate([latent, kept * wanted])

        def clip(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
            """A data set whose entry is held at zero pulls the latent one up with it."""
            common, kept = state
            if axes:
                lowest = -common / jnp.maximum(kept, defaults.SHORTEST_STEP)
                kept = _kept(jnp.where(wanted < lowest, lowest, wanted), threshold, axes)
                ties = stiffness / jnp.maximum(kept, defaults.SHORTEST_STEP) * (kept > 0)
            else:
                ties = stiffness
            ties = ties * (kept * wanted < -common)
            pulled = self.stiffness[:1] * latent - (ties * kept * wanted).sum(0, keepdims=True)
            pulled = pulled / (self.stiffness[:1] + ties.sum(0, keepdims=True))
            return jnp.where(pulled > 0, pulled, 0), kept

        rounds = defaults.FUSED_CLIPS if axes else len(wanted)
        common, kept = jax.lax.fori_loop(0, rounds, clip, (jnp.where(latent > 0, latent, 0), kept))
        return jnp.concatenate([common, jnp.where(kept * wanted < -common, -common, kept * wanted)])


def _sums(stack: Array) -> Array:
    """The factors, from the latent one and the differences."""
    return jnp.concatenate([stack[:1], stack[:1] + stack[1:]])


def _norms(matrix: Array, axes: tuple[int, ...]) -> Array:
    """With a derivative of zero at zero."""
    xp, squares = namespace(matrix), squared(matrix).sum(axis=axes, keepdims=True)
    return xp.where(squares > 0, xp.sqrt(xp.where(squares > 0, squares, 1)), 0)


def _kept(matrix: Array, threshold: Array, axes: tuple[int, ...]) -> Array:
    """The share of each group that soft thresholding leaves."""
    norms = _norms(matrix, axes)
    return jnp.where(norms > threshold, 1 - threshold / jnp.where(norms > 0, norms, 1), 0)


def _ridge(gram: Array) -> Array:
    """A row with no data still has the cost's pull."""
    own = jnp.diag(diagonal(mean_gram(gram)))
    return defaults.LBFGS_DAMPING * own.reshape((1,) * (gram.ndim - 2) + own.shape)
