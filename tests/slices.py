"""Drifting peaks, and PARAFAC2's loss and structure in plain NumPy."""

from typing import NamedTuple

import numpy as np

import jaxcpd as cpd

MODES, EVOLVING = ("sample", "time", "mz"), {"time": "sample"}


class Runs(NamedTuple):
    slices: list
    amounts: np.ndarray
    profiles: list
    spectra: np.ndarray
    sigma: float


def runs(count=12, length=48, width=20, rank=3, noise=0.02, seed=0, apart=1.6):
    """Each run has its own length, and all of its peaks are shifted alike."""
    rng, spread = np.random.default_rng(seed), length / 24
    amounts, spectra = rng.uniform(0.3, 2, (count, rank)), rng.random((width, rank)) ** 3
    profiles = []
    for _ in range(count):
        times = np.arange(int(length * rng.uniform(0.9, 1.15)))[:, None]
        centres = length * rng.uniform(0.38, 0.52) + apart * spread * (
            np.arange(rank) - (rank - 1) / 2
        )
        profiles.append(np.exp(-0.5 * ((times - centres) / spread) ** 2))
    clean = [(b * a) @ spectra.T for a, b in zip(amounts, profiles)]
    sigma = noise * np.sqrt(np.mean(np.concatenate(clean) ** 2))
    return Runs([rng.normal(x, sigma) for x in clean], amounts, profiles, spectra, sigma)


def data(values, modes=MODES, **options):
    return cpd.Data(values, modes, evolving=EVOLVING, **options)


def table(amounts, width=8, noise=0.02, seed=1):
    rng = np.random.default_rng(seed)
    clean = amounts @ rng.random((width, amounts.shape[1])).T
    return rng.normal(clean, noise * np.sqrt(np.mean(clean**2)))


def padded(slices):
    whole = np.full((len(slices), max(map(len, slices)), *slices[0].shape[1:]), np.nan)
    for layer, own in zip(whole, slices):
        layer[: len(own)] = own
    return whole


def modelled(result, name="data"):
    """From the factors, rather than by `reconstruct`."""
    scores, profiles, spectra = (result.factor(name, mode) for mode in MODES)
    return [(b * a * result[name].weights) @ spectra.T for a, b in zip(scores, profiles)]


def squared_error(slices, models):
    return sum(np.nansum((x - m) ** 2) for x, m in zip(slices, models))


def cross_products(result, name="data"):
    profiles = map(np.nan_to_num, result.factor(name, "time"))
    return np.array([own.T @ own for own in profiles if own.any()])


def check_cross_products(result, name="data", atol=1e-10):
    found = cross_products(result, name)
    np.testing.assert_allclose(found, np.broadcast_to(found[0], found.shape), atol=atol)
    np.testing.assert_allclose(found.diagonal(0, 1, 2), 1, atol=atol)


def match(result, truth, name="data"):
    found = [np.nan_to_num(result.factor(name, mode)) for mode in ("sample", "mz")]
    ones = np.ones(truth.amounts.shape[1])
    return cpd.match_score(cpd.CP(ones, found), cpd.CP(ones, [truth.amounts, truth.spectra]))
