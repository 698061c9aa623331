"""The rule that recommends a rank, and its reason in words."""

from typing import NamedTuple

import numpy as np

from jaxcpd import defaults
from jaxcpd.studies.samples import Samples


class Evidence(NamedTuple):
    """A value for each rank, and of held-out errors a row."""

    ranks: np.ndarray
    losses: np.ndarray
    cores: np.ndarray
    agreement: np.ndarray
    matches: np.ndarray
    degenerate: np.ndarray


def can_split(samples: Samples | None, rank: int) -> bool:
    """Whether a half has more samples than components."""
    return samples is not None and samples.size // 2 > max(rank, defaults.FEWEST_TO_SPLIT // 2)


def choice(evidence: Evidence, unique: np.ndarray, samples: Samples | None) -> tuple[int, str]:
    ranks, losses, cores, agreement, matches, degenerate = evidence
    matrices, replicates = bool(np.isnan(cores).all()), matches >= defaults.REPLICATES
    half = 0 if samples is None else samples.size // 2
    few = np.isnan(matches) | (half < defaults.SAMPLES_FOR_A_COMPONENT * ranks)
    consistent = (cores >= defaults.CONSISTENT) & (agreement >= defaults.AGREED)
    sound = ~degenerate & (matrices | (unique & (replicates | (few & consistent))))

    def fault(k: int) -> str:
        if degenerate[k] or not unique[k]:
            return "is degenerate" if degenerate[k] else "is not unique"
        if sound[k]:
            return "predicts held-out entries no better"
        if not np.isnan(matches[k]):
            return f"does not replicate (match {matches[k]:.2f})"
        if cores[k] < defaults.CONSISTENT:
            return f"has a core consistency of {cores[k]:.0f}%"
        return "has starts that disagree"

    if not sound.any():
        k = int(np.where(degenerate, -1, np.nan_to_num(matches)).argmax())
        remedy = "Try lower ranks." if ranks[0] > 1 else _REMEDY
        return int(
            ranks[k]
        ), f"No rank is sound. The nearest is {ranks[k]}, which {fault(k)}. {remedy}"
    least = np.where(sound, losses.mean(axis=1), np.inf).argmin()
    extra = losses - losses[least]
    margin = 2 * extra.std(axis=1) / extra.shape[1] ** 0.5 + 1e-3 * losses[least].mean()
    # The large errors of a rank that is far too low would otherwise widen its own margin.
    margin = np.minimum(margin, defaults.AS_GOOD * losses[least].mean())
    k = int((sound & (extra.mean(axis=1) <= margin)).argmax())
    if matrices:
        words = "the lowest that no other clearly beats on held-out entries."
    elif replicates[k] and samples is not None:
        words = f"it replicates between halves of the {samples.describe()} (match {matches[k]:.3f})"
        words += ", and is not degenerate."
    else:
        what = (
            "there are no samples" if samples is None else f"the {samples.describe()} are too few"
        )
        words = f"its core consistency is {cores[k]:.1f}%, and its starts agree; {what} to split."
    higher = "; ".join(f"{ranks[j]} {fault(j)}" for j in range(k + 1, len(ranks))[:3])
    rest = f"Rank {higher}." if higher else "It is the highest tried, so try higher ones."
    return int(ranks[k]), f"Rank {ranks[k]}: {words} {rest}"


_REMEDY = (
    "Look for outlying samples in its residuals, and try Huber(), a constraint such as "
    "NonNegative(), other centring and scaling, or more samples."
)
