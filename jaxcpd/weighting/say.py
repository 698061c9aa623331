"""Each data set's share of the information on the factors that it shares.

It is also the share of those factors' degrees of freedom that come out of its residual.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from jaxcpd import defaults
from jaxcpd.linalg.solves import invert
from jaxcpd.multistart.executor import Executor
from jaxcpd.objective.objective import Models, Objective
from jaxcpd.objective.term import Term
from jaxcpd.shrinkage.rows import every_rows, information, standardised


class Say(NamedTuple):
    """By data set: its mean `share` of the shared rows, and by axis how many it has `taken`."""

    share: dict[str, float]
    taken: dict[str, dict[int, float]]

    @classmethod
    def of(cls, whole: Objective, models: Models, executor: Executor) -> "Say":
        """The trace of a row's inverse information times a data set's own is the latter's part."""
        every, taken = (
            list(every_rows(whole)),
            {term.name: dict[int, float]() for term in whole.terms},
        )
        if not (shared := [rows for rows in every if len(set(rows.names)) > 1]):
            return cls({}, taken)
        grams, totals = information(whole, standardised(every, models)), dict.fromkeys(taken, 0.0)
        parts = {slot: 0.0 for rows in shared for slot in rows.columns}
        for rows in shared:
            inverse = invert(rows.pooled(grams, executor))
            for slot, own in ((s, c) for s, c in rows.columns.items() if executor.holds(s[0])):
                gram = grams[slot][rows.seen] if grams[slot].ndim == 3 else grams[slot]
                traces = (inverse[:, np.array(own)[:, None], own] * gram.mT).real.sum((-2, -1))
                parts[slot] = traces.mean() * rows.seen.sum()
        parts = executor.total(parts)
        for rows in shared:
            for name, axis in rows.columns:
                taken[name][axis] = float(parts[name, axis]) / len(rows.columns[name, axis])
                totals[name] += sum(parts[slot] for slot in rows.columns)
        sums = {n: sum(parts[n, axis] for axis in taken[n]) for n in taken if totals[n]}
        return cls({name: float(part / totals[name]) for name, part in sums.items()}, taken)

    def freedom(self, whole: Objective, term: Term) -> float:
        """That of a data set's residual."""
        return term.form.residual_freedom(whole.rank(term), self.taken.get(term.name))

    def noise_levels(
        self, whole: Objective, models: Models, errors: Mapping[str, float], uneven: Collection[str]
    ) -> dict[str, float | None]:
        """What each data set's residual says of its noise, whatever its sigma and weight.

        It is `None` where entries differ in their noise.
        """
        found: dict[str, float | None] = {}
        for term in whole.terms:
            form, error = term.form, max(errors[term.name], 0)
            freedom = self.freedom(whole, term)
            if term.prior is not None:
                error += float(term.prior.variance(models[term.name], 1.0))
                freedom = form.entries
            told = form.is_quadratic and freedom >= defaults.LEAST_FREEDOM
            level = float(form.scale * (error / freedom) ** 0.5 if told else term.sigma)
            even = term.name not in uneven and (form.is_quadratic or form.resistant)
            found[term.name] = level if even else None
        return found
