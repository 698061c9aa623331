"""Matplotlib figures, from plain arrays."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

_OVERLAID = 5
"""The most components drawn on one baseline. More get a baseline each."""
_BARS, _MOST_BARS = 75, 200
"""The most bars side by side on one baseline; and on any, since thinner ones vanish."""
_COLOURS = 10
"""Those in matplotlib's cycle."""


class Panel(NamedTuple):
    """One factor with the label of each row, any lower and upper `bounds`, and `others` like it.

    An evolving mode also has the labels and factor of each of its `slices`.
    """

    title: str
    labels: np.ndarray
    factor: np.ndarray
    components: Sequence[int]
    bounds: Sequence[np.ndarray] = ()
    others: Sequence[np.ndarray] = ()
    slices: Sequence[tuple[np.ndarray, np.ndarray]] = ()


def text(label: Any, width: int = 40) -> str:
    """A label that matplotlib shows as it is, shortened in the middle to fit."""
    words = " ".join(str(label).split())
    if len(words) > width:
        words = words[: width // 2] + "\N{HORIZONTAL ELLIPSIS}" + words[1 - width // 2 :]
    return words.replace("$", r"\$")


def factor_figure(panels: Sequence[Panel]) -> Any:
    """Each factor over its axis: lines along positions, and bars for names.

    Of complex ones the real part is drawn.
    """
    rank = max(len(panel.components) for panel in panels)
    crowded = [_are_names(p.labels) and p.factor.size > _BARS for p in panels]
    tall = rank > _OVERLAID or any(crowded)
    figure, axes = grid(len(panels), max(3.4, 1.6 + 0.27 * rank * tall))
    for axis, panel, own in zip(axes, panels, crowded):
        draw = _draw_slices if panel.slices else _draw_factor
        draw(axis, panel, len(panel.components) > 1 and (own or rank > _OVERLAID))
    if rank <= _OVERLAID:
        numbers = sorted({k for panel in panels for k in panel.components})
        keys = [Patch(color=f"C{k % 10}", label=f"component {k}") for k in numbers]
        figure.legend(handles=keys, loc="outside upper center", ncols=min(len(keys), 5))
    return figure


def _draw_factor(axis: Any, panel: Panel, stacked: bool) -> None:
    """`stacked` components have a baseline each."""
    _, labels, factor, components, bounds, others, _ = panel
    places, named, count = _axis(axis, labels), _are_names(labels), len(components)
    for column, component in enumerate(components):
        colour, base = f"C{component % 10}", -column * stacked
        gain = 0.45 / (np.abs(np.nan_to_num(factor[:, column].real)).max() or 1) if stacked else 1
        values, *ends = (base + gain * own[:, column].real for own in (factor, *bounds))
        width = 0.8 if stacked else 0.8 / count
        at = places + width * (column - (count - 1) / 2) if named and not stacked else places
        axis.axhline(base, color="0.85", linewidth=0.8, zorder=0)
        if named and len(at) > _MOST_BARS:
            axis.vlines(at, base, values, color=colour, linewidth=0.5)
        elif named:
            axis.bar(at, values - base, width, base, color=colour)
        else:
            axis.plot(at, values, ".-" if len(at) <= 40 else "-", color=colour, linewidth=1.2)
        if ends and named:
            axis.vlines(at, *ends, color="0.15", linewidth=0.7 if len(at) <= 40 else 0.3)
        elif ends:
            axis.fill_between(at, *ends, color=colour, alpha=0.25, linewidth=0)
        for other in (base + gain * own[:, column].real for own in others):
            style = {"color": "0.15", "markersize": 1.5} if named else {"color": colour}
            axis.plot(at, other, "." if named else "-", alpha=0.45, linewidth=0.6, **style)
    _finish(axis, panel, stacked)


def _draw_slices(axis: Any, panel: Panel, stacked: bool) -> None:
    """A faint line for each slice. Rows whose labels are names go by position."""
    named = any(_are_names(labels) for labels, _ in panel.slices)
    _axis(axis, np.arange(2) if named else panel.labels)
    alpha = np.clip(3 * len(panel.slices) ** -0.5, 0.15, 0.9)
    for column, component in enumerate(panel.components):
        peak = max(abs(np.nan_to_num(factor[:, column])).max() for _, factor in panel.slices)
        gain, base = (0.45 / (peak or 1), -column) if stacked else (1, 0)
        for labels, factor in panel.slices:
            at, values = (
                np.arange(len(labels)) if named else labels,
                base + gain * factor[:, column],
            )
            axis.plot(at, values, color=f"C{component % 10}", linewidth=0.7, alpha=alpha)
    _finish(axis, panel, stacked)


def _finish(axis: Any, panel: Panel, stacked: bool) -> None:
    if stacked:
        axis.set_yticks(-np.arange(len(panel.components)), list(map(str, panel.components)))
        axis.set(ylabel="component", ylim=(0.2 - len(panel.components), 0.8))
    axis.set_title(panel.title + " (real part)" * np.iscomplexobj(panel.factor), fontsize=10)


def score_figure(panel: Panel, classes: np.ndarray | None) -> Any:
    """Each of the first components against each later one, with a colour for each class.

    Numbers that take many values get a colour scale.
    """
    pairs = list(itertools.combinations(range(len(panel.components)), 2))
    (figure, axes), scores = grid(len(pairs), 3.9), panel.factor.real
    classes = np.zeros(len(scores), int) if (plain := classes is None) else classes
    kinds, numbers = np.unique(classes.astype(str), return_inverse=True)
    scale = classes.dtype.kind in "iuf" and len(kinds) > _COLOURS
    for axis, (a, b) in zip(axes, pairs):
        if scale:
            points = axis.scatter(scores[:, a], scores[:, b], 16, classes)
        for k, kind in enumerate(() if scale else kinds):
            style = {"color": f"C{k % _COLOURS}", "marker": "os^Dv"[k // _COLOURS % 5]}
            axis.scatter(*scores[numbers == k][:, [a, b]].T, 16, label=text(kind, 20), **style)
        axis.set_xlabel(f"component {panel.components[a]}")
        axis.set_ylabel(f"component {panel.components[b]}")
    figure.suptitle(panel.title.replace("\n", " "), fontsize=10)
    if scale:
        figure.colorbar(points, ax=axes)
    elif not plain:
        keys = axes[0].collections[: 2 * _COLOURS]
        figure.legend(keys, [key.get_label() for key in keys], loc="outside right center")
    return figure


def contour_figure(rows: Panel, columns: Panel, name: str) -> Any:
    """Each component's outer product over two modes, as for a fluorescence landscape."""
    figure, axes = grid(len(rows.components), 3.3 + _are_names(columns.labels))
    for k, (axis, component) in enumerate(zip(axes, rows.components)):
        values = np.outer(rows.factor[:, k], columns.factor[:, k]).real
        x, y = _axis(axis, columns.labels), _axis(axis, rows.labels, "y")
        peak, signed = np.nanmax(abs(values)) or 1, np.nanmin(values) < -0.1 * np.nanmax(values)
        style = {"cmap": "RdBu_r" if signed else "viridis", "vmin": -peak * signed, "vmax": peak}
        if min(values.shape) < 2 or _are_names(rows.labels) or _are_names(columns.labels):
            drawn = axis.pcolormesh(x, y, values, shading="nearest", **style)
        else:
            drawn = axis.contourf(x, y, values, 12, **style)
        figure.colorbar(drawn, ax=axis)
        axis.set(xlabel=columns.title, ylabel=rows.title)
        axis.set_title(f"component {component} ({text(name, 24)})", fontsize=10)
    return figure


def heat_map(
    shades: np.ndarray, cells: Sequence[Sequence[str]], names: Sequence[str], title: str
) -> Any:
    """Data sets by components, with shades from 0 to 1."""
    width = 0.3 + 0.07 * max(len(cell) for row in cells for cell in row)
    size = (3 + width * max(shades.shape[1], 4), 1.2 + 0.4 * len(names))
    figure, axis = plt.subplots(figsize=size, layout="constrained")
    axis.imshow(shades, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for (row, column), shade in np.ndenumerate(shades):
        colour = "white" if shade > 0.6 else "black"
        axis.text(column, row, cells[row][column], ha="center", va="center", color=colour, size=8)
    axis.set_xticks(range(shades.shape[1]))
    axis.set_yticks(range(len(names)), [text(name, 28) for name in names])
    axis.set(xlabel="component", title=title)
    return figure


def start_figure(loss: np.ndarray, match: np.ndarray, status: np.ndarray) -> Any:
    figure, (left, right) = grid(2, 3.2)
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
    figure, axes = grid(len(panels), 3.4)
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


def grid(count: int, height: float) -> tuple[Any, Any]:
    columns = 2 if count == 4 else min(count, 3)
    rows = math.ceil(count / columns)
    size = (max(4.3 * columns, 6.5), height * rows)
    figure, axes = plt.subplots(rows, columns, figsize=size, layout="constrained", squeeze=False)
    for spare in axes.ravel()[count:]:
        spare.remove()
    return figure, axes.ravel()[:count]


def _are_names(labels: np.ndarray) -> bool:
    """Rather than positions. Numbers in no order, such as those of subjects, are names."""
    return labels.dtype.kind not in "iufM" or len(np.unique(labels[1:] > labels[:-1])) > 1


def _axis(axis: Any, labels: np.ndarray, which: str = "x") -> np.ndarray:
    """Sets its ticks, and gives where the rows stand."""
    own = getattr(axis, f"{which}axis")
    if _are_names(labels):
        shown = np.arange(0, len(labels), math.ceil(len(labels) / (25 if which == "x" else 14)))
        names = [text(labels[k], 16) for k in shown]
        own.set_ticks(shown, names, rotation=90 * (which == "x"), fontsize=8)
        return np.arange(len(labels))
    if labels.dtype.kind == "M":
        own.set_tick_params(labelrotation=45)
    else:
        own.set_major_locator(MaxNLocator(6, integer=labels.dtype.kind != "f"))
    return labels
