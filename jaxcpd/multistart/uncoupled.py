"""Fits of one data set by itself, on NumPy, for starting points and noise levels."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import ClassVar, Literal

import numpy as np

from jaxcpd import defaults
from jaxcpd.constraints.base import Constraint
from jaxcpd.constraints.nonnegative import NonNegative
from jaxcpd.constraints.placed import Constraints, Placed
from jaxcpd.couplings.cross_product import CrossProduct
from jaxcpd.couplings.exact import Exact
from jaxcpd.couplings.layout import Layout, Member
from jaxcpd.forms.base import Form
from jaxcpd.forms.slice_model import SliceModel
from jaxcpd.linalg.arrays import Array, Tree, unit
from jaxcpd.linalg.cp import CP
from jaxcpd.linalg.gevd import Gevd
from jaxcpd.linalg.node import changed
from jaxcpd.linalg.products import gram
from jaxcpd.linalg.solves import diagonal
from jaxcpd.linalg.subspaces import lift
from jaxcpd.linalg.trees import each_row, stacked
from jaxcpd.objective.mode import Mode
from jaxcpd.objective.objective import Objective
from jaxcpd.objective.term import Term
from jaxcpd.solvers.als import ALS
from jaxcpd.solvers.driver import advance, begin
from jaxcpd.solvers.sweep import sweep


def fit_alone(
    form: Form,
    rank: int,
    *,
    careful: bool = False,
    start: Sequence[Array] | None = None,
    sweeps: int = defaults.ROUGH_SWEEPS,
) -> list[np.ndarray]:
    """A `Fit`. With gaps, a careful one is the best of several, run on until it settles."""
    if start is not None:
        return als(form, start, sweeps).factors
    rng, (tensor, _, bases) = np.random.default_rng(0), form.approximation(rank)
    gevd = Gevd(tensor, rank)
    if not careful or form.observed(0) is None:
        return als(form, rough_fit(form, gevd, rng, bases=bases), defaults.POLISHING_SWEEPS).factors
    small = form.work(1) * rank <= defaults.SMALL_FIT
    attempts, sweeps, tol = defaults.CAREFUL_SMALL if small else defaults.CAREFUL_LARGE
    starts = stacked([_start(form, gevd, rng, not k, bases)[0] for k in range(attempts)])
    fits = each_row(rough_als(form, starts).factors)
    # Fitting spare components and dropping them escapes many local optima.
    spare = rough_fit(form, Gevd(tensor, rank + 2), rng, bases=bases)
    strongest = np.argsort(-diagonal(gram(spare)))[:rank]
    fits.append(rough_als(form, [factor[:, strongest] for factor in spare]).factors)
    return als(form, min(fits, key=form.error), sweeps, tol=tol).factors


def rough_fit(
    form: Form,
    gevd: Gevd,
    rng: np.random.Generator,
    first: bool = True,
    bases: Sequence[Array | None] = (),
    polished: bool = True,
) -> list[np.ndarray]:
    """Factors from a GEVD where the shape allows one, else from a random start."""
    start, algebraic = _start(form, gevd, rng, first, bases)
    if not algebraic or form.observed(0) is not None:
        return rough_als(form, start).factors
    return als(form, start, defaults.GEVD_SWEEPS).factors if polished else start


def _start(
    form: Form, gevd: Gevd, rng: np.random.Generator, first: bool, bases: Sequence[Array | None]
) -> tuple[list[np.ndarray], bool]:
    """Some factors, and whether they are a GEVD's. `bases` lift them to the form's.

    The `first` attempt also tries the two dominant slices, which resist noise best but can miss
    components altogether.
    """
    found = [gevd.factors(rng), gevd.factors() if first else None]
    starts = [own for own in found if own is not None] or [
        random_factors(gevd.tensor, gevd.rank, rng)
    ]
    starts = [list(map(lift, bases, own)) if bases else own for own in starts]
    return min(starts, key=form.error) if len(starts) > 1 else starts[0], found[0] is not None


def rough_als(
    form: Form, factors: Sequence[Array], held: Mapping[int, np.ndarray] | None = None
) -> CP:
    return als(form, _ridged(form, factors, held), defaults.ROUGH_SWEEPS, held)


def als(
    form: Form,
    factors: Sequence[Array],
    sweeps: int,
    held: Mapping[int, np.ndarray] | None = None,
    tol: float = defaults.ROUGH_TOL,
) -> CP:
    """Sweep until the error stalls. By axis, `held` marks columns that must not change.

    The weights are all 1 unless every axis has such columns.
    """
    objective, params = _alone(form, factors, held or {})
    if sweeps <= defaults.GEVD_SWEEPS:  # Too few to gain from acceleration or a test.
        for _ in range(sweeps):
            params = sweep(objective, params, "exact")
    else:
        solver = ALS(tol=tol, max_steps=sweeps)
        params = advance(objective, solver, begin(objective, solver, params), sweeps).iterate.params
    return objective.local(params)[""]


def random_factors(tensor: np.ndarray, rank: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Unit-norm columns: positive for a non-negative tensor, else Gaussian."""
    if np.iscomplexobj(tensor):
        return [unit(rng.standard_normal((n, 2 * rank)).view(complex)) for n in tensor.shape]
    draw = rng.random if tensor.min() >= 0 else rng.standard_normal
    return [unit(draw((length, rank))) for length in tensor.shape]


def _ridged(
    form: Form, factors: Sequence[Array], held: Mapping[int, np.ndarray] | None = None
) -> list[Array]:
    """With gaps, first sweeps under a fading ridge keep rows with few entries from running away."""
    if form.observed(0) is None:
        return list(factors)
    objective, params = _alone(form, factors, held or {})
    share, (first, last, most) = form.entries / math.prod(form.shape), defaults.FADING_RIDGE
    counts = [own[own > 0] for k in range(len(factors)) if (own := form.observed(k)) is not None]
    thin = (own for own in counts if own.min() < defaults.FEW_ENTRIES * factors[0].shape[-1])
    lacking = max([1 - share, *(1 - own.min() / own.max() for own in thin)])
    sweeps = math.ceil(most * min(lacking / defaults.MANY_GAPS, 1) ** 2)
    for ridge in np.geomspace(first, last, max(sweeps, 3)) * share:
        ridged = changed(objective.terms[0], ridge=ridge)
        params = sweep(changed(objective, terms=(ridged,)), params, "exact")
    return objective.local(params)[""].factors


class _Held(Constraint):
    """Columns stay as they are."""

    clips: ClassVar[bool] = True
    closed_form: ClassVar[bool] = True

    @property
    def scale(self) -> Literal["free", "unit", "own"]:
        return "own"

    def known(self) -> Array:
        return np.empty(0)


def _alone(
    form: Form, factors: Sequence[Array], held: Mapping[int, np.ndarray]
) -> tuple[Objective, Tree]:
    """One form's objective, and the parameters of some factors. Free axes are updated first."""
    (*batch, _, rank), dtype = factors[0].shape, np.result_type(*factors)
    modes = tuple(
        _mode(
            axis,
            factors[axis].shape[-2],
            rank,
            tuple(np.flatnonzero(held.get(axis, ())).tolist()),
            form.nonnegative,
        )
        for axis in sorted(range(len(factors)), key=lambda axis: axis in held)
    )
    own = {str(k): {"latent": np.asarray(f, dtype)} for k, f in enumerate(factors)}
    if isinstance(form, SliceModel):
        key, coupling = str(form.axes[1]), CrossProduct(form.present, form.count)
        first = next(
            changed(mode, coupling=coupling, constraints=Constraints())
            for mode in modes
            if mode.name == key
        )
        modes = first, *(mode for mode in modes if mode.name != key)
        own[key] = coupling.params(first.layout, {"": own[key]["latent"]})
    term = Term("", tuple(map(str, range(len(factors)))), form, form.noise_level, 1.0)
    params = {"weights": {"": np.ones((*batch, rank), dtype)}, "modes": own, "learned": {}}
    return Objective((term,), modes, {}, False), params


@functools.lru_cache(maxsize=256)
def _mode(axis: int, length: int, rank: int, held: tuple[int, ...], nonnegative: bool) -> Mode:
    layout = Layout(str(axis), (Member("", length, tuple(range(rank))),))
    placed: tuple[Placed, ...] = (Placed(_Held(), "latent", held, ("",)),) if held else ()
    placed += (Placed(NonNegative(), "latent", None, ("",)),) * nonnegative
    return Mode(layout, Exact(), False, {}, Constraints(placed))
