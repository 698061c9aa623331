"""Split-half analysis (Harshman and Lundy 1984): do other samples give the same components?"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from jaxcpd import defaults
from jaxcpd.api.fit import fit
from jaxcpd.api.result import Result
from jaxcpd.couplings.base import Coupling
from jaxcpd.data import progress
from jaxcpd.data.checks import whole
from jaxcpd.linalg.trees import rows_of, stacked
from jaxcpd.objective.objective import Models, Objective
from jaxcpd.plots import views
from jaxcpd.problem.problem import Problem
from jaxcpd.results.record import of_rows
from jaxcpd.studies.base import Setting, Study, settled
from jaxcpd.studies.components import Components
from jaxcpd.studies.samples import Samples


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SplitHalf(Study):
    """How well each component replicates between halves of the samples.

    Attributes:
        match: Splits x components, in the order of `result`: the product, over the other modes, of
            the cosines between the two halves' columns. Data sets are averaged by the share of
            each that the component explains.
        replicates: For each component, whether its median match is at least 0.9.
        result: The fit of all the samples.
        halves: For each split, the two halves' {name: `CP`}, in the order and signs of `result`.
        samples: For each split, the indices that each half has.
    """

    title: ClassVar[str] = "Split halves"

    match: np.ndarray
    result: Result
    halves: list[tuple[Models, Models]]
    samples: list[list[np.ndarray]]
    labels: list[str]
    over: Samples

    @property
    def replicates(self) -> np.ndarray:
        return np.median(self.match, axis=0) >= defaults.REPLICATES

    @property
    def table(self) -> Any:
        """`match` as a `pandas.DataFrame`."""
        import pandas as pd

        return pd.DataFrame(self.match, columns=self.labels).rename_axis(
            index="split", columns="component"
        )

    def plot(self) -> Any:
        """A matplotlib figure of the factors, with those of all halves overlaid."""
        others = [half for pair in self.halves for half in pair]
        return views.factors(self.result, others=others, without=self.over.mode)

    def rows(self) -> list[list[str]]:
        return [["component", "median match", "highest", "lowest", "replicates"]] + [
            [label, *(f"{x:.3f}" for x in np.quantile(own, [0.5, 1, 0])), "yes" if holds else "no"]
            for label, own, holds in zip(self.labels, self.match.T, self.replicates)
        ]

    def verdict(self) -> str:
        failed = [label for label, holds in zip(self.labels, self.replicates) if not holds]
        what = f"{len(self.match)} random splits of the {self.over.describe()}"
        if not self.result.starts.unique:
            return (
                f"The model is not unique, so {what} prove nothing. Add a constraint or a tensor."
            )
        if not failed:
            return f"Every component replicates over {what}."
        return (
            f"Over {what}, these components do not replicate: {', '.join(failed)}. Lower the rank, "
            "or look for outlying samples."
        )


def split_half(
    data: Any,
    rank: Any,
    mode: str | None = None,
    *,
    splits: int = defaults.SPLITS,
    groups: Any = None,
    strata: Any = None,
    **options: Any,
) -> SplitHalf:
    """Fit random halves of the samples, each from its own starts, and compare the other factors.

    Args:
        data, rank, options: As in `fit`. The halves get the sigmas of the whole.
        mode: That of the samples; by default the first of those that the most data sets have.
        splits: How often to divide them.
        groups: A value for each sample, such as its subject. Samples with one value stay together.
            A mapping, `Series` or `DataArray` goes by label.
        strata: Likewise, such as its class. Each half gets half of those with each value.
    """
    setting, splits = Setting.of("split_half", data, options), whole(splits, "splits")
    samples = Samples.of(setting.sets, mode, groups, strata)
    samples.require(defaults.FEWEST_TO_SPLIT, "split_half")
    with setting.running():
        problem = setting.problem(rank)
        result = fit(problem, **setting.search)
        halves = Halves.of(setting.weighted(result.sigma, result.weight), samples, splits)
        objective, couplings = problem.objective, settled(problem.objective)

        def compared(split: int) -> tuple[np.ndarray, tuple[Models, Models]]:
            own = [halves.problem(rows, rank, couplings) for rows in halves.pair(split)]
            return halves.compared(split, own, objective, result)

        matches, pairs = zip(*progress.each("fitting halves", compared, range(splits)))
    labels = Components.of(objective, result, samples.mode, False).labels
    indices = list(map(halves.pair, range(splits)))
    return SplitHalf(np.array(matches), result, list(pairs), indices, labels, samples)


class Halves(NamedTuple):
    """The samples of each half: first both of one split, then both of the next.

    Each half is compressed by itself. Bases from all the samples hold the very noise that a spare
    component fits, so both halves would find it again.
    """

    setting: Setting
    mode: str
    rows: list[np.ndarray]

    @classmethod
    def of(cls, setting: Setting, samples: Samples, splits: int) -> "Halves":
        rng = setting.rng()
        rows = [half for _ in range(splits) for half in samples.folds(2, rng)]
        return cls(setting.from_scratch(), samples.mode, rows)

    def problem(self, rows: np.ndarray, rank: Any, couplings: Mapping[str, Coupling]) -> Problem:
        return self.setting.of_samples(self.mode, rows).coupled(couplings).part(rank)

    @property
    def splits(self) -> int:
        return len(self.rows) // 2

    def pair(self, split: int) -> list[np.ndarray]:
        return self.rows[2 * split : 2 * split + 2]

    def compared(
        self, split: int, problems: Sequence[Problem], objective: Objective, result: Result
    ) -> tuple[np.ndarray, tuple[Models, Models]]:
        """Each component's match in one split, and the halves' models made like the result's.

        Halves that differ may only have missed an optimum, so the result's is tried too. Not so if
        its own starts disagree, as that would choose for the halves among rival optima.
        """
        components = Components.of(objective, result, self.mode, False)
        fits = list(map(self.setting.refit, problems))
        match, models = _matched(components, result, fits)
        if match.min() >= defaults.REPLICATES or result.starts.agreement < defaults.AGREED:
            return match, models
        for k, (problem, rows) in enumerate(zip(problems, self.pair(split))):
            warm = self.setting.refit(problem, init=self._part(result, rows), starts=1)
            if warm.loss < fits[k].loss - defaults.BETTER_HALF * abs(fits[k].loss):
                fits[k] = warm
        return _matched(components, result, fits)

    def _part(self, result: Result, rows: np.ndarray) -> Models:
        return {name: of_rows(result, name, self.mode, rows) for name in result}


def _matched(
    components: Components, result: Result, fits: Sequence[Result]
) -> tuple[np.ndarray, tuple[Models, Models]]:
    first, second = (stacked([own.models]) for own in fits)
    one = rows_of(components.aligned(result.models, first)[0], 0)
    other, match = components.aligned(one, second)
    return match[0], (one, rows_of(other, 0))
