"""Linear couplings on real instruments: EEG with fMRI, and the fusion of two images."""

import time
import tracemalloc
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import scipy.optimize
from tensorly.datasets import load_indian_pines

import jaxcpd as cpd

RANK = {"eeg": [0, 1], "fmri": [0, 2]}


def brain(path: Path, copies: int = 1) -> tuple[dict[str, cpd.Data], np.ndarray]:
    """With `copies` of each source, which leaves the same optima."""
    eeg, fmri, lead = (np.load(path)[key].astype(float) for key in ("eeg", "fmri", "lead"))
    sigmas = 0.38 * np.mean(eeg**2) ** 0.5, 0.78 * (copies * np.mean(fmri**2)) ** 0.5
    data = {
        "eeg": cpd.Data(eeg, ("source", "frequency", "time"), sigma=sigmas[0]),
        "fmri": cpd.Data(np.tile(fmri, (copies, 1)), ("source", "scan"), sigma=sigmas[1]),
    }
    return data, np.tile(lead, copies)


def ours(path: Path, copies: int, nonnegative: bool) -> tuple[float, float, float]:
    """The first call's seconds and loss, and the peak of NumPy's allocations in another, in MB."""
    warnings.simplefilter("ignore", cpd.FitWarning)
    data, lead = brain(path, copies)
    options: dict[str, Any] = {"couplings": {"source": cpd.Linear({"eeg": lead})}}
    if nonnegative:
        options["constraints"] = dict.fromkeys(data["eeg"].modes, cpd.NonNegative())
    began = time.perf_counter()
    loss, seconds = cpd.fit(data, RANK, **options).loss, time.perf_counter() - began
    tracemalloc.start()
    cpd.fit(data, RANK, solver=cpd.ALS(max_steps=20), **options)
    return seconds, loss, tracemalloc.get_traced_memory()[1] / 1e6


def lbfgsb(path: Path, runs: int = 3, steps: int = 1500) -> tuple[float, float]:
    """L-BFGS-B, with gradients from Gram matrices: the best loss, and all the seconds."""
    data, lead = brain(path)
    eeg, fmri = (own.values / own.sigma for own in data.values())
    lead, flat = lead / np.linalg.norm(lead, 2), eeg.reshape(len(eeg), -1)
    shapes = [(len(fmri), 3), (eeg.shape[1], 2), (eeg.shape[2], 2), (fmri.shape[1], 2)]
    ends, energy = np.cumsum(np.prod(shapes, axis=1)), np.sum(eeg**2) + np.sum(fmri**2)

    def loss(x: np.ndarray) -> tuple[float, np.ndarray]:
        sources, f, t, scans = map(np.reshape, np.split(x, ends[:-1]), shapes)
        a, c, slopes = lead @ sources[:, :2], sources[:, ::2], np.zeros_like(sources)
        aa, ff, tt, partial = a.T @ a, f.T @ f, t.T @ t, (a.T @ flat).reshape(2, len(f), len(t))
        target, seen = flat @ (f[:, None] * t).reshape(-1, 2), fmri @ scans
        slopes[:, :2] += lead.T @ (a @ (ff * tt) - target)
        slopes[:, ::2] += c @ (scans.T @ scans) - seen
        rest = (
            f @ (aa * tt) - np.einsum("rft,tr->fr", partial, t),
            t @ (aa * ff) - np.einsum("rft,fr->tr", partial, f),
            scans @ (c.T @ c) - fmri.T @ c,
        )
        squares = np.sum(aa * ff * tt) + np.sum((c.T @ c) * (scans.T @ scans))
        value = energy + squares - 2 * (np.sum(a * target) + np.sum(c * seen))
        return value, 2 * np.concatenate([slope.ravel() for slope in (slopes, *rest)])

    bounds = scipy.optimize.Bounds(np.where(np.arange(ends[-1]) < ends[-2], 0, -np.inf))
    options, began = {"maxiter": steps, "ftol": 0}, time.perf_counter()
    starts = np.random.default_rng(0).random((runs, ends[-1]))
    found = (
        scipy.optimize.minimize(
            loss, x, method="L-BFGS-B", jac=True, bounds=bounds, options=options
        )
        for x in starts
    )
    return min(own.fun for own in found), time.perf_counter() - began


def blind_fusion(rank: int) -> tuple[float, float]:
    """A default fit's seconds and SNR in dB, on the images in `examples/indian_pines.py`."""
    warnings.simplefilter("ignore", cpd.FitWarning)
    truth, taps = np.asarray(load_indian_pines().tensor, float)[1:, 1:], np.arange(-4, 5)
    blur = sum(np.exp(-0.5 * k**2) * np.roll(np.eye(144), k, axis=1) for k in taps)[1::4]
    blur /= blur[0].sum()
    edges = [(450, 520), (520, 600), (630, 690), (760, 900), (1550, 1770), (2080, 2350)]
    bands, modes = cpd.resampling(np.linspace(400, 2500, 200), edges, "average"), ("y", "x", "band")
    data = {
        "blurred": cpd.Data(np.einsum("ai,bj,ijk->abk", blur, blur, truth, optimize=True), modes),
        "sharp": cpd.Data(truth @ bands.T, ("y", "x", "channel")),
    }
    began = time.perf_counter()
    result = cpd.fit(data, rank, couplings=dict.fromkeys("yx", cpd.Linear({"blurred": blur})))
    seconds, errors = time.perf_counter() - began, result.fuse(modes) - truth
    return seconds, 10 * np.log10(np.sum(truth**2) / np.sum(errors**2))
