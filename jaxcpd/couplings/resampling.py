"""The matrix of the commonest linear coupling."""

from typing import Any, Literal

import numpy as np


def resampling(
    latent: Any, own: Any, method: Literal["interpolate", "average"] = "interpolate"
) -> np.ndarray:
    """The matrix H, for `Linear`, that turns values on one axis into values on another.

    Args:
        latent: The positions of the latent axis, usually those of the finest instrument.
        own: The positions at which a data set was measured, within the range of `latent`. Either
            axis may be in any order, and both may be dates. With "average" it may instead hold a
            (low, high) pair for each index.
        method: "interpolate" reads the latent values at each position, linearly between
            neighbours. "average" takes the mean of those in a bin around it; a bin reaches halfway
            to the next position.
    """
    if method not in ("interpolate", "average"):
        raise ValueError(f"method must be 'interpolate' or 'average', not {method!r}.")
    latent, own = np.asarray(latent), np.asarray(own)
    if latent.dtype.kind in "mM" and latent.size:
        latent, own = ((axis - latent.min()) / np.timedelta64(1, "s") for axis in (latent, own))
    latent, own = latent.astype(float), own.astype(float)
    bands = method == "average" and own.shape[1:] == (2,)
    if latent.ndim != 1 or (own.ndim != 1 and not bands) or not (latent.size and own.size):
        raise ValueError("Each axis must be a list of one or more positions.")
    if not (np.isfinite(latent).all() and np.isfinite(own).all()):
        raise ValueError("The positions on an axis must be finite.")
    if len(np.unique(latent)) < len(latent):
        raise ValueError("The latent axis has the same position twice.")
    if method == "interpolate":
        return _interpolation(latent, own)
    low, high = own.T if bands else _bins(own)
    inside = (latent >= low[:, None]) & (
        (latent <= high[:, None]) if bands else (latent < high[:, None])
    )
    if not inside.any(axis=1).all():
        raise ValueError(
            f"No latent position lies in the bin of {own[~inside.any(axis=1)][0]}. "
            "Use a finer latent axis, or method='interpolate'."
        )
    return inside / inside.sum(axis=1, keepdims=True)


def _interpolation(latent: np.ndarray, own: np.ndarray) -> np.ndarray:
    slack = 1e-9 * np.ptp(latent)
    if own.min() < latent.min() - slack or own.max() > latent.max() + slack:
        raise ValueError(
            f"The positions run from {own.min():g} to {own.max():g}, beyond the latent axis, which "
            f"runs from {latent.min():g} to {latent.max():g}. Crop the data, or extend that axis."
        )
    order = np.argsort(latent)
    place = np.interp(own, latent[order], np.arange(len(latent)))
    return np.maximum(1 - np.abs(place[:, None] - np.argsort(order)), 0)


def _bins(centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    points, position = np.unique(centres, return_inverse=True)
    if len(points) == 1:
        return np.full(len(centres), -np.inf), np.full(len(centres), np.inf)
    padded = np.pad(points, 1, "reflect", reflect_type="odd")
    edges = (padded[1:] + padded[:-1]) / 2
    return edges[position], edges[position + 1]
