"""Matplotlib figures, from plain arrays."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.ticker import MaxNLocator

_OVERLAID = 5
"""The most components drawn on one baseline. More get a baseline each."""


class Panel(NamedTuple):
    """One factor, with the label of each row, and its standard errors if it has any."""

    title: str
    labels: np.ndarray
    factor: np.ndarray
    components: Sequence[int]
    errors: np.ndarray | None


def text(label: Any, width: int = 40) -> str:
    """A label that matplotlib shows as it is, shortened in the middle to fit."""
    words = " ".join(str(label).split())
    if len(words) > width:
        words = words[: width // 2] + "\N{HORIZONTAL ELLIPSIS}" + words[1 - width // 2 :]
    return words.replace("$", r"\$")


def factor_figure(panels: Sequence[Panel]) -> Any:
    """Each factor over its axis, with 95% intervals. Of complex ones the real part is drawn."""
    rank = max(len(panel.components) for panel in panels)
    figure, axes = _grid(len(panels), 3.4 if rank <= _OVERLAID else 1.6 + 0.27 * rank)
    lines = {}
    for axis, (title, labels, factor, components, errors) in zip(axes, panels):
        places, named = _axis(axis, labels)
        stacked = rank > _OVERLAID
        for column, component in enumerate(components):
            values, colour = factor[:, column].real, f"C{component % 10}"
            gain = 0.45 / (np.abs(np.nan_to_num(values)).max() or 1) if stacked else 1
            values = gain * values - column * stacked
            style = ".-" if len(places) <= 40 else "-"
            axis.axhline(-column * stacked, color="0.85", linewidth=0.8, zorder=0)
            (lines[component],) = axis.plot(
                places, values, style, color=colour, linewidth=0.6 if named else 1.2
            )
            if errors is not None:
                half = 1.96 * gain * errors[:, column]
                axis.fill_between(
                    places,
                    values - half,
                    values + half,
                    color=colour,
                    alpha=0.25,
                    linewidth=0,
                )
        if stacked:
            axis.set_yticks(-np.arange(len(components)), list(map(str, components)))
            axis.set_ylabel("component")
        axis.set_title(title + " (real part)" * np.iscomplexobj(factor), fontsize=10)
    if rank <= _OVERLAID:
        names = [f"component {k}" for k in sorted(lines)]
        figure.legend(
            [lines[k] for k in sorted(lines)],
            names,
            loc="outside upper center",
            ncols=min(len(lines), 5),
        )
    return figure


def weight_figure(shares: Mapping[str, Mapping[int, float]]) -> Any:
    """By data set, each component's size beside that of the data set's largest."""
    components = sorted({k for own in shares.values() for k in own})
    grid = np.array([[own.get(k, np.nan) for k in components] for own in shares.values()])
    size = (3.5 + 0.45 * max(len(components), 5), 1.2 + 0.4 * len(shares))
    figure, axis = plt.subplots(figsize=size, layout="constrained")
    axis.imshow(grid, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for (row, column), share in np.ndenumerate(grid):
        words, colour = (
            "" if np.isnan(share) else f"{share:.2f}",
            "white" if share > 0.6 else "black",
        )
        axis.text(column, row, words, ha="center", va="center", color=colour, fontsize=8)
    axis.set_xticks(range(len(components)), list(map(str, components)))
    axis.set_yticks(range(len(shares)), [text(name, 28) for name in shares])
    axis.set(xlabel="component", title="Weight, relative to the largest")
    return figure


def start_figure(loss: np.ndarray, match: np.ndarray, status: np.ndarray) -> Any:
    figure, (left, right) = _grid(2, 3.2)
    order = np.argsort(loss)[: np.isfinite(loss).sum()]
    excess = (loss - loss.min()) / max(abs(loss.min()), 1e-6)
    for kind in np.unique(status[order]):
        places = np.flatnonzero(status[order] == kind)
        left.semilogy(
            places, np.maximum(excess[order][places], 1e-9), "o", markersize=4, label=kind
        )
        right.plot(places, match[order][places], "o", markersize=4)
    left.set(
        ylabel="loss above the best, relative", ylim=(3e-10, max(3 * excess[order].max(), 1e-3))
    )
    right.set(ylabel="match score with the best", ylim=(-0.03, 1.05))
    left.legend()
    for axis in (left, right):
        axis.set_xlabel("starts, best first")
        axis.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def residual_figure(panels: Mapping[str, tuple[np.ndarray, np.ndarray, np.ndarray]]) -> Any:
    """Residual against leverage, by title, for (labels, leverage, residual); extremes are named."""
    figure, axes = _grid(len(panels), 3.4)
    for axis, (title, (labels, leverage, residual)) in zip(axes, panels.items()):
        axis.plot(leverage, residual, ".")
        for k in {int(np.nan_to_num(values).argmax()) for values in (leverage, residual)}:
            side = "right" if leverage[k] > np.nanmax(leverage) / 2 else "left"
            where = {"xytext": (0, 4), "textcoords": "offset points", "ha": side, "fontsize": 8}
            axis.annotate(text(labels[k], 20), (leverage[k], residual[k]), **where)
        axis.set(xlabel="leverage", ylabel="residual / sigma")
        axis.set_title(title, fontsize=10)
        axis.margins(0.1, 0.15)
    return figure


def rank_figure(table: Any, best: int) -> Any:
    figure, axes = plt.subplots(1, 4, figsize=(13, 3), layout="constrained")
    titles = [
        "explained share",
        "held-out error",
        "core consistency (0 if below)",
        "agreement of starts",
    ]
    for axis, title, (_, values) in zip(axes, titles, table.items()):
        axis.plot(table.index, values.clip(lower=0), "o-")
        axis.axvline(best, color="0.6", linestyle="--", zorder=0)
        axis.set(title=title, xlabel="rank")
        axis.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes[2].set_ylim(-3, 103)
    axes[3].set_ylim(-0.03, 1.03)
    axes[1].set_yscale("log" if table.held_out.max() > 20 * table.held_out.min() > 0 else "linear")
    return figure


def _grid(count: int, height: float) -> tuple[Any, Any]:
    columns = 2 if count == 4 else min(count, 3)
    rows = math.ceil(count / columns)
    size = (max(4.3 * columns, 6.5), height * rows)
    figure, axes = plt.subplots(rows, columns, figsize=size, layout="constrained", squeeze=False)
    for spare in axes.ravel()[count:]:
        spare.remove()
    return figure, axes.ravel()[:count]


def _axis(axis: Any, labels: np.ndarray) -> tuple[np.ndarray, bool]:
    """Where the rows stand, and whether their labels are names rather than positions."""
    # Numbers in no order, such as those of subjects, are names.
    if labels.dtype.kind in "iufM" and len(np.unique(labels[1:] > labels[:-1])) < 2:
        if labels.dtype.kind == "M":
            axis.tick_params("x", labelrotation=45)
        else:
            axis.xaxis.set_major_locator(MaxNLocator(6, integer=labels.dtype.kind != "f"))
        return labels, False
    shown = np.arange(0, len(labels), math.ceil(len(labels) / 25))
    axis.set_xticks(shown, [text(labels[k], 16) for k in shown], rotation=90, fontsize=8)
    return np.arange(len(labels)), True
