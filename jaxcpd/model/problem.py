"""The pure layer's problem: checked once, then a pytree."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcpd.algebra.arrays import Array, Tree, double, unit
from jaxcpd.algebra.cp import CP
from jaxcpd.algebra.node import changed
from jaxcpd.compression.joint import Joint, joint_bases
from jaxcpd.compression.projection import Projection
from jaxcpd.data.align import Labels, align
from jaxcpd.data.checks import known, positive
from jaxcpd.data.dataset import as_array
from jaxcpd.data.gather import gather
from jaxcpd.model import assemble
from jaxcpd.model.compress import groups, in_bases
from jaxcpd.model.constraints.nonnegative import NonNegative
from jaxcpd.model.constraints.parse import Request, parse_constraints, ridge_of
from jaxcpd.model.couplings.base import Coupling
from jaxcpd.model.couplings.columns import count
from jaxcpd.model.couplings.exact import Exact
from jaxcpd.model.layout import layouts, parse_rank
from jaxcpd.model.objective import Models, Objective
from jaxcpd.model.penalty import Penalty
from jaxcpd.model.source import Source, sigmas
from jaxcpd.model.term import Term
from jaxcpd.model.unseen import check_unseen


def precise(function: Callable[..., Any]) -> Callable[..., Any]:
    """Trace with full-precision products; on NVIDIA GPUs float32 would otherwise mean TF32."""

    @functools.wraps(function)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return function(*args, **kwargs)

    return wrapped


@jax.tree_util.register_pytree_node_class
class Problem:
    """Data sets and a model of them, with a loss that `jit`, `grad` and `vmap` all apply to.

    The arguments are those of `fit`. All checks and estimates happen here, so build it outside any
    trace; its methods can be traced. It computes in the precision of the data, as far as JAX's
    settings allow. Values, sigmas and coupling matrices are its leaves.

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
    ) -> None:
        sets = gather(data)
        components, self.listed = parse_rank(rank, sets)
        given = assemble.parse_couplings(couplings, {n: d.modes for n, d in sets.items()})
        penalties = assemble.named(penalties, Penalty, "penalties", "{'label': Penalty(function)}")
        requests = parse_constraints(constraints, {name: d.modes for name, d in sets.items()})
        requests += [
            Request(mode, name, NonNegative(), implied=True)
            for name, d in sets.items()
            if d.loss is not None and d.loss.nonnegative
            for mode in d.modes
        ]
        dtypes = [np.dtype(data.values.dtype) for data in sets.values()]
        self.dtype = np.result_type(np.float32, *(t if t.kind in "fc" else float for t in dtypes))
        sets, self.labels = align(sets, lambda name, mode: given.get(mode, Exact()).aligns(name))
        ranks = {name: len(own) for name, own in components.items()}

        sources = {
            name: Source.of(name, data.values, ranks[name], data.loss)
            for name, data in sets.items()
        }
        terms = {
            name: Term(
                name,
                sets[name].modes,
                sources[name].form,
                sigma,
                float(sets[name].weight),
                ridge_of(requests, name, sets[name].modes),
            )
            for name, sigma in sigmas(sets, sources).items()
        }
        wide = double(self.dtype)
        binder = assemble.Binder(terms, sources, wide, bool(penalties), requests)
        modes = tuple(binder.bind(m, given.get(m.mode, Exact())) for m in layouts(sets, components))
        if tie_weights:
            assemble.check_tied(modes, terms)
        penalties = assemble.bind_penalties(penalties, terms, ranks, wide)
        self.objective = Objective(tuple(terms.values()), modes, penalties, bool(tie_weights))
        check_unseen(self.objective, self.labels)
        self.compressed, self.requests = False, tuple(requests)
        self.sources: dict[str, Source] | None = sources
        self.looks: dict[str, Projection] = {}

    def tree_flatten(self) -> tuple[tuple, tuple]:
        return (self.objective, self.requests), (self.dtype, self.listed, self.compressed)

    @classmethod
    def tree_unflatten(cls, static: tuple, children: tuple) -> "Problem":
        problem = object.__new__(cls)
        problem.objective, problem.requests = children
        problem.dtype, problem.listed, problem.compressed = static
        problem.sources, problem.looks, problem.labels = None, {}, Labels()
        return problem

    def __repr__(self) -> str:
        shapes = {term.name: term.form.shape for term in self.objective.terms}
        return f"Problem({shapes}, compressed={self.compressed})"

    @precise
    def init(self, key: Array) -> Tree:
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
    def compress(self, size: int | None = None, *, around: Models | None = None) -> "Problem":
        """The problem over jointly compressed cores.

        `size` is as in `Joint`. The bases are widened to span any models given as `around`.
        """
        size, whole, sources = Joint(size).size, self.whole(), self._sources()
        looks = {
            n: source.survey(size).look for n, source in sources.items() if source.form.compressible
        }
        precisions = {term.name: term.precision for term in whole.terms}
        objective, looks = in_bases(
            whole, joint_bases(groups(whole), looks, precisions, size, around)
        )
        return changed(self, objective=objective, compressed=True, sources=sources, looks=looks)

    @precise
    def replace(
        self,
        *,
        values: Mapping[str, Array] | None = None,
        sigma: Mapping[str, Array] | None = None,
        couplings: Mapping[str, Coupling] | None = None,
    ) -> "Problem":
        """The problem with other values, sigmas or couplings, each given by name.

        Nothing is estimated again. New values must have the old shape. They give an uncompressed
        problem, as does a coupling that needs other bases.
        """
        names = [term.name for term in self.objective.terms]
        values = assemble.named(values, object, "values", "{'name': array}")
        sigma = assemble.named(sigma, object, "sigma", "{'name': 0.1}")
        given = assemble.parse_couplings(couplings, {t.name: t.modes for t in self.objective.terms})
        known(values, names, "values", "data set")
        known(sigma, names, "sigma", "data set")
        problem = self._with_couplings(given) if given else self
        problem = problem._with_values(values) if values else problem
        terms = tuple(
            changed(t, sigma=positive(sigma[t.name], f"The sigma of data set {t.name!r}"))
            if t.name in sigma
            else t
            for t in problem.objective.terms
        )
        return changed(problem, objective=changed(problem.objective, terms=terms))

    def pure(self, params: Tree = None) -> Objective:
        """The objective with leaves that JAX accepts, checked against any parameters given."""
        objective = narrowed(loaded(self.objective), self.dtype)
        shapes = {} if params is None else objective.local(params)
        for name, (_, factors) in shapes.items():
            if tuple(factor.shape[0] for factor in factors) != objective.term(name).form.shape:
                raise ValueError(
                    f"These parameters do not fit data set {name!r}: they belong to a problem that "
                    "is compressed differently. After replace(values=...), call compress() again."
                )
        return objective

    def whole(self) -> Objective:
        """The objective over the full data."""
        if not self.compressed:
            return self.objective
        sources = self._sources()
        terms = tuple(changed(t, form=sources[t.name].form) for t in self.objective.terms)
        modes = tuple(changed(mode, bases={}) for mode in self.objective.modes)
        return changed(self.objective, terms=terms, modes=modes)

    def _learned(self) -> Tree:
        return narrowed(self.objective.initial(), self.dtype)

    def _sources(self) -> dict[str, Source]:
        if self.sources is not None:
            return self.sources
        if self.compressed:
            raise ValueError(
                "This compressed problem has passed through a JAX transformation, and so has only "
                "its cores. Use the original, or fit with compression=Joint(refine=False)."
            )
        return {t.name: Source(t.form, self.objective.rank(t)) for t in self.objective.terms}

    def _with_values(self, values: Mapping[str, Array]) -> "Problem":
        whole, sources = self.whole(), dict(self._sources())
        for name, new in values.items():
            sources[name] = sources[name].with_values(name, as_array(new), self.dtype)
        terms = tuple(changed(term, form=sources[term.name].form) for term in whole.terms)
        objective = changed(whole, terms=terms)
        return changed(self, objective=objective, compressed=False, sources=sources, looks={})

    def _with_couplings(self, given: Mapping[str, Coupling]) -> "Problem":
        terms = {term.name: term for term in self.objective.terms}
        binder = assemble.Binder(
            terms, self.sources, double(self.dtype), bool(self.objective.penalties), self.requests
        )
        modes, stale = [], False
        for mode in self.objective.modes:
            if mode.name in given:
                new = binder.rebind(mode, given[mode.name], bool(self.labels))
                stale |= new.coupling.basis(mode.layout) != mode.coupling.basis(mode.layout)
                mode = new
            modes.append(mode)
        if self.objective.tied:
            assemble.check_tied(modes, terms)
        problem = changed(self, objective=changed(self.objective, modes=tuple(modes)))
        return changed(problem, objective=problem.whole(), compressed=False) if stale else problem


def loaded(objective: Objective) -> Objective:
    terms = tuple(changed(term, form=term.form.loaded()) for term in objective.terms)
    return changed(objective, terms=terms)


def narrowed(tree: Tree, dtype: np.dtype) -> Tree:
    """Double-precision leaves in single precision, if that is what `dtype` has."""
    if np.finfo(dtype).bits == 64:
        return tree
    single = {np.dtype(np.float64): np.float32, np.dtype(np.complex128): np.complex64}
    return jax.tree.map(
        lambda x: x.astype(single[x.dtype]) if getattr(x, "dtype", None) in single else x, tree
    )


def random_models(objective: Objective, normal: Callable[[tuple[int, int]], Array]) -> Models:
    """Local models from one Gaussian draw for each mode, which its data sets have in common."""
    factors: dict[tuple[str, int], Array] = {}
    for mode in objective.modes:
        columns, terms = mode.columns(), [objective.term(name) for name in mode.layout.names]
        rows = {(t.name, k): t.form.shape[k] for t in terms for k in t.axes(mode.name)}
        draw = normal((max(rows.values()), count(columns)))
        if any(p.constraint.signed for p in mode.constraints.placed):
            draw = abs(draw)
        factors |= {slot: unit(draw[:n, np.array(columns[slot[0]])]) for slot, n in rows.items()}
    return {
        term.name: CP(
            np.full(rank, rank**-0.5, np.float32),
            [factors[term.name, axis] for axis in range(len(term.modes))],
        )
        for term in objective.terms
        for rank in [objective.rank(term)]
    }
