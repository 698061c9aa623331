"""What non-negativity and a robust loss do for four known concentrations.

Usage: python examples/dorrit.py path/to/dorrit.mat

The file, from the N-way Toolbox (Riu and Bro, 2003), holds the fluorescence of mixtures of four
analytes. Scattered light makes a few entries far larger than any low-rank model can explain.
"""

import sys

import numpy as np
from scipy.optimize import linear_sum_assignment

import jaxcpd as cpd

eem = cpd.read(sys.argv[1], "EEM", ("sample", "emission", "excitation"))
concentrations = cpd.read(sys.argv[1], "Y", ("sample", "analyte")).sel(sample=eem["sample"])

fits = {
    "least squares": (None, None),
    "non-negative": (None, cpd.NonNegative()),
    "Huber": (cpd.Huber(), None),
    "Huber, non-negative": (cpd.Huber(), cpd.NonNegative()),
}
print(f"{'':20} explained  correlation with hydroquinone, tryptophan, phenylalanine, dopa")
correlations = {}
for label, (loss, constraints) in fits.items():
    data = cpd.Data(eem, loss=loss)
    result = cpd.fit(data, rank=4, constraints=constraints, starts=2)
    pairs = np.abs(np.corrcoef(concentrations.T, result.factor("data", "sample").T)[:4, 4:])
    correlations[label] = pairs[linear_sum_assignment(-pairs)]
    print(f"{label:20} {result.explained['data']:9.4f}  {correlations[label].round(3)}")
