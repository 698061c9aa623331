"""A result as figures and pages."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxcpd import defaults
from jaxcpd.analysis import diagnostics, prediction, uncertainty
from jaxcpd.analysis.as_fitted import as_fitted
from jaxcpd.analysis.residuals import leverage
from jaxcpd.couplings.columns import count
from jaxcpd.data.by_sample import by_sample
from jaxcpd.data.checks import known
from jaxcpd.data.dataset import all_modes
from jaxcpd.io.atomic import write_atomically
from jaxcpd.linalg.cp import CP, normalise
from jaxcpd.linalg.trees import moved
from jaxcpd.plots import page
from jaxcpd.results import summary
from jaxcpd.results.record import Record

_KINDS = "factors", "scores", "contours", "weights", "contributions", "starts", "residuals"
_SCORES = 4
"""The most components whose pairs are plotted unasked, in six panels."""


def plot(result: Record, kind: str, data: Any, **choices: Any) -> Any:
    """`choices` are those of `scores` and `contours`."""
    from jaxcpd.plots import figures  # Importing matplotlib is slow.

    known([kind], _KINDS, "plot", "kind of plot")
    chosen = {key: value for key, value in choices.items() if value is not None}
    takes = {"scores": {"name", "mode", "components", "classes"}}
    takes["contours"] = {"name", "modes", "components"}
    if extra := chosen.keys() - takes.get(kind, ()):
        raise ValueError(f"A plot of {kind} takes no {min(extra)}.")
    if kind in takes:
        return (scores if kind == "scores" else contours)(result, **chosen)
    if kind == "factors":
        return factors(result, None if data is None else _bounds(result, data)[0])
    if kind == "starts":
        return figures.start_figure(result.starts.loss, result.starts.match, result.starts.status)
    if kind == "weights":
        sizes = {
            name: abs(normalise(CP(weights, list(map(np.nan_to_num, own)))).weights)
            for name, (weights, own) in result.models.items()
        }
        sizes = {name: own / own.max() for name, own in sizes.items()}
        return _by_component(result, sizes, ".2f", "Weight, relative to the largest")
    if data is None:
        raise ValueError(f"A plot of {kind} needs the data: plot({kind!r}, data).")
    if kind == "contributions":
        shares = diagnostics.contributions(result, data)
        return _by_component(result, shares, ".1%", "Share of each data set explained")
    mode = prediction.sample_mode(result, None)
    return figures.residual_figure(
        {
            _title([name], mode): (
                labels_of(result, name, mode),
                leverage(result.factor(name, mode)),
                residual,
            )
            for name, residual in diagnostics.residuals_by_index(result, data, mode).items()
        }
    )


def factors(
    result: Record,
    bounds: Sequence[Mapping[str, CP]] | None = None,
    others: Sequence[Mapping[str, CP]] = (),
    without: str | None = None,
) -> Any:
    """With lower and upper `bounds`, or with `others` overlaid, and `without` one mode."""
    from jaxcpd.plots import figures

    panels = []
    for mode in (mode for mode in all_modes(result.modes.values()) if mode != without):
        names, same = list(result.columns[mode]), _is_one(result, mode)
        for name in names[:1] if same else names:
            axis, title = result.modes[name].index(mode), _title(names if same else [name], mode)
            ends, more = (
                [own[name].factors[axis] for own in each] for each in (bounds or (), others)
            )
            panel = _panel(result, name, mode, None)
            panels.append(
                panel._replace(title=title, bounds=ends, others=[] if panel.slices else more)
            )
    return figures.factor_figure(panels)


def scores(
    result: Record,
    name: str | None = None,
    mode: str | None = None,
    components: Sequence[int] | None = None,
    classes: Any = None,
) -> Any:
    from jaxcpd.plots import figures

    mode = prediction.sample_mode(result, mode)
    names = list(result.columns[mode])
    shown = (
        [name]
        if name
        else names
        if _is_one(result, mode)
        else [max(names, key=lambda n: result[n].rank)]
    )
    known(shown, names, "plot", f"data set with mode {mode!r}")
    own = result.components[shown[0]][:_SCORES] if components is None else components
    panel = _panel(result, shown[0], mode, own)._replace(title=_title(shown, mode))
    if len(panel.components) < 2:
        raise ValueError("A plot of scores against scores needs two or more components.")
    if classes is not None:
        classes = by_sample(
            classes, "classes", result.labels.get((shown[0], mode)), len(panel.factor)
        )
    return figures.score_figure(panel, classes)


def contours(
    result: Record,
    name: str | None = None,
    modes: Sequence[str] | None = None,
    components: Sequence[int] | None = None,
) -> Any:
    from jaxcpd.plots import figures

    suited = (n for n, own in result.modes.items() if set(modes or ()) <= set(own))
    name = name or max(suited, key=lambda n: len(result.modes[n]) > 2, default=next(iter(result)))
    known([name], result.models, "plot", "data set")
    if modes is None:
        samples, own = prediction.sample_mode(result, None), result.modes[name]
        modes = sorted(own, key=samples.__eq__)[:2] if len(own) > 2 else own
    if isinstance(modes, str) or len(modes) != 2:
        raise ValueError(f"A plot of contours takes two modes of {name!r}, not {modes!r}.")
    rows, columns = (_panel(result, name, mode, components) for mode in modes)
    return figures.contour_figure(rows, columns, name)


def compact_html(result: Record) -> str:
    parts = [page.element("b", summary.headline(result)), page.table(summary.data_set_rows(result))]
    parts += [page.element("p", line) for line in summary.details(result)]
    return "".join(parts + [page.element("p", note, "note") for note in result.notes])


def report(result: Record, path: Any, data: Any, studies: Sequence[Any], classes: Any) -> None:
    data = None if data is None else as_fitted(result, data)  # Once, as it may copy the arrays.
    parts = [page.element("h1", "jaxcpd report"), compact_html(result)]
    if data is not None:
        cores = diagnostics.core_consistency(result, data)
        rows = [
            [name, f"{core:.1f}%"] for name, core in cores.items() if len(result.modes[name]) > 2
        ]
        parts += [page.table([["data set", "core consistency"], *rows])] * bool(rows)
    for title, words, figure in _sections(result, data, classes):
        parts += [page.element("h2", title), page.element("p", words), page.image(figure, title)]
    for study in studies:
        parts += [page.element("h2", study.title), study._repr_html_()]
        parts.append(page.image(study.plot(), study.title))
    write_atomically(path, page.page("jaxcpd report", parts).encode())


def _sections(result: Record, data: Any, classes: Any) -> Iterator[tuple[str, str, Any]]:
    """A title, some words and a figure, each made only once the last has been closed."""
    bounds, about = (
        (None, "Pass the data for error bands.") if data is None else _bounds(result, data)
    )
    yield "Factors", about, factors(result, bounds)
    samples = prediction.sample_mode(result, None)
    if max(map(len, result.columns[samples].values())) > 1:
        yield "Scores", "A point for each sample.", scores(result, classes=classes)
    for name, modes in result.modes.items():
        axes = [m for m in modes if m != samples and (name, m) in result.labels]
        axes = [m for m in axes if result.labels[name, m].dtype.kind in "iuf"]
        if len(axes) > 1 and result[name].rank <= defaults.LISTED:
            yield (
                f"Contours of {name}",
                "Each component over two modes.",
                contours(result, name, axes[:2]),
            )
    yield (
        "Weights",
        "How strongly each data set shows each component.",
        plot(result, "weights", None),
    )
    if data is not None:
        yield (
            "Contributions",
            "Each row adds up to the explained share.",
            plot(result, "contributions", data),
        )
    yield "Starts", result.starts.verdict(), plot(result, "starts", None)
    if data is not None:
        words = "An index high up fits badly. One far to the right has much say in the model."
        yield "Residuals", words, plot(result, "residuals", data)


def _bounds(result: Record, data: Any) -> tuple[Sequence[Mapping[str, CP]] | None, str]:
    sets = as_fitted(result, data)  # Data that does not match is an error, not a remark.
    try:
        errors = uncertainty.standard_errors(result, sets)
    except ValueError as reason:
        return None, str(reason)
    return [moved(result.models, k, errors) for k in (-1.96, 1.96)], "Bands are 95% intervals."


def _by_component(result: Record, values: Mapping[str, np.ndarray], layout: str, title: str) -> Any:
    from jaxcpd.plots import figures

    grid = np.full((len(values), count(result.components)), np.nan)
    for row, (name, own) in zip(grid, values.items()):
        row[result.components[name]] = own
    cells = [["" if np.isnan(x) else format(x, layout) for x in row] for row in grid]
    return figures.heat_map(grid / (np.nanmax(grid) or 1), cells, list(values), title)


def _is_one(result: Record, mode: str) -> bool:
    """Whether all data sets have the same factor."""
    first, *others = (result.factor(name, mode) for name in result.columns[mode])
    return all(np.array_equal(first, other, equal_nan=True) for other in others)


def _panel(result: Record, name: str, mode: str, components: Sequence[int] | None) -> Any:
    from jaxcpd.plots import figures

    factor, own = result.factor(name, mode), result.components[name]
    chosen = own if components is None else list(components)
    known(chosen, own, "plot", f"component of {name!r}")
    columns = [own.index(k) for k in chosen]
    if not isinstance(factor, list):
        return figures.Panel(
            figures.text(mode), labels_of(result, name, mode), factor[:, columns], chosen
        )
    # Where only one slice can be shown, it is that whose weakest component is clearest.
    evolving = result.evolving[name]
    slices = [(labels, own[:, columns]) for labels, own in zip(evolving.each_labels, factor)]
    clearest = (
        np.nan_to_num(abs(result.factor(name, evolving.by)).min(axis=1)) * (evolving.lengths > 0)
    ).argmax()
    which = figures.text(labels_of(result, name, evolving.by)[clearest], 20)
    title = f"{figures.text(mode)} in {which}"
    (labels, one), seen = slices[clearest], [own for own in slices if len(own[0])]
    return figures.Panel(title, labels, one, chosen, slices=seen)


def _title(names: list[str], mode: str) -> str:
    from jaxcpd.plots.figures import text

    return f"{text(mode)}\n({text(', '.join(names))})"


def labels_of(result: Record, name: str, mode: str) -> np.ndarray:
    return result.labels.get((name, mode), np.arange(len(result.factor(name, mode))))
