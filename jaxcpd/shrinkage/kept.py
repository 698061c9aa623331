"""Priors as a result keeps them: for its own order and signs, and columns of mean square 1."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from jaxcpd import defaults
from jaxcpd.linalg.arrays import Tree, double, on_host, phase, unit
from jaxcpd.linalg.cp import CP
from jaxcpd.linalg.products import Memo
from jaxcpd.linalg.solves import diagonal
from jaxcpd.objective.gauge import Solution
from jaxcpd.objective.objective import Models, Objective
from jaxcpd.objective.prior import Learned
from jaxcpd.shrinkage.learning import prior_of
from jaxcpd.shrinkage.rows import every_rows, lengths, with_priors

Kept: TypeAlias = dict[str, dict[str, Any]]
"""By data set, the fields of `Learned`, and what one observation's uncertainty has `added` to the
Gram matrix of a row of each axis."""


def kept(objective: Objective, params: Tree, solution: Solution) -> Kept | None:
    if not objective.shrunk:
        return None
    local, found = on_host(objective.local(params)), {}
    for name, sizes in lengths(every_rows(objective), local).items():
        term, model, memo = objective.term(name), local[name], Memo()
        prior, axes = prior_of(term), range(len(term.modes))
        order = solution.order(name)
        least = defaults.SHORTEST_COLUMN * diagonal(prior.learned.uncertainty) ** 0.5
        pairs = zip(model.factors, solution.models[name].factors)
        turns = phase(np.array([np.nansum(a[:, order].conj() * b, axis=0) for a, b in pairs]))
        gains = turns / np.maximum(sizes, least)[:, order]
        added = np.stack([prior.on_rows(model, k, term.precision, memo)[1] for k in axes])
        as_precision = prior.learned._replace(precision=added / prior.entries)
        found[name] = on_host(prior.learned.in_order(order).times(gains))._asdict()
        found[name]["added"] = as_precision.in_order(order).times(gains).precision
    return found


def with_kept(whole: Objective, priors: Kept, models: Models) -> Objective:
    """With the priors of some models, for the lengths that the columns of those are encoded at."""
    local, learned = on_host(whole.local(whole.encode(resized(whole, models)))), {}
    for name, sizes in lengths(every_rows(whole), local).items():
        own = Learned(*(priors[name][field] for field in Learned._fields))
        usual = np.array([[len(factor) ** -0.5] for factor in local[name].factors])
        learned[name] = own.times(np.where(sizes > defaults.RANGE**-0.25, sizes, usual))
    return with_priors(whole, learned)


def resized(whole: Objective, models: Mapping[str, CP]) -> Models:
    """Models of unit-norm data, with even columns in place of any of another length."""
    found = {}
    for term in whole.terms:
        weights, factors = models[term.name]
        sizes = (whole.mode(mode).layout.member(term.name).length for mode in term.modes)
        factors = [
            np.nan_to_num(f) if len(f) == n else unit(np.ones((n, len(weights)), double(f.dtype)))
            for f, n in zip(factors, sizes)
        ]
        found[term.name] = CP(weights / float(term.form.scale), factors)
    return found
