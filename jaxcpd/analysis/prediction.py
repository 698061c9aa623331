"""Scores and predictions for new samples."""

from typing import Any, NamedTuple

import numpy as np

from jaxcpd.analysis.as_fitted import as_fitted, given_sets, has_offset_along
from jaxcpd.analysis.damping import damped
from jaxcpd.analysis.new_slices import NewSlices
from jaxcpd.analysis.reweighted import Observed, scored
from jaxcpd.analysis.scores import Scores, with_rows
from jaxcpd.data.align import align
from jaxcpd.data.checks import known
from jaxcpd.data.dataset import Data, Steps
from jaxcpd.data.evolving import profiles
from jaxcpd.data.gather import named_sets
from jaxcpd.data.likelihoods import Likelihood
from jaxcpd.data.losses import Loss
from jaxcpd.data.preprocess import in_original_units, is_by_index
from jaxcpd.linalg.cp import CP, absorb, expand
from jaxcpd.linalg.node import changed
from jaxcpd.linalg.products import as_stack
from jaxcpd.results.losses import loss_of
from jaxcpd.results.record import Record, dense


class Cohort(NamedTuple):
    """New indices of a mode: their data as the fit would have it, any labels, and their scores."""

    mode: str
    sets: dict[str, Data]
    labels: np.ndarray | None
    scores: Scores
    shares: dict[str, np.ndarray]
    """By data set, the share of its entries that each index has."""
    sliced: dict[str, NewSlices]

    def model(self, result: Record, name: str) -> CP:
        rows = self.seen_by(result, name).rows
        if name in self.sliced:
            return self.sliced[name].model(result, rows)
        return with_rows(result[name], result.modes[name], self.mode, rows)

    def seen_by(self, result: Record, name: str) -> Scores:
        own = self.scores.of_columns(result.columns[self.mode][name])
        return damped(result, self.mode, name, own, self.shares)


def reconstruct(result: Record, name: str, original: bool) -> Any:
    known([name], result.models, "reconstruct", "data set")
    model = result[name]
    for mode, tested in result.slopes.items():
        if name in tested and not tested[name][1].all():
            rows = result.factor(name, mode)
            sure = Scores(rows, np.zeros((*rows.shape, 1)) * rows[:, None])
            shares = {other: own for other, (_, own) in tested.items()}
            model = with_rows(
                model, result.modes[name], mode, damped(result, mode, name, sure, shares).rows
            )
    steps = result.preprocessing.get(name, ()) if original else ()
    slices, loss = result.evolving.get(name), loss_of(result, name)
    if slices is None:
        return in_original_units(_mean(loss, dense(model)), steps)
    axes = by, axis = slices.axes(result.modes[name])
    each = np.moveaxis(in_original_units(_mean(loss, _padded(model, axes)), steps), axes, (0, 1))
    return [np.moveaxis(own, 0, axis - (by < axis)) for own in slices.split(each)]


def _padded(model: CP, axes: tuple[int, int]) -> np.ndarray:
    """The slices of a model with an evolving mode, with NaN beyond their ends."""
    scores, stack = (model.factors[axis] for axis in axes)
    first = as_stack(profiles(stack, len(scores)) * scores[:, None])
    rows = dense(
        CP(model.weights, [first, *(f for k, f in enumerate(model.factors) if k not in axes)])
    )
    return np.moveaxis(rows.reshape(len(scores), -1, *rows.shape[1:]), (0, 1), axes)


def _mean(loss: Loss | None, modelled: np.ndarray) -> np.ndarray:
    return modelled if loss is None else loss.mean(modelled)


def sample_mode(result: Record, mode: str | None) -> str:
    """The mode given, or else that of any slices, or the first that the most data sets have."""
    known([mode] if mode is not None else [], result.columns, "mode", "mode")
    modes = [name for own in result.modes.values() for name in own]
    sliced = [own.by for own in result.evolving.values()]
    return max(sliced or modes, key=modes.count) if mode is None else mode


def cohort(result: Record, data: Any, mode: str | None, prepared: bool) -> Cohort:
    if "prepared" in result.settings and not (result.preprocessing or prepared):
        raise ValueError(
            f"This model is of data after {result.settings['prepared']}, and does not hold those "
            "means and scales. Apply the fitted data's to the new data, and pass prepared=True."
        )
    mode = sample_mode(result, mode)
    if mode not in result.scored:
        raise ValueError(
            f"New indices of mode {mode!r} have no common scores under its coupling, "
            f"{result.couplings[mode]}."
        )
    sets, labels = align(as_fitted(result, data, mode, prepared), lambda name, own: own == mode)
    observed = [
        (NewSlices if d.slices else Observed).of(result, n, d, mode) for n, d in sets.items()
    ]
    found, evidence = scored(result, mode, observed)
    shares = {own.name: own.shares for own in evidence}
    sliced = {own.name: own for own in observed if isinstance(own, NewSlices)}
    return Cohort(mode, sets, labels.get((evidence[0].name, mode)), found, shares, sliced)


def transform(result: Record, data: Any, mode: str | None, prepared: bool) -> Any:
    new = cohort(result, data, mode, prepared)
    columns = "component" + "_" * (new.mode == "component")
    axes = [(new.mode, new.labels), (columns, np.arange(new.scores.rows.shape[1]))]
    return like_input(new.scores.rows, axes, given_sets(result, data))


def predict(
    result: Record,
    data: Any,
    name: str,
    mode: str | None,
    prepared: bool,
    original: bool,
    std: bool,
) -> Any:
    known([name], result.models, "predict", "data set")
    if name in result.evolving:
        raise ValueError(
            f"Data set {name!r} cannot be predicted, since each slice has profiles of its own. "
            "transform gives its scores."
        )
    mode = sample_mode(result, mode)
    known([mode], result.modes[name], "predict", f"mode of {name!r}")
    new = cohort(result, data, mode, prepared)
    own, modes = new.seen_by(result, name), result.modes[name]
    if unknown := np.flatnonzero(np.isnan(own.rows).all(axis=0)).tolist():
        raise ValueError(f"The data given does not determine components {unknown} of {name!r}.")
    steps = _steps(result, new, name) if original else ()
    axes = [(m, new.labels if m == mode else result.labels.get((name, m))) for m in modes]
    loss, modelled = _loss(result, new, name), dense(with_rows(result[name], modes, mode, own.rows))
    mean = in_original_units(_mean(loss, modelled), steps)
    if not std:
        return like_input(mean, axes, given_sets(result, data))
    sizes = tuple(step for step in steps if step[0] == "scale")
    variance = _spread(result, name, mode, own.covariances)
    if isinstance(loss, Likelihood):
        variance = loss.variance(modelled, variance, result.sigma[name])
    elif (noise := result.noise[name]) is not None:
        variance = variance + noise**2
    else:
        raise ValueError(
            f"return_std needs one noise level for all entries of {name!r}. With a sigma for each "
            "entry or a loss of your own, there is none."
        )
    deviation = in_original_units(np.sqrt(variance), sizes)
    deviation[np.isnan(mean)] = np.nan
    given = given_sets(result, data)
    return like_input(mean, axes, given), like_input(deviation, axes, given)


def like_input(values: np.ndarray, axes: list[tuple[str, np.ndarray | None]], data: Any) -> Any:
    """A `DataArray` with these modes and labels, if the data has any labels."""
    if len(dict(axes)) < len(axes) or not any(own.labels for own in named_sets(data).values()):
        return values
    import xarray as xr

    coords = {mode: (mode, labels) for mode, labels in axes if labels is not None}
    return xr.DataArray(values, coords, list(dict(axes)))


def _steps(result: Record, new: Cohort, name: str) -> Steps:
    steps, axes = result.preprocessing.get(name, ()), [result.modes[name].index(new.mode)]
    if not any(is_by_index(kind, axis, axes) for kind, axis, _ in steps):
        return steps
    if name not in new.sets or not new.sets[name].steps:
        raise ValueError(
            f"Each index of mode {new.mode!r} of {name!r} was centred or scaled by its own "
            "amounts, so new ones have original units only if that data set is given, as measured."
        )
    return new.sets[name].steps


def _loss(result: Record, new: Cohort, name: str) -> Loss | None:
    """Samples whose offsets are unknown get one of 1."""
    if name in new.sets:
        return new.sets[name].loss
    loss = loss_of(result, name)
    unknown = loss is not None and has_offset_along(loss, result.modes[name], new.mode)
    return changed(loss, offset=None) if unknown else loss


def _spread(result: Record, name: str, mode: str, covariances: np.ndarray) -> np.ndarray:
    """The variance that the scores' uncertainty gives each modelled value."""
    if result.modes[name].count(mode) > 1:
        raise ValueError(f"return_std needs data set {name!r} to have mode {mode!r} only once.")
    axis = result.modes[name].index(mode)
    pairs = [f.conj()[:, None, :] * f[:, :, None] for f in absorb(result[name], axis - 1)]
    pairs[axis] = covariances.conj()
    of_scores = expand([pair.reshape(len(pair), -1) for pair in pairs]).real
    return np.maximum(of_scores, 0)
