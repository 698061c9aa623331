"""Sixteen data sets on a ring agree on their shared factor by talking only to their neighbours."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import jaxcpd as cpd

ROUNDS = [1, 5, 10, 20, 40, 70, 100, 150, 200, 250]

rng = np.random.default_rng(0)
shared, data = rng.standard_normal((30, 3)), {}
for k, sigma in enumerate(rng.uniform(0.3, 1.5, 16)):
    clean = np.einsum("ir,jr,kr->ijk", shared, *rng.standard_normal((2, 20, 3)))
    data[f"site{k}"] = cpd.Data(rng.normal(clean, sigma), ("shared", f"row{k}", f"column{k}"))
problem = cpd.Problem(data, rank=3).compress()


def factor(solver: cpd.ALS) -> np.ndarray:
    """Refinement would sum over all data sets, so it is left out."""
    unrefined = cpd.Joint(refine=False)
    return cpd.fit(problem, solver=solver, compression=unrefined, starts=1).latent("shared")


def distance(a: np.ndarray, b: np.ndarray) -> float:
    """Between unit-norm columns, whatever their order and sign."""
    return float(np.sqrt(2 * (1 - cpd.match_score((None, [a]), (None, [b])))))


figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
gaps = {}
for update, colour in (("exact", "C0"), ("average", "C1")):
    centralised = factor(cpd.ALS(update))
    found = [factor(cpd.ALS(update, consensus=cpd.Consensus("ring", k))) for k in ROUNDS]
    gaps[update] = [np.linalg.norm(own - centralised) / 3**0.5 for own in found]
    left.plot(ROUNDS, [distance(own, shared) for own in found], "o-", color=colour, label=update)
    left.axhline(distance(centralised, shared), color=colour, linestyle=":")
    right.semilogy(ROUNDS, gaps[update], "o-", color=colour, label=update)
    print(f"{update}: {gaps[update][-1]:.1e} from its centralised answer at {ROUNDS[-1]} rounds")
left.set(title="Error in the shared factor (dotted: centralised)", xlabel="rounds per update")
right.set(title="Distance from its own centralised answer", xlabel="rounds per update")
left.legend(title="update")
Path("output").mkdir(exist_ok=True)
figure.savefig("output/consensus.png", dpi=100)
