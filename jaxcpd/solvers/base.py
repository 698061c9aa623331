"""What the driver asks of a solver."""

import abc
from collections.abc import Callable, Collection
from typing import ClassVar, NamedTuple

from jaxcpd.constraints.base import Constraint
from jaxcpd.data.checks import listed, positive, whole
from jaxcpd.linalg.arrays import Array, Scalar, Tree
from jaxcpd.linalg.node import Node
from jaxcpd.objective.objective import Objective
from jaxcpd.solvers.stationarity import shortfall


class Iterate(NamedTuple):
    """Where a solver stands.

    `error` is the objective's at `params`. `gain` is how much the last step shed or promised to
    shed, on which the driver judges convergence; it is infinite if the step does not tell.
    """

    params: Tree
    error: Array
    gain: Array
    carry: Tree


class Solver(Node):
    """`init` and `step`, both pure. The driver owns stopping, starts and non-finite values.

    A start ends when a step gains less than `tol` times the loss, or no more than rounding
    explains. It has converged if its `shortfall` is small too. `max_steps` bounds the fit of the
    cores and the refinement, each by itself.
    """

    tol: float
    max_steps: int
    negligible: float
    """A gain in loss that ends a start whatever `tol` is. `fit` sets it where more is to come."""

    alternates: ClassVar[bool] = False
    """Whether a step solves for each factor afresh, so that their columns can be reset between."""

    closed_form: ClassVar[bool] = False
    """Whether, on an objective in closed form, it steps NumPy arrays with batch axes."""

    def __init__(self, tol: float, max_steps: int) -> None:
        self.tol = positive(tol, "tol", or_zero=True)
        self.max_steps = min(whole(max_steps, "max_steps", least=0), 2**31 - 1)
        self.negligible = 0.0

    def enough(self, error: Array) -> Array:
        """The gain at which a start ends, but for rounding."""
        return self.tol * abs(error) + self.negligible

    @abc.abstractmethod
    def init(self, objective: Objective, params: Tree) -> Tree:
        """The first `carry`."""

    @abc.abstractmethod
    def step(self, objective: Objective, iterate: Iterate) -> Iterate: ...

    def shortfall(self, objective: Objective, params: Tree) -> Scalar:
        """The loss that the projected gradient still promises."""
        return shortfall(objective, params)

    def objection(self, objective: Objective) -> str | None:
        """Why the solver cannot handle an objective, if it cannot."""
        return None

    def for_numpy(self, objective: Objective) -> Objective:
        """The objective that it would step on NumPy, if that is in closed form."""
        return objective

    def for_refinement(self) -> "Solver":
        """The solver that finishes this one's starts; its fixed points must be optima."""
        return self

    def effort(self) -> int:
        """About how many sweeps over the factors one step costs."""
        return 1

    def describe(self) -> str:
        return type(self).__name__


def penalty_objection(objective: Objective, handled: Collection[str] = ()) -> str | None:
    """The objection of a solver that needs the loss to be a sum of squares."""
    labels = [label for label in objective.penalty_labels() if label not in handled]
    return f"the custom penalty on {listed(labels)} is not a sum of squares" if labels else None


def constraint_objection(
    objective: Objective, handles: Callable[[Constraint], bool] = lambda constraint: False
) -> str | None:
    """The objection of a solver that follows gradients."""
    for mode in objective.modes:
        for constraint in mode.constraints.rough:
            if not handles(constraint):
                return f"it cannot keep to {type(constraint).__name__} on mode {mode.name!r}"
    return None
