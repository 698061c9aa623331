"""Starting points, made on the host."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxcpd.algebra.arrays import Tree
from jaxcpd.algebra.cp import CP
from jaxcpd.data.checks import known, listed
from jaxcpd.model.objective import Objective
from jaxcpd.model.problem import random_models
from jaxcpd.solvers.relay import Relay
from jaxcpd.solvers.rematch import rematch


class Starts:
    """The parameters of start k, as a function of k and the seed alone.

    A `given` start comes first. If `informed`, the next is algebraic where shapes allow, and after
    it Gaussian starts alternate with others built from the data.
    """

    def __init__(
        self, objective: Objective, dtype: np.dtype, seed: int, informed: bool, given: Tree = None
    ) -> None:
        self.objective, self.dtype, self.seed, self.given = objective, dtype, seed, given
        self.relay = Relay(objective, dtype) if informed else None

    def __call__(self, number: int) -> Tree:
        if self.given is not None:
            if number == 0:
                return self.given
            number -= 1
        rng = np.random.default_rng([self.seed, number])
        if self.relay is not None and (number % 2 == 0 or self.relay.needed):
            models = self.relay.models(rng, number if self.relay.needed else number // 2)
            return on_host(self.objective.encode(rematch(self.objective, models)))

        def normal(shape: tuple[int, int]) -> np.ndarray:
            return rng.standard_normal((shape[0], shape[1] * self.dtype.itemsize // 8)).view(
                self.dtype
            )

        return on_host(self.objective.encode(random_models(self.objective, normal)))


def on_host(tree: Tree) -> Tree:
    return jax.tree.map(np.asarray, tree)


def checked_models(whole: Objective, models: Mapping[str, Any], dtype: np.dtype) -> dict[str, CP]:
    """A user's starting models as models of unit-norm data, at full size."""
    names = [term.name for term in whole.terms]
    known(models, names, "init", "data set")
    if absent := [name for name in names if name not in models]:
        raise ValueError(f"init has no model for {listed(absent)}. Give one for every data set.")
    checked = {}
    for term in whole.terms:
        rank, what = whole.rank(term), f"The starting model of data set {term.name!r}"
        lengths = [whole.mode(mode).layout.member(term.name).length for mode in term.modes]
        if not isinstance(models[term.name], tuple | list) and not hasattr(
            models[term.name], "factors"
        ):
            raise TypeError(f"{what} must be a pair (weights, factors).")
        weights, factors = models[term.name]
        arrays = [np.asarray(x) for x in (np.ones(rank) if weights is None else weights, *factors)]
        shapes = [(rank,), *((length, rank) for length in lengths)]
        if [array.shape for array in arrays] != shapes:
            raise ValueError(
                f"{what} must have weights and factors of shapes {shapes}, not "
                f"{[array.shape for array in arrays]}."
            )
        if dtype.kind != "c" and any(map(np.iscomplexobj, arrays)):
            raise TypeError(f"{what} is complex, and the data is real.")
        if any(np.isinf(array).any() or not np.nan_to_num(array).any() for array in arrays):
            raise ValueError(f"{what} must be finite and not zero.")
        weights, *factors = (np.nan_to_num(array).astype(dtype) for array in arrays)
        checked[term.name] = CP(weights / float(term.form.scale), factors)
    return checked
