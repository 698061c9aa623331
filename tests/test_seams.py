"""A new coupling, form or solver is one class, and at most one line to make it known."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from synthetic import assert_same_factors, pair, with_values

import jaxcpd as cpd
from jaxcpd.forms import choice
from jaxcpd.forms.base import Approximation, Form
from jaxcpd.linalg.cp import expand
from jaxcpd.linalg.products import gram
from jaxcpd.linalg.solves import Quadratic
from jaxcpd.linalg.trees import difference, moved
from jaxcpd.solvers.base import Iterate, Solver
from jaxcpd.solvers.sweep import sweep


class Negated(cpd.Coupling):
    def params(self, layout, factors):
        return {"latent": factors["a"]}

    def factors(self, layout, params):
        return {"a": params["latent"], "b": -params["latent"]}


class Factored(Form):
    """A data set that is itself given as factors, and is never expanded."""

    parts: list

    closed_form = True
    cancels = True

    @property
    def shape(self):
        return tuple(len(part) for part in self.parts)

    def error(self, factors):
        overlaps = math.prod(part.T @ factor for part, factor in zip(self.parts, factors))
        return 1 - 2 * overlaps.sum((-2, -1)) + gram(factors).sum((-2, -1))

    def quadratic(self, factors, axis, memo):
        others = (p.T @ f for k, (p, f) in enumerate(zip(self.parts, factors)) if k != axis)
        return Quadratic(gram(factors, axis, memo), self.parts[axis] @ math.prod(others))

    def work(self, rank):
        return sum(part.size for part in self.parts) * rank

    def approximation(self, rank):
        bases, cores = zip(*map(np.linalg.qr, self.parts))
        return Approximation(expand(cores), None, bases)

    @classmethod
    def of(cls, source):
        if not hasattr(values := source.values, "factors"):
            return None
        scale = gram(values.factors).sum() ** 0.5
        return cls(scale, [values.factors[0] / scale, *values.factors[1:]])


class Relaxed(Solver):
    """Half of each sweep's move."""

    closed_form = True

    def init(self, objective, params):
        return ()

    def step(self, objective, iterate):
        params = moved(
            iterate.params,
            0.5,
            difference(sweep(objective, iterate.params, "exact"), iterate.params),
        )
        error = objective.error(params)
        return Iterate(params, error, abs(iterate.error - error), ())


def test_a_coupling():
    data = pair()[0]
    result = cpd.fit(data, 3, couplings={"s": Negated()}, starts=2, compression=None)
    assert result.converged and result.loss == pytest.approx(cpd.fit(data, 3).loss, rel=1e-9)


def test_a_form(monkeypatch):
    monkeypatch.setattr(choice, "FORMS", (Factored, *choice.FORMS))
    data, rng = pair()[0], np.random.default_rng(1)
    factors = [
        np.hstack([f, 0.3 * rng.standard_normal((len(f), 5))]) for f in pair()[1]["a"].factors
    ]
    values = expand(factors)
    given = SimpleNamespace(factors=factors, shape=values.shape, dtype=values.dtype)
    result = cpd.fit(with_values(data, a=given), 3)
    dense = with_values(data, a=values)
    dense["a"].sigma = result.sigma["a"]
    assert result.converged and result.sigma["a"] == pytest.approx(
        cpd.fit(values, 3).sigma["data"], 0.02
    )
    assert_same_factors(result, cpd.fit(dense, 3), 1e-5)


def test_a_solver():
    data = pair()[0]
    result = cpd.fit(data, 3, solver=Relaxed(1e-12, 1000))
    assert result.converged and result.settings["solver"] == "Relaxed"
    assert_same_factors(result, cpd.fit(data, 3), 1e-4)
