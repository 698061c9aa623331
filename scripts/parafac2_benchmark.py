"""PARAFAC2 against TensorLy and MatCoupLy, and its cost as the slices grow in number."""

import time
import tracemalloc
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import peers

import jaxcpd as cpd

Slices = list[np.ndarray]
NEAR = 1e-3
"""A peer has reached the optimum within this share, which leaves room for its compression."""


def chromatograms(count: int, length: int, width: int, rank: int, apart: float = 0) -> Slices:
    """Overlapping peaks at 20 dB, which drift together, and `apart` by a share of their width."""
    rng, spread, slices = np.random.default_rng(0), length / 30, []
    spectra = rng.random((width, rank)) ** 4
    for amounts in rng.uniform(0.3, 2, (count, rank)):
        times = np.arange(int(length * rng.uniform(0.85, 1.15)))[:, None] / spread
        centres = 13 + 1.6 * (np.arange(rank) - rank / 2) + rng.uniform(-2, 2)
        slices.append(
            amounts * np.exp(-((times - rng.normal(centres, apart)) ** 2) / 2) @ spectra.T
        )
    return _noisy(slices, rng)


def gaussian(count: int, length: int, width: int, rank: int) -> Slices:
    """Random orthonormal bases, a random cross product and Gaussian loadings, at 20 dB."""
    rng, slices = np.random.default_rng(0), []
    square, loadings = (
        np.eye(rank) + rng.standard_normal((rank, rank)),
        rng.standard_normal((width, rank)),
    )
    for scores in rng.uniform(0.2, 1.2, (count, rank)):
        basis = np.linalg.qr(rng.standard_normal((int(length * rng.uniform(0.85, 1.15)), rank)))[0]
        slices.append(basis @ square * scores @ loadings.T)
    return _noisy(slices, rng)


def bikes() -> Slices:
    """Hourly arrivals at the stations of three Norwegian cities' bike shares, from MatCoupLy."""
    from matcouply.data import get_bike_data

    return [get_bike_data()[city].to_numpy(float) for city in ("oslo", "bergen", "trondheim")]


def _noisy(slices: Slices, rng: np.random.Generator) -> Slices:
    sigma = 0.1 * np.mean([np.mean(own**2) for own in slices]) ** 0.5
    return [rng.normal(own, sigma) for own in slices]


def _fit(slices: Slices, rank: int, nonnegative: bool = False) -> cpd.Result:
    data = cpd.Data(slices, ("sample", "time", "mz"), evolving={"time": "sample"})
    return cpd.fit(data, rank, constraints=cpd.NonNegative() if nonnegative else None)


def _timed(work: Callable[[], Any]) -> tuple[float, Any]:
    began = time.perf_counter()
    answer = work()
    return time.perf_counter() - began, answer


def _error(slices: Slices, models: Slices) -> float:
    return sum(np.sum((own - model) ** 2) for own, model in zip(slices, models))


def ours(slices: Slices, rank: int, nonnegative: bool) -> tuple[float, float, float]:
    """The first call's seconds, the warm ones, and the squared error."""
    warnings.simplefilter("ignore", cpd.FitWarning)
    first, result = _timed(lambda: _fit(slices, rank, nonnegative))
    warm = [
        _timed(lambda: _fit(slices, rank, nonnegative))[0] for _ in range(7 if first < 2 else 1)
    ]
    return first, float(np.median(warm)), _error(slices, result.reconstruct("data"))


def peer(name: str, slices: Slices, rank: int, nonnegative: bool) -> tuple[float, list]:
    """The seconds to compress, and each seed's seconds and squared error.

    Slices are compressed to twice the rank, unless their own factors are constrained.
    """
    from matcouply.decomposition import parafac2_aoadmm
    from tensorly.decomposition import parafac2
    from tensorly.parafac2_tensor import parafac2_to_slices
    from tensorly.preprocessing import svd_compress_tensor_slices

    fit, rebuilt = {
        "TensorLy": (parafac2, parafac2_to_slices),
        "MatCoupLy": (parafac2_aoadmm, lambda model: model.to_matrices()),
    }[name]
    before, (cores, bases) = 0.0, (slices, [None] * len(slices))
    if not nonnegative:
        before, (cores, bases) = _timed(
            lambda: svd_compress_tensor_slices(slices, max_rank=2 * rank)
        )
    options, found = {"non_negative": True} if nonnegative else {}, list[tuple[float, float]]()
    while len(found) < 2 or (len(found) < 10 and sum(t for t, _ in found) < 3 * peers.PATIENCE):
        seconds, model = _timed(lambda: fit(cores, rank, random_state=len(found), **options))
        models = [
            own if basis is None else basis @ own for basis, own in zip(bases, rebuilt(model))
        ]
        found.append((seconds, _error(slices, models)))
    return before, found


def compare(in_new_process: Callable[..., Any]) -> None:
    cases = {
        "100 runs of 300 x 200, rank 5": (chromatograms(100, 300, 200, 5), 5, False),
        "The same size, Gaussian factors": (gaussian(100, 300, 200, 5), 5, False),
        "The same size, peaks that drift apart": (chromatograms(100, 300, 200, 5, 0.2), 5, False),
        "20 runs of 100 x 40, rank 3": (chromatograms(20, 100, 40, 3, 0.2), 3, False),
        "The same, non-negative": (chromatograms(20, 100, 40, 3, 0.2), 3, True),
        "Bike stations, rank 4": (bikes(), 4, False),
        "Bike stations, non-negative": (bikes(), 4, True),
    }
    print("| work | first call | warm | peers | ratio, warm | error over the peers' least |")
    print("|---" * 6 + "|")
    for label, case in cases.items():
        own, runs = [in_new_process(ours, *case)], {}
        for name in ["TensorLy", "MatCoupLy"][case[2] :]:
            runs[name] = in_new_process(peer, name, *case)
            own.append(in_new_process(ours, *case))
        first, warm, error = np.median(own, axis=0)
        least = min(error for _, found in runs.values() for _, error in found)
        times = {
            name: before + peers.time_to_optimum(found, min(error, least), NEAR)
            for name, (before, found) in runs.items()
        }
        words = ", ".join(
            f"{n} {t:.2g} s" if t < np.inf else f"{n} never" for n, t in times.items()
        )
        ratio = f"{min(times.values()) / warm:.1f}".replace("inf", "")
        print(
            f"| {label} | {first:.2g} s | {warm:.2g} s | {words} | {ratio} | {error / least:.6f} |",
            flush=True,
        )


def growth() -> None:
    print("| runs of 300 x 200 | warm | NumPy's extra memory |\n" + "|---" * 3 + "|")
    for count in (100, 300, 1000):
        warm = ours(slices := chromatograms(count, 300, 200, 5), 5, False)[1]
        tracemalloc.start()
        _fit(slices, 5)
        print(f"| {count:,} | {warm:.2g} s | {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB |")
        tracemalloc.stop()
