"""Fits under learned priors, against known factors and the formula of the manual."""

import runpy
from pathlib import Path

import jax
import numpy as np
import pytest
import scipy.sparse
from synthetic import dense, prior_loss, study

import jaxcpd as cpd

pytestmark = pytest.mark.filterwarnings("ignore::jaxcpd.FitWarning")

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "scripts/incomplete.py"))
SETS, LENGTHS = {"a": "sij", "b": "sk"}, {"s": 40, "i": 12, "j": 5, "k": 14}


def thin(seed=0, mode=0, draw=None, length=40):
    """A quarter of one mode's rows have just two observations, both in the tensor."""
    options = {"draw": draw} if draw else {}
    data, truth, _ = study(SETS, LENGTHS | {"s": length}, 3, 15, seed, **options)
    rows = np.moveaxis(data["a"].values, mode, 0)
    for row in rows[: len(rows) // 4]:
        row.flat[np.random.default_rng(seed).permutation(row.size)[2:]] = np.nan
    data["b"].values[: length // 4 * (mode == 0)] = np.nan
    return data, truth


@pytest.fixture(scope="module")
def fitted():
    data = thin()[0]
    return data, cpd.fit(data, 3)


@pytest.mark.parametrize("mode", [0, 1])
@pytest.mark.parametrize("draw", [None, lambda rng, shape: rng.normal(2, 1, shape)])
def test_thin_rows_of_any_mode_are_filled_no_worse_than_by_the_mean(mode, draw):
    data, truth = thin(1, mode, draw)
    result, values, clean = cpd.fit(data, 3), data["a"].values, dense(*truth["a"])
    errors = [
        np.linalg.norm((guess - clean)[np.isnan(values)])
        for guess in (result.reconstruct("a"), np.nanmean(values, mode, keepdims=True))
    ]
    assert result.shrunk and result.converged and errors[0] < errors[1]
    assert "Shrunk under" in str(result) and "rest on the prior" in result.notes[0]


@pytest.mark.parametrize(
    "case",
    [
        (0, "all shared", 0.2, 1.0, 0.7, 3),
        (1, "all shared", 0.6, 0.1, 0.0, 5),
        (2, "two of five shared", 0.6, 1.0, 0.0, 5),
        (3, "two of five shared", 0.6, 3.0, 0.7, 6),
    ],
    ids=str,
)
def test_where_the_model_holds_errors_are_near_the_least_possible(case):
    errors = SCRIPT["simulated"](*case, starts=2)
    # The best knows the loadings. Estimating those of both data sets adds about twice this cost:
    # a regression's noise x rank / observations, over a variance of about 3.
    _, _, overlap, noise, missing, rank = case
    cost = rank * noise**2 / (3 * 120 * (1 + overlap) / 2 * (1 - missing))
    assert errors.filled**2 < min(1.5 * (errors.best_filled**2 + 2 * cost), 1)
    assert errors.predicted**2 < min(1.5 * (errors.best_predicted**2 + 2 * cost), 1)


@pytest.mark.parametrize("seed", range(3))
def test_too_low_a_rank_does_not_predict_worse_than_the_mean(seed):
    errors = SCRIPT["simulated"](seed, "two of five shared", 0.3, 0.1, 0.0, 3)
    assert max(errors.filled, errors.predicted) < 1.1


def test_well_determined_data_keeps_the_plain_optimum():
    data = study(SETS, LENGTHS, 3, 30)[0]
    data["a"].values[np.random.default_rng(0).random((40, 12, 5)) < 0.2] = np.nan
    data["b"].values[:5] = np.nan
    auto, plain, forced = (cpd.fit(data, 3, shrink=shrink) for shrink in ("auto", False, True))
    assert not auto.shrunk and "Not shrunk" in str(auto) and "Not shrunk" in str(plain)
    np.testing.assert_array_equal(auto.reconstruct("b"), plain.reconstruct("b"))
    assert forced.shrunk and cpd.match_score(forced["a"], plain["a"]) > 1 - 1e-5
    assert not cpd.fit(thin()[0], 3, shrink=auto).shrunk


def test_the_loss_is_that_of_the_manual(fitted):
    data, result = fitted
    total = 0
    for name, own in data.items():
        total += np.nansum((own.values - dense(*result[name])) ** 2) / result.sigma[name] ** 2
        total += prior_loss(result, name, ~np.isnan(own.values))
    assert result.loss == pytest.approx(total, rel=1e-10)


def test_a_result_is_the_optimum_of_the_pure_loss_that_it_gives(fitted, tmp_path):
    data, result = fitted
    result.save(tmp_path / "fit.nc")
    with jax.enable_x64(True):
        problem = cpd.Problem(data, 3, shrink=cpd.load(tmp_path / "fit.nc"))
        params = problem.params(result)
        slope = jax.jit(jax.value_and_grad(lambda params, own: own.loss(params)))
        loss, gradient = slope(params, problem)
        elsewhere = slope(jax.tree.map(lambda x: 1.01 * x, params), problem)[1]
        solved = cpd.solve(problem, problem.params(result), cpd.LBFGS())[1]
    sizes = [
        max(abs(np.array(x)).max() for x in jax.tree.leaves(own)) for own in (gradient, elsewhere)
    ]
    assert loss == pytest.approx(result.loss, rel=1e-10) and sizes[0] < 1e-4 * sizes[1]
    assert solved.loss == pytest.approx(result.loss, rel=1e-8)
    assert cpd.fit(problem).loss == pytest.approx(result.loss, rel=1e-8)


@pytest.mark.parametrize("rows", [np.arange(5, 35), np.random.default_rng(0).integers(0, 40, 40)])
def test_held_priors_serve_other_samples_and_keep_the_order_of_components(fitted, rows):
    data, result = fitted
    other = {name: cpd.Data(own.values[rows], own.modes) for name, own in data.items()}
    refit = cpd.fit(other, 3, shrink=result)
    assert refit.shrunk and refit.converged and refit.sigma == result.sigma
    assert cpd.match_score((None, refit["a"].factors[1:]), (None, result["a"].factors[1:])) > 0.98


def test_units_and_sigmas_that_are_not_noise_levels_change_nothing(fitted):
    data = fitted[0]
    first, second = (
        cpd.fit(
            {n: cpd.Data(unit * d.values, d.modes, sigma=unit * sigma) for n, d in data.items()}, 3
        ).reconstruct("a")
        / unit
        for unit, sigma in ((1, 0.3), (2.0**-40, 300))
    )
    np.testing.assert_allclose(first, second, atol=0.01)


def test_components_without_support_are_shrunk_to_nothing_and_named():
    data = study({"a": "sij"}, {"s": 30, "i": 20, "j": 10}, 2, 5)[0]
    result = cpd.fit(data, 4, shrink=True)
    assert any("Components [2, 3] of 'a' are shrunk to nothing" in note for note in result.notes)
    assert cpd.fit(data, 4, shrink=result).loss == pytest.approx(result.loss, rel=1e-7)
    assert np.isfinite(result.transform(data)).all()


def test_only_rows_with_no_data_at_all_stay_nan():
    data = study(SETS, LENGTHS, 3)[0]
    data["a"].values[:6] = data["b"].values[5] = np.nan
    result = cpd.fit(data, {"a": [0, 1, 2], "b": [0, 1]})
    assert np.flatnonzero(np.isnan(result.factor("a", "s")).any(axis=1)).tolist() == [5]
    assert result.shrunk and any("No observation determines" in note for note in result.notes)


def test_standard_errors_of_thin_rows_are_the_priors(fitted):
    data, result = fitted
    errors, scores = result.standard_errors(data)["a"].factors[0], result.factor("a", "s")
    assert (errors[:10].max(axis=1) > 3 * errors[10:].max()).all()
    assert (errors < 1.2 * scores[10:].std(axis=0)).all()
    with pytest.raises(ValueError, match="not the data that was fitted"):
        result.standard_errors(thin(1)[0])


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda d, r: cpd.fit(d, 3, shrink="yes"), ValueError, "'auto', True, False or a Result"),
        (lambda d, r: cpd.fit(d, 3, shrink=0.1), TypeError, "'auto', True, False or a Result"),
        (lambda d, r: cpd.Problem(d, 3, shrink=True), TypeError, "has a fixed loss"),
        (lambda d, r: cpd.fit(d, 2, shrink=r), ValueError, "another rank for 'a'"),
        (lambda d, r: cpd.fit({"a": d["a"]}, 3, shrink=r), ValueError, "is a result for"),
        (lambda d, r: cpd.Problem(d, 3, shrink=r).replace(rank=2), ValueError, "for the rank"),
        (lambda d, r: cpd.fit(cpd.Problem(d, 3, shrink=r), shrink=False), ValueError, "already"),
    ],
)
def test_priors_that_cannot_serve_are_refused(fitted, call, error, words):
    with pytest.raises(error, match=words):
        call(*fitted)


@pytest.mark.long
def test_completion_from_a_few_entries_in_each_thousand():
    rng, shape = np.random.default_rng(7), (260, 240, 280)
    factors = [rng.standard_normal((n, 3)) for n in shape]
    places = np.unravel_index(rng.choice(np.prod(shape), 45_000, replace=False), shape)
    values = rng.normal(np.prod([f[k] for f, k in zip(factors, places)], axis=0).sum(axis=1), 0.1)
    data = cpd.Data(scipy.sparse.coo_array((values, places), shape), absent="missing")
    assert cpd.match_score(cpd.fit(data, 3)["data"], (None, factors)) > 0.999
