"""What a process knows of the sources that other processes have."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxcpd.data import sites
from jaxcpd.data.dataset import Data
from jaxcpd.data.elsewhere import Elsewhere, foreign_modes, nothing
from jaxcpd.data.forms.base import Form
from jaxcpd.data.forms.dense import Dense
from jaxcpd.data.forms.gappy import Gappy
from jaxcpd.model.source import Source


def all_sources(sets: Mapping[str, Data], ranks: Mapping[str, int]) -> dict[str, Source]:
    own = {n: Source.of(n, d.values, ranks[n], d.loss) for n, d in sets.items() if sites.has(n)}
    if not sites.several():
        return own
    foreign = foreign_modes({name: data.modes for name, data in sets.items()})
    facts = sites.by_name({name: _facts(name, own[name], sets[name], foreign) for name in own})
    return {name: own.get(name) or _Distant(ranks[name], **facts[name]) for name in sets}


def _facts(name: str, source: Source, data: Data, foreign: set[str]) -> dict[str, Any]:
    form = source.form
    if not isinstance(form, Dense | Gappy):
        raise ValueError(f"Data set {name!r} is sparse; across processes, pass a dense array.")
    counts = [
        form.observed(axis).tolist() if mode in foreign else None
        for axis, mode in enumerate(data.modes)
        if isinstance(form, Gappy)
    ]
    return {
        "shape": [int(length) for length in form.shape],
        "scale": float(form.scale),
        "entries": source.entries,
        "noise": source.noise(None) if data.sigma is None else None,
        "counts": counts,
        "dtype": form.values.dtype.str,
    }


class _Distant(Source):
    """Zeros in the form that another process has, with the norm and noise level that it found."""

    def __init__(
        self,
        rank: int,
        shape: Sequence[int],
        scale: float,
        entries: int,
        noise: float | None,
        counts: Sequence[list[int] | None],
        dtype: str,
    ) -> None:
        form: Form = Dense(np.float64(scale), Elsewhere(shape, dtype))
        if counts:
            zeros, mask = nothing(shape, dtype), nothing(shape, bool)
            form = _DistantGaps(form.scale, zeros, mask, counts)
        super().__init__(form, rank)
        self._entries, self._noises = entries, [noise]

    @property
    def entries(self) -> int:
        return self._entries


class _DistantGaps(Gappy):
    """Its observations are known only as counts along the shared modes."""

    counts: Any

    def observed(self, axis: int) -> Any:
        return None if self.counts[axis] is None else np.array(self.counts[axis])

    def loaded(self) -> Any:
        return Gappy(self.scale, self.values, self.mask)
