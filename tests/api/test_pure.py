"""The pure layer."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from synthetic import dense, loss_of, normal, pair, study, worst_match

import jaxcpd as cpd

pytestmark = pytest.mark.usefixtures("x64")
KEY = 0


def with_sigmas(data, sigmas, weight=1):
    return {n: cpd.Data(d.values, d.modes, sigma=sigmas[n], weight=weight) for n, d in data.items()}


@pytest.mark.parametrize("compress", [False, True])
def test_the_loss_is_the_full_datas(compress):
    data, _, sigmas = pair()
    data = with_sigmas(data, sigmas, weight=3)
    problem = cpd.Problem(data, 3).compress() if compress else cpd.Problem(data, 3)
    params = problem.init(jax.random.key(KEY))
    assert all(0.01 < jnp.abs(leaf).max() < 10 for leaf in jax.tree.leaves(params))
    expected = loss_of(problem.models(params), data, sigmas)
    assert jax.jit(problem.loss)(params) == pytest.approx(expected, rel=1e-11)
    assert jax.jit(cpd.Problem.loss)(problem, params) == pytest.approx(expected, rel=1e-11)


def test_a_compressed_problem_holds_only_small_leaves():
    data, _, _ = study({"a": "sij", "b": "skl"}, dict.fromkeys("sijkl", 60), 3)
    assert sum(map(np.size, jax.tree.leaves(cpd.Problem(data, 3).compress()))) < 4000


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"couplings": {"s": cpd.Subspace()}},
        {
            "couplings": {"s": cpd.Noisy(0.1)},
            "constraints": {"i": [cpd.Smooth(50), cpd.Ridge(0.1)]},
        },
    ],
)
def test_gradients_match_finite_differences(options):
    problem = cpd.Problem(pair()[0], 3, **options).compress()
    point, unravel = ravel_pytree(problem.init(jax.random.key(KEY)))
    loss = jax.jit(jax.value_and_grad(lambda x: problem.loss(unravel(x))))
    for direction in normal(np.random.default_rng(0), (4, len(point))):
        slope = (loss(point + 1e-6 * direction)[0] - loss(point - 1e-6 * direction)[0]) / 2e-6
        assert loss(point)[1] @ direction == pytest.approx(float(slope), rel=1e-6)


@pytest.mark.parametrize("update", ["exact", "blue", "average"])
def test_one_sweep_equals_the_numpy_formulas(update):
    data, _, sigmas = pair(snr={"a": 25, "b": 10})
    problem = cpd.Problem(with_sigmas(data, sigmas), 3)
    params = problem.init(jax.random.key(KEY))
    factors = {name: [np.array(f) for f in m.factors] for name, m in problem.models(params).items()}
    grams, targets, shares = {}, {}, {}
    for name, (c, a, b) in factors.items():
        t = data[name].values
        a = np.einsum("sij,sr,jr->ir", t, c, b) @ np.linalg.inv((c.T @ c) * (b.T @ b))
        b = np.einsum("sij,sr,ir->jr", t, c, a) @ np.linalg.inv((c.T @ c) * (a.T @ a))
        factors[name] = [a, b]
        grams[name] = (a.T @ a) * (b.T @ b) / sigmas[name] ** 2
        targets[name] = np.einsum("sij,ir,jr->sr", t, a, b) / sigmas[name] ** 2
        shares[name] = {
            "blue": 1 / np.trace(np.linalg.inv(grams[name])),
            "average": np.sum(t**2) / sigmas[name] ** 2,
        }.get(update)
    if update == "exact":
        shared = sum(targets.values()) @ np.linalg.inv(sum(grams.values()))
    else:
        own = [shares[name] * targets[name] @ np.linalg.inv(grams[name]) for name in data]
        shared = sum(own) / sum(shares.values())
    models = problem.models(cpd.als_step(problem, params, update))
    for name in data:
        expected = dense(np.ones(3), [shared, *factors[name]])
        np.testing.assert_allclose(dense(*models[name]), expected, atol=1e-8)


def test_one_vmap_covers_noise_draws_and_starts():
    clean, truth, _ = pair(snr=None)
    problem = cpd.Problem(with_sigmas(clean, {"a": 1, "b": 1}), 3)
    noise = normal(np.random.default_rng(0), (2, *clean["b"].values.shape))

    def one(noise, sigma, key):
        values = {"b": clean["b"].values + sigma * noise}
        small = problem.replace(values=values, sigma={"b": sigma}).compress()
        params, status = cpd.solve(small, small.init(key), cpd.ALS())
        return small.models(params), status

    over_starts = jax.vmap(one, (None, None, 0))
    models, status = jax.jit(jax.vmap(over_starts, (0, 0, None)))(
        noise, jnp.array([0.1, 0.3]), jax.random.split(jax.random.key(KEY), 4)
    )
    for draw, sigma in enumerate([0.1, 0.3]):
        start = np.argmin(status.loss[draw])
        best = jax.tree.map(lambda x, at=(draw, start): np.asarray(x[at]), models)
        seen = clean | {"b": cpd.Data(clean["b"].values + sigma * noise[draw], tuple("skl"))}
        assert status.converged[draw, start]
        assert worst_match(best, truth) > 0.999
        assert status.loss[draw, start] == pytest.approx(loss_of(best, seen, {"a": 1, "b": sigma}))


def test_solve_and_back_to_a_result():
    data, truth, _ = pair()
    problem = cpd.Problem(data, 3).compress()
    params, status = cpd.solve(problem, problem.init(jax.random.key(KEY)), cpd.LBFGS())
    assert status.converged and status.loss == pytest.approx(problem.loss(params))
    result = cpd.fit(problem, init=problem.models(params))
    assert result.loss <= status.loss and worst_match(result, truth) > 0.999
    with pytest.raises(ValueError, match="brings its own model"):
        cpd.fit(problem, 3)
    with pytest.raises(ValueError, match="only its cores"):
        cpd.fit(jax.tree.map(lambda x: x, problem))


def test_the_precision_follows_the_data():
    data, _, _ = pair()
    single = {n: cpd.Data(d.values.astype(np.float32), d.modes) for n, d in data.items()}
    problem = cpd.Problem(single, 3).compress()
    params, status = cpd.solve(problem, problem.init(jax.random.key(KEY)), cpd.ALS())
    assert {leaf.dtype for leaf in jax.tree.leaves((params, status.loss))} == {np.dtype("float32")}
    assert status.converged
    with jax.enable_x64(False):
        problem = cpd.Problem(data, 3).compress()
        assert problem.loss(problem.init(jax.random.key(KEY))).dtype == np.float32


def test_replace_checks_its_arguments_and_leaves_the_original():
    data, _, _ = pair()
    problem = cpd.Problem(data, 3, couplings={"s": cpd.Noisy(0.1)}).compress()
    params = problem.init(jax.random.key(KEY))
    params["modes"]["s"]["latent"] += 0.1
    before = problem.loss(params)
    losses = jax.vmap(lambda s: problem.replace(couplings={"s": cpd.Noisy(s)}).loss(params))
    loose, same = losses(jnp.array([1.0, 0.1]))
    assert loose < same == pytest.approx(before) and problem.loss(params) == before
    with pytest.raises(ValueError, match="'c'"):
        problem.replace(sigma={"c": 1})
    with pytest.raises(ValueError, match="shape"):
        problem.replace(values={"a": np.ones((2, 2, 2))})
    with pytest.raises(TypeError, match="replace"):
        jax.jit(lambda x: cpd.Problem(x, 2))(np.ones((3, 3, 3)))


def test_gradients_reach_the_values():
    data, _, sigmas = pair()
    problem = cpd.Problem(with_sigmas(data, sigmas), 3)
    params, values = problem.init(jax.random.key(KEY)), data["a"].values

    def loss(scale):
        return problem.replace(values={"a": scale * values}).loss(params)

    # Models scale with the data, so the term is quadratic in the scale.
    expected = 2 * loss_of(problem.models(params), {"a": data["a"]}, sigmas)
    assert jax.jit(jax.grad(loss))(1.0) == pytest.approx(expected)
    with pytest.raises(ValueError, match="compressed differently"):
        problem.compress().loss(params)
