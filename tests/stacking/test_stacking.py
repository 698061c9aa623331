"""Data sets that are alike are stacked into one term."""

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest
from synthetic import assert_same_factors, loss_of, study, worst_match

import jaxcpd as cpd
from jaxcpd import defaults
from jaxcpd.linalg.trees import rows_of
from jaxcpd.multistart.plan import choose
from jaxcpd.multistart.starts import Seeded
from jaxcpd.solvers.driver import begin
from jaxcpd.stacking import packing

pytestmark = pytest.mark.long

LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnop"


def many(count, modes=lambda k: "s" + LETTERS[2 * k : 2 * k + 2], odd="sz", **options):
    """Alike data sets at different noise levels, and an odd one out."""
    sets = {f"set{k}": modes(k) for k in range(count)} | ({"odd": odd} if odd else {})
    lengths = dict.fromkeys(LETTERS, 12) | {"s": 15, "t": 7, "z": 6}
    return study(sets, lengths, 2, {name: 5 + 3 * k for k, name in enumerate(sets)}, **options)


def maps(count):
    rng = np.random.default_rng(1)
    return {f"set{k}": np.eye(15) + 0.1 * rng.standard_normal((15, 15)) for k in range(count)}


def near(factors):
    stack = jnp.stack(list(factors.values()))
    return 100 * jnp.sum((stack - stack.mean(axis=0)) ** 2)


def coupled(coupling, **options):
    return lambda n: (many(n)[0], {"couplings": {"s": coupling(n)}, **options})


def constrained(constraints):
    return lambda n: (many(n)[0], {"constraints": constraints(n)})


def with_gaps(count):
    data = many(count)[0]
    for k in range(count):
        data[f"set{k}"].values[k, 1] = np.nan
    return data, {"couplings": {"s": cpd.Noisy(0.1)}}


def robust(count):
    data = {n: cpd.Data(d.values, d.modes, loss=cpd.Huber()) for n, d in many(count)[0].items()}
    return data, {"constraints": cpd.Ridge(0.01)}


def views(count):
    data = many(count, lambda k: "stz", odd=None)[0]
    return data, {"couplings": {"s": cpd.Linear(maps(count))}, "tie_weights": True}


def two_stacks(count):
    data = many(2 * count, lambda k: "s" + LETTERS[2 * k : 2 * k + 2 - k % 2])[0]
    return data, {"couplings": {"s": cpd.Noisy(0.1)}}


def complex_values(count):
    data = many(count, draw=lambda rng, shape: rng.standard_normal((*shape, 2)) @ [1, 1j])[0]
    return data, {"couplings": {"s": cpd.Noisy(0.1)}}


MODELS = {
    "exact": coupled(lambda n: cpd.Exact()),
    "independent": coupled(lambda n: cpd.Independent()),
    "partial": coupled(lambda n: cpd.Partial(1)),
    "subspace": coupled(lambda n: cpd.Subspace()),
    "noisy": coupled(lambda n: cpd.Noisy({"odd": 0} | {f"set{k}": 1 / (k + 5) for k in range(n)})),
    "linear": coupled(lambda n: cpd.Linear(maps(n))),
    "noisy linear": coupled(lambda n: cpd.Linear(maps(n), sigma=0.1)),
    "custom": coupled(lambda n: cpd.Custom(near)),
    "noisy and constrained": coupled(
        lambda n: cpd.Noisy(0.1), constraints={"s": cpd.NonNegative()}
    ),
    "non-negative": constrained(lambda n: cpd.NonNegative()),
    "smooth": constrained(lambda n: {LETTERS[2 * k]: cpd.Smooth(k + 1.0) for k in range(n)}),
    "gaps": with_gaps,
    "robust": robust,
    "tied": views,
    "no private mode": lambda n: (many(n, lambda k: "stz", odd=None)[0], {}),
    "repeated mode": lambda n: (many(n, lambda k: "s" + 2 * LETTERS[k])[0], {}),
    "two stacks": two_stacks,
    "complex": complex_values,
}


def prepared(model, count):
    data, options = MODELS[model](count)
    objective = (problem := cpd.Problem(data, 2, **options).compress()).pure()
    return objective, jax.tree.map(np.asarray, problem.init(jax.random.key(0)))


def stepped(objective, solver, params):
    return solver.step(objective, begin(objective, solver, params).iterate)


def operations(jaxpr):
    inner = (sub for eqn in jaxpr.eqns for sub in jax.extend.core.jaxprs_in_params(eqn.params))
    return len(jaxpr.eqns) + sum(map(operations, inner))


@pytest.mark.parametrize("model", MODELS)
def test_the_program_does_not_grow_with_the_data_sets(model, x64):
    def size(count):
        objective, params = prepared(model, count)
        stack, solver = packing.packed(objective), choose(objective, None)[-1]
        jax.tree.map(np.testing.assert_array_equal, stack.unpack(stack.pack(params)), params)
        np.testing.assert_allclose(stack.error(stack.pack(params)), objective.error(params), 1e-12)
        return operations(jax.make_jaxpr(stepped)(stack, solver, stack.pack(params)).jaxpr)

    # A user's penalty is given each data set's factor by itself.
    assert size(3) == pytest.approx(size(6), rel=0.25 * (model == "custom"))


@pytest.mark.parametrize(
    ("model", "solver"),
    [
        ("exact", cpd.ALS("blue")),
        ("partial", cpd.ALS()),
        ("subspace", cpd.ALS()),
        ("non-negative", cpd.ALS()),
        ("no private mode", cpd.ALS()),
        ("complex", cpd.GaussNewton()),
        ("custom", cpd.LBFGS()),
    ],
)
def test_a_step_is_the_same_stacked_or_not(model, solver, x64):
    objective, params = prepared(model, 3)
    stack = packing.packed(objective)
    plain = jax.jit(stepped)(objective, solver, params)
    together = jax.jit(stepped)(stack, solver, stack.pack(params))
    assert plain.error < objective.error(params)
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-6, atol=1e-8),
        stack.unpack(together.params),
        plain.params,
    )


@pytest.mark.parametrize("model", ["exact", "gaps", "tied"])
def test_stacking_changes_no_answer(model, monkeypatch):
    monkeypatch.setattr(defaults, "NUMPY_WORK", 0)
    data, options = MODELS[model](3)
    result = cpd.fit(data, 2, starts=2, **options)
    assert result.converged
    if model == "exact":
        assert worst_match(result, many(3)[1]) > 0.98
        assert result.loss == pytest.approx(loss_of(result, data, result.sigma))
    monkeypatch.setattr(defaults, "STACKED", 99)
    assert_same_factors(result, cpd.fit(data, 2, starts=2, **options), 1e-5)


def test_only_data_sets_with_the_same_part_are_stacked(x64):
    class Doubled(cpd.Exact):
        def factors(self, layout, params):
            return {name: (k + 1) * params["latent"] for k, name in enumerate(layout.names)}

    def stacks(**options):
        objective = cpd.Problem(many(4)[0], 2, **options).objective
        return [pack.names for pack in packing.packed(objective).packs]

    three = [("set1", "set2", "set3")]
    pinned = dict.fromkeys([*three[0], "odd"], 0.1) | {"set0": 0}
    assert stacks(couplings={"s": cpd.Noisy(pinned)}) == three
    assert stacks(couplings={"s": cpd.Linear({"set0": np.eye(15)})}) == three
    assert stacks(constraints={"A": cpd.NonNegative()}) == three
    assert stacks(couplings={"s": Doubled()}) == []


def ragged(count, kind):
    """Each data set has other lengths, short and long, so that some modes are compressed."""
    sets = {f"set{k}": "s" + LETTERS[2 * k : 2 * k + 2] for k in range(count)}
    lengths = {mode: 5 + (7 * k) % 11 for k, mode in enumerate(LETTERS)} | {"s": 15}
    data = study(sets, lengths, 2, draw=lambda rng, shape: rng.random(shape))[0]
    cut = {name: np.eye(15)[: 15 - k] for k, name in enumerate(data)}
    if kind in ("linear", "custom"):
        data = {n: cpd.Data(d.values[: len(cut[n])], d.modes) for n, d in data.items()}
    for own in data.values() if kind == "gaps" else ():
        own.values[1, 2] = np.nan

    def first_rows(factors):
        assert [len(factor) for factor in factors.values()] == list(map(len, cut.values()))
        return near({name: factor[:9] for name, factor in factors.items()})

    couplings = {
        "noisy": cpd.Noisy(0.1),
        "linear": cpd.Linear(cut),
        "custom": cpd.Custom(first_rows),
    }
    constraints = cpd.NonNegative() if kind == "non-negative" else None
    return data, {"couplings": {"s": couplings.get(kind, cpd.Exact())}, "constraints": constraints}


@pytest.mark.parametrize("kind", ["exact", "non-negative", "gaps", "noisy", "linear", "custom"])
def test_data_sets_of_different_lengths_are_one_term_with_the_same_loss(kind, x64):
    data, options = ragged(6, kind)
    objective = cpd.Problem(data, 2, **options).compress().objective
    params = rows_of(Seeded(objective, np.dtype(float), 0, 1, None).make([0])[0], 0)
    stack = packing.packed(objective)
    assert len(stack.terms) == 1
    jax.tree.map(np.testing.assert_array_equal, stack.unpack(stack.pack(params)), params)
    error = jax.jit(packing.Packed.error)(stack, stack.pack(params))
    np.testing.assert_allclose(error, objective.error(params), 1e-12)


@pytest.mark.parametrize("kind", ["non-negative", "gaps"])
def test_padding_changes_no_answer(kind, monkeypatch):
    data, options = ragged(3, kind)
    options |= {"starts": 2, "compression": cpd.Joint(refine=False)}
    plain = cpd.fit(data, 2, **options)
    monkeypatch.setattr(defaults, "NUMPY_WORK", 0)
    assert_same_factors(cpd.fit(data, 2, **options), plain, 1e-5)


def test_a_constraint_across_rows_keeps_its_lengths():
    data = ragged(3, "exact")[0]
    smooth = {LETTERS[2 * k]: cpd.Smooth(1.0) for k in range(3)}
    assert not packing.packed(cpd.Problem(data, 2, constraints=smooth).objective).packs


@pytest.mark.parametrize("gaps", [False, True])
def test_priors_are_padded_and_stacked_with_their_data_sets(gaps, x64):
    lengths = {"s": 15, "a": 9, "b": 10, "c": 11, "d": 12, "e": 12, "f": 12}
    data = study({"one": "sad", "two": "sbe", "three": "scf"}, lengths, 2)[0]
    for k, own in enumerate(data.values()):
        own.values[k, :gaps] = np.nan
    problem = cpd.Problem(data, 2, shrink=cpd.fit(data, 2, shrink=True))
    objective, params = problem.pure(), jax.tree.map(np.asarray, problem.init(jax.random.key(0)))
    stack = packing.packed(objective)
    swept = jax.jit(stepped)(stack, cpd.ALS(), stack.pack(params))
    assert len(stack.terms) == 1
    np.testing.assert_allclose(swept.error, stepped(objective, cpd.ALS(), params).error, 1e-10)
