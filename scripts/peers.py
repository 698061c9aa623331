"""The libraries that the benchmark times jaxcpd against, each called as its own manual says.

A peer takes the arrays and modes of some data sets, a rank and a seed. It returns a function that
fits them and gives each one's factors, so that converting the data is not counted. Tolerances are
1e-8, but pyTensorlab keeps its own.
"""

import functools
import logging
import math
import os
import time
import warnings
from collections.abc import Callable

import numpy as np

Sets = list[tuple[np.ndarray, tuple[str, ...]]]
Run = Callable[[], list[list[np.ndarray]]]

TOL, STEPS = 1e-8, 10000
SEEDS, PATIENCE = 8, 20
"""A peer runs this many seeds, or after two of them until it has taken so many seconds."""


def _absorbed(weights: np.ndarray, factors: list[np.ndarray]) -> list[list[np.ndarray]]:
    return [[factors[0] * weights, *factors[1:]]]


def pytensorlab(sets: Sets, rank: int, seed: int) -> Run:
    from pytensorlab import cpd
    from pytensorlab.random import set_rng

    set_rng(np.random.default_rng(seed))
    return lambda: [list(cpd(sets[0][0], rank, print_steps=False)[0].factors)]


def genten(sets: Sets, rank: int, seed: int) -> Run:
    os.environ["OMP_PROC_BIND"] = "false"
    import pygenten
    import pyttb

    tensor = pyttb.tensor(sets[0][0])

    def run() -> list[list[np.ndarray]]:
        options = {"tol": TOL, "maxiters": STEPS, "seed": seed + 1, "printitn": 0}
        model = pygenten.cp_als(tensor, rank=rank, **options)[0]
        return _absorbed(model.weights, model.factor_matrices)

    return run


def pyttb(sets: Sets, rank: int, seed: int) -> Run:
    from pyttb import cp_als, tensor

    own = tensor(sets[0][0])
    np.random.seed(seed)

    def run() -> list[list[np.ndarray]]:
        model = cp_als(own, rank, stoptol=TOL, maxiters=STEPS, printitn=0)[0]
        return _absorbed(model.weights, model.factor_matrices)

    return run


def tensorly(sets: Sets, rank: int, seed: int) -> Run:
    from tensorly.decomposition import parafac

    options = {"tol": TOL, "n_iter_max": STEPS, "init": "random", "random_state": seed}
    return lambda: _absorbed(*parafac(sets[0][0], rank, linesearch=True, **options))


def tensorly_hals(sets: Sets, rank: int, seed: int) -> Run:
    from tensorly.decomposition import non_negative_parafac_hals

    options = {"tol": TOL, "n_iter_max": STEPS, "init": "random", "random_state": seed}
    return lambda: _absorbed(*non_negative_parafac_hals(sets[0][0], rank, **options))


def tensorly_cmtf(sets: Sets, rank: int, seed: int) -> Run:
    from tensorly.decomposition._cmtf_als import coupled_matrix_tensor_3d_factorization as cmtf

    def run() -> list[list[np.ndarray]]:
        models = cmtf(*(values for values, _ in sets), rank, tol=TOL, n_iter_max=STEPS)[:2]
        return [_absorbed(*model)[0] for model in models]

    return run


def tensortools(sets: Sets, rank: int, seed: int) -> Run:
    from tensortools import ncp_hals

    values, seen = np.nan_to_num(sets[0][0]), ~np.isnan(sets[0][0])
    options = {"tol": TOL, "max_iter": STEPS, "random_state": seed, "verbose": False}
    return lambda: [list(ncp_hals(values, rank, None if seen.all() else seen, **options).factors)]


def textbook(sets: Sets, rank: int, seed: int) -> Run:
    """Coupled ALS with gaps, where no library has it: each row has its own normal equations."""
    lengths = {mode: n for values, modes in sets for mode, n in zip(modes, values.shape)}
    unfolded = [
        (mode, [m for m in modes if m != mode], np.nan_to_num(rows), 1.0 * ~np.isnan(rows))
        for values, modes in sets
        for k, mode in enumerate(modes)
        for rows in [np.moveaxis(values, k, 0).reshape(values.shape[k], -1)]
    ]

    def run() -> list[list[np.ndarray]]:
        rng, loss = np.random.default_rng(seed), np.inf
        factors = {mode: rng.standard_normal((n, rank)) for mode, n in lengths.items()}
        for _ in range(1500):
            for mode, length in lengths.items():
                grams, target = 1e-12 * np.eye(rank), 0
                for _, others, rows, seen in (part for part in unfolded if part[0] == mode):
                    design = khatri_rao([factors[m] for m in others])
                    outer = (design[:, :, None] * design[:, None]).reshape(len(design), -1)
                    grams = grams + (seen @ outer).reshape(length, rank, rank)
                    target = target + rows @ design
                factors[mode] = np.linalg.solve(grams, target[..., None])[..., 0]
            models = [[factors[mode] for mode in modes] for _, modes in sets]
            before, loss = loss, squared_error(sets, models)
            if before - loss < TOL * loss:
                break
        return models

    return run


def khatri_rao(factors: list[np.ndarray]) -> np.ndarray:
    return functools.reduce(lambda a, b: (a[:, None] * b).reshape(-1, b.shape[1]), factors)


def squared_error(sets: Sets, models: list[list[np.ndarray]]) -> float:
    return sum(
        np.nansum((values.reshape(len(first), -1) - first @ khatri_rao(rest).T) ** 2)
        for (values, _), (first, *rest) in zip(sets, models)
    )


def runs(peer: Callable[[Sets, int, int], Run], sets: Sets, rank: int) -> list[tuple[float, float]]:
    """The seconds and the squared error of each seed, after a small fit that warms the peer."""
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # GenTen prints from C++.
    peer([(values[(slice(12),) * values.ndim].copy(), modes) for values, modes in sets], 2, 0)()
    found: list[tuple[float, float]] = []
    while len(found) < 2 or (len(found) < SEEDS and sum(t for t, _ in found) < PATIENCE):
        run, began = peer(sets, rank, len(found)), time.perf_counter()
        models = run()
        found.append((time.perf_counter() - began, squared_error(sets, models)))
    return found


def time_to_optimum(found: list[tuple[float, float]], best: float, near: float = 1e-5) -> float:
    """The total time, over the number of seeds that came `near` the best error."""
    reached = sum(error <= best * (1 + near) for _, error in found)
    return sum(seconds for seconds, _ in found) / reached if reached else math.inf
