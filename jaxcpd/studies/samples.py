"""The samples of a study, and random halves, folds and draws of them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxcpd.data.by_sample import by_sample
from jaxcpd.data.checks import known, listed
from jaxcpd.data.dataset import Data, all_modes


class Samples(NamedTuple):
    """The indices of a mode. Those of a group stay together, and a stratum keeps its share.

    Attributes:
        groups: Each sample's group, numbered from 0.
        strata: Each group's stratum, likewise.
    """

    mode: str
    labels: np.ndarray | None
    groups: np.ndarray
    strata: np.ndarray

    @classmethod
    def of(cls, sets: Mapping[str, Data], mode: str | None, groups: Any, strata: Any) -> "Samples":
        """From aligned data sets. The mode is by default that of any slices, or the commonest."""
        modes = [name for own in sets.values() for name in own.modes]
        known([mode] * (mode is not None), all_modes([modes]), "mode", "mode")
        if mode is None:
            sliced = [own.slices.by for own in sets.values() if own.slices]
            mode = max(sliced or modes, key=lambda own: (not obstacle(sets, own), modes.count(own)))
        if reason := obstacle(sets, mode):
            raise ValueError(f"Mode {mode!r} cannot be the samples: {reason}. Name another mode.")
        data = next(own for own in sets.values() if mode in own.modes)
        axis = data.modes.index(mode)
        labels, count = data.labels.get(axis), data.values.shape[axis]
        numbers = np.arange(count) if groups is None else _numbers(groups, "groups", labels, count)
        kinds = (
            np.zeros(count, int) if strata is None else _numbers(strata, "strata", labels, count)
        )
        of_groups = kinds[np.unique(numbers, return_index=True)[1]]
        if (of_groups[numbers] != kinds).any():
            raise ValueError("Each group must lie within one stratum, since it is never divided.")
        return cls(mode, labels, numbers, of_groups)

    @property
    def size(self) -> int:
        """The groups, or else the samples."""
        return len(self.strata)

    def describe(self) -> str:
        what = "indices" if self.size == len(self.groups) else "groups"
        return f"{self.size} {what} of mode {self.mode!r}"

    def require(self, least: int, purpose: str) -> None:
        if self.size < least:
            raise ValueError(
                f"Too few samples: {purpose} needs at least {least}, and there are "
                f"{self.describe()}. Name another mode, if one holds repeated measurements."
            )

    def folds(self, count: int, rng: np.random.Generator) -> list[np.ndarray]:
        """The samples of each of several random parts, which share out every stratum evenly."""
        order = np.lexsort((rng.random(self.size), self.strata))
        parts = (np.argsort(order) % count)[self.groups]
        return [np.flatnonzero(parts == k) for k in range(count)]

    def draws(self, count: int, rng: np.random.Generator, fractional: bool) -> np.ndarray:
        """A row for each draw: how often it has each sample.

        `fractional` frequencies are those of the Bayesian bootstrap (Rubin 1981), and never zero.
        """
        found = np.empty((count, self.size))
        for stratum in range(self.strata.max() + 1):
            size = (within := self.strata == stratum).sum()
            if fractional:
                found[:, within] = size * rng.dirichlet(np.ones(size), count)
            else:
                found[:, within] = rng.multinomial(size, np.full(size, 1 / size), count)
        return found[:, self.groups]


def obstacle(sets: Mapping[str, Data], mode: str) -> str | None:
    """Why an index of a mode is not one sample in all the data sets, if it is not."""
    axes = {name: own.modes.index(mode) for name, own in sets.items() if mode in own.modes}
    if twice := [name for name in axes if sets[name].modes.count(mode) > 1]:
        return f"{listed(twice)} has it twice"
    if evolving := [n for n in axes if mode in (sets[n].evolving or ())]:
        return f"it evolves in {listed(evolving)}"
    labels = [own for n, k in axes.items() if (own := sets[n].labels.get(k)) is not None]
    lengths = {sets[name].values.shape[axis] for name, axis in axes.items()}
    if len(lengths) > 1 or not all(np.array_equal(labels[0], other) for other in labels[1:]):
        return f"under its coupling, {listed(axes)} have different indices"
    return None


def _numbers(given: Any, what: str, labels: np.ndarray | None, count: int) -> np.ndarray:
    import pandas as pd

    numbers = pd.factorize(by_sample(given, what, labels, count))[0]
    if (numbers < 0).any():
        sample = (np.arange(count) if labels is None else labels)[numbers < 0].tolist()[0]
        raise ValueError(f"{what} has a missing value for sample {sample!r}.")
    return numbers
