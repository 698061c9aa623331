"""The components of refits, put in the order and signs of one fit."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jaxcpd.linalg.arrays import hermitian, phase, squared
from jaxcpd.linalg.cp import CP, normalise
from jaxcpd.linalg.matching import assign
from jaxcpd.objective.gauge import Link, interchangeable
from jaxcpd.objective.objective import Models, Objective
from jaxcpd.results.record import Record


class Components(NamedTuple):
    """A fit's components, and how to compare them with those of another.

    Attributes:
        links: Each one's column in the data sets that have it.
        classes: The numbers of those that may take each other's places.
        shares: By data set, how much each column counts in its component's match.
        axes: By data set, those that are compared.
    """

    links: list[Link]
    labels: list[str]
    classes: list[list[int]]
    shares: dict[str, np.ndarray]
    axes: dict[str, list[int]]

    @classmethod
    def of(cls, objective: Objective, result: Record, mode: str, compared: bool) -> "Components":
        """The samples' `mode` is `compared` only where refits have scores for all of them."""

        def number(link: Link) -> int:
            return min(result.components[name][k] for name, k in link.items())

        classes = interchangeable(objective, objective.modes)
        links = sorted((link for own in classes for link in own), key=number)
        apart = len(set(map(number, links))) < len(links)
        labels = [f"{number(link)}" + f" of {', '.join(link)}" * apart for link in links]
        shares, axes = {}, {}
        for term in objective.terms:
            weights, factors = result[term.name]
            sizes = normalise(CP(weights, list(map(np.nan_to_num, factors)))).weights
            # A data set without the samples is the same in every refit, and so proves nothing.
            counts = 1 if mode in term.modes else np.finfo(float).eps
            shares[term.name] = counts * (squared(sizes / term.form.scale) + np.finfo(float).eps)
            common = (k for k, own in enumerate(term.modes) if own not in objective.evolving)
            axes[term.name] = [k for k in common if compared or term.modes[k] != mode]
        return cls(links, labels, [list(map(links.index, own)) for own in classes], shares, axes)

    def by_column(self, array: np.ndarray) -> dict[str, np.ndarray]:
        """By data set, its own columns of an array whose last axis is the components."""
        numbers = {(name, k): n for n, link in enumerate(self.links) for name, k in link.items()}
        return {
            name: array[..., [numbers[name, k] for k in range(len(own))]]
            for name, own in self.shares.items()
        }

    def aligned(self, reference: Mapping[str, CP], stacks: Models) -> tuple[Models, np.ndarray]:
        """Models stacked along a first axis, made like the reference; and each component's match.

        That is the product of its cosines, averaged over data sets by its share of each.
        """
        cosines = {
            name: {k: _cosines(reference[name].factors[k], stacks[name].factors[k]) for k in own}
            for name, own in self.axes.items()
        }
        products: dict[str, np.ndarray] = {
            name: np.asarray(abs(math.prod(own.values()))) for name, own in cosines.items()
        }
        orders = {name: np.zeros(own.weights.shape, int) for name, own in stacks.items()}
        match = np.zeros((len(next(iter(orders.values()))), len(self.links)))
        for numbers in self.classes:
            columns = {
                n: np.array([self.links[k][n] for k in numbers]) for n in self.links[numbers[0]]
            }
            shares = {name: self.shares[name][own, None] for name, own in columns.items()}
            weighted = [shares[n] * products[n][:, own[:, None], own] for n, own in columns.items()]
            scores = np.minimum(np.sum(weighted, 0) / sum(shares.values()), 1)
            chosen = np.array([assign(-own)[1] for own in scores])
            match[:, numbers] = np.take_along_axis(scores, chosen[..., None], -1)[..., 0]
            for name, own in columns.items():
                orders[name][:, own] = own[chosen]
        return {n: _turned(stacks[n], orders[n], cosines[n]) for n in stacks}, match


def _cosines(factor: np.ndarray, stack: np.ndarray) -> np.ndarray:
    """Between all columns, over the entries that both have."""
    (a, has_a), (b, has_b) = ((np.nan_to_num(x), 1.0 * ~np.isnan(x)) for x in (factor, stack))
    lengths = np.sqrt((squared(a).T @ has_b) * (has_a.T @ squared(b)))
    return hermitian(a) @ b / np.where(lengths > 0, lengths, 1)


def _turned(stack: CP, order: np.ndarray, cosines: Mapping[int, np.ndarray]) -> CP:
    """The signs that compared axes shed go to one that is not, or else to the weights."""
    factors = [np.take_along_axis(factor, order[:, None], -1) for factor in stack.factors]
    weights, shed = np.take_along_axis(stack.weights, order, -1), np.ones(order.shape)
    for axis, own in cosines.items():
        turns = phase(np.take_along_axis(own, order[..., None], -1)[..., 0])
        factors[axis], shed = factors[axis] / turns[:, None], shed * turns
    if rest := [axis for axis in range(len(factors)) if axis not in cosines]:
        factors[rest[0]] = factors[rest[0]] * shed[:, None]
    return CP(weights if rest else weights * shed, factors)
