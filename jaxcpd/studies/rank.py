"""How many components the data supports."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from jaxcpd import defaults
from jaxcpd.analysis import residuals
from jaxcpd.analysis.as_fitted import as_fitted
from jaxcpd.analysis.diagnostics import core_consistency, outlier_limit, seen_parts
from jaxcpd.analysis.slices import Flat
from jaxcpd.api.result import Result
from jaxcpd.compression.joint import Joint
from jaxcpd.data import progress
from jaxcpd.data.checks import whole
from jaxcpd.data.dataset import Data
from jaxcpd.data.losses import OwnLoss
from jaxcpd.data.stored import in_memory
from jaxcpd.linalg.arrays import double
from jaxcpd.linalg.cp import CP, absorb, parameters
from jaxcpd.linalg.node import changed
from jaxcpd.linalg.subspaces import lower
from jaxcpd.objective.objective import Objective
from jaxcpd.problem.problem import Problem
from jaxcpd.results.record import dense
from jaxcpd.studies.base import Setting, Study, settled
from jaxcpd.studies.choice import Evidence, can_split, choice
from jaxcpd.studies.halves import Halves
from jaxcpd.studies.samples import Samples, obstacle


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class RankStudy(Study):
    """A row for each rank, and a recommendation. `print(study)` shows both.

    Attributes:
        best: The recommended rank.
        reason: Why.
        explained: The explained share, averaged over data sets.
        held_out: The mean squared error or deviance, over sigma^2, on a tenth of the entries,
            hidden from a second fit. Noise alone gives about 1.
        core_consistency: The lowest among the data sets of order 3 or more; NaN if there are none.
        agreement: The mean match score of the better half of the starts with the best one.
        split_half: The match between halves of the component that replicates least, as a median
            over up to three splits. It is NaN where there are too few samples, or only matrices.
        degenerate: Whether the fit is.
        results: The fit at each rank.
    """

    title: ClassVar[str] = "Rank"

    best: int
    reason: str
    ranks: np.ndarray
    explained: np.ndarray
    held_out: np.ndarray
    core_consistency: np.ndarray
    agreement: np.ndarray
    split_half: np.ndarray
    degenerate: np.ndarray
    results: dict[int, Result]

    @property
    def table(self) -> Any:
        """A `pandas.DataFrame`, indexed by rank."""
        import pandas as pd

        return pd.DataFrame(
            {n: getattr(self, n) for n in _COLUMNS}, pd.Index(self.ranks, name="rank")
        )

    def plot(self) -> Any:
        """A matplotlib figure of the measures against the rank."""
        from jaxcpd.plots.study_figures import rank_figure

        return rank_figure(self.table, self.best)

    def rows(self) -> list[list[str]]:
        def cells(name: str, layout: str) -> list[str]:
            values = getattr(self, name)
            if values.dtype == bool:
                return ["yes" if holds else "no" for holds in values]
            return ["-" if np.isnan(value) else format(value, layout) for value in values]

        columns = [[title, *cells(name, layout)] for name, (title, layout) in _COLUMNS.items()]
        return list(map(list, zip(["rank", *map(str, self.ranks)], *columns)))

    def verdict(self) -> str:
        return self.reason


_COLUMNS = {
    "explained": ("explained", ".4%"),
    "held_out": ("held-out error", ".5g"),
    "core_consistency": ("core consistency", ".1f"),
    "agreement": ("agreement", ".3f"),
    "split_half": ("split-half match", ".3f"),
    "degenerate": ("degenerate", ""),
}


def select_rank(
    data: Any,
    ranks: Iterable[int],
    *,
    mode: str | None = None,
    groups: Any = None,
    strata: Any = None,
    **options: Any,
) -> RankStudy:
    """Fit each rank, and recommend the largest that replicates and is not degenerate.

    A rank replicates if every component does between halves of the samples. If a half has too few
    to be sure of that, a core consistency of 95% with starts that agree will do instead. A rank
    must also predict held-out entries better than the lower ones, which for matrices alone decides.

    Sigmas are estimated once, at the highest rank, and the data and each half are compressed once.
    Fits stop at a tolerance of 1e-7 unless a solver is given, so fit the chosen rank again.
    Complete data of over four million entries is split once, and is read again only to refine: the
    held-out error is then the one expected from the residual and the number of parameters, and core
    consistency is the cores'.

    Args:
        mode, groups, strata: As in `split_half`.
        options: Those of `fit`.
    """
    ranks, setting = _checked(ranks), Setting.of("select_rank", data, options)
    if own := [name for name, d in setting.sets.items() if isinstance(d.loss, OwnLoss)]:
        raise ValueError(
            f"select_rank judges by residuals, which the loss of {own[0]!r} may not use."
        )
    named = any(given is not None for given in (mode, groups, strata))
    some = any(not obstacle(setting.sets, m) for own in setting.sets.values() for m in own.modes)
    samples = Samples.of(setting.sets, mode, groups, strata) if named or some else None
    with setting.running():
        problem = setting.compressed(setting.problem(ranks[-1]))
        terms = problem.objective.terms
        setting = setting.weighted(
            *({t.name: getattr(t, k) for t in terms} for k in ("sigma", "weight"))
        )
        sets = setting.sets
        large = len(problem.projections) == len(sets)
        large &= sum(map(_entries, sets.values())) > defaults.LARGE_STUDY
        replication = _Replication.of(setting, samples, ranks, large)

        def judged(rank: int) -> tuple[Result, Any, float, float]:
            result = setting.refit(own := problem.replace(rank=rank))
            match = replication.match(rank, own.objective, result) if replication else np.nan
            if large:
                return result, _expected_error(result, problem), _of_cores(result, problem), match
            return result, _held_out(result, setting, own), _consistency(result, sets), match

        results, *measures = zip(*progress.each("fitting ranks", judged, ranks))
    losses, cores, matches = map(np.array, measures)
    agreement = np.array([result.starts.agreement for result in results])
    degenerate = np.array([result.degenerate for result in results])
    evidence = Evidence(np.array(ranks), losses, cores, agreement, matches, degenerate)
    unique = np.array([result.starts.identified for result in results])
    best, reason = choice(evidence, unique, samples)
    explained = np.array([np.mean(list(result.explained.values())) for result in results])
    return RankStudy(
        best,
        reason,
        np.array(ranks),
        explained,
        losses.mean(axis=1),
        cores,
        agreement,
        matches,
        degenerate,
        dict(zip(ranks, results)),
    )


def _checked(ranks: Any) -> list[int]:
    if isinstance(ranks, Iterable):
        ranks = list(itertools.islice(ranks, defaults.MOST_RANKS + 1))
        if len(ranks) > defaults.MOST_RANKS:
            raise ValueError(
                f"ranks lists over {defaults.MOST_RANKS}, and each is a fit. List fewer."
            )
    if not isinstance(ranks, Iterable) or not ranks:
        raise ValueError("ranks must list one or more ranks, such as range(1, 7).")
    return sorted({whole(rank, "A rank") for rank in ranks})


class _Replication(NamedTuple):
    """The same halves serve every rank up to the `most` that they have enough samples for."""

    halves: Halves
    most: int
    known: dict[int, Problem]

    @classmethod
    def of(
        cls, setting: Setting, samples: Samples | None, ranks: list[int], large: bool
    ) -> "_Replication | None":
        tensors = any(len(own.modes) > 2 for own in setting.sets.values())
        if samples is None or not tensors or not can_split(samples, ranks[0]):
            return None
        search = {"starts": setting.search.get("starts") or defaults.HALF_STARTS}
        search |= {"compression": Joint(refine=False)} if large else {}
        setting = setting._replace(search=setting.search | search)
        halves = Halves.of(setting, samples, 1 if large else defaults.RANK_SPLITS)
        return cls(halves, max(rank for rank in ranks if can_split(samples, rank)), {})

    def match(self, rank: int, whole: Objective, result: Result) -> float:
        """It stops once a majority of the splits agree."""
        if rank > self.most:
            return np.nan
        matches: list[float] = []
        for split in range(1 if result.degenerate else self.halves.splits):
            pair = map(self._half, (2 * split, 2 * split + 1))
            own = [half.replace(rank=rank, couplings=settled(whole)) for half in pair]
            matches.append(self.halves.compared(split, own, whole, result)[0].min())
            votes = np.bincount(np.greater_equal(matches, defaults.REPLICATES))
            if votes.max() > self.halves.splits / 2:
                break
        return float(np.median(matches))

    def _half(self, number: int) -> Problem:
        if number not in self.known:
            own = self.halves.problem(self.halves.rows[number], self.most, {})
            self.known[number] = self.halves.setting.compressed(own)
        return self.known[number]


def _held_out(result: Result, setting: Setting, like: Problem) -> np.ndarray:
    """Squared errors over sigma^2 on the same hidden entries at every rank."""
    rng, kept, hidden = setting.rng(), {}, {}
    for name, own in as_fitted(result, setting.sets).items():
        values = np.array(in_memory(own.values), double(own.values.dtype))
        where = (rng.random(values.shape) < defaults.HELD_OUT) & ~np.isnan(values)
        hidden[name] = changed(own, values=np.where(where, values, np.nan))
        kept[name] = changed(own, values=np.where(where, np.nan, values))
    rank, model = like.objective.rank(like.objective.terms[0]), settled(like.objective)
    problem = setting._replace(sets=kept).coupled(model).problem(rank)
    refit = setting.refit(problem, init=dict(result), starts=1)
    errors = [_errors(refit, name, own) for name, own in hidden.items()]
    return np.nan_to_num(np.concatenate(errors))


def _errors(result: Result, name: str, data: Data) -> np.ndarray:
    """Each observed entry's squared error or deviance, over sigma^2."""
    data, model, present = Flat.of(data, result[name])
    seen = ~np.isnan(given := in_memory(data.values))
    if data.loss is None or not data.loss.deviance:
        modelled = result.reconstruct(name) if present is None else dense(model)
        return np.minimum(np.abs(modelled - given) / data.sigma, outlier_limit(data))[seen] ** 2
    values, under = residuals.entrywise(name, data, result.sigma[name])
    return under.each(in_memory(values), absorb(model))[seen] / under.sigma**2


def _entries(data: Data) -> int:
    return math.prod(data.values.shape)


def _expected_error(result: Result, problem: Problem) -> list[float]:
    """Akaike's final prediction error, over sigma^2."""
    terms = problem.whole().terms
    squares = sum((1 - result.explained[t.name]) * t.precision / t.weight for t in terms)
    entries = sum(math.prod(term.form.shape) for term in terms)
    fitted = sum(parameters(t.form.shape, len(result.components[t.name])) for t in terms)
    return [float(squares) / entries * (entries + fitted) / max(entries - fitted, 1)]


def _of_cores(result: Result, problem: Problem) -> float:
    found = [
        residuals.core_consistency(
            projection.core * projection.scale,
            CP(weights, list(map(lower, projection.bases, factors))),
        )
        for name, (weights, factors) in seen_parts(result).items()
        for projection in [problem.projections[name]]
        if projection.core.ndim > 2
    ]
    return min(found, default=np.nan)


def _consistency(result: Result, data: Mapping[str, Data]) -> float:
    tensors = {name: own for name, own in data.items() if len(own.modes) > 2}
    return min(core_consistency(result, tensors).values()) if tensors else np.nan
