"""Gradients through a fit: learn the width of a blur by descent on held-out error."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxcpd as cpd

jax.config.update("jax_enable_x64", True)
WIDTH, TIMES = 2.0, np.arange(40.0)


def blur(width):
    kernel = jnp.exp(-0.5 * ((TIMES[:, None] - TIMES) / width) ** 2)
    return kernel / kernel.sum(axis=1, keepdims=True)


rng = np.random.default_rng(0)
curves, a, b, c = (rng.standard_normal((n, 2)) for n in (40, 8, 7, 12))
curves = np.asarray(blur(1.0) @ curves)
sharp = rng.normal(np.einsum("tr,ir,jr->tij", curves, a, b), 0.3)
blurred = rng.normal(blur(WIDTH) @ curves @ c.T, 0.05)
hidden = rng.random(blurred.shape) < 0.25
data = {
    "sharp": cpd.Data(sharp, ("time", "a", "b")),
    "blurred": cpd.Data(np.where(hidden, np.nan, blurred), ("time", "c")),
}
options = {"couplings": {"time": cpd.Linear({"blurred": blur(1.0)})}, "shrink": False}
problem = cpd.Problem(data, 2, **options)


def held_out_error(log_width, params):
    trial = problem.replace(couplings={"time": cpd.Linear({"blurred": blur(jnp.exp(log_width))})})
    params, _ = cpd.solve(trial, params, cpd.ALS())
    weights, (times, features) = trial.models(params)["blurred"]
    return jnp.mean((times * weights @ features.T - blurred)[hidden] ** 2), params


slope = jax.jit(jax.value_and_grad(held_out_error, has_aux=True))
optimizer = optax.adam(optax.cosine_decay_schedule(0.1, 60))
log_width, params = jnp.zeros(()), problem.params(cpd.fit(problem))
state = optimizer.init(log_width)
for count in range(61):
    (error, params), gradient = slope(log_width, params)
    update, state = optimizer.update(gradient, state)
    log_width += update
    if count % 15 == 0:
        print(f"step {count:2d}  width {np.exp(log_width):.3f}  held-out error {error:.5f}")
