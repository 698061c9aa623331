"""What `fit` asks of, and gives to, each of several processes."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxcpd.api.result import Result
from jaxcpd.data import sites
from jaxcpd.model.problem import Problem
from jaxcpd.solvers.base import Solver


def check_shareable(data: Any, init: Any) -> None:
    if sites.several() and (isinstance(data, Problem) or not isinstance(init, str)):
        raise ValueError(
            "A fit across processes takes each one's data sets, not a Problem, and makes its own "
            "starts: init is 'auto' or 'random'."
        )


def check_same_work(problem: Problem, solvers: Sequence[Solver], *options: Any) -> None:
    if not sites.several():
        return
    objective = problem.objective
    model = [
        (
            mode.layout,
            mode.coupling.describe(),
            [(type(p.constraint).__name__, p.names) for p in mode.constraints.placed],
        )
        for mode in objective.modes
    ]
    strengths = [mode.constraints for mode in objective.modes], [t.ridge for t in objective.terms]
    numbers = [np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(strengths)]
    sites.in_step(
        (model, numbers, solvers, options),
        "Apart from the data, give fit the same arguments in all of them.",
    )


def own_part(result: Result) -> Result:
    """A result without the stand-ins for other processes' data sets."""
    if not sites.several():
        return result

    def own(by_name: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in by_name.items() if sites.has(name)}

    fields = ("models", "explained", "sigma", "components", "modes", "weight")
    columns = {mode: own(every) for mode, every in result.columns.items() if own(every)}
    starts = result.starts
    return dataclasses.replace(
        result,
        **{field: own(getattr(result, field)) for field in fields},  # type: ignore[arg-type]
        columns=columns,
        latents={mode: latent for mode, latent in result.latents.items() if mode in columns},
        couplings={mode: words for mode, words in result.couplings.items() if mode in columns},
        nonnegative=tuple(mode for mode in result.nonnegative if mode in columns),
        labels={slot: labels for slot, labels in result.labels.items() if sites.has(slot[0])},
        starts=dataclasses.replace(starts, cores=own(starts.cores), bases=own(starts.bases)),
    )
