"""A result as an xarray data set."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import xarray as xr

    from jaxcpd.api.result import Result


def to_xarray(result: "Result") -> "xr.Dataset":
    import xarray as xr

    coords: dict[str, Any] = {}

    def dimension(stem: str, owner: str, everyone: Mapping[str, np.ndarray]) -> str:
        """One name if all who have the axis agree on it, and else one for each."""
        agreed = all(np.array_equal(labels, everyone[owner]) for labels in everyone.values())
        name = stem if agreed else f"{stem} ({owner})"
        coords[name] = everyone[owner]
        return name

    def rows(mode: str) -> dict[str, np.ndarray]:
        owners = [name for name, own in result.modes.items() if mode in own]
        return {
            n: result.labels.get((n, mode), np.arange(len(result.factor(n, mode)))) for n in owners
        }

    stem = "component"
    while any(stem in own for own in result.modes.values()):
        stem += "_"
    components = {name: np.array(own) for name, own in result.components.items()}
    variables: dict[str, Any] = {}
    for name, (weights, factors) in result.models.items():
        columns = dimension(stem, name, components)
        about = {"sigma": result.sigma[name], "explained": result.explained[name]}
        variables[f"weights.{name}"] = (columns, weights, about)
        for mode, factor in zip(result.modes[name], factors):
            variables[f"factor.{name}.{mode}"] = (
                (dimension(mode, name, rows(mode)), columns),
                factor,
            )
    for mode in (mode for mode in result.couplings if mode in result.latents):
        latent, axes, owner = result.latents[mode], rows(mode), f"latent {mode}"
        same = [labels for labels in axes.values() if len(labels) == len(latent)]
        index = same[0] if same else np.arange(len(latent))
        columns = dimension(stem, owner, components | {owner: np.arange(latent.shape[1])})
        variables[f"latent.{mode}"] = (
            (dimension(mode, owner, axes | {owner: index}), columns),
            latent,
        )
    about = {
        "loss": result.loss,
        "converged": int(result.converged),
        "degenerate": int(result.degenerate),
    }
    return xr.Dataset(variables, coords, about)
