"""Unequal noise and units."""

import numpy as np
import optax
import pytest
from synthetic import assert_same_factors, normal, study, with_values, worst_match

import jaxcpd as cpd

pytestmark = pytest.mark.long

UNITS = {"a": 1e8, "b": 1e-8, "c": 1}


def ring(seed=0):
    lengths = {"x": 30, "y": 20, "z": 25, "i": 18, "j": 12, "k": 10}
    sets = {"a": "xyi", "b": "yzjk", "c": "zx"}
    data, truth, sigmas = study(sets, lengths, 3, {"a": 30, "b": -3, "c": 15}, seed)
    data = with_values(data, **{name: data[name].values * unit for name, unit in UNITS.items()})
    return data, truth, {name: sigmas[name] * unit for name, unit in UNITS.items()}


@pytest.mark.parametrize("seed", range(5))
def test_a_ring_in_wild_units_is_recovered(seed):
    data, truth, sigmas = ring(seed)
    result = cpd.fit(data, 3)
    assert worst_match(result, truth) > 0.99
    assert result.sigma == pytest.approx(sigmas, rel=0.15, abs=0)


@pytest.mark.parametrize(
    "solver",
    [cpd.ALS(), cpd.ALS("blue"), cpd.GaussNewton(), cpd.LBFGS(), cpd.Optax(optax.adam(0.01))],
    ids=lambda solver: solver.describe(),
)
def test_rescaling_changes_no_factor(solver):
    data, truth, _ = ring()
    result = cpd.fit(data, 3, solver=solver)
    rescaled = cpd.fit(with_values(data, b=data["b"].values * 3e11), 3, solver=solver)
    assert result.converged and worst_match(result, truth) > 0.99
    assert_same_factors(result, rescaled, 1e-5)
    np.testing.assert_allclose(rescaled["b"].weights, 3e11 * result["b"].weights, rtol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_a_narrow_side_matrix_does_not_spoil_the_tensor(seed):
    data, _, _ = study({"t": "sij"}, {"s": 30, "i": 20, "j": 10}, 4, 20, seed)
    side = cpd.Data(normal(np.random.default_rng(seed + 9), (30, 4)), ("s", "y"))
    assert cpd.fit(data | {"m": side}, 4).explained["t"] > 0.985


def test_a_noiseless_matrix_beside_a_noisy_tensor():
    sets, lengths = {"t": "sij", "m": "sy"}, {"s": 30, "i": 20, "j": 10, "y": 12}
    data, truth, _ = study(sets, lengths, 4, {"t": 10, "m": None})
    result = cpd.fit(data, 4)
    assert worst_match(result, truth) > 0.99 and result.explained["m"] > 1 - 1e-12
