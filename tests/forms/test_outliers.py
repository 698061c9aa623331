"""`Huber` rejects spikes and keeps signal."""

import numpy as np
import pytest
from synthetic import dense, normal, study, worst_match

import jaxcpd as cpd


def relative(found, true):
    return np.linalg.norm(found - true) / np.linalg.norm(true)


@pytest.mark.parametrize("samples", [3, 40], ids=["small", "on surrogates"])
@pytest.mark.parametrize("height", [30, 3000])
def test_a_tall_narrow_peak_is_kept(samples, height):
    rng, times = np.random.default_rng(0), np.arange(100.0)
    profiles = np.exp(-(((times[:, None] - [40, 71]) / [30, 0.7]) ** 2))
    spectra = np.c_[rng.random(70), height * (np.arange(70) == 13)]
    clean = dense(np.ones(2), [0.5 + rng.random((samples, 2)), profiles, spectra])
    values = rng.normal(clean, 0.02) + 20 * (rng.random(clean.shape) < 0.002)
    result = cpd.fit(cpd.Data(values, loss=cpd.Huber()), 2)
    assert result.converged and relative(result.reconstruct("data"), clean) < 0.02
    assert result.reconstruct("data").max() == pytest.approx(clean.max(), rel=0.01)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("height", "loss"), [(1, None), (1, cpd.Huber()), (171, cpd.Huber())])
def test_a_peak_that_is_narrow_in_every_mode_of_a_large_array_is_found(height, loss, seed):
    rng = np.random.default_rng(seed)
    factors = rng.random((3, 70, 3))
    factors[..., 2] = [rng.permutation(70) < 3 for _ in factors]
    clean = dense(np.array([1, 1, height]), list(factors))
    values = rng.normal(clean, 0.02)
    values[0, 0, 0] = np.nan
    result = cpd.fit(cpd.Data(values, loss=loss), 3)
    assert result.converged and abs(result.reconstruct("data") - clean).max() < 0.06


@pytest.mark.parametrize("samples", [14, 44], ids=["small", "on surrogates"])
def test_spikes_do_not_hide_that_components_are_shared(samples):
    lengths = {"s": samples, "i": 40, "j": 36, "k": 38, "l": 30}
    data = study({"a": "sij", "b": "skl"}, lengths, 3, 26, draw=lambda rng, n: rng.random(n))[0]
    rng, values = np.random.default_rng(1), data["a"].values
    values += 15 * values.std() * (rng.random(values.shape) < 0.02)
    values[rng.random(values.shape) < 0.3] = np.nan
    data["a"] = cpd.Data(1e-3 * values, tuple("sij"), loss=cpd.Huber())
    assert cpd.count_shared(data, "s", 3) == 3


@pytest.mark.parametrize("length", [12, 40], ids=["small", "on surrogates"])
@pytest.mark.parametrize(("size", "share"), [(1e3, 0.001), (1e8, 0.001), (1e4, 0.03)])
def test_wild_entries_get_no_component(length, size, share):
    data, truth, sigmas = study({"t": "ijk"}, dict.fromkeys("ijk", length), 3)
    rng, values = np.random.default_rng(1), data["t"].values
    values.flat[rng.choice(values.size, int(share * values.size), replace=False)] = size
    result = cpd.fit({"t": cpd.Data(values, loss=cpd.Huber())}, 3)
    assert result.converged and worst_match(result, truth) > 0.998
    assert result.sigma == pytest.approx(sigmas, rel=0.15)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("size", [50, 1e4])
def test_a_start_that_fits_spikes_does_not_win_by_them(size, seed):
    """Collinear factors have a weak direction, which a start gives up easily."""
    rng = np.random.default_rng(seed)
    clean = dense(np.ones(3), list(rng.random((3, 12, 3))))
    values = np.where(rng.random(clean.shape) < 0.03, size, rng.normal(clean, 0.015))
    result = cpd.fit(cpd.Data(values, loss=cpd.Huber()), 3)
    assert result.converged and relative(result.reconstruct("data"), clean) < 0.02
    assert result.loss == pytest.approx(result.starts.loss.min())


@pytest.mark.parametrize("length", [10, 34], ids=["small", "on surrogates"])
def test_new_values_owe_nothing_to_the_old(length):
    values = study({"t": "ijk"}, dict.fromkeys("ijk", length), 2)[0]["t"].values
    old = cpd.Problem(cpd.Data(values, sigma=0.1, loss=cpd.Huber()), 2)
    new = cpd.fit(old.replace(values={"data": 500 * values}, sigma={"data": 50.0}))
    assert relative(new.reconstruct("data"), 500 * cpd.fit(old).reconstruct("data")) < 1e-5


@pytest.mark.parametrize("seed", range(6))
def test_spikes_do_not_hide_a_weak_private_component(seed):
    rng = np.random.default_rng(seed)
    common, data, truth = normal(rng, (22, 2)), {}, {}
    for name, lengths in {"a": (11, 9), "b": (10, 10)}.items():
        factors = [np.c_[common, normal(rng, (22, 2))], *(normal(rng, (n, 4)) for n in lengths)]
        truth[name] = cpd.CP(np.array([2, 1.5, 1.5, 0.5]), factors)
        clean = dense(*truth[name])
        spikes = 12 * rng.random(clean.shape) * (rng.random(clean.shape) < 0.04)
        values = clean + clean.std() * (0.08 * normal(rng, clean.shape) + spikes)
        data[name] = cpd.Data(values, ("s", name + "1", name + "2"), loss=cpd.Huber())
    assert worst_match(cpd.fit(data, 4, couplings={"s": cpd.Partial(2)}), truth) > 0.97
