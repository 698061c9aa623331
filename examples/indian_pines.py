"""Fuse a blurred hyperspectral image with a sharp one of six bands, and get both virtues.

The scene is AVIRIS Indian Pines (Baumgardner, Biehl and Landgrebe, 2015), as TensorLy ships it.
The two inputs are made from it, so the result can be scored against it.
"""

import time
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from tensorly.datasets import load_indian_pines

import jaxcpd as cpd

truth = np.asarray(load_indian_pines().tensor, float)[1:, 1:]

# A circular Gaussian blur of nine taps, then every fourth pixel; and the six Landsat bands.
taps = np.exp(-0.5 * np.arange(-4, 5) ** 2)
blur = sum(tap * np.roll(np.eye(144), k - 4, axis=1) for k, tap in enumerate(taps / taps.sum()))[
    1::4
]
wavelengths = np.linspace(400, 2500, 200)
edges = [(450, 520), (520, 600), (630, 690), (760, 900), (1550, 1770), (2080, 2350)]
bands = cpd.resampling(wavelengths, edges, "average")
blurred = np.einsum("ai,bj,ijk->abk", blur, blur, truth, optimize=True)
sharp = truth @ bands.T

modes = ("row", "column", "band")
began = time.perf_counter()
result = cpd.fit(
    {"blurred": cpd.Data(blurred, modes, sigma=1), "sharp": cpd.Data(sharp, modes, sigma=1)},
    rank=100,
    couplings={
        "row": cpd.Linear({"blurred": blur}),
        "column": cpd.Linear({"blurred": blur}),
        "band": cpd.Linear({"sharp": bands}),
    },
    tie_weights=True,
    constraints=cpd.Ridge(1e-7),  # Keeps so many components from growing and cancelling.
    solver=cpd.ALS(tol=1e-4),
    starts=1,
)
fused = result.fuse(modes)
snr = 10 * np.log10(np.sum(truth**2) / np.sum((fused - truth) ** 2))
print(result)
print(f"\nReconstruction SNR {snr:.2f} dB, in {time.perf_counter() - began:.0f} s")


def picture(image, channels):
    chosen = image[:, :, channels]
    low, high = np.percentile(
        truth[:, :, channels] if image is not sharp else chosen, [1, 99], axis=(0, 1)
    )
    return np.clip((chosen - low) / (high - low), 0, 1)


unseen = [np.abs(wavelengths - nm).argmin() for nm in (1850, 1200, 720)]
panels = {
    "Input: 36 x 36 pixels, 200 bands": picture(blurred, unseen),
    "Input: 144 x 144 pixels, 6 bands": picture(sharp, [2, 1, 0]),
    f"Fused: 144 x 144 x 200, {snr:.1f} dB": picture(fused, unseen),
    "Truth": picture(truth, unseen),
}
figure, axes = plt.subplots(1, 4, figsize=(12, 3.7), layout="constrained")
for axis, (title, image) in zip(axes, panels.items()):
    axis.imshow(image, interpolation="nearest")
    axis.set(title=title, xticks=[], yticks=[])
figure.supxlabel("All but the six-band image show three bands that it lacks.", fontsize=10)
Path("output").mkdir(exist_ok=True)
figure.savefig("output/indian_pines.png", dpi=90)
print("The images are drawn in output/indian_pines.png")
