"""A result in words."""

import textwrap
from collections.abc import Sequence

from jaxcpd.results.record import Record


def summary(result: Record) -> str:
    lines = [headline(result), "", *table(data_set_rows(result)), "", *details(result)]
    lines[-1] = textwrap.fill(lines[-1], 100)
    lines += [textwrap.fill(f"Note: {note}", 100, subsequent_indent="  ") for note in result.notes]
    return "\n".join(lines)


def headline(result: Record) -> str:
    count, state = len(result.models), "converged" if result.converged else "NOT converged"
    title = f"Coupled CP of {count} data sets" if count > 1 else "CP of 1 data set"
    return f"{title}: loss {result.loss:.8g}, {state}{', DEGENERATE' * result.degenerate}"


def details(result: Record) -> list[str]:
    lines = [
        f"Mode {mode}: {coupling} across {', '.join(result.columns[mode])}"
        for mode, coupling in result.couplings.items()
    ]
    lines += [
        f"Mode {own.mode} of {name} evolves by {own.by} (PARAFAC2)."
        for name, own in result.evolving.items()
    ]
    lines += ["Weights are tied."] * (result.tied_weights is not None)
    settings = result.settings
    if "prepared" in settings:
        lines.append(f"The data was prepared with {settings['prepared']}.")
    elif result.preprocessing:
        lines.append(f"Centring or scaling is remembered for {', '.join(result.preprocessing)}.")
    if result.shrunk:
        lines.append("Shrunk under priors learned from the data, which the loss includes.")
    elif "shrink" in settings:
        lines.append("Not shrunk: this is the optimum of the plain loss.")
    return [*lines, f"{settings['solver']}, {settings['compression']}.", result.starts.verdict()]


def data_set_rows(result: Record) -> list[list[str]]:
    rows = [["data set", "modes", "rank", "sigma", "explained"]]
    for name, (weights, factors) in result.models.items():
        lengths = {mode: str(len(f)) for mode, f in zip(result.modes[name], factors)}
        if slices := result.evolving.get(name):
            lengths[slices.mode] = slices.describe()
        modes = " x ".join(f"{mode} {lengths[mode]}" for mode in result.modes[name])
        sigma, explained = result.sigma[name], result.explained[name]
        rows.append([name, modes, str(len(weights)), f"{sigma:.4g}", f"{explained:.4%}"])
    columns = {
        "loss": {name: own["kind"] for name, own in result.losses.items()},
        "weight": {name: f"{x:.3g}" for name, x in result.weight.items() if x != 1},
        "say": {name: f"{share:.1%}" for name, share in result.say.items()},
    }
    for title, cells in ((title, cells) for title, cells in columns.items() if cells):
        for row, cell in zip(rows, [title, *(cells.get(name, "") for name in result)]):
            row.append(cell)
    return rows


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return ["  ".join(cell.ljust(n) for cell, n in zip(row, widths)).rstrip() for row in rows]
