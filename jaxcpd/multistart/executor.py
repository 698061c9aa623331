"""Where a fit runs. `distributed` has the executors for meshes and for several processes."""

from collections.abc import Iterable, Mapping
from typing import Any

from jaxcpd import defaults
from jaxcpd.data.dataset import Data
from jaxcpd.forms.base import Form
from jaxcpd.linalg.arrays import Array, Tree
from jaxcpd.multistart.placement import OnDevice, OnNumPy, Placement
from jaxcpd.objective.objective import Objective
from jaxcpd.solvers.base import Solver


class Executor:
    """Runs steps here, where all the data sets are.

    Another executor may hold only some data sets, and have zeros in place of the rest. So code that
    adds up over data sets completes its sum with `total`, and branches only on such sums.
    """

    holds_all = True
    leads = True
    """Whether this is the one that adds to a `total` what every executor has."""

    def holds(self, name: str) -> bool:
        return True

    def among(self, names: Iterable[str]) -> "Executor":
        """The executor for sums over these data sets: `LOCAL` if they are all in one place."""
        return LOCAL

    def total(self, tree: Tree) -> Tree:
        return tree

    def agreed(self, array: Array) -> Array:
        """One version of an array that rounding could make differ."""
        return array

    def gather_sets(self, sets: dict[str, Data]) -> dict[str, Data]:
        """All data sets, from those that are held."""
        return sets

    def gather_forms(self, forms: dict[str, Form], sets: Mapping[str, Data]) -> dict[str, Form]:
        return forms

    def solver_for(
        self, objective: Objective, solver: Solver | None, options: dict[str, Any]
    ) -> Solver | None:
        """The solver to use, once it is clear that the fit can run here with these options."""
        return solver

    def on_numpy(self, objective: Objective, solver: Solver, starts: int) -> bool:
        """It depends on shapes alone, so neither the clock nor earlier fits change an answer."""
        direct = all(mode.by_rows for mode in objective.modes)
        work = objective.numpy_work * starts * (1 if direct else defaults.ITERATIVE_SLOWDOWN)
        small = work <= defaults.NUMPY_WORK
        return small and solver.closed_form and solver.for_numpy(objective).closed_form

    def place(self, objective: Objective, solver: Solver, starts: int) -> Placement:
        kind = OnNumPy if self.on_numpy(objective, solver, starts) else OnDevice
        return kind(objective, solver, starts)


LOCAL = Executor()
