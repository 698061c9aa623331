"""Each data set's sigma: as given, or from what a fit of it alone leaves."""

from collections.abc import Mapping

import numpy as np

from jaxcpd import defaults
from jaxcpd.data.dataset import Data
from jaxcpd.forms.base import Form, noise_share
from jaxcpd.forms.faults import is_ordinary
from jaxcpd.linalg.cp import parameters
from jaxcpd.multistart.executor import Executor
from jaxcpd.multistart.uncoupled import fit_alone
from jaxcpd.objective.term import Term


def sigmas(
    sets: Mapping[str, Data],
    forms: Mapping[str, Form],
    ranks: Mapping[str, int],
    executor: Executor,
) -> tuple[dict[str, float], list[str]]:
    """The sigmas, and the data sets whose estimate rests on a rough fit and so may be revised.

    A data set that cannot tell its own noise, such as a matrix with no more columns than the rank,
    is fitted exactly. It looks noiseless, and trusting that would let it overrule all the rest. It
    gets the lowest signal-to-noise ratio of the others.
    """
    sizes = {name: _typical_size(form) for name, form in forms.items()}
    stated = {n: d.loss.sigma if d.sigma is None and d.loss else d.sigma for n, d in sets.items()}
    given = {name: float(sigma) for name, sigma in stated.items() if sigma is not None}
    estimates = {}
    for name in (name for name in sets if name not in given):
        share = forms[name].noise(ranks[name], fit_alone) if executor.holds(name) else 0.0
        estimates[name] = np.nan if share is None else share
    shares = {name: given[name] / sizes[name] for name in given} | executor.total(estimates)
    told = {name: float(share) for name, share in shares.items() if not np.isnan(share)}
    shares = dict.fromkeys(sets, max(told.values(), default=defaults.UNKNOWN_NOISE)) | told
    for name, share in shares.items():
        if not is_ordinary(share * sets[name].weight ** -0.5):
            raise ValueError(
                f"The sigma or weight of data set {name!r} is out of all proportion to its "
                f"entries, whose typical size is {sizes[name]:.3g}."
            )
    rough = [
        n for n in estimates if n in told and forms[n].is_quadratic and not forms[n].compressible
    ]
    return {name: given.get(name, shares[name] * sizes[name]) for name in sets}, rough


def revised_sigma(term: Term, rank: int, error: float) -> float | None:
    """A better sigma, if a fit's squared error shows that the rough fit failed."""
    entries = term.form.entries
    share = noise_share(error, entries, entries - parameters(term.form.shape, rank))
    sigma = np.inf if share is None else share * _typical_size(term.form)
    return sigma if sigma < defaults.FAILED_ESTIMATE * term.sigma else None


def _typical_size(form: Form) -> float:
    """The root mean square of the observed entries."""
    return float(form.scale) / form.entries**0.5
