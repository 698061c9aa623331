"""Localise simulated sources on a spherical mesh, from 32 sensors and a noisy direct view.

The sensors see a blur of two sources, as EEG does. The direct view, like fMRI, shows the first
source and a third one. So only the sensors and the constraints can say where the second is.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy.spatial import ConvexHull

import jaxcpd as cpd


def spiral(count):
    """Evenly spread points on the upper half of the unit sphere."""
    heights, angles = (np.arange(count) + 0.5) / count, np.pi * (3 - 5**0.5) * np.arange(count)
    radii = np.sqrt(1 - heights**2)
    return np.c_[radii * np.cos(angles), radii * np.sin(angles), heights]


rng, nodes = np.random.default_rng(0), spiral(800)
hull = ConvexHull(nodes)
triangles = hull.simplices[hull.equations[:, 3] < -0.9]
edges = np.r_[triangles[:, :2], triangles[:, 1:], triangles[:, ::2]]
lead = np.linalg.norm(1.25 * spiral(32)[:, None] - nodes, axis=2) ** -2

centres = nodes[[650, 420, 500]]
sources = np.maximum(1 - (np.linalg.norm(nodes[:, None] - centres, axis=2) / 0.3) ** 2, 0)
eeg = np.einsum("sr,fr,tr->sft", lead @ sources[:, :2], rng.random((15, 2)), rng.random((40, 2)))
fmri = sources[:, [0, 2]] @ rng.standard_normal((2, 40))
data = {
    "eeg": cpd.Data(rng.normal(eeg, 0.1 * eeg.std()), ("node", "frequency", "time")),
    "fmri": cpd.Data(rng.normal(fmri, 2 * fmri.std()), ("node", "scan")),
}
result = cpd.fit(
    data,
    rank={"eeg": [0, 1], "fmri": [0, 2]},
    couplings={"node": cpd.Linear({"eeg": lead})},
    constraints={
        "node": [cpd.NonNegative(), cpd.Sparse(20), cpd.Smooth(300, graph=edges)],
        "scan": cpd.Ridge(0.01),  # Keeps a matrix's two maps from growing alike and cancelling.
    },
    starts=2,
)
found = result.latent("node")
cosines = (found * sources).sum(axis=0) / np.linalg.norm(sources, axis=0)
print(result)
print("\nCosines with the true sources:", cosines.round(3))

figure, axes = plt.subplots(2, 3, figsize=(8, 5.6), layout="constrained")
for row, (label, maps) in zip(axes, {"True": sources, "Found": found}.items()):
    for axis, values, seen in zip(row, maps.T, ("both", "the sensors", "the direct view")):
        axis.tripcolor(*nodes.T[:2], triangles, values, shading="gouraud", cmap="Reds")
        axis.triplot(*nodes.T[:2], triangles, color="0.5", linewidth=0.15)
        axis.set(title=f"{label}: seen by {seen}", aspect=1)
        axis.axis("off")
Path("output").mkdir(exist_ok=True)
figure.savefig("output/sources_on_a_mesh.png", dpi=80)
print("The sources are drawn in output/sources_on_a_mesh.png")
