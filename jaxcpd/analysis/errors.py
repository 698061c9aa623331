"""Standard errors of exactly coupled models."""

from collections.abc import Mapping, Sequence

import numpy as np

from jaxcpd.analysis.fisher import Key, View, variances
from jaxcpd.linalg.cp import CP

Columns = Mapping[str, Mapping[str, Sequence[int]]]
"""By mode and data set, a number for each column; equal numbers are one latent column."""


def standard_errors(
    models: Mapping[str, CP],
    modes: Mapping[str, Sequence[str]],
    columns: Columns,
    masks: Mapping[str, np.ndarray | None],
    precisions: Mapping[str, float],
    noise: Mapping[str, float],
    priors: Mapping[str, list[np.ndarray]] | None = None,
) -> dict[str, CP]:
    """For models with unit-norm columns, fitted with `precisions` to data of deviation `noise`.

    Where each precision is 1 / noise^2 this is the Cramer-Rao bound. Otherwise it is the sandwich
    H^-1 M H^-1, which is minus the derivative of H^-1 in the direction of M. `priors` add to the
    information of each row of each axis.
    """
    sizes = {name: float(np.abs(model.weights).max()) or 1.0 for name, model in models.items()}
    latents: dict[Key, np.ndarray] = {}
    views = []
    for name, (weights, factors) in models.items():
        latents[name,] = weights[None] / sizes[name]
        axes: list[tuple[Key, list[int]]] = [((name,), list(range(len(weights))))]
        for mode, factor in zip(modes[name], factors):
            key, numbers = _latent(mode, name, columns[mode])
            own = [numbers.index(k) for k in columns[mode][name]]
            latents.setdefault(key, np.zeros((len(factor), len(numbers))))[:, own] = np.nan_to_num(
                factor
            )
            axes.append((key, own))
        views.append(View(name, axes, masks[name], (priors or {}).get(name, [])))

    ratios = {name: precisions[name] * noise[name] ** 2 for name in models}
    step = 1e-3 / max(ratios.values())

    def at(shift: float) -> Mapping[Key, np.ndarray]:
        return variances(
            latents,
            views,
            {n: precisions[n] * sizes[n] ** 2 * (1 + shift * r) for n, r in ratios.items()},
        )

    if np.allclose(list(ratios.values()), max(ratios.values()), rtol=1e-9, atol=0):
        found = {key: variance * max(ratios.values()) for key, variance in at(0).items()}
    else:
        below, above = at(-step), at(step)
        found = {key: (below[key] - above[key]) / (2 * step) for key in below}
    errors = {}
    for name, axes, _, _ in views:
        weights, *factors = (np.sqrt(np.maximum(found[key][:, own], 0)) for key, own in axes)
        factors = [np.where(np.isnan(f), np.nan, e) for f, e in zip(models[name].factors, factors)]
        errors[name] = CP(weights[0] * sizes[name], factors)
    return errors


def _latent(mode: str, name: str, columns: Mapping[str, Sequence[int]]) -> tuple[Key, list[int]]:
    """One latent matrix for the mode if any column is shared, and else one for each data set."""
    numbers = sorted({k for own in columns.values() for k in own})
    if len(numbers) < sum(map(len, columns.values())):
        return (mode, "", ""), numbers
    return (mode, name), list(columns[name])
