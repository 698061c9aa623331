"""From each data set's own noise level to the say that it is due beside the others."""

import functools
from collections.abc import Collection

from jaxcpd.linalg.node import changed
from jaxcpd.multistart.executor import Executor
from jaxcpd.objective.objective import Objective
from jaxcpd.weighting.alone import each_alone, is_narrow, sharers, whiteness
from jaxcpd.weighting.tables import is_table, judged
from jaxcpd.weighting.wide import discount, outweighed


def weighed(
    whole: Objective, estimated: Collection[str], untold: Collection[str], executor: Executor
) -> Objective:
    """With other sigmas for tables, and lower weights for wide data, where sigma is `estimated`."""
    gains: dict[str, float] = {}
    discounts = {term.name: 1.0 for term in whole.terms}
    for mode in whole.modes:
        terms = sharers(whole, mode)
        free = [term for term in terms if term.name in estimated]
        tables = [term for term in free if is_table(whole, term, mode)]
        wide = {t.name: others for t in free if (others := outweighed(whole, t, mode))}
        if (tables or wide) and (alone := each_alone(whole, mode, terms, executor)):
            white = functools.cache(functools.partial(whiteness, whole, mode, executor))
            for name, gain in judged(whole, mode, tables, untold, alone, white).items():
                gains[name] = max(gains.get(name, 0), gain)
            for table in (t for t in tables if alone[t.name].is_noise):
                if not is_narrow(whole, table, *table.axes(mode.name)):
                    wide[table.name] = outweighed(whole, table, mode, 0)
            for name, others in wide.items():
                own = discount(name, [n for n in others if n not in gains], alone, white)
                discounts[name] = min(discounts[name], own * gains.get(name, 1) ** 2)
    gains, discounts = executor.total(
        [{n: own.get(n, 1) * executor.holds(n) for n in discounts} for own in (gains, discounts)]
    )
    terms = [
        changed(t, sigma=t.sigma * float(gains[t.name])).discounted(float(discounts[t.name]))
        for t in whole.terms
    ]
    return changed(whole, terms=tuple(terms))
