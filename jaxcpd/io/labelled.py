"""A result as an xarray data set."""

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcpd.data.dataset import all_modes
from jaxcpd.io.saved_names import unused
from jaxcpd.results.record import Record

if TYPE_CHECKING:
    import xarray as xr


def to_xarray(result: Record) -> "xr.Dataset":
    import pandas as pd
    import xarray as xr

    modes = all_modes(result.modes.values())
    coords: dict[str, Any] = {}
    variables: dict[str, Any] = {}
    dimensions: dict[tuple[str, str | None], str] = {}
    agreements: dict[tuple[str, ...], bool] = {}
    taken = set(modes)

    def fresh(name: str) -> str:
        taken.add(name := unused(name, taken))
        return name

    def index(labels: np.ndarray) -> pd.Index:
        return pd.Index(labels, dtype=object if labels.dtype == object else None)

    def dimension(stem: str, owner: str, everyone: Mapping[str, np.ndarray]) -> str:
        """One name if all who have the axis agree on it, and else one for each."""
        own, party = index(everyone[owner]), (stem, *everyone)
        if party not in agreements:
            agreements[party] = all(own.equals(index(labels)) for labels in everyone.values())
        agreed = agreements[party]
        key = stem, None if agreed else owner
        if key not in dimensions:
            dimensions[key] = stem if agreed else fresh(f"{stem} ({owner})")
            coords[dimensions[key]] = dimensions[key], own
        return dimensions[key]

    @functools.cache
    def rows(mode: str) -> dict[str, np.ndarray]:
        owners = [name for name, own in result.modes.items() if mode in own]
        return {
            n: result.labels.get((n, mode), np.arange(len(result.factor(n, mode)))) for n in owners
        }

    stem = fresh("component")
    components = {name: np.array(own) for name, own in result.components.items()}

    def latent_columns(owner: str, count: int) -> str:
        return dimension(stem, owner, components | {owner: np.arange(count)})

    for name, (weights, _) in result.models.items():
        columns = dimension(stem, name, components)
        about = {"data_set": name, "sigma": result.sigma[name], "explained": result.explained[name]}
        variables[fresh(f"weights.{name}")] = columns, weights, about
        for mode in dict.fromkeys(result.modes[name]):
            if isinstance(factor := result.factor(name, mode), list):
                slices, factor = result.evolving[name], np.concatenate(factor)
                dim, each = dimension(mode, name, {name: slices.labels}), rows(slices.by)[name]
                coords[fresh(f"{mode}.{slices.by}")] = (
                    dim,
                    index(each.repeat(slices.lengths)).values,
                )
            else:
                dim = dimension(mode, name, rows(mode))
            about = {"data_set": name, "mode": mode}
            variables[fresh(f"factor.{name}.{mode}")] = (dim, columns), factor, about
    for mode in (mode for mode in result.couplings if mode in result.latents):
        latent, axes = result.latents[mode], rows(mode)
        owner = unused(f"latent {mode}", components)
        same = [labels for labels in axes.values() if len(labels) == len(latent)]
        along = same[0] if same else np.arange(len(latent))
        variables[fresh(f"latent.{mode}")] = (
            (dimension(mode, owner, axes | {owner: along}), latent_columns(owner, latent.shape[1])),
            latent,
            {"mode": mode, "coupling": result.couplings[mode]},
        )
    if (tied := result.tied_weights) is not None:
        columns = latent_columns(unused("tied", components), len(tied))
        variables[fresh("tied_weights")] = columns, tied
    return xr.Dataset(variables, coords, _attributes(result))


def _attributes(result: Record) -> dict[str, Any]:
    """The seed is text, since it can be larger than any integer of NetCDF."""
    outcome = {
        "loss": result.loss,
        "converged": int(result.converged),
        "degenerate": int(result.degenerate),
    }
    notes = {"notes": "\n".join(result.notes)} if result.notes else {}
    settings = {k: v if k == "starts" else str(v) for k, v in result.settings.items()}
    return outcome | settings | notes
