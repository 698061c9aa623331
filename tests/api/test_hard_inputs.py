"""Inputs that break other tensor libraries, each with the right outcome."""

import tracemalloc

import h5py
import jax.numpy as jnp
import numpy as np
import pytest
from synthetic import (
    assert_same_factors,
    dense,
    normal,
    relative_error,
    study,
    with_values,
    worst_match,
)
from threadpoolctl import threadpool_limits

import jaxcpd as cpd

pytestmark = pytest.mark.long

QUIET = pytest.mark.filterwarnings("ignore::jaxcpd.FitWarning")


def exact(draw=normal, seed=0):
    lengths = {"s": 8, "i": 7, "j": 6, "k": 5}
    return study({"t": "sij", "m": "sk"}, lengths, 3, None, seed, draw)[:2]


@pytest.mark.parametrize(
    "scales", [(1e-12, 1), (1, 1e-12), (1e12, 1e12), (1e12, 1e-12), (1e-12, 1e-12)]
)
def test_exact_data_at_any_scale(scales):
    data, _ = exact()
    scaled = with_values(data, t=data["t"].values * scales[0], m=data["m"].values * scales[1])
    result = cpd.fit(scaled, 3)
    assert result.converged and relative_error(result, scaled) < 1e-8
    assert_same_factors(result, cpd.fit(data, 3), 1e-8)


def test_noiseless_data_from_random_starts_and_then_warm():
    data, _ = exact()
    result = cpd.fit(data, 3, init="random")
    assert result.converged and relative_error(result, data) < 1e-8
    before = result["t"].factors[0].copy()
    assert_same_factors(cpd.fit(data, 3, init=result), result, 1e-9)
    np.testing.assert_array_equal(result["t"].factors[0], before)


@QUIET
@pytest.mark.parametrize(
    ("values", "rank"),
    [
        (np.ones((2, 3, 4)), 2),
        (exact()[0]["t"].values, 6),
        (normal(np.random.default_rng(0), (2, 2, 9)), 5),
        (exact()[0]["t"].values[:, :1], 3),
    ],
    ids=["ones", "too high a rank", "rank above two lengths", "length 1"],
)
def test_singular_problems_get_an_exact_fit(values, rank):
    result = cpd.fit(values, rank)
    np.testing.assert_allclose(result.reconstruct("data"), values, atol=1e-7)


def read_only(values):
    values = values.copy()
    values.flags.writeable = False
    return values


@QUIET
@pytest.mark.parametrize(
    "values",
    [
        np.arange(24).reshape(3, 4, 2),
        np.random.default_rng(0).integers(250, 256, (3, 4, 2), dtype=np.uint8),
        np.random.default_rng(3).random((3, 4, 2)) < 0.5,
        np.arange(24, dtype=np.float16).reshape(3, 4, 2),
    ],
    ids=["int", "uint8", "bool", "float16"],
)
def test_other_dtypes_give_the_result_of_float64(values):
    assert_same_factors(cpd.fit(values, 2), cpd.fit(values.astype(float), 2), 1e-12)


@pytest.mark.parametrize("compression", [cpd.Joint(), None], ids=["compressed", "full"])
def test_other_layouts_give_the_result_of_a_plain_copy(compression, tmp_path):
    values = study({"t": "ijk"}, {"i": 20, "j": 15, "k": 12}, 2)[0]["t"].values
    expected = cpd.fit(values, 2, compression=compression)
    np.save(tmp_path / "t.npy", values)
    with h5py.File(tmp_path / "t.h5", "w") as file:
        for other in (
            np.asfortranarray(values),
            values[::-1, :, ::-1].copy()[::-1, :, ::-1],
            read_only(values),
            values.astype(">f8"),
            values.tolist(),
            np.ma.array(values),
            np.load(tmp_path / "t.npy", mmap_mode="r"),
            file.create_dataset("t", data=values, chunks=(7, 4, 5)),
        ):
            assert_same_factors(cpd.fit(other, 2, compression=compression), expected, 1e-7)
            np.testing.assert_array_equal(other, values)


@pytest.mark.parametrize(
    ("shape", "dtype"), [((1024, 3, 3, 1024), float), ((12, 1500, 1500), np.float32)]
)
@pytest.mark.parametrize("threads", [1, 8])
def test_extra_memory_is_well_below_the_input(threads, shape, dtype):
    rng = np.random.default_rng(0)
    factors = [normal(rng, (n, 4)) for n in shape]
    values = np.ascontiguousarray(dense(np.ones(4), factors), dtype)
    cpd.fit(values, 4)  # Tracing memory would slow the compilation.
    tracemalloc.start()
    with threadpool_limits(threads):
        result = cpd.fit(values, 4)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.35 * values.nbytes and cpd.match_score(result["data"], (None, factors)) > 0.9999


def test_a_symmetric_matrix_has_one_factor():
    data, truth, _ = study({"t": "uij", "m": "uu"}, {"u": 20, "i": 7, "j": 6}, 3, 30)
    result = cpd.fit(data, 3)
    assert result.converged and worst_match(result, truth) > 0.999
    np.testing.assert_array_equal(*result["m"].factors)
    other = cpd.fit(data, 3, init="random", solver=cpd.GaussNewton())
    assert other.loss == pytest.approx(result.loss, rel=1e-9)


def test_matrices_alone_are_free_up_to_rotation():
    data, _, _ = study({"a": "si", "b": "sj"}, {"s": 30, "i": 20, "j": 25}, 3)
    with pytest.warns(cpd.FitWarning, match="rotation"):
        result = cpd.fit(data, 3)
    stacked = np.hstack([data[name].values / result.sigma[name] for name in data])
    assert result.loss == pytest.approx(np.sum(np.linalg.svd(stacked)[1][3:] ** 2), rel=1e-9)
    assert "rotation" in str(result) and result.converged


def test_a_border_rank_tensor_is_degenerate():
    values = np.zeros((2, 2, 2))
    values[0, 0, 1] = values[0, 1, 0] = values[1, 0, 0] = 1
    with pytest.warns(cpd.FitWarning, match="degenerate.*Ridge"):
        result = cpd.fit(values, 2)
    assert result.degenerate and "DEGENERATE" in str(result)
    cured = cpd.fit(values, 2, constraints=cpd.Ridge(0.001))
    assert cured.converged and not cured.degenerate


def test_one_start_that_overflows_does_not_stop_the_others():
    data, truth = exact()
    huge = {name: cpd.CP(1e200 * weights, factors) for name, (weights, factors) in truth.items()}
    result = cpd.fit(data, 3, init=huge, starts=8)
    assert result.starts.status[0] == "non_finite" and relative_error(result, data) < 1e-8
    assert np.isfinite(result.starts.match).all()


def test_a_penalty_that_is_always_nan_is_named():
    broken = cpd.Penalty(lambda models: jnp.log(-1 - models["t"].weights @ models["t"].weights))
    with pytest.raises(ValueError, match=r"NaN.*'prior'"):
        cpd.fit(exact()[0], 3, penalties={"prior": broken}, starts=1)


@pytest.mark.parametrize(
    "solver",
    [cpd.ALS(), cpd.GaussNewton(), cpd.LBFGS(), "adam"],
    ids=["ALS", "GN", "LBFGS", "adam"],
)
def test_complex_data(solver):
    import optax

    sets, lengths = {"t": "sij", "m": "sk"}, {"s": 14, "i": 7, "j": 6, "k": 5}
    data, truth, _ = study(sets, lengths, 2, 30, draw=lambda rng, shape: normal(rng, shape, True))
    solver = cpd.Optax(optax.adam(0.01)) if solver == "adam" else solver
    result, other = (
        cpd.fit(data, 2, solver=solver, init="random", seed=k, starts=3) for k in (0, 1)
    )
    assert result.converged and worst_match(result, truth) > 0.999
    assert relative_error(result, data) < 0.04
    assert_same_factors(result, other, 1e-5)
