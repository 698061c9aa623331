"""What studies have in common: their arguments, and how they show."""

import abc
import contextlib
import inspect
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np

from jaxcpd import defaults
from jaxcpd.api.fit import fit, quiet_fit
from jaxcpd.api.result import Result
from jaxcpd.constraints.base import Constraint
from jaxcpd.constraints.parse import parse_constraints
from jaxcpd.couplings.base import Coupling
from jaxcpd.couplings.exact import Exact
from jaxcpd.data.align import align
from jaxcpd.data.checks import whole
from jaxcpd.data.dataset import Data
from jaxcpd.data.gather import gather
from jaxcpd.data.progress import showing
from jaxcpd.data.subset import subset
from jaxcpd.distributed.executor import spans_processes
from jaxcpd.linalg.arrays import usual_settings
from jaxcpd.linalg.devices import host_by_default
from jaxcpd.linalg.node import changed
from jaxcpd.objective.objective import Objective
from jaxcpd.plots import page
from jaxcpd.problem.binding import parse_couplings
from jaxcpd.problem.prepared import Model
from jaxcpd.problem.problem import Problem
from jaxcpd.results.summary import table
from jaxcpd.solvers.als import ALS


class Study(abc.ABC):
    """It prints as a table and a verdict, and `Result.report` takes it."""

    title: ClassVar[str]

    @abc.abstractmethod
    def rows(self) -> list[list[str]]:
        """The printed table's cells, with the heading first."""

    @abc.abstractmethod
    def verdict(self) -> str: ...

    @abc.abstractmethod
    def plot(self) -> Any: ...

    def __repr__(self) -> str:
        return self.text()

    def text(self) -> str:
        return "\n".join([*table(self.rows()), "", textwrap.fill(self.verdict(), 100)])

    def _repr_html_(self) -> str:
        return page.table(self.rows()) + page.element("p", self.verdict())


class Setting(NamedTuple):
    """Aligned data sets, and the options of `fit` for the `model` and for the `search`."""

    sets: dict[str, Data]
    model: dict[str, Any]
    search: dict[str, Any]
    progress: bool | None

    @classmethod
    def of(cls, study: str, data: Any, options: Mapping[str, Any]) -> "Setting":
        if strange := options.keys() - list(inspect.signature(fit).parameters)[2:]:
            raise TypeError(f"{study} takes the options of fit, and {min(strange)!r} is not one.")
        if spans_processes(options.get("mesh")):
            raise ValueError(f"{study} runs in one process. Across several, call fit.")
        sets = gather(data)
        given = parse_couplings(options.get("couplings"), {n: d.modes for n, d in sets.items()})
        sets, labels = align(sets, lambda name, mode: given.get(mode, Exact()).aligns(name))
        for name, own in sets.items():
            axes = enumerate(own.modes)
            own.labels = {k: labels[name, mode] for k, mode in axes if (name, mode) in labels}
        model = {key: options[key] for key in Model._fields if key in options and key != "shrink"}
        search = {key: own for key, own in options.items() if key not in (*model, "progress")}
        return cls(sets, model, search | {"progress": False}, options.get("progress"))

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """With the settings of `fit`, and one progress bar for all."""
        with (
            jax.set_mesh(None),
            host_by_default(),
            jax.enable_x64(True),
            usual_settings(),
            showing(self.progress),
        ):
            yield

    def rng(self) -> np.random.Generator:
        return np.random.default_rng(whole(self.search.get("seed", 0), "seed", least=0))

    def problem(self, rank: Any) -> Problem:
        return Problem(self.sets, rank, **self.model)

    def compressed(self, problem: Problem) -> Problem:
        """Once, for all the fits to come."""
        return problem if self.search.get("compression", True) is None else problem.compress()

    def coupled(self, couplings: Mapping[str, Coupling]) -> "Setting":
        given = dict(self.model.get("couplings") or {})
        return self._replace(model=self.model | {"couplings": given | dict(couplings)})

    def refit(self, problem: Problem, **changes: Any) -> Result:
        """A fit that only serves a comparison, and so by default stops early."""
        solver = self.search.get("solver")
        if solver is None and ALS().objection(problem.objective) is None:
            solver = ALS(tol=defaults.STUDY_TOL, max_steps=defaults.STUDY_STEPS)
        return quiet_fit(problem, **self.search | {"solver": solver} | changes)

    def weighted(self, sigmas: Mapping[str, Any], weights: Mapping[str, Any]) -> "Setting":
        """With the sigmas that were estimated now given, so that every refit has the same loss."""
        sets = {
            name: changed(own, sigma=float(sigmas[name]), weight=float(weights[name]))
            for name, own in self.sets.items()
            if own.sigma is None
        }
        return self._replace(sets=self.sets | sets)

    def part(self, rank: Any) -> Problem:
        """The `problem` of a setting that has only some of the samples."""
        try:
            return self.problem(rank)
        except (TypeError, ValueError) as error:
            error.add_note("This arose in a half or a fold, which has only some of the samples.")
            raise

    def of_samples(self, mode: str, rows: np.ndarray) -> "Setting":
        """For some indices of a mode."""
        modes = {name: own.modes for name, own in self.sets.items()}
        constraints, couplings = dict[Any, list[Constraint]](), self.model.get("couplings") or {}
        for own in parse_constraints(self.model.get("constraints"), modes):
            constraints.setdefault(
                own.mode if own.name is None else (own.name, own.mode), []
            ).append(own.constraint.of_rows(rows) if own.mode == mode else own.constraint)
        if (
            mode in couplings
            and not all(map(couplings[mode].aligns, modes))
            and couplings[mode].binds
        ):
            raise ValueError(
                f"The coupling of mode {mode!r} mixes its indices, so they cannot be divided. "
                "Name another mode."
            )
        model = self.model | {"constraints": constraints}
        return self._replace(sets=subset(self.sets, mode, rows), model=model)

    def from_scratch(self) -> "Setting":
        """Without a given start, which would lead a part of the data to the same answer."""
        kept = {k: own for k, own in self.search.items() if k != "init" or isinstance(own, str)}
        return self._replace(search=kept)


def settled(objective: Objective) -> Mapping[str, Coupling]:
    """The couplings that count shared components, so that no part of the data counts anew."""
    return {mode.name: mode.coupling for mode in objective.modes if mode.coupling.renumbers}
