"""Each data set's sigma: as given, or from what a fit of it alone leaves."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jaxcpd import defaults
from jaxcpd.data.dataset import Data
from jaxcpd.forms.base import Form
from jaxcpd.forms.faults import is_ordinary
from jaxcpd.linalg.cp import CP, absorb
from jaxcpd.multistart.executor import Executor
from jaxcpd.multistart.uncoupled import fit_alone
from jaxcpd.objective.term import Term


class Sigmas(NamedTuple):
    """By data set.

    Attributes:
        rough: Those whose estimate rests on a rough fit, and so may be revised.
        untold: Those that leave no residual to estimate it from.
    """

    values: dict[str, float]
    rough: list[str]
    untold: list[str]


def sigmas(
    sets: Mapping[str, Data],
    forms: Mapping[str, Form],
    ranks: Mapping[str, int],
    executor: Executor,
) -> Sigmas:
    """Each from its own data set.

    One that cannot tell its noise, such as a matrix with no more columns than the rank, is fitted
    exactly. It looks noiseless, and trusting that would let it overrule all the rest. Until it is
    compared with them, it gets the lowest signal-to-noise ratio of the others; counts get 1.
    """
    sizes = {name: _typical_size(form) for name, form in forms.items()}
    stated = {n: d.loss.sigma if d.sigma is None and d.loss else d.sigma for n, d in sets.items()}
    given = {name: float(sigma) for name, sigma in stated.items() if sigma is not None}
    links = {name for name, own in sets.items() if own.loss and own.loss.has_link}
    estimates = {}
    for name in (name for name in sets if name not in given):
        share = forms[name].noise(ranks[name], fit_alone) if executor.holds(name) else 0.0
        estimates[name] = np.nan if share is None else share
    shares = {name: given[name] / sizes[name] for name in given} | executor.total(estimates)
    told = {name: float(share) for name, share in shares.items() if not np.isnan(share)}
    usual = max((told[n] for n in told.keys() - links), default=defaults.UNKNOWN_NOISE)
    shares = {name: 1 / sizes[name] if name in links else usual for name in sets} | told
    for name, share in shares.items():
        if not is_ordinary(share * sets[name].weight ** -0.5):
            raise ValueError(
                f"The sigma or weight of data set {name!r} is out of all proportion to its "
                f"entries, whose typical size is {sizes[name]:.3g}."
            )
    estimated = (name for name in estimates if name in told and not forms[name].compressible)
    return Sigmas(
        {name: given.get(name, shares[name] * sizes[name]) for name in sets},
        [name for name in estimated if forms[name].is_quadratic or name in links],
        [name for name in sets if name not in told and name not in links],
    )


def revised_sigma(term: Term, model: CP, error: float) -> float | None:
    """A better sigma, if a fit's model and squared error show that the rough fit failed."""
    share = term.form.at_noise(term.sigma).noise_at(absorb(model), error)
    sigma = np.inf if share is None else share * _typical_size(term.form)
    return sigma if sigma < defaults.FAILED_ESTIMATE * term.sigma else None


def _typical_size(form: Form) -> float:
    """The root mean square of the observed entries."""
    return float(form.scale) / form.entries**0.5
