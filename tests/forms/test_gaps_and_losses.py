"""Missing entries, labels, other losses, and preprocessing."""

import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from synthetic import (
    assert_same_factors,
    collinear,
    dense,
    loss_of,
    noisy,
    normal,
    study,
    unit,
    with_values,
    worst_match,
)

import jaxcpd as cpd


def small(snr=30):
    return study({"t": "sij", "m": "sk"}, {"s": 14, "i": 8, "j": 7, "k": 9}, 3, snr)


def holed(values, *where):
    values = values.copy()
    values[where] = np.nan
    return values


def assert_recomputed(result, data):
    assert result.loss == pytest.approx(loss_of(result, data, result.sigma), rel=1e-9)
    for name, own in data.items():
        error = np.nansum((own.values - result.reconstruct(name)) ** 2)
        assert result.explained[name] == pytest.approx(1 - error / np.nansum(own.values**2))


def test_one_nan_and_a_masked_array():
    data, truth, _ = small()
    gappy = with_values(data, t=holed(data["t"].values, 1, 2, 3))
    result = cpd.fit(gappy, 3)
    assert worst_match(result, truth) > 0.999
    assert_recomputed(result, gappy)
    masked = np.ma.array(
        np.nan_to_num(gappy["t"].values, nan=np.inf), mask=np.isnan(gappy["t"].values)
    )
    assert_same_factors(cpd.fit(with_values(data, t=masked), 3), result, 0)


@pytest.mark.long
def test_nine_entries_in_ten_missing():
    data, truth, sigmas = study({"t": "ijk"}, dict.fromkeys("ijk", 50), 3)
    data = with_values(
        data, t=holed(data["t"].values, np.random.default_rng(1).random((50, 50, 50)) < 0.9)
    )
    result = cpd.fit(data, 3)
    assert result.converged and worst_match(result, truth) > 0.999
    assert result.sigma == pytest.approx(sigmas, rel=0.05)
    assert_recomputed(result, data)
    residual = np.nan_to_num(data["t"].values - result.reconstruct("t")) / sigmas["t"]
    assert np.abs(np.einsum("ijk,jr,kr->ir", residual, *result["t"].factors[1:])).max() < 1e-3


def test_a_sample_missing_from_one_data_set_gets_scores_from_the_other():
    data, truth, _ = small()
    result = cpd.fit(with_values(data, t=holed(data["t"].values, 4)), 3)
    expected = dense(*truth["t"])[4]
    assert np.linalg.norm(result.reconstruct("t")[4] - expected) < 0.1 * np.linalg.norm(expected)


def test_an_index_that_nothing_observes_is_named_and_nan():
    data, _, _ = small()
    gappy = with_values(data, t=holed(data["t"].values, slice(None), 5))
    with pytest.warns(cpd.FitWarning, match="mode 'i' at 5"):
        result, other = (cpd.fit(gappy, 3, seed=seed, init="random") for seed in (0, 1))
    assert result.starts.unique and np.isnan(result.standard_errors(gappy)["t"].factors[1][5]).all()
    factor = result.factor("t", "i")
    assert np.isnan(factor[5]).all()
    np.testing.assert_allclose(np.linalg.norm(np.delete(factor, 5, 0), axis=0), 1)
    assert_same_factors(result, other, 1e-5)
    assert_recomputed(result, gappy)


def labelled(data):
    coords = {"s": [f"s{k:02d}" for k in range(14)], "i": np.arange(8) * 2.5}
    return {
        name: xr.DataArray(
            d.values, dims=d.modes, coords={m: coords[m] for m in d.modes if m in coords}
        )
        for name, d in data.items()
    }


def test_shared_modes_are_aligned_by_label():
    data, _, _ = small()
    arrays, order = labelled(data), np.random.default_rng(0).permutation(14)
    result = cpd.fit(arrays | {"m": arrays["m"][order]}, 3)
    assert_same_factors(result, cpd.fit(data, 3), 1e-9)
    assert_same_factors(result, cpd.fit(xr.Dataset(arrays), 3), 1e-9)
    partly = cpd.fit({"t": arrays["t"][:11], "m": arrays["m"]}, 3)
    assert_same_factors(
        partly, cpd.fit(with_values(data, t=holed(data["t"].values, slice(11, None))), 3)
    )
    saved = partly.to_xarray()
    np.testing.assert_array_equal(saved["factor.t.s"].sel(s="s12"), partly.latent("s")[12])
    assert saved["latent.s"].dims == ("s", "component") and saved["i"][1] == 2.5
    assert partly.labels["t", "s"].tolist() == arrays["m"].s.values.tolist()


def test_huber_ignores_outliers():
    data, truth, sigmas = study({"t": "ijk"}, dict.fromkeys("ijk", 15), 3)
    rng = np.random.default_rng(1)
    values = data["t"].values + 30 * normal(rng, (15, 15, 15)) * (rng.random((15, 15, 15)) < 0.05)
    result = cpd.fit({"t": cpd.Data(holed(values, 0, 0, 0), loss=cpd.Huber())}, 3)
    assert result.converged and worst_match(result, truth) > 0.998
    assert result.sigma == pytest.approx(sigmas, rel=0.2)
    errors = np.abs(values - result.reconstruct("t")).ravel()[1:] / result.sigma["t"]
    assert result.loss == pytest.approx(
        np.where(errors < 1.345, errors**2, 2.69 * errors - 1.345**2).sum()
    )
    louder = cpd.fit({"t": cpd.Data(1e6 * holed(values, 0, 0, 0), loss=cpd.Huber())}, 3)
    assert_same_factors(result, louder, 1e-5)


def test_counts_fuse_with_gaussian_measurements():
    sets, lengths = {"counts": "sij", "m": "sk"}, {"s": 25, "i": 20, "j": 15, "k": 12}
    data, truth, _ = study(sets, lengths, 3, 20, draw=lambda rng, shape: rng.gamma(0.7, 1.3, shape))
    counts = np.random.default_rng(1).poisson(dense(*truth["counts"]))
    result = cpd.fit(data | {"counts": cpd.Data(counts, tuple("sij"), loss=cpd.Poisson())}, 3)
    assert (
        result.converged and worst_match(result, truth) > 0.99 and 1 <= result.sigma["counts"] < 1.1
    )
    means = result.reconstruct("counts")
    assert means.min() >= 0 and means.sum() == pytest.approx(counts.sum(), rel=1e-6)
    logs = np.log(np.where(counts > 0, counts / np.maximum(means, 1e-300), 1))
    deviance = 2 * np.sum(means - counts + counts * logs) / result.sigma["counts"] ** 2
    assert result.loss == pytest.approx(deviance + loss_of(result, {"m": data["m"]}, result.sigma))


@pytest.mark.parametrize("reduce", [jnp.asarray, jnp.sum], ids=["entries", "sum"])
@pytest.mark.long
def test_a_loss_of_ones_own(reduce):
    data, _, _ = small()
    gappy = with_values(data, t=holed(data["t"].values, 1, 2, 3))
    own = cpd.Data(
        gappy["t"].values, tuple("sij"), loss=lambda x, m: reduce((x - m) ** 2 + 0 * jnp.log(x**2))
    )
    result, expected = cpd.fit(gappy | {"t": own}, 3, starts=1), cpd.fit(gappy, 3)
    assert result.loss == pytest.approx(expected.loss)
    assert_same_factors(result, expected, 1e-5)


def test_preprocessing_respects_gaps():
    data, _, _ = small()
    data = with_values(data, t=holed(data["t"].values, 1, slice(2, 5)))
    before = data["t"].values.copy()
    centred = cpd.center(data, "s")
    np.testing.assert_allclose(centred["t"].values, before - np.nanmean(before, axis=0))
    np.testing.assert_allclose(centred["m"].values.mean(axis=0), 0, atol=1e-12)
    scaled = cpd.scale(data["t"], "i")
    np.testing.assert_allclose(np.nanmean(scaled.values**2, axis=(0, 2)), 1)
    np.testing.assert_array_equal(data["t"].values, before)
    result = cpd.fit(cpd.equal_blocks(data), 3)
    assert result.loss == pytest.approx(sum(1 - share for share in result.explained.values()))


@pytest.mark.long
def test_three_instruments_that_see_different_chemicals():
    rng = np.random.default_rng(0)

    def peaks(length, rank):
        centres = (np.arange(rank) + rng.uniform(0.3, 0.7, rank)) / rank
        return np.exp(
            -(((np.linspace(0, 1, length)[:, None] - rng.permutation(centres)) / 0.15) ** 2)
        )

    lists = {"eem": [0, 1, 2], "nmr": [0, 1, 2, 3, 4], "lcms": [0, 1, 2, 3]}
    amounts = rng.random((28, 5)) ** 2
    factors = {
        "eem": [amounts[:, :3], peaks(60, 3), peaks(21, 3)],
        "nmr": [
            amounts,
            rng.random((120, 5)) ** 6,
            np.exp(-np.outer(np.arange(8), rng.uniform(0.1, 0.8, 5))),
        ],
        "lcms": [amounts[:, :4], rng.random((80, 4)) ** 6],
    }
    truth = {
        name: cpd.CP(np.ones(len(lists[name])), list(map(unit, own)))
        for name, own in factors.items()
    }
    modes = {
        "eem": ("mixture", "em", "ex"),
        "nmr": ("mixture", "shift", "gradient"),
        "lcms": ("mixture", "feature"),
    }
    data = {}
    for name, model in truth.items():
        clean = dense(*model)
        data[name] = cpd.Data(
            clean + 0.1 * np.sqrt(np.mean(clean**2)) * normal(rng, clean.shape), modes[name]
        )
    data["eem"].values[:, np.abs(np.arange(60)[:, None] - 2 * np.arange(21)) < 3] = np.nan
    result = cpd.fit(data, lists, constraints=cpd.NonNegative())
    assert result.converged and worst_match(result, truth) > 0.99
    assert all(
        x.min() >= 0 for model in result.models.values() for x in (model.weights, *model.factors)
    )


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.long
def test_sigma_with_gaps_and_collinear_factors(seed):
    rng = np.random.default_rng(seed)
    values, sigma = noisy(rng, [collinear(rng, n, 4, 0.9) for n in (20, 16, 15)], 60)
    problem = cpd.Problem(holed(values, rng.random(values.shape) < 0.3), 4)
    assert problem.objective.terms[0].sigma == pytest.approx(sigma, rel=0.05)


def test_one_wild_entry_gets_no_component_under_huber():
    data, truth, _ = study({"t": "ijk"}, dict.fromkeys("ijk", 15), 3)
    data["t"].values[1, 2, 3] = 9999
    result = cpd.fit({"t": cpd.Data(data["t"].values, loss=cpd.Huber())}, 3)
    assert result.converged and worst_match(result, truth) > 0.999
    with pytest.raises(ValueError, match="noise level"):
        cpd.equal_blocks(cpd.Data(data["t"].values, loss=cpd.Huber()))


def test_indices_with_too_few_observations():
    data, _, _ = small()
    gappy = with_values(data, t=holed(data["t"].values, slice(None), 5))
    with pytest.raises(ValueError, match=r"Orthogonal .* no observation at 5"):
        cpd.fit(gappy, 3, constraints={"i": cpd.Orthogonal()})
    gappy["t"].values[0, 5, 0] = 1
    with pytest.warns(cpd.FitWarning, match="fewer observations than components at 5"):
        cpd.fit(gappy, 3)


def test_zeros_that_are_structure_do_not_pull_a_robust_sigma_to_zero():
    rng = np.random.default_rng(0)
    factors = [rng.random((20, 2)) * (np.arange(20)[:, None] < 12) for _ in range(3)]
    clean = dense(np.ones(2), factors)
    result = cpd.fit(cpd.Data(rng.normal(clean, 0.01) * (clean > 0), loss=cpd.Huber()), 2)
    assert result.converged and result.sigma["data"] == pytest.approx(0.01, rel=0.1)


def test_a_device_array_with_gaps_is_held_on_the_host():
    values = np.random.default_rng(0).random((8, 7, 6)).astype("f")
    values[0, 1] = np.nan
    first, second = (
        cpd.Problem(own, 2).objective.terms[0] for own in (jnp.asarray(values), values)
    )
    assert type(first.form.values) is np.ndarray and first.sigma == second.sigma
