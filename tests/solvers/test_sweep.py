"""Updates in closed form: against the general ones, compiled, and in batches."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from jax.flatten_util import ravel_pytree
from synthetic import assert_same_factors, normal, pair, study, with_values

import jaxcpd as cpd
from jaxcpd import defaults
from jaxcpd.data.losses import Loss
from jaxcpd.linalg.arrays import double
from jaxcpd.linalg.node import changed
from jaxcpd.linalg.products import Memo
from jaxcpd.linalg.programs import compiled
from jaxcpd.linalg.solves import Quadratic
from jaxcpd.linalg.trees import each_row, linearise, rows_of, scaled, stacked
from jaxcpd.multistart.starts import Seeded
from jaxcpd.multistart.uncoupled import als
from jaxcpd.solvers.curvature import Curvature
from jaxcpd.solvers.driver import advance, begin
from jaxcpd.solvers.penalised import Penalised
from jaxcpd.solvers.sweep import offers, sweep, sweep_and_solves

pytestmark = pytest.mark.usefixtures("x64")


class General(cpd.Coupling):
    """`Exact`, with nothing but what a coupling must have."""

    linear = True
    params, factors = cpd.Exact.params, cpd.Exact.factors


def with_gaps(data):
    values = data["a"].values.copy()
    values[np.random.default_rng(0).random(values.shape) < 0.3] = np.nan
    return with_values(data, a=values)


def positive(rng, shape):
    return rng.random(shape)


def with_loss(loss):
    data = with_gaps(pair(draw=positive)[0])
    return data | {"a": cpd.Data(abs(10 * data["a"].values).round(), tuple("sij"), loss=loss)}


def symmetric():
    return study({"a": "ssi", "b": "sj"}, {"s": 9, "i": 7, "j": 6}, 3)[0]


def views():
    return study({"a": "sij", "b": "sij"}, {"s": 9, "i": 7, "j": 6}, 3)[0]


SMOOTH = [cpd.Smooth(30, 3), cpd.Smooth(10, graph=[(0, 5), (5, 7), (2, 3)])]
MODELS = {
    "plain": lambda: (pair()[0], 3, {}),
    "complex, listed": lambda: (
        pair(draw=lambda *a: normal(*a, True))[0],
        {"a": [0, 1, 2], "b": [3, 1]},
        {},
    ),
    "gaps, ridge": lambda: (with_gaps(pair()[0]), 3, {"constraints": cpd.Ridge(0.1)}),
    "gaps, non-negative": lambda: (
        with_gaps(pair(draw=positive)[0]),
        3,
        {"constraints": cpd.NonNegative()},
    ),
    "partial": lambda: (pair()[0], 3, {"couplings": {"s": cpd.Partial(1)}}),
    "tied": lambda: (views(), 3, {"tie_weights": True}),
    "noisy, gaps": lambda: (with_gaps(pair()[0]), 3, {"couplings": {"s": cpd.Noisy(0.1)}}),
    "noisy, linear, complex": lambda: (
        pair(draw=lambda *a: normal(*a, True))[0],
        {"a": [0, 1, 2], "b": [3, 1]},
        {"couplings": {"s": cpd.Linear({"b": np.tri(20) + np.eye(20)}, {"a": 0, "b": 0.2})}},
    ),
    "noisy, non-negative": lambda: (
        pair(draw=positive)[0],
        3,
        {"couplings": {"s": cpd.Noisy(0.1)}, "constraints": cpd.NonNegative()},
    ),
    "smooth, partial": lambda: (
        pair()[0],
        3,
        {"couplings": {"s": cpd.Partial(1)}, "constraints": {("b", "s"): SMOOTH}},
    ),
    "other constraints": lambda: (
        pair()[0],
        3,
        {"constraints": {"i": cpd.Sparse(20), "j": cpd.Orthogonal(), "k": cpd.Simplex(1)}},
    ),
    "unimodal, gaps": lambda: (
        with_gaps(pair(draw=positive)[0]),
        3,
        {"constraints": {"s": [cpd.Unimodal(), cpd.NonNegative()], "k": cpd.Unimodal()}},
    ),
    "repeated mode": lambda: (symmetric(), 3, {}),
    "huber": lambda: (with_loss(cpd.Huber()), 3, {}),
    "poisson": lambda: (with_loss(cpd.Poisson()), 3, {}),
}


def objective_of(model):
    data, rank, options = MODELS[model]()
    return cpd.Problem(data, rank, **options).compress().objective


def drawn(objective, count):
    dtype = double(np.result_type(*jax.tree.leaves([t.form for t in objective.terms])))
    return Seeded(objective, dtype, 0, count, None).make(range(count))[0]


def assert_close(a, b, rtol=1e-7):
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, rtol, rtol), a, b)


@pytest.mark.parametrize("model", MODELS)
def test_a_batch_on_numpy_sweeps_each_start_as_compiled_code_does(model):
    objective = objective_of(model)
    starts = drawn(objective, 3)
    together = sweep(objective, starts, "exact")
    assert objective.closed_form and all(type(x) is np.ndarray for x in jax.tree.leaves(together))
    for k in (0, 2):
        assert_close(
            rows_of(together, k), compiled(sweep, objective, rows_of(starts, k), update="exact")
        )


@pytest.mark.parametrize("model", sorted(MODELS.keys() - {"repeated mode", "huber", "poisson"}))
def test_the_last_solves_of_a_sweep_give_its_error(model):
    objective = objective_of(model)
    params, solves = sweep_and_solves(objective, drawn(objective, 3), "exact")
    assert objective.is_quadratic
    np.testing.assert_allclose(objective.error_from(params, solves), objective.error(params), 1e-10)


def penalised(model):
    def near(factors, learned):
        return 300 * jnp.sum(abs(factors["a"][:, :2] - learned * factors["b"][:, :2]) ** 2)

    def small(models):
        return jnp.sum(abs(models["b"].weights * models["b"].factors[1][:3]) ** 2)

    data, rank, options = MODELS[model]()
    users = {
        "couplings": {"s": cpd.Custom(near, np.ones(2))},
        "penalties": {"p": cpd.Penalty(small)},
    }
    return data, rank, options | users


@pytest.mark.parametrize("model", ["plain", "complex, listed", "gaps, ridge", "huber"])
def test_penalties_that_are_compiled_apart_have_the_whole_gradient(model):
    data, rank, options = penalised(model)
    objective = cpd.Problem(data, rank, **options).compress().objective
    starts = drawn(objective, defaults.PENALTY_WIDTH + 2)
    found = Penalised.of(objective).error_and_gradient(starts)
    assert_close(found, jax.jit(jax.vmap(objective.error_and_gradient))(starts))


def test_a_small_fit_under_penalties_is_the_compiled_one(monkeypatch):
    data, rank, options = penalised("plain")
    result = cpd.fit(data, rank, starts=2, **options)
    monkeypatch.setattr(defaults, "NUMPY_WORK", 0)
    other = cpd.fit(data, rank, starts=2, **options)
    assert result.converged and other.loss == pytest.approx(result.loss, rel=1e-10)
    assert_same_factors(result, other, 1e-5)


@pytest.mark.parametrize("model", ["complex, listed", "gaps, ridge"])
def test_the_closed_form_is_the_general_update(model):
    objective = objective_of(model)
    params, mode = rows_of(drawn(objective, 1), 0), objective.mode("s")
    quadratics = offers(objective, objective.local(params), mode, "exact", Memo())
    general = changed(mode, coupling=General())
    assert mode.closed_form and not general.closed_form
    own, update = params["modes"]["s"], jax.jit(general.update)
    assert_close(
        mode.update(own, quadratics),
        update(update(update(own, quadratics), quadratics), quadratics),
        1e-6,
    )


@pytest.mark.parametrize("model", ["noisy, gaps", "noisy, linear, complex", "smooth, partial"])
def test_a_modes_jacobian_is_that_of_autodiff(model):
    mode = (objective := objective_of(model)).mode("s")
    params, change = (scaled(3, own["modes"]["s"]) for own in each_row(drawn(objective, 2)))
    _, *expected = linearise(lambda own: (dict(mode.factors(own)), mode.residuals(own)), params)
    push, pull = mode.jacobian(params)
    assert_close(images := push(change), expected[0](change))
    assert_close(pull(images), expected[1](images))


@pytest.mark.parametrize("by_row", [False, True])
def test_hals_solves_non_negative_least_squares_with_a_column_held(by_row):
    rng = np.random.default_rng(0)
    designs, targets = normal(rng, (5 if by_row else 1, 9, 4)), normal(rng, (5, 9))
    grams = designs.mT @ designs
    quadratic = Quadratic(grams if by_row else grams[0], (targets[:, None] @ designs)[:, 0])
    factor = start = rng.random((5, 4))
    for _ in range(200):
        factor = quadratic.bounded_minimiser(factor, np.zeros((1, 4)), np.arange(4) > 0)
    for design, target, first, row in zip(
        np.broadcast_to(designs, (5, 9, 4)), targets, start[:, 0], factor
    ):
        rest = scipy.optimize.nnls(design[:, 1:], target - first * design[:, 0])[0]
        np.testing.assert_allclose(row, [first, *rest], atol=1e-9)


@pytest.mark.parametrize("model", ["complex, listed", "gaps, ridge", "tied", "repeated mode"])
def test_gauss_newton_from_its_formula_is_that_of_the_jacobian(model):
    data, rank, options = MODELS[model]()
    objective = cpd.Problem(data, rank, **options).objective
    params, change = each_row(drawn(objective, 2))

    def residuals(params):
        parts = []
        for name, (weights, factors) in objective.lifted(params).items():
            term, values = objective.term(name), data[name].values
            errors = jnp.einsum(
                f"r,{'ir,jr,kr->ijk' if len(factors) > 2 else 'ir,jr->ij'}", weights, *factors
            )
            errors = (errors * term.form.scale - np.nan_to_num(values)) * ~np.isnan(values)
            parts.append(errors / term.sigma)
            if term.ridge is not None:  # Each component as a tensor by itself.
                each = jnp.einsum("r,ir,jr,kr->ijkr", weights, *factors)
                parts.append(term.ridge**0.5 * each * term.form.scale / term.sigma)
        return parts

    @jax.jit
    def by_autodiff(params, change):
        value, push, pull = linearise(residuals, params)
        return pull(scaled(-1, value)), pull(push(change))

    descent, operator = Curvature(objective, params, 0.0).normal_equations()
    found, expected = (
        ravel_pytree(x)[0] for x in ((descent, operator(change)), by_autodiff(params, change))
    )
    np.testing.assert_allclose(found, expected, atol=1e-10 * np.abs(expected).max())


@pytest.mark.parametrize("solver", [cpd.ALS(), cpd.GaussNewton()], ids=["ALS", "GaussNewton"])
@pytest.mark.parametrize("gaps", [False, True])
def test_a_batch_covers_problems_as_well_as_starts(solver, gaps):
    sets = [pair(snr=10 * seed + 5, seed=seed)[0] for seed in range(2)]
    problems = [
        cpd.Problem(with_gaps(data) if gaps else data, 3).compress().objective for data in sets
    ]
    starts = drawn(problems[0], 3)
    batch = jax.tree.map(lambda leaf: leaf[:, None], stacked(problems))

    def end(objective, params):
        return advance(objective, solver, begin(objective, solver, params), 4).iterate[:2]

    together = end(batch, stacked([starts, starts]))
    for k, objective in enumerate(problems):
        assert_close(rows_of(together, k), end(objective, starts), 1e-5)


@pytest.mark.parametrize("loss", [cpd.Huber(), cpd.Poisson()], ids=["Huber", "Poisson"])
def test_a_loss_in_closed_form_has_the_slope_that_autodiff_gives(loss):
    counts = np.arange(8.0).repeat(5)
    means = np.tile([-0.5, 1e-7, 0.3, 4.2, 50], 8)
    np.testing.assert_allclose(
        loss.descent(counts, means, 1.5), Loss.descent(loss, counts, means, 1.5)
    )


@pytest.mark.parametrize("model", ["plain", "gaps, non-negative", "noisy, gaps"])
def test_a_fit_on_numpy_is_the_compiled_one(model, monkeypatch, compilations):
    data, rank, options = MODELS[model]()
    result = cpd.fit(data, rank, starts=2, **options)
    assert not compilations
    monkeypatch.setattr(defaults, "NUMPY_WORK", 0)
    jax.clear_caches()  # Another test may have compiled the same program.
    other = cpd.fit(data, rank, starts=2, **options)
    assert compilations and other.loss == pytest.approx(result.loss, rel=1e-10)
    assert_same_factors(result, other, 1e-5)


def test_a_fit_of_one_data_set_leaves_held_columns_alone():
    form, rng = cpd.Problem(pair()[0], 3).objective.term("a").form, np.random.default_rng(0)
    start = [normal(rng, (length, 3)) for length in form.shape]
    found = als(form, start, 5, {0: np.array([True, False, True])}).factors[0]
    assert (found == start[0]).all(axis=0).tolist() == [True, False, True]
