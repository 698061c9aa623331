"""Reading NumPy, NetCDF, HDF5, Zarr and .tns files."""

import gzip
import io
import json
import re
import zipfile

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

import jaxcpd as cpd

X = np.random.default_rng(0).random((2, 3, 4))
STUDY = xr.Dataset(
    {
        "eem": (("sample", "em", "ex"), np.where(X < 0.1, np.nan, X)),
        "side": (("sample", "feature"), X[:, 0]),
        "age": ("sample", [30, 40]),
    },
    {"sample": ["007", "b"], "em": [300.0, 310, 320]},
)


def save(study, path):
    if path.suffix == ".zarr":
        study = study.assign_coords(
            {k: v.astype(object) for k, v in study.coords.items() if k == "sample"}
        )
        study.to_zarr(path, zarr_format=2 if path.stem == "old" else 3, consolidated=False)
    else:
        study.to_netcdf(path, engine="scipy" if path.stem == "old" else "h5netcdf")
    return path


def test_npy_is_mapped_read_only(tmp_path):
    np.save(tmp_path / "x.npy", np.asfortranarray(1j * X[:1]))
    found = cpd.read(tmp_path / "x.npy")
    assert_array_equal(found, 1j * X[:1], strict=True)
    assert found.dims == ("mode0", "mode1", "mode2") and not found.values.flags.writeable
    assert isinstance(found.data, np.memmap) or isinstance(found.data.base, np.memmap)


def test_npz_lists_its_candidates_and_unpickles_nothing(tmp_path):
    path = tmp_path / "x.npz"
    np.savez(path, X=X, axis=np.arange(3), notes=np.array([[{}, {}]] * 2))
    assert_array_equal(cpd.read(path), X)
    with pytest.raises(ValueError, match="no array of numbers called 'notes'"):
        cpd.read(path, "notes")
    np.savez_compressed(path, X=X, y=X[0])
    with pytest.raises(ValueError, match=r"'X' \(2 x 3 x 4\), 'y' \(3 x 4\)"):
        cpd.read(path)
    assert_array_equal(cpd.read(path, "y"), X[0])
    np.save(tmp_path / "x.npy", np.array([[{}, {}]]))
    with pytest.raises(ValueError, match="nothing is unpickled"):
        cpd.read(tmp_path / "x.npy")


def test_scipys_sparse_npz(tmp_path):
    scipy.sparse.save_npz(tmp_path / "x.npz", scipy.sparse.csr_array(np.triu(X[0])))
    found = cpd.read(tmp_path / "x.npz", modes=["a", "b"])
    assert found.modes == ("a", "b")
    assert_array_equal(found.values, np.triu(X[0]))


@pytest.mark.parametrize("name", ["old.nc", "new.nc", "new.h5", "old.zarr", "new.zarr"])
def test_labelled_stores_are_lazy_and_keep_their_names(tmp_path, name):
    path = save(STUDY, tmp_path / name)
    whole = cpd.read(path)
    assert not whole["eem"].variable._in_memory and whole["eem"].chunks is None
    xr.testing.assert_equal(whole, STUDY[["eem", "side"]])
    xr.testing.assert_equal(cpd.read(path, "side"), STUDY["side"])
    turned = cpd.read(path, "eem", ["ex", "sample", "em"])
    assert not turned.variable._in_memory
    expected = STUDY["eem"].transpose("ex", "sample", "em")
    xr.testing.assert_equal(turned[1:3, 1, ::-1], expected[1:3, 1, ::-1])
    xr.testing.assert_equal(turned, expected)
    with pytest.raises(ValueError, match=r"several arrays(?=.*'eem')(?=.*'side')"):
        cpd.read(path, modes=["a", "b"])


def test_a_file_of_several_variables_is_fitted_as_it_is(tmp_path):
    a, b, c = X[0, 0], X[0, 1, :3], X[1, 2]
    study = {"t": (("s", "b", "c"), np.einsum("i,j,k", a, b, c)), "m": (("s", "d"), np.outer(a, b))}
    result = cpd.fit(cpd.read(save(xr.Dataset(study), tmp_path / "study.nc")), 1, starts=1)
    np.testing.assert_allclose(result.latent("s")[:, 0], a / np.linalg.norm(a), atol=1e-6)


def test_modes_rename_but_never_move_a_name_to_another_axis(tmp_path):
    path = tmp_path / "x.nc"
    STUDY.to_netcdf(path, engine="h5netcdf", encoding={"eem": {"chunksizes": (1, 2, 4)}})
    found = cpd.read(path, "eem", ["subject", "em", "z"])
    assert found["subject"].values.tolist() == ["007", "b"]
    assert found.encoding["preferred_chunks"] == {"subject": 1, "em": 2, "z": 4}
    found = cpd.read(path, "eem", ["EX", "em", "Sample"])
    assert found.encoding["preferred_chunks"] == {"Sample": 1, "em": 2, "EX": 4}
    assert_array_equal(found, STUDY["eem"].T)
    with pytest.raises(ValueError, match="give the name 'em' to another axis"):
        cpd.read(path, "eem", ["subject", "ex", "em"])
    with pytest.raises(ValueError, match="needs 3 modes, not 2"):
        cpd.read(path, "eem", ["a", "b"])
    with pytest.raises(TypeError, match="modes must be names"):
        cpd.read(path, "eem", "abc")


def test_a_repeated_mode_gives_data(tmp_path):
    np.save(tmp_path / "x.npy", X[0, :, :3])
    found = cpd.read(tmp_path / "x.npy", modes=["user", "user"])
    assert found.modes == ("user", "user")
    assert_array_equal(found.values, X[0, :, :3])


def test_netcdf_labels_as_other_programs_write_them(tmp_path):
    coords = {
        "s": [b"a ", b"bc"],
        "month": ("month", [0, 1, 2], {"units": "months since 2000-01-01", "bounds": "edges"}),
        "day": ("day", [0, 1, 2, 3], {"units": "days since 2000-01-01"}),
    }
    arrays = {"x": (list(coords), X, {"units": "days"}), "edges": (("month", "two"), X[:, :, 0].T)}
    found = cpd.read(save(xr.Dataset(arrays, coords), tmp_path / "old.nc"))
    assert_array_equal(found, X, strict=True)
    assert found["s"].values.tolist() == ["a", "bc"] and found["month"].values.tolist() == [0, 1, 2]
    assert list(found.indexes["day"]) == list(pd.date_range("2000-01-01", periods=4))


def test_netcdf_groups_see_their_parents_labels(tmp_path):
    path = save(STUDY, tmp_path / "x.nc")
    inner = xr.Dataset({"nmr": (("sample", "shift"), X[:, 1])})
    inner.to_netcdf(path, mode="a", group="run", engine="h5netcdf")
    with pytest.raises(ValueError, match="'run/nmr'"):
        cpd.read(path)
    xr.testing.assert_equal(
        cpd.read(path, "/run/nmr"), inner["nmr"].assign_coords(sample=STUDY["sample"])
    )


def test_plain_hdf5_with_scales(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        array = file.create_dataset("run/x", data=X, chunks=(1, 3, 2))
        file["nm"], file["ids"], file["note"] = [5.0, 6, 7], ["a", "é"], "text"
        for axis, name in enumerate(["ids", "nm"]):
            file[name].make_scale()
            array.dims[axis].attach_scale(file[name])
        array.dims[0].label = "sample"
    found = cpd.read(tmp_path / "x.h5")
    assert not found.variable._in_memory
    assert found.encoding["preferred_chunks"] == {"sample": 1, "nm": 3, "mode2": 2}
    coords = {"sample": ["a", "é"], "nm": [5, 6, 7]}
    xr.testing.assert_equal(found, xr.DataArray(X, coords, ("sample", "nm", "mode2")))


@pytest.mark.parametrize("version", [2, 3])
def test_plain_zarr(tmp_path, version):
    zarr.create_array(tmp_path / "x", data=X, chunks=(1, 3, 2), zarr_format=version)
    found = cpd.read(tmp_path / "x", modes=["a", "b", "c"])
    assert found.encoding["preferred_chunks"] == {"a": 1, "b": 3, "c": 2}
    assert_array_equal(found, X)
    zarr.open_group(tmp_path / "g", zarr_format=version).create_array("run/x", data=X)
    assert_array_equal(cpd.read(tmp_path / "g", "run/x"), X)


@pytest.mark.filterwarnings("ignore:The Pickle codec")
def test_a_zarr_store_that_asks_for_pickle_is_refused(tmp_path):
    path = save(STUDY, tmp_path / "old.zarr")
    metadata = json.loads((path / "sample/.zarray").read_text())
    (path / "sample/.zarray").write_text(json.dumps(metadata | {"compressor": {"id": "pickle"}}))
    with pytest.raises(ValueError, match="'sample' is pickled"):
        cpd.read(path)


SPARSE = np.array([[[1.5, 0], [0, 0]], [[0, 0], [0, -2]]])


@pytest.mark.parametrize(
    "text",
    [
        "# counts\n1 1 1 1.5\n\n2\t2\t2\t-2e0  # last",
        "\ufeff0 0 0 1.5\r\n1 1 1 -2\r\n",
        "sptensor\n3 \n2 2 2 \n2 \n2 2 2 -2\n1 1 1 1.5\n",
    ],
)
def test_sparse_tns(tmp_path, text):
    (tmp_path / "x.tns").write_bytes(text.encode())
    (tmp_path / "x.tns.gz").write_bytes(gzip.compress(text.encode()))
    assert_array_equal(cpd.read(tmp_path / "x.tns").values, SPARSE)
    gaps = cpd.read(tmp_path / "x.tns.gz", absent="missing")
    assert_array_equal(gaps.values, np.where(SPARSE, SPARSE, np.nan))


def test_dense_tns_runs_through_its_first_mode_first(tmp_path):
    (tmp_path / "x.tns").write_text("tensor\n3\n2 3 1\n1\n2\n3\n4\n5\n6\n")
    assert_array_equal(cpd.read(tmp_path / "x.tns"), [[[1], [3], [5]], [[2], [4], [6]]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 1 1 2\n1 1 99999999999999 3\n", "GiB"),
        ("1 1 1e300 2\n", "GiB"),
        ("tensor\n3\n99999 99999 99999\n1\n", "promises 999,970,000,299,999 entries, and it has 1"),
        ("sptensor\n2\n2 2\n3\n1 1 1\n", "promises 3 entries"),
        ("sptensor\n2\n2 2\n1\n1 3 1\n", "Entry 1 has an index that does not fit"),
        ("sptensor\n3\n2 2\n", "Line 3 should give the length of each mode"),
        ("sptensor\n3\n", "ends before"),
        ("# c\n1 1 1 2\n2 2", "Line 3 has 2 fields, not 4"),
        ("1 1 1 2,5\n", "Line 1 .* decimal points"),
        ("1 1 1\n1.5 1 2\n", "Entry 2 has an index"),
        ("1 2 5\n2 2 5\n1 2 6\n", r"\(1, 2\) is listed more than once"),
        ("ktensor\n2\n2 2\n", "holds a ktensor"),
        ("# nothing\n", "no entries"),
    ],
)
def test_bad_tns(tmp_path, text, message):
    (tmp_path / "x.tns").write_text(text)
    with pytest.raises(ValueError, match=rf"x\.tns: .*{message}"):
        cpd.read(tmp_path / "x.tns")


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "old.nc", "new.nc", "new.h5"])
@pytest.mark.parametrize("share", [0, 0.1, 0.95])
def test_a_truncated_file_gets_one_line(tmp_path, name, share):
    path = tmp_path / name
    if name.startswith("x"):
        (np.save if name == "x.npy" else np.savez)(path, X)
    else:
        save(STUDY, path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ValueError, match=rf"^{re.escape(str(path))}: .*(cut short|empty).*$"):
        cpd.read(path)


def test_headers_that_promise_too_much(tmp_path):
    header, huge = io.BytesIO(), (10**5,) * 3
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f8", "fortran_order": False, "shape": huge}
    )
    (tmp_path / "x.npy").write_bytes(header.getvalue())
    with zipfile.ZipFile(tmp_path / "x.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("x", huge, "f8", chunks=(9, 9, 9))
    zarr.create_array(tmp_path / "x.zarr", shape=huge, dtype="f8", chunks=(9, 9, 9))
    for name in ("x.npy", "x.npz", "x.h5", "x.zarr"):
        with pytest.raises(ValueError, match=f"{name}: .*100000 x 100000 x 100000"):
            cpd.read(tmp_path / name)


def test_paths_are_local_and_formats_are_known(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path in ("absent.nc", "", f"file://{save(STUDY, tmp_path / 'x.nc')}"):
        with pytest.raises(FileNotFoundError):
            cpd.read(path)
    (tmp_path / "x.pkl").write_text("1")
    with pytest.raises(ValueError, match=r"x\.pkl: .*\.npy, \.npz"):
        cpd.read("x.pkl")
