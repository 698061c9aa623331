"""A four-way measurement with gaps: the fluorescence of reacting mixtures over time.

The set is Nikolajsen, Booksh, Hansen and Bro's (2003), as TensorLy ships it. It has 64 samples, 12
emission and 10 excitation wavelengths, and 60 times.
"""

import time
from pathlib import Path

import numpy as np
import tensorly.datasets

import jaxcpd as cpd

kinetic = tensorly.datasets.load_kinetic()
values = np.where(kinetic.missing_values_position, np.nan, kinetic.tensor)
data = cpd.Data(values, ("sample", "emission", "excitation", "time"))

began = time.perf_counter()
result = cpd.fit(data, rank=3, constraints=cpd.NonNegative())
print(result)
print(f"{np.isnan(values).sum():,} entries are missing; {time.perf_counter() - began:.2f} s.")

Path("output").mkdir(exist_ok=True)
result.plot().savefig("output/kinetic.png")
