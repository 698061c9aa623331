"""Cross-validation over whole samples: how well do some data sets predict another?"""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from jaxcpd import defaults
from jaxcpd.analysis.as_fitted import as_fitted, has_offset_along
from jaxcpd.analysis.prediction import like_input
from jaxcpd.api.fit import quiet_fit
from jaxcpd.api.result import Result
from jaxcpd.data import progress
from jaxcpd.data.checks import known, whole
from jaxcpd.data.dataset import Data
from jaxcpd.data.likelihoods import Bernoulli
from jaxcpd.data.preprocess import as_floats, center, in_original_units, is_by_index, redone, undone
from jaxcpd.data.subset import subset
from jaxcpd.linalg.arrays import Scalar, squared
from jaxcpd.linalg.node import changed
from jaxcpd.linalg.products import unfold
from jaxcpd.objective.objective import Objective
from jaxcpd.studies.base import Setting, Study
from jaxcpd.studies.samples import Samples


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(Study):
    """How well a target is predicted for samples that the fit has not seen.

    Errors are over the observed entries of samples with other data. They are in the units before
    `center` and `scale`, unless those gave each sample its own amounts. Those of classes and counts
    are of the predicted probabilities and means.

    Attributes:
        predictions: Shaped like the target, and a `DataArray` if the data has labels.
        error: Their root mean square error: RMSECV.
        baseline: That of the other folds' mean.
        q2: One less the ratio of their squares, in the units that were fitted. It is 1 for perfect
            predictions, and 0 or less if the mean does as well.
        folds: The samples that each fold held out.
        results: Each fold's fit of the others.
    """

    title: ClassVar[str] = "Cross-validation"

    predictions: Any
    q2: float
    folds: list[np.ndarray]
    results: list[Result]
    target: str
    measured: Data
    means: np.ndarray
    over: Samples

    @property
    def error(self) -> float:
        return float(self._errors(None)[0])

    @property
    def baseline(self) -> float:
        return float(self._errors(None)[1])

    @property
    def table(self) -> Any:
        """A `pandas.DataFrame` of the three, for each index of the target's first other mode."""
        import pandas as pd

        error, baseline, q2 = self._errors(self._axis)
        index = pd.Index(self._labels, name=self.measured.modes[self._axis], tupleize_cols=False)
        return pd.DataFrame({"error": error, "baseline": baseline, "q2": q2}, index)

    def plot(self) -> Any:
        """A matplotlib figure of predicted against measured values."""
        from jaxcpd.plots.study_figures import prediction_figure

        both = np.moveaxis(
            np.array([self.measured.values, self.predictions]).real, 1 + self._axis, 0
        )
        if len(both) > defaults.LISTED:
            return prediction_figure([(self.target, both[:, 0].ravel(), both[:, 1].ravel())])
        return prediction_figure(
            [(k, a.ravel(), b.ravel()) for k, (a, b) in zip(self._labels, both)]
        )

    def rows(self) -> list[list[str]]:
        rows = [
            ("all (Q2 as fitted)" if self._scaled else "all", self.error, self.baseline, self.q2)
        ]
        if 1 < len(self._labels) <= defaults.LISTED:
            rows[:0] = zip(self._labels, *self._errors(self._axis))
        return [[self.measured.modes[self._axis], "error", "of the mean", "Q2"]] + [
            [str(label), f"{error:.4g}", f"{baseline:.4g}", f"{q2:.3f}"]
            for label, error, baseline, q2 in rows
        ]

    def verdict(self) -> str:
        what = f"Over {len(self.folds)} folds of the {self.over.describe()}, {self.target!r} is"
        words = f"{what} predicted {'better' if self.q2 > 0 else 'no better'} than by its mean."
        if self._judged < len(self.over.groups):
            words += f" Only {self._judged} samples have both it and other data."
        _, spreads, q2 = self._errors(self._axis)
        small = spreads[q2 < 0] < self.results[0].sigma[self.target]
        if self.q2 > 0 and small.any() and not self._scaled:
            words += (
                " Its small columns are not, as they count as noise beside the rest. Use scale."
            )
        doubted = sum(own.degenerate or not own.converged for own in self.results)
        return words + f" {doubted} of the fits are degenerate or not converged." * bool(doubted)

    @property
    def _scaled(self) -> bool:
        return any(
            step[0] == "scale" for step in self.results[0].preprocessing.get(self.target, ())
        )

    @property
    def _judged(self) -> int:
        seen = ~np.isnan(self.measured.values + np.asarray(self.predictions) + self.means)
        return int(unfold(seen, self.measured.modes.index(self.over.mode)).any(axis=1).sum())

    @property
    def _axis(self) -> int:
        return int(self.measured.modes[0] == self.over.mode)

    @property
    def _labels(self) -> np.ndarray:
        return self.measured.labels.get(self._axis, np.arange(self.means.shape[self._axis]))

    def _errors(self, kept: int | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        axes = tuple(k for k in range(self.means.ndim) if k != kept)
        return _compared(self.measured.values, np.asarray(self.predictions), self.means, axes)


def cross_validate(
    data: Any,
    rank: Any,
    target: str,
    folds: int = defaults.FOLDS,
    *,
    mode: str | None = None,
    groups: Any = None,
    strata: Any = None,
    **options: Any,
) -> CrossValidation:
    """Hold out each fold of the samples in turn, and `predict` data set `target` from the others.

    Each fold is centred, scaled, weighted and fitted without its own samples. With a table of
    concentrations as the target, this is calibration.

    Args:
        data, rank, options: As in `fit`. It may have been through `center` and `scale`.
        folds: How many, up to one for each sample.
        mode, groups, strata: As in `split_half`, but among the target's modes.
    """
    setting, count = Setting.of("cross_validate", data, options), whole(folds, "folds", least=2)
    known([target], setting.sets, "target", "data set")
    if setting.sets[target].slices:
        raise ValueError(f"{target!r} cannot be the target, as each slice has its own profiles.")
    mode = _mode(setting.sets, target, mode)
    samples = Samples.of(setting.sets, mode, groups, strata)
    samples.require(max(count, defaults.FEWEST_TO_DRAW), f"cross_validate with {count} folds")
    parts, setting = samples.folds(count, setting.rng()), setting.from_scratch()
    if isinstance(setting.search.get("shrink"), Result):
        raise ValueError("A result has seen the held-out samples, so it cannot be given as shrink.")

    def fold(rows: np.ndarray) -> tuple[Result, np.ndarray, np.ndarray]:
        rest = setting.of_samples(mode, np.setdiff1d(np.arange(len(samples.groups)), rows))
        sets = {name: _prepared(own, setting.sets[name], mode) for name, own in rest.sets.items()}
        problem = rest._replace(sets=sets).part(rank)
        _check_linked(problem.objective, target, mode)
        result = quiet_fit(problem, **setting.search)
        return result, *_predicted(
            result, sets[target], subset(setting.sets, mode, rows), target, mode
        )

    with setting.running():
        results, fitted, original = zip(*progress.each("fitting folds", fold, parts))
    own = setting.sets[target]
    axis, order = 1 + own.modes.index(mode), np.argsort(np.concatenate(parts))
    measured, predictions, means = np.concatenate(original, axis).take(order, axis)
    values, guesses, usual = np.concatenate(fitted, axis)
    labels = [(name, own.labels.get(k)) for k, name in enumerate(own.modes)]
    study = CrossValidation(
        predictions=like_input(predictions, labels, setting.sets),
        q2=float(_compared(values, guesses, usual, None)[2]),
        folds=parts,
        results=list(results),
        target=target,
        measured=changed(own, values=measured, steps=()),
        means=means,
        over=samples,
    )
    if study._judged < defaults.FEWEST_TO_DRAW:
        raise ValueError(
            f"Too few samples: only {study._judged} have both {target!r} and other data."
        )
    return study


def _mode(sets: Mapping[str, Data], target: str, mode: str | None) -> str:
    modes = sets[target].modes
    counts = {own: sum(own in data.modes for data in sets.values()) for own in modes}
    known([mode] * (mode is not None), modes, "mode", f"mode of {target!r}")
    if counts[mode := mode or max(modes, key=counts.__getitem__)] < 2:
        raise ValueError(f"No other data set has mode {mode!r}, so none can predict {target!r}.")
    return mode


def _check_linked(objective: Objective, target: str, mode: str) -> None:
    own, columns = objective.mode(mode), dict(objective.mode(mode).columns())
    seen = set(columns.pop(target))
    if not own.coupling.shares_rows or seen.isdisjoint(set().union(*columns.values())):
        raise ValueError(
            f"Under its rank and {own.coupling.describe()}, {target!r} shares no scores of mode "
            f"{mode!r} with the other data sets, so they cannot predict it."
        )


def _prepared(part: Data, whole: Data, mode: str) -> Data:
    """Centred and scaled by its own amounts. So are classes, whose mean is in their offset."""
    own = redone(undone(part), part.steps, range(len(part.modes)))
    if (
        isinstance(loss := whole.loss, Bernoulli)
        and loss.offset is not None
        and mode in whole.modes
    ):
        base = center(whole, mode).loss.offset
        own = center(own, mode) if np.array_equal(base, loss.offset) else own
    return own if np.ndim(part.sigma) else changed(own, sigma=part.sigma)


def _predicted(
    result: Result, trained: Data, held: Mapping[str, Data], target: str, mode: str
) -> tuple[np.ndarray, np.ndarray]:
    """The target's values, predictions and means, stacked: as fitted, and in original units."""
    given = {name: own for name, own in held.items() if mode in own.modes}
    for name, own in given.items():
        if isinstance(own.loss, Bernoulli) and not has_offset_along(own.loss, own.modes, mode):
            given[name] = changed(own, loss=None)  # The fold's own base rate takes its place.
    own = as_fitted(result, {target: given.pop(target)}, mode)[target]
    values = as_floats(own)
    if own.loss is not None and has_offset_along(own.loss, own.modes, mode):
        given[target] = changed(held[target], values=np.full(values.shape, np.nan))
    predicted = np.asarray(result.predict(given, target, mode))
    axis, seen = own.modes.index(mode), ~np.isnan(earlier := as_floats(trained))
    total = np.where(seen, _exposure(trained), 0).sum(axis, keepdims=True)
    rates = earlier.sum(axis, where=seen, keepdims=True) / np.where(total > 0, total, np.nan)
    fitted = np.stack(np.broadcast_arrays(values, predicted, _exposure(own) * rates))
    # A sample's own mean or size would carry its measured values into the prediction.
    leaks = any(is_by_index(kind, k, [axis]) for kind, k, _ in own.steps)
    return fitted, in_original_units(fitted, () if leaks else own.steps)


def _exposure(data: Data) -> Scalar:
    exposure = None if data.loss is None else data.loss.exposure()
    return 1.0 if exposure is None else exposure


def _compared(
    measured: np.ndarray, predicted: np.ndarray, means: np.ndarray, axes: tuple[int, ...] | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The two root mean square errors, and Q2. What has no prediction counts in neither."""
    seen = ~np.isnan(measured + predicted + means)
    with np.errstate(all="ignore"):  # A column may be empty, or constant.
        error, baseline = (
            squared(guess - measured).sum(axes, where=seen) / seen.sum(axes)
            for guess in (predicted, means)
        )
        return error**0.5, baseline**0.5, 1 - error / baseline
