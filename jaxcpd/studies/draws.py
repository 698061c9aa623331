"""Refits of a model to many draws of its samples, in batches."""

import numpy as np

from jaxcpd import defaults
from jaxcpd.forms.resampled import for_draws
from jaxcpd.forms.sides import Sides
from jaxcpd.linalg.arrays import Array, Scalar, Tree, on_host
from jaxcpd.linalg.cp import absorb, normalise
from jaxcpd.linalg.node import changed, static
from jaxcpd.linalg.products import gram
from jaxcpd.multistart.batches import Start
from jaxcpd.multistart.executor import Executor
from jaxcpd.multistart.placement import OnNumPy, Placement, even_width
from jaxcpd.multistart.plan import Plan, choose, multistart
from jaxcpd.multistart.starts import Given
from jaxcpd.objective.objective import Models, Objective
from jaxcpd.solvers.als import ALS
from jaxcpd.solvers.base import Solver
from jaxcpd.solvers.sweep import sweep


def is_exchangeable(objective: Objective, mode: str) -> bool:
    """Whether only a sample's own data bears on its scores, so that it can be left out.

    Otherwise a row without data is free to meet a penalty on behalf of the others.
    """
    own, ridged = objective.mode(mode), any(term.ridge is not None for term in objective.terms)
    plain = own.by_rows and own.constraints.boxed
    return plain and not (objective.shrunk or objective.penalties or ridged)


def refits(
    whole: Objective,
    params: Tree,
    mode: str,
    frequencies: np.ndarray,
    solver: Solver | None,
    compress: bool,
    dispersion: float,
) -> list[Start]:
    """Each draw's optimum, from the parameters of a fit. Every sample gets scores in every draw."""
    local, terms = on_host(whole.local(params)), []
    for term in whole.terms:
        factors, axes = absorb(local[term.name]), term.axes(mode) or [-1]
        form = (compress and Sides.about(term.form, factors, axes[0])) or term.form.loaded()
        if mode in term.modes:
            form = for_draws(term.name, form.at_noise(term.sigma), axes[0], factors)
        terms.append(changed(term, form=form))
    objective = changed(whole, terms=tuple(terms))
    solvers = tuple(own.for_refinement() for own in choose(objective, solver))
    if solver is None:
        most = defaults.DRAW_STEPS if solvers[-1].effort() == 1 else defaults.DRAW_NEWTON_STEPS
        solvers = *solvers[:-1], changed(solvers[-1], max_steps=most)
    plan = Plan(solvers, _ForDraws(), negligible=_settled(local) * dispersion)
    points = Given([params] * len(frequencies), np.maximum(frequencies, defaults.LEFT_OUT))
    ends = multistart(objective, points, plan, "fitting draws").starts
    if is_exchangeable(whole, mode):
        return ends
    # Against a penalty, a sample's frequency has also swayed its own scores.
    points, plan = Given([end.params for end in ends]), plan._replace(solvers=(_Scoring(mode),))
    scored = multistart(objective, points, plan, "scoring draws").starts
    return [end._replace(params=own.params) for end, own in zip(ends, scored)]


def _settled(models: Models) -> float:
    """The gain that ends a draw, over the noise's variance. ALS crawls where columns are collinear.

    Those directions vary most, so stopping short of them would shrink the errors that matter.
    """
    units = [normalise(model).factors for model in models.values()]
    least = min(np.linalg.eigvalsh(gram(own, k))[0] for own in units for k in range(len(own)))
    return float(np.clip(defaults.DRAW_SETTLED[1] * least**3, *defaults.DRAW_SETTLED))


class _Scoring(ALS):
    """Sweeps over one mode, with the others held."""

    mode: str = static()

    def __init__(self, mode: str) -> None:
        super().__init__(max_steps=defaults.DRAW_SCORING, accelerate=False)
        self.mode = mode

    def shortfall(self, objective: Objective, params: Tree) -> Scalar:
        return 0.0

    def _swept(self, objective: Objective, params: Tree, before: Array) -> tuple[Tree, Array]:
        params = sweep(objective, params, "exact", params["modes"].keys() - {self.mode})
        return params, objective.error(params)


class _ForDraws(Executor):
    """A batch of draws is one product with the data, in which compiled code gains nothing."""

    def on_numpy(self, objective: Objective, solver: Solver, starts: int) -> bool:
        return super().on_numpy(objective, solver, starts * (objective.numpy_work > objective.work))

    def place(self, objective: Objective, solver: Solver, starts: int) -> Placement:
        placement = super().place(objective, solver, starts)
        if isinstance(placement, OnNumPy) and objective.numpy_work == objective.work:
            rank = max(map(objective.rank, objective.terms))
            placement.width = even_width(starts, max(placement.width, defaults.DRAW_COLUMNS / rank))
        return placement
