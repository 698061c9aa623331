"""What makes a fit fast changes no answer. Times themselves are for the benchmark."""

import threading

import numpy as np
import pytest
from synthetic import assert_same_factors, collinear, dense, normal, pair, study, worst_match
from threadpoolctl import threadpool_info, threadpool_limits

import jaxcpd as cpd
from jaxcpd import defaults
from jaxcpd.data import blocks
from jaxcpd.data.align import Reordered
from jaxcpd.data.stored import Sliced
from jaxcpd.forms.hosvd import sample_fibres

pytestmark = pytest.mark.newest


def blas_threads():
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


@pytest.fixture
def two_threads(monkeypatch):
    monkeypatch.setattr(defaults, "HOST_BLOCK", 500)
    with threadpool_limits(2):
        if set(blas_threads()) != {2}:
            pytest.skip("This BLAS has no threads to lend")
        yield


def test_the_answer_does_not_depend_on_the_threads(two_threads):
    data = pair()[0]
    several = cpd.fit(data, 3, starts=24)
    assert set(blas_threads()) == {2}
    with threadpool_limits(1):
        one = cpd.fit(data, 3, starts=24)
    np.testing.assert_array_equal(several.starts.loss, one.starts.loss)
    assert_same_factors(several, one, 0)


def test_blocks_run_side_by_side_and_an_error_gives_the_threads_back(two_threads):
    meeting = threading.Barrier(2, timeout=60)

    def kernel(block, index):
        if index[0].start < 2:
            meeting.wait()
        if index[0].start == 5:
            raise ArithmeticError(f"BLAS has {min(blas_threads())} thread")
        return [block.sum()]

    with pytest.raises(ArithmeticError, match="BLAS has 1 thread"):
        blocks.reduce_blocks(np.ones((8, 500)), kernel, [()])
    assert set(blas_threads()) == {2}


@pytest.mark.parametrize("shape", [(9, 40), (9, 8, 7), (5, 6, 4, 7)])
def test_every_kind_of_storage_gives_the_same_fibres(shape, monkeypatch):
    monkeypatch.setattr(defaults, "HOST_BLOCK", 30)
    monkeypatch.setattr(defaults, "STORED_BLOCK", 100)
    rng, axes = np.random.default_rng(0), range(len(shape))
    values, order = normal(rng, shape, complex_values=True), rng.permutation(shape[1])
    fibres = sample_fibres(values, axes, 10)
    for axis in axes:
        every = np.moveaxis(values, axis, -1).reshape(-1, shape[axis]).tolist()
        assert fibres[axis].shape[1] == 10 and all(f in every for f in fibres[axis].T.tolist())
    chunked = Sliced(values, (3,) * len(shape))
    for stored in (np.asfortranarray(values), chunked, Reordered(values[:, order], 1, order)):
        np.testing.assert_equal(sample_fibres(stored, axes, 10), fibres)


@pytest.mark.parametrize("seed", range(4))
def test_a_component_that_the_sample_misses_is_found(seed):
    """It has 27 entries of two million, and a tenth of the noise's energy."""
    rng = np.random.default_rng(seed)
    factors = [collinear(rng, 128, 3, 0.3) for _ in range(3)]
    for factor in factors:
        factor[:, 2] = rng.permutation(128) < 3
    truth = cpd.CP(np.array([3000, 3000, (0.1 * 128**3 / 27) ** 0.5]), factors)
    result = cpd.fit(rng.normal(dense(*truth), 1), 3)
    assert cpd.match_score(result["data"], truth) > 0.995
    assert result.sigma["data"] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("others", [1, 4, 5, 9, 60])
def test_the_strongest_component_is_kept_however_few_entries_it_has(others):
    """The data has more components than are fitted, and those in a sample could crowd it out."""
    rng = np.random.default_rng(others)
    factors = [collinear(rng, 128, 3 + others, 0) for _ in range(3)]
    for factor in factors:
        factor[:, 0] = rng.permutation(128) < 1
    weights = np.array([150, 100, 100, *[50] * others], float)
    result = cpd.fit(rng.normal(dense(weights, factors), 1e-3), 3)
    np.testing.assert_allclose(result["data"].weights, weights[:3], rtol=0.02)
    left = 1 - result.explained["data"]
    assert result.sigma["data"] == pytest.approx((left * (weights**2).sum() / 128**3) ** 0.5, 0.05)


def test_a_coupling_may_have_parameters_that_are_not_factors():
    class Gained(cpd.Exact):
        def params(self, layout, factors):
            return super().params(layout, factors) | {"gain": np.ones(())}

        def update(self, layout, params, quadratics):
            return params | super().update(layout, params, quadratics)

    data, truth, _ = pair()
    options = {"init": "random", "solver": cpd.ALS(), "compression": cpd.Joint(refine=False)}
    assert worst_match(cpd.fit(data, 3, couplings={"s": Gained()}, **options), truth) > 0.99


def test_tilted_bases_reach_the_optimum_of_widened_ones_with_one_program(compilations, monkeypatch):
    monkeypatch.setattr(defaults, "NUMPY_WORK", 0)
    data = study({"a": "sij", "b": "skl"}, dict.fromkeys("sijkl", 41), 5, 5)[0]
    tilted = cpd.fit(data, 5)
    assert len(compilations) == 1 and tilted.loss < tilted.starts.loss.min() - 0.01
    monkeypatch.setattr(defaults, "SLIGHT_TILT", 0)
    widened = cpd.fit(data, 5)
    assert len(compilations) == 2 and tilted.loss == pytest.approx(widened.loss, rel=1e-11)
    assert_same_factors(tilted, widened, 1e-5)


def test_random_starts_do_not_put_two_columns_on_one_component():
    """Without a first sweep that keeps them apart, half of these starts do."""
    lengths, orthogonal = dict.fromkeys("sijkl", 20), lambda rng, shape: collinear(rng, *shape, 0)
    data, truth, _ = study({"a": "sij", "b": "skl"}, lengths, 6, 20, draw=orthogonal)
    options = {"init": "random", "solver": cpd.ALS(max_steps=50)}
    result = cpd.fit(data, 6, starts=300, **options)
    assert result.starts.at_best.mean() > 0.9 and worst_match(result, truth) > 0.99
    assert "lost" not in result.starts.status
    best = result.starts[result.starts.loss.argmin()]
    for k in (result.starts.loss.argmax(), 299):
        scores = [cpd.match_score(result.starts[k][name], best[name]) for name in data]
        assert result.starts.match[k] == pytest.approx(np.mean(scores))
    fewer = cpd.fit(data, 6, starts=30, **options)
    np.testing.assert_allclose(fewer.starts.loss, result.starts.loss[:30], rtol=1e-6)
