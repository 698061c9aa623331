"""Joint compression under a linear coupling."""

import jax
import numpy as np
import pytest
import scipy.sparse
from synthetic import dense, normal, worst_match

import jaxcpd as cpd
from jaxcpd import defaults

COLUMNS = {"a": [0, 1], "b": [0, 2], "c": [0, 1, 2]}


@pytest.fixture(autouse=True)
def in_rounds(monkeypatch):
    monkeypatch.setattr(defaults, "UNCOMPRESSED_WORK", 0)


def matrices(kind, length, rng):
    blur = np.exp(-(((np.linspace(0, 1, 14)[:, None] - np.linspace(0, 1, length)) / 0.1) ** 2))
    halve = scipy.sparse.kron(scipy.sparse.eye(length // 2), [[1, 1]], "csr")
    return {
        "wide": lambda: {"a": blur},
        "tall": lambda: {"a": normal(rng, (2 * length, length))},
        "sparse": lambda: {"a": halve},
        "deficient": lambda: {"a": normal(rng, (90, 5)) @ normal(rng, (5, length))},
        "complex": lambda: {"a": normal(rng, (14, length), True)},
        "two": lambda: {"a": blur, "b": halve},
        "three": lambda: {"a": blur, "b": halve, "c": normal(rng, (200, length))},
    }[kind]()


def views(kind, length=160, noise=0.05):
    rng = np.random.default_rng(0)
    maps, latent = matrices(kind, length, rng), normal(rng, (length, 3), kind == "complex")
    data, truth = {}, {}
    for name in "abc" if kind == "three" else "ab":
        own = latent[:, COLUMNS[name]]
        others = (normal(rng, (n, own.shape[1])) for n in (15, 13))
        truth[name] = cpd.CP(
            np.ones(own.shape[1]), [maps[name] @ own if name in maps else own, *others]
        )
        clean = dense(*truth[name])
        values = clean + noise * clean.std() * normal(rng, clean.shape)
        data[name] = cpd.Data(values, ("s", name + "1", name + "2"), sigma=0.05 * clean.std())
    return data, {name: COLUMNS[name] for name in data}, maps, truth


def loss_of(models, data):
    return sum((abs(d.values - dense(*models[n])) ** 2).sum() / d.sigma**2 for n, d in data.items())


KINDS = ["wide", "tall", "sparse", "deficient", "complex", "two", "three"]


@pytest.mark.filterwarnings("ignore:The matrices of mode")
@pytest.mark.filterwarnings("ignore:Components .0.")  # Two matrices together are ill-conditioned.
@pytest.mark.parametrize("kind", KINDS)
def test_the_fit_is_the_optimum_of_the_full_data(kind, compilations):
    data, rank, maps, truth = views(kind)
    result = cpd.fit(data, rank, couplings={"s": cpd.Linear(maps)})
    assert result.converged and worst_match(result, truth) > 0.999 and not compilations
    assert result.loss == pytest.approx(loss_of(result, data), rel=1e-10)
    # With the rest held, the best latent factor is the solution of one linear system.
    blocks, targets = [], []
    for name, own in data.items():
        weights, (_, b, c) = result[name]
        matrix = maps[name] @ np.eye(160) if name in maps else np.eye(160)
        gains = weights / np.linalg.norm(matrix @ result.latent("s")[:, rank[name]], axis=0)
        basis, rest = np.linalg.qr(np.einsum("jr,kr->jkr", b, c * gains).reshape(-1, len(gains)))
        blocks.append(np.kron(matrix, rest @ np.eye(3)[rank[name]]) / own.sigma)
        targets.append((own.values.reshape(len(matrix), -1) @ basis.conj()).ravel() / own.sigma)
    if kind != "three":  # What only one H sees is as short as it can be.
        own = result.latent("s")[:, 1]
        np.testing.assert_allclose(
            np.linalg.pinv(maps["a"] @ np.eye(160)) @ (maps["a"] @ own), own, atol=1e-6
        )
    system, target = np.vstack(blocks), np.concatenate(targets)
    now, best = result.latent("s").ravel(), np.linalg.lstsq(system, target)[0]
    assert np.linalg.norm(system @ (now - best)) ** 2 < 1e-8 * result.loss


@pytest.mark.filterwarnings("ignore:The matrices of mode")
@pytest.mark.parametrize("kind", KINDS)
def test_exact_data_loses_nothing_before_refinement(kind):
    data, rank, maps, _ = views(kind, noise=0)
    options = {"couplings": {"s": cpd.Linear(maps)}, "compression": cpd.Joint(3, refine=False)}
    assert min(cpd.fit(data, rank, **options).explained.values()) > 1 - 1e-9


@pytest.mark.parametrize("sigma", [None, 0.1])
@pytest.mark.parametrize("kind", ["wide", "sparse"])
def test_the_pure_loss_is_the_true_one_and_its_size_is_not_the_latent_length(kind, sigma, x64):
    sizes = []
    for length in (400, 4000):
        data, rank, maps, _ = views(kind, length)
        whole = cpd.Problem(data, rank, couplings={"s": cpd.Linear(maps, sigma)})
        small = whole.compress()
        params = small.init(jax.random.key(0))
        sizes.append(jax.tree.map(np.shape, params))
        if sigma is None:
            loss = jax.jit(cpd.Problem.loss)(small, params)
            assert loss == pytest.approx(loss_of(small.models(params), data), rel=1e-10)
    assert sizes[0] == sizes[1]


@pytest.mark.long
@pytest.mark.filterwarnings("ignore:The matrices of mode")
def test_a_noisy_coupling_reaches_the_same_optimum():
    data, rank, maps, _ = views("sparse")
    options = {"couplings": {"s": cpd.Linear(maps, 0.1)}}
    result = cpd.fit(data, rank, starts=2, **options)
    again = cpd.fit(data, rank, init=result, compression=None, **options)
    assert result.converged and result.loss == pytest.approx(again.loss, rel=1e-8)


@pytest.mark.long
def test_other_matrices_get_their_own_bases_and_a_gradient(x64):
    data, rank, maps, _ = views("wide")
    wrong = cpd.Problem(data, rank, couplings={"s": cpd.Linear({"a": maps["a"][::-1]})}).compress()
    right = wrong.replace(couplings={"s": cpd.Linear(maps)})
    with pytest.warns(cpd.FitWarning, match="undetermined"):
        fresh = cpd.fit(data, rank, couplings={"s": cpd.Linear(maps)})
        assert cpd.fit(right).loss == pytest.approx(fresh.loss, rel=1e-9)
    params = right.init(jax.random.key(0))

    def loss(gain):
        problem = right.replace(couplings={"s": cpd.Linear({"a": gain * maps["a"]})})
        return problem.loss(params), problem.models(params)["a"]

    slope, model = jax.jit(jax.grad(loss, has_aux=True))(1.0)
    model = dense(*model)
    assert slope == pytest.approx(
        2 * np.sum(model * (model - data["a"].values)) / data["a"].sigma ** 2
    )
