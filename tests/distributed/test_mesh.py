"""Fits spread over four devices, and by consensus."""

import functools
import json
import re

import jax
import numpy as np
import pytest
from jax.sharding import Mesh
from synthetic import dense, loss_of, many_sites, pair, worst_match

import jaxcpd as cpd
from jaxcpd import defaults
from jaxcpd.linalg.programs import compiled

UNREFINED = cpd.Joint(refine=False)


@pytest.fixture(autouse=True)
def plain_reference(monkeypatch):
    """Nothing is stacked without a mesh, so that the answers to compare with are independent."""
    monkeypatch.setattr(defaults, "STACKED", 99)


@pytest.fixture
def mesh():
    return Mesh(np.reshape(jax.devices("cpu"), (2, 2)), ("x", "y"))


@pytest.fixture
def programs(monkeypatch):
    """The function and arguments of each chunk of steps that is run on a mesh."""
    seen = []

    def spy(function, *arguments, **options):
        seen.append((function, arguments, options))
        return compiled(function, *arguments, **options)

    for module in ("data_sets", "mesh"):
        monkeypatch.setattr(f"jaxcpd.distributed.{module}.compiled", spy)
    return seen


def exchanged(program):
    """The numbers that each device gives to each kind of collective in the text of a program."""
    function, arguments, options = program
    with jax.enable_x64(True):
        text = jax.jit(functools.partial(function, **options)).lower(*arguments).compile().as_text()
    found = {}
    for shapes, kind in re.findall(r"= (.*?) (all-[a-z-]+|collective-permute)\(", text):
        sizes = [
            np.prod(json.loads(shape), dtype=int) for shape in re.findall(r"\[[\d,]*\]", shapes)
        ]
        found[kind] = found.get(kind, 0) + sum(sizes)
    return found


def assert_same(result, reference):
    assert result.converged and 1 - worst_match(result, reference.models) < 1e-9
    assert result.loss == pytest.approx(reference.loss, rel=1e-9)


@pytest.mark.parametrize("update", ["exact", "blue", "average"])
def test_data_sets_over_four_devices(update, mesh, programs):
    data, truth, _ = many_sites(5)
    options = {"solver": cpd.ALS(update), "starts": 2, "compression": UNREFINED}
    result = cpd.fit(data, 2, mesh=mesh, **options)
    assert_same(result, cpd.fit(data, 2, **options))
    assert worst_match(result, truth) > 0.98
    network = programs[0][1][0]
    assert [
        shard.data.shape for shard in network.kinds[0].terms[0].form.core.addressable_shards
    ] == [(2, 6, 6, 6)] * 4
    # For each start: a Gram matrix, a product, the new loss, and the loss that a new start has.
    assert exchanged(programs[0]) == {"all-reduce": 2 * (2 * 2 + 6 * 2 + 1 + 1)}


def test_the_default_fit_over_four_devices_is_refined_to_the_same_optimum(mesh):
    data, _, _ = many_sites(5)
    result = cpd.fit(data, 2, mesh=mesh, starts=2)
    assert_same(result, cpd.fit(data, 2, starts=2))
    assert result.loss == pytest.approx(loss_of(result, data, result.sigma))


def test_few_data_sets_spread_their_starts(mesh, programs):
    data, _, _ = pair()
    options = {"starts": 7, "init": "random", "solver": cpd.ALS()}
    result, reference = cpd.fit(data, 3, mesh=mesh, **options), cpd.fit(data, 3, **options)
    assert_same(result, reference)
    np.testing.assert_allclose(result.starts.loss, reference.starts.loss, rtol=1e-6)
    assert len(programs[0][1][2].code) == 8 and exchanged(programs[0]) == {}


@pytest.mark.long
def test_an_axis_named_starts_and_other_solvers_spread_starts(programs):
    data, _, _ = many_sites(5)
    options = {"starts": 2, "compression": UNREFINED}
    reference = cpd.fit(data, 2, **options)
    devices = jax.devices("cpu")
    assert_same(cpd.fit(data, 2, mesh=Mesh(devices, ("starts",)), **options), reference)
    newton = cpd.fit(data, 2, mesh=Mesh(devices, ("x",)), solver=cpd.GaussNewton(), **options)
    assert_same(newton, reference)
    assert {function.__name__ for function, _, _ in programs} == {"_advance_apart"}


def test_the_weights_of_a_round():
    path = cpd.Consensus([("a", "b"), ("c", "b")])
    np.testing.assert_allclose(path.weights("abc") * 3, [[2, 1, 0], [1, 1, 1], [0, 1, 2]])
    ring, names = cpd.Consensus(), list(map(str, range(16)))
    rate = (1 + 2 * np.cos(2 * np.pi / 16)) / 3
    assert ring.rounds_for(ring.weights(names)) == np.ceil(np.log(1e-9) / np.log(rate))


@pytest.mark.parametrize("update", ["exact", "average"])
def test_consensus_reaches_the_centralised_answer(update, mesh, programs):
    data, _, _ = many_sites(8)
    options = {"starts": 1, "compression": UNREFINED}
    centralised = cpd.fit(data, 2, solver=cpd.ALS(update), **options)

    def by(rounds):
        solver = cpd.ALS(update, consensus=cpd.Consensus(rounds=rounds))
        return cpd.fit(data, 2, solver=solver, mesh=mesh, **options)

    errors = [np.abs(by(k).latent("s") - centralised.latent("s")).max() for k in (2, 20, 40)]
    rate = (1 + 2 * np.cos(2 * np.pi / 8)) / 3
    assert errors[0] > 5 * errors[1] and errors[2] / errors[1] == pytest.approx(rate**20, rel=0.2)
    assert_same(by(None), centralised)
    # Only the two losses are summed over all. The rest goes to the two neighbouring devices.
    assert exchanged(programs[-1]) == {"all-reduce": 2, "collective-permute": 2 * 2 * (4 + 12)}


@pytest.mark.long
def test_consensus_on_a_graph_with_unlike_data_sets():
    """One has gaps, one sees fewer components, and one lacks the mode that the others share."""
    rng = np.random.default_rng(0)
    s, i, j, k, m, n = (rng.random((length, 2)) for length in (12, 10, 9, 8, 7, 11))
    arrays = {"sij": (s, i, j), "skm": (s, k, m), "sn": (s[:, :1], n[:, :1]), "jq": (j, n)}
    data = {
        modes: cpd.Data(rng.normal(dense(np.ones(f[0].shape[1]), f), 0.01), tuple(modes))
        for modes, f in arrays.items()
    }
    data["skm"].values[:3, 0] = np.nan
    graph = [("sij", "jq"), ("jq", "skm"), ("jq", "sn")]
    options = {
        "rank": {"sij": 2, "skm": 2, "sn": 1, "jq": 2},
        "constraints": {"s": cpd.NonNegative()},
        "starts": 2,
        "compression": None,
    }
    result = cpd.fit(data, solver=cpd.ALS(consensus=cpd.Consensus(graph)), **options)
    assert_same(result, cpd.fit(data, **options))


def test_what_cannot_run_on_a_network_is_refused():
    data, _, _ = many_sites(4)

    def fit(graph="ring", **options):
        cpd.fit(data, 2, solver=cpd.ALS(consensus=cpd.Consensus(graph)), **options)

    with pytest.raises(ValueError, match=r"not connected.*'site2', 'site3'"):
        fit([("site0", "site1"), ("site2", "site3")])
    with pytest.raises(ValueError, match="'site9'"):
        fit([("site0", "site9")])
    with pytest.raises(TypeError, match="pairs of names"):
        fit("star")
    with pytest.raises(ValueError, match="Noisy"):
        fit(couplings={"s": cpd.Noisy(0.1)})
    with pytest.raises(ValueError, match="hard constraints"):
        fit(constraints={"s": cpd.Smooth(1.0)})
    with pytest.raises(TypeError, match="Mesh"):
        cpd.fit(data, 2, mesh=jax.devices())
