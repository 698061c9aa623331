"""What runs on NumPy, and what is compiled."""

import subprocess
import sys

import numpy as np
import pytest
from synthetic import assert_same_factors, collinear, pair, with_values

import jaxcpd as cpd
from jaxcpd import defaults
from jaxcpd.forms.masked import Masked

FIRST_FIT = """
import jax, numpy as np, sys, jaxcpd as cpd
events = []
jax.monitoring.register_event_duration_secs_listener(lambda event, _, **__: events.append(event))
rng, modules = np.random.default_rng(0), set(sys.modules)
values = rng.normal(np.einsum("ir,jr,kr->ijk", *rng.random((3, 20, 2))), 0.01)
gappy = np.where(rng.random(values.shape) < 0.2, np.nan, values)
for data in (values, gappy, cpd.Data(values, loss=cpd.Huber())):
    for constraints in (None, cpd.NonNegative()):
        assert cpd.fit(data, 2, constraints=constraints).converged
assert not events, events
assert not {"scipy.optimize", "pandas"} & (set(sys.modules) - modules)
"""


def test_a_small_first_fit_neither_traces_nor_compiles():
    subprocess.run([sys.executable, "-c", FIRST_FIT], check=True)


def test_a_start_that_crawls_is_compiled_whatever_ran_before(monkeypatch, compilations):
    data = pair(snr=60, draw=lambda rng, shape: collinear(rng, *shape, 0.9))[0]
    options = {"init": "random", "starts": 2, "solver": cpd.ALS(), "compression": None}
    plain = cpd.fit(data, 3, **options)
    assert not compilations and plain.starts.steps.min() > 40
    monkeypatch.setattr(defaults, "NUMPY_STEPS", 20)
    first, second = (cpd.fit(data, 3, **options) for _ in range(2))
    assert len(compilations) == 1 and first.loss == pytest.approx(plain.loss, rel=1e-9)
    assert first.starts.steps.min() > 40
    assert_same_factors(first, second, 0)


def test_a_sigma_from_a_failed_rough_fit_is_revised(monkeypatch):
    data, _, sigmas = pair()
    data["a"].values[0, 0, 0] = np.nan
    expected = cpd.fit(data, 3)
    monkeypatch.setattr(Masked, "noise", lambda *_: 0.9)
    result = cpd.fit(with_values(data), 3)
    assert result.sigma == pytest.approx(sigmas, rel=0.05)
    assert result.starts.loss.min() == pytest.approx(result.loss, rel=1e-3)
    assert_same_factors(result, expected, 1e-3)
