"""Complex data: two rectangular sensor arrays, at unknown places, hear the same sources."""

import numpy as np

import jaxcpd as cpd

rng = np.random.default_rng(0)
signals = rng.standard_normal((200, 6)).view(complex)
# For each array, the azimuth and elevation of the three sources, in degrees.
truth = {"north": [(-40, 20), (10, 55), (25, 35)], "south": [(-15, 30), (35, 15), (60, 50)]}


def listen(name, rows, columns, noise):
    """Sensors stand half a wavelength apart, so each step turns the phase by pi x a cosine."""
    azimuth, elevation = np.radians(truth[name]).T
    cosines = np.cos(elevation) * np.cos(azimuth), np.cos(elevation) * np.sin(azimuth)
    steering = [
        np.exp(1j * np.pi * np.outer(range(n), c)) for n, c in zip((rows, columns), cosines)
    ]
    clean = np.einsum("tr,xr,yr->txy", signals, *steering)
    hiss = noise * rng.standard_normal((200, rows, 2 * columns)).view(complex)
    return cpd.Data(clean + hiss, ("time", f"{name} x", f"{name} y"))


result = cpd.fit({"north": listen("north", 6, 5, 0.3), "south": listen("south", 4, 4, 1.0)}, rank=3)

found = {}
for name in truth:
    x, y = (np.angle((f[1:] * f[:-1].conj()).sum(axis=0)) / np.pi for f in result[name].factors[1:])
    found[name] = np.degrees([np.arctan2(y, x), np.arccos(np.minimum(np.hypot(x, y), 1))]).T
# The coupling pairs each source's directions at the two arrays, as triangulation needs.
for source, component in enumerate(np.argsort(found["north"][:, 0])):
    for name in truth:
        print(
            f"source {source}, {name}:",
            found[name][component].round(1),
            "truly",
            truth[name][source],
        )
