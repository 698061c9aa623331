"""The weight of a data set with so many loadings that they fit much of its noise.

With m loadings to a component, noise pulls on the shared scores by about the root of m, whatever
sigma is. Under a prior on the loadings, a component of energy t counts t / (t + m) times as much.
"""

import math
from collections.abc import Callable, Collection, Mapping

from jaxcpd import defaults
from jaxcpd.objective.mode import Mode
from jaxcpd.objective.objective import Objective
from jaxcpd.objective.term import Term
from jaxcpd.weighting.alone import Alone, is_narrow, loadings, sharers


def outweighed(whole: Objective, term: Term, mode: Mode, times: float = defaults.WIDE) -> list[str]:
    """The data sets that it is so many times wider than. A narrow one has no scores to defend."""
    (axis,), found = term.axes(mode.name), []
    for other in (other for other in sharers(whole, mode) if other is not term):
        (own,) = other.axes(mode.name)
        most = max(loadings(other, own), other.form.shape[own])
        if loadings(term, axis) > times * most and not is_narrow(whole, other, own):
            found.append(other.name)
    return found if all(map(mode.coupling.aligns, [term.name, *found])) else []


def discount(
    name: str,
    others: Collection[str],
    alone: Mapping[str, Alone],
    whiteness: Callable[[str], float],
) -> float:
    """That of its weakest component, unless more would do the others' weakest no harm.

    At a weight w, white noise adds a share w^2 m / t to the variance of scores of energy t. Other
    noise adds more, and a component counts only as far as it stands above that. With no clear
    component it has nothing to lose, so it also spares those that the others only just hold.
    """
    own, clear = alone[name], [t for other in others for t in alone[other].signal if t]
    weakest, spread = own.signal.min(), 2 * math.sqrt(len(own.shares) * own.loadings)
    if not clear or weakest / (weakest + own.loadings) > defaults.WORTH_DISCOUNTING:
        return 1.0
    excess = whiteness(name) ** -0.5
    weakest = max(weakest - (excess > 1) * excess * spread, 0)
    if own.is_noise:
        clear += [alone[other].threshold for other in others if not alone[other].signal.all()]
    harmless = math.sqrt(defaults.HARMLESS * min(clear) / own.loadings) / excess
    weight = max(weakest / (weakest + own.loadings), harmless)
    return float(weight) if weight < defaults.WORTH_DISCOUNTING else 1.0
