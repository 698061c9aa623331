"""What a second data set does to a tensor's match; and each data set's say in a study of milk."""

import argparse
import itertools
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import scipy.special

import jaxcpd as cpd

KINDS = (
    "measurements",
    "percentages",
    "classes",
    "unscaled",
    "one component",
    "noise",
    "counts",
    "yes or no",
)
WIDTHS, NOISES = (1, 2, 4, 6, 12, 50, 400, 5000), (0.1, 0.5, 2)


def tensor(
    rng: np.random.Generator,
    noise: float,
    shape: tuple[int, ...] = (60, 10, 8),
    rank: int = 3,
    positive: bool = False,
) -> tuple[cpd.Data, list[np.ndarray]]:
    """The data, and its true factors."""
    factors = [rng.standard_normal((n, rank)) for n in shape]
    if positive:
        factors[0] = rng.gamma(1, 1, (shape[0], rank))
    else:
        factors[0] -= factors[0].mean(axis=0)
    values = rng.normal(np.einsum("ir,jr,kr->ijk", *factors), noise)
    return cpd.Data(values, ("s", "a", "b")), factors


def table(
    rng: np.random.Generator, kind: str, scores: np.ndarray, width: int, noise: float
) -> cpd.Data:
    """All but counts and "yes or no" are centred. Counts need positive scores."""
    rank = scores.shape[1]
    loadings = rng.standard_normal((rank, width))
    measured = rng.normal(scores @ loadings, noise)
    if kind == "counts":
        means = 50 * scores @ rng.gamma(1, 1, (rank, width))
        counts = rng.poisson(means * rng.gamma(noise**-2, noise**2, means.shape))
        return cpd.Data(counts, ("s", "c"), loss=cpd.Poisson())
    if kind == "yes or no":
        classes = rng.logistic(scores @ loadings, noise) > 0
        return cpd.Data(classes, ("s", "c"), loss=cpd.Bernoulli())
    values = {
        "measurements": lambda: measured,
        "percentages": lambda: (100 * scipy.special.softmax(measured, axis=1)).round(1),
        "classes": lambda: 1.0 * (measured.argmax(axis=1)[:, None] == np.arange(width)),
        "unscaled": lambda: measured * 10 ** rng.uniform(-2, 2, width),
        "one component": lambda: rng.normal(scores[:, :1] @ loadings[:1], noise),
        "noise": lambda: rng.standard_normal(measured.shape),
    }[kind]()
    return cpd.Data(values - values.mean(axis=0), ("s", "c"))


def matches(kind: str, width: int, noise: float, tensor_noise: float, **shape: Any) -> list[float]:
    """The tensor's match by itself, and beside a table."""
    rng = np.random.default_rng([KINDS.index(kind), width, int(10 * noise)])
    data, factors = tensor(rng, tensor_noise, positive=kind == "counts", **shape)
    both = {"t": data, "y": table(rng, kind, factors[0], width, noise)}
    results = (cpd.fit(sets, factors[0].shape[1]) for sets in ({"t": data}, both))
    return [cpd.match_score(result["t"], (None, factors)) for result in results]


def sweep() -> None:
    print("| table | cases | well measured: worst | noisy: median | worst |\n" + "|---" * 5 + "|")
    for kind in KINDS:
        widths = WIDTHS[kind in ("percentages", "classes") :]
        cases = list(itertools.product(widths, NOISES))
        clean, noisy = (
            np.diff([matches(kind, *case, noise) for case in cases]).ravel() for noise in (0.5, 3)
        )
        figures = (f"{x:+.3f}" for x in (clean.min(), np.median(noisy), noisy.min()))
        print("|", " | ".join([kind, str(len(cases)), *figures]), "|", flush=True)


def milk(path: Path) -> None:
    """A tenth of the entries are hidden. Errors on them are over those of each feature's mean."""
    import xarray as xr

    study, rng = xr.load_dataset(path), np.random.default_rng(0)
    hidden = {str(n): (rng.random(x.shape) < 0.1) & x.notnull().values for n, x in study.items()}
    print(f"| counts under | say of {', '.join(hidden)} | held-out error |\n" + "|---" * 3 + "|")
    for label, kind, deep, sigma in (
        ("`Poisson()`, `sigma=1`", cpd.Poisson, False, 1),
        ("`Poisson()`", cpd.Poisson, False, None),
        ("`Poisson(offset=depth)`", cpd.Poisson, True, None),
        ("`NegativeBinomial(offset=depth)`", cpd.NegativeBinomial, True, None),
    ):
        data = {name: cpd.Data(study[name].where(~where)) for name, where in hidden.items()}
        for name in ("faeces", "milk"):
            depths = np.nansum(data[name].values, axis=1, keepdims=True).clip(min=1)
            data[name].loss, data[name].sigma = kind(depths if deep else None), sigma
        result, errors = cpd.fit(data, 2), []
        for name, where in hidden.items():
            values = study[name].values[where]
            means = np.broadcast_to(np.nanmean(data[name].values, axis=0), where.shape)[where]
            fitted, usual = (
                _error(name, values, own) for own in (result.reconstruct(name)[where], means)
            )
            errors.append(f"{fitted / usual:.3f}")
        says = ", ".join(f"{share:.2%}" for share in result.say.values())
        print(f"| {label} | {says} | {', '.join(errors)} |", flush=True)


def _error(name: str, values: np.ndarray, means: np.ndarray) -> float:
    """Squared error for the metabolites, and for counts that of log(1 + count)."""
    return np.sum((values - means if name == "metab" else np.log1p(values) - np.log1p(means)) ** 2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--milk", type=Path, help="its counts.nc, in place of the sweep")
    warnings.simplefilter("ignore", cpd.FitWarning)
    file = parser.parse_args().milk
    milk(file) if file else sweep()
