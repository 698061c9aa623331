"""`fuse` gives a data set at the latent resolution, whatever its matrices hide."""

import dataclasses

import numpy as np
import pytest
from synthetic import dense
from tensorly.datasets import load_indian_pines

import jaxcpd as cpd

MODES = "row", "column", "band"


def fitted(scene, blur, response, rank, noise=0, tied=False, sigma=None, **options):
    rng = np.random.default_rng(0)
    images = np.einsum("ai,bj,ijk->abk", blur, blur, scene, optimize=True), scene @ response.T
    blurred, sharp = (rng.normal(x, noise * np.sqrt(np.mean(x**2))) for x in images)
    data = {
        "sharp": cpd.Data(sharp, MODES if tied else ("row", "column", "channel")),
        "blurred": cpd.Data(blurred, MODES),
    }
    couplings = {mode: cpd.Linear({"blurred": blur}, sigma) for mode in MODES[:2]}
    couplings |= {"band": cpd.Linear({"sharp": response})} if tied else {}
    return cpd.fit(data, rank, couplings=couplings, tie_weights=tied, **options)


def made_up(rank=5):
    rng = np.random.default_rng(0)
    factors = [rng.random((n, rank)) for n in (40, 40, 25)]
    return factors, np.kron(np.eye(10), np.ones(4)), rng.random((3, 25))


def snr(found, true):
    return 10 * np.log10(np.sum(true**2) / np.sum((found - true) ** 2))


def test_an_unknown_spectral_response(tmp_path):
    factors, blur, response = made_up()
    scene = dense(np.ones(5), factors)
    result = fitted(scene, blur, response, 5)
    np.testing.assert_allclose(result.fuse(MODES), scene, atol=1e-7)
    np.testing.assert_allclose(result.fuse(MODES[::-1]), scene.T, atol=1e-7)
    np.testing.assert_allclose(result.fuse(("row", "column", "channel")), scene @ response.T)
    result.save(tmp_path / "fit.nc")
    np.testing.assert_array_equal(cpd.load(tmp_path / "fit.nc").fuse(MODES), result.fuse(MODES))
    for modes, words in ((None, "modes of just one"), (MODES[:2], "fuse takes the modes")):
        with pytest.raises(ValueError, match=words):
            result.fuse(modes)
    with pytest.raises(ValueError, match="Fit again"):
        dataclasses.replace(result, fused=None).fuse(MODES)


@pytest.mark.long
def test_under_a_noisy_coupling():
    factors, blur, response = made_up(2)
    scene = dense(np.ones(2), factors)
    assert snr(fitted(scene, blur, response, 2, 0.01, sigma=0.01, starts=1).fuse(MODES), scene) > 40


@pytest.mark.parametrize("tied", [False, True])
def test_a_component_that_the_blur_hides_is_named_and_stays_small(tied):
    (rows, columns, bands), blur, response = made_up(3)
    rows[:, 2] = 0.3 * (-1.0) ** np.arange(40) + 1e-4 * rows[:, 2]
    scene = dense(np.ones(3), [rows, columns, bands])
    with pytest.warns(cpd.FitWarning, match=r"Components \[2\] of 'blurred' are all but hidden"):
        result = fitted(scene, blur, response, 3, 0.01, tied)
    unknown = dense(np.ones(1), [own[:, 2:] for own in (rows, columns, bands)])
    assert snr(result.fuse(MODES), scene) > snr(scene - unknown, scene)


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::jaxcpd.FitWarning")
@pytest.mark.parametrize("tied", [False, True])
def test_too_high_a_rank_on_a_noisy_real_scene(tied):
    scene = np.asarray(load_indian_pines().tensor, float)[80:144, :64, ::4]
    taps = np.exp(-((np.arange(2, 64, 4)[:, None] - np.arange(64)) ** 2) / 8)
    blur, response = taps / taps.sum(axis=1, keepdims=True), np.eye(50)[[2, 5, 8, 12]]
    result = fitted(scene, blur, response, 40, 0.05, tied, starts=1, solver=cpd.ALS(max_steps=200))
    nearest = np.einsum("ai,bj,ijk->abk", blur, blur, scene).repeat(4, 0).repeat(4, 1)
    assert snr(result.fuse(MODES), scene) > snr(nearest, scene)
    assert any("all but hidden" in note for note in result.notes)
