"""The outer loop: from optima of the cores to an optimum of the full data."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jaxcpd import defaults
from jaxcpd.compression.cores import groups, in_bases
from jaxcpd.compression.gradient import Gradient
from jaxcpd.compression.joint import Slot
from jaxcpd.forms.projection import Projection
from jaxcpd.linalg.arrays import Array, Tree, on_host
from jaxcpd.linalg.cp import absorb
from jaxcpd.linalg.matching import match_score
from jaxcpd.linalg.node import changed
from jaxcpd.linalg.programs import compiled
from jaxcpd.multistart.batches import Start
from jaxcpd.multistart.executor import Executor
from jaxcpd.multistart.plan import Outcome, Plan, multistart
from jaxcpd.multistart.starts import Given
from jaxcpd.objective.objective import Models, Objective
from jaxcpd.objective.term import Term
from jaxcpd.solvers.driver import Code


class Cores(NamedTuple):
    """An objective in some bases, what the pass that made it saw, and the full data's objective."""

    objective: Objective
    projections: Mapping[str, Projection]
    whole: Objective

    @classmethod
    def of(
        cls, whole: Objective, bases: Mapping[Slot, Array | None], executor: Executor
    ) -> "Cores":
        return cls(*in_bases(whole, bases, executor), whole)

    @property
    def lossless(self) -> bool:
        return all(basis is None for own in self.projections.values() for basis in own.bases)

    def gradient(self, models: Models, executor: Executor) -> Gradient:
        whole = self.whole
        return Gradient(
            groups(whole, executor), self.projections, whole.precisions, models, executor
        )


def refine_best(cores: Cores, outcome: Outcome) -> Outcome:
    """Refine the best start, and the distinct optima that could still overtake it."""
    first, plan = outcome.leader, outcome.plan.for_refinement()
    if cores.lossless and plan.solvers[0] is outcome.plan.solvers[0]:
        return outcome._replace(starts=[first])
    best, refined = _refined(cores, first, plan, np.inf, len(outcome.starts)), [first]
    if best.leader.code != Code.CONVERGED:
        return best
    # No start is expected to gain far more from the full data than the leader did.
    reach = first.loss + defaults.PROSPECT * max(first.loss - best.leader.loss, 0)
    for rival in sorted(outcome.starts, key=lambda start: start.loss):
        if len(refined) > defaults.RIVALS or not rival.loss < reach:
            break
        if not any(_same(cores.objective, rival, other, plan.executor) for other in refined):
            refined.append(rival)
            least = best.leader.loss
            other = _refined(cores, rival, best.plan, least, len(outcome.starts))
            if other.leader.loss < least - defaults.OVERTAKES * abs(least) - cores.whole.floor:
                best = other
    return best


def _refined(cores: Cores, start: Start, plan: Plan, to_beat: float, like: int) -> Outcome:
    """Pass over the data, solve on the new cores, and repeat until a pass would gain nothing.

    One pass yields both the cores and the next gradient. Where the residual is slight, tilting the
    bases is enough, and the program of the `like` starts serves. Otherwise they are widened, which
    never raises the loss. Small data needs no bases at all.
    """
    executor, whole, solver = plan.executor, cores.whole, plan.solvers[-1]
    earlier, models, steps = None, cores.objective.lifted(start.params), 0
    small = whole.work <= defaults.UNCOMPRESSED_WORK and executor.on_numpy(whole, solver, 1)
    if small and to_beat == np.inf:
        return _solved(Cores.of(whole, {}, executor), models, start, plan)
    gradient, tilts = cores.gradient(models, executor), not any(m.full for m in whole.modes)
    for _ in range(defaults.REFINEMENT_PASSES):
        if start.loss - defaults.PROSPECT * gradient.gain > to_beat:
            return Outcome(cores.objective, [start._replace(code=Code.LOST)], plan)
        tilts = tilts and gradient.slight and not small
        bases = {} if small else gradient.tilted() if tilts else gradient.widened(earlier)
        cores = Cores.of(whole, bases, executor)
        outcome = _solved(cores, models, start, plan, steps, like if tilts else 1)
        steps += outcome.leader.steps * (len(plan.solvers) == 1)
        start, plan = outcome.leader, outcome.plan
        if cores.lossless or start.code == Code.NON_FINITE:
            return outcome
        if start.code not in (Code.CONVERGED, Code.DEGENERATE):
            break
        earlier, models = models, cores.objective.lifted(start.params)
        promised, gradient = gradient.gain, cores.gradient(models, executor)
        tilts = tilts and gradient.gain < defaults.BRISK * promised
        converged = start.code == Code.CONVERGED
        enough = max(solver.tol, defaults.FINEST_PASS) if converged else defaults.DEGENERATE_PASS
        if gradient.gain <= enough * abs(start.loss) + whole.floor:
            return outcome
    # A core's loss is only approximate for factors that have left its bases.
    loss = full_loss(cores.objective, whole, start.params, executor)[0]
    code = Code.STALLED if start.code == Code.STALLED else Code.MAX_STEPS
    return Outcome(cores.objective, [start._replace(loss=loss, code=code)], plan)


def _solved(
    cores: Cores, models: Models, start: Start, plan: Plan, taken: int = 0, like: int = 1
) -> Outcome:
    """Go on from some models on new cores. The last solver has `taken` some steps already."""
    objective, (*firsts, last) = cores.objective, plan.solvers
    params = on_host(objective.encode(objective.lowered(models), keep=start.params))
    rest = plan._replace(solvers=(*firsts, changed(last, max_steps=max(last.max_steps - taken, 0))))
    like = 1 if plan.executor.on_numpy(objective, rest.solvers[0], like) else like
    outcome = multistart(objective, Given([params]), rest, "refining", like)
    return outcome._replace(plan=plan._replace(solvers=plan.solvers[-len(outcome.plan.solvers) :]))


def _same(objective: Objective, a: Start, b: Start, executor: Executor) -> bool:
    if (
        abs(a.loss - b.loss)
        <= defaults.SAME_LOSS * np.abs(a.loss - objective.offset) + objective.floor
    ):
        return True
    first, second = objective.local(a.params), objective.local(b.params)
    scores = (match_score(first[name], second[name]) for name in filter(executor.holds, first))
    return not executor.total(any(score <= defaults.SAME_MATCH for score in scores))


def full_loss(
    objective: Objective, whole: Objective | None, params: Tree, executor: Executor
) -> tuple[float, dict[str, float]]:
    """The loss, and each data set's squared error over its squared norm, on the full data.

    A core gives those exactly, unless factors stray from its bases or the error is so small that
    the share lost in compression is mostly rounding. Then it takes a pass over the `whole` data.
    """
    local, lifted = on_host(objective.local(params)), on_host(objective.lifted(params))
    costs = (mode.cost(params["modes"][mode.name]) for mode in objective.modes)
    loss, errors = sum(costs) + objective.penalty(params), dict.fromkeys(local, 0.0)
    for term in (term for term in objective.terms if executor.holds(term.name)):
        model, form = local[term.name], (whole or objective).term(term.name).form
        error = float(term.form.squared_error(absorb(model)))
        strays = any(objective.mode(mode).full for mode in term.modes)
        if (
            form is not term.form
            and form.compressible
            and (strays or error < defaults.BLURRED_ERROR)
        ):
            error = float(form.squared_error(absorb(lifted[term.name])))
        plain = term.precision * error + term.shrinkage(model)
        if not term.form.is_quadratic:
            plain = term.error(model) if term.closed_form else compiled(Term.error, term, model)
        loss += float(plain)
        errors[term.name] = error
    loss, errors = executor.total((loss, errors))
    return float(loss), {name: float(errors[name]) for name in local}
