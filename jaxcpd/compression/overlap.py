"""How many directions the subspaces of several data sets have in common."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxcpd import defaults
from jaxcpd.forms.base import Form, noise_edge
from jaxcpd.linalg.arrays import squared, unit
from jaxcpd.linalg.subspaces import leading, lower
from jaxcpd.multistart.uncoupled import fit_alone
from jaxcpd.objective.term import Term


class Span(NamedTuple):
    """A data set's own subspace in one mode, and its singular values over the noise level."""

    basis: np.ndarray
    strengths: np.ndarray


def span_of(term: Term, form: Form, axis: int, rank: int, rows: np.ndarray | None = None) -> Span:
    """Each row is multiplied by any entry in `rows`, and left out if that is zero."""
    form = form.at_noise(term.sigma)
    matrix = form.unfolding(axis, rank, fit_alone)
    basis, values = leading([matrix if rows is None else (rows[:, None] * matrix)[rows > 0]], rank)
    real = values > 1e-10 * values[0]
    return Span(
        basis[:, real], values[real] * float(form.scale * form.typical_weight() ** 0.5) / term.sigma
    )


def rival_of(term: Term, form: Form, axis: int, rank: int, rows: np.ndarray) -> float:
    """How far the next squared singular value exceeds what white noise would give it."""
    basis, strengths = span_of(term, form, axis, rank + 1, rows)
    edge = noise_edge([len(basis), math.prod(form.extent) // len(rows)])
    return max(squared(strengths[rank:]).sum() - edge, 0)


class Overlap(NamedTuple):
    """For each direction, the cosine between data sets, and the least at which it is shared."""

    cosines: np.ndarray
    needed: np.ndarray

    @property
    def shared(self) -> np.ndarray:
        return self.cosines >= self.needed


def common_rows(terms: Sequence[Term], forms: Sequence[Form], mode: str) -> np.ndarray:
    """The root of each index's least observed share, so that none counts for more than is known."""
    counts = (form.observed(term.axes(mode)[0]) for term, form in zip(terms, forms))
    whole = np.ones(forms[0].shape[terms[0].axes(mode)[0]])
    return np.min([whole, *(own / own.max() for own in counts if own is not None)], axis=0) ** 0.5


def overlap(spans: Sequence[Span], rivals: Sequence[float], rows: np.ndarray) -> Overlap:
    """Each direction is judged by the pair of data sets that agrees least on it.

    For two, the cosines are those of the principal angles. White noise turns a singular vector of
    strength s through a squared sine of (length - rank) / s^2, and a rival by its own over s^2.
    Where those explain a wide angle, the cosine must also beat that of rows in random order.
    """
    most, length = min(span.basis.shape[1] for span in spans), len(spans[0].basis)
    directions = leading([span.basis for span in spans], sum(s.basis.shape[1] for s in spans))[0]
    own = [unit(lower(span.basis, directions[:, :most])) for span in spans]
    nearest = [span.basis @ coordinates for span, coordinates in zip(spans, own)]
    give = [span.strengths**-2.0 @ squared(coordinates) for span, coordinates in zip(spans, own)]
    means = [abs(rows[rows > 0] @ vectors) / np.linalg.norm(rows) for vectors in nearest]
    pairs = []
    for pair in itertools.combinations(range(len(spans)), 2):
        (a, b), ranks = pair, [len(spans[k].strengths) for k in pair]
        white = 4 * sum((length - rank) * give[k] for k, rank in zip(pair, ranks))
        unmodelled = sum(rivals[k] * give[k] for k in pair)
        angles = [math.asin(math.sqrt(rank / length)) for rank in ranks]
        luck = math.sin(min(sum(angles) + defaults.CHANCE_COSINE / length**0.5, math.pi / 2))
        apart = np.sqrt(abs((1 - means[a] ** 2) * (1 - means[b] ** 2)))
        chance = means[a] * means[b] + apart * max(luck, defaults.LEAST_COSINE)
        close = 1 - np.clip(white, *defaults.COMMON_DIRECTION) / 2
        needed = np.minimum(close, np.maximum(1 - (white + unmodelled) / 2, chance))
        pairs.append([abs((nearest[a].conj() * nearest[b]).sum(axis=0)), needed])
    cosines, needed = np.array(pairs).transpose(1, 0, 2)
    worst = (cosines - needed).argmin(axis=0), np.arange(most)
    return Overlap(np.minimum(cosines[worst], 1), needed[worst])
