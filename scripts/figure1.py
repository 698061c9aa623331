"""Reproduce Figure 1 of Cohen, Cabral Farias and Comon (2016), and draw docs/figure1.png.

Two 50^3 tensors of rank 3 and unit norm share their last factor. The first has noise of deviation
1e-4, and the second from 0 to 40 dB. Each fit is the best of six random starts.
"""

import argparse
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import linear_sum_assignment

import jaxcpd as cpd

LEVELS = [0, 10, 20, 30, 40]
PAPER = cpd.Joint(size=3, refine=False)
METHODS = {
    "uncompressed, independent": (cpd.Independent(), None, "exact", "s-"),
    "compressed, common subspace": (cpd.Subspace(), PAPER, "exact", "d-"),
    "uncompressed, coupled": (cpd.Exact(), None, "exact", "o-"),
    "compressed, coupled": (cpd.Exact(), PAPER, "exact", "x--"),
    "compressed, averaged": (cpd.Exact(), PAPER, "average", "+:"),
}


def draw(rng: np.random.Generator, level: float) -> tuple[dict[str, cpd.Data], dict[str, cpd.CP]]:
    shared, data, truth = rng.standard_normal((50, 3)), {}, {}
    shared_unit = shared / np.linalg.norm(shared, axis=0)
    for name, sigma in {"a": 1e-4, "b": 10 ** (-level / 20) / 50**1.5}.items():
        private = rng.standard_normal((2, 50, 3))
        clean = np.einsum("ir,jr,kr->ijk", *private, shared, optimize=True)
        values = rng.normal(clean / np.linalg.norm(clean), sigma)
        data[name] = cpd.Data(values, (f"{name}1", f"{name}2", "shared"), sigma=sigma)
        weights = np.linalg.norm(shared, axis=0) / np.linalg.norm(clean)
        truth[name] = cpd.CP(weights, [*private, shared_unit])
    return data, truth


def errors(data: dict[str, cpd.Data], truth: dict[str, cpd.CP]) -> list[float]:
    """For each method, the squared error summed over both data sets' unit-norm coupled factors.

    The Cramer-Rao bound on that error comes last.
    """
    totals, shared = [], truth["a"].factors[-1]
    for coupling, compression, update, _ in METHODS.values():
        result = cpd.fit(
            data,
            3,
            couplings={"shared": coupling},
            compression=compression,
            solver=cpd.ALS(update, tol=1e-10, max_steps=200),
            starts=6,
            init="random",
        )
        squares = [2 - 2 * np.abs(result.factor(name, "shared").T @ shared) for name in data]
        totals.append(sum(each[linear_sum_assignment(each)].sum() for each in squares))
    return [*totals, sum(np.sum(e.factors[-1] ** 2) for e in cpd.cramer_rao(data, truth).values())]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=100)
    parser.add_argument("--out", default=Path(__file__).parents[1] / "docs" / "figure1.png")
    options = parser.parse_args()
    warnings.simplefilter("ignore", cpd.FitWarning)
    print("| SNR | " + " | ".join(METHODS) + " | bound |\n" + "|---" * (2 + len(METHODS)) + "|")
    means = []
    for level in LEVELS:
        draws = (draw(np.random.default_rng([level, k]), level) for k in range(options.draws))
        means.append(np.mean([errors(*drawn) for drawn in draws], axis=0))
        print(f"| {level} dB | " + " | ".join(f"{x:.2e}" for x in means[-1]) + " |", flush=True)
    figure, axis = plt.subplots(figsize=(7, 4.5), layout="constrained")
    for (label, (*_, style)), curve in zip(METHODS.items(), np.transpose(means)):
        axis.semilogy(LEVELS, curve, style, label=label, markersize=8, fillstyle="none")
    axis.semilogy(LEVELS, np.transpose(means)[-1], "k", lw=0.8, label="Cramer-Rao bound")
    axis.set(xlabel="SNR of the second tensor (dB)", ylabel="Squared error of the coupled factors")
    axis.grid(alpha=0.3)
    axis.legend()
    figure.savefig(options.out, dpi=100)


if __name__ == "__main__":
    main()
