"""Data with gaps, entry weights or a loss that is large enough to be fitted on surrogates."""

import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from stores import Counted, store
from synthetic import assert_same_factors, dense, normal, study, weighted_sweep, worst_match

import jaxcpd as cpd
from jaxcpd import defaults
from jaxcpd.api import search
from jaxcpd.forms.base import Source
from jaxcpd.forms.sparse import SparseTensor
from jaxcpd.forms.streamed import Streamed
from jaxcpd.linalg.products import Memo
from jaxcpd.multistart.uncoupled import fit_alone
from jaxcpd.solvers.driver import Code

SHAPE = S, I, J = 36, 34, 32  # noqa: E741
ROWS = np.ix_(*map(np.arange, SHAPE))
GAPS = {
    "one": (ROWS[0] == 3) & (ROWS[1] == 4) & (ROWS[2] == 5),
    "absent": ROWS[0] % 4 == 0,
    "random": np.random.default_rng(1).random(SHAPE) < 0.3,
    "band": abs(ROWS[1] - ROWS[2]) < 4,
    "triangle": ROWS[1] < ROWS[2] - 3,
    "fibres": np.random.default_rng(2).random((S, I, 1)) < 0.3,
    "block": (ROWS[0] < 18) & (ROWS[1] < 17),
}


@pytest.fixture(autouse=True)
def never_whole(monkeypatch):
    """These tests are small, but must not get by on the data itself."""
    monkeypatch.setattr(defaults, "WORTH_HOLDING", 2**14)
    monkeypatch.setattr(defaults, "UNCOMPRESSED_WORK", 0)
    monkeypatch.setattr(defaults, "MIDDLING_MASKED", 0)


def uniform(rng, shape):
    return rng.random(shape)


def coupled(gaps=False, snr=25, draw=uniform, **options):
    lengths = dict(zip("sijkl", (*SHAPE, 20, 21)))
    data, truth, sigmas = study({"a": "sij", "b": "skl"}, lengths, 3, snr, draw=draw)
    data["a"] = cpd.Data(np.where(gaps, np.nan, data["a"].values), tuple("sij"), **options)
    return data, truth, sigmas


def polished(data, result, **options):
    """The optimum that steps on the full data reach from a result."""
    given = {
        name: cpd.Data(d.values, d.modes, sigma=result.sigma[name], loss=d.loss)
        for name, d in data.items()
    }
    return cpd.fit(given, result.components, init=result, compression=None, **options)


@pytest.mark.parametrize("pattern", GAPS)
def test_any_pattern_of_gaps_takes_a_few_passes_to_the_optimum(pattern):
    data, truth, sigmas = coupled(GAPS[pattern])
    values = data["a"].values
    data["a"].values = counted = Counted(values)
    result = cpd.fit(data, 3)
    assert counted.passes <= 15 and "on cores of 7x7x7" in str(result)
    assert result.converged and worst_match(result, truth) > 0.995
    assert result.sigma == pytest.approx(sigmas, rel=0.02)
    data["a"].values = values
    before, after = weighted_sweep(result, data, result.sigma)
    assert result.loss == pytest.approx(before, rel=1e-11) and before - after < 1e-9 * before


def test_starts_have_their_true_losses():
    data, _, _ = coupled(GAPS["band"], draw=normal)
    result = cpd.fit(data, 2, init="random", starts=12)
    true = [weighted_sweep(result.starts[k], data, result.sigma)[0] for k in range(12)]
    assert np.ptp(true) > 0.01 * min(true), "there are several optima to tell apart"
    np.testing.assert_allclose(result.starts.loss, true, rtol=1e-5)
    assert result.loss <= min(true)


def test_a_start_that_was_given_up_is_finished_if_its_true_loss_is_the_best(monkeypatch):
    def given_up(objective, outcome, ranked=search.with_true_losses):
        starts = ranked(objective, outcome).starts
        lost = [start.code == Code.LOST for start in starts]
        calls.append(any(lost))
        return outcome._replace(
            objective=objective,
            starts=[s._replace(loss=s.loss / 9) if x else s for s, x in zip(starts, lost)],
        )

    calls, data = [], coupled(GAPS["band"], draw=normal)[0]
    monkeypatch.setattr(search, "with_true_losses", given_up)
    monkeypatch.setattr(defaults, "HORIZON", 0.01)
    monkeypatch.setattr(defaults, "SHORTEST_CHUNK", 2)
    result = cpd.fit(data, 2)
    assert calls[0] and result.converged and "lost" not in result.starts.status


def test_the_loss_of_a_compressed_problem_stays_the_true_one(x64):
    data, _, _ = coupled(GAPS["band"])
    problem = cpd.Problem({"a": data["a"]}, 3).compress()
    params = problem.init(jax.random.key(0))
    sigma = {"a": problem.objective.terms[0].sigma}
    true = weighted_sweep(problem.models(params), {"a": data["a"]}, sigma)[0]
    assert problem.loss(params) == pytest.approx(true, rel=1e-12)
    assert jax.jit(cpd.Problem.loss)(problem, params) == pytest.approx(true, rel=1e-12)
    assert cpd.fit(problem).loss == pytest.approx(cpd.fit(data["a"], 3).loss, rel=1e-9)


@pytest.mark.parametrize("sliced", [False, True])
@pytest.mark.parametrize("order", [2, 3, 4])
def test_a_surrogate_has_the_loss_and_the_gradient_of_its_model(order, sliced):
    rng, shape = np.random.default_rng(0), (30, 12, 9, 5)[:order]
    values = normal(rng, shape, True)
    values[(rng.random(shape) < 0.3) | (np.indices(shape)[0] == 2)] = np.nan
    form = Streamed.over(Source("x", values, 2, fit_alone, cpd.Huber())).at_noise(0.5)
    factors, spare = ([normal(rng, (n, 2), True) / n for n in shape] for _ in range(2))
    state = form.linearised(factors, spare)
    if sliced:
        state = form.linearised(factors, spare, state._replace(directions={0: None}))
    surrogate = state.surrogate(form.scale, damping=2)
    errors = (values - form.scale * dense(np.ones(2), factors))[~np.isnan(values)]
    loss = 2 * scipy.special.huber(1.345 * 0.5, abs(errors)).sum() / form.scale**2
    assert surrogate.squared_error(factors) == pytest.approx(loss, rel=1e-12)
    for ours, true in zip(surrogate.descent(factors), form.loaded().descent(factors)):
        np.testing.assert_allclose(ours, true, atol=1e-10 * abs(true).max())
    # The error is exactly the quadratic that solvers are given.
    moved = [factors[0] + spare[0], *factors[1:]]
    change = surrogate.quadratic(factors, 0, Memo()).change(factors[0], moved[0])
    assert surrogate.error(moved) - surrogate.error(factors) == pytest.approx(change)


@pytest.mark.parametrize("kind", ["memmap", "HDF5", "Zarr", "Dask", "float32", "JAX", "Fortran"])
def test_stored_arrays_are_not_loaded(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(defaults, "STORED_BLOCK", 2**13)
    data, _, _ = coupled(GAPS["triangle"] | GAPS["random"], loss=cpd.Huber())
    data["a"].values = values = data["a"].values.astype("f").astype(float)
    reference = cpd.fit(data, 3)
    held = {"float32": values.astype("f"), "JAX": jnp.asarray(values), "Fortran": values.T.copy().T}
    data["a"].values = (
        held[kind] if kind in held else store(kind, values, tmp_path / "a", (20, 18, 17))
    )
    monkeypatch.setattr(Streamed, "in_memory", lambda _: pytest.fail("It was loaded whole."))
    result = cpd.fit(data, 3)
    assert result.converged and result.loss == pytest.approx(reference.loss, rel=1e-9)
    assert_same_factors(result, reference, 1e-5)


@pytest.mark.long
def test_a_large_stored_array_takes_little_memory(monkeypatch):
    monkeypatch.setattr(defaults, "STORED_BLOCK", 2**16)
    monkeypatch.setattr(defaults, "HOST_BLOCK", 2**16)
    data, truth, _ = study({"data": "ijk"}, dict.fromkeys("ijk", 160), 3)
    values, rows = data["data"].values, np.arange(160)
    values[:, abs(rows[:, None] - rows) < 12] = np.nan
    values[np.random.default_rng(1).random(values.shape) < 0.1] = np.nan
    tracemalloc.start()
    result = cpd.fit(counted := Counted(values), 3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert counted.passes <= 12 and peak < values.nbytes / 3
    assert result.converged and worst_match(result, truth) > 0.9999


@pytest.mark.parametrize("loss", ["Huber", "Poisson"])
def test_losses_reach_the_optimum_of_the_full_data(loss):
    data, truth, _ = coupled(GAPS["band"], loss=getattr(cpd, loss)())
    rng, values = np.random.default_rng(1), data["a"].values
    if loss == "Huber":
        values += 30 * rng.random(SHAPE) * (rng.random(SHAPE) < 0.03)
    else:
        values[:] = np.where(np.isnan(values), np.nan, rng.poisson(50 * dense(*truth["a"])))
    result = cpd.fit(data, 3)
    assert result.converged and worst_match(result, truth) > 0.995
    assert result.loss == pytest.approx(polished(data, result).loss, rel=1e-8)


@pytest.mark.long
@pytest.mark.parametrize("kind", ["entrywise", "its own array", "a column", "by position"])
def test_a_loss_of_ones_own(kind, monkeypatch):
    monkeypatch.setattr(defaults, "HOST_BLOCK", 12 * I * J)
    weights = {
        "entrywise": np.full(SHAPE, 2.0),
        "its own array": np.random.default_rng(1).uniform(0.5, 2, SHAPE),
        "a column": np.random.default_rng(1).uniform(0.5, 2, (S, 1, 1)),
        "by position": 1.0 + np.arange(S)[:, None, None],
    }[kind]
    loss = {
        "entrywise": lambda x, m: jnp.sum(2 * (x - m) ** 2),
        "its own array": lambda x, m: weights * (x - m) ** 2,
        "a column": lambda x, m: weights * (x - m) ** 2,
        "by position": lambda x, m: ((1 + jnp.arange(len(x))) * (x - m).T ** 2).T,
    }[kind]
    data, _, _ = coupled(GAPS["random"], loss=loss, sigma=0.1)
    result = cpd.fit(data, 3, starts=2)
    before, after = weighted_sweep(result, data, result.sigma | {"a": 0.1 / weights**0.5})
    assert result.converged and result.loss == pytest.approx(before, rel=1e-10)
    assert before - after < 1e-8 * before


def test_an_index_that_nothing_observes_is_named_and_nan():
    data, _, _ = coupled((ROWS[1] == 7) | GAPS["band"])
    with pytest.warns(cpd.FitWarning, match="mode 'i' at 7"):
        result = cpd.fit(data, 3)
    assert result.converged and np.isnan(result.factor("a", "i")).any(axis=1).sum() == 1


def test_exact_data_is_fitted_to_rounding():
    data, truth, _ = coupled(GAPS["random"], snr=None)
    result = cpd.fit(data, 3)
    assert result.converged
    np.testing.assert_allclose(result.reconstruct("a"), dense(*truth["a"]), atol=1e-10)


def test_data_that_is_mostly_missing_is_sparse(x64):
    data, truth, _ = study({"t": "ijk"}, dict.fromkeys("ijk", 66), 2)
    values = data["t"].values
    values[np.random.default_rng(1).random(values.shape) < 0.95] = np.nan
    problem = cpd.Problem({"t": cpd.Data(Counted(values, (7, 66, 66)), tuple("ijk"))}, 2)
    assert isinstance(problem.objective.terms[0].form, SparseTensor)
    result = cpd.fit(problem, starts=2)
    assert result.converged and worst_match(result, truth) > 0.999
    assert result.loss == pytest.approx(weighted_sweep(result, data, result.sigma)[0])
    params = problem.init(jax.random.key(0))
    traced = jax.jit(lambda new: problem.replace(values={"t": new}).loss(params))(values)
    assert traced == pytest.approx(float(problem.loss(params)), rel=1e-10)


def test_counts_near_zero_are_finished_on_the_data_itself():
    rng = np.random.default_rng(0)
    factors = [rng.gamma(0.3, 3, (n, 2)) for n in SHAPE]
    data = {"a": cpd.Data(rng.poisson(dense(np.ones(2), factors)), loss=cpd.Poisson())}
    result = cpd.fit(data, 2)
    assert result.converged and cpd.match_score(result["a"], (None, factors)) > 0.99
    assert result.loss == pytest.approx(polished(data, result).loss, rel=1e-8)
