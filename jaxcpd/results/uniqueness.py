"""Whether the factors that were found can be told apart, by their Kruskal ranks."""

import itertools
import math
from collections.abc import Mapping

import numpy as np

from jaxcpd import defaults
from jaxcpd.constraints.nonnegative import NonNegative
from jaxcpd.forms.base import noise_edge
from jaxcpd.linalg.arrays import add_up, squared
from jaxcpd.linalg.cp import CP, normalise
from jaxcpd.linalg.products import gram
from jaxcpd.linalg.solves import diagonal, invert
from jaxcpd.objective.mode import Mode
from jaxcpd.objective.objective import Objective
from jaxcpd.objective.term import Term

Pair = tuple[int, int]


class Mixed(str):
    """A note that a model's components can be mixed."""


def on_uniqueness(
    objective: Objective, models: Mapping[str, CP], noise: Mapping[str, float | None]
) -> list[str]:
    """Components can be mixed if they differ in under three modes, and nothing else holds them.

    Kruskal's condition on all the ranks is sufficient but not necessary, so it raises a doubt only
    where other factors of the same shape would meet it.
    """
    found = {
        name: _Factors(term, model, noise[name] or float(term.sigma))
        for name, model in models.items()
        for term in [objective.term(name)]
    }
    notes = [note for mode in objective.modes if (note := _on_spares(objective, mode, found))]
    for name, own in found.items() if not notes else ():
        if mixed := [pair for pair in own.collinear if not _is_held(objective, found, name, pair)]:
            alike = [own.term.modes[axis] for axis in own.collinear[mixed[0]]]
            notes.append(
                f"The model of {name!r} is not unique: components {list(mixed[0])} have the same "
                f"column in mode{'s' * (len(alike) > 1)} {', '.join(map(repr, alike))}, so its "
                "Kruskal rank is 1, and other mixtures of them fit as well."
                + f" So do those of {len(mixed) - 1} more pairs." * (len(mixed) > 1)
                + " Lower the rank, or add a constraint or data that tells them apart."
            )
        elif not own.collinear and (ranks := own.too_low(objective)):
            notes.append(
                f"The model of {name!r} may not be unique: the Kruskal ranks of its factors are "
                f"only {ranks}. Lower the rank, or add a constraint or data that tells its "
                "components apart."
            )
    return list(map(Mixed, notes))


class _Factors:
    """A model's unit-norm factors, in which columns are dependent if they are so but for noise.

    Attributes:
        collinear: For each such pair of components, the axes in which it is.
    """

    def __init__(self, term: Term, model: CP, noise: float) -> None:
        self.weights, self.factors = normalise(CP(model[0], list(map(np.nan_to_num, model[1]))))
        self.term, self.noise, self.sizes = term, noise, squared(self.weights)
        self.alive = np.flatnonzero(self.sizes > noise**2)
        self.axes = [axis for axis, factor in enumerate(self.factors) if len(factor) > 1]
        self.collinear: dict[Pair, list[int]] = {}
        self.doubtful: dict[int, np.ndarray] = {}
        for axis in self.axes if len(self.alive) > 1 else ():
            cosines = gram([self.factors[axis][:, self.alive]])
            if np.linalg.eigvalsh(cosines)[0] < defaults.DEPENDENT[1]:
                own = self.doubtful[axis] = self._whitened(axis, cosines)
                left = diagonal(own)[:, None] - 1
                for pair in np.argwhere(np.triu(left * left.T < squared(own), 1)):
                    first, second = self.alive[pair].tolist()
                    self.collinear.setdefault((first, second), []).append(axis)

    def distinct(self, pair: Pair) -> list[int]:
        return [axis for axis in self.axes if axis not in self.collinear.get(pair, ())]

    def energies(self, axis: int) -> tuple[np.ndarray, np.ndarray]:
        """The Gram matrix of an axis's factor, over what a component can take from noise.

        First for a component whose column there is given, and then for one that is free.
        """
        lengths = list(map(len, self.factors))
        own = gram(self.factors, axis) * np.outer(self.weights, self.weights.conj())
        own = own / (defaults.SEEN * self.noise**2)
        return own / noise_edge(lengths[:axis] + lengths[axis + 1 :]), own / noise_edge(lengths)

    def too_low(self, objective: Objective) -> list[int] | None:
        """The Kruskal ranks, if they are to blame for a failed condition and all modes are free."""
        rank, modes = len(self.alive), map(objective.mode, self.term.modes)
        ranks = {axis: min(len(self.factors[axis]), rank) for axis in self.axes}
        least = 2 * rank + len(ranks) - 1
        if not self.doubtful or sum(ranks.values()) < least or objective.penalties:
            return None
        if any(mode.shared or mode.constraints or _is_ruled(mode) for mode in modes):
            return None
        ranks |= {axis: _kruskal_rank(own, ranks[axis]) for axis, own in self.doubtful.items()}
        return list(ranks.values()) if sum(ranks.values()) < least else None

    def _whitened(self, axis: int, cosines: np.ndarray) -> np.ndarray:
        """Over each column's squared error, so that an eigenvalue below 1 is a dependence."""
        others = gram([factor[:, self.alive] for factor in self.factors], axis)
        variances = diagonal(invert(others)) * self.noise**2 / self.sizes[self.alive]
        errors = defaults.DEPENDENT_MARGIN * len(self.factors[axis]) * variances
        errors = np.clip(errors, *defaults.DEPENDENT) ** 0.5
        return cosines / np.outer(errors, errors)


def _kruskal_rank(whitened: np.ndarray, most: int) -> int:
    """The most columns that are independent whichever they are; of very many, an upper bound."""
    most = min(most, int((np.linalg.eigvalsh(whitened) >= 1).sum()))
    for size in range(3, most + 1):
        if math.comb(len(whitened), size) > defaults.MOST_SUBSETS:
            break
        subsets = np.array(list(itertools.combinations(range(len(whitened)), size)))
        if np.linalg.eigvalsh(whitened[subsets[:, :, None], subsets[:, None]]).min() < 1:
            return size - 1
    return most


def _on_spares(objective: Objective, mode: Mode, found: Mapping[str, _Factors]) -> str | None:
    """Two shared columns mix freely if each data set sees one mixture, and so has one to spare."""
    columns, (first, *_) = mode.columns(), mode.layout.names
    alike = len(set(columns.values())) == 1 and columns.keys() <= found.keys()
    if not (mode.shared and alike) or mode.constraints or _is_ruled(mode) or objective.penalties:
        return None
    members = [found[name] for name in columns]
    if any(sum(objective.mode(m).shared for m in own.term.modes) > 1 for own in members):
        return None
    cosines = gram([found[first].factors[found[first].term.modes.index(mode.name)]])
    mixed, joint = ~np.tri(len(cosines), dtype=bool), list[np.ndarray]()
    for own in members:
        given, free = own.energies(own.term.modes.index(mode.name))
        mixed &= ~_are_two(cosines, given)
        joint.append(free)
        if not mixed.any():
            return None
    pairs = np.argwhere(mixed & _are_two(cosines, add_up(joint)))
    if not len(pairs):
        return None
    return (
        f"The model is not unique: no data set tells components {pairs[0].tolist()} of {first!r} "
        "apart, as each sees only one mixture of them. Give rank the lists from find_shared."
    )


def _are_two(cosines: np.ndarray, energies: np.ndarray) -> np.ndarray:
    """Whether each pair of components has an unfolding with two squared singular values above 1."""
    sizes = diagonal(energies)
    trace = sizes[:, None] + sizes + 2 * (cosines * energies).real
    determinant = (1 - squared(cosines)) * (np.outer(sizes, sizes) - squared(energies))
    return (trace > 2) & (determinant > trace - 1)


def _is_held(objective: Objective, found: Mapping[str, _Factors], name: str, pair: Pair) -> bool:
    """By its own data set, by another that has both columns, or by two shared modes."""
    own, shared = found[name], set()
    if _is_held_alone(objective, own, pair):
        return True
    for mode in (objective.mode(own.term.modes[axis]) for axis in own.distinct(pair)):
        numbers = [mode.columns()[name][k] for k in pair]
        for other, columns in mode.columns().items():
            if mode.shared and other != name and set(numbers) <= set(columns):
                first, second = sorted(map(columns.index, numbers))
                if other not in found or _is_held_alone(objective, found[other], (first, second)):
                    return True
                shared.add(mode.name)
    return len(shared) > 1


def _is_held_alone(objective: Objective, own: _Factors, pair: Pair) -> bool:
    """Signs settle a mixture only where each column is zero somewhere that the other is not."""
    axes = own.distinct(pair)
    modes = [objective.mode(own.term.modes[axis]) for axis in axes]
    if len(axes) > 2 or (axes and objective.penalties) or any(map(_is_ruled, modes)):
        return True
    zeros = [own.factors[axis][:, pair] == 0 for axis in axes]
    apart = all((each & ~each[:, ::-1]).any(axis=0).all() for each in zeros)
    return len(axes) == 2 and apart and all(mode.constraints for mode in modes)


def _is_ruled(mode: Mode) -> bool:
    """Whether a constraint or penalty might choose among mixtures of columns."""
    ruling = (not isinstance(p.constraint, NonNegative) for p in mode.constraints.placed)
    return any(ruling) or mode.coupling.overrides("penalty")
