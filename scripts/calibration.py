"""Measure how often the studies are right, and how often 95% intervals cover the truth."""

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


def unit(matrix: np.ndarray) -> np.ndarray:
    return matrix / np.linalg.norm(matrix, axis=0)


def bootstrap_coverage(kind: str, samples: int = 30, studies: int = 100) -> dict[str, float]:
    """Two tensors of rank 3, at 20 and 12 dB: "plain", "nonnegative" with zeros, or "noisy"."""
    options = {
        "plain": {},
        "nonnegative": {"constraints": cpd.NonNegative()},
        "noisy": {"couplings": {"s": cpd.Noisy(0.1)}},
    }[kind]
    covered: dict[str, list] = {"scores": [], "loadings": [], "weights": []}
    for seed in range(studies):
        rng = np.random.default_rng(seed)

        def draw(length: int, rng: np.random.Generator = rng) -> np.ndarray:
            normal = rng.standard_normal((length, 3))
            return unit(np.maximum(normal + 1, 0) if kind == "nonnegative" else normal)

        shared, drift = draw(samples), 0.1 * (kind == "noisy") / samples**0.5
        truth = {n: [unit(rng.normal(shared, drift)), draw(14), draw(12)] for n in MODES}
        data = {
            name: cpd.Data(measured(rng, truth[name], snr), MODES[name])
            for name, snr in {"a": 20, "b": 12}.items()
        }
        found = cpd.bootstrap(data, 3, **options)
        lower, upper = found.intervals()
        for name, true in truth.items():
            cosines = [a.T @ b for a, b in zip(found.result[name].factors, true)]
            order = abs(np.prod(cosines, axis=0)).argmax(axis=1)
            for axis, key in enumerate(("scores", "loadings", "loadings")):
                own = true[axis][:, order] * np.sign(cosines[axis][range(3), order])
                hits = (lower[name].factors[axis] <= own) & (own <= upper[name].factors[axis])
                covered[key].extend(hits.ravel())
            covered["weights"].extend((lower[name].weights <= 1) & (upper[name].weights >= 1))
    return {key: round(float(np.mean(hits)), 3) for key, hits in covered.items()}


def pattern_is_found(seed: int, shapes: tuple = ((20, 15), (18, 12), (14, 16))) -> bool:
    """Three data sets at 15 dB, of 40 samples whose scores have cosine 0.5."""
    rng, data = np.random.default_rng(seed), {}
    pattern = {"a": [0, 1, 2], "b": [0, 1, 2, 3, 4], "c": [0, 1, 2, 3, 5]}
    mix = np.linalg.cholesky(0.5 + 0.5 * np.eye(6)).T
    scores = np.linalg.qr(rng.standard_normal((40, 6)))[0] @ mix
    for (name, own), shape in zip(pattern.items(), shapes):
        first, *rest = (rng.standard_normal((length, len(own))) for length in shape)
        values = measured(rng, [scores[:, own], first, *(rest or [np.ones((1, len(own)))])], 15)
        data[name] = cpd.Data(values.squeeze(), ["s", f"{name}1", f"{name}2"][: 1 + len(shape)])
    return cpd.find_shared(data, 6) == pattern


if __name__ == "__main__":
    for share in (0, 0.3):
        print(f"Coverage with {share:.0%} missing: {coverage(share)}", flush=True)
    for kind in ("plain", "nonnegative", "noisy"):
        print(f"Bootstrap coverage, {kind}: {bootstrap_coverage(kind)}", flush=True)
    for shapes in (((20, 15), (18, 12), (14, 16)), ((20, 15), (18, 12), (30,))):
        right = sum(pattern_is_found(seed, shapes) for seed in range(50))
        print(f"find_shared is right in {right} of 50 draws of {shapes}", flush=True)
    print(f"select_rank is right in {sum(map(rank_is_found, range(100)))} of 100 draws")
