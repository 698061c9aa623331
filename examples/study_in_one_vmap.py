"""Noise draws, strengths of a constraint and starts, all in one compiled program."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxcpd as cpd

jax.config.update("jax_enable_x64", True)
DRAWS, STARTS, STRENGTHS = 8, 4, jnp.array([1e0, 1e4, 1e7])

rng = np.random.default_rng(0)
peaks = np.exp(-0.5 * ((np.arange(50)[:, None] - [18, 30]) / 4) ** 2)
truth = cpd.CP(None, [2 * peaks, rng.standard_normal((8, 2)), rng.standard_normal((7, 2))])
clean = np.einsum("ir,jr,kr->ijk", *truth.factors)
problem = cpd.Problem(cpd.Data(clean, ("time", "a", "b"), sigma=1), 2)


def one_fit(noise_key, strength, start_key):
    trial = problem.replace(
        values={"data": clean + jax.random.normal(noise_key, clean.shape)},
        constraints={"time": cpd.Smooth(strength)},
    )
    params, status = cpd.solve(trial, trial.init(start_key), cpd.ALS(tol=1e-8, max_steps=200))
    return status.loss, cpd.match_score(trial.models(params)["data"], truth)


study = jax.vmap(jax.vmap(jax.vmap(one_fit, (None, None, 0)), (None, 0, None)), (0, None, None))
noise_keys, start_keys = (jax.random.split(jax.random.key(n), n) for n in (DRAWS, STARTS))
losses, matches = jax.jit(study)(noise_keys, STRENGTHS, start_keys)
best = jnp.take_along_axis(matches, losses.argmin(axis=2, keepdims=True), 2).mean(axis=(0, 2))
for strength, match in zip(STRENGTHS, best):
    print(f"strength {strength:9.0f}  match score {match:.3f}")
