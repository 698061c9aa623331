"""Which data sets see which components, as ACMTF (Acar et al. 2014) asks of its sparse weights."""

import math
from typing import Any, ClassVar, NamedTuple

import numpy as np

from jaxcpd import defaults
from jaxcpd.api.result import Result
from jaxcpd.data import progress
from jaxcpd.data.checks import whole
from jaxcpd.linalg.arrays import unit
from jaxcpd.linalg.cp import CP, absorb
from jaxcpd.linalg.products import gram
from jaxcpd.linalg.solves import diagonal, invert
from jaxcpd.multistart.uncoupled import als
from jaxcpd.objective.objective import Objective
from jaxcpd.objective.term import Term
from jaxcpd.problem.problem import Problem
from jaxcpd.studies.base import Setting, Study


class Sharing(Study, dict[str, list[int]]):
    """A dict of each data set's components, for `fit(rank=)`, which keeps its evidence.

    The most widely shared components come first.

    Attributes:
        evidence: Data sets x components: the loss that it costs to do without the component there,
            over what is put down to chance. Above 1, the data set sees it. The refit may put it in
            a weaker one's place, so this is a lower bound. It is NaN where that was not tried, as
            for the last data set that has a component.
    """

    title: ClassVar[str] = "Shared components"

    evidence: np.ndarray

    @property
    def table(self) -> Any:
        """`evidence` as a `pandas.DataFrame`."""
        import pandas as pd

        return pd.DataFrame(self.evidence, list(self)).rename_axis(
            index="data set", columns="component"
        )

    def plot(self) -> Any:
        """A matplotlib figure of who sees what, with the evidence."""
        from jaxcpd.plots.figures import heat_map

        cells = [row[1:] for row in self.rows()[1:]]
        seen = [[k in own for k in range(self.evidence.shape[1])] for own in self.values()]
        return heat_map(0.7 * np.array(seen), cells, list(self), "Seen, and the evidence for it")

    def rows(self) -> list[list[str]]:
        def cell(seen: bool, evidence: float) -> str:
            number = format(evidence, ".2f" if evidence < 10 else ".0f")
            return ("yes" if seen else "no") + f" ({number})" * math.isfinite(evidence)

        return [["data set", *map(str, range(self.evidence.shape[1]))]] + [
            [name, *(cell(k in own, value) for k, value in enumerate(row))]
            for (name, own), row in zip(self.items(), self.evidence)
        ]

    def verdict(self) -> str:
        return f"Fit with rank={dict(self)}. Evidence above 1 is more than chance."


def find_shared(data: Any, rank: int, **options: Any) -> Sharing:
    """Which of `rank` components each data set sees. `options` are those of `fit`.

    All data sets get all components at first. One at a time, a data set then loses one if, after a
    refit, that costs under twice what random scores gain there. Each component stays in at least
    one data set, and each data set keeps at least one.
    """
    setting, rank = Setting.of("find_shared", data, options), whole(rank, "rank")
    setting = setting._replace(search={"shrink": False} | setting.search)
    with setting.running():
        problem = setting.compressed(setting.problem(rank))
        _check(problem.objective)
        first = setting.refit(problem)
        problem = problem.replace(sigma={name: first.sigma[name] for name in problem.estimated})
        chance = {
            t.name: _chance(t, first, problem.objective, setting) for t in problem.whole().terms
        }
        search = _Elimination(setting, problem, chance)
        best, evidence = search.run(first)
        # With the pattern there are far fewer optima, so new starts may show that more can go.
        again = setting.refit(problem.replace(rank=best.components), init="auto")
        if again.loss < best.loss - min(chance.values()):
            best, later = search.run(again)
            evidence |= later
    viewers = [[k in own for own in best.components.values()] for k in range(rank)]
    order = sorted(range(rank), key=lambda k: (sum(viewers[k]), viewers[k]), reverse=True)
    found = Sharing({n: sorted(map(order.index, own)) for n, own in best.components.items()})
    found.evidence = np.array([[evidence.get((name, k), np.nan) for k in order] for name in found])
    return found


def _check(objective: Objective) -> None:
    if not any(mode.shared for mode in objective.modes):
        raise ValueError("find_shared needs two or more data sets with a mode in common.")
    if objective.tied or any(mode.coupling.renumbers for mode in objective.modes):
        raise ValueError("Partial and tie_weights already say what is shared. Leave them out.")


def _chance(term: Term, result: Result, objective: Objective, setting: Setting) -> float:
    """The loss that one more component sheds, if its shared columns are random.

    Unlike the formula for white noise, this allows for a residual that has structure.
    """
    form, rng = term.form.at_noise(term.sigma).loaded(), setting.rng()
    weights, factors = result[term.name]
    factors = absorb(CP(weights / term.form.scale, list(map(np.nan_to_num, factors))))
    shared = [objective.mode(mode).shared for mode in term.modes]
    shared = shared if len(set(shared)) == 2 else [k == 0 for k in range(len(shared))]
    held = {k: np.append(np.ones(len(weights), bool), own) for k, own in enumerate(shared)}
    before, gains = form.error(factors), []
    for _ in range(defaults.CHANCE_TRIALS):
        draws = (rng.standard_normal((len(factor), 1)) for factor in factors)
        extra = [unit(abs(own) if form.nonnegative else own) for own in draws]
        extra[shared.index(False)] *= defaults.LIFTED_START * float(term.sigma / form.scale)
        wider = list(map(np.hstack, zip(factors, extra)))
        after = als(form, wider, defaults.CHANCE_SWEEPS, held, tol=0)
        gains.append(before - form.error(absorb(after)))
    floor = objective.floor + defaults.STUDY_TOL * abs(result.loss)
    return float(defaults.SEEN * term.precision * max(gains) + floor)


class _Elimination(NamedTuple):
    setting: Setting
    problem: Problem
    chance: dict[str, float]

    def run(self, best: Result) -> tuple[Result, dict[tuple[str, int], float]]:
        """Try each data set without each component, the likeliest first."""
        evidence: dict[tuple[str, int], float] = {}
        total = sum(map(len, best.components.values()))
        while costs := {slot: c for slot, c in self._costs(best).items() if slot not in evidence}:
            progress.report("leaving components out", len(evidence) / total)
            name, _ = slot = min(costs, key=costs.__getitem__)
            with progress.hidden():
                trial = self._without(best, *slot)
            evidence[slot] = max(trial.loss - best.loss, 0) / self.chance[name]
            if evidence[slot] < 1:  # What was needed beside that one may be needed no longer.
                best, evidence = trial, {own: x for own, x in evidence.items() if x < 1}
        return best, evidence

    def _costs(self, result: Result) -> dict[tuple[str, int], float]:
        """About what each loss of a component would cost, if one other factor makes up for it."""
        costs, pattern = dict[tuple[str, int], float](), result.components
        for term in self.problem.objective.terms:
            (weights, factors), own = result[term.name], pattern[term.name]
            factors = list(map(np.nan_to_num, factors))
            left = np.min([1 / diagonal(invert(gram(factors, k))) for k in range(len(factors))], 0)
            sizes = left * abs(weights) ** 2 * term.weight / term.sigma**2 / self.chance[term.name]
            others = {k for name in pattern if name != term.name for k in pattern[name]}
            costs |= {(term.name, k): s for k, s in zip(own, sizes) if k in others and len(own) > 1}
        return costs

    def _without(self, result: Result, name: str, component: int) -> Result:
        kept, (weights, factors) = np.not_equal(result.components[name], component), result[name]
        pattern = result.components | {name: [k for k in result.components[name] if k != component]}
        start = result.models | {name: CP(weights[kept], [factor[:, kept] for factor in factors])}
        return self.setting.refit(self.problem.replace(rank=pattern), init=start, starts=1)
