"""Who sees which component, and how much of each data set it explains."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from synthetic import dense, noisy, normal, pair, real_file

import jaxcpd as cpd

CALIBRATION = runpy.run_path(str(Path(__file__).parents[2] / "scripts/calibration.py"))


@pytest.mark.long
def test_the_pattern_is_found_in_nine_of_ten_draws():
    assert sum(map(CALIBRATION["pattern_is_found"], range(10))) >= 9


def two(rng, first, second, snr):
    return {
        name: cpd.Data(
            noisy(rng, [scores, *normal(rng, (2, 8, scores.shape[1]))], snr)[0],
            ("s", name + "1", name + "2"),
        )
        for name, scores in {"a": first, "b": second}.items()
    }


def test_an_unmodelled_residual_is_not_taken_for_a_shared_component():
    scores = normal(rng := np.random.default_rng(0), (60, 12))
    data = two(rng, scores[:, :2], scores[:, [0, *range(3, 12)]] * ([1] + 9 * [0.15]), 40)
    found = cpd.find_shared(data, 2)
    assert (
        found == {"a": [0, 1], "b": [0]} and found.table.loc["b", 1] < 1 < found.table.loc["a", 0]
    )


def test_scores_that_correlate_as_noise_allows_are_shared():
    scores = normal(rng := np.random.default_rng(0), (150, 3))
    count = cpd.count_shared(two(rng, scores[:, :1], scores[:, :1], -12), "s", 1)
    assert count == 1 and count.table.cosine[0] < 0.85 and count.table.shared[0]
    assert cpd.count_shared(two(rng, scores[:, :1], scores[:, 1:2], -12), "s", 1) == 0
    # Clean scores that merely correlate are not, nor are noisy ones with only a mean in common.
    assert cpd.count_shared(two(rng, scores[:, :1], scores[:, :2] @ [[1], [0.6]], 20), "s", 1) == 0
    assert cpd.count_shared(two(rng, scores[:, :1] + 1.5, scores[:, 1:2] + 1.5, -10), "s", 1) == 0


def test_absent_samples_do_not_hide_what_is_shared():
    scores = normal(rng := np.random.default_rng(0), (60, 2))
    data = two(rng, scores, scores, 20)
    data["a"].values[:20], data["b"].values[-15:] = np.nan, np.nan
    assert cpd.count_shared(data, "s", 2) == 2


@pytest.mark.long
def test_the_microbes_of_faeces_and_milk_share_a_component():
    milk = cpd.read(real_file("milk/prepared.nc"))
    assert cpd.count_shared(milk[["faeces", "milk"]], "subject", 1) == 1


@pytest.mark.parametrize("kind", ["complete", "gaps", "sparse", "listed"])
def test_contributions_are_the_mean_gains_over_all_orders(kind):
    data, rng = pair(snr=5)[0]["a"], np.random.default_rng(0)
    absent = rng.random(data.values.shape) < 0.3 * (kind != "complete")
    values = np.where(absent, 0 if kind == "sparse" else np.nan, data.values)
    given = (
        values if kind in ("complete", "gaps") else scipy.sparse.coo_array(np.nan_to_num(values))
    )
    given = cpd.Data(given, absent="missing" if kind == "listed" else "zero")
    weights, factors = (result := cpd.fit(given, 2))["data"]
    first, second, both = (
        1 - np.nansum((values - dense(weights * kept, factors)) ** 2) / np.nansum(values**2)
        for kept in ([1, 0], [0, 1], [1, 1])
    )
    expected = np.array([first + both - second, second + both - first]) / 2
    np.testing.assert_allclose(result.contributions(given)["data"], expected)
