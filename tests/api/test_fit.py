"""`fit` on two tensors: solvers, compression, starts and the result."""

import _thread
import pickle
import signal
import threading

import jax
import numpy as np
import optax
import pytest
import tensorly
from synthetic import (
    assert_same_factors,
    collinear,
    dense,
    loss_of,
    pair,
    study,
    with_values,
    worst_match,
)

import jaxcpd as cpd
from jaxcpd import defaults
from jaxcpd.data import blocks


@pytest.fixture(scope="module")
def fitted():
    data, truth, _ = pair(snr={"a": 20, "b": 5})
    return data, truth, cpd.fit(data, 3)


def test_the_default_fit_is_an_optimum_of_the_full_loss(fitted):
    data, truth, result = fitted
    assert result.converged and not result.degenerate and worst_match(result, truth) > 0.99
    assert result.loss == pytest.approx(loss_of(result, data, result.sigma), rel=1e-12)
    shared = 0
    for name, (weights, (c, a, b)) in result.models.items():
        residual = (data[name].values - result.reconstruct(name)) / result.sigma[name] ** 2
        explained = 1 - np.sum((residual * result.sigma[name] ** 2) ** 2) / np.sum(
            data[name].values ** 2
        )
        assert result.explained[name] == pytest.approx(explained)
        # Slopes in units of each factor's standard error.
        assert np.abs(np.einsum("sij,sr,jr->ir", residual, c, b) * result.sigma[name]).max() < 1e-3
        shared += np.einsum("sij,ir,jr,r->sr", residual, a, b, weights)
    assert np.abs(shared * result.sigma["a"] / result["a"].weights).max() < 1e-3


@pytest.mark.parametrize(
    "options",
    [
        {"seed": 1, "init": "random"},
        {"compression": None},
        {"solver": cpd.ALS("average")},
        {"solver": cpd.Optax(optax.lbfgs()), "starts": 1},
    ],
    ids=["seed", "uncompressed", "average", "line search"],
)
def test_every_route_gives_the_same_arrays(fitted, options):
    data, _, result = fitted
    other = cpd.fit(data, 3, **options)
    assert other.converged and other.loss == pytest.approx(result.loss, rel=1e-9)
    assert_same_factors(result, other, 1e-5)


def test_results_are_canonical(fitted):
    data, _, result = fitted
    shares = sum(result[n].weights ** 2 / np.sum(data[n].values ** 2) for n in data)
    assert (np.diff(shares) < 0).all()
    np.testing.assert_array_equal(result.factor("a", "s"), result.factor("b", "s"))
    np.testing.assert_allclose(result.latent("s"), result.factor("a", "s"))
    for weights, factors in result.models.values():
        assert all(type(x) is np.ndarray and x.dtype == np.float64 for x in (weights, *factors))
        assert (weights > 0).all()
        np.testing.assert_allclose([np.linalg.norm(f, axis=0) for f in factors], 1)
    np.testing.assert_allclose(tensorly.cp_to_tensor(result["a"]), result.reconstruct("a"))
    assert_same_factors(pickle.loads(pickle.dumps(result)), cpd.fit(data, 3), 0)


def test_the_summary_and_the_starts(fitted):
    data, _, result = fitted
    text = str(result)
    assert (
        "Mode s: Exact across a, b" in text and "s 20 x i 16 x j 15" in text and "converged" in text
    )
    starts = result.starts
    assert len(starts) == len(starts.status) == 8 and starts.match.max() == pytest.approx(1)
    assert starts.status[0] == "converged" and starts.loss[0] == pytest.approx(starts.loss.min())
    for start, loss in zip(starts, starts.loss):
        assert loss_of(start, data, result.sigma) == pytest.approx(loss)
    with pytest.raises(ValueError, match="'s', 'i', 'j'"):
        result.factor("a", "k")


def test_a_second_fit_of_the_same_shapes_compiles_nothing(fitted, compilations):
    cpd.fit(pair(snr=10, seed=5)[0], 3, seed=3)
    assert not compilations
    jax.jit(lambda x: x + 1)(0.0)
    assert compilations


def test_settings_and_arrays_are_left_alone(fitted):
    data, _, result = fitted
    assert not jax.config.jax_enable_x64 and jax.config.jax_default_matmul_precision is None
    np.testing.assert_array_equal(data["a"].values, pair(snr={"a": 20, "b": 5})[0]["a"].values)
    on_device = with_values(data, a=jax.numpy.asarray(data["a"].values))
    assert_same_factors(cpd.fit(on_device, 3), result, 1e-5)


def test_a_warm_start_loses_nothing_to_compression(fitted):
    data, _, result = fitted
    again = cpd.fit(data, 3, init=result)
    assert len(again.starts) == 1 and again.starts.loss[0] == pytest.approx(result.loss, rel=1e-10)


def test_an_array_on_an_accelerator_is_read_there(fitted, monkeypatch):
    data, _, result = fitted
    monkeypatch.setattr(blocks, "_on_accelerator", lambda values: isinstance(values, jax.Array))
    monkeypatch.setattr(defaults, "DEVICE_BLOCK", 2400)
    there = with_values(data, a=jax.numpy.asarray(data["a"].values))
    assert_same_factors(cpd.fit(there, 3), result, 1e-5)


def test_more_starts_than_lanes(fitted):
    result = cpd.fit(fitted[0], 3, starts=150, init="random")
    assert len(result.starts) == 150 and "lost" not in result.starts.status
    assert result.starts.at_best.mean() > 0.5 and len(set(result.starts.steps)) > 5


def test_a_fit_cut_short_says_so(fitted):
    with pytest.warns(cpd.FitWarning, match="not converged"):
        result = cpd.fit(fitted[0], 3, init="random", solver=cpd.ALS(max_steps=2))
    assert not result.converged and set(result.starts.status) == {"max_steps"}


def test_the_papers_scheme_stays_in_its_bases(fitted):
    data, _, result = fitted
    small = cpd.fit(data, 3, compression=cpd.Joint(size=3, refine=False))
    assert "3x3x3" in str(small) and result.loss < small.loss < 1.01 * result.loss
    assert small.loss == pytest.approx(loss_of(small, data, small.sigma))


def test_progress_shows_only_when_asked(fitted, capsys):
    cpd.fit(fitted[0], 3)
    assert capsys.readouterr() == ("", "")
    cpd.fit(fitted[0], 3, progress=True)
    assert "%|" in capsys.readouterr().err


def test_ctrl_c_ends_an_endless_fit(fitted):
    endless = cpd.Optax(
        optax.chain(optax.sgd(0.0), optax.add_noise(1e-8, 0, key=0)), max_steps=10**9
    )
    # A shell starts background jobs with the signal ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(6, _thread.interrupt_main)
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            cpd.fit(fitted[0], 3, solver=endless, init="random")
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, handler)
    assert not jax.config.jax_enable_x64


def test_subspace_shares_only_the_span():
    data, truth, _ = pair(snr={"a": 30, "b": 0})
    mixed = truth["a"].factors[0] @ np.array([[1, 0.5, 0], [0, 1, 0.5], [0.5, 0, 1]])
    truth["a"] = cpd.CP(np.ones(3), [mixed, *truth["a"].factors[1:]])
    noise = 0.05 * np.random.default_rng(0).standard_normal(data["a"].values.shape)
    data = with_values(data, a=dense(*truth["a"]) + noise)
    tied, apart = (
        cpd.fit(data, 3, couplings={"s": c}) for c in (cpd.Subspace(), cpd.Independent())
    )
    both = np.hstack([tied.factor("a", "s"), tied.factor("b", "s")])
    assert np.linalg.matrix_rank(both, 1e-10) == 3 and tied.converged
    assert worst_match(tied, truth) > worst_match(apart, truth) > 0.95
    alone = tensorly.decomposition.parafac(data["b"].values, 3, tol=1e-13, n_iter_max=1000)
    assert cpd.match_score(apart["b"], alone) > 1 - 1e-8
    with pytest.raises(ValueError, match="no common factor"):
        tied.latent("s")


def test_data_sets_with_no_private_mode_get_their_own_weights():
    _, truth, _ = study({"a": "ijk"}, {"i": 8, "j": 7, "k": 6}, 3)
    weights = {"a": np.array([3.0, 2, 1]), "b": np.array([1.0, -2, 4])}
    data = {name: dense(w, truth["a"].factors) for name, w in weights.items()}
    result = cpd.fit(data, 3, init="random")
    ratios = np.sort(result["b"].weights / result["a"].weights)
    np.testing.assert_allclose(ratios, [-1, 1 / 3, 4], rtol=1e-7)


def test_gauss_newton_takes_over_where_als_crawls(monkeypatch):
    monkeypatch.setattr(defaults, "ALS_STEPS", 100)
    data, truth, _ = pair(snr=None, draw=lambda rng, shape: collinear(rng, *shape, 0.995))
    result = cpd.fit(data, 3, init="random", starts=2)
    assert "GaussNewton" in result.settings["solver"]
    assert result.converged and worst_match(result, truth) > 1 - 1e-8


def test_a_learning_rate_that_dies_is_not_convergence(fitted):
    solver = cpd.Optax(optax.adam(optax.cosine_decay_schedule(0.01, 20)))
    with pytest.warns(cpd.FitWarning, match="stopped moving"):
        result = cpd.fit(fitted[0], 3, solver=solver, init="random", starts=1, compression=None)
    assert not result.converged and result.starts.status[0] == "stalled"


def test_a_given_start_may_have_mixed_up_or_dead_components(fitted):
    data, truth, result = fitted
    mixed = truth | {"b": cpd.CP(np.ones(3), [f[:, [1, 2, 0]] for f in truth["b"].factors])}
    dead = {name: cpd.CP(np.array([1.0, 1, 0]), model.factors) for name, model in truth.items()}
    for init in (mixed, dead):
        assert cpd.fit(data, 3, init=init).loss == pytest.approx(result.loss)
