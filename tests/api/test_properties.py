"""Seeded random problems: shapes, orders, scales, masks and complex values."""

import jax
import numpy as np
import pytest
import xarray as xr
from synthetic import normal, study

import jaxcpd as cpd

pytestmark = pytest.mark.long


def random_problem(seed):
    rng = np.random.default_rng(seed)
    sets = {"a": "sij", "b": "sklm"[: rng.integers(2, 5)]}
    lengths = {mode: int(rng.integers(5, 13)) for mode in "sijklm"}
    rank, complex_values = int(rng.integers(1, 4)), seed % 3 == 2
    data, _, _ = study(
        sets, lengths, rank, 25, seed, lambda g, shape: normal(g, shape, complex_values)
    )
    arrays = {}
    for name, own in data.items():
        values = own.values * 10.0 ** rng.integers(-9, 9)
        values[rng.random(values.shape) < (0.2 if seed % 2 and name == "a" else 0)] = np.nan
        arrays[name] = xr.DataArray(values, {mode: np.arange(lengths[mode]) for mode in own.modes})
    return arrays, rank, rng


@pytest.mark.parametrize("seed", range(4))
def test_order_of_modes_labels_and_units_change_nothing(seed):
    arrays, rank, rng = random_problem(seed)
    shuffled = {
        name: 10.0 ** rng.integers(-9, 9)
        * array.isel(s=rng.permutation(array.s.size)).transpose(*rng.permutation(array.dims))
        for name, array in reversed(arrays.items())
    }
    result, other = (cpd.fit(own, rank, starts=2) for own in (arrays, shuffled))
    for name, array in arrays.items():
        for mode in array.dims:
            factor = other.factor(name, mode)[np.argsort(other.labels[name, mode])]
            cosines = np.abs(np.sum(factor.conj() * result.factor(name, mode), axis=0))
            np.testing.assert_allclose(cosines, 1, atol=1e-5)


@pytest.mark.parametrize("seed", range(4, 10))
def test_exact_als_never_raises_the_loss(seed, x64):
    arrays, rank, _ = random_problem(seed)
    constraints = {"s": cpd.NonNegative()} if seed % 3 == 1 else None
    problem = cpd.Problem(arrays, rank, constraints=constraints).compress()

    def step(params, _):
        return cpd.als_step(problem, params), problem.loss(params)

    losses = np.asarray(
        jax.jit(lambda key: jax.lax.scan(step, problem.init(key), length=40)[1])(
            jax.random.key(seed)
        )
    )
    assert (np.diff(losses) <= 1e-12 * losses[0]).all() and losses[-1] < 0.9 * losses[0]
