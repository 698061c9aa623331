"""The bootstrap over samples (Kiers 2004): how much would other samples change the model?"""

import dataclasses
from pathlib import Path
from typing import Any, ClassVar

import jax
import numpy as np

from jaxcpd import defaults
from jaxcpd.analysis.scores import noise_variance
from jaxcpd.api.fit import fit
from jaxcpd.api.init import given_models, given_params
from jaxcpd.api.result import Result
from jaxcpd.data.checks import fits_in_memory, positive, whole
from jaxcpd.io.export import write_tables
from jaxcpd.linalg.arrays import double
from jaxcpd.linalg.cp import CP
from jaxcpd.linalg.trees import moved, rows_of, stacked
from jaxcpd.multistart.executor import LOCAL
from jaxcpd.objective.gauge import unsorted
from jaxcpd.objective.objective import Models
from jaxcpd.plots import views
from jaxcpd.problem.prepare import prepare
from jaxcpd.problem.prepared import Model
from jaxcpd.solvers.driver import Code
from jaxcpd.studies.base import Setting, Study
from jaxcpd.studies.components import Components
from jaxcpd.studies.draws import is_exchangeable, refits
from jaxcpd.studies.own_noise import own_variances
from jaxcpd.studies.samples import Samples


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(Study):
    """How the model varies over draws of the samples.

    Attributes:
        standard_errors: By data set, a `CP` shaped like its model in `result`. Those of the scores
            and weights also count each sample's own noise, which no draw changes. They are NaN for
            a component that is not unique.
        result: The fit of all the samples.
        draws: By data set, a `CP` with the draws along a first axis, in the order and signs of
            `result`. Each has scores for all samples.
        match: Draws x components: the match with `result`, as in `split_half` but over all modes.
        unmatched: How many draws have a component with a match below 0.7.
        unfinished: How many did not converge. Both kinds are left out of a component's errors if
            they are at most 5% of the draws. Leaving out more would hide how unsure it is.
    """

    title: ClassVar[str] = "Bootstrap"

    standard_errors: dict[str, CP]
    result: Result
    draws: dict[str, CP]
    match: np.ndarray
    unfinished: int
    rough: list[str]
    labels: list[str]
    over: Samples
    freedom: float

    @property
    def unmatched(self) -> int:
        return int((self.match < defaults.MATCHES).any(axis=1).sum())

    def intervals(self, level: float = 0.95) -> tuple[dict[str, CP], dict[str, CP]]:
        """The lower and upper ends, each as {name: `CP`}: by Student's t, cut by `NonNegative`."""
        from scipy.special import stdtrit

        if positive(level, "level") >= 1:
            raise ValueError(f"level must be below 1, such as 0.95, not {level}.")
        if any(np.iscomplexobj(model.factors[0]) for model in self.draws.values()):
            raise ValueError("Complex numbers have no intervals. Use standard_errors.")
        size = stdtrit(self.freedom, (1 + level) / 2)
        lower, upper = (moved(self.result.models, k, self.standard_errors) for k in (-size, size))
        for name, (_, factors) in lower.items():
            for axis, mode in enumerate(self.result.modes[name]):
                if mode in self.result.nonnegative:
                    kept = (self.draws[name].factors[axis] >= 0).all(axis=(0, 1))
                    factors[axis] = np.where(kept, np.maximum(factors[axis], 0), factors[axis])
        return lower, upper

    @property
    def table(self) -> Any:
        """A `pandas.DataFrame` with a row for each entry of each factor, and its 95% interval."""
        import pandas as pd

        parts, columns = {}, {"value": self.result.models} | self._estimates()
        for name, modes in self.result.modes.items():
            for axis, mode in enumerate(modes):
                rows = [views.labels_of(self.result, name, mode), self.result.components[name]]
                cells = {key: own[name].factors[axis].ravel() for key, own in columns.items()}
                parts[name, mode] = pd.DataFrame(cells, pd.MultiIndex.from_product(rows))
        return pd.concat(parts, names=["data set", "mode", "index", "component"])

    def to_csv(self, folder: Any) -> list[Path]:
        """Write errors and 95% intervals as `Result.to_csv` does, as in `weights.NAME.lower`."""
        paths = []
        for kind, models in self._estimates().items():
            own = dataclasses.replace(self.result, models=models, latents={}, tied_weights=None)
            tables = own.to_xarray()
            paths += write_tables(
                folder, tables.rename({n: f"{n}.{kind}" for n in tables.data_vars})
            )
        return paths

    def _estimates(self) -> dict[str, Models]:
        lower, upper = self.intervals()
        return {"standard_error": self.standard_errors, "lower": lower, "upper": upper}

    def plot(self) -> Any:
        """A matplotlib figure of the factors, with their 95% intervals."""
        return views.factors(self.result, bounds=self.intervals())

    def rows(self) -> list[list[str]]:
        rows = [
            ["data set", "component", "weight", "standard error", "relative error of its columns"]
        ]
        for name, (weights, factors) in self.standard_errors.items():
            for k, number in enumerate(self.result.components[name]):
                typical = (
                    f"{mode} {np.nansum(factor[:, k] ** 2) ** 0.5 / size + 0 * weights[k]:.1%}"
                    for mode, factor, own in zip(
                        self.result.modes[name], factors, self.result[name][1]
                    )
                    for size in [np.nansum(abs(own[:, k]) ** 2) ** 0.5 or 1]
                )
                weight = f"{self.result[name].weights[k]:.5g}"
                rows.append([name, str(number), weight, f"{weights[k]:.2g}", ", ".join(typical)])
        return rows

    def verdict(self) -> str:
        words = f"{len(self.match)} draws of the {self.over.describe()}. "
        counts = zip(self.labels, (self.match < defaults.MATCHES).sum(axis=0))
        each = ", ".join(f"component {label} in {count}" for label, count in counts if count)
        words += (
            f"{self.unmatched} do not match the fit ({each})." if each else "All match the fit."
        )
        words += f" {self.unfinished} did not converge." * bool(self.unfinished)
        words += " Components that are not unique have no errors." * (not self.result.starts.unique)
        if self.rough:
            words += (
                f" Those are too many to leave out for components {', '.join(self.rough)}, whose "
                "errors are therefore large, and rough."
            )
        return words


def bootstrap(
    data: Any,
    rank: Any,
    draws: int = defaults.DRAWS,
    mode: str | None = None,
    *,
    groups: Any = None,
    strata: Any = None,
    **options: Any,
) -> Bootstrap:
    """Refit the model to samples drawn with replacement, for standard errors and intervals.

    Each draw starts from the fit of all samples, and keeps its sigmas and priors. Where a penalty,
    prior or loose coupling acts on the scores, samples get random weights and none is left out.

    Args:
        data, rank, options: As in `fit`.
        mode, groups, strata: As in `split_half`. A group is drawn whole, and within its stratum.
    """
    setting, draws = Setting.of("bootstrap", data, options), whole(draws, "draws", least=2)
    if evolving := [name for name, own in setting.sets.items() if own.slices]:
        raise ValueError(
            f"bootstrap cannot draw the slices of {evolving[0]!r}, since each has profiles that no "
            "other draw shares. Use split_half."
        )
    samples = Samples.of(setting.sets, mode, groups, strata)
    samples.require(samples.strata.max() + defaults.FEWEST_TO_DRAW, "bootstrap")
    with setting.running():
        problem = setting.problem(rank)
        fits_in_memory(64 * draws * problem.objective.size, f"Keeping {draws} draws", "Use fewer.")
        result = fit(problem, **setting.search)
        problem = prepare(problem, None, Model(shrink=result), LOCAL)
        full = problem.whole()
        params = given_params(full, given_models(problem, result), result, double(problem.dtype))
        frequencies = samples.draws(draws, setting.rng(), not is_exchangeable(full, samples.mode))
        compress = setting.search.get("compression", True) is not None
        solver, dispersion = setting.search.get("solver"), _dispersion(result)
        ends = refits(full, params, samples.mode, frequencies, solver, compress, dispersion)
        components = Components.of(full, result, samples.mode, True)
        models = stacked([unsorted(full, end.params) for end in ends])
        models, match = components.aligned(result.models, _blanked(models, result))
        own = own_variances(full, result, samples.mode)
    unfinished = np.array([end.code != Code.CONVERGED for end in ends])
    astray = ~(match >= defaults.MATCHES) | unfinished[:, None]
    rough = astray.mean(axis=0) > defaults.FEW_ASTRAY
    # Like residuals, draws vary less by each parameter that a loading's regression takes.
    freedom = max(samples.size - samples.strata.max() - len(components.links), 1)
    variances = _variances(models, components.by_column(~astray | rough))
    blanks = components.by_column(np.where(_not_unique(components, result), np.nan, 0))
    variances = {
        n: CP(w + blanks[n], [f + blanks[n] for f in fs]) for n, (w, fs) in variances.items()
    }
    errors = jax.tree.map(lambda v, add: (v * samples.size / freedom + add) ** 0.5, variances, own)
    return Bootstrap(
        standard_errors={name: errors[name] for name in result},
        result=result,
        draws={name: models[name] for name in result},
        match=match,
        unfinished=int(unfinished.sum()),
        rough=[label for label, holds in zip(components.labels, rough) if holds],
        labels=components.labels,
        over=samples,
        freedom=freedom,
    )


def _not_unique(components: Components, result: Result) -> np.ndarray:
    """Those on which equally good starts disagree. A draw stays by the one that it began at."""
    starts = result.starts
    if starts.unique:
        return np.zeros(len(components.links), bool)
    equals = stacked([starts[k] for k in np.argsort(starts.loss)[: starts.at_best.sum()]])
    best = rows_of(components.aligned(result.models, equals)[0], 0)
    differ = components.aligned(best, equals)[1].min(axis=0) < defaults.SAME_OPTIMUM
    return differ | ~differ.any()


def _variances(draws: Models, kept: dict[str, np.ndarray]) -> Models:
    """Over the draws that are `kept` for each column."""
    return {
        name: CP(
            weights.var(axis=0, ddof=1, where=kept[name]),
            [factor.var(axis=0, ddof=1, where=kept[name][:, None]) for factor in factors],
        )
        for name, (weights, factors) in draws.items()
    }


def _dispersion(result: Result) -> float:
    return min(noise_variance(result, name) for name in result)


def _blanked(models: Models, result: Result) -> Models:
    """NaN where no data determines an entry. It is still the zero that it began as."""
    return {
        name: CP(weights, [f + 0 * own for f, own in zip(factors, result[name].factors)])
        for name, (weights, factors) in models.items()
    }
