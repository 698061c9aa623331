"""Components that fit only noise.

White noise has a great many best terms of rank one, all about as good, and none stands clear of the
rest. So each pass moves such a component a little further, for a hundred passes or so.
"""

from typing import NamedTuple

import numpy as np

from jaxcpd import defaults
from jaxcpd.forms.base import clear_rank, noise_edge
from jaxcpd.linalg.arrays import on_host
from jaxcpd.linalg.cp import absorb
from jaxcpd.multistart.batches import Start
from jaxcpd.multistart.executor import Executor
from jaxcpd.objective.objective import Objective


class Spare(NamedTuple):
    """The most such components in any data set, and the most loss that they all can shed."""

    most: int
    gain: float

    @classmethod
    def of(
        cls, objective: Objective, whole: Objective, start: Start, executor: Executor
    ) -> "Spare":
        """Noise is at the level of each term's sigma, or lower if the loss shows that."""
        models = on_host(objective.local(start.params))
        counts, gain = np.zeros(len(whole.terms)), 0.0
        level = min(start.loss / sum(term.weight * term.form.entries for term in whole.terms), 1)
        for k, term in enumerate(whole.terms):
            shape, rank, factors = term.form.extent, whole.rank(term), absorb(models[term.name])
            if (
                executor.holds(term.name)
                and term.form.is_quadratic
                and len(shape) > 2
                and max(shape) > rank
            ):
                edge = level * term.weight * noise_edge(shape)
                least = float(defaults.CLEAR_OF_NOISE * edge / term.precision)
                counts[k] = rank - clear_rank(factors, least)
                gain += edge * counts[k]
        counts, gain = executor.total((counts, gain))
        return cls(int(counts.max()), float(gain))

    @property
    def few(self) -> bool:
        """Whether a few directions of the gradient serve them, and so all that is still moving."""
        return 0 < self.most <= defaults.SPARE // 2
