"""A sigma for each entry."""

import jax
import numpy as np
import pytest
import scipy.special
import xarray as xr
from synthetic import assert_same_factors, dense, normal, study, weighted_sweep, worst_match

import jaxcpd as cpd


def uneven(length=12, shape=None, seed=0, **options):
    """A tensor whose sigmas span a factor of 30 and have a given shape, beside a matrix."""
    lengths = {"s": length + 2, "i": length + 1, "j": length, "k": 9}
    data, truth, _ = study({"t": "sij", "m": "sk"}, lengths, 2)
    rng, clean = np.random.default_rng(seed), dense(*truth["t"])
    sigma = 0.03 * 30 ** np.random.default_rng(1).random(shape or clean.shape)
    values = clean + sigma * normal(rng, clean.shape)
    data["t"] = cpd.Data(values, tuple("sij"), sigma=sigma, **options)
    return data, truth


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("length", [12, 36], ids=["small", "on surrogates"])
@pytest.mark.parametrize("shape", [lambda n: None, lambda n: (n,), lambda n: (n + 2, 1, n)])
def test_the_fit_is_the_weighted_optimum(shape, length, gaps):
    data, truth = uneven(length, shape(length))
    values, sigma = data["t"].values, data["t"].sigma
    if gaps:
        values[..., 3][::2] = values[4] = np.nan
    result = cpd.fit(data, 2)
    before, after = weighted_sweep(result, data, result.sigma | {"t": sigma})
    assert result.converged and worst_match(result, truth) > 0.99
    assert result.loss == pytest.approx(before, rel=1e-10) and before - after < 1e-8 * before
    assert result.sigma["t"] ** -2 == pytest.approx(np.nanmean((0 * values + sigma) ** -2))
    error = np.nansum((values - result.reconstruct("t")) ** 2)
    assert result.explained["t"] == pytest.approx(1 - error / np.nansum(values**2))


@pytest.mark.parametrize("length", [12, 36], ids=["small", "on surrogates"])
def test_hubers_threshold_follows_each_entrys_sigma(length):
    data, _ = uneven(length, loss=cpd.Huber())
    result = cpd.fit(data["t"], 2)
    errors = (data["t"].values - result.reconstruct("data")) / data["t"].sigma
    assert result.loss == pytest.approx(2 * scipy.special.huber(1.345, errors).sum())
    pull = np.clip(errors, -1.345, 1.345) / data["t"].sigma
    slopes = (np.einsum("ijk,jr,kr->ir", x, *result["data"].factors[1:]) for x in (pull, abs(pull)))
    assert abs(next(slopes)).max() < 1e-3 * abs(next(slopes)).max()


def test_sigmas_follow_their_entries_through_labels():
    data, _ = uneven()
    order, names = np.random.default_rng(0).permutation(14)[:11], np.arange(14)
    values, sigma = (
        xr.DataArray(x, {"s": names}, list("sij")) for x in (data["t"].values, data["t"].sigma)
    )
    matrix = xr.DataArray(data["m"].values, {"s": names}, list("sk"))
    labelled = {
        "m": matrix,
        "t": cpd.Data(values[order], sigma=sigma[::-1].transpose("j", "s", "i")),
    }
    result = cpd.fit(labelled, 2)
    data["t"].values[np.setdiff1d(names, order)] = np.nan
    expected = cpd.fit({"m": data["m"], "t": data["t"]}, 2)
    assert_same_factors(result, expected, 1e-9)
    turned = {"t": cpd.Data(values[order].T, sigma=sigma)}
    np.testing.assert_allclose(
        result.residuals(turned, "i")["t"], expected.residuals(data, "i")["t"]
    )


def test_analyses_weight_each_entry():
    data, truth = uneven()
    result = cpd.fit(data, 2)
    scaled = (data["t"].values - result.reconstruct("t")) / data["t"].sigma
    np.testing.assert_allclose(result.residuals(data, "s")["t"], np.sqrt((scaled**2).mean((1, 2))))
    np.testing.assert_allclose(result.transform(data), result.latent("s"), atol=1e-6)
    study = cpd.select_rank(data["t"], [1, 2])
    assert study.best == 2 and study.held_out[1] == pytest.approx(1, abs=0.3)

    fits = [
        cpd.fit(uneven(seed=seed)[0]["t"], 2, starts=1)["data"].factors[1] for seed in range(60)
    ]
    errors = cpd.fit(data["t"], 2).standard_errors(data["t"])["data"].factors[1]
    assert np.mean(np.std(fits, axis=0) / errors) == pytest.approx(1, abs=0.1)
    bound = cpd.cramer_rao(data["t"], {"data": truth["t"]})["data"].factors[1]
    assert bound.mean() == pytest.approx(errors.mean(), rel=0.02)


def test_the_pure_loss_takes_other_sigmas(x64):
    data, _ = uneven()
    problem, sigma = cpd.Problem({"t": data["t"]}, 2), data["t"].sigma
    params = problem.init(jax.random.key(0))
    squares = (data["t"].values - dense(*problem.models(params)["t"])) ** 2

    def loss(sigma):
        return problem.replace(sigma={"t": sigma}).loss(params)

    assert problem.loss(params) == pytest.approx((squares / sigma**2).sum())
    assert loss(0.5) == pytest.approx(4 * squares.sum())
    assert loss(sigma[0]) == pytest.approx((squares / sigma[0] ** 2).sum())
    np.testing.assert_allclose(jax.jit(jax.grad(loss))(sigma), -2 * squares / sigma**3, rtol=1e-7)
    with pytest.raises(ValueError, match="'m' was prepared for one sigma"):
        cpd.Problem(data, 2).replace(sigma={"m": np.ones(9)})


@pytest.mark.parametrize("wrong", [0, -1, np.nan, np.inf, np.ma.masked])
def test_a_bad_sigma_is_refused_only_at_an_observed_entry(wrong):
    data, _ = uneven()
    data["t"].sigma = np.ma.array(data["t"].sigma)
    data["t"].sigma[2, 3, 4] = wrong
    with pytest.raises(ValueError, match=r"sigma of data set 't' .* at \(2, 3, 4\)"):
        cpd.fit(data, 2)
    data["t"].values[2, 3, 4] = np.nan
    result = cpd.fit(data, 2)
    data["t"].sigma[2, 3, 4] = 1e-200
    assert_same_factors(result, cpd.fit(data, 2), 1e-9)


@pytest.mark.parametrize(
    ("sigma", "words"),
    [(np.ones(14), "has shape"), (np.ones((2, 14, 13, 12)), "has shape"), (["a"] * 12, "real")],
)
def test_sigmas_of_the_wrong_shape_or_type_are_refused(sigma, words):
    data, _ = uneven()
    data["t"].sigma = sigma
    with pytest.raises((TypeError, ValueError), match=f"sigma of data set 't' .*{words}"):
        cpd.fit(data, 2)


def test_a_sketch_cannot_keep_them():
    with pytest.raises(ValueError, match="'t' has an array of sigmas"):
        cpd.sketch(uneven()[0], 5)
