"""What the figures and the report hold, and the command that makes them."""

import shlex

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from synthetic import study

import jaxcpd as cpd
from jaxcpd.cli.main import main

NAMES = [f"<s{k}>" for k in range(16)]
CLASSES = pd.Series(["ill", "well"] * 8, NAMES, name="class").rename_axis("s")[::-1]


@pytest.fixture(scope="module")
def data():
    sets = study({"a": "sij", "b": "sk"}, {"s": 16, "i": 9, "j": 8, "k": 5}, 2)[0]
    coords = {"s": NAMES, "i": np.arange(9.0), "j": 300 + 5 * np.arange(8), "k": list("vwxyz")}
    return xr.Dataset({name: (own.modes, own.values) for name, own in sets.items()}, coords)


@pytest.fixture(autouse=True)
def closed():
    yield
    plt.close("all")


def test_scores_contours_and_bars_show_the_factors(data):
    result = cpd.fit(data, 2)
    scores = result.factor("a", "s")
    ill, well = result.plot("scores", classes=CLASSES).axes[0].collections
    np.testing.assert_allclose([ill.get_offsets(), well.get_offsets()], [scores[::2], scores[1::2]])
    axis = result.plot("contours", modes=("j", "i"), components=[1]).axes[0]
    assert axis.get_ylim() == (300, 335) and axis.get_xlabel() == "i"
    of_samples, of_i, *_ = result.plot().axes
    np.testing.assert_allclose([bar.get_height() for bar in of_samples.patches], scores.T.ravel())
    assert not of_i.patches
    cells = [text.get_text() for text in result.plot("contributions", data).axes[0].texts]
    assert cells == [f"{x:.1%}" for own in result.contributions(data).values() for x in own]
    with pytest.raises(ValueError, match="takes no classes"):
        result.plot("weights", classes=CLASSES)


def test_bands_are_the_intervals_and_halves_are_overlaid(data):
    found = cpd.bootstrap(data, 2, 20)
    band = found.plot().axes[1].collections[0].get_paths()[0].vertices[:, 1]
    lower, upper = (own["a"].factors[1][:, 0] for own in found.intervals())
    assert (band.min(), band.max()) == pytest.approx((lower.min(), upper.max()))
    assert found.table.loc["a", "i", 3.0, 0].lower == lower[3]
    axes = cpd.split_half(data, 2, splits=2).plot().axes
    assert len(axes) == 3 and len(axes[0].lines) == 2 * (2 + 4)


def test_the_command_runs_every_study(data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAXCPD_NO_CACHE", "1")
    data.to_netcdf("study.nc", engine="h5netcdf")
    CLASSES.to_frame().assign(site=list("pq" * 4 + "ppqq" * 2)).to_csv("about.csv")
    line = (
        "fit study.nc --rank 2 --count-shared s --find-shared --split-half 2 "
        "--bootstrap 20 --cross-validate b "
        "--folds 4 --strata about.csv:class --classes about.csv:site --report r.html --csv out"
    )
    assert main(shlex.split(line)) == 0
    printed, page = capsys.readouterr().out, (tmp_path / "r.html").read_text()
    for title in (
        "Shared directions",
        "Shared components",
        "Split halves",
        "Bootstrap",
        "Cross-validation",
    ):
        assert title in printed and f"<h2>{title}</h2>" in page
    assert "Contours of a" in page and "<s0>" not in page
    expected = cpd.bootstrap(data, cpd.find_shared(data, 2), 20, strata=CLASSES).standard_errors
    written = pd.read_csv("out/factor.a.i.standard_error.csv", index_col=0)
    np.testing.assert_allclose(written, expected["a"].factors[1])
    for flags in ("--folds 3", "--groups about.csv:site", "--classes about.csv:site"):
        assert main(shlex.split(f"fit study.nc --rank 2 {flags}")) == 2


def test_long_runs_show_progress(data, capsys):
    cpd.split_half(data, 2, splits=2, progress=True)
    assert "jaxcpd" in capsys.readouterr().err
