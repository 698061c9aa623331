"""Write docs/reference.md from the docstrings of the public names."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jaxcpd as cpd
from jaxcpd.results.record import Record
from jaxcpd.results.start_table import StartTable
from jaxcpd.studies.bootstrap import Bootstrap
from jaxcpd.studies.count import SharedCount
from jaxcpd.studies.folds import CrossValidation
from jaxcpd.studies.halves import SplitHalf
from jaxcpd.studies.rank import RankStudy
from jaxcpd.studies.shared import Sharing

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"

SECTIONS = {
    "Fitting": "fit Data Joint FitWarning",
    "Results": "Result CP match_score",
    "Files": "read load",
    "Preparing data": "center scale equal_blocks Huber Poisson NegativeBinomial Bernoulli",
    "Couplings": "Exact Noisy Fused Linear resampling Partial Subspace Independent Custom Penalty",
    "Constraints": "NonNegative Unimodal Simplex Orthogonal Fixed Proximal Sparse Smooth Ridge",
    "Solvers": "ALS Consensus GaussNewton LBFGS Optax",
    "Checking a model": "select_rank split_half bootstrap cross_validate find_shared count_shared "
    "core_consistency cramer_rao",
    "Sensing": "sketch Sketch recover identifiability",
    "The pure layer": "Problem als_step solve Status",
    "Extending": "Coupling check_coupling Constraint",
}

STUDIES = [RankStudy, SplitHalf, Bootstrap, CrossValidation, Sharing, SharedCount]
RETURNED = {"Results": [StartTable], "Checking a model": STUDIES}
"""Classes that users get, but never make."""

WITH_METHODS = (cpd.Result, StartTable, *STUDIES, cpd.Sketch, cpd.Coupling, cpd.Constraint)
PROBLEM_METHODS = ("compress", "replace", "init", "loss", "models", "params", "project", "sample")


def signature(thing: Any) -> str:
    """Without annotations, whose text differs between versions of Python."""
    unmade = (cpd.Result, StartTable, *STUDIES, cpd.FitWarning, cpd.Coupling, cpd.Constraint)
    if isinstance(thing, property) or thing in unmade or not callable(thing):
        return ""
    parameters = [
        parameter.replace(annotation=inspect.Parameter.empty)
        for name, parameter in inspect.signature(thing).parameters.items()
        if name != "self"
    ]
    return str(inspect.Signature(parameters))


def body(thing: Any) -> str:
    """A docstring, with its sections of arguments as lists."""

    def as_list(section: re.Match[str]) -> str:
        text = textwrap.dedent(section[2])
        text = re.sub(r"^([\w, ]+): ", r"- `\1`: ", text, flags=re.MULTILINE)
        return f"{section[1]}:\n\n" + re.sub(r"^    ", "  ", text, flags=re.MULTILINE)

    sections = r"^(Args|Attributes|Returns|Raises):\n((?:    .*\n?)+)"
    return re.sub(sections, as_list, inspect.getdoc(thing) or "", flags=re.MULTILINE)


def entry(name: str, thing: Any) -> Iterator[str]:
    yield f"### {name}"
    if call := signature(thing):
        lines = textwrap.fill(name + call, 96, subsequent_indent="    ")
        yield f"```text\n{lines}\n```"
    yield body(thing)
    own = vars(Record) | vars(thing) if thing is cpd.Result else vars(thing)
    members = own if thing in WITH_METHODS else PROBLEM_METHODS * (thing is cpd.Problem)
    for key in (key for key in members if not key.startswith("_")):
        member = own[key]
        if (callable(member) or hasattr(member, "__get__")) and member.__doc__:
            yield f"**`{key}{signature(member)}`**: {body(member)}"


def text() -> str:
    parts = ["# Reference", "Every public name. `scripts/reference.py` writes this page."]
    for title, names in SECTIONS.items():
        things = [getattr(cpd, name) for name in names.split()] + RETURNED.get(title, [])
        parts += [f"## {title}", *(part for t in things for part in entry(t.__name__, t))]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(text(), encoding="utf-8")
