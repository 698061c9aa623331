"""A fit is called converged only where the projected gradient is small."""

import jax.numpy as jnp
import numpy as np
import pytest
from synthetic import pair, study

import jaxcpd as cpd
from jaxcpd.api.init import given_models
from jaxcpd.solvers.stationarity import shortfall

pytestmark = pytest.mark.filterwarnings("ignore::jaxcpd.FitWarning")


def small():
    lengths = dict.fromkeys("ijkl", 5) | {"s": 8}
    return study({"a": "sij", "b": "skl"}, lengths, 2, draw=lambda rng, shape: rng.random(shape))[0]


@pytest.mark.long
@pytest.mark.parametrize("across_modes", [False, True])
def test_a_step_that_is_given_up_at_a_kink_is_not_convergence(across_modes):
    """The exact coupling pays no penalty, so its loss is within reach."""
    options = {"constraints": {"s": cpd.NonNegative()}, "compression": None, "starts": 1}
    exact = cpd.fit(small(), 2, **options)
    if across_modes:
        apart = cpd.Penalty(lambda m: 1e4 * jnp.abs(m["a"].factors[0] - m["b"].factors[0]).sum())
        options |= {"couplings": {"s": cpd.Independent()}, "penalties": {"apart": apart}}
    else:
        options["couplings"] = {"s": cpd.Custom(lambda f: 1e4 * jnp.abs(f["a"] - f["b"]).sum())}
    kinked = cpd.fit(small(), 2, **options)
    assert kinked.loss > exact.loss + 1 and kinked.starts.status[0] == "stalled"
    assert not kinked.converged and "stopped moving" in kinked.notes[0]


def test_an_update_that_does_nothing_is_not_convergence():
    class Idle(cpd.Exact):
        def update(self, layout, params, quadratics):
            return params

    result = cpd.fit(small(), 2, couplings={"s": Idle()}, init="random", starts=1, compression=None)
    assert not result.converged and result.starts.status[0] == "stalled"


def test_a_penalty_moves_weights_that_no_factor_can_stand_in_for():
    """With unit factors held, (w - 5)^2 + 4 w^2 is least at 1."""
    factors = [np.full((n, 1), n**-0.5) for n in (4, 3, 2)]
    result = cpd.fit(
        cpd.Data(np.full((4, 3, 2), 5 / 24**0.5), sigma=1),
        1,
        constraints={f"mode{k}": cpd.Fixed(factor) for k, factor in enumerate(factors)},
        penalties={"p": cpd.Penalty(lambda models: 4 * jnp.sum(models["data"].weights ** 2))},
        starts=1,
    )
    assert result.converged and result["data"].weights[0] == pytest.approx(1, rel=1e-5)


@pytest.mark.parametrize("constraints", [None, cpd.NonNegative()], ids=["free", "non-negative"])
def test_the_shortfall_is_about_the_loss_that_is_left_to_shed(constraints):
    data = pair(draw=lambda rng, shape: np.maximum(rng.standard_normal(shape), 0))[0]
    problem = cpd.Problem(data, 3, constraints=constraints)
    result, objective = cpd.fit(problem), problem.objective
    params = objective.encode(given_models(problem, result))
    assert shortfall(objective, params) < 1e-9 * result.loss
    params["modes"]["i"]["latent"] = params["modes"]["i"]["latent"] + 0.01
    left = objective.error(params) - result.loss
    assert 0.5 * left < shortfall(objective, params) < 3 * left


@pytest.mark.parametrize("seed", range(3))
def test_rounding_in_an_exact_fit_is_no_gradient(seed):
    rng = np.random.default_rng(seed)
    for values in (np.ones((4, 4, 4)), rng.standard_normal((8, 3))):
        result = cpd.fit(values, 4, solver=cpd.GaussNewton(), seed=seed)
        assert result.converged and "stalled" not in result.starts.status
    assert result.starts.steps.max() < 20  # A gradient from Gram matrices takes hundreds.
    rates = np.einsum("ir,jr,kr->ijk", *rng.uniform(0.1, 3, (3, 6, 2)))
    for counts, rank in ((rng.poisson(20, (3, 6)), 3), (rates, 2)):
        assert cpd.fit(cpd.Data(counts, loss=cpd.Poisson()), rank).converged
