"""An evolving mode in a basis for each slice, and those bases' refinement."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from jaxcpd import defaults
from jaxcpd.compression.joint import Slot
from jaxcpd.couplings.cross_product import CrossProduct
from jaxcpd.forms.slice_cores import SliceCores
from jaxcpd.forms.slices import Slices
from jaxcpd.linalg.arrays import Tree, is_traced, on_host, squared, unit
from jaxcpd.linalg.node import changed
from jaxcpd.linalg.procrustes import BlockDiagonal
from jaxcpd.linalg.products import as_stack, khatri_rao
from jaxcpd.linalg.subspaces import leading, orthonormal, outside, whitened
from jaxcpd.objective.mode import Mode
from jaxcpd.objective.objective import Models, Objective
from jaxcpd.objective.term import Term


def with_slice_cores(whole: Objective, bases: Mapping[Slot, Any]) -> Objective:
    """For an evolving mode, `bases` may have the data set's form over its cores."""
    terms, modes = {t.name: t for t in whole.terms}, {m.name: m for m in whole.modes}
    for mode, term in _compressible(whole):
        if (form := bases.get(_slot(term))) is not None:
            terms[term.name] = changed(term, form=form)
            modes[mode.name] = changed(
                mode,
                coupling=changed(mode.coupling, present=form.present),
                original=mode.coupling,
                bases={term.name: BlockDiagonal(form.within.bases)},
            )
    return changed(whole, terms=tuple(terms.values()), modes=tuple(modes.values()))


def first_slice_cores(whole: Objective, size: int | None, around: Models | None) -> dict[Slot, Any]:
    """They are projected on the leading directions of all the rows too, or on any model's."""
    found = {}
    for _, term in () if is_traced(around) else _compressible(whole):
        form, rank = cast(Slices, term.form), whole.rank(term)
        width = max(size or rank + defaults.SPARE, rank)
        if (1 if size else defaults.WORTH_COMPRESSING) * width < form.present.shape[1]:
            cores = form.cores(rank, size and width)
            if around:
                cores = _about(form, _loadings(form, on_host(around)[term.name].factors), cores)
            found[_slot(term)] = form.over(cores, narrow=not around)
    return found


class SliceStep(NamedTuple):
    """About the loss that the present `cores` keep a model from shedding.

    If that is worth a pass, the next ones are to span its `loadings`.
    """

    mode: Mode
    cores: SliceCores
    loadings: np.ndarray | None
    gain: float

    @classmethod
    def of(cls, cores: Objective, mode: Mode, params: Tree) -> "SliceStep":
        """Only loadings beyond the directions that were spanned can see what was lost.

        If they were projected too, they need a round to be free. The cores tell where they will go.
        """
        term = cores.term(mode.layout.names[0])
        small, factors = cast(Slices, term.form), on_host(cores.local(params)[term.name].factors)
        within, loadings = cast(SliceCores, small.within), _loadings(small, factors)
        if small.strays:
            loadings = orthonormal(as_stack(within.cores).T @ unit(small.merged(factors)[0]))
        share = within.rival(cores.rank(term)) * squared(outside(within.spanned, loadings)).sum()
        worth = share > defaults.FINEST_SURROGATE * small.offset()
        gain = np.inf if small.strays else float(term.precision * share * worth)
        return cls(mode, within, loadings if worth else None, gain)

    def widened(self, whole: Objective, earlier: Any) -> dict[Slot, Any]:
        term = whole.term(self.mode.layout.names[0])
        form = cast(Slices, term.form)
        cores = self.cores if self.loadings is None else _about(form, self.loadings, self.cores)
        return {_slot(term): form.over(cores, narrow=False)}


def _compressible(whole: Objective) -> list[tuple[Mode, Term]]:
    modes = (m for m in whole.modes if not m.full and isinstance(m.coupling, CrossProduct))
    pairs = ((mode, whole.term(mode.layout.names[0])) for mode in modes)
    return [(mode, term) for mode, term in pairs if cast(Slices, term.form).known is not None]


def _loadings(form: Slices, factors: Sequence[np.ndarray]) -> np.ndarray:
    """An orthonormal basis for the model's rows, with zeros in place of any that it lacks."""
    product = unit(khatri_rao([f for k, f in enumerate(factors) if k not in form.axes]))
    return whitened(product, product.T @ product)


def _about(form: Slices, loadings: np.ndarray, old: SliceCores) -> SliceCores:
    """From a pass. Beside the loadings, the bases span the old directions that those leave."""
    assert form.known is not None
    size, own = old.bases.shape[-1], orthonormal(loadings)
    spare = min(size, len(own)) - own.shape[1]
    rest = leading([outside(own, old.spanned[:, : own.shape[1]])], spare)[0]
    stack, norm, _ = form.known.first_pass
    return SliceCores.projected(stack, norm, orthonormal(own, rest), size)


def _slot(term: Term) -> Slot:
    return term.name, cast(Slices, term.form).axes[1]
