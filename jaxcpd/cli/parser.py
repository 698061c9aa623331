"""The commands, and their help."""

import argparse
import sys
from collections.abc import Callable
from importlib.metadata import distributions
from pathlib import Path
from typing import Any, NoReturn

from jaxcpd.cli import commands, flags
from jaxcpd.cli.demo import demo
from jaxcpd.cli.words import UsageError

_OWN_MODES = "a file that names its own modes, such as NetCDF; otherwise use --data"
_DATA = "[FILE ...] [--data NAME FILE[:VARIABLE] MODES ...]"

_EXAMPLES = """\
  jaxcpd demo
  jaxcpd show study.nc
  jaxcpd rank study.nc --ranks 1-5
  jaxcpd fit study.nc --rank 3 --out fit.nc --report fit.html

`jaxcpd COMMAND --help` lists a command's flags."""

_FIT = """\
  jaxcpd fit study.nc --rank 3 --out fit.nc --report fit.html
  jaxcpd fit --data eem claus.mat:X sample,emission,excitation --rank 3
  jaxcpd fit --data eem eem.npy sample,emission,excitation \\
      --data ms ms.csv sample,mass --rank eem=3 --rank ms=4 --csv tables
  jaxcpd fit study.nc --rank 3 --coupling sample=noisy 0.05 --loss eem=huber
  jaxcpd fit study.nc --rank 3 --constraint nonnegative \\
      --constraint emission=smooth 100 --init fit.nc
  jaxcpd fit study.nc --rank 3 --split-half --bootstrap --report fit.html"""

_RANK = """\
  jaxcpd rank study.nc
  jaxcpd rank study.nc --ranks 2-5 --report rank.html --out best.nc"""

_SHOW = """\
  jaxcpd show claus.mat:X
  jaxcpd show fit.nc --csv tables
  jaxcpd show fit.nc study.nc --report fit.html"""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        layout = argparse.RawDescriptionHelpFormatter
        super().__init__(allow_abbrev=False, formatter_class=layout, **settings)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")


def parser() -> argparse.ArgumentParser:
    top = _Parser(
        prog="jaxcpd",
        description="Find the components that several measurements share, by coupled CP (PARAFAC).",
        epilog=f"examples:\n{_EXAMPLES}",
    )
    version = next((own.version for own in distributions(name="jaxcpd")), "(not installed)")
    top.add_argument("--version", action="version", version=f"jaxcpd {version}")
    group = top.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(run: Callable[..., None], about: str, usage: str, examples: str) -> Any:
        own = group.add_parser(
            run.__name__,
            help=about,
            description=f"{about[0].upper()}{about[1:]}.",
            usage=f"%(prog)s {usage} [flags]",
            epilog=f"examples:\n{examples}",
        )
        own.set_defaults(run=run)
        return own

    fit = command(commands.fit, "fit a model, and print a summary", f"{_DATA} --rank N", _FIT)
    rank = command(commands.rank, "fit several ranks, and recommend one", _DATA, _RANK)
    for own in (fit, rank):
        flags.add_data(own, _OWN_MODES)
        flags.add_model(own, with_rank=own is fit)
        flags.add_fitting(own)
        flags.add_checks(own, with_studies=own is fit)
        flags.add_outputs(own, with_result=True)

    show = command(commands.show, "describe a saved result or a data file", "FILE ...", _SHOW)
    flags.add_data(show, "data, or a saved result; data after it adds residuals to the report")
    flags.add_outputs(show, with_result=False)

    trial = command(
        demo, "simulate a study, fit it, and write a report", "[--folder FOLDER]", "  jaxcpd demo"
    )
    trial.add_argument(
        "--folder",
        type=Path,
        help="where to write, or overwrite, study.nc, fit.nc and report.html (default: a new "
        "folder, jaxcpd-demo)",
    )
    for own in (fit, rank, show, trial):
        flags.add_general(own)
        own.set_defaults(progress=sys.stderr.isatty())
    return top
