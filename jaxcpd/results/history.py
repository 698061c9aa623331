"""The loss curve of the start that a fit returned."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True, eq=False)
class History:
    """The `loss` after each step, and the `stage` that took it. As an array, it is the losses.

    A stage is "fitting" or "refining", and the solver. Each loss is that of the cores or surrogates
    of its time, with what compression had put out of reach. A shrunk fit begins at its last priors.
    """

    loss: np.ndarray
    stage: np.ndarray

    @classmethod
    def of(cls, stages: Sequence[tuple[str, np.ndarray]]) -> "History":
        names = np.array([name for name, _ in stages], str)
        losses = np.concatenate([[], *(own for _, own in stages)])
        return cls(losses, np.repeat(names, np.array([len(own) for _, own in stages], int)))

    @property
    def table(self) -> Any:
        """A `pandas.DataFrame`, indexed by step."""
        import pandas as pd

        return pd.DataFrame(vars(self), pd.RangeIndex(1, len(self) + 1, name="step"))

    def __len__(self) -> int:
        return len(self.loss)

    def __getitem__(self, key: Any) -> Any:
        return vars(self)[key] if isinstance(key, str) else self.loss[key]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.loss, dtype, copy=copy)
