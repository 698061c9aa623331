"""When a sketch determines sparse factors, after Sidiropoulos and Kyrillidis (2012)."""

import dataclasses
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxcpd.data.checks import whole

Sizes = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Identifiability:
    """What the theorems say of a sketch. They are sufficient, not necessary.

    Attributes:
        identifiable: Whether the sketch determines the factors, almost surely.
        theorem: The first of Theorems 1, 2 and 3 that says so, or `None`.
        smallest: The sizes with the fewest entries that a theorem allows, or `None`.
        practical: Sizes at which `recover` does find the factors. The theorems show that they are
            unique, not that an algorithm finds them.
    """

    identifiable: bool
    theorem: int | None
    smallest: Sizes | None
    practical: Sizes


def identifiability(
    shape: Sequence[int], size: Any, rank: int, sparsity: Any, kruskal_ranks: Any = None
) -> Identifiability:
    """Whether sparse factors are determined by a sketch, and the sizes to choose.

    Every theorem needs size >= 2 x sparsity in each projected mode. With k a factor's Kruskal rank,
    Theorems 1 (order 3) and 3 (any order) add sum(min(size, k)) >= 2 x rank + order - 1. Theorem 2
    (order 3) instead adds that every k is the rank, that one size is at least the rank, and that
    L(L - 1)M(M - 1) >= 2 x rank x (rank - 1) for the other two. A tensor of rank 1 needs no such
    addition.

    Args:
        size: The sketch's size: one number, or one for each mode. A mode whose size reaches its
            length is not projected.
        sparsity: The most non-zeros in a column: one number, or one for each mode.
        kruskal_ranks: Likewise, the most columns that are independent whichever they are. By
            default the highest that so many columns of that length and sparsity could have.
    """
    shape, rank = _per_mode(shape, len(shape), "A length"), whole(rank, "rank")
    if len(shape) < 2:
        raise ValueError(f"shape must have at least two modes, not {shape}.")
    sizes = tuple(map(min, _per_mode(size, len(shape), "size"), shape))
    counts = _per_mode(sparsity, len(shape), "sparsity")
    least = tuple(min(2 * count, length) for count, length in zip(counts, shape))
    enough = all(n >= floor for n, floor in zip(sizes, least))
    ranks = most = tuple(_highest(n, count, rank) for n, count in zip(shape, counts))
    if kruskal_ranks is not None:
        ranks = _per_mode(kruskal_ranks, len(shape), "kruskal_ranks")
        if any(map(operator.gt, ranks, most)):
            raise ValueError(
                f"{rank} columns of these lengths and sparsities have Kruskal ranks of at most "
                f"{most}, not {ranks}."
            )
    theorem = _theorem(ranks, sizes, rank) if enough else None
    candidates = _candidates(shape, ranks, least, rank)
    allowed = [own for own in candidates if rank == 1 or _theorem(ranks, own, rank)]
    return Identifiability(
        identifiable=theorem is not None or (enough and rank == 1),
        theorem=theorem,
        smallest=min(allowed, key=math.prod, default=None),
        practical=tuple(practical_size(n, rank, count) for n, count in zip(shape, counts)),
    )


def practical_size(length: int, rank: int, sparsity: int) -> int:
    """Enough for pursuit to succeed, and for the core to have an algebraic start."""
    pursuit = sparsity * max(1.7 * math.log(length / sparsity), 3) + 8
    return min(length, max(math.ceil(pursuit), rank + 4))


def _per_mode(value: Any, order: int, what: str) -> Sizes:
    values = list(value) if np.ndim(value) else [value] * order
    if len(values) != order:
        raise ValueError(f"{what} must be one number, or one for each of the {order} modes.")
    return tuple(whole(each, what) for each in values)


def _highest(length: int, sparsity: int, rank: int) -> int:
    """A bound on the Kruskal rank: if m rows hold more than m columns, those are dependent.

    Some m rows hold at least the mean number over all choices of rows.
    """
    sparsity = min(sparsity, length)
    for rows in range(sparsity, min(length, rank)):
        if rank * math.comb(rows, sparsity) > rows * math.comb(length, sparsity):
            return rows
    return min(length, rank)


def _theorem(ranks: Sizes, sizes: Sizes, rank: int) -> int | None:
    if sum(map(min, sizes, ranks)) >= 2 * rank + len(sizes) - 1:
        return 1 if len(sizes) == 3 else 3
    if len(sizes) == 3 and min(ranks) >= rank > 1:
        low, middle, high = sorted(sizes)
        if high >= rank and low * (low - 1) * middle * (middle - 1) >= 2 * rank * (rank - 1):
            return 2
    return None


def _candidates(shape: Sizes, ranks: Sizes, least: Sizes, rank: int) -> Iterator[Sizes]:
    """Sizes that just meet a theorem. A product is least when its sum is spread unevenly."""
    yield least
    for order in itertools.islice(itertools.permutations(range(len(shape))), 720):
        sizes, short = list(least), 2 * rank + len(shape) - 1 - sum(map(min, least, ranks))
        for axis in order:
            more = max(0, min(short, ranks[axis] - sizes[axis]))
            sizes[axis], short = sizes[axis] + more, short - more
        yield tuple(sizes)
        if len(shape) != 3:
            continue
        a, b, c = order
        for low in range(max(least[a], 2), max(least[a], math.isqrt(2 * rank) + 2) + 1):
            middle = math.ceil(0.5 + math.sqrt(0.25 + 2 * rank * (rank - 1) / (low * (low - 1))))
            chosen = {a: low, b: max(middle, least[b]), c: max(rank, least[c])}
            yield tuple(min(chosen[axis], shape[axis]) for axis in range(3))
