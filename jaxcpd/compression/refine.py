"""The outer loop: from optima of the cores to an optimum of the full data."""

import numpy as np

from jaxcpd import defaults
from jaxcpd.compression.full_loss import full_loss
from jaxcpd.compression.prospect import Prospect
from jaxcpd.compression.rounds import Cores, Point, Round
from jaxcpd.compression.spare import Spare
from jaxcpd.compression.surrogates import can_hold, in_memory, streamed
from jaxcpd.data.checks import physical_memory
from jaxcpd.linalg.arrays import Tree
from jaxcpd.linalg.matching import match_score
from jaxcpd.linalg.node import changed
from jaxcpd.multistart.batches import Start
from jaxcpd.multistart.executor import Executor
from jaxcpd.multistart.plan import Outcome, Plan, multistart
from jaxcpd.multistart.starts import Given
from jaxcpd.objective.objective import Models, Objective
from jaxcpd.solvers.driver import Code


def refine_best(cores: Cores, outcome: Outcome) -> Outcome:
    """Refine the best start, and the distinct optima that could still overtake it."""
    first, plan = outcome.leader, outcome.plan.for_refinement()
    if cores.lossless and plan.solvers[0] is outcome.plan.solvers[0]:
        return outcome._replace(starts=[first])
    best, refined = _refined(cores, first, plan, np.inf, len(outcome.starts)), [first]
    if best.leader.code not in (Code.CONVERGED, Code.DEGENERATE):
        return best
    # No start is expected to gain far more from the full data than the leader did.
    spare = Spare.of(best.objective, cores.whole, best.leader, plan.executor)
    gain = first.loss - best.leader.loss - spare.gain
    reach = first.loss + defaults.PROSPECT * max(gain, 0)
    reach += defaults.SURROGATE_BIAS * abs(first.loss) * bool(streamed(cores.whole))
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
    last = Round(cores, cores.objective, start.params)
    point = Point.of(cores.objective, start.params)
    small = whole.work <= defaults.UNCOMPRESSED_WORK and executor.on_numpy(whole, solver, 1)
    small &= all(mode.latent_basis is None for mode in cores.objective.modes)
    if small and to_beat == np.inf:
        return _solved(last.followed(Cores.of(in_memory(whole), {}, executor), point), start, plan)
    prospect = Prospect.of(last, start, solver.tol, executor)
    earlier: tuple[Models | None, Tree] = None, {}
    steps, tilts = 0, not (small or any(mode.full for mode in whole.modes))
    for done in range(defaults.REFINEMENT_PASSES):
        cores, gradient = last.cores, prospect.gradient
        if start.loss - defaults.PROSPECT * prospect.gain > to_beat:
            return Outcome(cores.objective, [start._replace(code=Code.LOST)], plan)
        tilts, narrow = tilts and gradient.slight, prospect.spare.few and done > 0
        whole = in_memory(cores.whole) if _is_quicker_whole(last, done, plan) else cores.whole
        if whole is not cores.whole or not last.states or gradient.gain > prospect.enough / 2:
            bases = (
                {} if small else gradient.tilted() if tilts else gradient.widened(*earlier, narrow)
            )
            cores = Cores.of(whole, bases, executor)
        last = last.followed(cores, point)
        # Only on the full data does a rival's pace tell all that it can still gain.
        own = plan._replace(prunes=True, to_beat=to_beat) if last.cores.lossless else plan
        outcome = _solved(last, start, own, prospect.negligible, steps, like if tilts else 1)
        steps += outcome.leader.steps * (len(plan.solvers) == 1)
        start, plan = outcome.leader, outcome.plan
        if last.cores.lossless or start.code == Code.NON_FINITE:
            return outcome
        paused = start.code == Code.MAX_STEPS and _is_loose(last, plan) and steps < solver.max_steps
        if start.code not in (Code.CONVERGED, Code.DEGENERATE) and not paused:
            break
        was_rough, prospect = prospect.rough, Prospect.of(last, start, solver.tol, executor)
        if prospect.gain <= prospect.enough and not (was_rough or paused):
            return outcome
        tilts = tilts and prospect.gradient.gain < defaults.BRISK * gradient.gain
        earlier = point.models, point.kept["modes"]
        last, point = last.ahead(start.params, start.loss)
    # A core's loss is only approximate for factors that have left its bases.
    loss = full_loss(last.cores.objective, last.cores.whole, start.params, executor).loss
    code = Code.STALLED if start.code == Code.STALLED else Code.MAX_STEPS
    return Outcome(last.cores.objective, [start._replace(loss=loss, code=code)], plan)


def _solved(
    last: Round, earlier: Start, plan: Plan, negligible: float = 0, taken: int = 0, like: int = 1
) -> Outcome:
    """Solve a round. The final solver has `taken` some steps already."""
    objective, (*firsts, final) = last.objective, plan.solvers
    most = defaults.LOOSE_STEPS if _is_loose(last, plan) else final.max_steps
    solvers = *firsts, changed(final, max_steps=min(max(final.max_steps - taken, 0), most))
    like = 1 if plan.executor.on_numpy(objective, solvers[0], like) else like
    rest = plan._replace(solvers=solvers, negligible=0 if last.cores.lossless else negligible)
    outcome = multistart(objective, Given([last.params]), rest, "refining", like)
    plan = Plan(plan.solvers[-len(outcome.plan.solvers) :], plan.executor)
    end = outcome.leader._replace(history=earlier.history + outcome.leader.history)
    return Outcome(last.cores.objective, [end], plan)


def _is_loose(last: Round, plan: Plan) -> bool:
    """Whether sweeps are on surrogates that may lie far below their losses, and have no optimum."""
    forms = streamed(last.cores.whole).values()
    return (
        len(plan.solvers) == 1 and plan.solvers[0].alternates and any(f.nonnegative for f in forms)
    )


def _is_quicker_whole(last: Round, done: int, plan: Plan) -> bool:
    """Whether to give up surrogates: soon if that compiles nothing, and last for large data."""
    whole, pace = last.cores.whole, last.pace
    if pace.damping >= defaults.MOST_DAMPING or done == defaults.REFINEMENT_PASSES // 2:
        return can_hold(whole, physical_memory() / (2 * defaults.MASKED_BYTES))
    soon = pace.slow and whole.work <= defaults.QUICKER_WHOLE
    soon = soon and plan.executor.on_numpy(whole, plan.solvers[0], 1)
    return (soon or done >= defaults.SURROGATE_ROUNDS) and can_hold(whole, defaults.WORTH_HOLDING)


def _same(objective: Objective, a: Start, b: Start, executor: Executor) -> bool:
    if (
        abs(a.loss - b.loss)
        <= defaults.SAME_LOSS * np.abs(a.loss - objective.offset) + objective.floor
    ):
        return True
    first, second = objective.local(a.params), objective.local(b.params)
    scores = (match_score(first[name], second[name]) for name in filter(executor.holds, first))
    return not executor.total(any(score <= defaults.SAME_MATCH for score in scores))
