"""Constraints on a latent factor behind an ill-conditioned matrix."""

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
from synthetic import dense, normal, real_file, unit

import jaxcpd as cpd
from jaxcpd.couplings.low_rank import LowRank
from jaxcpd.couplings.maps import as_map

pytestmark = pytest.mark.filterwarnings("ignore::jaxcpd.FitWarning")


def behind_a_blur(sensors=15, rank=2, length=300):
    """Sharp sensors see a blur of the sources, and a noisy tensor sees them directly."""
    rng, places = np.random.default_rng(0), np.linspace(0, 1, length)
    lead = np.exp(-(((np.linspace(0, 1, sensors)[:, None] - places) / 0.15) ** 2))
    lead *= rng.lognormal(size=length)
    sources = np.maximum(1 - ((places[:, None] - np.linspace(0.2, 0.8, rank)) / 0.2) ** 2, 0)
    data, truth = {}, {}
    for name, shared, level in (("a", lead @ sources, 0.01), ("b", sources, 1)):
        truth[name] = cpd.CP(np.ones(rank), [shared, *(normal(rng, (n, rank)) for n in (9, 8))])
        clean = dense(*truth[name])
        sigma = level * clean.std()
        data[name] = cpd.Data(rng.normal(clean, sigma), ("s", name + "1", name + "2"), sigma=sigma)
    return data, lead, sources, truth


def misfit(models, data):
    return sum(((d.values - dense(*models[n])) ** 2).sum() / d.sigma**2 for n, d in data.items())


@pytest.mark.parametrize(("sensors", "rank"), [(15, 2), (15, 4), (100, 2)])
def test_non_negative_sources_are_those_of_an_active_set_solver(sensors, rank, compilations):
    data, lead, _, truth = behind_a_blur(sensors, rank)
    options = {"couplings": {"s": cpd.Linear({"a": lead})}, "constraints": {"s": cpd.NonNegative()}}
    result = cpd.fit(data, rank, starts=2, **options)
    assert result.converged and result.loss < misfit(truth, data) and not compilations
    latent, blocks, targets = result.latent("s"), [], []
    for name, matrix in {"a": lead, "b": np.eye(300)}.items():
        weights, (_, b, c) = result[name]
        gains = weights / np.linalg.norm(matrix @ latent, axis=0)
        basis, rest = np.linalg.qr(np.einsum("jr,kr->jkr", b, c * gains).reshape(-1, rank))
        blocks.append(np.kron(matrix, rest) / data[name].sigma)
        targets.append(
            (data[name].values.reshape(len(matrix), -1) @ basis).ravel() / data[name].sigma
        )
    system, target = np.vstack(blocks), np.concatenate(targets)
    least = scipy.optimize.nnls(system, target)[1] ** 2
    assert latent.min() == 0
    assert np.sum((system @ latent.ravel() - target) ** 2) - least < 1e-8 * result.loss


@pytest.mark.long
@pytest.mark.parametrize(("l1", "smooth"), [(20, 0), (0, 1e5), (20, 1e5)])
def test_costs_on_the_sources_end_below_the_loss_of_the_truth(l1, smooth):
    data, lead, sources, truth = behind_a_blur()

    def loss(models, latent):
        columns = unit(latent)
        costs = l1 * abs(columns).sum() + smooth * (np.diff(columns, axis=0) ** 2).sum()
        return misfit(models, data) + costs

    own = [cpd.Sparse(l1)] * bool(l1) + [cpd.Smooth(smooth, 1)] * bool(smooth)
    own += [cpd.NonNegative()] * bool(l1 and smooth)
    options = {"couplings": {"s": cpd.Linear({"a": lead})}, "constraints": {"s": own}}
    result = cpd.fit(data, 2, starts=1, **options)
    assert result.converged and result.loss == pytest.approx(loss(result, result.latent("s")))
    assert result.loss < loss(truth, sources)
    assert result.loss <= cpd.fit(data, 2, init=truth, **options).loss * (1 + 1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_a_non_negative_factor_that_only_wide_matrices_see(seed):
    rng = np.random.default_rng(seed)
    latent, maps, data, truth = rng.random((32, 2)) ** 3, {}, {}, {}
    for name in "abc":
        maps[name] = normal(rng, (12, 32))
        truth[name] = cpd.CP(np.ones(2), [maps[name] @ latent, *normal(rng, (2, 9, 2))])
        values = rng.normal(dense(*truth[name]), 0.1)
        data[name] = cpd.Data(values, ("s", name + "1", name + "2"), sigma=0.1)
    options = {"couplings": {"s": cpd.Linear(maps)}, "constraints": {"s": cpd.NonNegative()}}
    # Nothing but chance pairs these data sets' components, in one of four ways.
    for search in ({"starts": 32}, {"init": truth}):
        assert cpd.fit(data, 2, **search, **options).loss < misfit(truth, data)


@pytest.mark.parametrize("kind", ["blur", "flat", "sparse"])
def test_the_metric_bounds_the_curvature(kind):
    rng = np.random.default_rng(0)
    matrix = {
        "blur": lambda: behind_a_blur(100)[1],
        "flat": lambda: normal(rng, (90, 200), True),
        "sparse": lambda: scipy.sparse.random_array((500, 600), density=0.01, rng=rng),
    }[kind]()
    directions, rest = LowRank.of(as_map(matrix, "H"), 16)
    matrix = matrix @ np.eye(matrix.shape[1])
    slack = np.diag(rest[:, 0]) + directions.conj().T @ directions - matrix.conj().T @ matrix
    assert len(directions) <= 16
    assert np.linalg.eigvalsh(slack)[0] > -1e-12 * np.linalg.norm(matrix) ** 2


@pytest.mark.long
def test_real_eeg_and_fmri():
    """The bound is the best of three runs of SciPy's L-BFGS-B."""
    study, data = np.load(real_file("brain/study.npz")), {}
    for name, modes, share in (("eeg", "sft", 0.38), ("fmri", "sc", 0.78)):
        values = study[name].astype(float)
        data[name] = cpd.Data(values, tuple(modes), sigma=share * np.sqrt(np.mean(values**2)))
    result = cpd.fit(
        data,
        {"eeg": [0, 1], "fmri": [0, 2]},
        couplings={"s": cpd.Linear({"eeg": study["lead"]})},
        constraints=dict.fromkeys("sft", cpd.NonNegative()),
    )
    assert misfit(result, data) == pytest.approx(result.loss) and result.loss < 254_390
    assert result.degenerate, "the two maps of the fMRI grow alike and cancel"
