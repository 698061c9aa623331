"""A test of a coupling against its contract."""

from collections.abc import Mapping

import jax
import numpy as np

from jaxcpd.couplings.base import Context, Coupling
from jaxcpd.couplings.block import Params
from jaxcpd.couplings.layout import Layout, Member
from jaxcpd.linalg.arrays import Tree, squared, unit
from jaxcpd.linalg.products import times_gram
from jaxcpd.linalg.solves import Quadratic
from jaxcpd.linalg.subspaces import probe
from jaxcpd.linalg.trees import inner, value_and_gradient


def check_coupling(
    coupling: Coupling, lengths: Mapping[str, int] | None = None, rank: int = 3, seed: int = 0
) -> None:
    """Try a coupling on random factors, and raise `AssertionError` where it breaks the contract.

    It checks shapes, that `params` undoes `factors`, that both run under `jit` and `vmap`, that a
    basis is asked for only if the coupling cannot tell coordinates from factors, that `inverse` is
    positive, and that `update` leads to the least loss of its block.

    Args:
        lengths: The mode's length in each data set; by default 12 in "a" and in "b".
    """
    members = (
        Member(n, size, tuple(range(rank))) for n, size in (lengths or {"a": 12, "b": 12}).items()
    )
    layout, rng = Layout("mode", tuple(members)), np.random.default_rng(seed)
    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        coupling = coupling.bind(layout, Context(np.dtype(float), lambda: 1))
        drawn = {m.name: unit(rng.standard_normal((m.length, rank))) for m in layout.members}
        params = coupling.params(layout, drawn)
        _check_factors(coupling, layout, params, drawn)
        _check_basis(coupling, layout, params, drawn)
        mixes = {name: rng.standard_normal((rank + 5, rank)) for name in drawn}
        grams = {name: 100 * mix.T @ mix for name, mix in mixes.items()}
        made = coupling.factors(layout, params)
        wanted = {n: made[n] + 0.05 * rng.standard_normal(made[n].shape) for n in drawn}
        _check_update(
            coupling, layout, params, {n: Quadratic(g, wanted[n] @ g) for n, g in grams.items()}
        )


def _require(condition: Tree, fault: str) -> None:
    if not condition:
        raise AssertionError(fault)


def _check_factors(coupling: Coupling, layout: Layout, params: Params, drawn: Params) -> None:
    made = dict(coupling.factors(layout, params))
    shapes, wanted = ({name: f.shape for name, f in fs.items()} for fs in (made, drawn))
    _require(shapes == wanted, f"factors gives shapes {shapes}, not {wanted}.")

    def round_trip(factors: Params) -> Params:
        return dict(coupling.factors(layout, coupling.params(layout, factors)))

    again = jax.jit(jax.vmap(round_trip))({name: unit(f)[None] for name, f in made.items()})
    for name, factor in made.items():
        cosines = np.abs((unit(factor) * unit(again[name][0])).sum(axis=0))
        _require(np.allclose(cosines, 1), f"params does not give back the factor of {name!r}.")


def _check_basis(coupling: Coupling, layout: Layout, params: Params, drawn: Params) -> None:
    kind = coupling.basis(layout)
    if kind in ("none", "latent"):
        return
    turns = {
        n: probe(len(f), len(f), k * (kind == "own")) for k, (n, f) in enumerate(drawn.items())
    }
    turned = coupling.params(layout, {name: turns[name] @ f for name, f in drawn.items()})
    before, after = coupling.factors(layout, params), coupling.factors(layout, turned)
    same = all(np.allclose(turns[name] @ before[name], after[name]) for name in drawn)
    _require(
        same and np.isclose(_cost(coupling, layout, params), _cost(coupling, layout, turned)),
        f"basis is {kind!r}, but the coupling depends on the coordinates. Return 'none'.",
    )


def _cost(coupling: Coupling, layout: Layout, params: Params) -> Tree:
    penalty = coupling.penalty(layout, params, coupling.initial())
    squares = sum(squared(r).sum() for r in jax.tree.leaves(coupling.residuals(layout, params)))
    return squares + (0 if penalty is None else penalty)


def _check_update(
    coupling: Coupling, layout: Layout, params: Params, quadratics: Mapping[str, Quadratic]
) -> None:
    def loss(params: Params) -> Tree:
        factors = coupling.factors(layout, params)
        fits = (
            inner(factors[n], times_gram(factors[n], g) - 2 * t) for n, (g, t) in quadratics.items()
        )
        return sum(fits) + _cost(coupling, layout, params)

    first, slope = value_and_gradient(loss, params)
    inverse = coupling.inverse(layout, params, {name: q.gram for name, q in quadratics.items()})
    _require(
        inner(slope, inverse(slope)) > 0, "inverse is not positive, or the loss is not finite."
    )
    if coupling.overrides("penalty") and not coupling.overrides("update"):
        return
    update = jax.jit(lambda params: coupling.update(layout, params, quadratics))
    for _ in range(200):
        params = update(params)
        _require(
            not coupling.linear or loss(params) <= first + 1e-9 * abs(first),
            "update raises the loss.",
        )
    left = value_and_gradient(loss, params)[1]
    _require(
        inner(left, left) <= 1e-8 * inner(slope, slope),
        "Repeating update does not reach a point where the block's gradient is zero.",
    )
