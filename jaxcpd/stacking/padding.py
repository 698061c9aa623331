"""Zeros after the last rows, so that data sets of different lengths can be stacked.

A coupling that allows it has a method `padded(layout, name, rows)`, which gives the coupling for
one longer factor, or `None`. The further rows of a factor see no data, and so stay zero.
"""

import dataclasses
import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxcpd import defaults
from jaxcpd.constraints.placed import Constraints
from jaxcpd.couplings.block import Params
from jaxcpd.linalg.arrays import Tree, pad
from jaxcpd.linalg.node import changed, declares
from jaxcpd.objective.mode import Mode
from jaxcpd.objective.objective import Objective
from jaxcpd.objective.term import Term


class Padding(NamedTuple):
    """A parameter, and how many rows it has before and after."""

    mode: str
    key: str
    rows: int
    padded: int


def padded(objective: Objective) -> tuple[Objective, tuple[Padding, ...]]:
    """An objective with the same error, in which data sets of like size have one shape."""
    terms = {term.name: term for term in objective.terms}
    modes, paddings = {mode.name: mode for mode in objective.modes}, []
    for group in _groups(objective):
        shape, stored = _common_shapes(group)
        for term in group:
            prior = term.prior and term.prior.padded(term.form.shape, shape)
            terms[term.name] = changed(term, form=term.form.padded(shape, stored), prior=prior)
            for name, rows, longest in zip(term.modes, term.form.shape, shape):
                if _pads(mode := modes[name], term):
                    keys = _keys(mode, term.name) if rows < longest else ()
                    paddings += [Padding(name, key, rows, longest) for key in keys]
                    modes[name] = _longer(mode, term.name, longest)
    longer = changed(objective, terms=tuple(terms.values()), modes=tuple(modes.values()))
    return longer, tuple(paddings)


def resized(params: Tree, paddings: Sequence[Padding], grow: bool) -> dict[str, Params]:
    """The modes' parameters with their rows of zeros added, or taken off again."""
    modes = {name: dict(own) for name, own in params["modes"].items()}
    for mode, key, rows, longest in paddings:
        matrix = modes[mode][key]
        shape = (*matrix.shape[:-2], longest, matrix.shape[-1])
        modes[mode][key] = pad(matrix, shape) if grow else matrix[..., :rows, :]
    return modes


def _groups(objective: Objective) -> Iterator[list[Term]]:
    """Data sets that differ only in lengths that can be padded, and not by too much."""
    kinds: dict[Hashable, list[list[Term]]] = {}
    for term in sorted(objective.terms, key=lambda term: -_size([term])):
        form = term.form
        if form.padded(form.shape, form.stored_shape) is None:
            continue
        axes = zip(map(objective.mode, term.modes), form.shape, form.stored_shape)
        lengths = tuple(None if _pads(mode, term) else (n, stored) for mode, n, stored in axes)
        groups = kinds.setdefault((type(form), objective.rank(term), lengths), [])
        if groups and _size([*groups[-1], term]) <= max(
            defaults.MOST_PADDING * _size([term]), defaults.FREE_PADDING
        ):
            groups[-1].append(term)
        else:
            groups.append([term])
    return (group for own in kinds.values() for group in own if len(group) >= defaults.STACKED)


def _common_shapes(terms: Sequence[Term]) -> tuple[list[int], list[int]]:
    shapes = np.max([(term.form.shape, term.form.stored_shape) for term in terms], axis=0).tolist()
    return shapes[0], shapes[1]


def _size(terms: Sequence[Term]) -> int:
    shape, stored = _common_shapes(terms)
    return sum(shape) + math.prod(stored)


def _pads(mode: Mode, term: Term) -> bool:
    """Of the constraints, only a bound of zero treats a factor's rows each by itself."""
    coupling: Any = mode.coupling
    if not declares(coupling, "padded") or len(axes := term.axes(mode.name)) > 1:
        return False
    keys = _keys(mode, term.name)
    own = Constraints(tuple(p for p in mode.constraints.placed if p.key in keys))
    bounds = own.boxed and all(p.constraint.known() is None for p in own.placed)
    return bounds and coupling.padded(mode.layout, term.name, term.form.shape[axes[0]]) is not None


def _keys(mode: Mode, name: str) -> list[str]:
    return [target.key for target in mode.coupling.targets(mode.layout, name, False)]


def _longer(mode: Mode, name: str, rows: int) -> Mode:
    coupling: Any = mode.coupling
    members = tuple(m._replace(length=rows) if m.name == name else m for m in mode.layout.members)
    layout = dataclasses.replace(mode.layout, members=members)
    return changed(mode, layout=layout, coupling=coupling.padded(mode.layout, name, rows))
