"""Proximal steps in couplings and constraints."""

import jax.numpy as jnp
import numpy as np
import pytest
from synthetic import dense

import jaxcpd as cpd

pytestmark = pytest.mark.newest


def study(by):
    rng = np.random.default_rng(0)
    first, *private = (np.maximum(rng.normal(0.7, 1, (n, 2)), 0) for n in (20, 8, 7, 9, 6))
    second = first.copy()
    second[{"entry": ([3, 7], 0), "row": [4, 9], "column": (slice(None), 1)}[by]] += 1.5
    truth = {"a": [first, *private[:2]], "b": [second, *private[2:]]}
    return {
        name: cpd.Data(rng.normal(dense(np.ones(2), truth[name]), 0.1), tuple(modes), sigma=0.1)
        for name, modes in (("a", "sij"), ("b", "skl"))
    }


def misfit(result, data):
    return sum(np.sum((result.reconstruct(n) - d.values) ** 2) / 0.01 for n, d in data.items())


@pytest.mark.parametrize("by, constraints", [("entry", cpd.NonNegative()), ("column", None)])
def test_fused_has_exact_zeros_its_stated_loss_and_the_right_limits(by, constraints):
    data, axis = study(by), {"entry": (), "column": 0}[by]

    def fitted(coupling):
        return cpd.fit(data, 2, couplings={"s": coupling}, constraints=constraints, starts=1)

    result = fitted(cpd.Fused(3000, by))
    a, b, latent = result.factor("a", "s"), result.factor("b", "s"), result.latent("s")
    cost = sum(np.sqrt(((own - latent) ** 2).sum(axis)).sum() for own in (a, b))
    assert result.converged and result.loss == pytest.approx(misfit(result, data) + 3000 * cost)
    np.testing.assert_allclose(np.linalg.norm([a, b, latent], axis=1), 1, atol=1e-8)
    assert (a == b).all(axis=0).sum() == 1 and (by == "column" or (a == b).mean() > 0.6)
    assert by == "column" or (min(a.min(), b.min()) == 0 and (a != b)[[3, 7]].any(axis=1).all())
    for strength, limit in ((0, cpd.Independent()), (1e8, cpd.Exact())):
        assert fitted(cpd.Fused(strength, by)).loss == pytest.approx(fitted(limit).loss, rel=1e-7)


def test_what_fused_cannot_do_is_refused():
    with pytest.raises(ValueError, match="by must be one of"):
        cpd.Fused(1, "block")
    for options, words in (
        ({"constraints": {"s": cpd.Unimodal()}}, "Fused cannot keep to Unimodal"),
        ({"solver": cpd.LBFGS()}, "cannot keep to ProximalStep"),
    ):
        with pytest.raises(ValueError, match=words):
            cpd.fit(study("row"), 2, couplings={"s": cpd.Fused(1)}, **options)


def soft(matrix, threshold):
    return jnp.sign(matrix) * jnp.maximum(abs(matrix) - threshold, 0)


class Spiked(cpd.Coupling):
    """Data set b has the unit-norm latent factor, plus a few spikes."""

    def params(self, layout, factors):
        return {"latent": factors["a"], "spikes": 0 * factors["b"]}

    def factors(self, layout, params):
        latent = params["latent"] / jnp.linalg.norm(params["latent"], axis=0)
        return {"a": latent, "b": latent + params["spikes"]}

    def carry(self, columns, source, target, rough):
        return columns

    def cost(self, layout, params):
        return 6000 * abs(params["spikes"]).sum()

    def proximal(self, layout, point, stiffness, anchor):
        return point | {"spikes": soft(point["spikes"], 3000 / stiffness["spikes"])}


def test_a_users_coupling_brings_a_proximal_step():
    result = cpd.fit(study("entry"), 2, couplings={"s": Spiked()}, starts=1)
    a, b = (result.factor(name, "s") for name in "ab")
    spikes = abs(b - a * np.median(b / a, axis=0)) > 1e-9
    assert result.converged and np.argwhere(spikes)[:, 0].tolist() == [3, 7]


def test_a_users_penalty_brings_a_proximal_step():
    lasso = cpd.Proximal(lambda m, step: soft(m, 9000 * step), lambda m: 9000 * abs(m).sum())
    own, built_in = (
        cpd.fit(study("row"), 2, constraints={"i": constraint}, starts=1)
        for constraint in (lasso, cpd.Sparse(9000))
    )
    assert own.converged and own.loss == pytest.approx(built_in.loss, rel=1e-9)
    zeros = own.factor("a", "i") == 0
    assert zeros.any()
    np.testing.assert_array_equal(zeros, built_in.factor("a", "i") == 0)
