"""How many directions the subspaces of several data sets have in common."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxcpd import defaults
from jaxcpd.forms.base import Form
from jaxcpd.linalg.arrays import squared
from jaxcpd.linalg.subspaces import leading, lower, outside
from jaxcpd.multistart.uncoupled import fit_alone
from jaxcpd.objective.term import Term


class Span(NamedTuple):
    """A data set's own subspace in one mode, and its singular values over the noise level."""

    basis: np.ndarray
    strengths: np.ndarray


def span_of(term: Term, form: Form, axis: int, rank: int) -> Span:
    form = form.at_noise(term.sigma)
    basis, values = leading([form.unfolding(axis, rank, fit_alone)], rank)
    real = values > 1e-10 * values[0]
    return Span(
        basis[:, real], values[real] * float(form.scale * form.typical_weight() ** 0.5) / term.sigma
    )


def count_common(spans: Sequence[Span]) -> int:
    """The number of directions that lie in every subspace, to within what the noise explains.

    For two subspaces, the misfit of a direction is about the squared sine of a principal angle.
    Noise turns a singular vector of strength s through a squared sine of (length - rank) / s^2; a
    direction counts if its misfit is under four times what those add up to.
    """
    most = min(span.basis.shape[1] for span in spans)
    directions = leading([span.basis for span in spans], sum(s.basis.shape[1] for s in spans))[0]
    directions = directions[:, :most]
    misfit = sum(squared(outside(span.basis, directions)).sum(axis=0) for span in spans)
    misfit = misfit * len(spans) / (len(spans) - 1)
    expected = sum(
        (len(basis) - len(strengths)) * strengths**-2.0 @ squared(lower(basis, directions))
        for basis, strengths in spans
    )
    pairs = len(spans) / 2
    return int(
        np.sum(misfit <= np.clip(4 * expected, *(pairs * np.array(defaults.COMMON_DIRECTION))))
    )
