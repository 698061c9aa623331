"""A result as figures and pages."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxcpd.analysis import diagnostics, prediction, uncertainty
from jaxcpd.analysis.as_fitted import as_fitted
from jaxcpd.analysis.residuals import leverage
from jaxcpd.data.checks import known
from jaxcpd.data.dataset import all_modes
from jaxcpd.io.atomic import write_atomically
from jaxcpd.linalg.cp import CP, normalise
from jaxcpd.plots import page
from jaxcpd.results import summary
from jaxcpd.results.record import Record


def plot(result: Record, kind: str, data: Any) -> Any:
    from jaxcpd.plots import figures  # Importing matplotlib is slow.

    known([kind], ["factors", "weights", "starts", "residuals"], "plot", "kind of plot")
    if kind == "factors":
        return _factors(result, None if data is None else _errors(result, data)[0])
    if kind == "starts":
        return figures.start_figure(result.starts.loss, result.starts.match, result.starts.status)
    if kind == "weights":
        models = {
            n: CP(w, [np.nan_to_num(f) for f in factors])
            for n, (w, factors) in result.models.items()
        }
        sizes = {name: np.abs(normalise(model).weights) for name, model in models.items()}
        return figures.weight_figure(
            {n: dict(zip(result.components[n], s / s.max())) for n, s in sizes.items()}
        )
    if data is None:
        raise ValueError("A plot of residuals needs the data: plot('residuals', data).")
    mode = prediction.sample_mode(result, None)
    return figures.residual_figure(
        {
            _title([name], mode): (
                _labels(result, name, mode),
                leverage(result.factor(name, mode)),
                residual,
            )
            for name, residual in diagnostics.residuals_by_index(result, data, mode).items()
        }
    )


def compact_html(result: Record) -> str:
    parts = [page.element("b", summary.headline(result)), page.table(summary.data_set_rows(result))]
    parts += [page.element("p", line) for line in summary.details(result)]
    return "".join(parts + [page.element("p", note, "note") for note in result.notes])


def report(result: Record, path: Any, data: Any, study: Any) -> None:
    data = None if data is None else as_fitted(result, data)  # Once, as it may copy the arrays.
    errors, about = (
        (None, "Pass the data for error bands.") if data is None else _errors(result, data)
    )
    sections = {
        "Factors": (about, _factors(result, errors)),
        "Weights": (
            "How strongly each data set shows each component.",
            plot(result, "weights", None),
        ),
        "Starts": (result.starts.verdict(), plot(result, "starts", None)),
    }
    if data is not None:
        sections["Residuals"] = (
            "An index high up fits badly. One far to the right has much say in the model.",
            plot(result, "residuals", data),
        )
    if study is not None:
        sections["Rank"] = study.reason, study.plot()
    parts = [page.element("h1", "jaxcpd report"), compact_html(result)]
    if data is not None:
        cores = diagnostics.core_consistency(result, data)
        rows = [
            [name, f"{core:.1f}%"] for name, core in cores.items() if len(result.modes[name]) > 2
        ]
        parts += [page.table([["data set", "core consistency"], *rows])] * bool(rows)
    for title, (words, figure) in sections.items():
        parts += [page.element("h2", title), page.element("p", words), page.image(figure, title)]
    write_atomically(path, page.page("jaxcpd report", parts).encode())


def _errors(result: Record, data: Any) -> tuple[Mapping[str, CP] | None, str]:
    sets = as_fitted(result, data)  # Data that does not match is an error, not a remark.
    try:
        return uncertainty.standard_errors(result, sets), "Bands are 95% intervals."
    except ValueError as reason:
        return None, str(reason)


def _factors(result: Record, errors: Mapping[str, CP] | None) -> Any:
    from jaxcpd.plots import figures

    panels = []
    for mode in all_modes(result.modes.values()):
        names = list(result.columns[mode])
        factors = [result.factor(name, mode) for name in names]
        same = all(np.array_equal(factor, factors[0], equal_nan=True) for factor in factors)
        for name, factor in zip(names[:1] if same else names, factors):
            error = errors[name].factors[result.modes[name].index(mode)] if errors else None
            title, labels = _title(names if same else [name], mode), _labels(result, name, mode)
            panels.append(figures.Panel(title, labels, factor, result.components[name], error))
    return figures.factor_figure(panels)


def _title(names: list[str], mode: str) -> str:
    from jaxcpd.plots.figures import text

    return f"{text(mode)}\n({text(', '.join(names))})"


def _labels(result: Record, name: str, mode: str) -> np.ndarray:
    return result.labels.get((name, mode), np.arange(len(result.factor(name, mode))))
