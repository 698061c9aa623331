"""A coupling that the library does not know: one instrument scans the shared axis backwards."""

import jax.numpy as jnp
import numpy as np

import jaxcpd as cpd

rng = np.random.default_rng(0)
time, others = rng.standard_normal((40, 3)), rng.standard_normal((4, 20, 3))
clean = np.einsum("tr,ir,jr->tij", time, *others[:2])
noisy = np.einsum("tr,ir,jr->tij", time[::-1], *others[2:])
data = {
    "clean": cpd.Data(rng.normal(clean, 0.05), ("time", "i", "j")),
    "noisy": cpd.Data(rng.normal(noisy, 2.0), ("time", "k", "l")),
}


def backwards(factors):
    """Entries of the unit-norm columns differ by about 0.001."""
    return jnp.sum((factors["noisy"] - factors["clean"][::-1]) ** 2) / 0.001**2


errors = {}
for label, coupling in {"separate": cpd.Independent(), "coupled": cpd.Custom(backwards)}.items():
    found = cpd.fit(data, rank=3, couplings={"time": coupling}).factor("noisy", "time")
    cosines = np.abs(found.T @ time[::-1] / np.linalg.norm(time, axis=0))
    errors[label] = np.sum(2 - 2 * cosines.max(axis=0))
    print(f"{label}: squared error of the noisy factor {errors[label]:.2e}")
