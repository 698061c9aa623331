"""The pure layer: a Monte Carlo study in one compiled program, over noise draws and starts."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxcpd as cpd

jax.config.update("jax_enable_x64", True)
DRAWS, STARTS, SIGMA = 100, 6, {"a": 0.1, "b": 1.0}
MODES = {"a": ("s", "i", "j"), "b": ("s", "k", "l")}

rng = np.random.default_rng(0)
shared = rng.standard_normal((20, 3))
clean = {
    name: np.einsum("sr,ir,jr->sij", shared, *rng.standard_normal((2, 20, 3))) for name in MODES
}
problem = cpd.Problem({n: cpd.Data(clean[n], MODES[n], sigma=SIGMA[n]) for n in MODES}, rank=3)


def one_fit(noise_key, start_key):
    noise = dict(zip(MODES, jax.random.normal(noise_key, (2, 20, 20, 20))))
    small = problem.replace(values={n: clean[n] + SIGMA[n] * noise[n] for n in MODES}).compress()
    params, status = cpd.solve(small, small.init(start_key), cpd.ALS(max_steps=200))
    found = small.models(params)["a"].factors[0]
    cosines = jnp.abs(found.T @ shared / jnp.linalg.norm(shared, axis=0))
    return status.loss, jnp.sum(2 - 2 * cosines.max(axis=0))


study = jax.jit(jax.vmap(jax.vmap(one_fit, (None, 0)), (0, None)))
losses, errors = study(
    *(jax.random.split(jax.random.key(k), n) for k, n in enumerate([DRAWS, STARTS]))
)
best = errors[np.arange(DRAWS), losses.argmin(axis=1)]
print(f"squared error of the shared factor: {best.mean():.2e} +- {best.std() / DRAWS**0.5:.0e}")
