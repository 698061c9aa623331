"""Measure how often select_rank is right, and how often 95% intervals cover the truth."""

import numpy as np

import jaxcpd as cpd

MODES = {"a": ("s", "i", "j"), "b": ("s", "k", "l")}


def models(rng: np.random.Generator, length: int, rank: int) -> dict[str, np.ndarray]:
    shared = rng.standard_normal((length, rank))
    return {name: np.array([shared, *rng.standard_normal((2, length, rank))]) for name in MODES}


def measured(rng: np.random.Generator, factors: np.ndarray, snr: float) -> np.ndarray:
    clean = np.einsum("ir,jr,kr->ijk", *factors)
    return rng.normal(clean, np.sqrt(np.mean(clean**2)) * 10 ** (-snr / 20))


def rank_is_found(seed: int, ranks: range = range(1, 9)) -> bool:
    """Two 25^3 tensors at 10 dB, of a rank from 2 to 6."""
    rng, rank = np.random.default_rng(seed), 2 + seed % 5
    data = {n: cpd.Data(measured(rng, f, 10), MODES[n]) for n, f in models(rng, 25, rank).items()}
    return cpd.select_rank(data, ranks).best == rank


def coverage(missing: float, draws: int = 200) -> dict[str, float]:
    """Two 12^3 tensors of rank 2, at 20 and 8 dB, with sigmas estimated."""
    rng = np.random.default_rng(0)
    truth, gaps = models(rng, 12, 2), rng.random((12, 12, 12)) < missing
    covered: dict[str, list] = {"factors": [], "weights": []}
    for _ in range(draws):
        data = {
            name: cpd.Data(np.where(gaps, np.nan, measured(rng, truth[name], snr)), MODES[name])
            for name, snr in {"a": 20, "b": 8}.items()
        }
        result = cpd.fit(data, 2, starts=2)
        for name, errors in result.standard_errors(data).items():
            norms = np.linalg.norm(truth[name], axis=1)
            true, found = truth[name] / norms[:, None], np.array(result[name].factors)
            order = np.abs(found[0].T @ true[0]).argmax(axis=1)
            true = true[:, :, order] * np.sign(
                (true[:, :, order] * found).sum(axis=1, keepdims=True)
            )
            covered["factors"].append(np.abs(found - true) < 1.96 * np.array(errors.factors))
            misses = np.abs(result[name].weights - norms.prod(axis=0)[order])
            covered["weights"].append(misses < 1.96 * errors.weights)
    return {kind: float(np.mean(hits)) for kind, hits in covered.items()}


if __name__ == "__main__":
    for share in (0, 0.3):
        print(f"Coverage with {share:.0%} missing: {coverage(share)}", flush=True)
    print(f"select_rank is right in {sum(map(rank_is_found, range(100)))} of 100 draws")
