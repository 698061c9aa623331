"""Constraints hold exactly, and the fit is optimal under them."""

import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.optimize
from synthetic import dense, loss_of, noisy, normal, relative_error, study, unit, worst_match

import jaxcpd as cpd

SETS, LENGTHS = {"t": "sij", "m": "sk"}, {"s": 24, "i": 8, "j": 7, "k": 9}


def sparse_positive(rng, shape):
    return np.maximum(normal(rng, shape) + 0.5, 0)


def with_shared(factor, snr=15):
    rng = np.random.default_rng(1)
    factors = [factor, unit(normal(rng, (8, 3))), unit(normal(rng, (7, 3)))]
    return {"t": cpd.Data(noisy(rng, factors, snr)[0], tuple("sij"))}, {
        "t": cpd.CP(np.ones(3), factors)
    }


def patterned(matrix):
    return matrix * (np.arange(24)[:, None] % 8 != np.arange(3))


def bumps():
    return np.exp(-(((np.arange(24)[:, None] - np.array([5, 12, 20])) / 4) ** 2))


def test_exact_non_negative_data_is_fitted_to_the_end():
    data, _, _ = study(
        {"t": "ijk"}, {"i": 8, "j": 7, "k": 6}, 3, None, draw=lambda rng, shape: rng.random(shape)
    )
    for init in ("auto", "random"):
        result = cpd.fit(data, 3, constraints=cpd.NonNegative(), init=init)
        assert result.converged and relative_error(result, data) < 1e-6


def test_non_negative_factors_solve_their_least_squares_problems():
    data, truth, _ = study(SETS, LENGTHS, 3, 10, draw=sparse_positive)
    result = cpd.fit(data, 3, constraints=cpd.NonNegative())
    (wt, (_, a, b)), (wm, (_, k)) = result["t"], result["m"]
    design = np.vstack(
        [
            np.einsum("ir,jr,r->ijr", a, b, wt).reshape(-1, 3) / result.sigma["t"],
            k * wm / result.sigma["m"],
        ]
    )
    rows = np.hstack([data[name].values.reshape(24, -1) / result.sigma[name] for name in "tm"])
    expected = np.array([scipy.optimize.nnls(design, row)[0] for row in rows])
    np.testing.assert_allclose(result.latent("s"), expected, atol=1e-5)
    assert (result.latent("s") == 0).any() and worst_match(result, truth) > 0.97
    adam = cpd.fit(
        data, 3, constraints=cpd.NonNegative(), solver=cpd.Optax(optax.adam(0.003)), starts=1
    )
    assert adam.loss == pytest.approx(result.loss, rel=1e-6) and adam.latent("s").min() == 0


@pytest.mark.parametrize(
    "coupling",
    [
        cpd.Noisy(0.05),
        cpd.Linear({"m": np.eye(24)}),
        cpd.Custom(lambda f: 24 * jnp.sum((f["t"] - f["m"]) ** 2) / 0.05**2),
    ],
    ids=lambda coupling: type(coupling).__name__,
)
@pytest.mark.long
def test_constraints_and_gaps_with_other_couplings(coupling):
    data, truth, _ = study(SETS, LENGTHS, 3, 20, draw=sparse_positive)
    data["m"].values[2, 3] = np.nan
    result = cpd.fit(
        data, 3, couplings={"s": coupling}, constraints={"s": cpd.NonNegative()}, starts=2
    )
    assert result.converged and worst_match(result, truth) > 0.99
    assert result.factor("t", "s").min() == result.factor("m", "s").min() == 0


@pytest.mark.long
def test_a_constraint_on_one_data_set():
    rng = np.random.default_rng(0)
    latent = np.hstack([sparse_positive(rng, (24, 1)), normal(rng, (24, 2))])
    data, _ = with_shared(latent)
    data["m"] = cpd.Data(noisy(rng, [latent[:, :1], normal(rng, (9, 1))], 15)[0], ("s", "k"))
    result = cpd.fit(data, {"t": 3, "m": 1}, constraints={("m", "s"): cpd.NonNegative()}, starts=2)
    assert result.factor("m", "s").min() == 0 and result.factor("t", "s")[:, 1:].min() < -0.1


def test_the_unimodal_projection_is_the_best_of_all_splits(x64):
    columns = normal(np.random.default_rng(0), (19, 6)) + 2 * np.sin(np.arange(19) / 5)[:, None]
    found = cpd.Unimodal().project(columns, 1, columns)
    for column, fit in zip(columns.T, found.T):
        isotonic = scipy.optimize.isotonic_regression
        fits = [
            np.r_[isotonic(column[:k]).x, isotonic(column[k:], increasing=False).x]
            for k in range(1, 19)
        ]
        np.testing.assert_allclose(
            fit, min(fits, key=lambda f: np.sum((f - column) ** 2)), atol=1e-12
        )


def test_unimodal_and_non_negative_together():
    data, truth = with_shared(bumps(), 5)
    result = cpd.fit(data, 3, constraints={"s": [cpd.NonNegative(), cpd.Unimodal()]}, starts=2)
    assert worst_match(result, truth) > 0.98 and result.factor("t", "s").min() >= 0
    for column in result.factor("t", "s").T:
        peak = column.argmax()
        assert (np.diff(column[: peak + 1]) >= 0).all() and (np.diff(column[peak:]) <= 0).all()


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.long
def test_simplex(axis):
    factor = np.random.default_rng(0).dirichlet([0.4] * 3, 24)
    data, truth = with_shared(factor, 25)
    result = cpd.fit(data, 3, constraints={"s": cpd.Simplex(axis)})
    found = result.factor("t", "s")
    assert result.converged and worst_match(result, truth) > 0.995 and found.min() >= 0
    np.testing.assert_allclose(found.sum(axis), 1, atol=1e-14)
    assert result.loss == pytest.approx(loss_of(result, data, result.sigma))
    assert result.loss < loss_of(truth, data, result.sigma)


def test_orthogonal():
    data, truth = with_shared(
        np.linalg.qr(normal(np.random.default_rng(0), (24, 3)))[0] * [5, 2, 1], 25
    )
    result = cpd.fit(data, 3, constraints={"s": cpd.Orthogonal()})
    weights, (found, a, b) = result["t"]
    left, _, right = np.linalg.svd(
        np.einsum("sij,ir,jr,r->sr", data["t"].values, a, b, weights), False
    )
    np.testing.assert_allclose(found.T @ found, np.eye(3), atol=1e-13)
    np.testing.assert_allclose(found, left @ right, atol=1e-5)
    assert worst_match(result, truth) > 0.99


def test_fixed_comes_back_as_it_is():
    factor = normal(np.random.default_rng(0), (24, 3)) * [1e-3, 1, 50]
    data, truth = with_shared(unit(factor) * [1, 2, 3], 30)
    result = cpd.fit(data, 3, constraints={"s": cpd.Fixed(factor)})
    np.testing.assert_array_equal(result.factor("t", "s"), factor)
    assert worst_match(result, truth) > 0.999


def test_proximal_keeps_what_its_function_depends_on():
    pattern = np.arange(24)[:, None] % 3 != np.arange(3)
    data, truth = with_shared(pattern * normal(np.random.default_rng(0), (24, 3)))
    result = cpd.fit(data, 3, constraints={"s": cpd.Proximal(lambda x: x * pattern)})
    found = result.factor("t", "s")
    assert not found[~pattern].any() and worst_match(result, truth) > 0.99
    np.testing.assert_allclose(np.linalg.norm(found, axis=0), 1)


@pytest.mark.parametrize(
    ("constraint", "formula"),
    [
        (cpd.Smooth(3000), lambda w, c: 3000 * np.sum(np.diff(c, 2, axis=0) ** 2)),
        (cpd.Sparse(60), lambda w, c: 60 * np.abs(c).sum()),
        (cpd.Ridge(0.05), lambda w, c: 0.05 * np.sum(w**2)),
    ],
    ids=["Smooth", "Sparse", "Ridge"],
)
@pytest.mark.long
def test_soft_constraints_follow_their_formulas(constraint, formula):
    data, _ = with_shared(bumps(), 10)
    result = cpd.fit(data, 3, constraints={"s": constraint}, starts=2)
    sigma, (weights, (found, a, b)) = result.sigma["t"], result["t"]

    def loss(factor):
        error = np.sum((data["t"].values - dense(weights, [factor, a, b])) ** 2) / sigma**2
        return error + formula(weights * np.linalg.norm(factor, axis=0) / sigma, unit(factor))

    assert result.converged and result.loss == pytest.approx(loss(found))
    for nudge in 1e-5 * np.vstack([np.eye(72), -np.eye(72)]):
        assert loss(found + nudge.reshape(24, 3)) > result.loss * (1 - 1e-11)
    assert (found == 0).any() == isinstance(constraint, cpd.Sparse)
    louder = cpd.fit(
        {"t": cpd.Data(1e9 * data["t"].values, tuple("sij"))},
        3,
        constraints={"s": constraint},
        starts=2,
    )
    np.testing.assert_allclose(louder.factor("t", "s"), found, atol=1e-5)


def test_a_start_is_turned_towards_a_set_of_negative_columns():
    rng = np.random.default_rng(0)
    values = np.einsum("ir,jr,kr->ijk", -rng.random((8, 2)), *rng.standard_normal((2, 7, 2)))
    nonpositive = cpd.Proximal(lambda matrix: jnp.minimum(matrix, 0))
    result = cpd.fit(values, 2, constraints={"mode0": nonpositive}, starts=2)
    assert result.explained["data"] > 1 - 1e-9 and result.factor("data", "mode0").max() <= 0
    sunken = np.exp(-((np.arange(12.0)[:, None] - [3, 8]) ** 2) / 4) - 0.7
    assert np.array_equal(np.sign(cpd.Unimodal().orient(-sunken)), np.sign(sunken))


@pytest.mark.long
@pytest.mark.parametrize("seed", range(3))
def test_a_start_takes_the_order_and_signs_that_a_constraint_asks_for(seed):
    """Each column has zeros in its own rows, and a fixed latent factor has negative columns."""
    rng = np.random.default_rng(seed)
    latent = patterned(bumps()[:, rng.permutation(3)]) * [1, -1, -1]
    data, truth = with_shared(latent * rng.uniform(1, 3, 3), 30)
    models = [
        {"constraints": {"s": cpd.Proximal(patterned)}},
        {"constraints": {"s": cpd.Fixed(latent)}, "couplings": {"s": cpd.Noisy(0.05)}},
    ]
    for model in models:
        result = cpd.fit(data, 3, starts=1, compression=None, **model)
        assert result.converged and result.loss < loss_of(truth, data, result.sigma)


def test_a_subclass_gets_jax_arrays():
    class Grounded(cpd.Constraint):
        def project(self, factor, stiffness, anchor):
            return factor.at[0].set(0)

    data, truth = with_shared(bumps() * (np.arange(24) > 0)[:, None], 30)
    result = cpd.fit(data, 3, constraints={"s": Grounded()}, starts=1, compression=None)
    assert not result.factor("t", "s")[0].any() and worst_match(result, truth) > 0.999
