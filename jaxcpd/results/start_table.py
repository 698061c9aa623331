"""What became of each start."""

import dataclasses
import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxcpd import defaults
from jaxcpd.linalg.arrays import on_host
from jaxcpd.linalg.cp import CP, normalise
from jaxcpd.linalg.matching import match_scores
from jaxcpd.linalg.subspaces import lift
from jaxcpd.linalg.trees import each_row, stacked
from jaxcpd.multistart.batches import Start
from jaxcpd.objective.objective import Objective
from jaxcpd.objective.slice_signs import upright_slices, with_free_signs
from jaxcpd.objective.unseen import find_unseen


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class StartTable:
    """One row for each start, before refinement. `starts[i]` is that start's {name: `CP`}.

    A start that met another has that one's model, loss and status, and its own count of steps.

    Attributes:
        loss: The loss at which it ended; infinite if it was not finite.
        steps: The steps that it took.
        status: "converged", "max_steps", "non_finite", "stalled" (stopped moving short of an
            optimum), "degenerate" (ended because components grew and cancelled) or "lost" (ended
            because it could no longer catch up).
    """

    loss: np.ndarray
    steps: np.ndarray
    status: np.ndarray
    cores: Mapping[str, CP]
    """Every start's model in the coordinates of `bases`, stacked along a first axis."""
    bases: Mapping[str, Sequence[np.ndarray | None]]
    identified: bool = True
    """False if the Kruskal ranks of the returned factors let its components mix."""

    @classmethod
    def of(cls, objective: Objective, starts: Sequence[Start]) -> "StartTable":
        params = [start.params for start in starts]
        if objective.closed_form:
            cores = objective.local(stacked(params))
        else:
            cores = stacked(list(map(objective.local, params)))
        cores = {term.name: on_host(cores[term.name]) for term in objective.terms}
        bases = {term.name: on_host(objective.bases(term)) for term in objective.terms}
        for mode in objective.evolving:  # A file holds only plain bases.
            (name,) = objective.mode(mode).layout.names
            (axis,) = objective.term(name).axes(mode)
            cores[name].factors[axis] = lift(bases[name][axis], cores[name].factors[axis])
            bases[name][axis] = None
        for term, axes in with_free_signs(objective):
            cores[term.name] = stacked(
                [upright_slices(own, axes) for own in each_row(cores[term.name])]
            )
        for (name, mode), entries in find_unseen(objective).items():
            for axis in objective.term(name).axes(mode):
                cores[name].factors[axis] = np.where(entries, 0, cores[name].factors[axis])
        for term in objective.terms:
            weights, factors = cores[term.name]
            cores[term.name] = CP(weights * float(term.form.scale), factors)
        return cls(
            np.array([start.loss for start in starts]),
            np.array([start.steps for start in starts]),
            np.array([start.code.name.lower() for start in starts]),
            cores,
            bases,
        )

    def __len__(self) -> int:
        return len(self.loss)

    def __getitem__(self, start: int) -> dict[str, CP]:
        return {
            name: normalise(CP(weights, [lift(b, f) for b, f in zip(self.bases[name], factors)]))
            for name, (weights, factors) in self._core(operator.index(start)).items()
        }

    @functools.cached_property
    def match(self) -> np.ndarray:
        """Each start's match score against the best start, averaged over data sets."""
        return self._matches(int(np.argmin(self.loss)), slice(None))

    @property
    def agreement(self) -> float:
        """The mean `match` of the better half of the starts."""
        return float(self.match[np.argsort(self.loss)[: (len(self) + 1) // 2]].mean())

    @property
    def at_best(self) -> np.ndarray:
        """Whether each start reached the best loss, to one part in a million."""
        return _level(self.loss, self.loss.min())

    @functools.cached_property
    def optimum(self) -> np.ndarray:
        """Which distinct optimum each start converged to, from 0 for the best; -1 if to none."""
        numbers, firsts = np.full(len(self), -1), list[int]()
        for start in np.argsort(self.loss, kind="stable"):
            if self.status[start] == "converged":
                near = (
                    k
                    for k, first in enumerate(firsts)
                    if _level(self.loss[start], self.loss[first])
                )
                same = (
                    k for k in near if self._matches(firsts[k], [start])[0] > defaults.SAME_OPTIMUM
                )
                numbers[start] = next(same, len(firsts))
                firsts += [int(start)] * int(numbers[start] == len(firsts))
        return numbers

    @functools.cached_property
    def unique(self) -> bool:
        """False if starts as good as the best disagree with it, or it is not `identified`."""
        equals = self.at_best & (self.status == "converged")
        equals[best := int(np.argmin(self.loss))] = False
        agree = not equals.any() or (self._matches(best, equals) > defaults.SAME_OPTIMUM).all()
        return self.identified and bool(agree)

    @property
    def table(self) -> Any:
        """A `pandas.DataFrame`, indexed by start."""
        import pandas as pd

        names = ("loss", "steps", "status", "match", "optimum")
        return pd.DataFrame({name: getattr(self, name) for name in names}).rename_axis("start")

    def verdict(self) -> str:
        """How many starts reached the best loss, whether they agree, and what that rules out.

        An optimum that a share p of starts would reach is missed by n with probability (1 - p)^n.
        """
        count = len(self)
        words = f"{self.at_best.sum()} of {count} starts reached the best loss"
        if not self.unique:
            return f"{words}, but {'they disagree: ' * self.identified}the model is not unique."
        if count == 1:
            return f"{words}. One start rules out no better optimum."
        share = 100 * (1 - 0.05 ** (1 / count))
        words += f". They could miss a better optimum that under {share:.2g}% of starts would find."
        if (self.match[~self.at_best & np.isfinite(self.loss)] < defaults.SAME_OPTIMUM).any():
            words += f" Some ended elsewhere, so one may exist: try starts={5 * count}."
        return words

    def __repr__(self) -> str:
        rows = [f"{'start':>5}  {'loss':>16}  {'steps':>6}  {'match':>6}  status"]
        order = np.argsort(self.loss, kind="stable")
        rows += [
            f"{k:5d}  {self.loss[k]:16.10g}  {self.steps[k]:6d}  {self.match[k]:6.4f}  "
            f"{self.status[k]}"
            for k in order[:20]
        ]
        return "\n".join(rows + [f"... and {len(self) - 20} more"] * (len(self) > 20))

    def _core(self, start: int) -> dict[str, CP]:
        return {
            n: CP(w[start], [f[start] for f in factors]) for n, (w, factors) in self.cores.items()
        }

    def _matches(self, start: int, others: Any) -> np.ndarray:
        scores = [
            match_scores([f[start] for f in factors], [f[others] for f in factors])
            for _, factors in self.cores.values()
        ]
        return np.mean(scores, axis=0)


def _level(loss: Any, lower: float) -> Any:
    return loss <= lower + defaults.AT_BEST * max(abs(lower), defaults.AT_BEST)
