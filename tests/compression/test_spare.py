"""A rank that is too high."""

import numpy as np
import pytest
from stores import Counted
from synthetic import collinear, dense, noisy, study, weighted_sweep, with_values

import jaxcpd as cpd

pytestmark = pytest.mark.long


@pytest.mark.parametrize("seed", range(2))
def test_a_component_of_noise_is_left_once_it_is_stationary(seed):
    lengths = dict.fromkeys("sijkl", 130)
    data, truth, _ = study({"a": "sij", "b": "skl"}, lengths, 3, seed=seed)
    counted = Counted(data["a"].values)
    result = cpd.fit(with_values(data, a=counted), 4)
    before, after = weighted_sweep(result, data, result.sigma)
    assert result.converged and before - after < 3e-6 * before and counted.passes < 40
    assert result.loss == pytest.approx(before, rel=1e-10)
    for name, (weights, factors) in result.models.items():
        assert cpd.match_score((weights[:3], [f[:, :3] for f in factors]), truth[name]) > 0.9999


@pytest.mark.parametrize("cosine", [0.9, 0.98])
def test_collinear_components_are_not_taken_for_noise(cosine):
    rng = np.random.default_rng(0)
    factors = [collinear(rng, 100, 4, cosine) for _ in range(3)]
    values, sigma = noisy(rng, factors, 25)
    result = cpd.fit(cpd.Data(values, sigma=sigma), 4)
    best = cpd.fit(cpd.Data(values, sigma=sigma), 4, init=result, compression=None)
    assert result.converged and result.loss == pytest.approx(best.loss, rel=1e-9)
    assert result.loss < np.sum((values - dense(np.ones(4), factors)) ** 2) / sigma**2
