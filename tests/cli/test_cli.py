"""The command does what the library does, guards the user's files, and fails in one line."""

import dataclasses
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
import scipy.io
import scipy.sparse
import xarray as xr
from synthetic import assert_same_factors, pair, real_file

import jaxcpd as cpd
from jaxcpd.cli import cache, commands
from jaxcpd.cli.main import main

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "command-line.md").read_text("utf-8")
SAVED = ROOT / "tests" / "io" / "fixtures" / "result_v1.nc"


@pytest.fixture(autouse=True)
def study(tmp_path, monkeypatch):
    """An empty home, and a working folder with the usual pair in study.nc."""
    monkeypatch.setenv("JAXCPD_NO_CACHE", "1")
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("XDG_CACHE_HOME", "JAX_COMPILATION_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    study = xr.Dataset({name: (own.modes, own.values) for name, own in pair()[0].items()})
    study.to_netcdf("study.nc", engine="h5netcdf")
    return study


@pytest.fixture
def run(capsys):
    """Standard output if the command succeeds, and else its one line of error."""

    def run(line, status=0):
        found = main(shlex.split(line))
        out, err = capsys.readouterr()
        assert found == status, err
        assert len(err.splitlines()) == (status != 0)
        return err or out

    return run


@pytest.fixture
def asked(monkeypatch, run):
    """The arguments that some flags give to `fit`, which is not run."""
    calls = []

    def fit(data, rank, **options):
        calls.append({"data": data, "rank": rank} | options)
        return cpd.load(SAVED)

    def asked(flags):
        run(f"fit {flags}")
        return calls.pop()

    monkeypatch.setattr(commands, "quiet_fit", fit)
    return asked


@pytest.fixture
def no_fit(monkeypatch):
    monkeypatch.setattr(commands, "quiet_fit", lambda *_, **__: pytest.fail("It began to fit."))


def assert_same(a, b):
    assert jax.tree.structure(a) == jax.tree.structure(b)
    for x, y in zip(jax.tree.leaves(a), jax.tree.leaves(b)):
        np.testing.assert_array_equal(x, y)


def test_fit_gives_what_the_library_gives(run, study):
    out = run("fit study.nc --rank 3 --out fit.nc --csv tables")
    expected = cpd.fit(study, 3)
    assert out.startswith(str(expected)) and len(list(Path("tables").iterdir())) == 9
    assert_same_factors(cpd.load("fit.nc"), expected, 1e-10)
    assert run("show fit.nc --starts") == f"{expected}\n\n{cpd.load('fit.nc').starts}\n"


@pytest.mark.long
def test_the_amino_acids(run):
    source = shlex.quote(f"{real_file('nway/claus.mat')}:X")
    run(f"fit --data eem {source} sample,emission,excitation --rank 3 --out fit.nc")
    assert cpd.load("fit.nc").explained["eem"] == pytest.approx(0.999373, abs=5e-7)


def test_notes_are_shown_once_and_a_failed_report_loses_nothing(capsys, monkeypatch):
    monkeypatch.setattr(cpd.Result, "report", lambda *_, **__: 1 / 0)
    line = "fit study.nc --rank 3 --solver als max_steps=1 --out fit.nc --report fit.html"
    assert main(line.split()) == 1
    out, err = capsys.readouterr()
    (note,) = cpd.load("fit.nc").notes
    assert (out + err).count(note[:40]) == 1 and "Saved the result" in out
    assert "ZeroDivisionError" in err and "--debug" in err and len(err.splitlines()) == 1
    with pytest.raises(ZeroDivisionError):
        main(["show", "fit.nc", "--report", "fit.html", "--debug"])


@pytest.mark.long
def test_rank(run, monkeypatch):
    reported = []
    monkeypatch.setattr(cpd.Result, "report", lambda *given, **_: reported.extend(given[-1]))
    out = run("rank study.nc --ranks 3 --report rank.html --out best.nc")
    assert "Rank 3:" in out and [study.best for study in reported] == [3]
    assert cpd.load("best.nc").components["a"] == [0, 1, 2]


@pytest.mark.long
def test_the_manuals_commands(run):
    blocks = "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)).replace("\\\n", "")
    demo, *_ = [run(line.removeprefix("jaxcpd ")) for line in blocks.splitlines()]
    match = re.search(r"perfect\): eem (.*), ms (.*)", demo)
    assert "simulated" in demo and min(map(float, match.groups())) > 0.99
    assert "<h2>Residuals</h2>" in Path("jaxcpd-demo/report.html").read_text("utf-8")
    assert cpd.load("finer.nc").loss == pytest.approx(cpd.load("jaxcpd-demo/fit.nc").loss)


@pytest.mark.long
def test_the_demo_overwrites_nothing(run, monkeypatch):
    monkeypatch.setattr(cpd.Result, "report", lambda *_, **__: None)
    Path("jaxcpd-demo").mkdir()
    Path("jaxcpd-demo/fit.nc").write_text("mine")
    assert "jaxcpd-demo_2" in run("demo") and cpd.load("jaxcpd-demo_2/fit.nc").converged
    assert Path("jaxcpd-demo/fit.nc").read_text() == "mine"
    assert "--folder" in run("demo --folder study.nc/below", 1)


H = np.arange(40.0).reshape(20, 2)
EVERY_MODE = "sijkl"


@pytest.mark.parametrize(
    "flags, key, expected",
    [
        ("--rank b=4", "rank", {"a": 3, "b": 4}),
        ("--components b=0-1,3", "rank", {"a": 3, "b": [0, 1, 3]}),
        ("--coupling exact", "couplings", {"s": cpd.Exact()}),
        ("--coupling s=subspace", "couplings", {"s": cpd.Subspace()}),
        ("--coupling s=Independent", "couplings", {"s": cpd.Independent()}),
        ("--coupling s=partial", "couplings", {"s": cpd.Partial()}),
        ("--coupling s=partial 2", "couplings", {"s": cpd.Partial(2)}),
        ("--coupling s=noisy 0.05", "couplings", {"s": cpd.Noisy(0.05)}),
        ("--coupling s=noisy a=0 b=.1", "couplings", {"s": cpd.Noisy({"a": 0, "b": 0.1})}),
        ("--coupling s=linear b=h=1.npy", "couplings", {"s": cpd.Linear({"b": H})}),
        ("--coupling s=linear b=sparse.npz .1", "couplings", {"s": cpd.Linear({"b": H}, 0.1)}),
        ("--constraint non-negative", "constraints", {m: [cpd.NonNegative()] for m in EVERY_MODE}),
        ("--constraint b:s=orthogonal", "constraints", {("b", "s"): [cpd.Orthogonal()]}),
        ("--constraint s=simplex 1", "constraints", {"s": [cpd.Simplex(1)]}),
        ("--constraint s=fixed sparse.npz", "constraints", {"s": [cpd.Fixed(H)]}),
        ("--constraint s=fixed ./h=1.npy", "constraints", {"s": [cpd.Fixed(H)]}),
        ("--constraint i=smooth order=1 5", "constraints", {"i": [cpd.Smooth(5, 1)]}),
        (
            "--constraint i=sparse 2 --constraint i=unimodal --constraint k=ridge 1e-3",
            "constraints",
            {"i": [cpd.Sparse(2), cpd.Unimodal()], "k": [cpd.Ridge(1e-3)]},
        ),
        ("--solver als update=blue max-steps=7", "solver", cpd.ALS("blue", max_steps=7)),
        ("--solver gauss-newton tol=1e-6", "solver", cpd.GaussNewton(tol=1e-6)),
        ("--solver lbfgs memory=3", "solver", cpd.LBFGS(memory=3)),
        ("--compression none", "compression", None),
        ("--compression 3 --no-refine", "compression", cpd.Joint(3, refine=False)),
        ("--tie-weights", "tie_weights", True),
        ("--starts 5", "starts", 5),
        ("--seed 7", "seed", 7),
    ],
)
def test_flags_reach_the_model(asked, flags, key, expected):
    np.save("h=1.npy", H)
    scipy.sparse.save_npz("sparse.npz", scipy.sparse.csr_array(H))
    assert_same(asked(f"study.nc --rank 3 {flags}")[key], expected)


def test_flags_reach_the_data(asked, run, study):
    flags = "--sigma 2 --sigma b=3 --weight a=5 --loss a=huber 2 --loss poisson"
    a, b = asked(f"study.nc --rank 3 {flags} --scale i --center s --out x.nc")["data"].values()
    assert (a.sigma, b.sigma, a.weight, b.weight) == (2, 3, 5, 1)
    assert_same([a.loss, b.loss], [cpd.Huber(2), cpd.Poisson()])
    np.testing.assert_allclose(a.values, cpd.center(cpd.scale(study["a"], "i"), "s").values)
    assert "fitted with --scale i --center s" in run("show x.nc study.nc", 1)
    b = asked("study.nc --rank 3 --equal-blocks")["data"]["b"]
    assert b.sigma == pytest.approx(np.linalg.norm(study["b"]))


def test_offsets_come_from_totals_or_from_a_file(run):
    counts = np.random.default_rng(0).poisson(9, (4, 5, 3))
    xr.DataArray(counts, {"s": list("wxyz")}, ("s", "i", "j"), "n").to_netcdf("n.nc")
    Path("depths.csv").write_text("sample,depth\nz,4\ny,3\nx,2\nw,1\n")
    np.save("depths.npy", [[1], [2], [3], [4]])
    for words, offset in (
        ("poisson s,j", counts.sum(axis=1, keepdims=True)),
        ("negative-binomial depths.csv", np.arange(1, 5)[:, None, None]),
        ("poisson offset=depths.npy", np.arange(1, 5)[:, None, None]),
    ):
        run(f"fit n.nc --rank 1 --loss {words} --out fit.nc --report fit.html")
        np.testing.assert_array_equal(cpd.load("fit.nc").losses["n"]["arguments"]["offset"], offset)
    assert "'n' has a Bernoulli loss" in run("fit n.nc --rank 1 --loss bernoulli", 1)
    np.save("depths.npy", [[1], [2]])
    assert "no single mode" in run("fit n.nc --rank 1 --loss poisson depths.npy", 1)


def test_paths_with_colons(asked, study):
    Path("12:30").mkdir()
    shutil.copy("study.nc", "12:30/run:1.nc")
    np.save("12:30/a:b.npy", study["b"].values)
    data = asked("--data x 12:30/run:1.nc:a - --data y 12:30/a:b.npy s,p,q --rank 3")["data"]
    assert (data["x"].modes, data["y"].modes) == (("s", "i", "j"), ("s", "p", "q"))
    assert list(asked("12:30/run:1.nc:b --rank 3")["data"]) == ["b"]


def test_a_long_table_gives_a_data_set_for_each_view(asked):
    rows = [f"s{s},{f},{f[0]},{s}.{f[1]}" for s in (1, 2) for f in ("g1", "g2", "p3", "p4")]
    Path("t.csv").write_text("\n".join(["s,feature,kind,level", *rows]))
    for source in ("t.csv study.nc", "study.nc --data t t.csv:level s,feature"):
        data = asked(f"{source} --views kind --rank 1")["data"]
        assert set(data) == set("abgp") and data["p"].modes == ("s", "feature (p)")
        assert data["p"].values.tolist() == [[1.3, 1.4], [2.3, 2.4]]


def test_an_ambiguous_table_names_the_flag_that_settles_it(asked, run):
    Path("t.csv").write_text("name;p;q\nx;1,234;2,345\ny;3,456;4,567\nz;5,678;6,789\n")
    Path("u.csv").write_text(Path("t.csv").read_text().replace(";", "\t"))
    assert "--decimal point|comma" in run("fit --data t u.csv r,c --rank 1", 1)
    flags = "--data t t.csv r,c --data u u.csv r,d --rank 1 --header yes --row-labels yes"
    t, u = asked(f"{flags} --decimal comma --decimal u=point")["data"].values()
    assert (t.values[0, 0], u.values[0, 0]) == (1.234, 1234)


@pytest.mark.parametrize(
    "line, status, words",
    [
        ("", 2, "COMMAND"),
        ("fit --rank 3", 2, "no data"),
        ("fit study.nc", 2, "no rank for 'a', 'b'"),
        ("fit study.nc --rank three", 2, "whole number"),
        ("fit study.nc --rank 3 --rank 4", 2, "twice"),
        ("fit study.nc --rank c=3", 1, "Choose from 'a', 'b'"),
        ("fit study.nc --components a=3-1", 2, "upwards"),
        ("fit study.nc --rank 3 --frobnicate", 2, "--frobnicate"),
        ("fit study.nc study.nc --rank 3", 2, "Two data sets"),
        ("fit absent.mat:X --rank 3", 1, "'absent.mat'"),
        ("fit study.nc --rank 3 --absent missing", 2, "--absent is for sparse data"),
        ("fit study.nc --rank 3 --decimal comma", 2, "--decimal is for tables"),
        ("fit study.nc --rank 3 --views study=kind", 2, "'study' holds none"),
        ("fit m.mat --rank 1 --hidden no", 2, "--hidden is for workbooks"),
        ("fit m.mat --rank 1 --selection no", 2, "--selection is for PLS_Toolbox"),
        ("fit m.npy --rank 1 --tie-weights", 2, "two or more"),
        ("fit study.nc --rank 3 --compression none --no-refine", 2, "needs cores"),
        ("show study.nc --sigma 2", 2, "nothing that is shown"),
        ("show saved.nc --center s", 2, "need data"),
        ("fit --data a study.nc - --rank 3", 1, "FILE:VARIABLE"),
        ("fit --data a study.nc:a s,,j --rank 3", 2, "MODES"),
        ("fit m.npy --data n m.npy - --rank 1", 2, "no names"),
        ("fit saved.nc --rank 3", 1, "saved result"),
        ("fit study.nc --rank 3 --init study.nc", 1, "not a saved result"),
        ("fit study.nc --rank 3 --sigma 1 --equal-blocks", 2, "leave out --sigma"),
        ("fit study.nc --rank 3 --header typo=yes", 1, "'typo'"),
        ("fit study.nc --rank 3 --header maybe", 2, "'yes', 'no'"),
        ("fit study.nc --rank 3 --coupling i=exact", 1, "not a shared mode"),
        ("fit study.nc --rank 3 --coupling noisy", 2, "one sigma"),
        ("fit study.nc --rank 3 --coupling linear m.npy", 2, "NAME=FILE"),
        ("fit study.nc --rank 3 --constraint print(1)", 2, "Choose from 'nonnegative'"),
        ("fit study.nc --rank 3 --constraint smooth", 2, "needs its strength"),
        ("fit study.nc --rank 3 --constraint unimodal 3", 2, "takes no settings"),
        ("fit study.nc --rank 3 --constraint sparse -1", 1, "at least 0"),
        ("fit study.nc --rank 3 --constraint z=unimodal", 1, "not a mode"),
        ("rank study.nc --ranks 1-x", 2, "whole number"),
        ("show study.nc --report r.html", 2, "need a saved result"),
        ("show cut.nc", 1, "damaged"),
    ],
)
def test_errors_are_one_line(run, no_fit, line, status, words):
    np.save("m.npy", H)
    scipy.io.savemat("m.mat", {"x": H})
    shutil.copy(SAVED, "saved.nc")
    Path("cut.nc").write_bytes(SAVED.read_bytes()[:5000])
    assert words in run(line, status)


@pytest.mark.parametrize(
    "flags, words",
    [
        ("--out absent/fit.nc", "cannot be written"),
        ("--out loop", "cannot be written"),
        ("--report folder", "is a folder"),
        ("--csv other.txt", "is not a folder"),
        ("--csv other.txt/tables", "cannot be written"),
        ("--out ./folder/../study.nc", "is the input"),
        ("--report soft", "is the input"),
        ("--out hard", "is the input"),
        ("--init saved.nc --out saved.nc", "is the input"),
        ("--constraint s=fixed factor.a.s.csv --header no --row-labels no --csv .", "is the input"),
        ("--data f folder s,p,q --out folder/fit.nc", "inside the input"),
        ("--data f folder s,p,q --csv folder/deep/er", "inside the input"),
        ("--data f folder s,p,q --out member", "inside the input"),
        ("--out x --report ./x", "both write"),
        ("--out x --csv x/tables", "both write"),
        ("--out weights.a.csv --csv .", "both write"),
    ],
)
def test_a_bad_output_is_refused_before_the_fit(run, no_fit, flags, words):
    Path("folder").mkdir()
    np.save("folder/1.npy", H)
    np.savetxt("factor.a.s.csv", H + np.pi, delimiter=",")
    Path("other.txt").touch()
    shutil.copy(SAVED, "saved.nc")
    os.symlink("study.nc", "soft")
    os.symlink("loop", "loop")
    os.link("study.nc", "hard")
    os.link("folder/1.npy", "member")
    before = sorted(Path().rglob("*"))
    assert words in run(f"fit study.nc --rank 3 {flags}", 1)
    assert sorted(Path().rglob("*")) == before


def test_outputs_may_share_a_new_folder_with_the_tables(asked):
    asked("study.nc --rank 3 --csv new/tables --out new/tables/fit.nc")
    assert {"fit.nc", "tied_weights.csv"} < {path.name for path in Path("new/tables").iterdir()}


def test_show_tells_what_a_data_file_holds(run, study):
    study["a"][0, 0] = np.nan
    study.assign_coords(s=np.arange(20) + 100).to_netcdf("gaps.nc", engine="h5netcdf")
    out = run("show gaps.nc")
    assert "a: 20 x 16 x 15" in out and "15 missing" in out and "100, 101, ..., 119" in out
    np.savez("two.npz", x=H, y=H.T)
    assert "'y' (2 x 20)" in run("show two.npz")
    run("show two.npz:z", 1)


def test_ctrl_c(run, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(commands, "quiet_fit", interrupt)
    assert run("fit study.nc --rank 3 --out fit.nc", 130) == "jaxcpd: interrupted\n"
    assert not Path("fit.nc").exists()


def test_progress_is_for_terminals(asked, monkeypatch):
    assert not asked("study.nc --rank 3")["progress"]
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert asked("study.nc --rank 3")["progress"]
    assert not asked("study.nc --rank 3 --no-progress")["progress"]


def test_help_and_version_and_the_manual_has_every_flag(run):
    assert run("--version").startswith("jaxcpd ")
    for command in ("fit", "rank", "show", "demo"):
        out = run(f"{command} --help")
        assert "examples:" in out
        assert [flag for flag in re.findall(r"--[a-z-]+", out) if flag not in PAGE] == []


def test_the_cache_is_private_or_not_used(run, tmp_path, monkeypatch):
    settings, folder = {}, tmp_path / ".cache" / "jaxcpd"
    monkeypatch.setattr(jax.config, "update", settings.__setitem__)
    run("show study.nc")
    monkeypatch.delenv("JAXCPD_NO_CACHE")
    run("show study.nc --no-cache")
    assert not settings and not folder.exists()
    run("show study.nc")
    assert settings["jax_compilation_cache_dir"] == str(folder.resolve())
    for place, mode in ((folder, 0o777), (folder.parent, 0o707), (folder.parent, 0o770)):
        place.chmod(mode)
        assert cache.private_folder() is None
        place.chmod(0o700)


def test_a_truncated_entry_of_the_cache_is_replaced(tmp_path, monkeypatch):
    program = """
import jax, pathlib
from jaxcpd.cli import commands, main

def show(_):
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    jax.jit(jax.lax.sin)(1.0)
    (entry,) = pathlib.Path(".cache/jaxcpd").iterdir()
    entry.write_bytes(entry.read_bytes()[:50])
    jax.clear_caches()
    jax.jit(jax.lax.sin)(1.0)
    assert entry.stat().st_size > 50

commands.show = show
raise SystemExit(main.main(["show", "--debug"]))
"""
    monkeypatch.delenv("JAXCPD_NO_CACHE")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0 and "warning" not in done.stderr, done.stderr


def test_python_dash_m_gives_the_exit_status(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["jaxcpd", "show", "absent.nc"])
    with pytest.raises(SystemExit, match=r"^1$"):
        runpy.run_module("jaxcpd", run_name="__main__")


def test_labels_are_compared_between_files(asked, run):
    Path("a.csv").write_text("id,x,y\n1,1.5,2\n2,3.5,4\nblank,0.1,0\n")
    Path("b.csv").write_text("id,z,w\n2,1.5,2\n1,3.5,4\n")
    flags = "--data a a.csv id,u --data b b.csv id,v --rank 2"
    assert asked(flags)["data"]["b"].labels[0].tolist() == ["2", "1"]
    Path("known.csv").write_text("id,p,q\nblank,1,2\n2,3,4\n1,5,7\n")
    assert "another order" in run(f"fit {flags} --constraint id=fixed known.csv", 1)


def test_a_model_of_centred_data_scores_raw_data(run, study):
    assert "prepared with --center i" in run("fit study.nc --rank 3 --center i --out fit.nc")
    result = cpd.load("fit.nc")
    np.testing.assert_allclose(result.transform(study), result.latent("s"), atol=1e-5)
    assert "converged" in run("show fit.nc study.nc --report fit.html")
    with pytest.raises(ValueError, match="--center i"):  # As a file of version 1 is loaded.
        dataclasses.replace(result, preprocessing={}).transform(study)
    scores = result.transform(cpd.center(study, "i"), prepared=True)
    np.testing.assert_allclose(scores, result.latent("s"), atol=1e-5)


def test_shrinkage_is_chosen_forced_or_held(run, study):
    assert "Not shrunk" in run("fit study.nc --rank 3")
    assert "Not shrunk" in run("fit study.nc --rank 3 --shrink no")
    assert "Shrunk under" in run("fit study.nc --rank 3 --shrink yes --out first.nc")
    run("fit study.nc --rank 3 --shrink first.nc --out second.nc")
    first, second = cpd.load("first.nc"), cpd.load("second.nc")
    assert second.shrunk and second.loss == pytest.approx(first.loss, rel=1e-8)
