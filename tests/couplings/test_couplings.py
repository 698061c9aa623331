"""Noisy, linear, partial and custom couplings."""

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from synthetic import (
    assert_same_factors,
    dense,
    loss_of,
    noisy,
    normal,
    pair,
    unit,
    with_values,
    worst_match,
)

import jaxcpd as cpd
from jaxcpd import defaults


def two_tensors(rng, first, second, snr=(20, 20), length=12):
    """Tensors with the given factors in mode s, and private factors of their own."""
    data, truth = {}, {}
    for name, factor, level, modes in zip("ab", (first, second), snr, ("sij", "skl")):
        factors = [factor, *(normal(rng, (length, factor.shape[1])) for _ in range(2))]
        truth[name] = cpd.CP(np.ones(factor.shape[1]), factors)
        data[name] = cpd.Data(noisy(rng, factors, level)[0], tuple(modes))
    return data, truth


def factor_error(found, true):
    return np.sum(2 - 2 * np.abs(unit(true).T @ found).max(axis=1))


def drifted(seed):
    rng = np.random.default_rng(seed)
    common = normal(rng, (50, 3))
    return two_tensors(rng, common, common + 0.071 * normal(rng, (50, 3)), (30, -5), 50)


@pytest.mark.long
def test_noisy_beats_exact_and_separate_fits_even_compressed():
    coupling = {"s": cpd.Noisy({"a": 0, "b": 0.071})}
    ways = {
        "exact": {},
        "separate": {"couplings": {"s": cpd.Independent()}},
        "noisy": {"couplings": coupling},
        "unrefined": {"couplings": coupling, "compression": cpd.Joint(refine=False)},
        "uncompressed": {"couplings": coupling, "compression": None},
    }
    errors = dict.fromkeys(ways, 0)
    for data, truth in map(drifted, range(6)):
        for way, options in ways.items():
            found = cpd.fit(data, 3, starts=2, **options).factor("b", "s")
            errors[way] += factor_error(found, truth["b"].factors[0])
    assert errors["noisy"] < 0.75 * min(errors["exact"], errors["separate"])
    assert errors["unrefined"] == pytest.approx(errors["uncompressed"], rel=0.05)
    assert errors["noisy"] == pytest.approx(errors["uncompressed"], rel=1e-3)
    result, louder = (
        cpd.fit(own, 3, couplings=coupling, starts=2)
        for own in (data, with_values(data, b=1000 * data["b"].values))
    )
    assert_same_factors(result, louder)


def test_the_noisy_loss_is_as_documented_and_solvers_agree():
    rng = np.random.default_rng(0)
    common = normal(rng, (12, 3))
    data, _ = two_tensors(rng, common, common + 0.1 * normal(rng, (12, 3)), (10, 5), 6)
    sigma = {"a": 0.03, "b": 0.1}
    result, other = (
        cpd.fit(data, 3, couplings={"s": cpd.Noisy(sigma)}, solver=solver, starts=2, seed=seed)
        for seed, solver in enumerate([cpd.ALS(), cpd.GaussNewton()])
    )
    penalty = sum(
        12 * np.sum((result.factor(n, "s") - result.latent("s")) ** 2) / sigma[n] ** 2 for n in data
    )
    assert result.loss == pytest.approx(loss_of(result, data, result.sigma) + penalty)
    mean = sum(result.factor(name, "s") / sigma[name] ** 2 for name in data)
    np.testing.assert_allclose(result.latent("s"), unit(mean), atol=1e-6)
    assert_same_factors(result, other, 1e-5)


@pytest.mark.parametrize("kind", ["wide", "deficient", "long and sparse"])
def test_linear(kind, monkeypatch):
    rng = np.random.default_rng(0)
    latent, matrix = normal(rng, (30, 3)), normal(rng, (12, 30))
    if kind == "deficient":
        matrix[6:] = matrix[:6]
    data, truth = two_tensors(rng, latent, matrix @ latent)
    if kind == "long and sparse":
        monkeypatch.setattr(defaults, "DENSE_SPECTRUM", 10)
        monkeypatch.setattr(defaults, "SMALL_SPARSE", 10)
    given = scipy.sparse.csr_array(matrix) if "sparse" in kind else matrix
    result = cpd.fit(data, 3, couplings={"s": cpd.Linear({"b": given})})
    assert result.converged and result.loss < loss_of(truth, data, result.sigma)
    np.testing.assert_allclose(
        result.factor("b", "s"), unit(matrix @ result.latent("s")), atol=1e-12
    )
    assert result.loss == pytest.approx(loss_of(result, data, result.sigma))


def two_views(seed=0):
    """One tensor, seen with its first mode halved and with its last mode mixed down to four."""
    rng = np.random.default_rng(seed)
    factors = [normal(rng, (n, 3)) for n in (16, 10, 14)]
    halve, mix = (
        cpd.resampling(np.arange(16), np.arange(0.5, 16, 2), "average"),
        rng.random((4, 14)),
    )
    seen = {"a": [halve @ factors[0], *factors[1:]], "b": [*factors[:2], mix @ factors[2]]}
    data = {name: cpd.Data(noisy(rng, own, 40)[0], ("x", "y", "z")) for name, own in seen.items()}
    return data, halve, mix, dense(np.ones(3), factors)


@pytest.mark.parametrize("sigma", [None, 0.01])
@pytest.mark.long
def test_tied_weights_fuse_the_latent_tensor(sigma):
    data, halve, mix, truth = two_views()
    couplings = {"x": cpd.Linear({"a": halve}, sigma), "z": cpd.Linear({"b": mix})}
    result = cpd.fit(data, 3, couplings=couplings, tie_weights=True, starts=2)
    fused = result.fuse(("x", "y", "z"))
    assert result.converged and np.linalg.norm(fused - truth) < 0.01 * np.linalg.norm(truth)
    gap = np.linalg.norm(fused @ mix.T - result.reconstruct("b")) / np.linalg.norm(fused @ mix.T)
    assert gap < (sigma or 1e-12)
    np.testing.assert_allclose(result.fuse(("z", "x", "y")), fused.transpose(2, 0, 1), atol=1e-12)


@pytest.mark.long
def test_linear_says_when_part_of_the_latent_factor_is_undetermined():
    rng = np.random.default_rng(0)
    latent, matrices = normal(rng, (20, 3)), {"a": np.eye(20)[:12], "b": np.eye(20)[5:17]}
    data, truth = two_tensors(rng, *(matrix @ latent for matrix in matrices.values()))
    with pytest.warns(cpd.FitWarning, match="leave 3 dimensions"):
        result = cpd.fit(data, 3, couplings={"s": cpd.Linear(matrices)})
    assert worst_match(result, truth) > 0.999
    with pytest.warns(cpd.FitWarning):
        again = cpd.fit(data, 3, couplings={"s": cpd.Linear(matrices)}, init=result, starts=8)
    assert again.starts.loss[0] == pytest.approx(result.loss, rel=1e-6)


def test_resampling():
    latent, own = np.array([3.0, 0, 1, 2, 5]), np.array([0.5, 4, 5, 2])
    values, order = latent**2, np.argsort(latent)
    np.testing.assert_allclose(
        cpd.resampling(latent, own) @ values, np.interp(own, latent[order], values[order])
    )
    np.testing.assert_allclose(
        cpd.resampling(range(4), [2.5, 0.5], "average"), [[0, 0, 0.5, 0.5], [0.5, 0.5, 0, 0]]
    )
    np.testing.assert_allclose(
        cpd.resampling(range(3), [(0, 1), (2, 9)], "average"), [[0.5, 0.5, 0], [0, 0, 1]]
    )
    days = np.array(["2020-01-01", "2020-01-03"], "datetime64[D]")
    np.testing.assert_allclose(
        cpd.resampling(days, days[:1] + np.timedelta64(1, "D")), [[0.5, 0.5]]
    )
    with pytest.raises(ValueError, match="beyond the latent axis"):
        cpd.resampling(latent, [6])


def partly_shared(seed, shared):
    rng = np.random.default_rng(seed)
    first = normal(rng, (30, 4))
    second = np.hstack([first[:, :shared], normal(rng, (30, 3 - shared))])
    return two_tensors(rng, first, second, (5, 5), 30)


@pytest.mark.parametrize("shared", range(4))
@pytest.mark.long
def test_count_shared(shared):
    counts = [
        cpd.count_shared(partly_shared(seed, shared)[0], "s", {"a": 4, "b": 3})
        for seed in range(100)
    ]
    assert counts.count(shared) >= 95


@pytest.mark.parametrize("shared", [0, 2])
@pytest.mark.long
def test_partial(shared):
    for seed in range(5):
        data, truth = partly_shared(seed, shared)
        result = cpd.fit(data, {"a": 4, "b": 3}, couplings={"s": cpd.Partial()})
        assert worst_match(result, truth) > 0.99 and f"Partial(shared={shared})" in str(result)
    assert result.components == {"a": [0, 1, 2, 3], "b": [*range(shared), *range(4, 7 - shared)]}
    saved = result.to_xarray()
    for name, own in result.components.items():
        np.testing.assert_allclose(saved["latent.s"][:, own], saved[f"factor.{name}.s"])
        np.testing.assert_allclose(result.latent("s")[:, own], result.factor(name, "s"))


@pytest.mark.parametrize(
    "coupling",
    [cpd.Exact(), cpd.Noisy(0.02), cpd.Linear({"b": np.eye(20)})],
    ids=["Exact", "Noisy", "Linear"],
)
@pytest.mark.long
def test_listed_components(coupling):
    lists = {"a": [3, 0, 1], "b": [1, 2, 3]}
    for seed in range(3):
        rng = np.random.default_rng(seed)
        latent = normal(rng, (20, 4))
        data, truth = two_tensors(rng, *(latent[:, own] for own in lists.values()))
        result = cpd.fit(data, lists, couplings={"s": coupling}, starts=2)
        assert worst_match(result, truth) > 0.999 and result.components == lists
        cosines = np.abs(unit(latent).T @ result.latent("s"))
        assert min(cosines[0, 0], cosines[2, 2]) > 0.999


def test_a_custom_coupling_learns_its_parameter():
    rng = np.random.default_rng(0)
    common = normal(rng, (20, 3))
    other = np.cos(0.4) * common[::-1] + np.sin(0.4) * common
    data, truth = two_tensors(rng, common, other, (30, 10))

    def penalty(factors, params):
        mixed = (
            jnp.cos(params["angle"]) * factors["a"][::-1] + jnp.sin(params["angle"]) * factors["a"]
        )
        return 1e6 * jnp.sum((factors["b"] - mixed / jnp.linalg.norm(mixed, axis=0)) ** 2)

    couplings = {"s": cpd.Custom(penalty, {"angle": 0})}
    result = cpd.fit(data, 3, couplings=couplings, starts=2)
    assert result.converged and result.parameters["s"]["angle"] == pytest.approx(0.4, abs=0.02)
    assert factor_error(result.factor("b", "s"), truth["b"].factors[0]) < 1e-3
    value = penalty({name: result.factor(name, "s") for name in data}, result.parameters["s"])
    assert result.loss == pytest.approx(
        loss_of(result, data, result.sigma) + float(value), rel=1e-6
    )
    assert_same_factors(result, cpd.fit(data, 3, couplings=couplings, starts=2, seed=1), 1e-5)


def test_a_penalty_sees_models_in_the_datas_units_and_the_present_globals():
    values = dense(
        np.array([5.0]), [unit(normal(np.random.default_rng(0), (n, 1))) for n in (4, 3, 2)]
    )
    pulls = []

    def penalty(models):
        return pulls[-1] * jnp.sum(models["data"].weights ** 2)

    for pull in (1, 4):
        pulls.append(pull)
        result = cpd.fit(
            cpd.Data(values, sigma=1), 1, penalties={"p": cpd.Penalty(penalty)}, starts=1
        )
        assert result["data"].weights[0] == pytest.approx(5 / (1 + pull))


class Mirrored(cpd.Coupling):
    """Data set b sees the axis backwards."""

    linear = True

    def params(self, layout, factors):
        return {"latent": factors["a"]}

    def factors(self, layout, params):
        return {"a": params["latent"], "b": params["latent"][::-1]}

    def update(self, layout, params, quadratics):
        a, b = quadratics["a"], quadratics["b"]
        return {"latent": (a.target + b.target[::-1]) @ jnp.linalg.inv(a.gram + b.gram)}


def test_a_subclass_works_with_als():
    data = {name: cpd.Data(d.values, d.modes, sigma=1) for name, d in pair()[0].items()}
    mirrored = cpd.fit(
        with_values(data, b=data["b"].values[::-1]),
        3,
        couplings={"s": Mirrored()},
        solver=cpd.ALS(),
    )
    assert mirrored.loss == pytest.approx(cpd.fit(data, 3).loss, rel=1e-9)


@pytest.mark.parametrize(
    "coupling",
    [
        Mirrored(),
        cpd.Partial(1),
        cpd.Subspace(),
        cpd.Noisy(0.3),
        cpd.Linear({"b": np.tri(12)}, 0.3),
    ],
    ids=lambda coupling: type(coupling).__name__,
)
def test_the_checker_passes_sound_couplings(coupling):
    cpd.check_coupling(coupling)


def test_the_checker_finds_faults():
    class WrongUpdate(Mirrored):
        def update(self, layout, params, quadratics):
            return {"latent": quadratics["a"].minimiser(params["latent"])}

    class WrongBasis(Mirrored):
        def basis(self, layout):
            return "common"

    with pytest.raises(AssertionError, match="update"):
        cpd.check_coupling(WrongUpdate())
    with pytest.raises(AssertionError, match="coordinates"):
        cpd.check_coupling(WrongBasis())


@pytest.mark.long
def test_a_kink_in_a_penalty_is_not_taken_for_an_optimum():
    rng = np.random.default_rng(0)
    common = normal(rng, (8, 2))
    data, _ = two_tensors(rng, common, common + 0.1 * normal(rng, (8, 2)), length=6)
    kinked = cpd.Custom(lambda f: 1e5 * jnp.abs(f["a"] - f["b"]).sum())
    with pytest.warns(cpd.FitWarning, match="not converged"):
        assert not cpd.fit(data, 2, couplings={"s": kinked}, starts=1).converged


@pytest.mark.long
def test_signs_are_left_alone_where_a_coupling_depends_on_them():
    class Squared(cpd.Coupling):
        def params(self, layout, factors):
            return {"latent": factors["a"]}

        def factors(self, layout, params):
            return {"a": params["latent"], "b": params["latent"] ** 2}

    rng = np.random.default_rng(0)
    latent = -np.abs(normal(rng, (8, 2)))
    data, truth = two_tensors(rng, latent, latent**2, length=6)
    result = cpd.fit(data, 2, couplings={"s": Squared()}, init=truth)
    np.testing.assert_allclose(result.factor("b", "s"), unit(result.latent("s") ** 2))
