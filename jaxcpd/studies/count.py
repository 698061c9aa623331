"""How many components data sets share."""

from typing import Any, ClassVar

import numpy as np

from jaxcpd.couplings.independent import Independent
from jaxcpd.data.checks import known
from jaxcpd.data.dataset import all_modes
from jaxcpd.data.gather import gather
from jaxcpd.linalg.arrays import double
from jaxcpd.problem.binding import Binder
from jaxcpd.problem.problem import Problem
from jaxcpd.studies.base import Study


class SharedCount(int, Study):
    """A whole number that keeps its evidence. It prints as the number, and the report takes it.

    Attributes:
        cosines: For each direction, the cosine between the two data sets that agree least on it.
        needed: The least at which it counts as shared, given their noise.
    """

    title: ClassVar[str] = "Shared directions"

    cosines: np.ndarray
    needed: np.ndarray

    @property
    def table(self) -> Any:
        """A `pandas.DataFrame`, indexed by direction."""
        import pandas as pd

        table = pd.DataFrame({"cosine": self.cosines, "needed": self.needed})
        return table.assign(shared=self.cosines >= self.needed).rename_axis("direction")

    def plot(self) -> Any:
        """A matplotlib figure of each cosine, and what it needed."""
        from jaxcpd.plots.study_figures import cosine_figure

        return cosine_figure(self.cosines, self.needed)

    def rows(self) -> list[list[str]]:
        return [["direction", "cosine", "needed", "shared"]] + [
            [str(k), f"{cosine:.4f}", f"{needed:.4f}", "yes" if cosine >= needed else "no"]
            for k, (cosine, needed) in enumerate(zip(self.cosines, self.needed))
        ]

    def verdict(self) -> str:
        return f"The data sets have {int(self)} of {len(self.cosines)} directions in common."


def count_shared(data: Any, mode: str, rank: Any) -> SharedCount:
    """The number of components that all the data sets with a mode have in common there.

    It counts the directions in which their subspaces agree, over the indices that all have: to 4
    degrees, or to within what noise and unmodelled components explain and beyond what chance does.
    No coupled model is fitted. `data` and `rank` are as in `fit`.
    """
    sets = gather(data)
    modes = all_modes(own.modes for own in sets.values())
    known([mode], modes, "count_shared", "mode")
    others = set(modes).difference([mode], *(own.evolving or () for own in sets.values()))
    problem = Problem(sets, rank, couplings=dict.fromkeys(others, Independent()))
    terms = {term.name: term for term in problem.objective.terms}
    binder = Binder(terms, problem.forms, double(problem.dtype), False, ())
    found = binder.overlap(problem.objective.mode(mode).layout)
    count = SharedCount(found.shared.sum())
    count.cosines, count.needed = found
    return count
