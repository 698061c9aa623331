"""Instruments' exports, clinical tables and packed arrays, written from random values."""

from argparse import Namespace

import h5netcdf
import h5py
import jax.numpy as jnp
import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import jaxcpd as cpd
from jaxcpd.cli.inputs import READING, Inputs


def lines(rows, separator=","):
    return [separator.join(map(str, row)) for row in rows]


SCANS = {
    "notes": lambda em, ex, x: lines(
        [["Sample - Blank", *ex], ["nm", *[""] * len(ex)], ["Normalized", *[""] * len(ex)]]
        + [[w, *row] for w, row in zip(em, x)],
        "\t",
    ),
    "fluoromax": lambda em, ex, x: lines(
        [[f"F{x[0, 0]:.0f}", *ex]] + [[w, *row] for w, row in zip(em, x)], "\t"
    ),
    "units": lambda em, ex, x: lines(
        [["Wavelength", *ex], ["nm", *["CPS / MicroAmps"] * len(ex)]]
        + [[w, *row] for w, row in zip(em, x)],
        "\t",
    ),
    "hitachi": lambda em, ex, x: [
        *("Sample:\t'1", "Run Date:\t09:15:02, 03/04/2021", "", "Instrument Parameters"),
        *(f"Setting {k}:\t{k}.0" + " nm" * (k % 2) for k in range(60)),
        *("", "EM (200 to 600nm)  Slit:5.0/20.0nm", "", "Data Points"),
        *lines([["", *(f"{w:.3f}" for w in ex)]] + [[w, *row] for w, row in zip(em, x)], "\t"),
    ],
    "hitachi, commas": lambda *scan: [line.replace(".", ",") for line in SCANS["hitachi"](*scan)],
    "pairs": lambda em, ex, x: [
        *lines([[f"run2_EX_{w:.2f}," for w in ex], ["Wavelength (nm),Intensity" for _ in ex]]),
        *lines([[f"{w},{value}" for value in row] for w, row in zip(em, x)]),
        *("", "Method log", "Slit (nm),5"),
    ],
    "stacked": lambda em, ex, x: lines([p for column in x.T for p in zip(em, column)], "\t"),
}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("layout", SCANS)
def test_scans_singly_and_as_a_folder(tmp_path, layout, seed):
    rng = np.random.default_rng(seed)
    values = rng.gamma(1, 50, (2, rng.integers(5, 40), rng.integers(3, 9))).round(3)
    em, ex = 300 + 2.5 * np.arange(values.shape[1]), 240 + 5 * np.arange(values.shape[2])
    for k, scan in enumerate(values):
        (tmp_path / f"s{k}.txt").write_text("\n".join(SCANS[layout](em, ex, scan)) + "\n")
    assert_array_equal(cpd.read(tmp_path / "s1.txt"), values[1])
    found = cpd.read(tmp_path, modes=("sample", "em", "ex"))
    assert_array_equal(found, values)
    assert_array_equal(found["em"], em)
    assert layout == "stacked" or found["ex"].values.tolist() == ex.tolist()
    assert layout != "fluoromax" or cpd.read(tmp_path).dims == ("sample", "mode1", "mode2")


@pytest.mark.parametrize("seed", range(4))
def test_a_clinical_table_is_a_tensor_an_outcome_or_several_views(tmp_path, seed):
    rng, path = np.random.default_rng(seed), tmp_path / "t.csv"
    axes = {
        "pid": list("abcde"),
        "day": pd.date_range("2024-03-01", periods=3),
        "what": list("xyz"),
    }
    truth = xr.DataArray(rng.normal(size=(5, 3, 3)).round(3), axes)
    wide = truth.to_series().unstack().reset_index().assign(site="north")
    wide.sample(frac=1, random_state=seed).to_csv(path, index=False)
    found = cpd.read(path, modes=("what", "pid", "day"))
    xr.testing.assert_equal(found.sortby("pid").transpose(*axes), truth)

    wide[::3].to_csv(path, index=False)
    assert_array_equal(cpd.read(path, "y", modes=("pid", "outcome")), truth[:, 0, 1:2])

    long = truth[:, 0].to_series().reset_index(name="level")
    long.assign(assay=np.where(long["what"] == "z", "ms", "nmr")).to_csv(path, index=False)
    views = cpd.read(path, views="assay")
    assert {name: own.dims for name, own in views.items()} == {
        n: ("pid", f"what ({n})") for n in ("nmr", "ms")
    }
    assert_array_equal(np.hstack(list(views.values())), truth[:, 0])
    with pytest.raises(ValueError, match="no column of views"):
        cpd.read(path, views="kind")


@pytest.mark.parametrize("name", ["time", "wavelength", "year", "sample_id", "em"])
def test_measurements_are_data_whatever_their_name(tmp_path, name):
    values = np.random.default_rng(0).uniform(1, 9, (9, 3)).round(2)
    (tmp_path / "t.csv").write_text("\n".join([f"{name},b,c", *lines(values)]))
    assert_array_equal(cpd.read(tmp_path / "t.csv"), values)


@pytest.mark.parametrize("summary", [np.sum, np.mean, pd.DataFrame.median])
def test_a_summary_is_known_by_its_numbers(tmp_path, summary):
    values, path = np.random.default_rng(0).uniform(1, 9, (8, 4)).round(2), tmp_path / "t.csv"
    frame = pd.DataFrame(values, list("abcdefgh"), list("wxyz"))
    pd.concat([frame, summary(frame, axis=0).round(2).to_frame("Yhteensa").T]).to_csv(path)
    with pytest.raises(ValueError, match="Line 10 is called 'Yhteensa'"):
        cpd.read(path)
    frame.assign(Razem=frame.sum(axis=1).round(2)).to_csv(path)
    with pytest.raises(ValueError, match="Column 'Razem' seems"):
        cpd.read(path)


def test_spelling_splits_no_sample_and_two_marks_have_one_reading(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("who;t;y\nP 1;1;1.250,5\np1;2;0,5\nq;1;2,5\nq;2;3,5\n")
    with pytest.raises(ValueError, match=r"Line 3 has 'p1'.*'P 1'"):
        cpd.read(path)
    for other in ("p1.", "p\u200b1", "\uff50\uff11"):
        path.write_text(f"who,t,y\np1,1,1.5\n{other},2,0.5\nq,1,2.5\nq,2,3.5\n", encoding="utf-8")
        with pytest.raises(ValueError, match="Spell them alike"):
            cpd.read(path)
    path.write_text("gene;t;y\nAb;1;1.250,5\nAb;2;0,5\nAB;1;2,5\nAB;2;3,5\n")
    assert_array_equal(cpd.read(path), [[1250.5, 0.5], [2.5, 3.5]])


def test_a_formula_with_a_placeholder_is_refused(tmp_path):
    import zipfile

    book = openpyxl.Workbook()
    for row in (["id", "a", "b"], ["x", 1.5, "=B2"], ["y", 2.5, 0]):
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    with (
        zipfile.ZipFile(tmp_path / "a.xlsx") as old,
        zipfile.ZipFile(tmp_path / "b.xlsx", "w") as new,
    ):
        for name in old.namelist():
            part = old.read(name).replace(b"<v></v>", b"<v>0</v>").replace(b"<v />", b"<v>0</v>")
            new.writestr(name, part.replace(b"<v/>", b"<v>0</v>"))
    assert openpyxl.load_workbook(tmp_path / "b.xlsx", data_only=True).active["C2"].value == 0
    with pytest.raises(ValueError, match="C2 has a formula"):
        cpd.read(tmp_path / "b.xlsx")


@pytest.mark.parametrize("kind", ["nc3", "nc4", "h5", "zarr2", "zarr3", "array"])
def test_every_format_unpacks_alike(tmp_path, kind):
    raw = np.array([[0, 200, -999], [300, 5000, -5]], "i2")
    attrs = {
        "scale_factor": 0.01,
        "add_offset": 20.0,
        "missing_value": -999,
        "valid_range": [0, 400],
    }
    path = tmp_path / ("x." + {"n": "nc", "h": "h5"}.get(kind[0], "zarr"))
    data = xr.Dataset({"v": (("a", "b"), raw, attrs)})
    if kind == "h5":
        with h5py.File(path, "w") as file:
            file.create_dataset("v", data=raw).attrs.update(attrs)
    elif kind == "array":
        zarr.create_array(path, data=raw, attributes=attrs)
    elif kind[0] == "n":
        data.to_netcdf(path, engine="scipy" if kind == "nc3" else "h5netcdf")
    else:
        data.to_zarr(path, zarr_format=int(kind[-1]), consolidated=False)
    assert_allclose(cpd.read(path), [[20, 22, np.nan], [23, np.nan, np.nan]])


def test_what_netcdf_never_wrote_is_missing_and_zarrs_zeros_are_not(tmp_path):
    values = np.array([[0, 1], [2, 9.969209968386869e36]])
    with scipy.io.netcdf_file(tmp_path / "x.nc", "w") as file:
        file.createDimension("a", 2), file.createDimension("b", 2)
        file.createVariable("v", "d", ("a", "b"))[:] = values
    assert_array_equal(cpd.read(tmp_path / "x.nc"), [[0, 1], [2, np.nan]])
    group = zarr.open_group(tmp_path / "x.zarr", mode="w", zarr_format=2)
    for name, own, dims in (("v", np.eye(2), ["a", "b"]), ("a", np.arange(2.0), ["a"])):
        group.create_array(name, data=own, fill_value=0.0, attributes={"_ARRAY_DIMENSIONS": dims})
    found = cpd.read(tmp_path / "x.zarr")
    assert found.values.tolist() == [[1, 0], [0, 1]] and found["a"].values.tolist() == [0, 1]


@pytest.mark.parametrize("dtype", ["f4", "i4"])
@pytest.mark.parametrize("kind", ["nc", "h5", "zarr2", "zarr3", "array2", "array3"])
def test_chunks_that_were_never_written_are_missing(tmp_path, kind, dtype):
    path = tmp_path / ("x." + kind if len(kind) == 2 else "x.zarr")
    layout = {"shape": (2, 2), "dtype": dtype, "chunks": (1, 2)}
    if kind == "nc":
        with h5netcdf.File(path, "w") as file:
            file.dimensions = {"a": 2, "b": 2}
            unwritten = {"f4": 9.969209968386869e36, "i4": -2147483647}[dtype]
            file.create_variable("v", ("a", "b"), dtype)[:] = [[0, 1], [unwritten] * 2]
    elif kind == "h5":
        with h5py.File(path, "w") as file:
            file.create_dataset("v", fillvalue=-999, **layout)[0] = [0, 1]
    else:
        names = {"dimension_names": ["a", "b"]}
        names = names if kind[-1] == "3" else {"attributes": {"_ARRAY_DIMENSIONS": ["a", "b"]}}
        where = {"name": "v"} if kind[0] == "z" else {}
        layout |= {"fill_value": -999, "zarr_format": int(kind[-1])} | names | where
        zarr.create_array(path, **layout)[0] = [0, 1]
    assert_array_equal(cpd.read(path), [[0, 1], [np.nan, np.nan]])


def test_hdf5_links_and_filters(tmp_path):
    with h5py.File(tmp_path / "raw.h5", "w") as file:
        file["frames"] = np.eye(3)
        file.create_dataset("odd", (2, 2), "f", compression=32999, allow_unknown_filter=True)
    with h5py.File(tmp_path / "all.h5", "w") as file:
        file["frames"] = h5py.ExternalLink("raw.h5", "frames")
    assert_array_equal(cpd.read(tmp_path / "all.h5"), np.eye(3))
    with pytest.raises(ValueError, match="filter 32999"):
        cpd.read(tmp_path / "raw.h5", "odd")
    (tmp_path / "raw.nc").write_bytes((tmp_path / "raw.h5").read_bytes())
    with pytest.raises(ValueError, match="filter 32999"):
        cpd.read(tmp_path / "raw.nc", "odd")
    with h5py.File(tmp_path / "lost.h5", "w") as file:
        file["frames"], file["mask"] = h5py.ExternalLink("gone.h5", "frames"), np.eye(2)
    with pytest.raises(ValueError, match=r"link to 'gone\.h5'"):
        cpd.read(tmp_path / "lost.h5")


def test_a_struct_with_data_and_size_is_no_toolbox_tensor(tmp_path):
    values = np.arange(6.0).reshape(2, 3)
    scipy.io.savemat(tmp_path / "x.mat", {"s": {"data": values, "size": [3, 2]}})
    assert_array_equal(cpd.read(tmp_path / "x.mat"), values)
    scipy.io.savemat(tmp_path / "x.mat", {"s": {"data": values, "size": [2, 3]}})
    assert_array_equal(cpd.read(tmp_path / "x.mat", "s.data"), values)


@pytest.mark.parametrize("engine", ["scipy", "h5netcdf"])
def test_auxiliary_labels_and_a_calendar_without_leap_years(tmp_path, engine):
    about = {"units": "days since 1600-03-01 12:00", "calendar": "noleap"}
    coords = {
        "name": ("station", np.array(["Oslo", "Bern"], "S6")),
        "land": ("station", ["x", "x"]),
        "height": ("station", [23.0, 540.0]),
        "time": ("time", 404 * 365 + np.array([-1, 0, 365.25]), about),
    }
    data = xr.Dataset({"v": (("station", "time"), np.ones((2, 3)))}, coords)
    data.to_netcdf(tmp_path / "x.nc", engine=engine)
    found = cpd.read(tmp_path / "x.nc")
    assert found.indexes["station"].tolist() == ["Oslo", "Bern"]
    assert_array_equal(
        found["time"], np.array(["2004-02-28T12", "2004-03-01T12", "2005-03-01T18"], "M8")
    )


def test_big_endian_data_is_scaled_and_single_precision_with_gaps_has_its_norm():
    values = np.random.default_rng(0).random((4, 3)).astype("f4")
    scaled = cpd.scale(cpd.Data(values.astype(">f4"), ("a", "b")), "a").values
    assert_allclose(scaled, values / np.sqrt((values**2).mean(axis=1, keepdims=True)), rtol=1e-6)
    values[0, 0] = np.nan
    sigma = cpd.equal_blocks(jnp.asarray(values * 1e30))["data"].sigma
    assert sigma == pytest.approx(1e30 * np.nansum(values.astype(float) ** 2) ** 0.5, rel=1e-6)


def test_merged_cells_hidden_rows_and_times_at_midnight(tmp_path):
    path, times = tmp_path / "t.xlsx", pd.date_range("2024-03-01", periods=3, freq="12h")
    index = pd.MultiIndex.from_product([["ann", "bob"], times], names=["pid", "time"])
    values, modes = np.random.default_rng(0).random((2, 3, 3)).round(3), ("pid", "time", "what")
    pd.DataFrame(values.reshape(6, 3), index, list("xyz")).to_excel(path, engine="openpyxl")
    book = openpyxl.load_workbook(path)
    assert len(book.active.merged_cells.ranges) == 2
    assert_array_equal(cpd.read(path, modes=modes), values)
    assert_array_equal(cpd.read(path, modes=modes)["time"], times)

    book.active.row_dimensions[2].hidden = book.active.column_dimensions["D"].hidden = True
    book.save(path)
    with pytest.raises(ValueError, match=r"is hidden.*hidden=True"):
        cpd.read(path, modes=modes)
    assert_array_equal(cpd.read(path, modes=modes, hidden=True), values)
    values[0, 0] = np.nan
    assert_array_equal(cpd.read(path, modes=modes, hidden=False), values[..., ::2])

    book.active.merge_cells("C4:D4")
    book.save(path)
    with pytest.raises(ValueError, match="C4:D4 are merged"):
        cpd.read(path, modes=modes, hidden=True)


@pytest.mark.parametrize("form", ["%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y %H:%M", "%m/%d/%Y", "%d %b %Y"])
def test_dates_become_dates_if_they_have_one_reading(tmp_path, form):
    for day in (13, 12):
        days = pd.to_datetime(["2024-01-02", f"2024-03-{day}"])
        pd.DataFrame(np.eye(2), days.strftime(form), ["a", "b"]).to_csv(tmp_path / "t.csv")
        is_unclear = day == 12 and "/%Y" in form
        expected = days.strftime(form) if is_unclear else days
        assert list(cpd.read(tmp_path / "t.csv").indexes["mode0"]) == list(expected)


@pytest.mark.parametrize("name", ["id", "subject", "wave_height"])
def test_a_first_column_of_whole_numbers_goes_by_them_and_not_by_its_name(tmp_path, name):
    rng, path = np.random.default_rng(0), tmp_path / "t.csv"
    frame = pd.DataFrame(rng.random((30, 2)).round(3), columns=["iron", "zinc"])
    for ids in (
        range(101, 131),
        rng.integers(10**5, 10**6, 30),
        [f"{k:03}" for k in range(0, 90, 3)],
    ):
        frame.set_index(pd.Index(ids, name=name)).to_csv(path)
        assert cpd.read(path).indexes[name].tolist() == list(ids)
    frame.set_index(pd.Index(150 + rng.permutation(40)[:30], name=name)).to_csv(path)
    with pytest.raises(ValueError, match="row_labels=True"):
        cpd.read(path)
    assert_array_equal(cpd.read(path, modes=(name, "metal")), frame)


def test_views_of_one_feature_each_share_samples_of_one_type(tmp_path):
    (tmp_path / "t.csv").write_text("s,f,v,y\n1,g,rna,.5\n2,g,rna,3\n1,p,ms,5\nblank,p,ms,6\n")
    views = cpd.read(tmp_path / "t.csv", views="v")
    assert [float(view.sel(s="1")[0]) for view in views.values()] == [0.5, 5]


def test_an_outcome_is_read_whatever_the_other_columns_hold(tmp_path):
    (tmp_path / "t.csv").write_text("pid;fee;lab;died\na;1,200;<5;0\nb;;3 mg;1\nc;900;x;1\n")
    assert_array_equal(cpd.read(tmp_path / "t.csv", "died", ("pid", "y")), [[0], [1], [1]])


@pytest.mark.parametrize("row", ["S2,p1,ms,3.5", "s2,p1,MS,3.5"])
def test_spelling_splits_no_view_and_no_sample_between_views(tmp_path, row):
    rows = [f"s{s},g{g},rna,{s}.{g}" for s in (1, 2) for g in (1, 2)]
    (tmp_path / "t.csv").write_text("\n".join(["s,f,v,y", *rows, "s1,p1,ms,2.5", row]))
    with pytest.raises(ValueError, match=r"Line 7 has .* Spell them alike"):
        cpd.read(tmp_path / "t.csv", views="v")


PAIRS = "a_250,,a_260,\nW,I,W,I\n300,0.1,300,\n305,0.2,305,1.2\n310,0.3,310,1.3\n315,0.4,315,1.4\n"


def test_no_point_of_a_spectrum_is_dropped(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text(PAIRS + "320,0.5,,\n")
    found = cpd.read(path)
    assert_array_equal(found.T, [[0.1, 0.2, 0.3, 0.4, 0.5], [np.nan, 1.2, 1.3, 1.4, np.nan]])
    assert_array_equal(found["mode0"], range(300, 325, 5))
    for text, cause in [
        (PAIRS + "320,0.5,320,OVER\n", "Line 7 has 'OVER'"),
        ("300,.1\n305,.2\n310,.3\n300,.4\n305,.5\n", "Line 5 ends a spectrum after 2 of 3"),
        ("300;1,100\n305;1,200\n310;1,300\n" * 2, "decimal="),
    ]:
        path.write_text(text)
        with pytest.raises(ValueError, match=cause):
            cpd.read(path)
    path.write_text("Run,7\n,a,b,c\n300,0.1,,1\n305,0.2,,2.5\n310,0.3,,4\n")
    assert cpd.read(path).shape == (3, 3)


def test_a_sheets_numbers_do_not_follow_the_marks_of_its_text(tmp_path):
    book = openpyxl.Workbook()
    for row in (["id", "a", "b"], ["x", 1.234, "1.002,5"], ["y", 2.125, "3,5"]):
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    assert_array_equal(cpd.read(tmp_path / "t.xlsx"), [[1.234, 1002.5], [2.125, 3.5]])


@pytest.fixture
def metals():
    values = np.random.default_rng(0).uniform(1, 9, (24, 3)).round(2)
    names = pd.Index([f"p{k}" for k in range(24)], name="name")
    return pd.DataFrame(values, names, ["iron", "zinc", "lead"])


@pytest.mark.parametrize("named", [False, True])
def test_a_later_column_of_whole_numbers_is_not_guessed(tmp_path, metals, named):
    path, ids = tmp_path / "t.csv", 100_000 + 37 * np.arange(24) ** 2
    metals.assign(pid=ids).to_csv(path, index=named)
    with pytest.raises(ValueError, match=f"'pid' may hold identifiers.*row_labels={named}"):
        cpd.read(path)
    assert_array_equal(cpd.read(path, row_labels=named), metals.assign(pid=ids))
    found = cpd.read(path, modes=("pid", "metal"))
    assert_array_equal(found, metals)
    assert_array_equal(found["pid"], ids)
    metals.assign(pid=[f"{k:07}" for k in ids]).to_csv(path, index=named)
    assert_array_equal(cpd.read(path), metals)


def test_counts_of_six_digits_are_no_identifiers_among_their_like(tmp_path):
    counts = np.random.default_rng(0).integers(10**5, 10**6, (40, 3))
    (tmp_path / "t.csv").write_text("\n".join(["red,green,blue", *lines(counts)]))
    with pytest.raises(ValueError, match="row_labels=False"):
        cpd.read(tmp_path / "t.csv")
    assert_array_equal(cpd.read(tmp_path / "t.csv", row_labels=False), counts)


def test_columns_of_means_and_sums_are_named_and_rows_of_zeros_sum_nothing(tmp_path, metals):
    path, mean = tmp_path / "t.csv", metals.mean(axis=1).round(2)
    for name, frame in {
        "Snitt": metals.assign(Snitt=mean),
        "Summa": metals.assign(Summa=metals.sum(axis=1).round(2), Snitt=mean),
    }.items():
        frame.to_csv(path)
        with pytest.raises(ValueError, match=f"Column '{name}' seems to sum"):
            cpd.read(path)
    path.write_text("id,a,b,c\nx,1,2,3\ny,0,0,0\nw,0,0,0\nz,1,2,3\n")
    assert cpd.read(path).shape == (4, 3)


def test_what_is_no_analyte_in_a_wide_table(tmp_path, metals):
    path, modes = tmp_path / "t.csv", ("pid", "visit", "metal")
    wide = metals.set_axis(
        pd.MultiIndex.from_product([list("abcdefgh"), [1, 2, 3]], names=modes[:2])
    )
    days = [f"{a}/{b}/24" for a in range(1, 9) for b in (1, 2, 3)]
    wide.assign(row=range(24), day=days).to_csv(path)
    assert_array_equal(cpd.read(path, modes=modes), metals.values.reshape(8, 3, 3))
    wide.stack().rename_axis(modes).to_frame("level").to_csv(path)
    with pytest.raises(ValueError, match=r"no column 'vist'.*Line 5 repeats line 2"):
        cpd.read(path, modes=("pid", "vist", "metal"))
    wide.assign(Summa=wide.sum(axis=1).round(2)).to_csv(path)
    with pytest.raises(ValueError, match="Column 'Summa' seems to sum"):
        cpd.read(path, modes=modes)
    wide.assign(age=[age for k in range(8) for age in (None, 30 + k, None)]).to_csv(path)
    assert_array_equal(cpd.read(path, "age", ("pid", "y")), np.c_[30:38])


@pytest.mark.parametrize(
    "spellings",
    [("3", "3.0"), ("3", "03"), ("0.3", str(0.1 + 0.2)), ("2024-01-03", "2024-01-03 00:00:00")],
)
def test_spelling_splits_no_number_and_no_date(tmp_path, spellings):
    text = "s,t,y\na,1,1.5\na,{},2.5\nb,1,0.5\nb,{},3.5\n".format(*spellings)
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(ValueError, match=r"Line 5 has .* Spell them alike"):
        cpd.read(tmp_path / "t.csv", modes=("s", "t"))


def test_times_with_fractions_and_zones_are_put_in_order(tmp_path):
    times = ["2024-01-01T09:30:00.250Z", "2024-01-01 10:00:00+01:00"]
    rows = [[s, time, k + 0.5] for s in "ab" for k, time in enumerate(times)]
    (tmp_path / "t.csv").write_text("\n".join(["s,t,y", *lines(rows)]))
    found = cpd.read(tmp_path / "t.csv")
    assert_array_equal(found, [[1.5, 0.5]] * 2)
    assert_array_equal(found["t"], np.array(["2024-01-01T09", "2024-01-01T09:30:00.25"], "M8"))


def test_one_column_is_read_without_naming_that_of_the_labels(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("pid,lab,arm,died\nann,<5,x,0\nbob,7,y,1\ncy,9,x,1\n")
    for column, values in {"died": [0, 1, 1], "arm": ["x", "y", "x"]}.items():
        found = cpd.read(path, column, ("sample", "outcome"))
        assert found[:, 0].to_series().to_dict() == dict(zip(["ann", "bob", "cy"], values))
        inputs = Inputs(Namespace(**{option: [] for option in READING}))
        assert inputs.column(f"{path}:{column}").to_series().equals(found[:, 0].to_series())
    path.write_text("pid,sex,arm,y\nann,f,x,0.5\nbob,m,y,1.5\ncy,f,x,2.5\ndi,f,y,1\ned,m,y,3\n")
    assert_array_equal(cpd.read(path), np.c_[[0.5, 1.5, 2.5, 1, 3]])
