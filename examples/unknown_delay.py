"""A custom coupling with a parameter of its own: learn the delay between two instruments."""

import jax.numpy as jnp
import numpy as np

import jaxcpd as cpd

LENGTH, DELAY = 80, 3.37
rng = np.random.default_rng(0)


def measure(delay, modes):
    time = np.arange(LENGTH)[:, None] - delay
    peaks = np.exp(-(((time - np.array([22, 38, 52])) / np.array([5, 7, 6])) ** 2))
    clean = np.einsum("tr,ir,jr->tij", peaks, *rng.standard_normal((2, 15, 3)))
    return cpd.Data(rng.normal(clean, 0.1), modes)


data = {"early": measure(0, ("time", "i", "j")), "late": measure(DELAY, ("time", "k", "l"))}


def delayed(factors, params):
    turn = jnp.exp(-2j * jnp.pi * jnp.fft.rfftfreq(LENGTH) * params["delay"])
    shifted = jnp.fft.irfft(jnp.fft.rfft(factors["early"], axis=0) * turn[:, None], LENGTH, axis=0)
    return jnp.sum((factors["late"] - shifted) ** 2) / 0.001**2


result = cpd.fit(data, rank=3, couplings={"time": cpd.Custom(delayed, params={"delay": 0.0})})
print(f"delay: {result.parameters['time']['delay']:.3f} samples (truly {DELAY})")
