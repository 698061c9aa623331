"""Real measurements with published or independently computed answers."""

import warnings

import numpy as np
import pytest
from synthetic import dense, real_file
from tensorly.decomposition import non_negative_parafac_hals

import jaxcpd as cpd

pytestmark = pytest.mark.long


def best_correlations(scores, truth):
    return np.abs(np.corrcoef(truth.T, scores.T)[: truth.shape[1], truth.shape[1] :]).max(axis=1)


@pytest.fixture(scope="module")
def claus():
    return {name: cpd.read(real_file("nway/claus.mat"), name).values for name in ("X", "y")}


@pytest.fixture(scope="module")
def serology():
    return cpd.read(real_file("serology/prepared.nc")).load()


@pytest.mark.parametrize("solver", [None, cpd.ALS(), cpd.LBFGS()], ids=["default", "ALS", "LBFGS"])
def test_amino_acids_split_in_two(claus, solver):
    data = {
        "low": cpd.Data(claus["X"][:, :, :30], ("sample", "em1", "ex1"), sigma=1),
        "high": cpd.Data(claus["X"][:, :, 30:], ("sample", "em2", "ex2"), sigma=1),
    }
    result = cpd.fit(data, 3, solver=solver)
    assert result.converged and result.loss == pytest.approx(1371257.7, rel=1e-7)
    found = best_correlations(result.latent("sample"), claus["y"])
    np.testing.assert_allclose(np.sort(found), [0.9982, 0.9998, 0.9998], atol=2e-4)


def test_amino_acids_whole_and_non_negative(claus):
    assert cpd.fit(claus["X"], 3).explained["data"] == pytest.approx(0.999373, abs=1e-6)
    result = cpd.fit(claus["X"], 3, constraints=cpd.NonNegative())
    peer = non_negative_parafac_hals(claus["X"], 3, n_iter_max=3000, tol=1e-12)
    error = np.sum((claus["X"] - result.reconstruct("data")) ** 2)
    assert error <= np.sum((claus["X"] - dense(*peer)) ** 2) * (1 + 1e-9)
    assert result.converged and min(factor.min() for factor in result["data"].factors) == 0


@pytest.mark.filterwarnings("ignore::jaxcpd.FitWarning")
def test_neither_serology_block_is_sacrificed_when_sigma_is_estimated(serology):
    result = cpd.fit(serology, 6, starts=1, solver=cpd.ALS(tol=1e-6), shrink=False)
    assert result.explained["luminex"] > 0.55 and result.explained["glycans"] > 0.35


def test_known_concentrations_do_not_spoil_the_fluorescence():
    eem = cpd.read(real_file("nway/dorrit.mat"), "EEM")
    data = {"eem": eem, "y": cpd.read(real_file("nway/dorrit.mat"), "Y").sel(Sample=eem["Sample"])}
    assert cpd.fit(data, 4).explained["eem"] == pytest.approx(0.9077, abs=2e-4)


def test_milk_with_whole_visits_missing():
    data = cpd.equal_blocks(cpd.read(real_file("milk/prepared.nc")).load())
    result = cpd.fit(data, 2)
    assert result.converged and result.loss == pytest.approx(2.695253, abs=1e-6)


def test_serology_and_the_remedy_for_its_degeneracy(serology):
    data = {name: cpd.Data(values, sigma=1) for name, values in serology.items()}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cpd.FitWarning)
        result = cpd.fit(data, 6, shrink=False)
    assert np.mean(list(result.explained.values())) >= 0.658
    assert result.converged or "Ridge(0.001)" in str(result)
    cured = cpd.fit(data, 6, constraints=cpd.Ridge(0.001), init=result, shrink=False)
    assert cured.converged and not cured.degenerate
    assert np.mean(list(cured.explained.values())) > 0.65


def test_serology_by_default_is_sound_and_predicts_no_worse_than_the_mean(serology):
    result = cpd.fit(serology, 6, starts=2)
    assert result.shrunk and result.converged and not result.degenerate
    glycans, luminex = serology["glycans"], serology["luminex"]
    errors = result.predict({"luminex": luminex}, "glycans") - glycans
    assert (errors**2).sum() < ((glycans - glycans.mean(glycans.dims[0])) ** 2).sum()
    assert abs(result.reconstruct("luminex")).max() < 3 * abs(luminex).max()
