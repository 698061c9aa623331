"""Starts that have spent a component on outliers.

Huber's loss is unbounded, so an outlier that is large enough pays for a component of its own. The
optimum that users want is then a local one. It is told from the others by a bounded loss.
"""

import numpy as np

from jaxcpd import defaults
from jaxcpd.linalg.arrays import on_host
from jaxcpd.linalg.cp import absorb
from jaxcpd.multistart.plan import Outcome, Plan, resumed
from jaxcpd.solvers.driver import Code


def without_fitted_outliers(outcome: Outcome, plan: Plan) -> Outcome:
    """Starts that lead only through outliers get an infinite loss. The rest go on without them."""
    objective, starts, executor = outcome.objective, list(outcome.starts), plan.executor
    terms = [t for t in objective.terms if t.form.resistant and executor.holds(t.name)]
    if len(starts) == 1 or not executor.total(len(terms)):
        return outcome
    losses, beyond = np.array([start.loss for start in starts]), np.zeros(len(starts))
    for k in np.flatnonzero(np.isfinite(losses)):
        models = on_host(objective.local(starts[k].params))
        for term in terms:
            form = term.form.at_noise(term.sigma)
            beyond[k] += term.precision * form.outlying_error(absorb(models[term.name]))
    bounded = losses - executor.total(beyond)
    best = bounded.argmin()
    lost = (losses < losses[best]) & (bounded > bounded[best] * (1 + defaults.FITS_OUTLIERS))
    if not lost.any():
        return outcome
    for k in np.flatnonzero(lost):
        starts[k] = starts[k]._replace(loss=np.inf, code=Code.LOST)
    return resumed(outcome._replace(starts=starts), np.flatnonzero(~lost).tolist(), plan)
