"""Components that grow and cancel each other."""

import numpy as np

from jaxcpd.algebra.cp import CP, absorb
from jaxcpd.algebra.products import gram


def cancellation(model: CP) -> float:
    """The components' summed squared norms over the squared norm of their sum.

    It is 1 for orthogonal components, and grows without bound as a fit degenerates. A matrix's
    components can be rotated at will, so for a matrix it is taken as 1.
    """
    if len(model.factors) < 3:
        return 1.0
    overlaps = gram(absorb(model)).real
    return float(np.trace(overlaps) / max(overlaps.sum(), 1e-16 * np.trace(overlaps), 1e-300))
