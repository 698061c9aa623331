"""Shared and unshared components (Cohen et al. 2016, Eq. 14)."""

import itertools
from typing import ClassVar

from jaxcpd.couplings.base import Context, Coupling
from jaxcpd.couplings.exact import Exact
from jaxcpd.couplings.layout import Layout
from jaxcpd.data.checks import whole
from jaxcpd.linalg.node import static


class Partial(Exact):
    """C_n = [C, P_n]: the first `shared` components have common columns, and the rest private ones.

    Left out, `shared` is estimated as by `count_shared`. The latent factor holds the common columns
    and then each data set's private ones.
    """

    shared: int | None = static()

    renumbers: ClassVar[bool] = True
    closed_form: ClassVar[bool] = True

    def __init__(self, shared: int | None = None) -> None:
        self.shared = None if shared is None else whole(shared, "shared", least=0)

    def bind(self, layout: Layout, context: Context) -> Coupling:
        layout.require_one_length()
        if self.shared is None:
            return Partial(context.count_shared())
        for member in layout.members:
            if self.shared > 1 + max(member.components):
                raise ValueError(
                    f"Partial shares {self.shared} components in mode {layout.mode!r}, but data "
                    f"set {member.name!r} has only {len(member.components)}. Raise its rank."
                )
        return self

    def columns(self, layout: Layout) -> dict[str, tuple[int, ...]]:
        shared = self.shared or 0
        private = itertools.count(shared)
        return {
            member.name: tuple(k if k < shared else next(private) for k in member.components)
            for member in layout.members
        }

    def describe(self) -> str:
        return f"Partial(shared={self.shared})"
