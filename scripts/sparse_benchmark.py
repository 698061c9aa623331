"""A default fit of large sparse counts, beside single starts of GenTen."""

import logging
import os
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

import jaxcpd as cpd

SHAPE, RANK, DRAWS, SEEDS = (20_000, 5_000, 300), 8, 970_000, 8


def counts() -> scipy.sparse.coo_array:
    """Each draw picks a component, and then an index in each mode from its peaked profile."""
    rng = np.random.default_rng(0)
    sizes = rng.multinomial(DRAWS, np.full(RANK, 1 / RANK))
    places = [
        np.concatenate([rng.choice(n, size, p=rng.dirichlet(np.full(n, 0.02))) for size in sizes])
        for n in SHAPE
    ]
    tensor = scipy.sparse.coo_array((np.ones(DRAWS), tuple(places)), SHAPE)
    tensor.sum_duplicates()
    return tensor


def ours() -> list[tuple[float, float]]:
    """The seconds and the explained share of a first call and of three more."""
    tensor, found = counts(), []
    for _ in range(4):
        began, result = time.perf_counter(), cpd.fit(tensor, RANK)
        found.append((time.perf_counter() - began, result.explained["data"]))
    return found


def genten() -> list[tuple[float, float]]:
    """The same for each seed."""
    os.environ["OMP_PROC_BIND"] = "false"
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # GenTen prints from C++.
    logging.disable(logging.WARNING)
    import pygenten
    import pyttb

    listed, found = counts(), []
    tensor = pyttb.sptensor(np.column_stack(listed.coords), listed.data[:, None], SHAPE)
    tensor.subs = np.ascontiguousarray(tensor.subs)  # GenTen fails on any other order.
    for seed in range(SEEDS):
        began = time.perf_counter()
        model = pygenten.cp_als(tensor, rank=RANK, tol=1e-8, seed=seed + 1, printitn=0)[0]
        seconds, shed = time.perf_counter() - began, 2 * tensor.innerprod(model) - model.norm() ** 2
        found.append((seconds, float(shed / tensor.norm() ** 2)))
    return found


def compare(in_new_process: Callable[..., Any]) -> None:
    (first, *others), (seconds, shares) = in_new_process(ours), np.array(in_new_process(genten)).T
    warm, explained = np.median(others, axis=0)
    print(
        f"{counts().nnz:,} counts in {SHAPE}, rank {RANK}: first call {first[0]:.2g} s, warm "
        f"{warm:.2g} s, explaining {explained:.4f}. A start of GenTen takes {seconds.mean():.2g} s "
        f"(median {np.median(seconds):.2g} s), and explains {shares.min():.4f} to "
        f"{shares.max():.4f}; the fit costs {warm / seconds.mean():.1f} of them."
    )
