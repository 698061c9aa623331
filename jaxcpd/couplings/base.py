"""What a coupling must say about one mode."""

import abc
from collections.abc import Callable, Mapping
from typing import ClassVar, Literal, NamedTuple, TypeAlias

import jax
import numpy as np

from jaxcpd.couplings.block import Block, Factors, Jacobian, Params
from jaxcpd.couplings.layout import Layout
from jaxcpd.linalg.arrays import Array, Scalar, Tree, column_norms
from jaxcpd.linalg.metric import Metric
from jaxcpd.linalg.node import Node
from jaxcpd.linalg.solves import Quadratic, diagonal, mean_gram

Basis: TypeAlias = Literal["common", "union", "own", "latent", "slices", "none"]


class Target(NamedTuple):
    """Columns of a parameter (`None` for all) that a constraint acts on, and who sees them."""

    key: str
    columns: tuple[int, ...] | None
    names: tuple[str, ...]


class Context(NamedTuple):
    """What is known when a coupling is bound to a mode."""

    dtype: np.dtype
    count_shared: Callable[[], int]
    """Estimates, from the data, how many components the mode's data sets have in common."""
    constrained: bool = False
    """Whether the mode is to have constraints, all of which can use a `metric`."""
    projections: tuple[str, ...] = ()
    """The classes of its constraints that need projecting onto."""


class Coupling(Node):
    """How the factors of one mode are built from parameters, and what that costs.

    A subclass needs `params` and `factors`. Most that go further override only `update` for a
    closed form, `residuals` or `penalty` for a cost, and `basis`. Every default is right for a mode
    of one length whose factors correspond column by column. Arrays among its fields are leaves of
    the problem. Methods are called under `jit` and also with NumPy arrays. `check_coupling` tests a
    subclass against this contract.
    """

    linear: ClassVar[bool] = False
    """Whether `update` is sure to lower the loss. If not, ALS shortens steps that raise it."""

    binds: ClassVar[bool] = True
    """Whether corresponding columns are built from common parameters."""

    averages: ClassVar[bool] = False
    """Whether the averaged updates of `ALS` apply. Elsewhere they mean the exact one."""

    rowwise: ClassVar[bool] = False
    """Whether each row of a factor is a row of a parameter, and `inverse` is exact."""

    renumbers: ClassVar[bool] = False
    """Whether the coupling, rather than `rank`, says which components are the same."""

    closed_form: ClassVar[bool] = False
    """Whether its methods all take NumPy arrays with batch axes, and it has a `jacobian`, as a
    `LinearCoupling` does.

    A subclass must say so again, or it gets the general update.
    """

    @abc.abstractmethod
    def params(self, layout: Layout, factors: Factors) -> Params:
        """Parameters for these unit-norm factors, or for nearby ones if the coupling forbids them.

        The length and sign of each column need not be kept: the weights make up for them.
        """

    @abc.abstractmethod
    def factors(self, layout: Layout, params: Params) -> Factors:
        """Each data set's factor."""

    def nonnegative(self, layout: Layout, params: Params, factors: Factors) -> Params:
        """On the host, better `params` for a non-negative latent factor than clipping gives."""
        return params

    def latent(self, layout: Layout, params: Params) -> Array | None:
        """The common factor, if there is one."""
        return params.get("latent")

    def shortest(self, layout: Layout, latent: np.ndarray) -> np.ndarray:
        """The latent factor, at full size, less any part that no data set's factor shows."""
        return latent

    def scale(self, latent: Array) -> Array:
        """The length of each latent column as `factors` uses it."""
        return column_norms(latent)

    def residuals(self, layout: Layout, params: Params) -> Tree:
        """Arrays whose sum of squares is added to the loss. Every solver handles these."""
        return {}

    def penalty(self, layout: Layout, params: Params, learned: Tree) -> Array | None:
        """Any other term of the loss. ALS handles it only if `update` is overridden."""
        return None

    def without_penalty(self) -> "Coupling":
        """A coupling with the same parameters and no `penalty`; or itself, if none is known."""
        return self

    def proximal(self, layout: Layout, point: Params, stiffness: Params, anchor: Params) -> Params:
        """The parameters Z that minimise sum(stiffness x |Z - point|^2) plus the `cost`.

        Define it for a cost with kinks, such as an l1 norm. `anchor` has the present parameters.
        """
        return point

    def cost(self, layout: Layout, params: Params) -> Scalar:
        """The term of the loss that `proximal` accounts for."""
        return 0.0

    @property
    def granularity(self) -> Literal["column", "matrix"]:
        """Whether `proximal` can take a stiffness for each column, or only one for a parameter."""
        return "matrix"

    @property
    def odd(self) -> bool:
        """Whether a change of sign in a latent column is one in every factor, at no cost."""
        return self.linear

    @property
    def shares_rows(self) -> bool:
        """Whether a new index has one row of scores for all data sets, as `transform` assumes."""
        return self.rowwise and self.binds

    def slack(self, layout: Layout, name: str) -> Scalar:
        """If it `shares_rows`, the variance of a unit-norm column's entry about the latent's."""
        return 0.0

    def overrides(self, method: str) -> bool:
        """Whether a method is defined no further up the class tree than `penalty` is."""
        owner = next(c for c in type(self).__mro__ if {method, "penalty"} & set(vars(c)))
        return owner is not Coupling and method in vars(owner)

    def initial(self) -> Tree:
        """The first value of what `penalty` learns."""
        return None

    def basis(self, layout: Layout) -> Basis:
        """The basis to compress with.

        Under "common" (one subspace for all), "union" (one basis that spans each data set's
        subspace) and "own", the methods may get coordinates in place of factors. Under "none" they
        always get full-size factors, while the data is still compressed. "latent" is for `Linear`,
        and "slices" for an evolving mode.
        """
        return "none"

    def columns(self, layout: Layout) -> dict[str, tuple[int, ...]]:
        """A number for each column of each factor; columns that correspond have the same one."""
        return layout.components

    def aligns(self, name: str) -> bool:
        """Whether a data set's indices are the latent ones, and so are matched by label."""
        return True

    def bind(self, layout: Layout, context: Context) -> "Coupling":
        """Check that the coupling suits the mode, and return it ready for use."""
        layout.require_one_length()
        return self

    def describe(self) -> str:
        return type(self).__name__

    def carry(
        self, columns: np.ndarray, source: str, target: str, rough: bool
    ) -> np.ndarray | None:
        """What one data set's columns are in another, if that follows; it guides the starts.

        A `rough` answer need only be good enough to tell components apart.
        """
        return None

    def targets(self, layout: Layout, name: str | None, spreads: bool) -> list[Target]:
        """Where a constraint on one data set's factor, or (`None`) on the mode, is to act.

        One that `spreads` is about a column's shape alone, and suits copies of the latent factor.
        """
        columns = self.columns(layout)
        own = None if name is None else columns[name]
        names = tuple(n for n in columns if own is None or set(own) & set(columns[n]))
        return [Target("latent", own, names)]

    def notes(self, layout: Layout) -> list[str]:
        """What the user must be warned of."""
        return []

    def unseen(self, layout: Layout, seen: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The entries of each factor that no data determines, given the rows that have data."""
        columns = self.columns(layout)
        return {
            name: np.stack(
                [~np.any([seen[n] for n in seen if k in columns[n]], axis=0) for k in own], axis=1
            )
            for name, own in columns.items()
        }

    def undetermined(self, layout: Layout, seen: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The rows of each factor that have no data, and that the rest does not settle."""
        return {}

    def inverse(self, layout: Layout, params: Params, grams: Factors) -> Callable[[Params], Params]:
        """A positive definite approximation to the inverse of the block's curvature.

        `grams` has each factor's Gram matrix, times its data set's precision. The closer this is,
        the fewer steps every solver takes.
        """
        size = sum(diagonal(mean_gram(gram)).mean() for gram in grams.values())
        return lambda descent: jax.tree.map(lambda x: x / size, descent)

    def metric(self, layout: Layout, params: Params, grams: Factors) -> Metric | None:
        """A bound on the curvature in its only parameter, "latent", to use in place of ADMM."""
        return None

    def update(self, layout: Layout, params: Params, quadratics: Mapping[str, Quadratic]) -> Params:
        """The ALS update: parameters that lower the factors' quadratics plus the residuals."""
        for keys in self.stages(layout):
            params = Block(self, layout, params, quadratics).minimiser(keys)
        return params

    def stages(self, layout: Layout) -> list[list[str] | None]:
        """The groups of parameters that the default `update` solves for in turn; `None` is all."""
        return [None]

    def stackable(self, layout: Layout) -> "Coupling | None":
        """A coupling with the same parameters and loss that can run under `vmap` over data sets.

        Without one, compile time grows with their number. It must keep whatever differs between
        them in dicts by name, key its residuals by name and its own parameters by `"own:" + name`,
        and add up over data sets with `layout.total`.
        """
        return None


class LinearCoupling(Coupling):
    """The factors are a linear function of the parameters."""

    linear: ClassVar[bool] = True

    @abc.abstractmethod
    def adjoint(self, layout: Layout, matrices: Factors) -> Params:
        """The adjoint of `factors`."""

    def jacobian(self, layout: Layout, params: Params) -> Jacobian:
        return (
            lambda change: (dict(self.factors(layout, change)), {}),
            lambda images: self.adjoint(layout, images[0]),
        )


def own(name: str) -> str:
    """The key of a parameter that belongs to one data set."""
    return f"own:{name}"


def stackable(coupling: Coupling, layout: Layout) -> Coupling | None:
    """The coupling's `stackable` form, unless a subclass has changed what that stands for."""
    methods = {"stackable", "factors", "residuals", "penalty", "inverse", "stages", "update"}
    methods.add("proximal")
    last = next(kind for kind in type(coupling).__mro__ if methods & set(vars(kind)))
    return coupling.stackable(layout) if "stackable" in vars(last) else None
