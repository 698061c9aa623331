"""What became of each start."""

import dataclasses
import functools
import operator
from collections.abc import Mapping, Sequence

import numpy as np

from jaxcpd.algebra.cp import CP, normalise
from jaxcpd.algebra.matching import match_score
from jaxcpd.algebra.subspaces import lift
from jaxcpd.model.objective import Objective
from jaxcpd.solvers.lanes import Finish
from jaxcpd.solvers.starts import on_host


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class StartTable:
    """One row for each start, before refinement. `starts[i]` is that start's {name: `CP`}.

    Attributes:
        loss: The loss at which it ended; infinite if it was not finite.
        steps: The steps that it took.
        status: "converged", "max_steps", "non_finite", "stalled" (stopped moving short of an
            optimum), "degenerate" (ended because components grew
            and cancelled) or "lost" (ended because it could no longer catch up).
    """

    loss: np.ndarray
    steps: np.ndarray
    status: np.ndarray
    cores: Mapping[str, CP]
    """Every start's model in the coordinates of `bases`, stacked along a first axis."""
    bases: Mapping[str, Sequence[np.ndarray | None]]

    @classmethod
    def of(cls, objective: Objective, finishes: Sequence[Finish]) -> "StartTable":
        local = [on_host(objective.local(finish.params)) for finish in finishes]
        cores = {
            term.name: CP(
                np.stack([models[term.name].weights for models in local]) * float(term.form.scale),
                [np.stack(f) for f in zip(*(models[term.name].factors for models in local))],
            )
            for term in objective.terms
        }
        return cls(
            np.array([finish.loss for finish in finishes]),
            np.array([finish.steps for finish in finishes]),
            np.array([finish.code.name.lower() for finish in finishes]),
            cores,
            {term.name: on_host(objective.bases(term)) for term in objective.terms},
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
        best = int(np.argmin(self.loss))
        return np.array([self._match(best, start) for start in range(len(self))])

    @property
    def at_best(self) -> np.ndarray:
        """Whether each start reached the best loss, to one part in a million."""
        best = self.loss.min()
        return self.loss <= best + 1e-6 * max(abs(best), 1e-6)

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

    def _match(self, a: int, b: int) -> float:
        first, second = self._core(a), self._core(b)
        return float(np.mean([match_score(first[name], second[name]) for name in first]))
