"""How often a default fit finds the best optimum, over varied problems and real data.

The best is the least loss from any seed, or from 40 starts. To compare two versions, `--save` the
losses of one and give that file to the other as `--against`.
"""

import argparse
import functools
import json
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorly.datasets

import jaxcpd as cpd

Fit = Callable[..., cpd.Result]
SYNTHETIC, SEEDS, NEAR = 60, 3, 1e-6


def peaks(rng: np.random.Generator, length: int, rank: int) -> np.ndarray:
    centres, widths = rng.uniform(0, 1, rank), rng.uniform(0.05, 0.3, rank)
    return np.exp(-(((np.linspace(0, 1, length)[:, None] - centres) / widths) ** 2))


def synthetic(number: int) -> Fit:
    """One or two tensors of peaks or random factors, whose rank may be one more or less."""
    rng = np.random.default_rng(number)
    rank, positive = int(rng.integers(2, 7)), number % 2 == 0
    draw = functools.partial(peaks, rng) if positive else lambda *n: rng.normal(0.5, 1, n)
    true = rank + int(rng.choice([-1, 0, 0, 1, 2]))
    scores, data = rng.gamma(2, size=(rng.integers(8, 50), true)), {}
    for name in "ab"[: 1 + (number % 3 == 0)]:
        clean = np.einsum("ir,jr,kr->ijk", scores, *(draw(n, true) for n in rng.integers(8, 60, 2)))
        values = rng.normal(clean, clean.std() * 10 ** rng.uniform(-2, -0.3))
        values[rng.random(values.shape) < 0.2 * (number % 5 == 0)] = np.nan
        data[name] = cpd.Data(values, ("s", name + "1", name + "2"), sigma=clean.std())
    constraints = cpd.NonNegative() if number % 4 == 0 else None
    return functools.partial(cpd.fit, data, rank, constraints=constraints, shrink=False)


def real(folder: Path) -> Iterator[tuple[str, Fit]]:
    arrays: dict[str, Any] = {
        "covid": tensorly.datasets.load_covid19_serology().tensor,
        "IL-2": tensorly.datasets.load_IL2data().tensor,
        "pines": tensorly.datasets.load_indian_pines().tensor[:40, :40, ::4],
    }
    if folder.exists():
        arrays["amino"] = cpd.read(folder / "nway/claus.mat", "X").values
        arrays["Dorrit"] = cpd.read(folder / "nway/dorrit.mat", "EEM").values
        arrays["EEG"] = np.load(folder / "brain/study.npz")["eeg"]
    for name, values in arrays.items():
        data = cpd.Data(np.asarray(values, float), sigma=1)
        for rank in (2, 3, 4, 5):
            for constraints in (None, cpd.NonNegative()):
                fit = functools.partial(cpd.fit, data, rank, constraints=constraints, shrink=False)
                yield f"{name}, rank {rank}{', non-negative' * bool(constraints)}", fit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--save", type=Path)
    parser.add_argument("--against", type=Path)
    options, found = parser.parse_args(), {}
    warnings.simplefilter("ignore", cpd.FitWarning)
    earlier = json.loads(options.against.read_text()) if options.against else {}
    for label, fit in [*real(options.data), *((f"{k}", synthetic(k)) for k in range(SYNTHETIC))]:
        began, results = time.perf_counter(), [fit(seed=seed) for seed in range(SEEDS)]
        found[label] = {
            "seconds": (time.perf_counter() - began) / SEEDS,
            "losses": [result.loss for result in results],
            "sound": all(result.converged and not result.degenerate for result in results),
        }
        many = earlier[label]["best"] if earlier else fit(seed=SEEDS, starts=40).loss
        found[label]["best"] = min(many, *found[label]["losses"])
    for name, version in (("This version", found), ("The other", earlier))[: 1 + bool(earlier)]:
        reached = {
            label: np.less_equal(own["losses"], found[label]["best"] * (1 + NEAR))
            for label, own in version.items()
        }
        sound = [reached[label] for label, own in (earlier or found).items() if own["sound"]]
        seconds = np.exp(np.mean([np.log(own["seconds"]) for own in version.values()]))
        print(
            f"{name}: {np.sum(list(reached.values()))} of {SEEDS * len(reached)} fits; "
            f"{np.sum(sound)} of {np.size(sound)} sound ones; {seconds:.3f} s as a geometric mean."
        )
    if options.save:
        options.save.write_text(json.dumps(found))


if __name__ == "__main__":
    main()
