"""`Fixed` with free entries."""

import numpy as np
import pytest
from synthetic import dense, study, weighted_sweep, worst_match

import jaxcpd as cpd

LENGTHS = {"s": 14, "i": 12, "j": 10, "k": 9}


def mixtures():
    return study({"t": "sij", "m": "sk"}, LENGTHS, 3, 30, draw=lambda rng, n: rng.random(n) ** 2)


@pytest.mark.parametrize("others", [[], [cpd.NonNegative()]], ids=["free", "non-negative"])
@pytest.mark.parametrize("mode", "si")
@pytest.mark.parametrize("part", ["column", "half a column", "zeros"])
def test_known_entries_hold_and_the_rest_is_fitted(part, mode, others, compilations):
    data, truth, _ = mixtures()
    true = truth["t"].factors["sij".index(mode)]
    known = np.full(true.shape, np.nan)
    if part == "zeros":
        known[true < 0.03 * true.max()] = 0
    else:
        rows = slice(None if part == "column" else 7)
        known[rows, 1] = 1e4 * true[rows, 1]
    result = cpd.fit(data, 3, constraints={mode: [cpd.Fixed(known), *others]})
    found, held = result.factor("t", mode), ~np.isnan(known)
    assert result.converged and worst_match(result, truth) > 0.99 and not compilations
    np.testing.assert_array_equal(found[held], known[held])
    np.testing.assert_allclose(np.linalg.norm(found, axis=0)[[0, 2]], 1)
    assert (found**3).sum(axis=0).min() > 0
    assert result.loss == pytest.approx(weighted_sweep(result, data, result.sigma)[0])
    # No free entry can lower the loss.
    slope = 0
    for name in (name for name in data if mode in data[name].modes):
        weights, factors = result[name]
        residual = (data[name].values - dense(weights, factors)) / result.sigma[name] ** 2
        letters = "".join(data[name].modes)
        rest = [f for m, f in zip(letters, factors) if m != mode]
        each = ",".join(m + "r" for m in letters if m != mode)
        slope += np.einsum(f"{letters},{each}->{mode}r", residual, *rest) * weights
    inside = ~held & (found != 0)
    assert abs(slope * np.linalg.norm(found, axis=0))[inside].max() < 0.1


def test_known_entries_need_no_observation():
    data, truth, _ = mixtures()
    data["t"].values[:, 3] = np.nan
    known = np.where(np.arange(3) == 0, truth["t"].factors[1], np.nan)
    with pytest.warns(cpd.FitWarning, match="mode 'i' at 3"):
        result = cpd.fit(data, 3, constraints={"i": cpd.Fixed(known)})
    np.testing.assert_array_equal(result.factor("t", "i")[3], known[3])


@pytest.mark.long
def test_a_factor_under_a_noisy_coupling_keeps_its_scale():
    data, truth, _ = mixtures()
    known = np.where(np.arange(3) < 2, 7 * truth["t"].factors[0], np.nan)
    options = {"couplings": {"s": cpd.Noisy(0.05)}, "constraints": {("t", "s"): cpd.Fixed(known)}}
    result = cpd.fit(data, 3, starts=1, **options)
    np.testing.assert_array_equal(result.factor("t", "s")[:, :2], known[:, :2])
    assert np.linalg.norm(result.factor("t", "s")[:, 2]) == pytest.approx(1)
    np.testing.assert_allclose(
        result.reconstruct("t"), dense(*truth["t"]), atol=0.05 * data["t"].values.max()
    )
