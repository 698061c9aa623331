"""A tensor, and data sets of many kinds to couple to it."""

import numpy as np
from synthetic import dense

import jaxcpd as cpd

KINDS = (
    "measurements",
    "percentages",
    "classes",
    "unscaled",
    "derived",
    "one component",
    "noise",
    "counts",
    "yes or no",
)


def tensor(rng, noise, shape=(60, 10, 8), rank=3, positive=False):
    """The data, and its true factors."""
    factors = [rng.standard_normal((n, rank)) for n in shape]
    if positive:
        factors[0] = rng.gamma(1, 1, (shape[0], rank))
    else:
        factors[0] -= factors[0].mean(axis=0)
    values = rng.normal(dense(np.ones(rank), factors), noise)
    return cpd.Data(values, ("s", "a", "b")), factors


def table(rng, kind, scores, width, noise):
    """All but counts and "yes or no" are centred. Counts need positive scores."""
    rank = scores.shape[1]
    loadings = rng.standard_normal((rank, width))
    measured = rng.normal(scores @ loadings, noise)
    if kind == "counts":
        means = 50 * scores @ rng.gamma(1, 1, (rank, width))
        counts = rng.poisson(means * rng.gamma(noise**-2, noise**2, means.shape))
        return cpd.Data(counts, ("s", "c"), loss=cpd.Poisson())
    if kind == "yes or no":
        classes = rng.logistic(scores @ loadings, noise) > 0
        return cpd.Data(classes, ("s", "c"), loss=cpd.Bernoulli())
    values = {
        "measurements": lambda: measured,
        "percentages": lambda: (100 * np.exp(measured).T / np.exp(measured).sum(axis=1)).T.round(1),
        "classes": lambda: 1.0 * (measured.argmax(axis=1)[:, None] == np.arange(width)),
        "unscaled": lambda: measured * 10 ** rng.uniform(-2, 2, width),
        "derived": lambda: rng.normal(scores, noise) @ loadings,
        "one component": lambda: rng.normal(scores[:, :1] @ loadings[:1], noise),
        "noise": lambda: rng.standard_normal(measured.shape),
    }[kind]()
    return cpd.Data(values - values.mean(axis=0), ("s", "c"))


def matches(seed, kind, width, noise, tensor_noise, **shape):
    """The tensor's match by itself, and beside a table."""
    rng = np.random.default_rng(seed)
    data, factors = tensor(rng, tensor_noise, positive=kind == "counts", **shape)
    both = {"t": data, "y": table(rng, kind, factors[0], width, noise)}
    results = (cpd.fit(sets, factors[0].shape[1]) for sets in ({"t": data}, both))
    return [cpd.match_score(result["t"], (None, factors)) for result in results]
