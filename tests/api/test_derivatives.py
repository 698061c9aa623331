"""Derivatives of `solve`, against finite differences. A share of the cases runs here."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from synthetic import dense

import jaxcpd as cpd

pytestmark = [pytest.mark.usefixtures("x64"), pytest.mark.newest]

RNG = np.random.default_rng(0)
SHARED, *PRIVATE = (np.maximum(RNG.normal(0.6, 0.6, (n, 2)), 0) for n in (12, 8, 7, 9, 6))
TRUTH = {
    "a": cpd.CP(np.ones(2), [SHARED, *PRIVATE[:2]]),
    "b": cpd.CP(np.ones(2), [SHARED, *PRIVATE[2:]]),
}
VALUES = {name: RNG.normal(dense(*model), 0.15) for name, model in TRUTH.items()}
PROBES = {name: RNG.standard_normal(values.shape) for name, values in VALUES.items()}
DATA = {n: cpd.Data(VALUES[n], tuple(m), sigma=0.15) for n, m in (("a", "sij"), ("b", "skl"))}
TILT = 0.1 * RNG.standard_normal((12, 12))

COUPLINGS = {
    "exact": lambda t: cpd.Exact(),
    "partial": lambda t: cpd.Partial(1),
    "independent": lambda t: cpd.Independent(),
    "subspace": lambda t: cpd.Subspace(),
    "noisy": lambda t: cpd.Noisy(0.05 + 0.03 * t),
    "linear": lambda t: cpd.Linear({"b": np.eye(12) + t * TILT}),
    "fused": lambda t: cpd.Fused(20 + 10 * t),
    "rows": lambda t: cpd.Fused(30 + 10 * t, by="row"),
    "custom": lambda t: cpd.Custom(lambda f: (500 + 300 * t) * jnp.sum((f["a"] - f["b"]) ** 2)),
}
CONSTRAINTS = {
    "free": lambda t: {},
    "nonnegative": lambda t: dict.fromkeys("sijkl", cpd.NonNegative()),
    "private": lambda t: dict.fromkeys("ijkl", cpd.NonNegative()),
    "l1": lambda t: {"i": cpd.Sparse(30 + 20 * t)},
    "smooth": lambda t: {"i": cpd.Smooth(30 + 20 * t), "k": cpd.Ridge(0.01 + 0.01 * t)},
    "simplex": lambda t: {"i": cpd.Simplex()},
    "orthogonal": lambda t: {"i": cpd.Orthogonal()},
    "unimodal": lambda t: {"i": cpd.Unimodal()},
    "fixed": lambda t: {"i": cpd.Fixed(PRIVATE[0] + t * TILT[:8, :2])},
    "proximal": lambda t: {"i": cpd.Proximal(lambda m: jnp.clip(m, 0.1 + 0.05 * t, 0.5))},
}
EVERY = [
    *((c, k) for c in COUPLINGS for k in ("free", "private" if c == "subspace" else "nonnegative")),
    *(("exact", k) for k in list(CONSTRAINTS)[3:]),
]
QUICK = [("linear", "nonnegative"), ("custom", "free"), ("exact", "orthogonal")]


def measured(problem, params):
    models = problem.models(params)
    return sum(jnp.einsum("ijk,r,ir,jr,kr", PROBES[n], w, *f) for n, (w, f) in models.items())


def moved(problem, t):
    return problem.replace(
        values={"a": VALUES["a"] + t * PROBES["a"] / 10}, sigma={"b": 0.15 + t / 20}
    )


@pytest.mark.parametrize(
    "coupling, constraint", EVERY if os.environ.get("EVERY_COMBINATION") else QUICK
)
def test_gradients_agree_with_finite_differences(coupling, constraint):
    def model(t):
        return {
            "couplings": {"s": COUPLINGS[coupling](t)},
            "constraints": CONSTRAINTS[constraint](t),
        }

    base = cpd.Problem(DATA, 2, **model(0.0))

    def outputs(t):
        problem = moved(base, t).replace(**model(t))
        params, status = cpd.solve(problem, problem.params(TRUTH))
        return (jnp.stack([measured(problem, params), status.loss]),) * 2

    both = jax.jit(jax.jacrev(outputs, has_aux=True))
    differences = (both(1e-3)[1] - both(-1e-3)[1]) / 2e-3
    np.testing.assert_allclose(both(0.0)[0], differences, rtol=1e-3)


def test_the_derivative_is_the_same_from_any_start_solver_and_direction():
    base = cpd.Problem(DATA, 2)
    optimum = base.params(cpd.fit(base))

    def output(t, params, solver):
        return measured(problem := moved(base, t), cpd.solve(problem, params, solver)[0])

    slope = jax.jit(jax.grad(output))(0.0, base.params(TRUTH), cpd.ALS())
    forward = jax.jit(jax.jacfwd(output))(0.0, optimum, cpd.Optax(optax.adam(1e-4)))
    np.testing.assert_allclose(forward, slope, rtol=1e-4)
    with pytest.raises(ValueError, match="no implicit derivative"):
        jax.eval_shape(jax.grad(output), 0.0, optimum, cpd.ALS("blue"))


def test_a_solve_that_is_cut_short_has_no_gradient_and_spoils_no_other():
    base = cpd.Problem(DATA, 2)
    starts = jax.tree.map(
        lambda *x: jnp.stack(x), base.params(cpd.fit(base)), base.init(jax.random.key(0))
    )

    def outputs(t):
        problem = moved(base, t)

        def one(params):
            params, status = cpd.solve(problem, params, cpd.ALS(tol=1e-9, max_steps=3))
            return measured(problem, params) + status.loss, status.converged

        return jax.vmap(one)(starts)

    slopes, converged = jax.jit(jax.jacrev(outputs, has_aux=True))(0.0)
    assert converged.tolist() == np.isfinite(slopes).tolist() == [True, False]


def test_complex_data_has_derivatives_too():
    values = VALUES["a"] * np.exp(1j * np.arange(7))
    base = cpd.Problem(values, 2)
    start = base.params(cpd.fit(base))

    @jax.jit
    @jax.value_and_grad
    def output(t):
        problem = base.replace(values={"data": values + t * (1 + 2j) * PROBES["a"] / 10})
        weights, factors = problem.models(cpd.solve(problem, start, cpd.ALS())[0])["data"]
        return jnp.einsum("ijk,r,ir,jr,kr", PROBES["a"], weights, *factors).imag

    np.testing.assert_allclose(output(0.0)[1], (output(1e-3)[0] - output(-1e-3)[0]) / 2e-3, 1e-3)
