"""Is this the best optimum? A study of 1,000 random starts, at a rank too low for the data."""

from pathlib import Path

import numpy as np

import jaxcpd as cpd

rng = np.random.default_rng(0)
shared, *private = rng.standard_normal((5, 20, 4))
data = {
    name: cpd.Data(rng.normal(np.einsum("sr,ir,jr->sij", shared, *factors), 0.3), modes)
    for name, modes, factors in [
        ("a", ("s", "i", "j"), private[:2]),
        ("b", ("s", "k", "l"), private[2:]),
    ]
}
result = cpd.fit(data, rank=3, starts=1000, init="random", solver=cpd.ALS(tol=1e-10, max_steps=300))

print(result.starts.verdict())
optima = result.starts.table.query("optimum >= 0").groupby("optimum")
print(optima.agg(starts=("loss", "size"), loss=("loss", "min"), match=("match", "mean")).head(6))

runner_up = result.starts[np.flatnonzero(result.starts.optimum == 1)[0]]
print("Weights at the second optimum:", runner_up["a"].weights.round(1))
Path("output").mkdir(exist_ok=True)
result.plot("starts").savefig("output/starts.png")
