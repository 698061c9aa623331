"""How many components data sets share."""

from typing import Any

from jaxcpd.couplings.independent import Independent
from jaxcpd.data.checks import known
from jaxcpd.data.dataset import all_modes
from jaxcpd.data.gather import gather
from jaxcpd.linalg.arrays import double
from jaxcpd.problem.binding import Binder
from jaxcpd.problem.problem import Problem


def count_shared(data: Any, mode: str, rank: Any) -> int:
    """The number of components that all the data sets with a mode have in common there.

    It counts the directions in which their subspaces agree to within the noise, or to 4 degrees.
    Nothing is fitted. `data` and `rank` are as in `fit`.
    """
    sets = gather(data)
    modes = all_modes(own.modes for own in sets.values())
    known([mode], modes, "count_shared", "mode")
    problem = Problem(sets, rank, couplings={name: Independent() for name in modes if name != mode})
    terms = {term.name: term for term in problem.objective.terms}
    binder = Binder(terms, problem.forms, double(problem.dtype), False, ())
    return binder.count_shared(problem.objective.mode(mode).layout)
