"""Joint compression under a linear coupling (Cohen et al. 2016, Eq. 18).

The latent factor is confined to a basis V. Each data set's basis W spans H V, so H becomes the
small matrix W^H H V, and the cores have the true loss of every such model. No H needs an inverse.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol, cast

import numpy as np

from jaxcpd import defaults
from jaxcpd.compression.joint import Slot
from jaxcpd.couplings.base import Coupling, own
from jaxcpd.couplings.block import Params
from jaxcpd.couplings.layout import Layout
from jaxcpd.couplings.maps import dense
from jaxcpd.forms.projection import Projection
from jaxcpd.linalg.arrays import Array, Scalar, Tree, on_host, unit
from jaxcpd.linalg.cp import CP
from jaxcpd.linalg.node import changed
from jaxcpd.linalg.products import Memo
from jaxcpd.linalg.programs import compiled
from jaxcpd.linalg.solves import Quadratic
from jaxcpd.linalg.subspaces import lift, orthonormal, probe
from jaxcpd.objective.mode import Mode
from jaxcpd.objective.objective import Objective

Bases = dict[Slot, Array | None]


class Mapped(Protocol):
    """A coupling whose `basis` is "latent". `Linear` describes these."""

    def images(self, latent: Array | None) -> dict[str, Array]: ...

    def preimages(
        self, layout: Layout, bases: Mapping[str, Array], precisions: Mapping[str, Scalar]
    ) -> list[Array]: ...

    def restricted(
        self, layout: Layout, latent: Array | None, bases: Mapping[str, Array]
    ) -> Coupling: ...


def latent_slot(mode: Mode) -> Slot:
    return mode.name, -1


def restricted(mode: Mode, latent: Array | None, bases: dict[str, Array]) -> Mode:
    """A mode of the full data, in a latent basis and in bases for its data sets."""
    if latent is None and not bases:
        return mode
    small = cast(Mapped, mode.coupling).restricted(mode.layout, latent, bases)
    return changed(mode, coupling=small, original=mode.coupling, latent_basis=latent, bases=bases)


def first_bases(whole: Objective, bases: Mapping[Slot, Array | None]) -> Bases:
    """In place of the data sets' own `bases`, ones that hold every model within those."""
    found: Bases = {}
    for mode in (mode for mode in whole.modes if mode.is_mapped):
        spans = {
            name: np.eye(length) if (basis := bases[_slot(whole, mode, name)]) is None else basis
            for name, length, _ in mode.layout.members
        }
        keys = [target.key for target in mode.coupling.targets(mode.layout, None, True)]
        columns = {own(name): [span] for name, span in spans.items() if own(name) in keys}
        columns["latent"] = cast(Mapped, mode.coupling).preimages(
            mode.layout, spans, whole.precisions
        )
        found |= _spanning(whole, mode, columns)
    return found


class LatentStep(NamedTuple):
    """A mode's parameters at full size, their update on the full data, and the loss it sheds."""

    mode: Mode
    params: Params
    updated: Params
    gain: float

    @classmethod
    def of(
        cls, cores: Objective, mode: Mode, projections: Mapping[str, Projection], params: Tree
    ) -> "LatentStep":
        """From what the pass that made the `cores` saw. This reads no data."""
        local, quadratics = on_host(cores.local(params)), {}
        for term in map(cores.term, mode.layout.names):
            (axis,), (weights, factors) = term.axes(mode.name), local[term.name]
            factors[axis] = lift(mode.bases.get(term.name), factors[axis])
            side = changed(term, form=changed(term.form, core=projections[term.name].sides[axis]))
            quadratics[term.name] = side.quadratic(CP(weights, factors), axis, Memo())
        whole, old = mode.uncompressed(), on_host(mode.lifted(params["modes"][mode.name]))
        parts = whole, old, quadratics
        new, rise = on_host(_update(*parts) if mode.closed_form else compiled(_update, *parts))
        return cls(whole, old, new, abs(float(rise)))

    def widened(self, whole: Objective, earlier: Params | None) -> Bases:
        """Bases that span the parameters, their update, and their move from `earlier` ones."""
        columns = {
            key: [now, self.updated[key] - now, probe(len(now), min(now.shape))]
            if earlier is None
            else [now, self.updated[key] - now, now - earlier[key]]
            for key, now in self.params.items()
        }
        return _spanning(whole, self.mode, columns)


def _update(mode: Mode, old: Params, quadratics: Mapping[str, Quadratic]) -> tuple[Params, Scalar]:
    new = mode.update(old, quadratics)
    before, after = mode.factors(old), mode.factors(new)
    rise = sum(q.change(before[name], after[name]) for name, q in quadratics.items())
    return new, rise + mode.cost(new) - mode.cost(old)


def _spanning(whole: Objective, mode: Mode, columns: Mapping[str, Sequence[Array]]) -> Bases:
    """Bases that hold some columns for each parameter. A data set with no H has the latent one."""
    mapped, names = cast(Mapped, mode.coupling), mode.layout.names
    direct = [name for name in names if mode.coupling.aligns(name)]
    latent = _basis(
        [part for key in ("latent", *map(own, direct)) for part in columns.get(key, ())]
    )
    images = mapped.images(latent)
    bases = {n: _basis([image, *columns.get(own(n), ())]) for n, image in images.items()}
    slots = {_slot(whole, mode, name): bases.get(name, latent) for name in names}
    return slots | {latent_slot(mode): latent}


def _basis(parts: Sequence[Array]) -> Array | None:
    worth = defaults.WORTH_COMPRESSING * sum(part.shape[1] for part in parts) < parts[0].shape[0]
    return orthonormal(*(unit(dense(part)) for part in parts)) if worth else None


def _slot(objective: Objective, mode: Mode, name: str) -> Slot:
    return name, objective.term(name).axes(mode.name)[0]
