"""The full data's loss at a solution on cores."""

from typing import NamedTuple

from jaxcpd import defaults
from jaxcpd.linalg.arrays import Tree, on_host
from jaxcpd.linalg.cp import absorb
from jaxcpd.multistart.executor import Executor
from jaxcpd.objective.objective import Objective


class FullLoss(NamedTuple):
    """The loss, each data set's squared error over its squared norm, and the part not from data."""

    loss: float
    errors: dict[str, float]
    costs: float


def full_loss(
    objective: Objective, whole: Objective | None, params: Tree, executor: Executor
) -> FullLoss:
    """A core gives it exactly, unless factors stray from its bases or the error is so small that
    the share lost in compression is mostly rounding. Then it takes a pass over the `whole` data.
    """
    local, lifted = on_host(objective.local(params)), on_host(objective.lifted(params))
    costs = (mode.cost(params["modes"][mode.name]) for mode in objective.modes)
    cost, misfit = sum(costs) + objective.penalty(params), 0.0
    errors = dict.fromkeys(local, 0.0)
    for term in (term for term in objective.terms if executor.holds(term.name)):
        model, form = local[term.name], (whole or objective).term(term.name).form
        error, own = term.form.at_noise(term.sigma).errors([absorb(model)])[0]
        if (
            form is not term.form
            and (form.compressible or form.evolving)
            and (term.form.strays or error < defaults.BLURRED_ERROR)
        ):
            error = own = float(form.squared_error(absorb(lifted[term.name])))
        misfit, cost = misfit + float(term.precision * own), cost + float(term.shrinkage(model))
        errors[term.name] = error
    misfit, cost, errors = executor.total((misfit, cost, errors))
    return FullLoss(float(misfit + cost), {n: float(errors[n]) for n in local}, float(cost))
