"""Which data sets have a mode, and which components each of them sees."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import jax

from jaxcpd.linalg.arrays import Array, add_up


class Member(NamedTuple):
    """A data set's part in a mode: the mode's full length there, and its latent components."""

    name: str
    length: int
    components: tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Layout:
    mode: str
    members: tuple[Member, ...]
    stacked: tuple[str, ...] = ()
    """The members that stand for several data sets, under `vmap`."""

    @functools.cached_property
    def names(self) -> list[str]:
        return list(self._by_name)

    def member(self, name: str) -> Member:
        return self._by_name[name]

    @functools.cached_property
    def _by_name(self) -> dict[str, Member]:
        return {member.name: member for member in self.members}

    @functools.cached_property
    def components(self) -> dict[str, tuple[int, ...]]:
        return {member.name: member.components for member in self.members}

    def total(self, parts: Mapping[str, Array]) -> Array:
        """A sum over data sets."""
        return add_up(map(self.summed, parts, parts.values()))

    def summed(self, name: str, part: Array) -> Array:
        """One member's part of a sum over data sets."""
        return jax.lax.psum(part, axis_of(name)) if name in self.stacked else part

    def seeing(self, components: Mapping[str, tuple[int, ...]]) -> "Layout":
        members = tuple(m._replace(components=components[m.name]) for m in self.members)
        return Layout(self.mode, members)

    def require_one_length(self) -> None:
        first = self.members[0]
        for other in self.members[1:]:
            if other.length != first.length:
                raise ValueError(
                    f"Mode {self.mode!r} has length {first.length} in data set {first.name!r} but "
                    f"{other.length} in {other.name!r}. Relate the two axes with "
                    f"couplings={{{self.mode!r}: Linear(...)}}, or rename the mode in one of them."
                )


def axis_of(name: str) -> str:
    """The name of the axis along which data sets are stacked."""
    return f"\0{name}"


def layouts(
    axes: Mapping[str, Iterable[tuple[str, int]]], components: Mapping[str, tuple[int, ...]]
) -> list[Layout]:
    """A layout for each mode, from each data set's modes and their lengths.

    Private modes come first, then shared ones, each in order of appearance.
    """
    members: dict[str, dict[str, Member]] = {}
    for name, own in axes.items():
        for mode, length in own:
            members.setdefault(mode, {})[name] = Member(name, int(length), components[name])
    found = [Layout(mode, tuple(named.values())) for mode, named in members.items()]
    return sorted(found, key=lambda layout: len(layout.members) > 1)
