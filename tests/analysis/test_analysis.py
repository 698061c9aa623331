"""Standard errors, the choice of rank, new samples, plots and the report."""

import runpy
from html.parser import HTMLParser
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
import scipy.io
import scipy.linalg
import xarray as xr
from synthetic import dense, normal, pair, study, unit, with_values

import jaxcpd as cpd

CALIBRATION = runpy.run_path(str(Path(__file__).parents[2] / "scripts/calibration.py"))


@pytest.fixture(scope="module")
def fitted():
    data, truth, sigmas = pair(snr={"a": 20, "b": 10})
    return data, truth, sigmas, cpd.fit(data, 3)


def dense_errors(data, models, noise):
    """The sandwich estimate from an explicit Jacobian, along directions that keep unit norms."""
    arrays = {mode: f for n, d in data.items() for mode, f in zip(d.modes, models[n].factors)}
    arrays |= {("w", name): model.weights for name, model in models.items()}
    point, cuts = (
        np.concatenate([x.ravel() for x in arrays.values()]),
        np.cumsum([x.size for x in arrays.values()]),
    )

    def split(vector):
        return {k: part.reshape(arrays[k].shape) for k, part in zip(arrays, np.split(vector, cuts))}

    def jacobian(function):
        return np.array(
            [function(split(point + 1e-30j * e)).imag.ravel() * 1e30 for e in np.eye(len(point))]
        ).T

    modes = [key for key in arrays if isinstance(key, str)]
    free = scipy.linalg.null_space(
        jacobian(lambda x: np.array([(x[m] ** 2).sum(0) for m in modes]))
    )
    bread = meat = 0
    for name, d in data.items():
        rows = (
            jacobian(
                lambda x, n=name, d=d: dense(x["w", n], [x[m] for m in d.modes])[
                    ~np.isnan(d.values)
                ]
            )
            @ free
        )
        bread += rows.T @ rows / d.sigma**2
        meat += rows.T @ rows * noise[name] ** 2 / d.sigma**4
    inverse = free @ np.linalg.inv(bread)
    errors = split(np.sqrt(np.diag(inverse @ meat @ inverse.T)))
    return {n: cpd.CP(errors["w", n], [errors[m] for m in d.modes]) for n, d in data.items()}


@pytest.mark.parametrize("gaps", ["", "t", "tmq"])
def test_the_bound_equals_a_dense_inverse(gaps):
    sets, lengths = {"t": "sij", "m": "sk", "q": "iil"}, {"s": 9, "i": 5, "j": 2, "k": 6, "l": 4}
    data, truth, _ = study(sets, lengths, 2, draw=lambda rng, shape: unit(normal(rng, shape)))
    rng, noise = np.random.default_rng(1), {"t": 0.01, "m": 0.1, "q": 0.03}
    for name, own in data.items():
        own.sigma, truth[name] = noise[name], truth[name]._replace(weights=rng.uniform(1, 9, 2))
        own.values[rng.random(own.values.shape) < 0.15 * (name in gaps)] = np.nan
    found, expected = cpd.cramer_rao(data, truth), dense_errors(data, truth, noise)
    for name in data:
        for a, b in zip(
            [found[name].weights, *found[name].factors],
            [expected[name].weights, *expected[name].factors],
        ):
            np.testing.assert_allclose(a, b, rtol=1e-6)


def test_sigmas_that_are_not_the_noise_give_no_misleading_errors(fitted):
    data, _, sigmas, _ = fitted
    data = {name: cpd.Data(d.values, d.modes, sigma=5) for name, d in data.items()}
    result = cpd.fit(data, 3)
    found, expected = result.standard_errors(data), dense_errors(data, result.models, sigmas)
    for name in data:
        np.testing.assert_allclose(
            np.vstack(found[name].factors), np.vstack(expected[name].factors), rtol=0.03
        )


@pytest.mark.parametrize("missing", [0, 0.3])
@pytest.mark.long
def test_intervals_cover_the_truth(missing):
    assert 0.93 < CALIBRATION["coverage"](missing, draws=40)["factors"] < 0.97


@pytest.mark.filterwarnings("ignore::jaxcpd.FitWarning")
def test_no_errors_where_the_formula_does_not_hold(fitted):
    data = fitted[0]
    with pytest.raises(ValueError, match="not converged"):
        cpd.fit(data, 3, solver=cpd.ALS(max_steps=1)).standard_errors(data)
    with pytest.raises(ValueError, match="not the data"):
        fitted[3].standard_errors(pair(seed=1)[0])
    matrix = data["a"].values[:6, :5, 0]
    with pytest.raises(ValueError, match="not unique"):
        cpd.fit(matrix, 2, starts=1).standard_errors(matrix)
    assert "not unique" in str(cpd.fit(matrix, 2, init="random").starts.verdict())
    with pytest.raises(ValueError, match="'mode0' is active"):
        cpd.fit(matrix, 1, starts=1, constraints={"mode0": cpd.NonNegative()}).standard_errors(
            matrix
        )


def test_core_consistency_equals_the_least_squares_core(fitted):
    data, _, _, result = fitted
    weights, factors = result["b"]
    design = np.einsum("ia,jb,kc->ijkabc", *(f * np.cbrt(weights) for f in factors)).reshape(-1, 27)
    core = np.linalg.lstsq(design, data["b"].values.ravel())[0]
    expected = 100 * (1 - np.sum((core - dense(np.ones(3), [np.eye(3)] * 3).ravel()) ** 2) / 3)
    assert 100 - cpd.core_consistency(result, data)["b"] == pytest.approx(100 - expected)


def test_residuals_and_leverage_find_an_outlying_sample(fitted):
    data, _, _, result = fitted
    spoiled = data["a"].values.copy()
    spoiled[7] += 1
    found = result.residuals(with_values(data, a=spoiled), "s")
    expected = (
        np.sqrt(np.mean((spoiled - result.reconstruct("a")) ** 2, axis=(1, 2))) / result.sigma["a"]
    )
    np.testing.assert_allclose(found["a"], expected)
    assert found["a"].argmax() == 7 and np.allclose(found["b"], 1, atol=0.2)
    scores = result.latent("s")
    np.testing.assert_allclose(
        result.leverage("a", "s"), np.diag(scores @ np.linalg.inv(scores.T @ scores) @ scores.T)
    )


def test_transform_and_predict(fitted):
    data, truth, _, result = fitted
    np.testing.assert_allclose(result.transform(data), result.latent("s"), atol=1e-6)
    scores = normal(np.random.default_rng(1), (4, 3))
    new = {name: dense(np.ones(3), [scores, *model.factors[1:]]) for name, model in truth.items()}
    new["a"][0, :5], new["a"][3] = np.nan, np.nan
    found = result.predict({"a": cpd.Data(new["a"].transpose(1, 2, 0), tuple("ijs"))}, "b")
    assert np.linalg.norm(found[:3] - new["b"][:3]) < 0.1 * np.linalg.norm(new["b"][:3])
    assert np.isnan(found[3]).all()
    with pytest.raises(ValueError, match="fitted with 16"):
        result.transform({"a": new["a"][:, 1:]})


def test_the_report_keeps_labels_as_text_and_needs_no_network(fitted, tmp_path):
    name, mode = "<b>x</b>", "$a_"
    labels = {mode: [f"$\\bad{k}_$<script>" for k in range(20)], "i": np.linspace(400, 700, 16)}
    data = {
        name: xr.DataArray(fitted[0]["a"].values, labels, (mode, "i", "j")),
        "b": xr.DataArray(fitted[0]["b"].values, {mode: labels[mode]}, (mode, "k", "l"))[::-1],
    }
    result, figures = cpd.fit(data, 3), plt.get_fignums()
    result.report(tmp_path / "report.html", data)
    assert plt.get_fignums() == figures
    tags, words, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = words.append
    parser.feed((tmp_path / "report.html").read_text(encoding="utf-8") + result._repr_html_())
    assert words.count(name) == 3 and "Bands are 95% intervals." in words
    sources = [attributes["src"] for _, attributes in tags if "src" in attributes]
    assert len(sources) == 6 and all(source.startswith("data:") for source in sources)
    np.testing.assert_allclose(result.plot().axes[1].lines[1].get_xdata(), labels["i"])
    np.testing.assert_allclose(
        result.residuals(data, mode)["b"], fitted[3].residuals(fitted[0], "s")["b"], rtol=1e-3
    )


@pytest.mark.long
def test_select_rank_looks_past_outliers_under_huber():
    values = study({"t": "ijk"}, dict.fromkeys("ijk", 12), 2)[0]["t"].values
    values += 50 * (np.random.default_rng(1).random(values.shape) < 0.01)
    assert cpd.select_rank(cpd.Data(values, loss=cpd.Huber()), [1, 2], starts=1).best == 2
