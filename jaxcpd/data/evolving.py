"""Slices that differ along an evolving mode, as PARAFAC2 has them."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxcpd.data.checks import known
from jaxcpd.data.stored import Values, in_memory
from jaxcpd.linalg.arrays import Array
from jaxcpd.linalg.products import as_slices, as_stack


@dataclasses.dataclass(frozen=True, eq=False)
class Evolving:
    """A `mode` whose factor differs for each index of the mode `by`, which has a slice.

    Attributes:
        names: Each slice's label, or else its place among those given.
        lengths: Each slice's length in the evolving mode.
        labels: Those of all their rows, one slice after another.
    """

    mode: str
    by: str
    names: np.ndarray
    lengths: np.ndarray
    labels: np.ndarray

    @functools.cached_property
    def each_labels(self) -> list[np.ndarray]:
        return np.split(self.labels, self.lengths.cumsum()[:-1])

    def axes(self, modes: Sequence[str]) -> tuple[int, int]:
        """That of the slices, and the evolving one."""
        return modes.index(self.by), modes.index(self.mode)

    def describe(self) -> str:
        """The range of the lengths."""
        ends = self.lengths[self.lengths > 0].min(), self.lengths.max()
        return "-".join(map(str, dict.fromkeys(ends)))

    def taken(self, rows: np.ndarray) -> "Evolving":
        """For some of the slices. One at -1 is absent, and has no rows."""
        labels = [self.each_labels[k] if k >= 0 else self.labels[:0] for k in rows]
        lengths = np.array(list(map(len, labels)))
        return Evolving(self.mode, self.by, self.names[rows], lengths, np.concatenate(labels))

    def split(self, slices: np.ndarray) -> list[np.ndarray]:
        """From an array with equally many rows for all, each at its own length."""
        return [rows[:length] for rows, length in zip(slices, self.lengths)]


def profiles(stack: np.ndarray, count: int) -> np.ndarray:
    """Each slice's B_k, from a result's factor of an evolving mode, which has unit norm in all."""
    slices = as_slices(stack, count)
    return slices * np.count_nonzero(~np.isnan(slices).all(axis=(1, 2))) ** 0.5


def stack_of(factor: Any) -> Any:
    """The inverse of `profiles` and `split`, if a factor is a list of matrices."""
    if not (isinstance(factor, list | tuple) and factor and np.ndim(factor[0]) == 2):
        return factor
    slices = np.nan_to_num(in_memory(Ragged(list(map(np.asarray, factor)), 0)))
    return as_stack(slices) / np.count_nonzero(slices.any(axis=(1, 2))) ** 0.5


def parse_evolving(given: Any) -> tuple[str, str]:
    """The evolving mode and that of the slices."""
    pairs = list(given.items()) if isinstance(given, Mapping) else []
    if len(pairs) != 1 or not all(isinstance(mode, str) for mode in pairs[0]):
        raise TypeError(
            "evolving must map one mode to the mode that it differs by, as in {'time': 'sample'}, "
            f"not {given!r}."
        )
    return pairs[0]


def check_modes(mode: str, by: str, modes: Sequence[str]) -> None:
    known([mode, by], modes, "evolving", "mode")
    if mode == by or len(modes) < 3 or len(set(modes)) < len(modes):
        raise ValueError(
            f"Mode {mode!r} must evolve by another mode, beside a third that all slices share, and "
            f"none may be repeated. The modes are {tuple(modes)}."
        )


class Ragged:
    """Slices along one axis, as an array with NaN beyond the end of each. They stay where they are.

    A pass reads one at a time.
    """

    def __init__(self, slices: Sequence[Values], by: int) -> None:
        self.slices, self.by = slices, by
        longest = np.max([own.shape for own in slices], axis=0).tolist()
        self.shape = (*longest[:by], len(slices), *longest[by:])
        self.chunks = (*longest[:by], 1, *longest[by:])
        self.dtype = np.result_type(
            "f4", *{s.dtype if s.dtype.kind in "fc" else "f8" for s in slices}
        )

    def __getitem__(self, index: tuple[slice, ...]) -> Array:
        spans = [range(length)[own] for own, length in zip(index, self.shape)]
        numbers = spans.pop(self.by)
        shape = tuple(map(len, spans))
        parts = [self._part(self.slices[k], spans) for k in numbers]
        if len(parts) == 1 and parts[0].shape == shape:
            return np.expand_dims(parts[0], self.by)
        whole = np.full((len(parts), *shape), np.nan, self.dtype)
        for layer, part in zip(whole, parts):
            layer[tuple(map(slice, part.shape))] = part
        return np.moveaxis(whole, 0, self.by)

    def placed(self, position: np.ndarray, length: int) -> "Ragged":
        """With slice k at `position[k]`, and an empty one where nothing goes."""
        given = dict(zip(position.tolist(), self.slices))
        empty = np.empty((0,) * (len(self.shape) - 1), self.dtype)
        return Ragged([given.get(k, empty) for k in range(length)], self.by)

    def _part(self, values: Values, spans: Sequence[range]) -> np.ndarray:
        index = (slice(min(own.start, n), min(own.stop, n)) for own, n in zip(spans, values.shape))
        return np.asarray(in_memory(values[tuple(index)]), self.dtype)
