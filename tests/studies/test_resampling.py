"""Halves, draws and folds, against refits of the resampled arrays themselves."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from synthetic import collinear, dense, noisy, normal, pair, study, with_values

import jaxcpd as cpd
from jaxcpd.data.subset import subset
from jaxcpd.studies.draws import is_exchangeable
from jaxcpd.studies.samples import Samples

CALIBRATION = runpy.run_path(str(Path(__file__).parents[2] / "scripts/calibration.py"))


def draws_of(found, count):
    """The frequencies that a bootstrap with the default seed has used."""
    return found.over.draws(len(found.match), np.random.default_rng(0), False)[:count].astype(int)


@pytest.mark.parametrize("kind", ["complete", "large", "gaps", "huber", "collinear", "nonnegative"])
def test_a_draw_is_the_fit_of_the_repeated_samples(kind):
    rng, options = np.random.default_rng(0), {}
    factors = [normal(rng, (n, 2)) for n in (16, *((60, 50) if kind == "large" else (9, 8)))]
    if kind == "collinear":
        factors = [collinear(rng, len(factor), 2, 0.98) for factor in factors]
    if kind == "nonnegative":
        factors, options = [f.clip(0) for f in factors], {"constraints": cpd.NonNegative()}
    values, sigma = noisy(rng, factors, 45 if kind == "collinear" else 15)
    values[rng.random(values.shape) < 0.2 * (kind == "gaps")] = np.nan
    own = {"sigma": sigma, "loss": cpd.Huber() if kind == "huber" else None}
    found = cpd.bootstrap(cpd.Data(values, **own), 2, 20, shrink=False, **options)
    fitted = found.result["data"].factors[1]
    for number, counts in enumerate(draws_of(found, 2)):
        again = cpd.fit(cpd.Data(values.repeat(counts, 0), **own), 2, shrink=False, **options)
        expected = again["data"].factors[1]
        expected = expected[:, abs(fitted.T @ expected).argmax(axis=1)]
        expected = expected * np.sign((fitted * expected).sum(axis=0))
        drawn = found.draws["data"].factors[1][number]
        assert np.linalg.norm(drawn - expected) < 0.05 * np.linalg.norm(fitted - expected)


def test_errors_agree_with_the_fisher_information_where_that_holds():
    data = study({"a": "sij", "b": "sk", "c": "jl"}, dict(zip("sijkl", (80, 9, 8, 7, 10))), 2)[0]
    found = cpd.bootstrap(data, 2, mode="s")
    for name, (weights, factors) in cpd.fit(data, 2).standard_errors(data).items():
        own = found.standard_errors[name]
        for drawn, expected in zip((own.weights, *own.factors), (weights, *factors)):
            assert np.linalg.norm(drawn) == pytest.approx(np.linalg.norm(expected), rel=0.25)
        np.testing.assert_allclose(found.result[name].factors[0], cpd.fit(data, 2)[name].factors[0])


@pytest.mark.long
@pytest.mark.parametrize("kind", ["nonnegative", "noisy"])
def test_intervals_cover_the_truth(kind):
    covered = CALIBRATION["bootstrap_coverage"](kind, studies=15)
    assert 0.92 <= covered["loadings"] <= 0.98 and 0.92 <= covered["scores"] <= 0.98


def test_copies_of_a_sample_count_once_as_a_group():
    values = study({"a": "sij"}, {"s": 25, "i": 9, "j": 8}, 2)[0]["a"].values
    once, apart, grouped = (
        np.linalg.norm(cpd.bootstrap(x, 2, groups=groups).standard_errors["data"].factors[1])
        for x, groups in [
            (values, None),
            (values.repeat(4, 0), None),
            (values.repeat(4, 0), np.arange(100) // 4),
        ]
    )
    assert grouped == pytest.approx(once, rel=0.01) and apart == pytest.approx(once / 2, rel=0.25)


def test_groups_stay_whole_and_strata_keep_their_shares():
    names = [f"s{k}" for k in range(24)]
    sets = {"a": cpd.Data(xr.DataArray(np.ones((24, 3)), {"s": names}, ("s", "i")))}
    groups, strata = np.arange(24) // 2, np.arange(24) < 8
    by_label = pd.Series(groups, names).sample(frac=1, random_state=0)
    samples = Samples.of(sets, None, by_label, dict(zip(names, strata)))
    for half in samples.folds(2, rng := np.random.default_rng(0)):
        assert set(np.bincount(groups[half])) == {0, 2} and strata[half].sum() == 4
    for fractional in (False, True):
        counts = samples.draws(50, rng, fractional)
        np.testing.assert_allclose(counts[:, strata].sum(axis=1), 8)
        assert (counts[:, ::2] == counts[:, 1::2]).all() and counts.std() > 0.5


def test_a_component_of_one_sample_does_not_match_or_replicate():
    rng = np.random.default_rng(0)
    factors = [normal(rng, (n, 2)) for n in (20, 12, 11)]
    factors[0][:, 1] = 2 * (np.arange(20) == 7)
    values = noisy(rng, factors, 15)[0]
    found = cpd.bootstrap(values, 2, 100)
    assert found.unmatched == pytest.approx(100 * 0.95**20, abs=12) and found.rough == ["1"]
    assert f"{found.unmatched} do not match" in found.verdict()
    assert cpd.split_half(values, 2, splits=3).replicates.tolist() == [True, False]


def test_the_match_is_that_of_separate_fits_of_the_halves():
    data = pair(snr=0)[0]["a"]
    found = cpd.split_half(data, 3, splits=2)
    for match, rows, halves in zip(found.match, found.samples, found.halves):
        assert sorted(np.concatenate(rows)) == list(range(20))
        first, second = (cpd.fit(data.values[own], 3)["data"] for own in rows)
        expected = cpd.match_score((None, first.factors[1:]), (None, second.factors[1:]))
        assert match.mean() == pytest.approx(expected, abs=1e-3)
        np.testing.assert_allclose(dense(*halves[1]["data"]), dense(*second), atol=0.02)
        for half in halves:
            cosines = (half["data"].factors[1] * found.result["data"].factors[1]).sum(axis=0)
            assert cosines.min() > 0.9


def test_a_spare_component_does_not_replicate_though_the_data_is_compressed():
    values = study({"a": "sij"}, dict.fromkeys("sij", 40), 2, snr=10)[0]["a"]
    match = cpd.split_half(values, 3, splits=2).match
    assert match[:, :2].min() > 0.99 and match[:, 2].max() < 0.4


def test_a_subset_of_sparse_or_stored_values_is_that_of_the_array(tmp_path):
    rng, rows = np.random.default_rng(0), np.array([1, 2, 5])
    values = normal(rng, (4, 7, 3)).clip(0)
    np.save(tmp_path / "x.npy", values)
    for own in (scipy.sparse.coo_array(values), np.load(tmp_path / "x.npy", mmap_mode="r")):
        taken = subset({"x": cpd.Data(own)}, "mode1", rows)["x"].values
        np.testing.assert_array_equal(taken[:, 1:, :], values[:, rows[1:]])


def calibration(rng):
    amounts = rng.random((30, 2))
    spectra = noisy(rng, [amounts, rng.random((12, 2)), rng.random((10, 2))], 30)[0]
    table = rng.normal(amounts, 0.01) * [1, 1000] + [0, 5000]
    return {"x": cpd.Data(spectra, tuple("sij")), "y": cpd.Data(table, ("s", "analyte"))}


def prepared(data):
    return cpd.scale(cpd.center(data, "s"), "analyte")


def test_each_fold_is_prepared_and_fitted_without_its_samples():
    data = calibration(np.random.default_rng(0))
    found, table = cpd.cross_validate(prepared(data), 2, "y", 3), data["y"].values
    predicted, means = np.empty((2, 30, 2))
    for held in found.folds:
        rest = with_values(data, **{n: np.delete(d.values, held, 0) for n, d in data.items()})
        result = cpd.fit(prepared(rest), 2)
        predicted[held] = result.predict({"x": data["x"].values[held]}, "y", original=True)
        means[held] = rest["y"].values.mean(axis=0)
    np.testing.assert_allclose(found.predictions, predicted, rtol=1e-5)
    for column, guess in {"error": predicted, "baseline": means}.items():
        expected = np.sqrt(np.mean((guess - table) ** 2, axis=0))
        np.testing.assert_allclose(found.table[column], expected, rtol=1e-3)
    assert found.q2 > 0.95 and "better than by its mean" in found.verdict()


@pytest.mark.parametrize("loss", [None, cpd.Bernoulli()])
def test_a_coin_flip_is_not_predicted(loss):
    data = calibration(rng := np.random.default_rng(0))
    data["y"] = cpd.Data(1.0 * (rng.random((30, 1)) < 0.3), ("s", "class"), loss=loss)
    found = cpd.cross_validate(cpd.center(data, "s"), 2, "y")
    assert found.q2 < 0.05 and found.baseline == pytest.approx(data["y"].values.std(), rel=0.1)
    for held, result in zip(found.folds, found.results) if loss else ():
        share = (np.delete(data["y"].values, held).sum() + 0.5) / 25
        assert result.losses["y"]["arguments"]["offset"] == pytest.approx(
            np.log(share / (1 - share))
        )


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda d: cpd.split_half(d["a"].values[:3], 1), "Too few samples"),
        (lambda d: cpd.bootstrap(d, 2, groups=np.arange(20) % 2), "Too few samples"),
        (lambda d: cpd.cross_validate(d, 2, "a", 21), "Too few samples"),
        (lambda d: cpd.bootstrap(d, 2, mode="time"), "'time', which is not a mode"),
        (lambda d: cpd.select_rank(d, [1], mode="time"), "'time', which is not a mode"),
        (lambda d: cpd.bootstrap(d, 2, 1), "draws must be at least 2"),
        (lambda d: cpd.bootstrap(d, 2, 10**12), "Use fewer"),
        (lambda d: cpd.split_half(d, 2, groups=[1, 2]), "each of the 20 samples"),
        (lambda d: cpd.split_half(d, 2, strata=[None] + 19 * ["x"]), "missing value for sample 0"),
        (
            lambda d: cpd.split_half(d, 2, groups=np.arange(20) // 2, strata=np.arange(20) % 2),
            "one stratum",
        ),
        (lambda d: cpd.split_half(d, 2, start=3), "'start' is not one"),
        (lambda d: cpd.cross_validate(d, 2, "c"), "'c', which is not a data set"),
        (lambda d: cpd.cross_validate(d["a"], 2, "data"), "none can predict"),
        (lambda d: cpd.cross_validate(d, {"a": [0], "b": [1]}, "a"), "shares no scores"),
        (lambda d: cpd.bootstrap(cpd.Data(np.ones((5, 5, 4)), tuple("uut")), 1, mode="u"), "twice"),
        (lambda d: cpd.find_shared(d["a"], 2), "two or more data sets"),
    ],
)
def test_bad_input(call, words):
    with pytest.raises((TypeError, ValueError), match=words):
        call(pair()[0])


def test_errors_of_scores_hold_under_weights_that_are_not_the_noise():
    sets = study({"a": "sij", "b": "sk"}, dict(zip("sijk", (40, 10, 9, 6))), 2, {"a": 15, "b": 5})[
        0
    ]
    found = cpd.bootstrap(data := cpd.equal_blocks(sets), 2)
    drawn, expected = (
        own["a"].factors[0] for own in (found.standard_errors, found.result.standard_errors(data))
    )
    assert np.linalg.norm(drawn) == pytest.approx(np.linalg.norm(expected), rel=0.15)


@pytest.mark.filterwarnings("ignore:The factors of")
def test_a_model_that_is_not_unique_is_not_vouched_for():
    matrix = study({"a": "si"}, {"s": 20, "i": 9}, 2, 40)[0]
    assert np.isnan(cpd.bootstrap(matrix, 2, 10).standard_errors["a"].factors[1]).all()
    assert "not unique" in cpd.split_half(matrix, 2, splits=1).verdict()


@pytest.mark.parametrize("kind", [dict, pd.Series, lambda own: pd.Series(own).to_xarray()])
def test_whole_numbers_as_labels_are_not_positions(kind):
    labels = np.random.default_rng(0).permutation(12)
    sets = {"a": cpd.Data(xr.DataArray(np.ones((12, 3)), {"s": labels}, ("s", "i")))}
    groups = Samples.of(sets, None, kind({k: k // 2 for k in range(12)}), None).groups
    np.testing.assert_array_equal(groups[:, None] == groups, labels[:, None] // 2 == labels // 2)


@pytest.mark.filterwarnings("ignore::jaxcpd.FitWarning")
def test_a_samples_own_mean_does_not_leak_into_its_prediction():
    data = calibration(rng := np.random.default_rng(0))
    data["y"] = cpd.Data(rng.normal(0, 10, (30, 1)) + normal(rng, (30, 3)), ("s", "analyte"))
    found = cpd.cross_validate(cpd.center(data, "analyte"), 2, "y")
    assert found.error > 0.9 * found.baseline


@pytest.mark.parametrize("constraint, alone", [(cpd.NonNegative(), True), (cpd.Unimodal(), False)])
def test_samples_are_exchangeable_only_if_no_constraint_ties_their_scores(constraint, alone):
    problem = cpd.Problem(pair()[0], 3, constraints={"s": constraint})
    assert is_exchangeable(problem.objective, "s") == alone
