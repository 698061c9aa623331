"""How many components the data supports."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jaxcpd import defaults
from jaxcpd.analysis import residuals
from jaxcpd.analysis.as_fitted import as_fitted
from jaxcpd.analysis.diagnostics import core_consistency, outlier_limit
from jaxcpd.api.fit import quiet_fit
from jaxcpd.api.result import Result
from jaxcpd.compression.joint import Joint
from jaxcpd.data.checks import whole
from jaxcpd.data.dataset import Data
from jaxcpd.data.gather import gather
from jaxcpd.data.losses import OwnLoss
from jaxcpd.data.stored import in_memory
from jaxcpd.distributed.executor import spans_processes
from jaxcpd.linalg.arrays import double
from jaxcpd.linalg.cp import CP, absorb, parameters
from jaxcpd.linalg.node import changed
from jaxcpd.linalg.subspaces import lower
from jaxcpd.problem.prepared import Model
from jaxcpd.problem.problem import Problem
from jaxcpd.results.summary import table
from jaxcpd.solvers.als import ALS


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class RankStudy:
    """A row for each rank, and a recommendation. `print(study)` shows both.

    Attributes:
        best: The recommended rank.
        reason: Why.
        explained: The explained share, averaged over data sets.
        held_out: The mean squared error or deviance, over sigma^2, on a tenth of the entries,
            hidden from a second fit. Noise alone gives about 1.
        core_consistency: The lowest among the data sets of order 3 or more; NaN if there are none.
        agreement: The mean match score of the better half of the starts with the best one.
        results: The fit at each rank.
    """

    best: int
    reason: str
    ranks: np.ndarray
    explained: np.ndarray
    held_out: np.ndarray
    core_consistency: np.ndarray
    agreement: np.ndarray
    results: dict[int, Result]

    @property
    def table(self) -> Any:
        """A `pandas.DataFrame`, indexed by rank."""
        import pandas as pd

        names = ("explained", "held_out", "core_consistency", "agreement")
        return pd.DataFrame({n: getattr(self, n) for n in names}, pd.Index(self.ranks, name="rank"))

    def plot(self) -> Any:
        """A matplotlib figure of the four measures against the rank."""
        from jaxcpd.plots.figures import rank_figure

        return rank_figure(self.table, self.best)

    def __repr__(self) -> str:
        rows = [["rank", "explained", "held-out error", "core consistency", "agreement"]] + [
            [str(rank), f"{share:.4%}", f"{error:.5g}", f"{core:.1f}", f"{agreement:.3f}"]
            for rank, share, error, core, agreement in zip(
                self.ranks, self.explained, self.held_out, self.core_consistency, self.agreement
            )
        ]
        return "\n".join([*table(rows), "", self.reason])


def select_rank(data: Any, ranks: Iterable[int], **options: Any) -> RankStudy:
    """Fit each rank, and recommend one. `options` are those of `fit`.

    On real data the held-out error keeps falling with the rank. So the choice is among ranks whose
    starts agree, whose core consistency is high and whose fit is not degenerate: the lowest whose
    held-out error is within two standard errors of the least among them.

    Sigmas are estimated once, at the highest rank. Fits stop at a tolerance of 1e-7 unless a solver
    is given, so fit the chosen rank again. The data is compressed once. If it is complete and has
    over four million entries it is read again only to refine: the held-out error is then the one
    expected from the residual and the number of parameters, and core consistency is the cores'.
    """
    if isinstance(ranks, Iterable):
        ranks = list(itertools.islice(ranks, defaults.MOST_RANKS + 1))
        if len(ranks) > defaults.MOST_RANKS:
            raise ValueError(
                f"ranks lists over {defaults.MOST_RANKS}, and each is a fit. List fewer."
            )
    if not isinstance(ranks, Iterable) or not (
        ranks := sorted({whole(r, "A rank") for r in ranks})
    ):
        raise ValueError("ranks must list one or more ranks, such as range(1, 7).")
    sets = gather(data)
    if own := [name for name, d in sets.items() if isinstance(d.loss, OwnLoss)]:
        raise ValueError(
            f"select_rank judges by residuals, which the loss of {own[0]!r} may not use."
        )
    model = {key: options.pop(key) for key in Model._fields if key in options and key != "shrink"}
    if spans_processes(options.get("mesh")):
        raise ValueError("select_rank runs in one process. Across several, fit each rank.")
    problem = Problem(sets, ranks[-1], **model)
    for term in (term for term in problem.objective.terms if sets[term.name].sigma is None):
        sets[term.name] = changed(sets[term.name], sigma=float(term.sigma), weight=term.weight)
    if options.get("solver") is None and ALS().objection(problem.objective) is None:
        options["solver"] = ALS(tol=defaults.STUDY_TOL, max_steps=defaults.STUDY_STEPS)
    if options.get("compression", Joint()) is not None:
        problem = problem.compress()
    results = {rank: quiet_fit(problem.replace(rank=rank), **options) for rank in ranks}
    if (
        len(problem.projections) == len(sets)
        and sum(map(_entries, sets.values())) > defaults.LARGE_STUDY
    ):
        losses = np.array([_expected_error(result, problem) for result in results.values()])
        cores = np.array([_consistency_of_cores(result, problem) for result in results.values()])
    else:
        losses = np.array([_held_out(result, sets, options | model) for result in results.values()])
        cores = np.array([_consistency(result, sets) for result in results.values()])
    agreement = np.array([_agreement(result) for result in results.values()])
    sound = ~np.array([result.degenerate for result in results.values()])
    sound &= np.isnan(cores) | ((cores >= defaults.CONSISTENT) & (agreement >= defaults.AGREED))
    best, reason = _choice(ranks, losses, sound, bool(np.isnan(cores).all()))
    explained = np.array([np.mean(list(result.explained.values())) for result in results.values()])
    return RankStudy(
        best, reason, np.array(ranks), explained, losses.mean(axis=1), cores, agreement, results
    )


def _held_out(result: Result, data: Mapping[str, Data], options: dict[str, Any]) -> np.ndarray:
    """Squared errors over sigma^2 on the same hidden entries at every rank."""
    rng, kept, hidden = np.random.default_rng(options.get("seed", 0)), {}, {}
    for name, own in as_fitted(result, data).items():
        values = np.array(in_memory(own.values), double(own.values.dtype))
        where = (rng.random(values.shape) < defaults.HELD_OUT) & ~np.isnan(values)
        hidden[name] = where, changed(own, values=np.where(where, values, np.nan))
        kept[name] = changed(own, values=np.where(where, np.nan, values))
    refit = quiet_fit(kept, result.components, **(options | {"init": dict(result), "starts": 1}))
    errors = [_errors(refit, name, own)[where] for name, (where, own) in hidden.items()]
    return np.nan_to_num(np.concatenate(errors))


def _errors(result: Result, name: str, data: Data) -> np.ndarray:
    """Each entry's squared error or deviance, over sigma^2."""
    if data.loss is None or not data.loss.deviance:
        errors = np.abs(result.reconstruct(name) - data.values) / data.sigma
        return np.minimum(errors, outlier_limit(data)) ** 2
    values, under = residuals.entrywise(name, data, result.sigma[name])
    return under.each(in_memory(values), absorb(result[name])) / under.sigma**2


def _entries(data: Data) -> int:
    return math.prod(data.values.shape)


def _expected_error(result: Result, problem: Problem) -> list[float]:
    """Akaike's final prediction error, over sigma^2."""
    terms = problem.whole().terms
    squares = sum((1 - result.explained[t.name]) * t.precision / t.weight for t in terms)
    entries = sum(math.prod(term.form.shape) for term in terms)
    fitted = sum(parameters(t.form.shape, len(result.components[t.name])) for t in terms)
    return [float(squares) / entries * (entries + fitted) / max(entries - fitted, 1)]


def _consistency_of_cores(result: Result, problem: Problem) -> float:
    found = [
        residuals.core_consistency(
            projection.core * projection.scale,
            CP(result[name].weights, list(map(lower, projection.bases, result[name].factors))),
        )
        for name, projection in problem.projections.items()
        if projection.core.ndim > 2
    ]
    return min(found, default=np.nan)


def _consistency(result: Result, data: Mapping[str, Data]) -> float:
    tensors = {name: own for name, own in data.items() if len(own.modes) > 2}
    return min(core_consistency(result, tensors).values()) if tensors else np.nan


def _agreement(result: Result) -> float:
    order = np.argsort(result.starts.loss)
    return float(result.starts.match[order[: (len(order) + 1) // 2]].mean())


def _choice(
    ranks: list[int], losses: np.ndarray, sound: np.ndarray, matrices: bool
) -> tuple[int, str]:
    if not sound.any():
        return (
            ranks[0],
            f"No rank is sound; {ranks[0]} is only the lowest tried. Try lower ones.",
        )
    least = np.where(sound, losses.mean(axis=1), np.inf).argmin()
    extra = losses - losses[least]
    close = (
        extra.mean(axis=1)
        <= 2 * extra.std(axis=1) / extra.shape[1] ** 0.5 + 1e-3 * losses[least].mean()
    )
    best = ranks[(sound & close).argmax()]
    tests = f"whose starts agree and whose core consistency is at least {defaults.CONSISTENT}%"
    among = " tried" if matrices else f" {tests}"
    reason = f"Rank {best}: of the ranks{among}, none predicts held-out entries clearly better."
    if (better := losses.mean(axis=1) < 0.9 * losses[least].mean()).any():
        others = np.array(ranks)[better].tolist()
        reason += f" Ranks {others} predict better, but their components are not reliable."
    return best, reason + " It is the highest tried, so try higher ones." * (best == ranks[-1])
