"""Adam on minibatches of entries, kept non-negative."""

import jax
import numpy as np
import optax

import jaxcpd as cpd

STEPS, SIZE = 3000, 1000

rng = np.random.default_rng(0)
factors = [rng.gamma(0.5, 1, (n, 3)) for n in (80, 70, 60)]
values = rng.normal(np.einsum("ir,jr,kr->ijk", *factors), 0.1)
problem = cpd.Problem(values, 3, constraints=cpd.NonNegative())
optimizer = optax.adam(optax.cosine_decay_schedule(0.01, STEPS))


@jax.jit
def step(problem, params, state, key):
    gradient = jax.grad(problem.sample(key, SIZE).loss)(params)
    updates, state = optimizer.update(gradient, state)
    return problem.project(optax.apply_updates(params, updates)), state


on_device = jax.device_put(problem)  # Once, rather than at every step.
params = problem.init(jax.random.key(0))
state = optimizer.init(params)
for key in jax.random.split(jax.random.key(1), STEPS):
    params, state = step(on_device, params, state, key)

model = problem.models(params)["data"]
print(f"loss {problem.loss(params):.0f}, against the optimum's {cpd.fit(problem).loss:.0f}")
print(f"match score {cpd.match_score(model, (None, factors)):.4f}")
