"""An evolving mode with each other feature. `scripts/combinations` runs every pair of those too."""

import itertools
import os
import zlib
from typing import NamedTuple

import combinations as c
import numpy as np
import pytest
import scipy.special
import slices as s
from synthetic import dense, unit

import jaxcpd as cpd

FEATURES = {
    "coupling": "exact listed independent partial subspace noisy fused linear custom",
    "constraint": "free nonnegative unimodal simplex fixed l1 smooth ridge",
    "profiles": "any positive peaked gentle",
    "loss": "squared weighted huber poisson bernoulli expectile",
    "form": "dense uncompressed masked",
    "solver": "default als newton lbfgs adam",
}
FEATURES = {kind: names.split() for kind, names in FEATURES.items()}
GENTLE = 300.0
REFUSED = {
    *c.REFUSED,
    *itertools.product([*FEATURES["profiles"][1:], "poisson"], ["newton", "lbfgs", "adam"]),
}


class Case(NamedTuple):
    coupling: str = "exact"
    constraint: str = "free"
    profiles: str = "any"
    loss: str = "squared"
    form: str = "dense"
    solver: str = "default"

    def __str__(self):
        return "-".join(self)


SINGLE = [Case(**{kind: name}) for kind, names in FEATURES.items() for name in names[1:]]
QUICK = [
    Case("partial", "nonnegative", "positive", "squared", "dense"),
    Case("noisy", "free", "any", "huber", "masked"),
    Case("linear", "ridge", "any", "weighted", "dense", "newton"),
    pytest.param(Case("listed", "smooth", "gentle", form="uncompressed"), marks=pytest.mark.newest),
    pytest.param(Case("exact", "fixed", "any", "poisson", "masked"), marks=pytest.mark.long),
    pytest.param(
        Case("custom", "free", "any", "squared", "dense", "lbfgs"), marks=pytest.mark.newest
    ),
    pytest.param(Case("exact", "free", "peaked", "squared", "dense"), marks=pytest.mark.long),
]
CHOSEN = {"": QUICK, "single": SINGLE}.get(os.environ.get("EVERY_COMBINATION", "")) or [
    *SINGLE,
    *c.covering(Case, FEATURES, REFUSED),
]

UNMET = {
    "exact-free-any-bernoulli-dense-default": "The classes separate, and it misses the optimum.",
    **dict.fromkeys(
        [
            "exact-nonnegative-any-bernoulli-masked-adam",
            "subspace-ridge-peaked-bernoulli-dense-default",
            "linear-smooth-any-bernoulli-masked-newton",
            "listed-unimodal-gentle-bernoulli-uncompressed-als",
            "exact-simplex-gentle-poisson-dense-als",
            "linear-free-peaked-poisson-uncompressed-als",
        ],
        "It fails or takes over 150 s. The cause has not been found.",
    ),
}

pytestmark = pytest.mark.filterwarnings("ignore::jaxcpd.FitWarning")


def build(case):
    """Data set "a" of the other combinations, with an evolving mode.

    Its scores are all clear. A faint one has an optimum for either sign, so none would be the one.
    """
    study = c.build(c.Case(case.coupling, case.constraint), least=0.3)
    rng, runs = np.random.default_rng(zlib.crc32(str(case).encode())), s.runs(c.LENGTH, 36, 14)
    scores = study.truth["a"].factors[0]
    clean = s.padded([(b * a) @ runs.spectra.T for a, b in zip(scores, runs.profiles)])
    gain = (2 if case.loss == "bernoulli" else 30) / np.sqrt(np.nanmean(clean**2))
    values = c.measured(rng, gain * np.nan_to_num(clean), case.loss, case.form) + 0 * clean
    stack = np.nan_to_num(s.padded(runs.profiles)).reshape(-1, c.RANK) / c.LENGTH**0.5
    truth = cpd.CP(np.full(c.RANK, gain), [scores, stack, runs.spectra])
    return study._replace(values=study.values | {"a": values}, truth=study.truth | {"a": truth})


def fitted(case, study, rearranged=False, **more):
    """Rearranged, it has other orders of data sets and axes, other units, and single precision."""
    options = c.options_of(
        study._replace(case=study.case._replace(form=case.form, solver=case.solver)), rearranged
    )
    options["constraints"]["time"] = {
        "positive": cpd.NonNegative(),
        "peaked": [cpd.Unimodal(), cpd.NonNegative()],
        "gentle": cpd.Smooth(GENTLE),
    }.get(case.profiles, [])
    losses = {
        "huber": cpd.Huber(),
        "poisson": cpd.Poisson(),
        "bernoulli": cpd.Bernoulli(),
        "expectile": c.expectile,
    }
    units = c.units(study.case._replace(loss=case.loss))["a"] if rearranged else 1
    lengths = (
        ~np.isnan(study.values["a"]).all(axis=2) * np.arange(study.values["a"].shape[1])
    ).max(axis=1) + 1

    def listed(array):
        return [
            (own[:n] * units).T.astype("f") if rearranged else own[:n]
            for own, n in zip(array, lengths)
        ]

    data = c.data_of(study._replace(values=study.values | {"a": study.values["b"]}), rearranged)
    data["a"] = cpd.Data(
        listed(study.values["a"]),
        ("mz", "time", "s") if rearranged else ("s", "time", "mz"),
        sigma=listed(c.sigmas(study.values["a"].shape)) if case.loss == "weighted" else None,
        loss=losses.get(case.loss),
        evolving={"time": "s"},
    )
    return cpd.fit(data, **options | more)


def modelled(result):
    scores, profiles, spectra = (result.factor("a", mode) for mode in ("s", "time", "mz"))
    return s.padded([(b * a * result["a"].weights) @ spectra.T for a, b in zip(scores, profiles)])


def loss_of(case, study, result):
    """That of the other combinations, which see no entry of "a", plus its own."""
    values, model, sigma = study.values["a"], modelled(result), result.sigma["a"]
    x, m = (own[~np.isnan(values)] for own in (values, model))
    each = {
        "squared": lambda: (x - m) ** 2,
        "weighted": lambda: (sigma * (x - m) / c.sigmas(values.shape)[~np.isnan(values)]) ** 2,
        "huber": lambda: 2 * scipy.special.huber(1.345 * sigma, x - m),
        "poisson": lambda: c.deviance(x, m),
        "bernoulli": lambda: c.bernoulli(x, m),
        "expectile": lambda: np.where(x > m, 1.5, 0.5) * (x - m) ** 2,
    }[case.loss]()
    profiles = np.nan_to_num(result["a"].factors[1])
    each_slice = (own[~np.isnan(own[:, 0])] for own in result.factor("a", "time"))
    rough = (
        sum(np.sum(np.diff(own, 2, axis=0) ** 2) for own in each_slice)
        / (unit(profiles) ** 2).sum()
        * c.RANK
    )
    rest = study._replace(values=study.values | {"a": np.nan * dense(*result["a"])})
    return (
        each.sum() / sigma**2
        + GENTLE * rough * (case.profiles == "gentle")
        + c.loss_of(rest, result)
    )


@pytest.mark.parametrize("case", CHOSEN, ids=str)
def test_a_fit_is_the_optimum_however_the_data_is_arranged(case, request):
    if str(case) in UNMET:
        request.applymarker(pytest.mark.xfail(reason=UNMET[str(case)], strict=False))
    study = build(case)
    result = fitted(case, study)
    c.check_structure(study, result)
    split = case.profiles != "any" or case.loss == "poisson"
    s.check_cross_products(result, "a", 1e-4 if split else 1e-10)
    for own in result.factor("a", "time"):
        own = own[~np.isnan(own[:, 0])]
        assert case.profiles not in ("positive", "peaked") or own.min() >= 0
        rising = np.where(np.arange(len(own) - 1)[:, None] < own.argmax(axis=0), 1, -1)
        assert case.profiles != "peaked" or (np.diff(own, axis=0) * rising > -1e-14).all()
    assert result.loss == pytest.approx(loss_of(case, study, result), rel=1e-8)
    assert result.converged and not result.degenerate
    assert result.loss <= fitted(case, study, init=study.truth).loss * (1 + 1e-6)

    other, units = fitted(case, study, True), c.units(study.case._replace(loss=case.loss))["a"]
    assert other.sigma["a"] / units == pytest.approx(result.sigma["a"], rel=0.02)
    assert np.nanstd(modelled(other) / units - modelled(result)) < 0.01 * result.sigma["a"]
