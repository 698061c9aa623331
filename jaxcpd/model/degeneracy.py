"""Components that are far larger than the data that they explain."""

import math

import numpy as np

from jaxcpd.algebra.arrays import Tree
from jaxcpd.algebra.cp import absorb
from jaxcpd.algebra.products import gram
from jaxcpd.data import sites
from jaxcpd.model.objective import Objective

DEGENERATE = 20
"""The excess that makes a model degenerate: two equal components at a cosine of -0.95 reach it."""


def excess(objective: Objective, params: Tree) -> dict[str, float]:
    """By data set, the components' summed mean squares over the mean square of observed entries.

    It is at most about 1 for orthogonal components. It grows without bound when components cancel
    each other, or hide where the data is missing. A matrix's components can be rotated at will, so
    there only their sum counts.
    """
    found = {}
    for name, model in objective.local(params).items():
        form, overlaps = objective.term(name).form, np.asarray(gram(absorb(model))).real
        size = np.trace(overlaps) if sum(len(f) > 1 for f in model.factors) > 2 else overlaps.sum()
        counts = form.observed(0)
        share = 1 if counts is None else counts.sum() / math.prod(form.shape)
        # Under another loss the model need not be in the data's units, so it is its own yardstick.
        found[name] = float(
            size * share if form.is_quadratic else size / max(overlaps.sum(), 1e-300)
        )
    summed = sites.total(found)
    return {name: summed[name] for name in found}
