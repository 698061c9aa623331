"""Measure recovery from sketches, and draw its rate against sketch size in docs/recovery.png."""

import resource
import time
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import scipy.sparse

import jaxcpd as cpd

SIZES, COUNTS, DRAWS = [6, 10, 15, 20, 25, 30, 40, 50], [1, 2, 3, 5, 7, 9], 10


def sparse_cp(
    length: int, rank: int, count: int, seed: int
) -> tuple[scipy.sparse.coo_array, cpd.CP]:
    """A cube whose factors have `count` Gaussian entries in each column."""
    rng, factors = np.random.default_rng(seed), np.zeros((3, length, rank))
    positions, values = [], []
    for k in range(rank):
        rows = [rng.choice(length, count, replace=False) for _ in factors]
        entries = rng.standard_normal((3, count))
        factors[np.arange(3)[:, None], rows, k] = entries
        positions.append(np.reshape(np.meshgrid(*rows, indexing="ij"), (3, -1)))
        values.append(np.einsum("i,j,k", *entries).ravel())
    tensor = scipy.sparse.coo_array((np.hstack(values), tuple(np.hstack(positions))), (length,) * 3)
    return tensor, cpd.CP(np.ones(rank), list(factors))


def recovered(length: int, rank: int, count: int, size: object, seed: int) -> bool:
    tensor, truth = sparse_cp(length, rank, count, seed)
    result = cpd.recover(cpd.sketch(tensor, size, seed), rank, count, starts=2)
    return cpd.match_score(result["data"], truth) > 1 - 1e-8


def main() -> None:
    warnings.simplefilter("ignore", cpd.FitWarning)
    began, (tensor, truth) = time.perf_counter(), sparse_cp(100_000, 10, 20, 0)
    result = cpd.recover(cpd.sketch(tensor, 300), 10, 20)
    print(
        f"100,000^3, rank 10, 20 non-zeros, sketch 300^3: 1 - match score "
        f"{1 - cpd.match_score(result['data'], truth):.1g}, {time.perf_counter() - began:.0f} s, "
        f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.2f} GB"
    )
    size, hits = {"mode0": 24, "mode1": 24, "mode2": 32}, 0
    for seed in range(20):
        tensor, truth = sparse_cp(200, 30, 2, seed)
        result = cpd.recover(cpd.sketch(tensor, size, seed), 30, 2)
        hits += cpd.match_score(result["data"], truth) > 1 - 1e-8
    print(f"200^3, rank 30, 2 non-zeros, sketch 24 x 24 x 32: {hits} of 20 recovered", flush=True)

    rates = [
        [np.mean([recovered(500, 3, count, size, k) for k in range(DRAWS)]) for size in SIZES]
        for count in COUNTS
    ]
    figure, axis = plt.subplots(figsize=(7, 4.5), layout="constrained")
    mesh = axis.pcolormesh(SIZES, COUNTS, rates, cmap="Blues", vmin=0, vmax=1, shading="nearest")
    theory = [cpd.identifiability((500,) * 3, 1, 3, count) for count in COUNTS]
    axis.plot([max(t.smallest) for t in theory], COUNTS, "r-", label="the least that theory allows")
    axis.plot([t.practical[0] for t in theory], COUNTS, "--", c="orange", label="chosen by sketch")
    axis.set(xlabel="Sketch size in each mode", ylabel="Non-zeros in a column", xlim=(2, 55))
    figure.legend(loc="outside upper center", ncols=2)
    figure.colorbar(mesh, label="Share of draws recovered exactly")
    figure.savefig(Path(__file__).parents[1] / "docs" / "recovery.png", dpi=100)


if __name__ == "__main__":
    main()
