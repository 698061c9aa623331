"""The coupled loss as a pure function of parameters (Cohen et al. 2016, Eq. 10)."""

import functools
from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np

from jaxcpd import defaults
from jaxcpd.couplings.base import own
from jaxcpd.couplings.block import Factors
from jaxcpd.couplings.noisy import Noisy
from jaxcpd.couplings.penalty import Penalty
from jaxcpd.forms.dense import Dense
from jaxcpd.linalg.arrays import Array, Scalar, Tree, add_up, along, column_norms, namespace
from jaxcpd.linalg.cp import CP, normalise
from jaxcpd.linalg.node import Node, changed, static
from jaxcpd.linalg.programs import compiled
from jaxcpd.linalg.solves import Quadratic
from jaxcpd.linalg.subspaces import lift, lower
from jaxcpd.linalg.trees import linearise, scaled, value_and_gradient
from jaxcpd.objective.mode import Mode
from jaxcpd.objective.term import Term

Models: TypeAlias = dict[str, CP]
Linearisation: TypeAlias = tuple[Tree, Callable[[Tree], Tree], Callable[[Tree], Tree]]


class Objective(Node):
    """Everything that a solver sees.

    Parameters are `{"weights": {name: vector}, "modes": {mode: the coupling's own}, "learned":
    {mode or label: a penalty's own}}`. Tied weights are kept under the first data set's name.

    A *local* model is of a data set divided by its norm, with factors as the solver has them: in
    coordinates where a mode has a basis. `models` gives the user's units and sizes.

    If it has a `closed_form`, parameters may be NumPy arrays with leading batch axes, one member
    for each start. Its own leaves may then have batch axes too, one member for each problem.
    """

    terms: tuple[Term, ...]
    modes: tuple[Mode, ...]
    penalties: dict[str, Penalty]
    tied: bool = static()

    def term(self, name: str) -> Term:
        return self._by_name[0][name]

    def mode(self, name: str) -> Mode:
        return self._by_name[1][name]

    @functools.cached_property
    def _by_name(self) -> tuple[dict[str, Term], dict[str, Mode]]:
        return {t.name: t for t in self.terms}, {m.name: m for m in self.modes}

    @functools.cached_property
    def closed_form(self) -> bool:
        """Whether every update is a formula, so that a fit needs no autodiff and no compiler."""
        parts: list[Term | Mode] = [*self.terms, *self.modes]
        return not self.penalties and all(part.closed_form for part in parts)

    @functools.cached_property
    def evolving(self) -> dict[str, str]:
        """As in `Data`: for each mode that evolves, that of its slices."""
        return {term.evolving[1]: term.evolving[0] for term in self.terms if term.evolving}

    @property
    def shrunk(self) -> bool:
        """Whether its terms have priors. Either all do, or none."""
        return self.terms[0].prior is not None

    def batch(self, params: Tree) -> tuple[int, ...]:
        """The shape of the parameters' batch axes."""
        return next(iter(params["weights"].values())).shape[:-1] if self.closed_form else ()

    def loaded(self) -> "Objective":
        """With all data in memory."""
        return changed(self, terms=tuple(changed(t, form=t.form.loaded()) for t in self.terms))

    def resampled(self, frequencies: Array) -> "Objective":
        """With each sample counted so many times. Batch axes hold several draws."""
        terms = (changed(t, form=t.form.resampled(frequencies)) for t in self.terms)
        return changed(self, terms=tuple(terms))

    def rank(self, term: Term) -> int:
        return len(self.mode(term.modes[0]).layout.member(term.name).components)

    def bases(self, term: Term) -> list[Array | None]:
        return [self.mode(mode).bases.get(term.name) for mode in term.modes]

    def free_axes(self, term: Term) -> list[int]:
        """The axes whose columns can take any length without changing another factor."""
        return [
            axis
            for axis, mode in enumerate(term.modes)
            if len(term.axes(mode)) == 1 and self.mode(mode).is_free(term.name)
        ]

    @functools.cached_property
    def needs_weights(self) -> list[str]:
        """The data sets whose weights no free axis can stand in for."""
        return [t.name for t in self.terms if self.tied or t.prior or not self.free_axes(t)]

    @functools.cached_property
    def positive_weights(self) -> set[str]:
        return {
            self.terms[0].name if self.tied else t.name for t in self.terms if self.is_positive(t)
        }

    @functools.cached_property
    def exact_modes(self) -> set[str]:
        """The modes whose update is sure to lower the loss."""
        inexact = {
            m for t in self.terms for m in t.modes if not t.form.majorises or len(t.axes(m)) > 1
        }
        descending = {mode.name for mode in self.modes if mode.descends and not self.penalties}
        return descending.difference(inexact, self._penalised_modes)

    def is_positive(self, term: Term) -> bool:
        """Whether every mode of a term has a sign constraint, which its weights must not undo."""
        return all(
            any(c.signed for c in self.mode(m).constraints.on(term.name)) for m in term.modes
        )

    def feasible(self, params: Tree) -> Tree:
        """The nearest parameters at which the hard constraints hold."""
        modes = {
            m.name: m.constraints.feasible(params["modes"][m.name])
            for m in self.modes
            if m.constraints
        }
        weights = {key: abs(params["weights"][key]) for key in self.positive_weights}
        return params | {"modes": params["modes"] | modes, "weights": params["weights"] | weights}

    def penalty_labels(self) -> list[str]:
        """The modes and labels that have a user's term of the loss."""
        return [*self._penalised_modes, *self.penalties]

    @functools.cached_property
    def _penalised_modes(self) -> list[str]:
        return [mode.name for mode in self.modes if mode.coupling.overrides("penalty")]

    def weight_of(self, term: Term) -> tuple[str, Scalar]:
        """The key of a term's weights, and the number that they are multiplied by."""
        owner = self.terms[0] if self.tied else term
        return owner.name, 1 if owner is term else owner.form.scale / term.form.scale

    def by_weights(self, parts: Mapping[str, Array], power: int) -> dict[str, Array]:
        """Derivatives of a given order by each term's weights, as ones by the parameters."""
        if not self.tied:
            return dict(parts)
        scaled = (
            t.total(along(self.weight_of(t)[1], parts[t.name]) ** power * parts[t.name])
            for t in self.terms
        )
        return {self.terms[0].name: add_up(scaled)}

    @property
    def precisions(self) -> dict[str, Scalar]:
        return {term.name: term.precision for term in self.terms}

    @property
    def energy(self) -> Scalar:
        """The loss of a model of zero."""
        return sum(term.energy for term in self.terms)

    @property
    def cancelling(self) -> Scalar:
        """The part of `energy` in terms whose error is a difference of large numbers."""
        return sum(term.precision for term in self.terms if term.form.cancels)

    @property
    def floor(self) -> Scalar:
        """A loss that double precision cannot tell from that of an exact fit."""
        return defaults.EXACT_FIT * self.energy

    def rounding(self, error: Array) -> Array:
        return rounding(error, self.energy, self.cancelling)

    @property
    def offset(self) -> Scalar:
        """The part of the loss that compression has put out of reach."""
        return sum(term.precision * term.form.offset() for term in self.terms)

    @property
    def work(self) -> int:
        """Roughly the multiplications in one sweep over the factors."""
        return sum(map(self._work, self.terms))

    @property
    def numpy_work(self) -> int:
        """The `work`, with each term's counted as often as it is slower on NumPy."""
        return sum(term.form.numpy_slowdown * self._work(term) for term in self.terms)

    def _work(self, term: Term) -> int:
        rank = self.rank(term)
        return len(term.modes) * (term.form.work(rank) + (sum(term.form.shape) + rank) * rank**2)

    @property
    def size(self) -> int:
        """The entries of all factors."""
        return sum(sum(term.form.shape) * self.rank(term) for term in self.terms)

    @property
    def scratch(self) -> int:
        """Roughly the bytes that stepping one start needs."""
        return 32 * sum(term.form.work(1) for term in self.terms)

    def error(self, params: Tree) -> Array:
        """The loss less its `offset`, which would only cost the solvers precision."""
        local = self.local(params)
        errors = (term.total(term.each(Term.error, local[term.name])) for term in self.terms)
        total = add_up(errors)
        return total if self._is_costless else total + self.cost(params)

    @functools.cached_property
    def is_quadratic(self) -> bool:
        """Whether each term is its quadratic in any one factor, plus its error for no model."""
        return self.closed_form and all(
            t.prior is None and all(map(t.is_quadratic_in, t.modes)) and not t.form.evolving
            for t in self.terms
        )

    def error_from(self, params: Tree, solves: Mapping[str, tuple[Quadratic, Array]]) -> Array:
        """The `error` on NumPy, from each term's quadratic and its factor, if `is_quadratic`."""
        if (batch := self.batch(params)) not in self._at_zero:
            zero = {
                n: CP(0 * model.weights, model.factors) for n, model in self.local(params).items()
            }
            if not np.isfinite(at_zero := add_up(t.error(zero[t.name]) for t in self.terms)).all():
                return self.error(params)
            self._at_zero[batch] = at_zero
        total = self._at_zero[batch] + add_up(own.value(factor) for own, factor in solves.values())
        return total if self._is_costless else total + self.cost(params)

    @functools.cached_property
    def _at_zero(self) -> dict[tuple[int, ...], Array]:
        return {}

    def cost(self, params: Tree) -> Scalar:
        """The terms of the loss that come from couplings, constraints and penalties."""
        batch = len(self.batch(params))
        costs = sum(mode.cost(params["modes"][mode.name], batch) for mode in self.modes)
        return costs if self.closed_form else costs + sum(self.penalty_values(params).values())

    @functools.cached_property
    def _is_costless(self) -> bool:
        return self.closed_form and all(mode.is_costless for mode in self.modes)

    def error_and_gradient(self, params: Tree) -> tuple[Array, Tree]:
        if namespace(*params["weights"].values()) is not np:
            return value_and_gradient(self.error, params)
        return self.error(params), scaled(-2, self.descent(self.linearised(params)))

    def descent(self, linearised: Linearisation) -> Tree:
        """Minus half the gradient of the terms and the residuals."""
        (local, residuals), _, pull = linearised
        descents = {t.name: t.each(Term.descent, local[t.name]) for t in self.terms}
        return pull((descents, scaled(-1, residuals)))

    def linearised(self, params: Tree) -> Linearisation:
        """The local models and the modes' residuals, their Jacobian, and its adjoint."""

        def outputs(params: Tree) -> tuple[Models, Tree]:
            costly = (mode for mode in self.modes if not mode.is_costless)
            return self.local(params), [m.residuals(params["modes"][m.name]) for m in costly]

        if not self.closed_form:
            return linearise(outputs, params)
        jacobians = {mode.name: mode.jacobian(params["modes"][mode.name]) for mode in self.modes}

        def push(change: Tree) -> tuple[Models, Tree]:
            moves = {name: pair[0](change["modes"][name]) for name, pair in jacobians.items()}
            factors = {name: move[0] for name, move in moves.items()}
            return self._assembled(change["weights"], factors), {n: m[1] for n, m in moves.items()}

        def adjoint(images: tuple[Models, Tree]) -> Tree:
            (models, residuals), modes = images, {}
            for mode in self.modes:
                terms = map(self.term, mode.layout.names)
                sums = {
                    t.name: add_up(models[t.name].factors[k] for k in t.axes(mode.name))
                    for t in terms
                }
                modes[mode.name] = jacobians[mode.name][1]((sums, residuals[mode.name]))
            weights = self.by_weights({name: model.weights for name, model in models.items()}, 1)
            return {"weights": weights, "modes": modes, "learned": {}}

        residuals = {mode.name: mode.residuals(params["modes"][mode.name]) for mode in self.modes}
        return (self.local(params), residuals), push, adjoint

    def penalty_values(self, params: Tree) -> dict[str, Array]:
        """The users' terms of the loss, by mode or label."""
        learned = params["learned"]
        values = {
            m.name: m.coupling.penalty(m.layout, params["modes"][m.name], learned.get(m.name))
            for m in self.modes
        }
        models = self.models(params) if self.penalties else {}
        values |= {
            key: penalty(models, learned.get(key)) for key, penalty in self.penalties.items()
        }
        return {key: value for key, value in values.items() if value is not None}

    def penalty(self, params: Tree) -> float:
        """The sum of `penalty_values`, on the host. Users' functions always run compiled."""
        if not self.penalty_labels():
            return 0.0
        if not self.penalties:
            modes = {name: params["modes"][name] for name in self._penalised_modes}
            params = {"modes": modes, "learned": params["learned"]}
        return float(compiled(_total_penalty, self.for_penalties(), params))

    def for_penalties(self) -> "Objective":
        """Only what `penalty_values` needs: no data, and no mode that it does not look at."""
        if not self.penalties:
            return changed(self, terms=(), modes=tuple(map(self.mode, self._penalised_modes)))
        return changed(
            self, terms=tuple(changed(t, form=Dense(t.form.scale, None)) for t in self.terms)
        )

    def local(self, params: Tree) -> Models:
        factors = {mode.name: mode.factors(params["modes"][mode.name]) for mode in self.modes}
        return self._assembled(params["weights"], factors)

    def _assembled(self, every: Mapping[str, Array], factors: Mapping[str, Factors]) -> Models:
        """From the weights, and each mode's factors."""
        models = {}
        for term in self.terms:
            key, gain = self.weight_of(term)
            weights = every[key]
            if self.tied:
                weights = weights * (
                    namespace(gain).expand_dims(gain, -1) if np.ndim(gain) else gain
                )
            models[term.name] = CP(weights, [factors[m][term.name] for m in term.modes])
        return models

    def lifted(self, params: Tree) -> Models:
        """Local models at full size."""
        local = self.local(params)
        return {
            term.name: CP(weights, [lift(b, f) for b, f in zip(self.bases(term), factors)])
            for term in self.terms
            for weights, factors in [local[term.name]]
        }

    def lowered(self, models: Mapping[str, CP]) -> Models:
        """Local models from ones at full size."""
        return {
            term.name: CP(weights, [lower(b, f) for b, f in zip(self.bases(term), factors)])
            for term in self.terms
            for weights, factors in [models[term.name]]
        }

    def models(self, params: Tree) -> Models:
        """Models at full size and in the data's units, with unit-norm columns where allowed."""
        models = {}
        for name, model in self.lifted(params).items():
            term = self.term(name)
            kept = [k for k, mode in enumerate(term.modes) if self.mode(mode).keeps_scale(name)]
            weights, factors = normalise(model, skip=kept)
            for axis in kept:  # `Noisy` gives a data set's own parameter the latent lengths.
                if isinstance(self.mode(term.modes[axis]).coupling, Noisy):
                    given = params["modes"][term.modes[axis]].get(own(name), factors[axis])
                    weights = weights * column_norms(factors[axis]) / column_norms(given)
                    factors[axis] = given
            models[name] = CP(weights * term.form.scale, factors)
        return models

    def factors_in(self, mode: Mode, models: Mapping[str, CP]) -> dict[str, Array]:
        """Each data set's factor in one mode."""
        return {
            n: models[n].factors[self.term(n).modes.index(mode.name)] for n in mode.layout.names
        }

    def encode(self, local: Mapping[str, CP], keep: Tree = None) -> Tree:
        """The parameters of local models, or of nearby ones if the couplings forbid these.

        From `keep` come what penalties learned, and the parameters of some modes, at full size.
        """
        weights = {name: model.weights for name, model in local.items()}
        modes = {}
        for mode in self.modes:
            axes = {name: self.term(name).axes(mode.name) for name in mode.layout.names}
            if keep is not None and mode.name in keep["modes"]:
                modes[mode.name] = mode.lowered(keep["modes"][mode.name])
            else:
                modes[mode.name] = mode.params(self.factors_in(mode, local))
            for name, made in mode.factors(modes[mode.name]).items():
                for axis in axes[name]:
                    overlap = (made.conj() * local[name].factors[axis]).sum(axis=-2)
                    weights[name] = weights[name] * overlap / column_norms(made) ** 2
        if self.tied:
            shares = (t.precision * weights[t.name] / self.weight_of(t)[1] for t in self.terms)
            weights = {self.terms[0].name: add_up(shares) / sum(self.precisions.values())}
        learned = self.initial() if keep is None else keep["learned"]
        return self.feasible({"weights": weights, "modes": modes, "learned": learned})

    def initial(self) -> dict[str, Tree]:
        """The first values of all that penalties learn."""
        learned = {mode.name: mode.coupling.initial() for mode in self.modes}
        learned |= {label: penalty.initial for label, penalty in self.penalties.items()}
        return {key: value for key, value in learned.items() if value is not None}


def _total_penalty(objective: Objective, params: Tree) -> Scalar:
    return sum(objective.penalty_values(params).values())


def rounding(error: Array, energy: Scalar, cancelling: Scalar) -> Array:
    """The least change in an error that is not rounding: residuals are off by eps x the data."""
    eps = float(np.finfo(error.dtype).eps)
    blur = 8 * eps * energy**0.5
    return blur * abs(error) ** 0.5 + (8 * blur**2 + 2 * eps * cancelling)
