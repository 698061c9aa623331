"""Scores, predictions and residuals for samples that were not in the fit."""

import numpy as np
import pytest
import xarray as xr
from synthetic import dense, normal, study

import jaxcpd as cpd

pytestmark = pytest.mark.filterwarnings("ignore::jaxcpd.FitWarning")

SETS = {"a": "sij", "b": "sk"}


def cohorts(snr=20, count=60):
    data = study(SETS, {"s": count + 200, "i": 9, "j": 6, "k": 12}, 2, snr)[0]
    return (
        {name: cpd.Data(own.values[rows] + 3, own.modes) for name, own in data.items()}
        for rows in (slice(count), slice(count, None))
    )


def labelled(data, first=0):
    return {
        name: xr.DataArray(own.values, dims=own.modes).assign_coords(
            s=[f"p{first + k}" for k in range(len(own.values))]
        )
        for name, own in data.items()
    }


@pytest.mark.parametrize("shrink", ["auto", True])
@pytest.mark.parametrize("columns", [10, 400])
def test_a_component_that_is_hardly_seen_falls_back_to_its_mean(shrink, columns):
    rng = np.random.default_rng(0)
    scores = rng.normal(2, 1, (250, 2))
    given = rng.normal(np.outer(scores[:, 0], normal(rng, columns)), 0.3)
    wanted = dense(np.ones(2), [scores, *normal(rng, (2, 8, 2))])
    data = {"a": cpd.Data(given[:50], ["s", "k"]), "b": cpd.Data(wanted[:50], tuple("sij"))}
    data["b"].values = rng.normal(data["b"].values, 0.3)
    found = cpd.fit(data, 2, shrink=shrink).predict({"a": given[50:]}, "b")
    inputs = np.c_[np.ones(250), scores[:, 0]]
    best = inputs[50:] @ np.linalg.lstsq(inputs[:50], wanted[:50].reshape(50, -1))[0]
    errors = [np.linalg.norm(own.ravel() - wanted[50:].ravel()) for own in (found, best)]
    assert errors[0] < 1.1 * errors[1]


def test_scores_of_the_fitted_samples_are_the_fitted_ones_under_priors():
    old, _ = cohorts()
    old["a"].values[:20, 1:] = old["b"].values[:10] = np.nan
    result = cpd.fit(old, 3, shrink=True)
    np.testing.assert_allclose(result.transform(old), result.latent("s"), atol=1e-5)


@pytest.mark.parametrize("shrink", ["auto", True])
def test_the_deviation_of_a_prediction_matches_its_errors(shrink):
    old, new = cohorts(5, 300)
    given = np.where(np.arange(9)[:, None] < 1, new["a"].values, np.nan)
    mean, deviation = cpd.fit(old, 3, shrink=shrink).predict({"a": given}, "b", return_std=True)
    assert np.std((mean - new["b"].values) / deviation) == pytest.approx(1, abs=0.1)


def test_labelled_samples_give_labelled_answers():
    old, new = cohorts()
    result, named = cpd.fit(labelled(old), 3), labelled(new, 60)
    shuffled = {"a": named["a"][::-1].transpose("j", "s", "i"), "b": named["b"]}
    scores, guess = result.transform(shuffled), result.predict({"a": shuffled["a"]}, "b")
    assert scores.dims == ("s", "component") and guess.dims == ("s", "k")
    np.testing.assert_allclose(scores.sel(s=named["a"]["s"]), result.transform(new))
    np.testing.assert_allclose(guess.sel(s="p60"), result.predict({"a": new["a"]}, "b")[0])
    residuals = result.residuals(shuffled, "s")["b"].sel(s=named["b"]["s"])
    np.testing.assert_allclose(residuals, result.residuals(new, "s")["b"])


@pytest.mark.parametrize("count", [60, 25])
def test_residuals_of_a_new_cohort_show_its_odd_sample(count):
    old, new = cohorts()
    result = cpd.fit(old, 3)
    new = {name: cpd.Data(own.values[:count], own.modes) for name, own in new.items()}
    new["a"].values[7] += normal(np.random.default_rng(0), (9, 6))
    found = result.residuals(new, "s")["a"]
    assert found.argmax() == 7 and np.median(found) == pytest.approx(1, abs=0.15)
    assert result.residuals(new, "i")["a"].shape == (9,)
    old["a"].values[7] += 1  # The fitted samples keep their scores.
    squares = (old["a"].values - result.reconstruct("a")) ** 2
    expected = np.sqrt(squares.mean((1, 2))) / result.sigma["a"]
    np.testing.assert_allclose(result.residuals(old, "s")["a"], expected)


PREPARATIONS = {
    "across samples": lambda x: cpd.scale(cpd.center(x, "s"), "i"),
    "within samples": lambda x: cpd.center(cpd.scale(cpd.center(x, "j"), "s"), "s"),
}


@pytest.mark.parametrize("prepare", PREPARATIONS.values(), ids=PREPARATIONS)
def test_new_samples_are_prepared_by_the_fitted_amounts(prepare, tmp_path):
    old, _ = cohorts(None)
    old["a"].values[3, 2, 1] = np.nan
    ready = prepare(labelled(old))
    cpd.fit(ready, 3, starts=1, solver=cpd.ALS(max_steps=50)).save(tmp_path / "fit.nc")
    result = cpd.load(tmp_path / "fit.nc")
    few = {name: own[:4].transpose(*own.dims[::-1]) for name, own in labelled(old).items()}
    by_hand = {name: own.values[:4] for name, own in ready.items()}
    expected = result.transform(by_hand, prepared=True)
    np.testing.assert_allclose(result.transform(few), expected, atol=1e-9)
    np.testing.assert_allclose(result.transform(prepare(few)), expected, atol=1e-9)
    np.testing.assert_allclose(*(result.residuals(own, "s")["a"] for own in (labelled(old), ready)))


def test_original_units_follow_labels_that_the_fit_has_aligned():
    old, new = cohorts(None)
    named = labelled(old)
    named["b"] = named["b"][::-1]
    result = cpd.fit(PREPARATIONS["across samples"](named), 2)
    np.testing.assert_allclose(result.reconstruct("b", original=True), old["b"].values, atol=1e-6)
    np.testing.assert_allclose(result.reconstruct("b").mean(axis=0), 0, atol=1e-6)
    found = result.predict({"b": new["b"]}, "a", original=True)
    np.testing.assert_allclose(found, new["a"].values, atol=1e-6)
    result = cpd.fit(cpd.center(named, "k"), 3)
    np.testing.assert_allclose(result.reconstruct("b", original=True), old["b"].values, atol=1e-5)
    with pytest.raises(ValueError, match="by its own amounts"):
        result.predict({"a": new["a"]}, "b", original=True)


def test_a_constant_variable_is_not_scaled_up_from_rounding():
    old, new = cohorts()
    old["b"].values[:, 0], new["b"].values[:, 0] = 0.1, 0.11
    ready = cpd.scale(cpd.center(old, "s"), "k")
    found = cpd.fit(ready, 2).predict({"b": new["b"]}, "a", original=True)
    assert not ready["b"].values[:, 0].any()
    assert np.std(found - new["a"].values) < 0.2 * np.std(new["a"].values)


@pytest.mark.parametrize("common", [0, 2])
def test_data_sets_with_too_few_common_samples_predict_the_mean(common):
    old, new = cohorts()
    old["a"].values[: 30 - common] = old["b"].values[30:] = np.nan
    result, mean = cpd.fit(old, 3), np.nanmean(old["b"].values, axis=0)
    assert any("Neither can predict the other" in note for note in result.notes)
    for found in (result.predict({"a": new["a"]}, "b"), result.reconstruct("b")[30:]):
        np.testing.assert_allclose(found - mean, 0, atol=0.2)


def test_a_chain_of_overlaps_links_its_ends():
    data = study({"a": "sij", "b": "sk", "c": "sl"}, dict.fromkeys("ijkl", 8) | {"s": 60}, 2, 10)[0]
    hidden = data["c"].values[:20].copy()
    data["a"].values[25:] = data["c"].values[:35] = np.nan
    result = cpd.fit(data, 2)
    found = result.predict({"a": data["a"].values[:20]}, "c")
    assert not result.notes and np.std(found - hidden) < 0.5 * np.std(hidden)


@pytest.mark.parametrize("shrink", ["auto", False])
def test_the_deviation_is_of_the_noise_whatever_the_sigmas_and_weights(shrink):
    old, new = cohorts({"a": 10, "b": 25}, 300)
    old = cpd.equal_blocks(old)
    old["a"].weight = 0.01
    mean, deviation = cpd.fit(old, 3, shrink=shrink).predict({"b": new["b"]}, "a", return_std=True)
    assert np.std((mean - new["a"].values) / deviation) == pytest.approx(1, abs=0.1)
    old["a"].sigma = np.arange(1.0, 7)
    with pytest.raises(ValueError, match="one noise level"):
        cpd.fit(old, 3, shrink=shrink).predict({"b": new["b"]}, "a", return_std=True)


def test_a_cohort_that_looks_like_the_fitted_one_is_still_new():
    old, new = cohorts(40)
    new = {name: cpd.Data(own.values[:60], own.modes) for name, own in new.items()}
    result = cpd.fit(cpd.scale(labelled(old)["a"], "s"), 3)
    found = result.residuals(labelled(new)["a"], "s")["data"]
    np.testing.assert_allclose(found[:59], result.residuals(new["a"].values[:59], "s")["data"])
    with pytest.raises(ValueError, match="'i' of data set 'data' has length 8, but was fitted"):
        result.residuals(new["a"].values[:, :8], "s")


def test_the_fitted_values_themselves_are_not_prepared_twice():
    ready = PREPARATIONS["across samples"](next(cohorts()))
    result, bare = cpd.fit(ready, 2), {name: own.values for name, own in ready.items()}
    assert cpd.core_consistency(result, bare) == cpd.core_consistency(result, ready)
    np.testing.assert_allclose(result.transform(bare), result.latent("s"), atol=1e-6)
    with pytest.raises(ValueError, match="centred or scaled in another way"):
        cpd.fit(next(cohorts()), 2, shrink=result)


def test_parameters_from_a_result_follow_its_labels():
    old = labelled(next(cohorts()))
    result = cpd.fit(old, 3, shrink=True)
    problem = cpd.Problem({name: own[::-1] for name, own in old.items()}, 3, shrink=result)
    assert problem.loss(problem.params(result)) == pytest.approx(result.loss, rel=1e-4)
    with pytest.raises(ValueError, match=r"must be of shape \(60, 9, 6\) and rank 3"):
        problem.params(cpd.fit(old, 2).models)
