"""What a JAX user's own loop and settings need of the library."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.sparse
import xarray as xr
from jax.experimental import sparse
from synthetic import dense, pair

import jaxcpd as cpd

pytestmark = pytest.mark.newest
KEY = jax.random.key(0)


def tensor(length=10, rank=2, noise=0.1, seed=0, draw="standard_normal"):
    rng = np.random.default_rng(seed)
    return rng.normal(dense(np.ones(rank), getattr(rng, draw)((3, length, rank))), noise)


def test_project_gives_the_nearest_feasible_parameters(x64):
    problem = cpd.Problem(tensor(), 2, constraints=cpd.NonNegative())
    params = jax.tree.map(lambda x: x - x.mean() - 0.01, problem.init(KEY))
    for before, after in zip(*map(jax.tree.leaves, (params, jax.jit(problem.project)(params)))):
        np.testing.assert_array_equal(after, np.maximum(before, 0))


def test_replaced_constraints_and_penalties_are_those_of_a_new_problem(x64):
    data = pair()[0]
    base = cpd.Problem(data, 3, constraints={"i": cpd.Smooth(1), "k": cpd.Sparse(1)})
    params = base.init(KEY)

    def model(s):
        penalty = cpd.Penalty(lambda models: s * models["a"].factors[0][0].sum() ** 2)
        constraints = {"i": cpd.Smooth(s), ("b", "l"): cpd.Ridge(s / 100), "k": []}
        return {"constraints": constraints, "penalties": {"first": penalty}}

    swept = jax.jit(jax.vmap(lambda p, s: p.replace(**model(s)).loss(params), (None, 0)))
    expected = [cpd.Problem(data, 3, **model(s)).loss(params) for s in (2.0, 50.0)]
    np.testing.assert_allclose(swept(base, jnp.array([2.0, 50.0])), expected, rtol=1e-12)
    small = cpd.Problem(data, 3).compress().replace(**model(2.0))
    assert cpd.fit(small, starts=1).loss == pytest.approx(
        cpd.fit(data, 3, starts=1, **model(2.0)).loss
    )


@pytest.mark.parametrize("kind", ["dense", "weighted", "huber", "offset", "zeros", "missing"])
def test_a_minibatch_has_the_loss_and_gradient_on_average(kind, x64):
    rng, values = np.random.default_rng(1), abs(tensor(70 if kind in ("zeros", "missing") else 6))
    gappy = np.where(rng.random(values.shape) < 0.3, np.nan, values)
    listed = scipy.sparse.coo_array(values * (rng.random(values.shape) < 0.01))
    data = {
        "dense": lambda: cpd.Data(values, sigma=1),
        "weighted": lambda: cpd.Data(gappy, sigma=1 + rng.random((6, 1))),
        "huber": lambda: cpd.Data(gappy, sigma=0.3, loss=cpd.Huber()),
        "offset": lambda: cpd.Data(gappy.round(), sigma=1, loss=cpd.Poisson(1 + rng.random(6))),
        "zeros": lambda: cpd.Data(listed, sigma=1),
        "missing": lambda: cpd.Data(listed, sigma=1, absent="missing"),
    }[kind]()
    problem = cpd.Problem(data, 2)
    params = problem.init(KEY)

    def both(problem):
        loss, gradient = jax.value_and_grad(problem.loss)(params)
        return jnp.concatenate([loss[None], gradient["modes"]["mode1"]["latent"][:3].ravel()])

    draws = jax.jit(jax.vmap(lambda key: both(problem.sample(key, 40))))(
        jax.random.split(KEY, 4000)
    )
    assert draws[:, 0].std() > 0
    assert (abs(draws.mean(0) - jax.jit(both)(problem)) < 4.5 * draws.std(0) / 4000**0.5).all()


def test_a_sweep_on_a_minibatch_solves_its_normal_equations(x64):
    batch = cpd.Problem(tensor(6), 2).sample(KEY, 150)
    params, status = cpd.solve(batch, batch.init(KEY), cpd.ALS())
    slopes = jax.tree.leaves(jax.jit(jax.grad(batch.loss))(params))
    assert status.converged and max(abs(x).max() for x in slopes) < 1e-2 * status.loss


def test_rounds_of_compress_around_reach_the_full_datas_optimum(x64):
    data = {
        "a": cpd.Data(tensor(30, 3, 5), tuple("sij")),
        "b": cpd.Data(tensor(30, 3, 4)[:, :20].T, tuple("kls")),
    }
    whole, best = cpd.Problem(data, 3), cpd.fit(data, 3)

    @jax.jit
    def refined(problem, models):
        small = problem.compress(around=models)
        params, status = cpd.solve(small, small.params(models), cpd.ALS())
        return small.models(params), status.loss

    rough = cpd.fit(data, 3, compression=cpd.Joint(size=3, refine=False))
    models, losses = dict(rough), []
    for _ in range(12):
        models, loss = refined(whole, models)
        losses.append(float(loss))
    assert rough.loss > best.loss * (1 + 1e-4) and losses[-1] == pytest.approx(best.loss, rel=1e-8)


@pytest.mark.parametrize("seed", range(3))
def test_compression_is_the_same_under_jit(seed):
    whole = cpd.Problem(tensor(24, 3, 0.3, seed).astype("f"), 3)
    small = whole.compress()
    params = small.params(cpd.fit(whole))
    traced = jax.jit(cpd.Problem.compress)(whole)
    np.testing.assert_allclose(traced.loss(params), small.loss(params), rtol=1e-2)


def test_traced_compression_keeps_the_loss_of_clean_data_in_single_precision():
    whole = cpd.Problem(cpd.Data(tensor(30, 3, 1e-3).astype("f"), sigma=1e-3), 3)
    result, traced = cpd.fit(whole), jax.jit(cpd.Problem.compress)(whole)
    np.testing.assert_allclose(traced.loss(traced.params(result["data"])), result.loss, rtol=1e-2)


def test_a_gradient_in_single_precision_on_collinear_factors():
    factors = np.random.default_rng(0).standard_normal((3, 8, 2)) @ [[1, 0.95], [0, 0.3]]
    values = np.random.default_rng(1).normal(dense(np.ones(2), factors), 1e-3)
    problem = cpd.Problem(cpd.Data(values, sigma=1e-3), 2)
    result = cpd.fit(problem)

    def weight(values):
        own = problem.replace(values={"data": values})
        return own.models(cpd.solve(own, own.params(result), cpd.ALS())[0])["data"].weights[0]

    single = np.asarray(jax.jit(jax.grad(weight))(values))
    with jax.enable_x64(True):
        double = np.asarray(jax.jit(jax.grad(weight))(values))
    assert np.linalg.norm(single - double) < 0.01 * np.linalg.norm(double)


def test_a_batch_of_solves_may_be_explicitly_sharded():
    problem = cpd.Problem(cpd.Data(tensor(6), sigma=0.1), 2)
    mesh = jax.make_mesh((2,), ("x",), (jax.sharding.AxisType.Explicit,))
    sigmas = jax.device_put(jnp.array([0.1, 0.2]), jax.NamedSharding(mesh, jax.P("x")))
    start = problem.params(result := cpd.fit(problem))

    def loss(sigma):
        return cpd.solve(problem.replace(sigma={"data": sigma}), start, cpd.ALS())[1].loss

    np.testing.assert_allclose(
        jax.jit(jax.vmap(loss))(sigmas), result.loss / np.array([1, 4]), 1e-3
    )


def test_the_history_falls_to_the_loss_through_its_stages(tmp_path):
    result = cpd.fit(tensor(40, 3, 1), 3)
    history, steps = result.history, result.starts.steps[result.starts.at_best]
    assert list(dict.fromkeys(history.stage)) == ["fitting: ALS(exact)", "refining: ALS(exact)"]
    assert (history.stage == history.stage[0]).sum() in steps
    assert history[-1] == pytest.approx(result.loss) and (np.diff(history) <= 1e-6).all()
    result.save(tmp_path / "fit.nc")
    assert cpd.load(tmp_path / "fit.nc").history.table.equals(history.table)


def test_a_long_compiled_history_has_every_step():
    solver = cpd.Optax(optax.sgd(1e-3), max_steps=900)
    with pytest.warns(cpd.FitWarning):
        result = cpd.fit(tensor(5), 2, solver=solver, starts=2, init="random", compression=None)
    assert len(result.history) == 900 and (np.diff(result.history) < 0).all()


def test_a_traced_match_score_is_the_plain_one(x64):
    a, b = (cpd.CP(None, list(np.random.default_rng(r).normal(size=(3, 6, r)))) for r in (5, 4))
    for first, second in ((a, b), (b, a)):
        assert jax.jit(cpd.match_score)(first, second) == pytest.approx(cpd.match_score(a, b))
    assert all(np.isfinite(x).all() for x in jax.grad(cpd.match_score)(a, b).factors)


@pytest.mark.parametrize("kind", ["bcoo", "bcsr", "padded", "variable", "bfloat16", "sharded"])
def test_other_arrays_give_the_same_fit(kind):
    values = np.array(jnp.asarray(tensor(8), jnp.bfloat16), np.float32)
    values *= np.random.default_rng(0).random(values.shape) < 0.8
    mesh = jax.make_mesh((1,), ("x",), (jax.sharding.AxisType.Explicit,))
    array = {
        "bcoo": lambda: sparse.BCOO.fromdense(values, n_dense=1),
        "bcsr": lambda: sparse.BCSR.fromdense(values, n_batch=1),
        "padded": lambda: sparse.BCOO.fromdense(values, nse=values.size),
        "variable": lambda: xr.Variable(("a", "b", "c"), values),
        "bfloat16": lambda: jnp.asarray(values, jnp.bfloat16),
        "sharded": lambda: jax.device_put(values, jax.NamedSharding(mesh, jax.P("x"))),
    }[kind]()
    assert cpd.fit(array, 2).loss == pytest.approx(cpd.fit(values, 2).loss)


def test_replaced_sparse_values_keep_their_gaps():
    for length in (8, 70):
        values = tensor(length) * (np.random.default_rng(0).random((length,) * 3) < 0.2)
        problem = cpd.Problem(
            cpd.Data(scipy.sparse.coo_array(values), sigma=1, absent="missing"), 2
        )
        params, again = (
            problem.init(KEY),
            problem.replace(values={"data": scipy.sparse.coo_array(values)}),
        )
        assert again.loss(params) == pytest.approx(problem.loss(params))


@pytest.mark.parametrize("coupling", [cpd.Exact(), cpd.Noisy(0.1)], ids=["exact", "noisy"])
def test_the_users_mesh_and_strict_rank_promotion(coupling):
    data, mesh = pair()[0], jax.make_mesh((1,), ("x",), (jax.sharding.AxisType.Explicit,))
    with jax.set_mesh(mesh), jax.numpy_rank_promotion("raise"):
        options = {"couplings": {"s": coupling}, "constraints": {"i": cpd.Smooth(1)}}
        result, problem = (
            cpd.fit(data, 3, mesh=mesh, starts=1, **options),
            cpd.Problem(data, 3, **options),
        )

        def loss(values):
            small = problem.replace(values={"a": values}).compress()
            return cpd.solve(small, small.params(result), cpd.ALS())[1].loss

        values = jax.device_put(data["a"].values, jax.P("x"))
        assert result.converged and jax.eval_shape(jax.grad(loss), values).shape == values.shape


def test_tensorlys_models_come_in_and_ours_go_out():
    tensorly = pytest.importorskip("tensorly")
    from tensorly.decomposition import parafac

    values = tensor()
    theirs, result = parafac(values, 2), cpd.fit(values, 2)
    for init in (theirs, {"data": theirs}):
        assert cpd.fit(values, 2, init=init).loss == pytest.approx(result.loss)
    before = result.reconstruct("data")
    summed = tensorly.cp_mode_dot(result["data"], np.ones((1, 10)), 1)
    np.testing.assert_allclose(tensorly.cp_to_tensor(summed), before.sum(1, keepdims=True))
    ordered = tensorly.cp_tensor.cp_permute_factors(theirs, result["data"])[0]
    np.testing.assert_allclose(ordered.to_tensor(), before)
    np.testing.assert_array_equal(result.reconstruct("data"), before)


def sam(**options):
    uphill = optax.chain(optax.contrib.normalize(), optax.sgd(1e-4))
    return optax.contrib.sam(optax.adam(0.02), uphill, **options)


@pytest.mark.filterwarnings("ignore::jaxcpd.FitWarning")
@pytest.mark.parametrize(
    "make",
    [
        lambda: sam(),
        lambda: sam(opaque_mode=True),
        lambda: optax.contrib.sophia(0.01),
        lambda: optax.lookahead(optax.adam(0.02), 5, 0.5),
        lambda: optax.polyak_sgd(),
        lambda: optax.chain(optax.adam(0.02), optax.contrib.reduce_on_plateau(patience=100)),
    ],
    ids=["sam", "opaque", "sophia", "lookahead", "polyak", "plateau"],
)
def test_optimisers_with_needs_of_their_own_run_under_a_constraint(make):
    options = {"constraints": cpd.NonNegative(), "starts": 1, "compression": None}
    values, solver = tensor(6, noise=0.02, draw="random"), cpd.Optax(make(), max_steps=3000)
    found = cpd.fit(values, 2, solver=solver, init="random", **options)
    assert found.loss < 1.1 * cpd.fit(values, 2, **options).loss


def test_an_optimiser_that_cannot_run_is_refused_with_the_reason():
    with pytest.raises(ValueError, match=r"cannot step this optimiser.*batch dimension"):
        cpd.fit(tensor(), 2, solver=cpd.Optax(optax.contrib.dpsgd(0.01, 1.0, 0.01, 0)))


def test_a_minibatch_is_neither_fitted_nor_sampled_again():
    batch = cpd.Problem(pair()[0], 3).sample(jax.random.key(0), 50)
    for call in (lambda: cpd.fit(batch), lambda: batch.sample(jax.random.key(1), 10)):
        with pytest.raises(ValueError, match="is a minibatch"):
            call()
