"""Sketches, recovery, and sparse arrays."""

import itertools

import numpy as np
import pytest
import scipy.fft
import scipy.sparse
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
def test_a_sparse_array_gives_the_result_of_the_dense_one(absent):
    rng = np.random.default_rng(0)
    values = noisy(rng, [normal(rng, (n, 2)) for n in (70, 65, 60)], 20)[0]
    listed = rng.random(values.shape) < 0.05
    result = cpd.fit(cpd.Data(scipy.sparse.coo_array(values * listed), absent=absent), 2, starts=2)
    expected = cpd.fit(np.where(listed, values, 0 if absent == "zero" else np.nan), 2, starts=2)
    assert_same_factors(result, expected, 1e-4)
    assert result.sigma == pytest.approx(expected.sigma, rel=0.01)
    assert result.explained == pytest.approx(expected.explained)
