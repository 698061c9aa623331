"""The pure layer: minimise the coupled loss with an optax loop of your own."""

import jax
import numpy as np
import optax

import jaxcpd as cpd

jax.config.update("jax_enable_x64", True)

rng = np.random.default_rng(0)
samples, emission, excitation, features = (rng.standard_normal((n, 3)) for n in (40, 60, 30, 80))
tensor = np.einsum("ir,jr,kr->ijk", samples, emission, excitation)
matrix = samples @ features.T
data = {
    "eem": cpd.Data(rng.normal(tensor, 0.2), ("sample", "emission", "excitation")),
    "lcms": cpd.Data(rng.normal(matrix, 0.1), ("sample", "feature")),
}

problem = cpd.Problem(data, rank=3).compress()
optimizer = optax.adam(optax.cosine_decay_schedule(0.05, 1500))


@jax.jit
def step(params, state):
    loss, gradient = jax.value_and_grad(problem.loss)(params)
    updates, state = optimizer.update(gradient, state)
    return optax.apply_updates(params, updates), state, loss


params = problem.init(jax.random.key(0))
state = optimizer.init(params)
for count in range(1501):
    params, state, loss = step(params, state)
    if count % 300 == 0:
        print(f"step {count:4d}  loss {loss:.2f}")

result = cpd.fit(problem, init=problem.models(params))
print(result)
print(f"match score {cpd.match_score(result['eem'], (None, [samples, emission, excitation])):.4f}")
