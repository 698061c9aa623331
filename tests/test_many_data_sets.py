"""Data sets that are alike are stacked into one term."""

import jax
import numpy as np
import pytest
from synthetic import assert_same_factors, loss_of, study, worst_match

import jaxcpd as cpd
from jaxcpd.model import packing
from jaxcpd.solvers.lanes import place
from jaxcpd.solvers.sweep import sweep

pytestmark = pytest.mark.long

LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnop"


def many(count):
    sets = {f"set{k}": "s" + LETTERS[2 * k : 2 * k + 2] for k in range(count)} | {"odd": "sz"}
    lengths = dict.fromkeys(LETTERS, 12) | {"s": 15, "z": 6}
    return study(sets, lengths, 2, {name: 5 + 3 * k for k, name in enumerate(sets)})


@pytest.mark.parametrize("gaps", [False, True], ids=["complete", "gaps"])
@pytest.mark.parametrize("solver", [cpd.ALS(), cpd.GaussNewton()], ids=["ALS", "GaussNewton"])
def test_stacking_changes_no_answer(solver, gaps, monkeypatch):
    data, truth, _ = many(3)
    for k in range(3 * gaps):
        data[f"set{k}"].values[k, 1] = np.nan
    result = cpd.fit(data, 2, solver=solver, starts=2)
    assert result.converged and worst_match(result, truth) > 0.98
    assert result.loss == pytest.approx(loss_of(result, data, result.sigma))
    monkeypatch.setattr(packing, "FEWEST", 99)
    assert_same_factors(result, cpd.fit(data, 2, starts=2), 1e-5)


def test_the_program_does_not_grow_with_the_data_sets(x64):
    def equations(count):
        problem = cpd.Problem(many(count)[0], 2).compress()
        packed = packing.Packing(problem.objective, True)
        params = packed.pack(jax.tree.map(np.asarray, problem.init(jax.random.key(0))))
        assert packed.objective.error(params) == pytest.approx(
            float(problem.objective.error(packed.unpack(params)))
        )
        return len(jax.make_jaxpr(sweep, static_argnums=2)(packed.objective, params, "exact").eqns)

    assert equations(3) == equations(8)


def test_constrained_data_sets_are_stacked_as_nodes(monkeypatch):
    sets = {f"set{k}": "s" + LETTERS[2 * k : 2 * k + 2] for k in range(4)}
    lengths = dict.fromkeys(LETTERS, 8) | {"s": 9}
    data, truth, _ = study(sets, lengths, 2, 30, draw=lambda rng, shape: rng.random(shape))
    options = {"constraints": {mode: cpd.NonNegative() for mode in "ACEG"}, "starts": 2}
    objective = cpd.Problem(data, 2, constraints=options["constraints"]).compress().objective
    assert len(place(objective, cpd.ALS()).network.kinds) == 1
    result = cpd.fit(data, 2, **options)
    assert result.converged and worst_match(result, truth) > 0.98
    monkeypatch.setattr(packing, "FEWEST", 99)
    assert_same_factors(result, cpd.fit(data, 2, **options), 1e-5)


def test_unstacking_changes_no_parameter(x64):
    """A column that is feasible but mostly negative must not be turned over on the way."""
    sets = {f"set{k}": "s" + LETTERS[2 * k : 2 * k + 2] for k in range(4)}
    data, _, _ = study(sets, dict.fromkeys(LETTERS + "s", 8), 2)
    shrink = cpd.Proximal(lambda matrix, step: matrix / (1 + step))
    constraints = dict.fromkeys("ACEG", cpd.Unimodal()) | dict.fromkeys("BDFH", shrink)
    problem = cpd.Problem(data, 2, constraints=constraints).compress()
    params = jax.tree.map(lambda x: np.asarray(x) - 3, problem.init(jax.random.key(0)))
    nodes = place(problem.objective, cpd.ALS())
    assert len(nodes.network.kinds) == 1
    jax.tree.map(np.testing.assert_allclose, nodes.unpack(nodes.pack(params)), params)
