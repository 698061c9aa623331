"""Held-out errors on incomplete studies: simulated ones, and serology."""

import argparse
import itertools
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import jaxcpd as cpd

SAMPLES, TENSOR, TABLE = 120, (15, 4), 40
SEEN = {"all shared": ([0, 1, 2], [0, 1, 2]), "two of five shared": ([0, 1, 2], [0, 1, 3, 4])}


class Errors(NamedTuple):
    """Root mean square errors over that of the mean: the fit's, and the least that can be had."""

    filled: float
    best_filled: float
    predicted: float
    best_predicted: float


def simulated(
    seed: int, seen: str, overlap: float, noise: float, missing: float, rank: int, **options: Any
) -> Errors:
    """A tensor and a table. The gaps are filled, and the table is predicted for new samples."""
    rng, width = np.random.default_rng(seed), int(np.prod(TENSOR))
    first, second = SEEN[seen]
    loadings = np.zeros((5, width + TABLE))
    a, b = (rng.standard_normal((len(first), n)) for n in TENSOR)
    loadings[first, :width] = (a[:, :, None] * b[:, None]).reshape(-1, width)
    loadings[second, width:] = rng.standard_normal((len(second), TABLE))
    truth, new_truth = (1 + rng.standard_normal((2, SAMPLES, 5))) @ loadings
    values, new = rng.normal(truth, noise), rng.normal(new_truth, noise)
    alone = int(SAMPLES * (1 - overlap) / 2)
    values[rng.random(values.shape) < missing] = np.nan
    values[:alone, width:] = values[SAMPLES - alone :, :width] = new[:, width:] = np.nan
    data = {
        "tensor": cpd.Data(values[:, :width].reshape(-1, *TENSOR), ("sample", "a", "b")),
        "table": cpd.Data(values[:, width:], ("sample", "c")),
    }
    result = cpd.fit(data, rank, **options)
    filled = np.hstack([result.reconstruct(name).reshape(SAMPLES, -1) for name in data])
    predicted = new.copy()
    predicted[:, width:] = result.predict({"tensor": new[:, :width].reshape(-1, *TENSOR)}, "table")

    def errors(guess: np.ndarray, given: np.ndarray, wanted: np.ndarray) -> list[float]:
        guesses = guess, posterior(given, loadings, noise), np.nanmean(values, axis=0)
        *found, of_mean = (np.linalg.norm((own - wanted)[np.isnan(given)]) for own in guesses)
        return [float(error / of_mean) for error in found]

    return Errors(*errors(filled, values, truth), *errors(predicted, new, new_truth))


def posterior(values: np.ndarray, loadings: np.ndarray, noise: float) -> np.ndarray:
    """The best guess for someone who knows the loadings, the noise, and that scores are N(1, 1)."""
    seen = ~np.isnan(values)
    grams = np.einsum("ij,rj,sj->irs", seen, loadings, loadings) + noise**2 * np.eye(len(loadings))
    targets = np.nan_to_num(values) @ loadings.T + noise**2
    return np.linalg.solve(grams, targets[..., None])[..., 0] @ loadings


def sweep() -> None:
    print("| components | rank | filled | over the best | predicted | over the best | plain |")
    print("|---" * 7 + "|")
    conditions = list(itertools.product((0.2, 0.6), (0.1, 1.0, 3.0), (0.0, 0.7)))
    for seen, ranks in zip(SEEN, ((2, 3, 6), (2, 3, 5, 8))):
        for rank in ranks:
            cases = [(seed, seen, *own, rank) for seed, own in enumerate(conditions)]
            found = np.array([simulated(*case) for case in cases])
            plain = np.nanmax([_plain(case) for case in cases])
            cells = (
                f"{own.max():.2f} | {np.median(own / best):.2f} ({np.max(own / best):.2f})"
                for own, best in (found.T[:2], found.T[2:])
            )
            print(f"| {seen} | {rank} | {' | '.join(cells)} | {plain:.3g} |", flush=True)


def _plain(case: tuple) -> float:
    try:
        return max(simulated(*case, shrink=False, solver=cpd.ALS(max_steps=200))[::2])
    except ValueError:  # Least squares cannot predict at all.
        return np.nan


def serology(path: Path, folds: int = 5) -> None:
    """R^2 of the glycans, from the Luminex data of subjects that are held out."""
    study = cpd.read(path).load()
    luminex, glycans = study["luminex"].values, study["glycans"].values
    measured = np.flatnonzero(~np.isnan(glycans).all(axis=1))
    squares: dict[str, float] = {}
    for held in np.array_split(np.random.default_rng(0).permutation(measured), folds):
        rest, known = study.drop_isel(subject=held), np.setdiff1d(measured, held)
        flat = np.nan_to_num(luminex.reshape(len(luminex), -1))
        guesses = {"The mean": glycans[known].mean(axis=0)}
        guesses["Ridge regression"] = ridge(flat[known], glycans[known], flat[held])
        for rank, shrink in itertools.product((2, 4, 6), ("auto", False)):
            result = cpd.fit(rest, rank, shrink=shrink)
            label = f"Rank {rank}" + ", `shrink=False`" * (not shrink)
            guesses[label] = result.predict({"luminex": luminex[held]}, "glycans")
        for label, guess in guesses.items():
            squares[label] = squares.get(label, 0) + np.sum((guess - glycans[held]) ** 2)
    print("| method | R^2 |\n|---|---|")
    for label, error in squares.items():
        print(f"| {label} | {1 - error / squares['The mean']:.3f} |")


def ridge(inputs: np.ndarray, outputs: np.ndarray, new: np.ndarray) -> np.ndarray:
    """With the strength that has the least leave-one-out error."""
    centre, mean = inputs.mean(axis=0), outputs.mean(axis=0)
    kernel, found = (inputs - centre) @ (inputs - centre).T, []
    for strength in np.trace(kernel) * np.geomspace(1e-4, 1e2, 25):
        inverse = np.linalg.inv(kernel + strength * np.eye(len(kernel)))
        weights = inverse @ (outputs - mean)
        left = strength * np.diag(inverse) - 1 / len(kernel)
        error = np.sum((strength * weights / left[:, None]) ** 2)
        found.append((error, mean + (new - centre) @ (inputs - centre).T @ weights))
    return min(found, key=lambda pair: pair[0])[1]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--serology", type=Path, help="its prepared.nc, in place of the sweep")
    warnings.simplefilter("ignore", cpd.FitWarning)
    file = parser.parse_args().serology
    serology(file) if file else sweep()
