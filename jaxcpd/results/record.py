"""The fields of a result, and what they give by themselves."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from jaxcpd.data.checks import fits_in_memory, known
from jaxcpd.data.dataset import Steps, all_modes
from jaxcpd.data.evolving import Evolving, profiles
from jaxcpd.linalg.cp import CP, absorb, expand
from jaxcpd.linalg.products import as_slices, as_stack
from jaxcpd.results.history import History
from jaxcpd.results.slopes import Slopes
from jaxcpd.results.start_table import StartTable


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Record:
    """`Result` documents the fields, and adds the methods that need later packages."""

    models: dict[str, CP]
    latents: dict[str, np.ndarray]
    tied_weights: np.ndarray | None
    fused: dict[str, CP] | None
    priors: dict[str, dict[str, Any]] | None
    noise: dict[str, float | None]
    say: dict[str, float]
    fitted: dict[str, float]
    discount: dict[str, float]
    errors: dict[str, float]
    losses: dict[str, dict[str, Any]]
    dispersion: float | None
    slopes: Slopes
    preprocessing: dict[str, Steps]
    loss: float
    explained: dict[str, float]
    sigma: dict[str, float]
    parameters: dict[str, Any]
    components: dict[str, list[int]]
    modes: dict[str, tuple[str, ...]]
    evolving: dict[str, Evolving]
    labels: dict[tuple[str, str], np.ndarray]
    couplings: dict[str, str]
    scored: tuple[str, ...]
    columns: dict[str, dict[str, tuple[int, ...]]]
    weight: dict[str, float]
    nonnegative: tuple[str, ...]
    obstacle: str | None
    converged: bool
    degenerate: bool
    starts: StartTable
    history: History
    notes: tuple[str, ...]
    settings: dict[str, Any]

    def __getitem__(self, name: str) -> CP:
        if name not in self.models:
            raise KeyError(f"There is no data set {name!r}. Choose from {list(self.models)}.")
        weights, factors = self.models[name]
        return CP(weights, list(factors))  # TensorLy's functions change the list in place.

    def __iter__(self) -> Iterator[str]:
        return iter(self.models)

    def keys(self) -> list[str]:
        """The names of the data sets."""
        return list(self.models)

    def factor(self, name: str, mode: str) -> Any:
        """One data set's factor: a row for each index of the mode, a column for each component.

        For an evolving mode it is a list with one for each slice.
        """
        known([name], self.models, "factor", "data set")
        known([mode], self.modes[name], "factor", f"mode of {name!r}")
        factor = self.models[name].factors[self.modes[name].index(mode)]
        slices = self.evolving.get(name)
        if slices is None or mode != slices.mode:
            return factor
        return slices.split(profiles(factor, len(slices.lengths)))

    def latent(self, mode: str) -> np.ndarray:
        """The common factor behind a coupled mode, with unit-norm columns."""
        known([mode], all_modes(self.modes.values()), "latent", "mode")
        if mode not in self.latents:
            raise ValueError(
                f"Mode {mode!r} has no common factor under its coupling. Use factor(name, mode)."
            )
        return self.latents[mode]

    @property
    def shrunk(self) -> bool:
        """Whether the model is under learned priors."""
        return self.priors is not None

    def fuse(self, modes: Sequence[str] | None = None) -> np.ndarray:
        """The data set that has these modes, in this order, at the latent resolution.

        Under `tie_weights` that is the one tensor that all data sets are views of.
        """
        tied, choices = self.tied_weights, list(dict.fromkeys(self.modes.values()))
        modes = choices[0] if modes is None and tied is not None else modes
        names = [n for n, own in self.modes.items() if sorted(own) == sorted(modes or ())]
        if tied is None and (len(names) > 1 or modes is None):
            raise ValueError(
                "There is no single latent tensor unless fit has tie_weights=True, or fuse is "
                "given the modes of just one data set."
            )
        if modes is None or not names:
            own = " or ".join(map(str, choices[:3]))
            raise ValueError(f"fuse takes the modes {own} in any order, not {modes!r}.")
        if tied is None and self.fused is None:
            raise ValueError(
                "This result was saved without what fuse needs. Fit again with init=it."
            )
        name = next((name for name in names if name in (self.fused or ())), names[0])
        if name in self.evolving:
            raise ValueError(f"The slices of {name!r} make no single tensor. Use reconstruct.")
        if self.fused and name in self.fused:
            weights, factors = self.fused[name]
        elif tied is not None:
            weights, factors = tied, list(map(self.latent, self.modes[name]))
        else:
            weights, factors = self.models[name]
        return dense(CP(weights, [factors[self.modes[name].index(mode)] for mode in modes]))


R = TypeVar("R", bound=Record)


def dense(model: CP) -> np.ndarray:
    size = 8 * np.prod([float(len(factor)) for factor in model.factors])
    fits_in_memory(size, "The dense tensor", "Work with its factors instead.")
    return expand(absorb(model))


def of_rows(record: Record, name: str, mode: str, rows: np.ndarray) -> CP:
    """A model for some indices of a mode, with their slices if it has any. At -1 it is zero."""
    (weights, factors), slices = record[name], record.evolving.get(name)
    moved = [mode, *([slices.mode] if slices and mode == slices.by else [])]

    def taken(factor: np.ndarray) -> np.ndarray:
        each = as_slices(factor, len(record.factor(name, mode)))
        return as_stack(np.pad(each, ((0, 1), (0, 0), (0, 0)))[rows])

    return CP(weights, [taken(f) if m in moved else f for m, f in zip(record.modes[name], factors)])


def restricted(record: R, names: Collection[str]) -> R:
    """Without the data sets that are not named, and the modes that only those have."""

    def own(by_name: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in by_name.items() if name in names}

    fields = (
        "models",
        "explained",
        "sigma",
        "components",
        "modes",
        "evolving",
        "weight",
        "preprocessing",
        "noise",
        "say",
        "fitted",
        "discount",
        "errors",
        "losses",
    )
    by_data_set: dict[str, Any] = {field: own(getattr(record, field)) for field in fields}
    columns = {mode: own(every) for mode, every in record.columns.items() if own(every)}
    starts = record.starts
    return dataclasses.replace(
        record,
        **by_data_set,
        priors=record.priors and own(record.priors),
        columns=columns,
        latents={mode: latent for mode, latent in record.latents.items() if mode in columns},
        couplings={mode: words for mode, words in record.couplings.items() if mode in columns},
        scored=tuple(mode for mode in record.scored if mode in columns),
        nonnegative=tuple(mode for mode in record.nonnegative if mode in columns),
        labels={slot: labels for slot, labels in record.labels.items() if slot[0] in names},
        starts=dataclasses.replace(starts, cores=own(starts.cores), bases=own(starts.bases)),
    )
