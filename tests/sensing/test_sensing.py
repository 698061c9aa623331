"""Sketches, recovery, and sparse arrays."""

import itertools

import numpy as np
import pytest
import scipy.fft
import scipy.sparse
import xarray as xr
from synthetic import assert_same_factors, dense, noisy, normal

import jaxcpd as cpd
from jaxcpd.sensing.pursuit import Pursuit


def sparse_factor(rng, length, rank, count):
    factor = np.zeros((length, rank))
    for column in factor.T:
        column[rng.choice(length, count, replace=False)] = normal(rng, count)
    return factor


def sparse_tensor(factors):
    """Built from the non-zeros alone; positions that components share are listed twice."""
    coords, values = [], []
    for columns in zip(*(factor.T for factor in factors)):
        grid = np.meshgrid(*map(np.flatnonzero, columns), indexing="ij")
        coords.append([axis.ravel() for axis in grid])
        values.append(np.prod([c[axis.ravel()] for c, axis in zip(columns, grid)], axis=0))
    shape = tuple(map(len, factors))
    return scipy.sparse.coo_array((np.concatenate(values), tuple(np.hstack(coords))), shape)


def drawn(shape, rank, count, seed=0):
    rng = np.random.default_rng(seed)
    return [sparse_factor(rng, length, rank, count) for length in shape]


def score(result, factors, name="data"):
    return cpd.match_score(result[name], (None, factors))


def test_sketches_are_linear_and_equal_the_formula():
    values = normal(np.random.default_rng(0), (9, 8, 7, 3))
    values[np.abs(values) < 1] = 0
    sizes = {"mode0": 4, "mode2": 5, "mode3": 3}
    whole = cpd.sketch(values, sizes)
    u, w = whole.matrices["mode0"], whole.matrices["mode2"]
    expected = np.einsum("ijkl,ia,kc->ajcl", values, u, w)
    np.testing.assert_allclose(u.T @ u, np.eye(4), atol=1e-12)
    empty = cpd.sketch(scipy.sparse.coo_array(values.shape), sizes)
    for built in (
        whole,
        cpd.sketch(scipy.sparse.coo_array(values), sizes),
        sum(cpd.sketch(values * (sign * values > 0), sizes) for sign in (1, -1)),
        empty.update(values[:4])
        .update(values[4:, :2], at={"mode0": 4})
        .update(scipy.sparse.coo_array(values[4:, 2:]), at={"mode0": 4, "mode1": 2}),
    ):
        np.testing.assert_allclose(built.data["data"].values, expected, atol=1e-12)
    assert not empty.data["data"].values.any()


def test_bad_sketches_are_refused():
    values = np.ones((6, 5, 4))
    with pytest.raises(ValueError, match="same matrices"):
        cpd.sketch(values, 3) + cpd.sketch(values, 3, seed=1)
    with pytest.raises(ValueError, match="run past"):
        cpd.sketch(values, 3).update(values, at={"mode1": 1})
    with pytest.raises(ValueError, match="original length, 6"):
        cpd.Sketch(values, {"mode0": np.ones((6, 20))})
    with pytest.raises(ValueError, match="one gap would spoil"):
        cpd.sketch(np.where(np.eye(5, 4), np.nan, values), 3)
    with pytest.raises(ValueError, match="smaller sizes"):
        cpd.sketch(scipy.sparse.coo_array((10**6,) * 3), 10**5)


@pytest.mark.parametrize("sparsity", [5, None])
def test_recovery_with_and_without_noise(sparsity):
    factors = drawn((500,) * 3, 5, 5)
    exact = cpd.sketch(sparse_tensor(factors), 50)
    result = cpd.recover(exact, 5, sparsity)
    assert result.converged and score(result, factors) > 1 - 1e-8
    assert all(np.count_nonzero(f) == 25 for f in result["data"].factors)
    norms = np.prod([np.linalg.norm(f, axis=0) for f in factors], axis=0)
    np.testing.assert_allclose(result["data"].weights, np.sort(norms)[::-1])
    seen = [exact.matrices[f"mode{k}"].T @ factor for k, factor in enumerate(factors)]
    measured = cpd.Sketch(noisy(np.random.default_rng(1), seen, 10)[0], exact.matrices)
    result = cpd.recover(measured, 5, sparsity)
    assert result.converged and score(result, factors) > 0.999


@pytest.mark.long
def test_a_rank_above_two_sketch_sizes():
    factors = drawn((200,) * 3, 30, 2)
    small = cpd.sketch(sparse_tensor(factors), {"mode0": 24, "mode1": 24, "mode2": 32})
    assert score(cpd.recover(small, 30, 2), factors) > 1 - 1e-8


def test_a_coupled_pair_of_orders_four_and_three_with_a_dictionary_and_a_dense_mode():
    shared, a, b, c, d = drawn((60, 50, 40, 45, 64), 3, 2)
    cosines, free = scipy.fft.idct(np.eye(64), axis=0), normal(np.random.default_rng(1), (6, 3))
    truth = {"four": [shared, a, b, c], "three": [shared, cosines @ d, free]}
    modes = {"four": tuple("sabc"), "three": tuple("sdf")}
    data = {name: cpd.Data(dense(np.ones(3), truth[name]), modes[name]) for name in truth}
    small = cpd.sketch(data, rank=3, sparsity=dict.fromkeys("sabcd", 2))
    result = cpd.recover(small, 3, 2, dictionaries={"d": cosines})
    for name in truth:
        np.testing.assert_allclose(result.reconstruct(name), data[name].values, atol=1e-7)
    np.testing.assert_array_equal(result.factor("four", "s"), result.factor("three", "s"))


def test_a_column_that_is_not_sparse_is_named():
    factors = drawn((500,) * 3, 5, 5)
    factors[1][:, 2] = 10 * normal(np.random.default_rng(1), 500)
    with pytest.warns(cpd.FitWarning, match=r"mode 'mode1', the recovered columns \[0\]"):
        assert not cpd.recover(cpd.sketch(sparse_tensor(factors), 50), 5, 5).converged


@pytest.mark.parametrize("complex_values", [False, True])
def test_l1_pursuit_finds_columns_that_greedy_pursuit_misses(complex_values):
    rng, rescued = np.random.default_rng(0), 0
    for _ in range(40):
        atoms, chosen = (
            normal(rng, (100, 24), complex_values),
            rng.choice(100, 6 + 3 * complex_values, replace=False),
        )
        column, pursuit = atoms[chosen].sum(axis=0), Pursuit(atoms, len(chosen))
        column /= np.linalg.norm(column)
        found = pursuit(column, 0)
        assert found.explains == (found.atoms == sorted(chosen))
        rescued += found.explains and not set(chosen) <= set(pursuit._greedy(column, 1e-17))
    assert rescued


def test_identifiability():
    assert cpd.identifiability((500,) * 3, 10, 5, 5).theorem == 1
    assert not cpd.identifiability((500,) * 3, 9, 5, 5).identifiable
    assert cpd.identifiability((200,) * 3, (8, 32, 8), 30, 2).theorem == 2
    assert cpd.identifiability((200,) * 3, (8, 29, 8), 30, 2).theorem is None
    assert cpd.identifiability((50,) * 4, 4, 6, 2).theorem == 3
    assert cpd.identifiability((50, 50), 40, 3, 2).smallest is None
    assert cpd.identifiability((500, 500, 6), (10, 10, 6), 5, (5, 5, 6)).identifiable
    shape = (40, 30, 20)
    allowed = [
        s
        for s in itertools.product(range(2, 14), repeat=3)
        if cpd.identifiability(shape, s, 9, (1, 2, 1)).identifiable
    ]
    assert np.prod(cpd.identifiability(shape, 5, 9, (1, 2, 1)).smallest) == min(
        map(np.prod, allowed)
    )


def test_fit_takes_a_huge_sparse_array():
    factors = drawn((20_000,) * 3, 3, 6)
    result = cpd.fit(sparse_tensor(factors), 3, starts=2)
    assert result.converged and score(result, factors) > 1 - 1e-8


@pytest.mark.parametrize("absent", ["zero", "missing"])
@pytest.mark.long
def test_a_sparse_array_gives_the_result_of_the_dense_one(absent):
    rng = np.random.default_rng(0)
    values = noisy(rng, [normal(rng, (n, 2)) for n in (70, 65, 60)], 20)[0]
    listed = rng.random(values.shape) < 0.05
    sparse = cpd.Data(scipy.sparse.coo_array(values * listed), absent=absent)
    full = np.where(listed, values, 0 if absent == "zero" else np.nan)
    result, expected = (cpd.fit(data, 2, starts=2) for data in (sparse, full))
    np.testing.assert_allclose(*(result.residuals(d, "mode1")["data"] for d in (sparse, full)))
    assert cpd.core_consistency(result, sparse) == pytest.approx(cpd.core_consistency(result, full))
    assert_same_factors(result, expected, 1e-4)
    assert result.sigma == pytest.approx(expected.sigma, rel=0.01)
    assert result.explained == pytest.approx(expected.explained)


def test_noise_does_not_make_dense_columns_look_sparse():
    rng = np.random.default_rng(0)
    matrices = {f"mode{k}": normal(rng, (200, 20)) for k in range(3)}
    measured = noisy(rng, [matrix.T @ normal(rng, (200, 3)) for matrix in matrices.values()], 0)[0]
    with pytest.warns(cpd.FitWarning, match="do not explain"):
        assert not cpd.recover(cpd.Sketch(measured, matrices), 3).converged
    with pytest.raises(ValueError, match="twice as many"):
        cpd.recover(cpd.Sketch(measured, matrices), 3, 12)


def test_sketches_respect_labels_and_names():
    array = xr.DataArray(normal(np.random.default_rng(0), (5, 5, 5)), {"a": range(5)}, tuple("abc"))
    small = cpd.sketch(array, (3, 3, 2))
    doubled = small.update(array.transpose("c", "a", "b"))
    np.testing.assert_allclose(doubled.data["data"].values, 2 * small.data["data"].values)
    for wrong in (
        lambda: small + cpd.sketch(array[::-1], (3, 3, 2)),
        lambda: small.update(array[::-1]),
    ):
        with pytest.raises(ValueError, match="labels"):
            wrong()


def test_weak_components_of_a_sparse_array_are_found():
    for seed in range(4):
        factors = drawn((300,) * 3, 10, 4, seed)
        factors[0] *= np.geomspace(1, 0.1, 10)
        assert score(cpd.fit(sparse_tensor(factors), 10, starts=1), factors) > 1 - 1e-8


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.long
def test_sigma_from_two_entries_in_a_hundred(seed):
    rng = np.random.default_rng(seed)
    values, sigma = noisy(rng, [normal(rng, (80, 3)) for _ in range(3)], 25)
    listed = scipy.sparse.coo_array(values * (rng.random(values.shape) < 0.02))
    assert cpd.fit(cpd.Data(listed, absent="missing"), 3).sigma["data"] == pytest.approx(
        sigma, rel=0.05
    )
