"""Data with known factors, and plain NumPy formulas to check against."""

from pathlib import Path

import numpy as np
import pytest

import jaxcpd as cpd

REAL_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def real_file(name):
    """A file of real measurements, which are not part of the repository."""
    if not (REAL_DATA / name).exists():
        pytest.skip(f"{name} is not available")
    return REAL_DATA / name


def dense(weights, factors):
    letters = "abcdefgh"[: len(factors)]
    formula = f"r,{','.join(letter + 'r' for letter in letters)}->{letters}"
    return np.einsum(formula, weights, *factors, optimize=True)


def unit(matrix):
    return matrix / np.linalg.norm(matrix, axis=0)


def normal(rng, shape, complex_values=False):
    real = rng.standard_normal(shape)
    return real + 1j * rng.standard_normal(shape) if complex_values else real


def collinear(rng, length, rank, cosine):
    """Unit columns with one cosine between every pair."""
    basis = np.linalg.qr(rng.standard_normal((length, rank)))[0]
    return basis @ np.linalg.cholesky(cosine + (1 - cosine) * np.eye(rank)).T


def noisy(rng, factors, snr):
    """The tensor of some factors plus white noise at `snr` dB, and the noise's deviation."""
    clean = dense(np.ones(factors[0].shape[1]), factors)
    if snr is None:
        return clean, 0.0
    sigma = np.sqrt(np.mean(np.abs(clean) ** 2)) * 10 ** (-snr / 20)
    noise = normal(rng, clean.shape, np.iscomplexobj(clean))
    return clean + sigma * noise / np.sqrt(1 + np.iscomplexobj(clean)), sigma


def study(sets, lengths, rank, snr=20, seed=0, draw=normal):
    """Exactly coupled data sets from {name: one letter per mode}; their models; their sigmas."""
    rng = np.random.default_rng(seed)
    factors = {mode: draw(rng, (length, rank)) for mode, length in lengths.items()}
    data, truth, sigmas = {}, {}, {}
    for name, modes in sets.items():
        truth[name] = cpd.CP(np.ones(rank), [factors[mode] for mode in modes])
        level = snr[name] if isinstance(snr, dict) else snr
        values, sigmas[name] = noisy(rng, truth[name].factors, level)
        data[name] = cpd.Data(values, tuple(modes))
    return data, truth, sigmas


def pair(snr=20, seed=0, draw=normal):
    """Two tensors of rank 3 that share mode s. Most tests use this shape, to compile it once."""
    lengths = {"s": 20, "i": 16, "j": 15, "k": 14, "l": 17}
    return study({"a": "sij", "b": "skl"}, lengths, 3, snr, seed, draw)


def with_values(data, **values):
    return {
        name: cpd.Data(values.get(name, d.values), d.modes, sigma=d.sigma, weight=d.weight)
        for name, d in data.items()
    }


def worst_match(result, truth):
    return min(cpd.match_score(result[name], model) for name, model in truth.items())


def relative_error(result, data):
    return max(
        np.sqrt(
            np.nansum(np.abs(dense(*result[n]) - d.values) ** 2) / np.nansum(np.abs(d.values) ** 2)
        )
        for n, d in data.items()
    )


def loss_of(models, data, sigma):
    return sum(
        d.weight * np.nansum(np.abs(d.values - dense(*models[name])) ** 2) / sigma[name] ** 2
        for name, d in data.items()
    )


def weighted_sweep(models, data, sigma):
    """The loss of exactly coupled real models, before and after one sweep of weighted ALS."""
    factors, terms = {}, []
    for name, own in data.items():
        weights, columns = models[name]
        factors.update({mode: np.nan_to_num(f) for mode, f in zip(own.modes, columns)})
        precisions = ~np.isnan(own.values) / np.asarray(sigma[name]) ** 2
        terms.append((own.modes, np.array(weights), np.nan_to_num(own.values), precisions))

    def loss():
        return sum(
            (p * (x - dense(w, [factors[m] for m in ms])) ** 2).sum() for ms, w, x, p in terms
        )

    before = loss()
    for mode, factor in factors.items():
        grams = target = 0
        for modes, design, values, precisions in (term for term in terms if mode in term[0]):
            for other in (m for m in modes if m != mode):
                design = (design[..., None, :] * factors[other]).reshape(-1, factor.shape[1])
            x, p = (
                np.moveaxis(a, modes.index(mode), 0).reshape(len(factor), -1)
                for a in (values, precisions)
            )
            grams = grams + np.tensordot(p, design[:, :, None] * design[:, None], 1)
            target = target + (p * x) @ design
        factors[mode] = (np.linalg.pinv(grams) @ target[..., None])[..., 0]
    return before, loss()


def assert_same_factors(a, b, atol=1e-6):
    for name in a:
        for x, y in zip(a[name].factors, b[name].factors):
            np.testing.assert_allclose(x, y, atol=atol)


def many_sites(count, snr=10):
    """Tensors of rank 2, each noisier than the last, that share mode s."""
    rng = np.random.default_rng(0)
    shared, data, truth, sigmas = normal(rng, (15, 2)), {}, {}, {}
    for k, name in enumerate(f"site{k}" for k in range(count)):
        truth[name] = cpd.CP(np.ones(2), [shared, normal(rng, (12 + k, 2)), normal(rng, (13, 2))])
        values, sigmas[name] = noisy(rng, truth[name].factors, snr - k / 2)
        data[name] = cpd.Data(values, ("s", f"row{k}", f"column{k}"))
    return data, truth, sigmas


def prior_loss(result, name, seen):
    """One data set's part of the priors' term, by the formula of the manual."""
    (weights, factors), prior = result[name], result.priors[name]
    total, plain, blurred = 0, 1, 1
    for axis, factor in enumerate(factors):
        rows = ~np.isnan(factor).any(axis=1)
        lengths = np.sqrt(np.mean(abs(factor[rows]) ** 2, axis=0))
        scores, weights = factor[rows] / np.where(lengths > 0, lengths, 1), weights * lengths
        offsets = scores - prior["mean"][axis]
        total += np.einsum("ir,rs,is", offsets, prior["precision"][axis], offsets.conj())
        shares = np.moveaxis(seen, axis, 0).reshape(len(factor), -1).sum(axis=1)[rows] / seen.sum()
        moment = np.einsum("i,ir,is->rs", shares, scores, scores.conj())
        plain, blurred = plain * moment, blurred * (moment + prior["uncertainty"][axis])
    size = seen.sum() * prior["curvature"] * result.weight[name] / result.sigma[name] ** 2
    return (total + size * weights @ (blurred - plain) @ weights.conj()).real
