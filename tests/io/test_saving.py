"""Saved results come back whole, other programs can read them, and bad files are refused."""

import collections
import csv
import dataclasses
import datetime as dt
import decimal
import fractions
import json
import os
import re
import shutil
import stat
import uuid
from pathlib import Path

import h5py
import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from synthetic import dense, pair

import jaxcpd as cpd
from jaxcpd.api.init import given_models, given_params
from jaxcpd.results.start_table import StartTable

FIXTURE = Path(__file__).parent / "fixtures" / "result_v1.nc"
Shift = collections.namedtuple("Shift", "width delay")


@pytest.fixture(scope="module")
def data():
    return pair()[0]


@pytest.fixture(scope="module")
def result(data):
    return cpd.fit(data, 3)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.nc"


def assert_identical(a, b):
    assert type(a) is type(b)
    if dataclasses.is_dataclass(a):
        for field in dataclasses.fields(a):
            assert_identical(getattr(a, field.name), getattr(b, field.name))
    elif isinstance(a, dict):
        assert_identical(list(a.items()), list(b.items()))
    elif isinstance(a, list | tuple):
        for x, y in zip(a, b, strict=True):
            assert_identical(x, y)
    elif isinstance(a, np.ndarray | np.generic):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        if a.dtype.kind in "OT":
            assert_identical(a.tolist(), b.tolist())
        else:
            assert a.tobytes() == b.tobytes()
    else:
        assert repr(a) == repr(b)


def round_trip(result, path):
    """The root group as plain xarray reads it, once the whole result has come back."""
    result.save(path)
    assert_identical(cpd.load(path), result)
    with h5py.File(path) as file:
        for item in [*file.values(), *file["jaxcpd"].values()]:
            if isinstance(item, h5py.Dataset):
                assert item.dtype.kind in "iufSO" and not h5py.check_enum_dtype(item.dtype)
    return xr.load_dataset(path, engine="h5netcdf")


def labelled(result, labels):
    return dataclasses.replace(result, labels={("a", "s"): labels, ("b", "s"): labels.copy()})


def renamed(result, names):
    """With other names for data sets and modes."""

    def rename(value):
        if isinstance(value, dict):
            return {rename(key): rename(item) for key, item in value.items()}
        if type(value) is tuple:
            return tuple(map(rename, value))
        return names.get(value, value) if isinstance(value, str) else value

    def fields(record):
        return {f.name: rename(getattr(record, f.name)) for f in dataclasses.fields(record)}

    return cpd.Result(**fields(result) | {"starts": StartTable(**fields(result.starts))})


def objects(*items):
    return np.fromiter((items[k % len(items)] for k in range(20)), object)


def test_a_fit_round_trips_and_xarray_reads_it(result, path):
    root = round_trip(result, path)
    assert root["factor.b.k"].dims == ("k", "component") and root.attrs["seed"] == "0"
    assert root.attrs["jaxcpd_format_version"] == 2 and root.attrs["loss"] == result.loss
    model = root["weights.a"].values, [root[f"factor.a.{mode}"].values for mode in "sij"]
    np.testing.assert_allclose(dense(*model), result.reconstruct("a"), atol=1e-12)
    np.testing.assert_array_equal(root["latent.s"], result.latent("s"))
    with h5py.File(path) as file:
        assert not any(name.startswith("models") for name in file["jaxcpd"])


@pytest.mark.parametrize("released", [False, True])
def test_no_flipped_bit_in_an_index_of_chunks_loads_as_other_numbers(released, result, path):
    result.save(path)
    saved = (FIXTURE if released else path).read_bytes()
    path.write_bytes(saved)
    nodes = list(re.finditer(b"TREE\x01", saved))[:6]
    bits = [8 * (node.start() + offset) for node in nodes for offset in (6, 28, 33, 42, 50, 57)]
    assert_flips_are_refused_or_harmless(path, bits, cpd.load(path))


def test_a_sample_of_flipped_bits_is_refused_or_changes_nothing(result, path):
    result.save(path)
    bits = np.random.default_rng(0).integers(8 * path.stat().st_size, size=60)
    assert_flips_are_refused_or_harmless(path, bits, result)


def assert_flips_are_refused_or_harmless(path, bits, whole):
    saved, refused = path.read_bytes(), 0
    for bit in bits:
        damaged = bytearray(saved)
        damaged[bit // 8] ^= 1 << int(bit % 8)
        path.write_bytes(damaged)
        try:
            loaded = cpd.load(path)
        except ValueError:
            refused += 1
        else:
            assert_identical(loaded, whole)
    assert refused


def test_a_result_loads_while_it_is_open(result, path):
    result.save(path)
    with h5py.File(path):
        assert cpd.load(path).loss == result.loss


def test_the_format_has_every_field():
    """If this fails, a field came or went: raise the format version, and keep old files loading."""
    with h5py.File(FIXTURE) as file:
        record = json.loads(file["jaxcpd/record"][...].tobytes())["dict"]
    added = "fused", "scored", "priors", "noise", "dispersion", "slopes", "preprocessing"
    added += "say", "fitted", "discount", "errors", "losses", "history", "evolving"
    assert {*record, *added} == {field.name for field in dataclasses.fields(cpd.Result)}
    assert {*record["starts"]["dict"], "identified"} == {
        f.name for f in dataclasses.fields(StartTable)
    }


def test_a_loaded_result_does_all_that_a_fresh_one_does(result, data, path):
    result.save(path)
    loaded, new = cpd.load(path), {"a": data["a"]}
    assert str(loaded) == str(result) and str(loaded.starts) == str(result.starts)
    assert_identical(loaded.starts[1], result.starts[1])
    np.testing.assert_allclose(loaded.transform(new), result.transform(new))
    np.testing.assert_allclose(loaded.predict(new, "b"), result.predict(new, "b"))
    errors = [each.standard_errors(data)["a"].weights for each in (loaded, result)]
    np.testing.assert_allclose(*errors)
    again = cpd.fit(data, 3, init=loaded)
    assert again.loss == pytest.approx(result.loss, rel=1e-9) and again.starts.steps[0] < 10
    loaded.report(path.with_suffix(".html"), data)
    assert path.with_suffix(".html").read_text("utf-8").count("<img") == 6


DAYS = pd.date_range("2021-03-20", periods=20)
LABELS = {
    "text": objects("", "naïve", "=1+1", "a\0b", "\udc80", "NaN", "trailing "),
    "fixed text": np.array([f"s{k}" for k in range(20)]),
    "numpy text": np.array([f"s{k}" for k in range(20)], "T"),
    "bytes": np.array([b"\xff%d" % k for k in range(20)]),
    "ints": 2**62 + np.arange(20),
    "unsigned": np.arange(20, dtype="u8") + np.uint64(2**63),
    "floats": np.r_[np.nan, -0.0, -np.inf, np.arange(17) / 3].astype("f4"),
    "complex": np.arange(20) * 1j,
    "bools": np.arange(20) > 9,
    "duplicates": np.arange(20) // 2,
    "dates": DAYS.to_numpy(),
    "nanoseconds": np.arange(20).astype("M8[ns]") + np.timedelta64(10**18, "ns"),
    "missing dates": DAYS.where(DAYS.day > 3).to_numpy(),
    "far dates": np.datetime64("3000-01-01", "s") + np.arange(20).astype("m8[s]"),
    "zoned dates": DAYS.tz_localize("Europe/Oslo").to_numpy(),
    "offset dates": DAYS.tz_localize(dt.timezone(dt.timedelta(hours=-3.5))).to_numpy(),
    "durations": (DAYS - DAYS[5]).to_numpy(),
    "periods": DAYS.to_period("W").to_numpy(),
    "intervals": pd.interval_range(0.0, 20.0).to_numpy(),
    "tuples": pd.MultiIndex.from_product([["x", "y"], DAYS[:10]]).to_numpy(),
    "mixed": objects(
        *(1, "1", 1.0, True, None, np.nan, pd.NA, pd.NaT, 10**30, np.int8(3), 2j, (1, ("x",))),
        *(dt.date(2020, 1, 2), dt.time(3, 4), dt.timedelta(-1, 2, 3), pd.Timedelta(5)),
        *(dt.datetime(2020, 1, 2, tzinfo=dt.UTC), decimal.Decimal("1.10")),
        *(fractions.Fraction(1, 3), uuid.UUID(int=7)),
    ),
}


@pytest.mark.parametrize("kind", LABELS)
def test_labels_of_every_kind(result, path, kind):
    result = labelled(result, LABELS[kind])
    root = round_trip(result, path)
    assert root["latent.s"].dims == root["factor.b.s"].dims == ("s", "component")
    if kind in ("fixed text", "ints", "floats", "duplicates", "dates", "nanoseconds", "durations"):
        np.testing.assert_array_equal(root["s"], LABELS[kind])
    if kind in ("text", "bytes", "missing dates", "tuples", "mixed"):
        assert len(table(result.to_csv(path.parent)[1])) == 21


def test_a_label_of_an_unknown_kind_becomes_text_with_a_warning(result, path):
    with pytest.warns(UserWarning, match="saved as text"):
        labelled(result, objects(Path("x"))).save(path)
    assert cpd.load(path).labels["a", "s"][0] == "x"


def test_complex_and_missing_values_huge_seeds_and_failed_starts(result, path):
    def odd(array):
        array = np.asfortranarray(array * np.exp(1j))
        array[0] = complex(np.nan, -0.0)
        return array

    losses = np.r_[result.starts.loss[:-1], np.inf]
    result = dataclasses.replace(
        result,
        models=jax.tree.map(odd, result.models),
        latents=jax.tree.map(odd, result.latents),
        tied_weights=odd(result["a"].weights),
        explained={"a": float("nan"), "b": -float("inf")},
        settings=result.settings | {"seed": 2**200},
        starts=dataclasses.replace(result.starts, loss=losses),
        notes=("Très long. " * 10_000, ""),
        obstacle="of reasons",
    )
    root = round_trip(result, path)
    assert root["factor.a.i"].dims == ("i", "component", "real_imag")
    np.testing.assert_array_equal(root["factor.a.i"][..., 1], result.factor("a", "i").imag)
    np.testing.assert_array_equal(root["tied_weights"][:, 0], result.tied_weights.real)
    assert int(root.attrs["seed"]) == 2**200


@pytest.mark.parametrize(
    "names",
    [
        {"a": "x/y", "b": "x_y", "s": "../up", "i": "λ (nm)", "j": "", "k": " k ", "l": "l\0"},
        {"a": "p.q", "i": "r", "b": "p", "k": "q.r", "j": "weights.p", "s": "component"},
        {"a": "A", "b": "a", "s": "jaxcpd", "i": "real_imag", "j": "é", "k": "e\u0301"},
        {"a": "é" * 300, "b": "é" * 301, "s": "record", "i": "_i", "j": "x_i", "k": "."},
    ],
)
def test_awkward_names(result, path, names):
    result = renamed(result, names)
    root = round_trip(result, path)
    for name, modes in result.modes.items():
        for mode in (mode for mode in modes if "\0" not in mode):
            (found,) = root.filter_by_attrs(data_set=name, mode=mode).data_vars.values()
            np.testing.assert_array_equal(found, result.factor(name, mode))
    files = result.to_csv(path.parent / "tables")
    assert set(files) == set((path.parent / "tables").iterdir())
    assert len({file.name.casefold() for file in files}) == 9


def test_learned_parameters(result, path):
    leaves = [np.ones((2, 3), kind) for kind in ("?", "i1", "f2", "c8", jax.numpy.bfloat16)]
    tree = {"a/b": leaves, "t": (np.array(1.5), None, {3: np.zeros((0, 2)), (1, "x"): 2.5}, [])}
    round_trip(dataclasses.replace(result, parameters={"s": tree, "one": np.array(2j)}), path)

    box = jax.tree_util.register_dataclass(dataclasses.make_dataclass("Box", ["inside"]))
    tree = {"s": box(Shift(np.arange(2.0), [np.array(3.0)]))}
    dataclasses.replace(result, parameters=tree).save(path)
    plain = {"s": {"inside": {"width": np.arange(2.0), "delay": [np.array(3.0)]}}}
    assert_identical(cpd.load(path).parameters, plain)


def test_learned_parameters_are_continued_from(result, data, path, x64):
    learned = {"p": Shift(np.array(5.0), np.array(7.0))}
    dataclasses.replace(result, parameters=learned).save(path)
    penalty = cpd.Penalty(lambda models, shift: 0 * shift.delay * shift.width, Shift(0.0, 0.0))
    problem, loaded = cpd.Problem(data, 3, penalties={"p": penalty}), cpd.load(path)
    start = given_params(problem.objective, given_models(problem, loaded), loaded, problem.dtype)
    assert_identical(start["learned"], learned)


def matrices(*shapes):
    rng = np.random.default_rng(0)
    return [rng.random(shape) for shape in shapes]


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::jaxcpd.FitWarning")
@pytest.mark.parametrize("coupling", [cpd.Partial(1), cpd.Independent(), cpd.Noisy(0.1)], ids=repr)
def test_other_couplings_and_a_repeated_mode(path, coupling):
    a, b = matrices((6, 5), (6, 6))
    data = {"a": cpd.Data(a, ("s", "i")), "b": cpd.Data(b + b.T, ("s", "s"))}
    if not isinstance(coupling, cpd.Partial):
        data["b"] = cpd.Data(b, ("s", "j"))
    options = {"compression": None, "starts": 1, "solver": cpd.ALS(max_steps=2), "init": "random"}
    result = cpd.fit(data, 2, couplings={"s": coupling}, **options)
    np.testing.assert_array_equal(round_trip(result, path)["factor.b.s"], result.factor("b", "s"))


@pytest.mark.long
def test_a_recovered_result(path):
    factors = [f * (np.arange(40)[:, None] % 20 == [3, 8]) for f in matrices(*[(40, 2)] * 3)]
    result = cpd.recover(cpd.sketch(dense(np.ones(2), factors), 16), 2, 2)
    assert round_trip(result, path).sizes["mode0"] == 40


def test_the_file_of_version_1(path):
    """Tied weights, complex values, a gap, and a latent of 5 rows behind factors of 4 and 3."""
    result = cpd.load(FIXTURE)
    assert result.modes == {"a/1": ("time", "λ", "site"), "b": ("time", "λ", "site")}
    assert [len(result.factor(name, "λ")) for name in result] == [4, 3]
    assert result.latent("λ").shape == (5, 2) and result.couplings["λ"].startswith("Linear")
    assert result.labels["b", "time"][1] == pd.Timestamp("2021-03-29", tz="Europe/Oslo")
    assert result.labels["b", "site"].tolist() == [("=x", 1), ("=x", 2), ("y", 1), ("y", 2)]
    assert result.labels["a/1", "λ"].tolist() == [400.0, 450.0, 500.0, 550.0]
    assert result.settings["seed"] == 2**70 and result.starts.loss[-1] == np.inf
    assert result.parameters["p"]["delay"][0] == 0.25 and result.sigma == {"a/1": 0.01, "b": 0.02}
    assert np.isnan(result.factor("b", "time")[2]).all()
    assert result.loss == 100.46648348489992 and result.starts.steps.tolist() == [15, 17, 15]
    assert result.tied_weights.tolist() == [
        (-13.735097015143419 - 5.9351662763298565j),
        (-13.278670679076889 - 14.748731946727464j),
    ]
    assert result.factor("a/1", "site")[1, 0] == (0.12059826531671167 - 0.4250519222646142j)
    assert result.latent("λ")[4, 1] == (-0.15221449427480727 - 0.417221333178267j)
    assert "Weights are tied." in str(result)
    assert round_trip(result, path).sizes["λ (latent λ)"] == 5


def spoil_version(file):
    file.attrs["jaxcpd_format_version"] = 3


def spoil_mark(file):
    del file.attrs["jaxcpd_format_version"]


def spoil_group(file):
    del file["jaxcpd"]


def replaced(name, **how):
    def spoil(file):
        del file[name]
        file.create_dataset(name, **how)

    return spoil


def rewritten(old, new):
    def spoil(file):
        text = file["jaxcpd/record"][...].tobytes().replace(old, new)
        replaced("jaxcpd/record", data=np.frombuffer(text, "S1"))(file)

    return spoil


@pytest.mark.parametrize(
    "spoil, words",
    [
        (spoil_version, "format version 3.*Upgrade"),
        (spoil_mark, "not a saved result.*jaxcpd.read"),
        (spoil_group, "has no variable 'jaxcpd/record'"),
        (replaced("weights.b", shape=(10**6, 10**6), dtype="f8"), "claims 8,000,000,000,000"),
        (replaced("jaxcpd/record", shape=(10**9,), dtype="S1"), "claims 1,000,000,000"),
        (replaced("weights.b", data=np.ones(7)), "has shape"),
        (rewritten(b'"Timestamp"', b'"eval"'), "damaged"),
        (rewritten(b'"complex128"', b'"object"'), "damaged"),
        (rewritten(b'"obstacle"', b'"other"'), "damaged"),
        (rewritten(b"[", b"[" * 500), "damaged"),
    ],
)
def test_a_spoilt_file_is_refused(path, spoil, words):
    with h5py.File(shutil.copy(FIXTURE, path), "r+") as file:
        spoil(file)
    with pytest.raises(ValueError, match=words):
        cpd.load(path)


def test_a_truncated_or_absent_file_is_refused(path):
    with pytest.raises(FileNotFoundError):
        cpd.load(path)
    for length in (0, 9, 1000, FIXTURE.stat().st_size - 1):
        path.write_bytes(FIXTURE.read_bytes()[:length])
        with pytest.raises(ValueError, match="truncated" if length else "not a NetCDF-4 file"):
            cpd.load(path)


def test_a_flipped_bit_is_noticed(path):
    whole = FIXTURE.read_bytes()
    for part in (cpd.load(FIXTURE).latent("λ").tobytes(), b"0.01,"):
        path.write_bytes(whole.replace(part, bytes([part[0] ^ 1]) + part[1:]))
        with pytest.raises(ValueError, match="damaged"):
            cpd.load(path)


@pytest.mark.parametrize("failure", [OSError(28, "No space left"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_old_file_and_no_litter(result, path, monkeypatch, failure):
    def fail(descriptor):
        raise failure

    monkeypatch.setattr(os, "fsync", fail)
    path.write_text("old")
    for write in (lambda: result.save(path), lambda: result.to_csv(path.parent)):
        with pytest.raises(type(failure)):
            write()
    assert path.read_text() == "old" and list(path.parent.iterdir()) == [path]


def test_files_get_normal_permissions_and_links_are_followed(result, path):
    plain, link = path.with_name("plain"), path.with_name("link")
    plain.touch()
    result.save(path)
    assert path.stat().st_mode == plain.stat().st_mode
    plain.chmod(0o600)
    link.symlink_to(plain)
    result.save(link)
    assert link.is_symlink() and stat.S_IMODE(plain.stat().st_mode) == 0o600
    assert cpd.load(plain).loss == result.loss
    with pytest.raises(FileNotFoundError, match=r"absent.fit\.nc"):
        result.save(path.parent / "absent" / "fit.nc")


def table(path):
    """Quoted cells come back as text, and the others as numbers."""
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, quoting=csv.QUOTE_NONNUMERIC))


def test_csv_keeps_formulas_as_text_and_numbers_as_numbers(result, tmp_path):
    risky = ["=1+1", "+a", "-b", "@c", "\td", "\re", " =f", "-5", -np.inf, pd.Timedelta(-1, "D")]
    harmless = [-5, -0.5, 'a,"b"\n=c', "å"]
    result = renamed(labelled(result, objects(*risky, *harmless)), {"s": "=s"})
    result.to_csv(tmp_path)
    header, *rows = table(tmp_path / "factor.a.=s.csv")
    assert header == ["'=s", "component 0", "component 1", "component 2"]
    assert [row[0] for row in rows[:14]] == [f"'{label}" for label in risky] + harmless
    assert [row[1:] for row in rows] == result.factor("a", "=s").tolist()
    assert table(tmp_path / "weights.b.csv")[2] == [1, result["b"].weights[1]]


def test_csv_of_complex_values_and_gaps(tmp_path):
    result = cpd.load(FIXTURE)
    result.to_csv(tmp_path)
    found = pd.read_csv(tmp_path / "factor.b.time.csv", index_col="time")
    values = found["component 1 real"] + 1j * found["component 1 imag"]
    np.testing.assert_allclose(values, result.factor("b", "time")[:, 1], rtol=1e-14)


@pytest.mark.parametrize("name", ["gaps", "tied", "learned"])
def test_fits_saved_by_the_first_release_open_whole(name, path):
    """Each text is what that release printed of the result and its starts."""
    result = cpd.load(FIXTURE.with_name(f"{name}_v1.nc"))
    printed = re.sub(r" They could miss[^.]*\.", "", f"{result}\n{result.starts}\n")
    assert printed == FIXTURE.with_name(f"{name}_v1.txt").read_text()
    result.save(path)
    assert_identical(cpd.load(path), result)
