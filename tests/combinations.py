"""Seeded problems for every pair of features, and their loss in plain NumPy.

To add a feature, add its name to `FEATURES`, and say in `build` and `loss_of` what it means.
"""

import itertools
import random
import zlib
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import optax
import scipy.sparse
import scipy.special
import scipy.stats
import xarray as xr
from synthetic import dense, prior_loss, unit

import jaxcpd as cpd

FEATURES = {
    "coupling": "exact listed independent partial subspace noisy fused linear custom",
    "constraint": "free nonnegative unimodal simplex orthogonal fixed partly proximal l1 smooth "
    "graph ridge",
    "loss": "squared weighted huber poisson negbin bernoulli expectile",
    "form": "dense uncompressed stored masked streamed completion sparse complex",
    "solver": "default als newton lbfgs adam",
    "shrink": "auto shrunk",
}
FEATURES = {kind: names.split() for kind, names in FEATURES.items()}

HARD = ["nonnegative", "unimodal", "simplex", "orthogonal", "fixed", "partly", "proximal", "l1"]

COUNTS = ["poisson", "negbin"]

REFUSED = {
    **{(c, s): "cannot keep to" for c in [*HARD, *COUNTS] for s in ("newton", "lbfgs")},
    **{(c, "adam"): "cannot keep to" for c in HARD if c not in ("nonnegative", "fixed", "partly")},
    **{("subspace", c): "is a product" for c in [*HARD, "smooth", "graph"]},
    **{(c, "complex"): "needs real data" for c in ("nonnegative", "unimodal", "simplex")},
    **{("fused", c): "Fused cannot keep to" for c in HARD[1:]},
    **{("fused", s): "cannot keep to" for s in ("newton", "lbfgs", "adam")},
    ("custom", "als"): "not a sum of squares",
    ("custom", "newton"): "not a sum of squares",
    ("partial", "orthogonal"): "private components",
    **{("orthogonal", loss): "cannot be combined" for loss in COUNTS},
    **{(loss, "complex"): "needs real data|must hold" for loss in [*COUNTS, "bernoulli"]},
    ("expectile", "complex"): "needs real data",
}
"""Pairs that no fit can serve, and words from the reason that users get."""

LENGTH, RANK = 24, 3
LARGE = {"completion": (106, 105), "sparse": (106, 105), "streamed": (121, 118)}
DRIFT, FUSED, TIE, L1, SMOOTH, RIDGE = 0.05, 200.0, 5e3, 5.0, 50.0, 1e-3
PATTERN = np.arange(LENGTH)[:, None] % 8 != np.arange(4)
FIRST_KNOWN, EDGES = np.arange(4) == 0, np.array([(k, k + 2) for k in range(LENGTH - 2)])
DEPTHS = 2.0 ** (np.arange(LENGTH) % 4)[:, None, None]
HALVE = cpd.resampling(np.arange(LENGTH), np.arange(0.5, LENGTH, 2), "average")
ADAM = optax.adam(optax.exponential_decay(0.01, 3000, 0.1))


class Case(NamedTuple):
    coupling: str = "exact"
    constraint: str = "free"
    loss: str = "squared"
    form: str = "dense"
    solver: str = "default"
    shrink: str = "auto"

    def __str__(self):
        return "-".join(self).removesuffix("-auto")


def alone(pair):
    """The case that has two features and otherwise the defaults."""
    return Case(**{k: name for name in pair for k, names in FEATURES.items() if name in names})


def covering(kind=Case, features=FEATURES, refused=REFUSED):
    """Few cases that between them have every pair that is not refused, chosen greedily."""
    every = {
        case: pairs
        for case in itertools.starmap(kind, itertools.product(*features.values()))
        if (pairs := set(itertools.combinations(case, 2))).isdisjoint(refused)
    }
    order = random.Random(0).sample(list(every), len(every))
    wanted, cases = set().union(*every.values()), []
    while wanted:
        cases.append(max(order, key=lambda case: len(every[case] & wanted)))
        wanted -= every[cases[-1]]
    return cases


class Study(NamedTuple):
    """`values` are dense, with NaN for gaps. `latent` is the true shared factor."""

    case: Case
    values: dict
    truth: dict
    latent: np.ndarray


MODES = {"a": ("s", "i", "j"), "b": ("s", "k", "l")}


def columns(case):
    return {"a": [0, 1, 2], "b": [0, 1, 3 if case.coupling in ("partial", "listed") else 2]}


def build(case, least=0):
    rng = np.random.default_rng(zlib.crc32(str(case).encode()))
    width = 1 + columns(case)["b"][-1]
    centres = rng.permutation(np.linspace(3, LENGTH - 4, width)) + rng.uniform(-1, 1, width)
    latent = least + np.exp(-(((np.arange(LENGTH)[:, None] - centres) / 4) ** 2))
    latent = {
        "orthogonal": np.linalg.qr(latent)[0],
        "simplex": latent / latent.sum(axis=0),
        "proximal": latent * PATTERN[:, :width],
    }.get(case.constraint, latent)
    values, truth = {}, {}
    for name, own in columns(case).items():
        shared = HALVE @ latent if (case.coupling, name) == ("linear", "b") else latent
        form = case.form if name == "a" or case.form == "complex" else "dense"
        loss = case.loss if name == "a" else "squared"
        lengths = LARGE.get(form, (31, 27) if loss == "bernoulli" else (13, 9 + (name == "b")))
        private = [rng.gamma(1.0, size=(n, RANK)) for n in lengths]
        if loss == "bernoulli":  # Log odds of either sign, and none so large that it is certain.
            private = [rng.uniform(-1, 1, (n, RANK)) for n in lengths]
        if form == "sparse":
            private = [f * (rng.permutation(len(f))[:, None] < 30) for f in private]
        if form == "complex":
            private = [f * np.exp(2j * np.pi * rng.random(f.shape)) for f in private]
        factors = [shared[:, own], *private]
        clean = dense(np.ones(RANK), factors)
        size = 2 if loss == "bernoulli" else 30
        gain = size / np.sqrt(np.mean(abs(clean[clean != 0]) ** 2))
        truth[name] = cpd.CP(np.full(RANK, gain), factors)
        values[name] = measured(rng, gain * clean, loss, form)
    return Study(case, values, truth, latent)


def measured(rng, clean, loss, form):
    """Values that single precision holds exactly, so that a change of dtype changes nothing."""
    noise = rng.standard_normal((*clean.shape, 2)) @ [1, 1j if form == "complex" else 0]
    values = clean + noise * (sigmas(clean.shape) if loss == "weighted" else 2)
    if loss == "huber":
        values += 40 * noise * (rng.random(clean.shape) < 0.02)
    if loss == "poisson":
        values = rng.poisson(abs(clean)).astype(clean.dtype)
    if loss == "negbin":
        values = rng.poisson(abs(clean) * DEPTHS * rng.gamma(25, 0.04, clean.shape)) + 0 * clean
    values *= clean != 0 if form == "sparse" else 1
    if loss == "bernoulli":
        values = (rng.logistic(clean.real) > 0) + 0 * clean
    missing = {"masked": 0.25, "streamed": 0.1, "completion": 0.95}.get(form, 0)
    values[rng.random(clean.shape) < missing] = np.nan
    if form == "streamed":
        values[:, abs(np.subtract.outer(*map(np.arange, clean.shape[1:]))) < 8] = np.nan
    return values.astype("F" if form == "complex" else "f").astype(values.dtype)


def sigmas(shape):
    return 2.0 ** np.random.default_rng(0).integers(0, 4, shape)


class Stored:
    """Only a shape, a dtype and slicing."""

    def __init__(self, values):
        self._values, self.shape, self.dtype = values, values.shape, values.dtype

    def __getitem__(self, index):
        return self._values[index]


def expectile(observed, modelled):
    return jnp.where(observed > modelled, 1.5, 0.5) * (observed - modelled) ** 2


def near(factors):
    return TIE * jnp.sum(jnp.abs(factors["a"] - factors["b"]) ** 2)


def patterned(matrix, pattern=PATTERN):
    return matrix * pattern[:, : matrix.shape[1]]


def data_of(study, rearranged=False):
    """The data sets; or the same in other orders of data sets, axes and labels, units and dtype."""
    case, data = study.case, {}
    depths = xr.DataArray(DEPTHS.ravel(), {"s": np.arange(LENGTH)})
    losses = {"huber": cpd.Huber(), "poisson": cpd.Poisson(), "expectile": expectile}
    losses |= {"negbin": cpd.NegativeBinomial(offset=depths), "bernoulli": cpd.Bernoulli()}
    for name in "ba" if rearranged else "ab":
        array = xr.DataArray(study.values[name], dims=MODES[name])
        array = array.assign_coords(s=np.arange(len(array)))
        form, sigma = case.form if name == "a" else "dense", array.copy(data=sigmas(array.shape))
        if rearranged:
            array = (array * units(case)[name]).astype("F" if array.dtype.kind == "c" else "f")
            sigma = sigma * units(case)[name]
            aligned = case.coupling not in ("independent", "linear")
            if name == "a" and aligned and form not in ("stored", "completion", "sparse"):
                array = array[np.random.default_rng(0).permutation(LENGTH)]
            array = array.transpose(*np.roll(MODES[name], 1 + (name == "b")))
        values = {"stored": Stored, "sparse": scipy.sparse.coo_array, "completion": observed}
        weighted = (case.loss, name) == ("weighted", "a")
        data[name] = cpd.Data(
            values[form](array.values) if form in values else array,
            array.dims,
            sigma=sigma.sel(s=array["s"]).transpose(*array.dims).values if weighted else None,
            loss=losses.get(case.loss) if name == "a" else None,
            absent="missing" if form == "completion" else "zero",
        )
    return data


def units(case):
    """Counts and classes have no units to change."""
    return {"a": 1.0 if case.loss in [*COUNTS, "bernoulli"] else 2.0**20, "b": 2.0**-30}


def observed(values):
    places = np.nonzero(~np.isnan(values))
    return scipy.sparse.coo_array((values[places], places), values.shape)


def options_of(study, rearranged=False):
    case, latent, pattern = study.case, study.latent, PATTERN
    if rearranged and case.coupling == "partial":  # Private columns follow the data sets' order.
        latent, pattern = latent[:, [0, 1, 3, 2]], pattern[:, [0, 1, 3, 2]]
    couplings = {
        "independent": cpd.Independent(),
        "partial": cpd.Partial(2),
        "subspace": cpd.Subspace(),
        "noisy": cpd.Noisy(DRIFT),
        "fused": cpd.Fused(FUSED),
        "linear": cpd.Linear({"b": HALVE}),
        "custom": cpd.Custom(near),
    }
    constraints = {
        "nonnegative": cpd.NonNegative(),
        "unimodal": cpd.Unimodal(),
        "simplex": cpd.Simplex(),
        "orthogonal": cpd.Orthogonal(),
        "fixed": cpd.Fixed(latent),
        "partly": cpd.Fixed(np.where(FIRST_KNOWN[: latent.shape[1]], latent, np.nan)),
        "graph": cpd.Smooth(SMOOTH, graph=EDGES),
        "proximal": cpd.Proximal(lambda matrix: patterned(matrix, pattern)),
        "l1": cpd.Sparse(L1),
        "smooth": cpd.Smooth(SMOOTH),
        "ridge": cpd.Ridge(RIDGE),
    }
    solvers = {
        "als": cpd.ALS(),
        "newton": cpd.GaussNewton(),
        "lbfgs": cpd.LBFGS(),
        "adam": cpd.Optax(ADAM),
    }
    return {
        "rank": columns(case) if case.coupling == "listed" else RANK,
        "couplings": {"s": couplings.get(case.coupling, cpd.Exact())},
        "constraints": {"s": constraints.get(case.constraint, [])},
        "shrink": True if case.shrink == "shrunk" else "auto",
        "solver": solvers.get(case.solver),
        "compression": None if case.form == "uncompressed" else cpd.Joint(),
    }


def constrained(study, result):
    """The factors that a constraint on the shared mode acts on."""
    apart = study.case.coupling in ("independent", "custom", "subspace")
    return [result.factor(name, "s") for name in "ab"] if apart else [result.latent("s")]


def loss_of(study, result):
    """The loss by the formulas of the manual."""
    case, total = study.case, 0.0
    for name, values in study.values.items():
        seen, sigma = ~np.isnan(values), result.sigma[name]
        x, m = values[seen], dense(*result[name])[seen]
        errors, limit = abs(x - m), 1.345 * sigma
        depths = np.broadcast_to(DEPTHS[: len(seen)], seen.shape)[seen]
        each = {
            "squared": lambda: errors**2,  # noqa: B023
            "weighted": lambda: (sigma * errors / sigmas(seen.shape)[seen]) ** 2,  # noqa: B023
            "huber": lambda: 2 * scipy.special.huber(limit, errors),  # noqa: B023
            "poisson": lambda: deviance(x, m),  # noqa: B023
            "negbin": lambda: sigma**2 * negative_binomial(x, m * depths, sigma),  # noqa: B023
            "bernoulli": lambda: bernoulli(x, m),  # noqa: B023
            "expectile": lambda: np.where(x > m, 1.5, 0.5) * errors**2,  # noqa: B023
        }[case.loss if name == "a" else "squared"]()
        total += each.sum() / sigma**2
        if case.constraint == "ridge":
            total += RIDGE * np.sum(abs(result[name].weights / sigma) ** 2)
        total += prior_loss(result, name, seen) if result.shrunk else 0
    a, b = (unit(result.factor(name, "s")) for name in "ab")
    if case.coupling == "noisy":
        common = unit(result.latent("s"))
        total += LENGTH * np.sum(abs(a - common) ** 2 + abs(b - common) ** 2) / DRIFT**2
    if case.coupling == "fused":
        total += FUSED * np.sum(abs(a - result.latent("s")) + abs(b - result.latent("s")))
    if case.coupling == "custom":
        total += TIE * np.sum(abs(a - b) ** 2)
    for factor in map(unit, constrained(study, result)):
        total += (
            SMOOTH * np.sum(abs(np.diff(factor[EDGES], axis=1)) ** 2) * (case.constraint == "graph")
        )
        total += L1 * abs(factor).sum() * (case.constraint == "l1")
        total += (
            SMOOTH * np.sum(abs(np.diff(factor, 2, axis=0)) ** 2) * (case.constraint == "smooth")
        )
    return total


def deviance(counts, means):
    """With the parabola below 1e-6, and the wall that stands in where no constraint can."""
    short = np.maximum(1 - means / 1e-6, 0)
    logs = scipy.special.xlogy(counts, counts / np.maximum(means, 1e-6)) + counts * short * (
        1 + short / 2
    )
    return 2 * (means - counts + logs) + 1e3 * np.minimum(means, 0) ** 2


def negative_binomial(counts, means, sigma):
    def likelihood(means):
        return scipy.stats.nbinom.logpmf(counts, sigma**-2, 1 / (1 + sigma**2 * means))

    floored = np.maximum(means, 1e-6)
    below = deviance(counts, means) - deviance(counts, floored)
    return 2 * (likelihood(counts) - likelihood(floored)) + below


def bernoulli(classes, odds):
    lost = -2 * scipy.special.log_expit((2 * classes - 1) * odds)
    return lost + np.maximum(abs(odds) - 30, 0) ** 2 / 100


def check_structure(study, result):
    """The coupling and the hard constraint hold."""
    case = study.case
    a, b = (result.factor(name, "s") for name in "ab")
    if case.coupling in ("exact", "listed", "partial"):
        shared = 3 if case.coupling == "exact" else 2
        np.testing.assert_allclose(a[:, :shared], b[:, :shared], atol=1e-12)
    if case.coupling == "linear":
        np.testing.assert_allclose(unit(HALVE @ a), unit(b), atol=1e-10)
    if case.coupling == "subspace":
        assert np.linalg.matrix_rank(np.hstack([a, b]), 1e-9) == RANK
    for factor in constrained(study, result):
        peaks = np.arange(LENGTH - 1)[:, None] < factor.real.argmax(axis=0)
        assert {
            "nonnegative": lambda f: f.min() >= 0,
            "unimodal": lambda f: (np.diff(f, axis=0) * np.where(peaks, 1, -1) > -1e-14).all(),  # noqa: B023
            "simplex": lambda f: f.min() >= 0 and np.allclose(f.sum(axis=0), 1),
            "orthogonal": lambda f: np.allclose(f.conj().T @ f, np.eye(f.shape[1])),
            "fixed": lambda f: np.array_equal(f, study.latent),
            "partly": lambda f: np.array_equal(f[:, 0], study.latent[:, 0]),
            "proximal": lambda f: np.array_equal(f, patterned(f)),
        }.get(case.constraint, lambda f: True)(factor)
