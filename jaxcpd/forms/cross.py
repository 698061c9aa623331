"""A first model of a large data set from a cross of its entries, with no gap filled in.

A small sub-tensor is fitted. Each factor is then extended to all its rows, by regression on the
fibres that run through the sub-tensor.
"""

import math
import operator
from typing import NamedTuple

import numpy as np

from jaxcpd import defaults
from jaxcpd.data.blocks import reduce_blocks
from jaxcpd.data.levels import Levels
from jaxcpd.data.stored import Index, Values, part_of
from jaxcpd.forms.base import Factors, Fit, Source, clear_rank, noise_edge
from jaxcpd.forms.entrywise import Entrywise
from jaxcpd.forms.margins import Margins
from jaxcpd.forms.masked import Masked, as_form
from jaxcpd.forms.outliers import median_deviation
from jaxcpd.forms.robust import Robust
from jaxcpd.linalg.arrays import Array, Scalar, add_up, double, namespace, pad
from jaxcpd.linalg.cp import expand, parameters
from jaxcpd.linalg.node import changed
from jaxcpd.linalg.products import Memo, gram, unfold
from jaxcpd.linalg.programs import compiled
from jaxcpd.linalg.solves import Quadratic, invert
from jaxcpd.linalg.subspaces import leading


class Cross(NamedTuple):
    """A model of the data over its norm.

    Attributes:
        spare: For each axis, the leading directions of what the model leaves.
        deviation: That of what it leaves; from the median error if the loss resists outliers.
        has_spare: Whether some component was no clearer than noise in the sub-tensor.
    """

    factors: list[np.ndarray]
    spare: list[np.ndarray]
    deviation: float
    has_spare: bool


def cross_fit(source: Source, sums: Margins, rank: int) -> Cross:
    """It takes one pass. A loss counts as squared error here, unless it resists outliers.

    A component of noise may mean that the sub-tensor has missed a narrow peak. A second pass then
    looks for indices with far more error than the others, and a third for a cross through those.
    """
    cross = _through(source, sums, rank, [sums.counts, sums.squares])
    if not cross.has_spare:
        return cross
    most = defaults.CLEAR_PEAK * cross.deviation * sums.norm if _resists(source) else np.inf
    errors = Entrywise(sums.norm, None, source.levels, 1.0, sums.mean).margins(
        source.values, cross.factors, most
    )
    peaks = list(map(_outstanding, errors, sums.counts))
    if not any(own.any() for own in peaks):
        return cross
    return _through(source, sums, rank, [sums.counts, sums.squares, peaks])


class Sample(NamedTuple):
    """A sub-tensor under its loss, in which all indices have had a like chance."""

    form: Robust
    rows: tuple[np.ndarray, ...]

    @classmethod
    def of(cls, source: Source, sums: Margins, rank: int) -> "Sample":
        """It takes one pass."""
        assert source.loss is not None
        rows = tuple(own for own, _ in _chosen(sums, rank, [sums.counts]))
        masked = _masked(source, _fibres(source.values, rows)[0][rows[0]], rows)
        masked = masked if masked.scale else changed(masked, scale=sums.norm)
        return cls(Robust.over(masked, source.loss.part(rows), sums.mean), rows)

    def lowered(self, factors: Factors, scale: Scalar) -> Factors:
        """From those of the whole, whose norm is `scale`."""
        first, *others = (factor[rows] for factor, rows in zip(factors, self.rows))
        return [first * (scale / self.form.scale), *others]


def _outstanding(errors: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """By how much each index's summed squared error is beyond what chance would give it."""
    seen = counts > 0
    excess = (errors - np.median(errors[seen] / counts[seen]) * counts) / np.maximum(
        counts, 1
    ) ** 0.5
    return np.maximum(excess - defaults.OUTSTANDING_ROW * np.median(abs(excess[seen])), 0)


def _resists(source: Source) -> bool:
    return source.loss is not None and source.loss.resistant


def _through(source: Source, sums: Margins, rank: int, guides: list[list[np.ndarray]]) -> Cross:
    rows, counts = zip(*_chosen(sums, rank, guides))
    fibres = _fibres(source.values, rows)
    small, deviation = _fitted(_form(source, sums, fibres[0][rows[0]], rows), rank, source.fit)
    factors, spare, samples = [], [], []
    for axis, values in enumerate(fibres):
        index = *rows[:axis], slice(None), *rows[axis + 1 :]
        arm = _form(source, sums, values, index).at_noise(deviation * sums.norm)
        own = _extended(arm, small, axis, deviation)
        residual = arm.mask * (arm.values / arm.scale - expand(own))
        if arm.resistant:
            errors = np.abs(residual) * np.sqrt(arm.weighted(np.ones(1)))
            residual /= np.maximum(errors / (defaults.OUTLIER * deviation), 1)
            each = *counts[:axis], np.ones(values.shape[axis]), *counts[axis + 1 :]
            shares = expand([own[:, None] for own in each])
            samples.append(median_deviation(arm.values, errors, shares))
        factors.append(own[axis])
        spare.append(leading([unfold(residual, axis)], defaults.SPARE)[0])
    noise = defaults.CLEAR_OF_NOISE * noise_edge(list(map(len, rows))) * deviation**2
    has_spare = clear_rank(small, noise / sums.density) < rank
    return Cross(factors, spare, float(np.median(samples or [deviation])), has_spare)


def _chosen(
    sums: Margins, rank: int, guides: list[list[np.ndarray]]
) -> list[tuple[np.ndarray, np.ndarray]]:
    """The sub-tensor's indices on each axis, and how many of all indices each stands for.

    Each of the `guides` has a number for every index, and an equal say in its chance.
    """
    lengths = [int(np.count_nonzero(counts)) for counts in sums.counts]
    size = defaults.CROSS_LENGTH * rank
    while size < max(lengths):
        own = [min(size, length) for length in lengths]
        wanted = max(defaults.CROSS_ENTRIES, defaults.CROSS_SURPLUS * parameters(own, rank))
        if math.prod(own) * sums.density >= wanted:
            break
        size += 1 + size // 16
    chosen = []
    for length, *own_guides in zip(lengths, *guides):
        chances = add_up(guide / guide.sum() for guide in own_guides if guide.any())
        count, sure = min(size, length), np.zeros(len(chances), bool)
        while (over := ~sure & (chances * (count - sure.sum()) >= chances[~sure].sum())).any():
            sure |= over & (chances > 0)
            if sure.sum() >= count:
                break
        rest = np.where(sure, 0, chances)
        chances = sure + rest * (count - sure.sum()) / max(rest.sum(), 1e-300)
        # Systematic sampling spreads them along the axis; its random order defeats any period.
        order = np.random.default_rng(0).permutation(len(chances))
        hits = np.searchsorted(np.cumsum(chances[order]), np.arange(count) + 0.5)
        rows = np.unique(order[hits])
        chosen.append((rows, 1 / chances[rows]))
    return chosen


def _fibres(values: Values, rows: tuple[np.ndarray, ...]) -> list[np.ndarray]:
    """For each axis, all its indices at the chosen ones of the others."""
    places = [np.full(length, -1) for length in values.shape]
    for place, own in zip(places, rows):
        place[own] = np.arange(len(own))

    def kernel(block: Array, index: Index) -> list[Array]:
        here, parts = [place[own] for place, own in zip(places, index)], []
        for axis, length in enumerate(block.shape):
            taken = [np.flatnonzero((own >= 0) | (k == axis)) for k, own in enumerate(here)]
            goals = [own if k == axis else here[k][own] for k, own in enumerate(taken)]
            shape = [length if k == axis else len(own) for k, own in enumerate(rows)]
            parts.append(np.zeros(shape, double(block.dtype)))
            parts[-1][np.ix_(*goals)] = _sub_tensor(block, taken, shape)
        return parts

    return reduce_blocks(values, kernel, [(axis,) for axis in range(len(rows))])


def _sub_tensor(block: Array, rows: list[np.ndarray], most: list[int]) -> np.ndarray:
    """On a device the `most` rows are taken, so that one program serves every block."""
    if namespace(block) is np:
        return block[np.ix_(*rows)]
    padded = np.ix_(*(pad(own, [length]) for own, length in zip(rows, most)))
    found = np.asarray(compiled(operator.getitem, block, padded))
    return found[tuple(slice(len(own)) for own in rows)]


def _masked(source: Source, values: np.ndarray, index: Index) -> Masked:
    levels = source.levels
    levels = levels and Levels(np.asarray(part_of(levels.sigmas, index)), levels.typical)
    return Masked.holding(values, levels)


def _form(source: Source, sums: Margins, values: np.ndarray, index: Index) -> Masked:
    form, loss = changed(_masked(source, values, index), scale=sums.norm), source.loss
    return Robust.over(form, loss, sums.mean) if loss is not None and loss.resistant else form


def _fitted(form: Masked, rank: int, fit: Fit) -> tuple[list[np.ndarray], float]:
    """The sub-tensor's factors, and the deviation of what they leave."""
    size = np.linalg.norm(form.values)
    if not size:
        return [np.zeros((length, rank), form.values.dtype) for length in form.shape], 1.0
    form, gain = changed(form, scale=size), size / form.scale
    if isinstance(form, Robust):
        factors, deviation = form.resistant_fit(rank, fit)
    else:
        own = as_form(form.approximation(rank))
        factors = fit(own, rank, start=fit(own, rank, careful=True))
        deviation = math.sqrt(own.error(factors) / form.entries)
    return [factors[0] * gain, *factors[1:]], deviation * gain


def _extended(
    arm: Masked, small: list[np.ndarray], axis: int, deviation: float
) -> list[np.ndarray]:
    """The factors with all rows on one axis. One with few entries stays like the known ones."""
    known, factors = small[axis], list(small)
    prior = deviation**2 * invert(gram([known]).conj() / len(known)) if known.any() else 0
    factors[axis] = np.zeros((arm.shape[axis], known.shape[1]), known.dtype)
    if not arm.values.any():
        return factors
    for form in [as_form(arm.approximation(0))] + [arm] * defaults.EXTENSION_STEPS * arm.resistant:
        grams, target = form.quadratic(factors, axis, Memo())
        factors[axis] = Quadratic(grams + prior, target).minimiser(factors[axis])
    return factors
