"""The pure layer's problem: checked once, then a pytree."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxcpd.compression.cores import recompressed, same_bases
from jaxcpd.compression.first import on_cores
from jaxcpd.compression.joint import Joint
from jaxcpd.compression.surrogates import in_memory
from jaxcpd.constraints.parse import replaced, ridge_of
from jaxcpd.couplings.base import Coupling
from jaxcpd.couplings.exact import Exact
from jaxcpd.couplings.penalty import Penalty
from jaxcpd.data.checks import known, positive
from jaxcpd.data.checks import whole as whole_number
from jaxcpd.data.dataset import as_array, is_listed
from jaxcpd.data.evolving import Ragged
from jaxcpd.data.stored import Values
from jaxcpd.forms.base import Form, Source
from jaxcpd.forms.choice import with_values
from jaxcpd.forms.sampled import sampled
from jaxcpd.linalg.arrays import Array, Tree, double, is_traced, narrowed, precise
from jaxcpd.linalg.cp import CP
from jaxcpd.linalg.devices import host_by_default
from jaxcpd.linalg.node import changed
from jaxcpd.multistart.executor import LOCAL
from jaxcpd.multistart.starts import random_models
from jaxcpd.multistart.uncoupled import fit_alone
from jaxcpd.objective.objective import Models, Objective
from jaxcpd.objective.unseen import check_unseen
from jaxcpd.problem.binding import (
    Binder,
    bind_penalties,
    check_tied,
    named,
    parse_couplings,
    parse_rank,
)
from jaxcpd.problem.evolving import check_uncoupled
from jaxcpd.problem.held import local_models
from jaxcpd.problem.prepared import Model, Prepared
from jaxcpd.results.record import Record


@jax.tree_util.register_pytree_node_class
class Problem(Prepared):
    """Data sets and a model of them, with a loss that `jit`, `grad` and `vmap` all apply to.

    The arguments are those of `fit`. All checks and estimates happen here, so build it outside any
    trace; its methods can be traced. It computes in the precision of the data, as far as JAX's
    settings allow. Values, sigmas and coupling matrices are its leaves.

    Priors are learned by `fit`, so `shrink` is here a `Result`, whose priors and estimated sigmas
    are then held, or `False`. Left out, the loss is plain, and `fit` decides for itself.

    A compressed problem's leaves are only its cores and bases. It remembers the full data for `fit`
    to refine against, but not across `jit` or `jax.tree.map`.
    """

    def __init__(
        self,
        data: Any,
        rank: Any,
        *,
        couplings: Mapping[str, Coupling] | None = None,
        constraints: Any = None,
        penalties: Mapping[str, Penalty] | None = None,
        tie_weights: bool = False,
        shrink: Any = None,
    ) -> None:
        model = Model(couplings, constraints, penalties, tie_weights, shrink)
        with host_by_default():
            self._prepare(data, rank, model, LOCAL)

    def tree_flatten(self) -> tuple[tuple, tuple]:
        terms = (
            changed(t, form=t.form.loaded()) if t.evolving else t for t in self.objective.terms
        )
        return (in_memory(changed(self.objective, terms=tuple(terms))), self.requests), (
            self.dtype,
            self.listed,
            self.compressed,
        )

    @classmethod
    def tree_unflatten(cls, static: tuple, children: tuple) -> "Problem":
        problem = object.__new__(cls)
        problem.objective, problem.requests = children
        problem.dtype, problem.listed, problem.compressed = static
        problem.couplings = {mode.name: mode.coupling for mode in problem.objective.modes}
        return problem

    def __repr__(self) -> str:
        shapes = {term.name: term.form.shape for term in self.objective.terms}
        return f"Problem({shapes}, compressed={self.compressed})"

    @precise
    def init(self, key: jax.Array) -> Tree:
        """Random parameters: a pytree of dimensionless arrays, of order 1."""
        objective, dtype = self.pure(), jax.dtypes.canonicalize_dtype(self.dtype)
        keys = iter(jax.random.split(key, len(objective.modes)))
        models = random_models(objective, lambda shape: jax.random.normal(next(keys), shape, dtype))
        return jax.tree.map(jnp.asarray, objective.encode(models) | {"learned": self._learned()})

    @precise
    def loss(self, params: Tree) -> Array:
        """The sum over data sets of weight x squared error / sigma^2, plus penalties."""
        objective = self.pure(params)
        return objective.error(jax.tree.map(jnp.asarray, params)) + objective.offset

    @precise
    def models(self, params: Tree) -> Models:
        """Each data set's model at full size: unit-norm columns, and weights in its own units."""
        return self.pure(params).models(params)

    @precise
    def params(self, models: Mapping[str, CP] | Record) -> Tree:
        """The inverse of `models`, or nearby parameters if the couplings and constraints forbid it.

        A `Result` will do for the models, and its rows follow their labels. NaN counts as zero.
        """
        objective = self.pure()
        params = objective.encode(objective.lowered(self._local(models)))
        return jax.tree.map(jnp.asarray, params | {"learned": self._learned()})

    @precise
    def project(self, params: Tree) -> Tree:
        """The nearest parameters that meet the hard constraints, of which `loss` knows nothing."""
        objective, params = self.pure(params), jax.tree.map(jnp.asarray, params)
        weights = {key: params["weights"][key].clip(min=0) for key in objective.positive_weights}
        return objective.feasible(params | {"weights": params["weights"] | weights})

    @precise
    def sample(self, key: jax.Array, size: int) -> "Problem":
        """A minibatch: the problem over `size` random entries of each data set.

        Its loss is an unbiased estimate of this one's, for the same parameters. Cores stay whole.
        """
        objective, size = self.pure(), whole_number(size, "size")
        terms = (
            changed(term, form=sampled(term.name, term.form, own, size))
            for term, own in zip(objective.terms, jax.random.split(key, len(objective.terms)))
        )
        return changed(self, objective=changed(objective, terms=tuple(terms)), forms=None)

    @precise
    def compress(self, size: int | None = None, *, around: Models | None = None) -> "Problem":
        """The problem over jointly compressed cores.

        `size` is as in `Joint`. The bases are widened to span any models given as `around`, and the
        full data's gradient there, which takes one more pass. A solve on those cores is a round of
        refinement. It can be traced.
        """
        return self.spanning(size, None if around is None else self._local(around), for_users=True)

    def spanning(self, size: int | None, around: Any, for_users: bool = False) -> "Problem":
        """`compress` around models of unit-norm data. `on_cores` says what users get besides."""
        size = Joint(size).size
        objective, projections = on_cores(self.whole(), size, around, for_users, self.executor)
        return changed(
            self,
            objective=objective,
            compressed=True,
            forms=self._forms(),
            projections=projections,
            size=size,
        )

    @precise
    def replace(
        self,
        *,
        values: Mapping[str, Values] | None = None,
        sigma: Mapping[str, ArrayLike] | None = None,
        couplings: Mapping[str, Coupling] | None = None,
        constraints: Any = None,
        penalties: Mapping[str, Penalty] | None = None,
        rank: Any = None,
    ) -> "Problem":
        """The problem with other parts, each given by name, or with another rank.

        What is not named stays, and an empty list removes a mode's constraints. All numbers can be
        traced, also those that a user's function closes over.

        No sigma is estimated again. New values must have the old shape, and give an uncompressed
        problem. Otherwise a compressed problem stays so. It reads the data only for a higher rank,
        under `Linear`, or if two modes of one data set both need other bases.
        """
        names = [term.name for term in self.objective.terms]
        values = named(values, object, "values", "{'name': array}")
        sigma = named(sigma, object, "sigma", "{'name': 0.1}")
        given = parse_couplings(couplings, {t.name: t.modes for t in self.objective.terms})
        terms = self.objective.terms
        evolving = {term.name: term.evolving[1] for term in terms if term.evolving}
        check_uncoupled(evolving, {t.name: t.modes for t in terms}, given)
        known(values, names, "values", "data set")
        known(sigma, names, "sigma", "data set")
        problem = self._with_values(values) if values else self
        penalties = named(penalties, Penalty, "penalties", "{'label': Penalty(function)}")
        if given or penalties or rank is not None or constraints is not None:
            problem = problem._with_model(given, constraints, penalties, rank)
        return problem._with_sigmas(sigma) if sigma else problem

    def pure(self, params: Tree = None) -> Objective:
        """The objective with leaves that JAX accepts, checked against any parameters given."""
        objective = narrowed(self.objective.loaded(), self.dtype)
        shapes = {} if params is None else objective.local(params)
        for name, (_, factors) in shapes.items():
            if tuple(factor.shape[0] for factor in factors) != objective.term(name).form.shape:
                raise ValueError(
                    f"These parameters do not fit data set {name!r}: they belong to a problem that "
                    "is compressed differently. After replace(values=...), call compress() again."
                )
        return objective

    def in_memory(self) -> "Problem":
        """The problem with the data sets that have gaps, entry weights or a loss loaded."""
        forms = self.forms and {name: form.in_memory() for name, form in self.forms.items()}
        return changed(self, objective=in_memory(self.objective), forms=forms)

    def with_objective(self, whole: Objective) -> "Problem":
        """With another objective over the same full data."""
        return changed(self, objective=whole, compressed=False, projections={}, rough_sigmas=())

    def whole(self) -> Objective:
        """The objective over the full data."""
        if not self.compressed:
            return self.objective
        forms = self._forms()
        terms = tuple(changed(term, form=forms[term.name]) for term in self.objective.terms)
        modes = tuple(mode.uncompressed() for mode in self.objective.modes)
        return changed(self.objective, terms=terms, modes=modes)

    def fullest(self) -> Objective:
        """The `whole` objective, or the cores' if a JAX transformation has dropped the data."""
        return self.whole() if self.forms else self.objective

    def _local(self, models: Mapping[str, CP] | Record) -> Models:
        dtype = jax.dtypes.canonicalize_dtype(self.dtype)
        return local_models(self.objective, self.labels, models, dtype)

    def _learned(self) -> Tree:
        return narrowed(self.objective.initial(), self.dtype)

    def _forms(self) -> Mapping[str, Form]:
        if self.forms is not None:
            return self.forms
        if self.compressed:
            raise ValueError(
                "This compressed problem has passed through a JAX transformation, and so has only "
                "its cores. Close over the original, or fit with compression=Joint(refine=False)."
            )
        return {term.name: term.form for term in self.objective.terms}

    def _with_values(self, values: Mapping[str, Values]) -> "Problem":
        whole, forms = self.whole(), dict(self._forms())
        for name, new in values.items():
            missing = name in self.absent or getattr(forms[name], "missing", False)
            if (axes := forms[name].evolving) and isinstance(new, list | tuple):
                new = Ragged(list(map(as_array, new)), axes[0])
            source = Source(name, as_array(new, missing), whole.rank(whole.term(name)), fit_alone)
            forms[name] = with_values(forms[name], source, self.dtype)
        return changed(
            self,
            objective=changed(
                whole, terms=tuple(changed(t, form=forms[t.name]) for t in whole.terms)
            ),
            compressed=False,
            forms=forms,
            projections={},
            rough_sigmas=[name for name in self.rough_sigmas if name not in values],
        )

    def _with_sigmas(self, sigmas: Mapping[str, Any]) -> "Problem":
        terms, forms = {term.name: term for term in self.objective.terms}, dict(self.forms or {})
        for name, sigma in sigmas.items():
            if terms[name].evolving and is_listed(sigma):
                raise ValueError(f"For a sigma for each entry of {name!r}, build a new Problem.")
            if not np.ndim(sigma):
                sigma = positive(sigma, f"The sigma of data set {name!r}")
            form, sigma = terms[name].form.with_sigma(name, sigma)
            if form is not terms[name].form and forms:
                forms[name] = form
            terms[name] = changed(terms[name], form=form, sigma=sigma)
        return changed(
            self,
            objective=changed(self.objective, terms=tuple(terms.values())),
            forms=forms or None,
            rough_sigmas=[name for name in self.rough_sigmas if name not in sigmas],
            estimated=[name for name in self.estimated if name not in sigmas],
        )

    def _with_model(
        self,
        given: Mapping[str, Coupling],
        constraints: Any,
        penalties: Mapping[str, Penalty],
        rank: Any,
    ) -> "Problem":
        old, couplings = self.objective, {**self.couplings, **given}
        requests, touched = replaced(
            self.requests, constraints, {t.name: t.modes for t in old.terms}, self.labels
        )
        problem = changed(self, couplings=couplings, requests=tuple(requests))
        if rank is not None:
            problem = problem._with_rank(rank)
        objective, wide = problem.objective, double(self.dtype)
        terms = {
            t.name: changed(t, ridge=ridge_of(requests, t.name, t.modes)) for t in objective.terms
        }
        ranks = {name: objective.rank(term) for name, term in terms.items()}
        lengths = {
            n: changed(t, form=(problem.forms or {}).get(n, t.form)) for n, t in terms.items()
        }
        bound = objective.penalties | bind_penalties(penalties, lengths, ranks, wide)
        objective = changed(objective, terms=tuple(terms.values()), penalties=bound)
        binder = Binder(terms, problem.forms, wide, bool(bound), requests)
        anew = rank is not None or bool(bound) != bool(old.penalties)
        modes = tuple(
            binder.rebind(mode, couplings.get(mode.name, Exact()), bool(self.labels))
            if anew or mode.name in given or mode.name in touched
            else mode
            for mode in objective.modes
        )
        if old.tied:
            check_tied(modes, terms)
        problem = changed(problem, objective=changed(objective, modes=modes))
        if touched and problem.forms and not is_traced(list(problem.forms.values())):
            check_unseen(problem.whole(), self.labels)
        mapped = [mode.name for mode in (*modes, *old.modes) if mode.is_restricted]
        alike = (
            rank is None
            and {*given, *touched}.isdisjoint(mapped)
            and same_bases(old, problem.objective)
        )
        if not self.compressed or alike:
            return problem
        whole = problem.whole()
        if mapped or any(whole.rank(term) > old.rank(term) for term in old.terms):
            return problem.compress(self.size)
        objective, projections = recompressed(self.whole(), self.projections, whole, self.size)
        return changed(problem, objective=objective, projections=projections)

    def _with_rank(self, rank: Any) -> "Problem":
        """The whole problem with other layouts, to which its couplings must be bound again."""
        whole = self.whole()
        if whole.shrunk:
            raise ValueError("Priors are for the rank that they were learned at. Leave out shrink.")
        components, any_listed = parse_rank(
            rank, {term.name: term.form.shape for term in whole.terms}
        )
        ranks = {name: len(own) for name, own in components.items()}
        modes = tuple(changed(m, layout=m.layout.seeing(components)) for m in whole.modes)
        terms = {term.name: term for term in whole.terms}
        penalties = bind_penalties(whole.penalties, terms, ranks, double(self.dtype))
        return changed(
            self,
            objective=changed(whole, modes=modes, penalties=penalties),
            forms=self._forms(),
            rough_sigmas=(),
            listed=any_listed,
        )
