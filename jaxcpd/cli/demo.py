"""A simulated study, to try the command without any data."""

import io
import shlex
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

import jaxcpd as cpd
from jaxcpd.api.fit import quiet_fit
from jaxcpd.cli.outputs import Outputs
from jaxcpd.io.atomic import write_atomically
from jaxcpd.io.saved_names import unused
from jaxcpd.linalg.cp import expand
from jaxcpd.results.summary import table

_ANALYTES = {"A": (350, 280), "B": (305, 274), "C": (335, 255)}
"""The peaks of emission and of excitation, in nm."""

_ABOUT = """\
This data is simulated: 24 mixtures of three analytes with overlapping spectra, each measured by
fluorescence (eem) and by noisier mass spectrometry (ms). The two share the samples.
"""


def demo(options: Namespace) -> None:
    folder = options.folder or Path(unused("jaxcpd-demo", {p.name for p in Path().iterdir()}))
    try:
        folder.mkdir(parents=True, exist_ok=options.folder is not None)
    except OSError as error:
        error.add_note("Give a folder that you can write to, with --folder.")
        raise
    source, outputs = folder / "study.nc", Outputs(folder / "fit.nc", folder / "report.html", None)
    outputs.check([])
    print(_ABOUT, flush=True)
    study, truth = _simulate()
    study.to_netcdf(content := io.BytesIO(), engine="h5netcdf")
    write_atomically(source, content.getvalue())
    result = quiet_fit(study, len(_ANALYTES), progress=options.progress)
    outputs.write(result, "\n".join([str(result), "", *_comparison(result, truth)]), study)
    again = shlex.quote(str(source))
    print(f"\nTry next:\n  jaxcpd show {again}\n  jaxcpd rank {again} --ranks 1-5")
    print(f"  jaxcpd fit {again} --rank 3 --constraint nonnegative")


def _simulate() -> tuple[Any, dict[str, cpd.CP]]:
    import xarray as xr

    rng, rank = np.random.default_rng(0), len(_ANALYTES)
    axes: dict[str, Any] = {
        "sample": [f"mix{k:02d}" for k in range(1, 25)],
        "emission": np.arange(270.0, 451, 3),
        "excitation": np.arange(230.0, 311, 2),
        "mass": np.arange(60, 220),
    }
    emission, excitation = np.transpose(list(_ANALYTES.values()))
    factors = {
        "sample": rng.gamma(2, 0.5, (24, rank)),
        "emission": _bands(axes["emission"], emission, 0.06),
        "excitation": _bands(axes["excitation"], excitation, 0.045),
        "mass": rng.exponential(size=(160, rank)) * (rng.random((160, rank)) < 0.08),
    }
    layout = {"eem": (("sample", "emission", "excitation"), 0.03), "ms": (("sample", "mass"), 0.1)}
    variables, truth = {}, {}
    for name, (modes, sigma) in layout.items():
        truth[name] = cpd.CP(np.ones(rank), [factors[mode] for mode in modes])
        variables[name] = modes, rng.normal(expand(truth[name].factors), sigma)
    return xr.Dataset(variables, axes, {"title": "A study simulated by jaxcpd demo"}), truth


def _bands(wavelengths: np.ndarray, peaks: np.ndarray, width: float) -> np.ndarray:
    """Gaussian in energy, and so with a tail to the red."""
    return np.exp(-0.5 * ((peaks / wavelengths[:, None] - 1) / width) ** 2)


def _comparison(result: cpd.Result, truth: dict[str, cpd.CP]) -> list[str]:
    rank = len(_ANALYTES)
    correlations = np.corrcoef(truth["eem"].factors[0].T, result.latent("sample").T)[:rank, rank:]
    rows = [["analyte", "component", "correlation of its scores with the true amounts"]] + [
        [analyte, str(own.argmax()), f"{own.max():.5f}"]
        for analyte, own in zip(_ANALYTES, np.abs(correlations))
    ]
    scores = ", ".join(f"{n} {cpd.match_score(result[n], truth[n]):.4f}" for n in truth)
    return [f"Match with the true factors (1 is perfect): {scores}", "", *table(rows)]
