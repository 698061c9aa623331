"""Components that are far larger than the data that they explain."""

import math

import numpy as np

from jaxcpd.linalg.arrays import Tree
from jaxcpd.linalg.cp import absorb
from jaxcpd.linalg.products import gram
from jaxcpd.objective.objective import Objective


def excess(objective: Objective, params: Tree) -> dict[str, float]:
    """By data set, the components' summed mean squares over the mean square of observed entries.

    It is at most about 1 for orthogonal components. It grows without bound when components cancel
    each other, or hide where the data is missing. Unless a constraint holds them, a matrix's
    components can be rotated at will, so there only their sum counts.
    """
    found = {}
    for name, model in objective.local(params).items():
        term, overlaps = objective.term(name), np.asarray(gram(absorb(model))).real
        form, constraints = term.form, (objective.mode(m).constraints.on(name) for m in term.modes)
        held = any(c.signed for own in constraints for c in own)
        unique = held or sum(len(factor) > 1 for factor in model.factors) > 2
        size = np.trace(overlaps) if unique else overlaps.sum()
        share = form.entries / math.prod(form.extent)
        # Under another loss the model need not be in the data's units, so it is its own yardstick.
        found[name] = float(
            size * share if form.is_quadratic else size / max(overlaps.sum(), 1e-300)
        )
    return found
