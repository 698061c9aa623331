"""Matplotlib figures of studies, from plain arrays."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.ticker import MaxNLocator

from jaxcpd import defaults
from jaxcpd.plots.figures import grid, text


def rank_figure(table: Any, best: int) -> Any:
    figure, axes = plt.subplots(1, 4, figsize=(13, 3), layout="constrained")
    titles = {
        "explained": "explained share",
        "held_out": "held-out error",
        "core_consistency": "core consistency (0 if below)",
        "split_half": "match",
    }
    for axis, (name, title) in zip(axes, titles.items()):
        values = table[name].clip(lower=0)
        axis.plot(values, "o-", label="between halves")
        axis.plot(values[table.degenerate], "x", color="C3", markersize=11, label="degenerate")
        axis.axvline(best, color="0.6", linestyle="--", zorder=0)
        axis.set(title=title, xlabel="rank")
        axis.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes[1].set_yscale("log" if table.held_out.max() > 20 * table.held_out.min() > 0 else "linear")
    axes[2].set_ylim(-3, 103)
    axes[3].plot(table.agreement, ".:", color="C1", label="between starts")
    axes[3].axhline(defaults.REPLICATES, color="0.85", zorder=0)
    axes[3].set_ylim(-0.03, 1.03)
    axes[3].legend(fontsize=8, loc="lower left")
    return figure


def cosine_figure(cosines: np.ndarray, needed: np.ndarray) -> Any:
    figure, (axis,) = grid(1, 3.2)
    places = np.arange(len(cosines))
    axis.bar(places, cosines, color=np.where(cosines >= needed, "C0", "0.75"))
    axis.hlines(needed, places - 0.45, places + 0.45, color="black", label="needed to be shared")
    axis.set(xlabel="direction", ylabel="cosine between data sets", xticks=places, ylim=(0, 1.05))
    figure.legend(loc="outside upper center")
    return figure


def prediction_figure(panels: Sequence[tuple[Any, np.ndarray, np.ndarray]]) -> Any:
    """For each (label, measured, predicted), the one against the other."""
    figure, axes = grid(len(panels), 3.4)
    for axis, (label, measured, predicted) in zip(axes, panels):
        measured, predicted = (
            own[~np.isnan(measured + predicted)] for own in (measured, predicted)
        )
        many = len(measured) > 2000
        axis.plot(measured, predicted, ".", markersize=1 if many else 6, alpha=0.3 if many else 1)
        ends = [measured.min(), measured.max()] if len(measured) else []
        axis.plot(ends, ends, color="0.7", linewidth=0.8, zorder=0)
        axis.set(xlabel="measured", ylabel="predicted when held out")
        axis.set_title(text(label), fontsize=10)
    return figure
