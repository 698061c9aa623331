"""Real measurements: antibody profiles of COVID-19 patients, from two kinds of assay.

The data is from Zohar et al. (2020) and Tan et al. (2021), and comes with TensorLy. Antibody
classes and Fc receptor binding were measured for the same serum samples and antigens.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from tensorly.datasets import load_covid19_serology

import jaxcpd as cpd

file = load_covid19_serology()
severity, antigens, assays = (np.array(ticks) for ticks in file.ticks)
values = xr.DataArray(
    file.tensor, {"antigen": antigens, "assay": assays}, ("sample", "antigen", "assay")
)
binds = np.char.startswith(assays, "Fc")
data = {
    "antibodies": values[:, :, ~binds].rename(assay="isotype"),
    "receptors": values[:, :, binds].rename(assay="receptor"),
}

result = cpd.fit(data, rank=2)
print(result)

figure, axes = plt.subplots(1, 4, figsize=(13, 3.6), layout="constrained")
groups = ["Negative", "Mild", "Moderate", "Severe", "Deceased"]
scores = result.latent("sample")
panels = {
    "sample, mean by severity": (groups, [scores[severity == g].mean(axis=0) for g in groups])
}
for name, mode in [("antibodies", "antigen"), ("antibodies", "isotype"), ("receptors", "receptor")]:
    panels[mode] = result.labels[name, mode], result.factor(name, mode)
for axis, (title, (labels, factor)) in zip(axes, panels.items()):
    axis.plot(labels, factor, "o-")
    axis.axhline(0, color="0.8", zorder=0)
    axis.set_title(title)
    axis.tick_params("x", labelrotation=45)
axes[0].legend(["component 0", "component 1"])
Path("output").mkdir(exist_ok=True)
figure.savefig("output/serology_factors.png", dpi=100)
print("\nThe factors are drawn in output/serology_factors.png\n")
