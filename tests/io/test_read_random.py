"""Random tables, written in each layout and style, come back as they were."""

import csv
import datetime
import itertools

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import jaxcpd as cpd

SEEDS = range(25)
NAMES = ["id", "time", "value", "total", "sample", "Menge", "count", "wave_height", "标本", "mean"]
WORDS = ["ann", "Total", "all", "bob", "río", "sum", "cy d", "mean", "eve", "湖", "fay", "index"]


def text(rng, words, count):
    return rng.choice(words, count, replace=False).tolist()


def labels(rng, count):
    """Words, a series, numbers or dates, the last two in order."""
    steps = np.cumsum(rng.integers(1, 9, count)).tolist()
    return [
        text(rng, WORDS, count),
        [f"p{k}" for k in steps],
        [240 + 5 * k for k in steps],
        [datetime.datetime(2024, 1, 20) + datetime.timedelta(k) for k in steps],
    ][rng.integers(4)]


def measured(rng, *shape):
    values = (rng.normal(3, 2, shape) * 10.0 ** rng.integers(0, 3)).round(4)
    values[tuple(rng.integers(1, shape))] = np.nan
    return values


def write(rng, folder, rows, title=True):
    """As CSV with some separator and decimal mark, or as a workbook."""
    separator, mark = [",.", ";,", "\t.", "\t,", "|.", (None, ".")][rng.integers(6)]
    gap = text(rng, ["", "NA", "NaN", "#N/A"], 1)[0]
    rows = [[gap if cell != cell else cell for cell in row] for row in rows]
    rows = [["Results of run 7"], []] * (title and rng.integers(2)) + rows
    if separator is None:
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(path := folder / "t.xlsx")
        return path
    quoting = [csv.QUOTE_MINIMAL, csv.QUOTE_ALL][rng.integers(2)]
    with (path := folder / "t.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=separator, quoting=quoting).writerows(
            [str(c).replace(".", mark) if isinstance(c, float) else c for c in row] for row in rows
        )
    return path


def assert_holds(found, values, axes):
    assert found.size == values.size
    chosen = found.sel({name: pd.Index(own) for name, own in axes.items()})
    assert_array_equal(chosen.transpose(*axes), values)


def shuffled(rng, header, rows):
    order = rng.permutation(len(header))
    rows = [header, *(rows[k] for k in rng.permutation(len(rows)))]
    return [[row[k] for k in order] for row in rows]


@pytest.mark.parametrize("layout", ["both", "corner", "above", "beside", "neither", "pivoted"])
def test_matrices(tmp_path, layout):
    for rng in map(np.random.default_rng, SEEDS):
        values = measured(rng, rng.integers(9, 13), rng.integers(5, 9))
        corner, across, *top = text(rng, NAMES, 2 + values.shape[1])
        side = labels(rng, len(values))
        if layout in ("both", "corner", "pivoted") and rng.integers(2):
            top = (250 + 2.5 * np.arange(len(top))).tolist()
        if layout in ("beside", "pivoted") or (layout == "both" and isinstance(top[0], str)):
            side = [f"p{k}" for k in rng.permutation(len(values))]
        head = {
            "both": [[corner, *top]],
            "corner": [["", *top]],
            "above": [top],
            "pivoted": [[across, *top], [corner, *[""] * len(top)]],
        }.get(layout, [])
        has_side = layout not in ("above", "neither")
        body = [[label] * has_side + row for label, row in zip(side, values.tolist())]
        found = cpd.read(write(rng, tmp_path, head + body))
        assert_array_equal(found, values)
        for dim, own in zip(found.dims, (has_side and side, head and top)):
            assert list(found.indexes.get(dim, [])) == (own or [])


@pytest.mark.parametrize("named", [False, True])
def test_long_tables(tmp_path, named):
    for rng in map(np.random.default_rng, SEEDS):
        values = measured(rng, *rng.integers(3, 6, rng.integers(2, 5)))
        variable, *modes = text(rng, NAMES, 1 + values.ndim)
        axes = {mode: labels(rng, n) for mode, n in zip(modes, values.shape)}
        cells = zip(itertools.product(*axes.values()), values.ravel().tolist())
        rows = [[*keys, value] for keys, value in cells if value == value]
        path = write(rng, tmp_path, shuffled(rng, [*modes, variable], rows))
        assert_holds(cpd.read(path, modes=modes if named else None), values, axes)


def test_wide_tables_and_their_outcomes(tmp_path):
    for rng in map(np.random.default_rng, SEEDS):
        values = measured(rng, rng.integers(5, 9), rng.integers(2, 5), rng.integers(2, 6))
        who, when, *analytes = text(rng, NAMES, 2 + values.shape[2])
        axes = {who: labels(rng, len(values)), when: labels(rng, values.shape[1]), "x": analytes}
        ages = rng.permutation(60)[: len(values)].tolist()
        rows = [
            [subject, visit, ages[i], text(rng, WORDS, 1)[0], *values[i, j].tolist()]
            for (i, subject), (j, visit) in itertools.product(
                *map(enumerate, (axes[who], axes[when]))
            )
        ]
        path = write(rng, tmp_path, shuffled(rng, [who, when, "age", "note", *analytes], rows))
        assert_holds(cpd.read(path, modes=list(axes)), values, axes)
        outcome = cpd.read(path, "age", modes=[who, "y"])
        assert_holds(outcome, np.c_[ages], {who: axes[who], "y": ["age"]})


def test_views(tmp_path):
    for rng in map(np.random.default_rng, SEEDS):
        who, what, when, view, variable = text(rng, NAMES, 5)
        subjects, visits, features = labels(rng, 5), labels(rng, 3), text(rng, WORDS, 3)
        tensor, matrix, masses = measured(rng, 5, 3, 3), measured(rng, 4, 2), [101, 207]
        rows = [
            [*keys, name, value]
            for name, values, axes in (
                ("rna", tensor, (subjects, features, visits)),
                ("ms", matrix, (subjects[1:], masses, [""])),
            )
            for keys, value in zip(itertools.product(*axes), values.ravel().tolist())
        ]
        path = write(rng, tmp_path, shuffled(rng, [who, what, when, view, variable], rows))
        found = cpd.read(path, views=view)
        axes = {who: subjects, f"{what} (rna)": features, when: visits}
        assert_holds(found["rna"], tensor, axes)
        assert_holds(found["ms"], matrix, {who: subjects[1:], f"{what} (ms)": masses})
