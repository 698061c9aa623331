"""The priors of an earlier result, held fixed."""

from collections.abc import Mapping
from typing import Any

from jaxcpd.data.checks import listed
from jaxcpd.multistart.executor import Executor
from jaxcpd.objective.objective import Objective
from jaxcpd.results.record import Record
from jaxcpd.shrinkage.kept import with_kept


def check_earlier(
    shrink: Any, modes: Mapping[str, tuple[str, ...]], ranks: Mapping[str, int], executor: Executor
) -> Record | None:
    """The result that `shrink` names, if it is one."""
    if shrink is None or shrink is False:
        return None
    if not isinstance(shrink, Record):
        raise TypeError(
            f"A Problem has a fixed loss, so shrink must be a Result or False, not {shrink!r}. "
            "Learn the priors with fit(..., shrink=True) first."
        )
    if not executor.holds_all:
        raise ValueError("Across processes, shrink is 'auto', True or False.")
    if dict(shrink.modes) != dict(modes):
        raise ValueError(f"shrink is a result for {shrink.modes}, and the data is {dict(modes)}.")
    if other := [name for name in ranks if len(shrink[name].weights) != ranks[name]]:
        raise ValueError(f"shrink is a result with another rank for {listed(other)}.")
    return shrink


def with_earlier(whole: Objective, earlier: Record) -> Objective:
    return whole if earlier.priors is None else with_kept(whole, earlier.priors, earlier.models)
