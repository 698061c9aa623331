"""The examples run, and show what they claim."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from synthetic import real_file

import jaxcpd as cpd

ROOT = Path(__file__).parents[1]

pytestmark = pytest.mark.newest


@pytest.fixture
def run(tmp_path, monkeypatch):
    import jax

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        return runpy.run_path(str(ROOT / name), run_name="__main__")

    monkeypatch.chdir(tmp_path)
    yield run
    jax.config.update("jax_enable_x64", False)


def test_own_optax_loop(run):
    found = run("examples/own_optax_loop.py")
    assert float(found["loss"]) == pytest.approx(found["result"].loss, rel=1e-3)


def test_monte_carlo(run):
    found = run("examples/monte_carlo.py")
    # With the other factors known, each of 19 free directions of a column has this variance.
    information = sum(np.sum(t**2) / 3 / found["SIGMA"][n] ** 2 for n, t in found["clean"].items())
    assert 0.8 < found["best"].mean() / (3 * 19 / information) < 2


def test_learn_a_blur(run):
    found = run("examples/learn_a_blur.py")
    assert np.exp(found["log_width"]) == pytest.approx(found["WIDTH"], rel=0.05)


def test_minibatches(run):
    found = run("examples/minibatches.py")
    assert cpd.match_score(found["model"], (None, found["factors"])) > 0.999
    assert min(factor.min() for factor in found["model"].factors) >= 0


def test_study_in_one_vmap(run):
    assert run("examples/study_in_one_vmap.py")["best"].argmax() == 1


def test_reversed_axis(run):
    errors = run("examples/reversed_axis.py")["errors"]
    assert errors["coupled"] < 0.1 * errors["separate"]


def test_unknown_delay(run):
    found = run("examples/unknown_delay.py")
    assert found["result"].parameters["time"]["delay"] == pytest.approx(found["DELAY"], abs=0.1)


def test_directions_of_arrival(run):
    found = run("examples/directions_of_arrival.py")
    order = np.argsort(found["found"]["north"][:, 0])
    for name, directions in found["truth"].items():
        np.testing.assert_allclose(found["found"][name][order], directions, atol=1.5)


def test_serology_factors(run):
    found = run("examples/serology_factors.py")
    assert found["result"].converged and min(found["result"].explained.values()) > 0.6
    assert Path("output/serology_factors.png").exists()


def test_indian_pines(run):
    assert run("examples/indian_pines.py")["snr"] > 28.2


def test_sources_on_a_mesh(run):
    found = run("examples/sources_on_a_mesh.py")
    assert found["result"].converged and found["cosines"].min() > 0.95
    assert Path("output/sources_on_a_mesh.png").exists()


def test_kinetic(run):
    result = run("examples/kinetic.py")["result"]
    assert result.converged and result.explained["data"] == pytest.approx(0.998737, abs=5e-7)
    assert "on cores" in str(result) and Path("output/kinetic.png").exists()


def test_dorrit(run):
    correlations = run("examples/dorrit.py", real_file("nway/dorrit.mat"))["correlations"]
    np.testing.assert_allclose(correlations["least squares"], [0.43, 0.997, 0.96, 0.75], atol=0.01)
    assert correlations["Huber, non-negative"].min() > 0.95


def test_the_papers_figure():
    script = runpy.run_path(str(ROOT / "scripts/figure1.py"))
    draws = [script["errors"](*script["draw"](np.random.default_rng(k), 0)) for k in range(4)]
    separate, subspace, coupled, compressed, averaged, bound = np.mean(draws, axis=0)
    assert separate > 10 * subspace > 50 * coupled
    assert [compressed, averaged] == pytest.approx([coupled] * 2, rel=0.05)
    assert coupled == pytest.approx(bound, rel=0.2)


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_the_manuals_code_runs_and_its_links_lead_somewhere(page, tmp_path, monkeypatch):
    text, names = page.read_text(), {}
    monkeypatch.chdir(tmp_path)
    for code in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(code, names)
    for target, anchor in re.findall(r"\]\(([^)#\s]*)#?([^)\s]*)\)", text):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", title.replace(" ", "-")) for title in headings]


def test_a_thousand_starts(run):
    starts = run("examples/thousand_starts.py")["result"].starts
    assert starts.unique and 1 < starts.optimum.max() < 100
    assert (starts.optimum == 0).sum() == (starts.at_best & (starts.status == "converged")).sum()


def test_consensus(run):
    for gaps in run("examples/consensus.py")["gaps"].values():
        assert gaps[0] > 1e-3 and gaps[-1] < 1e-6
    assert Path("output/consensus.png").exists()


def test_the_reference_has_every_public_name_as_it_is_now():
    script = runpy.run_path(str(ROOT / "scripts/reference.py"))
    assert sorted(" ".join(script["SECTIONS"].values()).split()) == sorted(cpd.__all__)
    assert script["PAGE"].read_text() == script["text"](), "Run scripts/reference.py."
