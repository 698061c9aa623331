"""What is done with a PARAFAC2 model: new samples, studies, files, plots and the command line."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import slices as s
import xarray as xr

import jaxcpd as cpd
from jaxcpd.cli.main import main

TRUTH = s.runs(24)
NAMES = [f"run{k}" for k in range(24)]
TABLE = xr.DataArray(s.table(TRUTH.amounts), {"sample": NAMES}, ("sample", "property"))


def labelled(rows):
    return {
        NAMES[k]: xr.DataArray(
            x, {"time": np.arange(len(x)) / 4 + k / 100, "mz": np.arange(40, 60)}
        )
        for k in rows
        for x in [TRUTH.slices[k]]
    }


def study(rows=range(18)):
    return {"gc": s.data(labelled(rows), None), "table": TABLE[list(rows)]}


@pytest.fixture(scope="module")
def result():
    return cpd.fit(study(), 3)


def test_the_fitted_samples_get_their_own_scores(result):
    np.testing.assert_allclose(result.transform(study()), result.latent("sample"), atol=1e-6)


def test_new_runs_of_other_lengths_are_scored_and_predict_the_table(result):
    longer = [np.pad(x, ((30, 0), (0, 0))) for x in TRUTH.slices[18:]]
    scores = result.transform({"gc": s.data(longer)})
    mixture = np.linalg.lstsq(TRUTH.amounts[:18], result.latent("sample"))[0]
    np.testing.assert_allclose(scores, TRUTH.amounts[18:] @ mixture, atol=0.005)
    predicted = result.predict({"gc": s.padded(longer)}, "table")
    assert np.std(predicted - TABLE[18:].values) < 0.03 * TABLE.values.mean()
    residuals = result.residuals({"gc": s.data(labelled(range(18, 24)), None)}, "sample")["gc"]
    assert list(residuals["sample"]) == NAMES[18:] and (abs(residuals - 0.93) < 0.08).all()


@pytest.mark.parametrize("loss", [None, cpd.Huber()])
def test_scores_with_gaps_and_of_either_sign_are_the_fitted_ones(loss):
    rng = np.random.default_rng(0)
    amounts = TRUTH.amounts[:12] * rng.choice([-1, 1], (12, 3))
    values = [rng.normal((b * a) @ TRUTH.spectra.T, 0.005) for a, b in zip(amounts, TRUTH.profiles)]
    data = s.data([np.where(rng.random(x.shape) < 0.1, np.nan, x) for x in values], loss=loss)
    result = cpd.fit(data, 3)
    scores, fitted = result.transform(data), result.factor("data", "sample")
    np.testing.assert_allclose(
        scores * np.sign((scores * fitted).sum(axis=1))[:, None], fitted, atol=1e-5
    )


def test_residuals_contributions_and_core_consistency_follow_their_formulas(result):
    data, sigma = study(), result.sigma["gc"]
    errors = [(x - m) / sigma for x, m in zip(TRUTH.slices, s.modelled(result, "gc"))]
    found = {mode: result.residuals(data, mode)["gc"] for mode in s.MODES}
    np.testing.assert_allclose(found["sample"], [np.mean(e**2) ** 0.5 for e in errors])
    np.testing.assert_allclose(found["mz"], np.mean(np.concatenate(errors) ** 2, axis=0) ** 0.5)
    for own, error in zip(found["time"], errors, strict=True):
        np.testing.assert_allclose(own, np.mean(error**2, axis=1) ** 0.5)
    assert result.contributions(data)["gc"].sum() == pytest.approx(result.explained["gc"])

    scores, profiles, spectra = (result.factor("gc", mode) for mode in s.MODES)
    root = result["gc"].weights ** (1 / 3)
    projected = np.array([np.linalg.pinv(b * root) @ x for b, x in zip(profiles, TRUTH.slices)])
    inverses = (np.linalg.pinv(own * root) for own in (scores, spectra))
    core = np.einsum("kqm,pk,rm->pqr", projected, *inverses) - np.eye(3)[:, None] * np.eye(3)
    lost = 100 - cpd.core_consistency(result, data)["gc"]
    assert lost == pytest.approx(100 * np.sum(core**2) / 3, rel=1e-6)


def test_scaled_data_comes_back_in_its_own_units():
    result = cpd.fit(cpd.scale(s.data(TRUTH.slices), "mz"), 3)
    rebuilt = result.reconstruct("data", original=True)
    assert np.nanstd(s.padded(rebuilt) - s.padded(TRUTH.slices)) < 1.5 * TRUTH.sigma
    scores = result.transform(s.data(TRUTH.slices[:3]))
    np.testing.assert_allclose(scores, result.latent("sample")[:3], atol=1e-6)


def test_a_result_is_saved_whole_and_continued_in_any_order(result, tmp_path):
    result.save(tmp_path / "fit.nc")
    loaded = cpd.load(tmp_path / "fit.nc")
    assert repr(loaded) == repr(result) and "time of gc evolves by sample" in repr(result)
    np.testing.assert_array_equal(*(s.padded(own.reconstruct("gc")) for own in (loaded, result)))
    xr.testing.assert_identical(loaded.to_xarray(), result.to_xarray())
    again = cpd.fit(study(range(17, -1, -1)), 3, init=loaded)
    assert again.loss == pytest.approx(result.loss, rel=1e-6) and again.starts.steps[0] < 10

    expected = result.factor("gc", "time")[5]
    with xr.open_dataset(tmp_path / "fit.nc") as file:
        factor = file["factor.gc.time"]
        np.testing.assert_array_equal(factor[file["time.sample"].values == "run5"], expected)
    result.to_csv(tmp_path)
    rows = pd.read_csv(tmp_path / "factor.gc.time.csv", index_col=[0, 1]).loc["run5"]
    np.testing.assert_allclose(rows, expected)
    np.testing.assert_allclose(rows.index, labelled([5])["run5"]["time"])


def test_plots_and_the_report_show_every_slice(result, tmp_path):
    (axis,) = (own for own in result.plot().axes if own.get_title().startswith("time"))
    assert sorted(len(line.get_xdata()) for line in axis.lines) == sorted(
        3 * [len(x) for x in TRUTH.slices[:18]]
    )
    assert result.plot("contours", name="gc").axes[0].get_ylabel().startswith("time in run")
    plt.close("all")
    result.report(tmp_path / "report.html", study())
    assert "do not allow for an evolving mode" in (tmp_path / "report.html").read_text()


@pytest.mark.long
def test_the_studies_find_the_rank_and_that_it_replicates():
    data = {"gc": s.data([x.T for x in TRUTH.slices], ("mz", "time", "sample"))}
    halves = cpd.split_half(data, 3, splits=2)
    assert halves.over.mode == "sample" and halves.match.min() > 0.999
    plt.close(halves.plot())
    assert cpd.select_rank(data, [2, 3, 4]).best == 3
    assert cpd.cross_validate(study(), 3, "table", folds=3).q2 > 0.98
    partly = {"table": cpd.Data(s.table(TRUTH.amounts[:, :2], 12), ("sample", "property"))}
    assert sorted(map(len, cpd.find_shared(data | partly, 3).values())) == [2, 3]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda r: r.standard_errors(study()), "do not allow for an evolving mode"),
        (lambda r: r.predict({"table": TABLE}, "gc"), "each slice has profiles of its own"),
        (lambda r: r.transform({"gc": study()["gc"]}, "mz"), "only new indices of that"),
        (lambda r: r.transform({"gc": s.data([np.ones((2, 20))])}), "Slice 0 .* only 2 indices"),
        (lambda r: r.latent("time"), r"Use factor\(name, mode\)"),
        (lambda r: r.fuse(s.MODES), "make no single tensor"),
        (
            lambda r: r.contributions({"gc": s.data([x[1:] for x in TRUTH.slices[:18]])}),
            "other rows",
        ),
        (lambda r: cpd.bootstrap(study(), 3), "cannot draw the slices of 'gc'"),
        (lambda r: cpd.cross_validate(study(), 3, "gc"), "cannot be the target"),
        (lambda r: cpd.split_half(study(), 3, "time"), "it evolves in 'gc'"),
    ],
)
def test_what_cannot_be_done_is_refused_with_the_reason(result, call, words):
    with pytest.raises(ValueError, match=words):
        call(result)


@pytest.mark.parametrize("labels", [True, False])
def test_a_folder_of_files_of_different_lengths(tmp_path, capsys, labels):
    (folder := tmp_path / "runs").mkdir()
    for name, own in labelled(range(12)).items():
        if labels:
            own[:, :: -1 if name == "run3" else 1].to_pandas().to_csv(folder / f"{name}.csv")
        else:
            np.save(folder / f"{name}.npy", own.values)
    with pytest.raises(ValueError, match="name that mode in evolving="):
        cpd.read(folder)
    result = cpd.fit(cpd.read(folder, modes=s.MODES, evolving=s.EVOLVING), 3)
    assert list(result.labels["data", "sample"]) == NAMES[:12]
    expected = cpd.fit(s.data(TRUTH.slices[:12]), 3)
    np.testing.assert_allclose(
        *(s.padded(own.reconstruct("data")) for own in (result, expected)), atol=1e-6
    )

    TABLE[:12].to_pandas().to_csv(tmp_path / "table.csv")
    given = [
        "--data",
        "gc",
        str(folder),
        "sample,time,mz",
        "--evolving",
        "gc=" * labels + "time:sample",
    ]
    given += ["--data", "table", str(tmp_path / "table.csv"), "sample,property"]
    assert not main(["show", *given])
    assert "evolves by sample" in (shown := capsys.readouterr().out) and "%" not in shown
    assert not main(["fit", *given, "--rank", "3", "--out", str(tmp_path / "fit.nc"), "--no-cache"])
    assert (
        s.match(cpd.load(tmp_path / "fit.nc"), TRUTH._replace(amounts=TRUTH.amounts[:12]), "gc")
        > 0.999
    )


def test_a_long_table_of_patients_with_different_numbers_of_visits(tmp_path):
    each = {
        name: own.to_pandas().reset_index(drop=True) for name, own in labelled(range(6)).items()
    }
    pd.concat(each, names=s.MODES[:2]).stack().rename("value").to_csv(tmp_path / "long.csv")
    result = cpd.fit(cpd.read(tmp_path / "long.csv", "value", s.MODES, evolving=s.EVOLVING), 3)
    assert result.loss == pytest.approx(cpd.fit(s.data(TRUTH.slices[:6]), 3).loss, rel=1e-6)


@pytest.mark.parametrize("loss", [None, cpd.Poisson()], ids=["squared", "counts"])
def test_new_slices_get_non_negative_profiles_if_the_fitted_ones_had(loss):
    rng, each = np.random.default_rng(0), zip(TRUTH.amounts[:6], TRUTH.profiles)
    counts = [rng.poisson(300 * (b * a) @ TRUTH.spectra.T) for a, b in each]
    result = cpd.fit(s.data(counts, loss=loss), 3, constraints=cpd.NonNegative(), starts=1)
    np.testing.assert_allclose(result.transform(counts), result.latent("sample"), rtol=1e-3)
    fitted, new = (result.residuals(own, "sample")["data"] for own in (counts, counts[:3]))
    np.testing.assert_allclose(new, fitted[:3], rtol=1e-3)


def test_as_many_other_runs_are_new_ones_and_factors_start_a_fit():
    result = cpd.fit(s.data(np.array(TRUTH.slices[:12], object)), 3)
    assert (abs(result.residuals(TRUTH.slices[12:], "sample")["data"] - 0.93) < 0.08).all()
    model = cpd.CP(result["data"].weights, [result.factor("data", mode) for mode in s.MODES])
    again = cpd.fit(s.data(TRUTH.slices[:12]), 3, init=model)
    assert again.loss == pytest.approx(result.loss, rel=1e-9) and again.starts.steps[0] < 5


def test_shared_components_are_counted():
    table = cpd.Data(
        s.table(np.c_[TRUTH.amounts[:, :2], np.arange(24) % 2]), ("sample", "property")
    )
    assert cpd.count_shared({"gc": s.data(TRUTH.slices), "table": table}, "sample", 3) == 2


def test_too_few_slices_or_entries_are_noted():
    with pytest.warns(cpd.FitWarning) as caught:
        cpd.fit(s.data(TRUTH.slices[:2]), 3, starts=1)
        thin = np.where(np.arange(20) < 2, TRUTH.slices[0], np.nan)
        cpd.fit(s.data([thin, *TRUTH.slices[1:6]]), 3, starts=1, solver=cpd.ALS(max_steps=20))
    words = " ".join(str(own.message) for own in caught)
    assert "only 2 slices" in words and "Slices 0 of 'data' have fewer observations" in words


def test_classes_that_the_profiles_separate_are_noted():
    classes = [x[:, :6] > 0.1 for x in TRUTH.slices[:4]]
    with pytest.warns(cpd.FitWarning) as caught:
        cpd.fit(s.data(classes, loss=cpd.Bernoulli()), 2, starts=1, solver=cpd.ALS(max_steps=300))
    assert any("separate its classes" in str(own.message) for own in caught)
