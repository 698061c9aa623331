"""Counts and classes: their losses, noise, diagnostics and new samples, against SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
import scipy.special
import scipy.stats
import xarray as xr
from synthetic import dense

import jaxcpd as cpd

MODES, KINDS = ("s", "a", "b"), ["poisson", "quasi", "negbin", "bernoulli"]
SIGMAS = {"poisson": 1, "quasi": 3, "negbin": 0.4, "bernoulli": 1}


def study(kind, shape=(40, 20, 12), seed=0):
    """Values, their means, each sample's depth, and the true factors."""
    rng = np.random.default_rng(seed)
    if kind == "bernoulli":
        factors = [rng.uniform(-1.7, 1.7, (n, 2)) for n in shape]
        means = scipy.special.expit(dense(np.full(2, 1.5), factors))
        return 1.0 * (rng.random(shape) < means), means, np.ones((shape[0], 1, 1)), factors
    factors = [rng.gamma(2, 1, (n, 2)) for n in shape]
    depths = 1e6 * rng.lognormal(0, 0.7, (shape[0], 1, 1))
    means = depths * dense(np.full(2, 1e-5), factors)
    values = {
        "poisson": lambda: rng.poisson(means),
        "quasi": lambda: 9 * rng.poisson(means / 9),
        "negbin": lambda: rng.poisson(means * rng.gamma(0.4**-2, 0.4**2, shape)),
    }[kind]()
    return values.astype(float), means, depths, factors


def data_of(kind, values, depths, **options):
    counts = cpd.NegativeBinomial if kind == "negbin" else cpd.Poisson
    loss = cpd.Bernoulli() if kind == "bernoulli" else counts(offset=depths)
    return {"x": cpd.Data(values, MODES, loss=loss, **options)}


def deviance(kind, values, means, sigma):
    """Each entry's part of the loss."""

    def likelihood(means):
        if kind == "bernoulli":
            return scipy.stats.bernoulli.logpmf(values, means)
        if kind == "negbin":
            return scipy.stats.nbinom.logpmf(values, sigma**-2, 1 / (1 + sigma**2 * means))
        return scipy.stats.poisson.logpmf(values, means) / sigma**2

    return 2 * (likelihood(values) - likelihood(means))


@pytest.fixture(scope="module", params=KINDS)
def fitted(request):
    values, means, depths, factors = study(kind := request.param)
    values[np.random.default_rng(1).random(values.shape) < 0.1] = np.nan
    data = data_of(kind, values, depths)
    return kind, values, means, depths, factors, data, cpd.fit(data, 2, starts=2)


def test_the_model_its_sigma_and_its_loss(fitted):
    kind, values, _, _, factors, _, result = fitted
    assert result.converged and cpd.match_score(result["x"], (None, factors)) > 0.96
    assert result.sigma["x"] == pytest.approx(SIGMAS[kind], rel=0.04)
    each = deviance(kind, values, result.reconstruct("x"), result.sigma["x"])
    assert result.loss == pytest.approx(np.nansum(each), rel=1e-8)


def test_explained_and_residuals_are_of_the_deviance(fitted):
    kind, values, _, depths, _, data, result = fitted
    sigma, seen = result.sigma["x"], ~np.isnan(values)
    each = deviance(kind, values, result.reconstruct("x"), sigma)
    constant = depths * np.nansum(values) / (depths * seen).sum()
    share = 1 - np.nansum(each) / np.nansum(deviance(kind, values, constant, sigma))
    assert result.explained["x"] == pytest.approx(share, rel=1e-8)
    for given in (data, {"x": values}):
        found = result.residuals(given, "a")["x"]
        np.testing.assert_allclose(found, np.sqrt(np.nanmean(each, axis=(0, 2))), rtol=1e-7)
    assert np.median(found) == pytest.approx(1, abs=0.1)
    assert cpd.core_consistency(result, data)["x"] > 95


def test_new_scores_have_the_least_deviance(fitted):
    kind, values, _, depths, _, data, _ = fitted
    result = cpd.fit(data, 2, starts=2, shrink=False)
    np.testing.assert_allclose(result.transform(data), result.factor("x", "s"), atol=1e-5)
    new = values[:3, ::-1]
    scores = result.transform(data_of(kind, new, 2 * depths[:3]))
    weights, (_, *others) = result["x"]
    for k, found in enumerate(scores):

        def loss(row, k=k):
            model = dense(weights, [row[None], *others])[0]
            means = scipy.special.expit(model) if kind == "bernoulli" else 2 * depths[k] * model
            return np.nansum(deviance(kind, new[k], means, result.sigma["x"]))

        bounds = [(None if kind == "bernoulli" else 1e-9, None)] * 2
        best = scipy.optimize.minimize(loss, [0.1, 0.1], method="Nelder-Mead", bounds=bounds)
        assert loss(found) <= best.fun * (1 + 1e-8)


def test_predictions_are_means_with_their_spread(fitted):
    _, values, means, _, _, data, result = fitted
    mean, deviation = result.predict(data, "x", return_std=True)
    assert np.linalg.norm(mean - means) < 0.15 * np.linalg.norm(means)
    assert np.nanstd((values - mean) / deviation) == pytest.approx(1, abs=0.1)


def test_a_saved_result_keeps_its_loss(fitted, tmp_path):
    *_, data, result = fitted
    result.save(tmp_path / "fit.nc")
    loaded = cpd.load(tmp_path / "fit.nc")
    np.testing.assert_array_equal(loaded.reconstruct("x"), result.reconstruct("x"))
    np.testing.assert_allclose(loaded.transform(data), result.transform(data), rtol=1e-12)
    assert str(loaded) == str(result) and type(data["x"].loss).__name__ in str(loaded)


def test_the_pure_loss_has_the_same_value_and_no_gradient_there(fitted):
    _, values, *_, data, result = fitted
    with jax.enable_x64(True):
        problem = cpd.Problem(data, 2, shrink=result)
        params = problem.params(result)

        def loss(params, values):
            return problem.replace(values={"x": values}).loss(params)

        value, slopes = jax.jit(jax.value_and_grad(loss))(params, jnp.asarray(values))
        assert value == pytest.approx(result.loss, rel=1e-9)
        assert abs(slopes["weights"]["x"]).max() < 1e-4 * result.loss


@pytest.mark.long
@pytest.mark.parametrize("kind", KINDS[1:])
def test_large_data_is_fitted_on_cores(kind):
    values, _, depths, factors = study(kind, (70, 66, 62))
    result = cpd.fit(data := data_of(kind, values, depths), 2)
    assert result.converged and "on cores" in result.settings["compression"]
    assert cpd.match_score(result["x"], (None, factors)) > 0.995
    assert result.sigma["x"] == pytest.approx(SIGMAS[kind], rel=0.05)
    again = cpd.fit(data, 2, init=result, compression=None)
    assert again.loss == pytest.approx(result.loss, rel=1e-7)


@pytest.mark.long
@pytest.mark.parametrize("seed", [0, 2])
def test_wild_counts_do_not_run_away_on_cores(seed):
    rng = np.random.default_rng(seed)
    factors = [rng.gamma(1, 1, (n, 3)) for n in (90, 80, 70)]
    depths = rng.lognormal(0, 1, (90, 1, 1))
    means = depths * dense(np.ones(3), factors)
    result = cpd.fit(
        data_of("negbin", rng.poisson(means * rng.gamma(1, 1, means.shape)), depths), 3
    )
    assert result.converged and cpd.match_score(result["x"], (None, factors)) > 0.99


def test_sparse_counts_are_no_more_precise_than_poisson_and_a_given_sigma_holds():
    values, _, depths, _ = study("quasi")
    assert cpd.fit(data_of("quasi", values, depths, sigma=1), 2).sigma["x"] == 1
    rare = np.random.default_rng(0).poisson(0.03, (30, 20, 10))
    assert cpd.fit(cpd.Data(rare, loss=cpd.Poisson()), 1).sigma["data"] == 1


def test_an_offset_follows_its_labels():
    values, _, depths, factors = study("poisson")
    names = [f"s{k}" for k in range(40)]
    table = xr.DataArray(
        factors[0] @ np.ones((2, 12)).cumsum(axis=1) ** [[1], [2]], {"s": names}, ("s", "c")
    )
    counts = xr.DataArray(values, {"s": names}, MODES)
    results = []
    for own, offset in (
        (counts[3:], depths[3:]),
        (counts[:2:-1], depths[:2:-1]),
        (counts[3:].T, xr.DataArray(depths.ravel(), {"s": names})[::-1]),
    ):
        data = {
            "y": cpd.Data(table, sigma=1),
            "x": cpd.Data(own, loss=cpd.Poisson(offset), sigma=1),
        }
        results.append(cpd.fit(data, 2))
        assert np.nanmedian(results[-1].residuals(data, "s")["x"]) == pytest.approx(1, abs=0.1)
    assert [r.loss for r in results] == pytest.approx([results[0].loss] * 3)


def test_new_samples_need_their_own_offsets():
    values, _, depths, _ = study("poisson")
    result = cpd.fit(data_of("poisson", values, depths), 2)
    with pytest.raises(ValueError, match="'x' had its own offset"):
        result.transform({"x": values[:3]})


def test_an_outcome_of_two_classes_is_predicted_as_probabilities():
    rng = np.random.default_rng(0)
    scores, a, b = (rng.standard_normal((n, 2)) for n in (260, 8, 6))
    tensor = rng.normal(dense(np.ones(2), [scores, a, b]), 0.5)
    for steepness in (2, 1000):
        chances = scipy.special.expit(steepness * scores[:, :1])
        outcome = cpd.Data((rng.random((260, 1)) < chances)[:60], ("s", "c"), loss=cpd.Bernoulli())
        result = cpd.fit({"t": cpd.Data(tensor[:60], MODES), "y": outcome}, 2)
        guess = result.predict({"t": tensor[60:]}, "y")
        assert result.converged and result.shrunk == (steepness > 2)
        assert guess.min() >= 0 and guess.max() <= 1 and abs(guess - chances[60:]).mean() < 0.12


def test_centring_gives_a_rare_class_its_base_rate():
    rng = np.random.default_rng(0)
    scores, a, b = (rng.standard_normal((n, 2)) for n in (600, 8, 6))
    tensor = rng.normal(dense(np.ones(2), [scores, a, b]), 0.5)
    chances = scipy.special.expit(scores[:, :1] - 2.5)
    outcome = cpd.Data((rng.random((600, 1)) < chances)[:300], ("s", "c"), loss=cpd.Bernoulli())
    data = {"t": cpd.Data(tensor[:300], MODES), "y": outcome}
    with pytest.warns(cpd.FitWarning, match="'y' is worse than a constant"):
        cpd.fit(data, 2)
    result = cpd.fit(cpd.center(data, "s"), 2)
    guess, rate = result.predict({"t": tensor[300:]}, "y"), outcome.values.mean()
    assert guess.mean() == pytest.approx(rate, abs=0.03)
    assert abs(guess - chances[300:]).mean() < abs(rate - chances[300:]).mean()
    assert result.explained["y"] > 0 and result.reconstruct("y").mean() < 0.2


@pytest.mark.filterwarnings("ignore::jaxcpd.FitWarning")
def test_explained_does_not_depend_on_the_offsets_units_and_is_zero_for_one_class():
    values, _, depths, _ = study("poisson", (10, 8, 6))
    shares = [cpd.fit(data_of("poisson", values, depths * x), 2).explained for x in (1, 1e-18)]
    assert shares[0] == pytest.approx(shares[1])
    assert cpd.fit(data_of("bernoulli", 0 * values, None), 1, shrink=False).explained == {"x": 0}


def test_huber_and_a_loss_of_ones_own_score_new_samples_too():
    values, _, _, _ = study("bernoulli")

    def logistic(observed, modelled):
        return 2 * (jnp.logaddexp(0, modelled) - observed * modelled)

    own = {"x": cpd.Data(values, MODES, loss=logistic, sigma=1)}
    built_in = cpd.fit(data_of("bernoulli", values, None), 2)
    result = cpd.fit(own, 2, init=built_in)
    assert result.explained["x"] == pytest.approx(1 - result.loss / (values.size * np.log(4)))
    np.testing.assert_allclose(result.transform(own), built_in.factor("x", "s"), atol=1e-5)
    np.testing.assert_allclose(
        *(r.residuals(own | d, "s")["x"] for r, d in ((result, {}), (built_in, {"x": values}))),
        rtol=1e-4,
    )

    rng = np.random.default_rng(0)
    clean = rng.normal(dense(np.ones(2), [rng.standard_normal((n, 2)) for n in (9, 12, 8)]), 0.05)
    result, spiked = cpd.fit(cpd.Data(clean, loss=cpd.Huber()), 2), clean[:2].copy()
    spiked[:, 0, 0] = 1e3
    np.testing.assert_allclose(result.transform(spiked), result["data"].factors[0][:2], atol=0.01)


def test_a_rank_study_judges_by_the_deviance():
    values, _, depths, _ = study("quasi", (20, 12, 8))
    found = cpd.select_rank(data_of("quasi", values, depths), [1, 2, 3], starts=4)
    assert found.best == 2 and found.held_out[1] == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize(
    "values, loss, words",
    [
        (-np.ones((4, 5)), cpd.NegativeBinomial(), "'bad' has a NegativeBinomial loss"),
        (np.full((4, 5), 0.5), cpd.Bernoulli(), "'bad' has a Bernoulli loss"),
        (2 * np.eye(5, dtype=int), cpd.Bernoulli(), "only 0, 1 or NaN"),
        (np.ones((4, 5)), cpd.Poisson(offset=0), "offset of data set 'bad' must be finite"),
        (np.ones((4, 5)), cpd.Poisson(offset=[1, 1, np.nan, 1, 1]), r"is nan at \(0, 2\)"),
        (np.ones((4, 5)), cpd.Poisson(offset=np.ones(4)), "'bad' has shape .* not broadcast"),
        (np.ones((4, 5)), cpd.Poisson(offset="deep"), "'bad' must hold real numbers"),
    ],
)
def test_bad_input_names_the_data_set(values, loss, words):
    with pytest.raises((TypeError, ValueError), match=words):
        cpd.fit({"bad": cpd.Data(values, loss=loss)}, 1)
