"""The groups of flags that commands share."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

import jaxcpd as cpd
from jaxcpd import defaults


def _repeated(group: Any, flag: str, metavar: Any, words: str, **more: Any) -> None:
    group.add_argument(flag, action="append", default=[], metavar=metavar, help=words, **more)


def add_data(command: ArgumentParser, files: str) -> None:
    command.add_argument("files", nargs="*", metavar="FILE[:VARIABLE]", help=files)
    data = command.add_argument_group(
        "data", "These can be repeated. Without NAME=, a value is for every data set."
    )
    _repeated(
        data,
        "--data",
        ("NAME", "FILE[:VARIABLE]", "MODES"),
        "a data set. MODES is names with commas between, or - for the file's own. Modes of one "
        "name are coupled",
        nargs=3,
    )
    _repeated(data, "--sigma", "[NAME=]X", "the noise's standard deviation (default: estimated)")
    _repeated(data, "--weight", "[NAME=]X", "multiplies a data set's term of the loss (default: 1)")
    _repeated(
        data,
        "--loss",
        ("[NAME=]KIND", "SETTING"),
        "squared (default), huber [THRESHOLD], bernoulli, poisson [OFFSET] or negative-binomial "
        "[OFFSET]. OFFSET is a FILE, or the MODES whose totals are the depths",
        nargs="+",
    )
    for step, words in (
        (cpd.center, "subtract the mean across a mode"),
        (cpd.scale, "give each index a root mean square of 1; with --center, in the order given"),
    ):
        flag = f"--{step.__name__}"
        _repeated(data, flag, "MODE", words, dest="steps", type=lambda mode, s=step: (s, mode))
    data.add_argument(
        "--equal-blocks",
        action="store_true",
        help="give every data set the same say, whatever its size and noise",
    )
    reading = command.add_argument_group(
        "reading files", "NAME is a data set or a file; without it, every file."
    )
    _repeated(reading, "--views", "[NAME=]COLUMN", "a data set for each label in a table's column")
    words = "PARAFAC2: the factor of MODE differs for each index of BY"
    _repeated(reading, "--evolving", "[NAME=]MODE:BY", words)
    _repeated(reading, "--decimal", "[NAME=]point|comma", "a table's decimal mark")
    _repeated(reading, "--header", "[NAME=]yes|no", "whether a table's first row is labels")
    _repeated(reading, "--row-labels", "[NAME=]yes|no", "whether its first column is labels")
    _repeated(reading, "--hidden", "[NAME=]yes|no", "whether to read hidden rows and columns")
    _repeated(reading, "--selection", "[NAME=]yes|no", "no reads all of a PLS_Toolbox DataSet")
    _repeated(reading, "--absent", "[NAME=]zero|missing", "a sparse file's unlisted entries")


def add_model(command: ArgumentParser, with_rank: bool) -> None:
    model = command.add_argument_group("model")
    if with_rank:
        _repeated(model, "--rank", "[NAME=]N", "the number of components")
        _repeated(
            model,
            "--components",
            "NAME=LIST",
            "which components a data set sees, counted from 0, as in eem=0-2,5",
            dest="lists",
        )
    else:
        words = "the ranks to try, as in 2-5,8 (default: 1-6)"
        model.add_argument("--ranks", default="1-6", metavar="LIST", help=words)
    _repeated(
        model,
        "--coupling",
        ("[MODE=]KIND", "SETTING"),
        "exact (default), subspace, independent, partial [SHARED], noisy SIGMA, noisy NAME=SIGMA "
        "..., fused STRENGTH [entry|row|column], or linear NAME=FILE ... [SIGMA]. Without MODE=, "
        "for every shared mode",
        nargs="+",
    )
    _repeated(
        model,
        "--constraint",
        ("[[NAME:]MODE=]KIND", "SETTING"),
        "nonnegative, unimodal, orthogonal, simplex [AXIS], fixed FILE, sparse STRENGTH, smooth "
        "STRENGTH [ORDER] or ridge STRENGTH. Without MODE=, for every mode",
        nargs="+",
    )
    model.add_argument(
        "--tie-weights", action="store_true", help="the data sets are views of one tensor"
    )


def add_fitting(command: ArgumentParser) -> None:
    add = command.add_argument_group("fitting").add_argument
    add(
        "--solver",
        nargs="+",
        metavar=("KIND", "KEY=VALUE"),
        help="als, gauss-newton or lbfgs (default: chosen for the problem). All take tol= and "
        "max_steps=; als takes update=exact|blue|average, and lbfgs memory=",
    )
    add(
        "--shrink",
        default="auto",
        metavar="auto|yes|no|FILE",
        help="use learned priors (default: where the data leave a row undetermined); FILE is a "
        "saved result whose priors are held",
    )
    add("--starts", type=int, metavar="N", help="how many starts (default: up to 8)")
    add("--seed", type=int, default=0, metavar="N", help="chooses the starts (default: 0)")
    add(
        "--init",
        default="auto",
        metavar="auto|random|FILE",
        help="how to start; FILE is a saved result to continue from",
    )
    add(
        "--compression",
        default="auto",
        metavar="auto|none|SIZE",
        help="the size of the cores; none fits the full data",
    )
    add("--no-refine", action="store_true", help="do not finish the fit against the full data")


def add_checks(command: ArgumentParser, with_studies: bool) -> None:
    add = command.add_argument_group("checking the model").add_argument
    if with_studies:
        for flag, metavar, usual, words in (
            ("--split-half", "SPLITS", defaults.SPLITS, "compare fits of halves of the samples"),
            ("--bootstrap", "DRAWS", defaults.DRAWS, "give standard errors and intervals"),
        ):
            words += f" (default: {usual} {metavar.lower()})"
            add(flag, nargs="?", type=int, const=usual, metavar=metavar, help=words)
        add("--cross-validate", metavar="NAME", help="predict this data set for held-out samples")
        add("--folds", type=int, metavar="N", help=f"its folds (default: {defaults.FOLDS})")
        add("--count-shared", metavar="MODE", help="count the directions that data sets share")
        words = "first find which of the --rank components each data set sees"
        add("--find-shared", action="store_true", help=words)
    add("--samples", metavar="MODE", help="their mode (default: the one most data sets have)")
    add("--groups", metavar="FILE[:COLUMN]", help="samples with one value here stay together")
    add("--strata", metavar="FILE[:COLUMN]", help="those with one value are shared out evenly")


def add_outputs(command: ArgumentParser, with_result: bool) -> None:
    add = command.add_argument_group("output").add_argument
    if with_result:
        add("--out", type=_path, metavar="FILE", help="save the result as NetCDF")
    else:
        add("--starts", action="store_true", help="list what became of each start")
    add("--report", type=_path, metavar="FILE", help="write the summary and plots as one HTML page")
    add("--classes", metavar="FILE[:COLUMN]", help="colour the report's scores by this column")
    add("--csv", type=_path, metavar="FOLDER", help="write the factors and weights as tables")


def add_general(command: ArgumentParser) -> None:
    add = command.add_argument_group("general").add_argument
    add("--no-progress", dest="progress", action="store_false", help="show no bar on a terminal")
    add("--no-cache", action="store_true", help="do not keep compiled programs between runs")
    add("--debug", action="store_true", help="show a traceback on failure")


def _path(word: str) -> Path:
    return Path(word).expanduser()
