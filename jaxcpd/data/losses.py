"""What a loss other than squared error provides; Huber's, and users' own."""

import abc
import functools
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxcpd import defaults
from jaxcpd.data.checks import positive
from jaxcpd.data.function import Function
from jaxcpd.data.stored import Index, Values, part_of
from jaxcpd.linalg.arrays import Array, Scalar, along, namespace, squared
from jaxcpd.linalg.node import Node, changed, static
from jaxcpd.linalg.programs import compiled
from jaxcpd.linalg.trees import value_and_gradient


class Expansion(NamedTuple):
    """A loss near a model, entry by entry: the results of the three methods of `Loss`."""

    losses: Array
    descent: Array
    weights: Array


class Loss(Node):
    """What takes the place of each entry's squared error, in the data's own units.

    The data set's term is weight x the sum over observed entries / sigma^2. What it gets as
    `observed` are the `working` values.
    """

    deviance: ClassVar[bool] = False
    """Whether residuals and the explained share are measured by it, and not by squared error."""

    has_link: ClassVar[bool] = False
    """Whether it is a `Likelihood`, whose model need not be in the units of the data."""

    nonnegative: ClassVar[bool] = False
    """Whether the model must be non-negative. The data set's factors are then constrained so."""

    resistant: ClassVar[bool] = False
    """Whether sigma is to be estimated, and starts are to be made, in ways that ignore outliers."""

    majorises: ClassVar[bool] = False
    """Whether squared error under its `weights` is nowhere below it."""

    closed_form: ClassVar[bool] = False
    """Whether its methods take NumPy arrays, with batch axes or padded with missing entries."""

    sigma: ClassVar[float | None] = None
    """The sigma to use if none is given; `None` to estimate it."""

    offset = None

    @abc.abstractmethod
    def __call__(self, observed: Array, modelled: Array, sigma: Scalar) -> Array:
        """Each entry's loss, or their sum. `sigma` broadcasts against the entries."""

    @abc.abstractmethod
    def weights(self, observed: Array, modelled: Array, sigma: Scalar) -> Array:
        """Positive weights for which weighted squared error curves about as the loss does."""

    def descent(self, observed: Array, modelled: Array, sigma: Scalar) -> Array:
        """Minus half the gradient in the modelled values."""
        return -0.5 * value_and_gradient(lambda m: self(observed, m, sigma).sum(), modelled)[1]

    def expansion(self, observed: Array, modelled: Array, sigma: Scalar) -> Expansion:
        """All three at once, for a loss in which they share work."""
        return Expansion(
            *(f(observed, modelled, sigma) for f in (self, self.descent, self.weights))
        )

    @property
    def entrywise(self) -> bool:
        """Whether it gives the same on parts of an array as on the whole."""
        return True

    def bind(self, name: str, values: Values, weighted: bool) -> "Loss":
        """Check it against a data set's shape and type, and whether entries are `weighted`."""
        return self

    def check(self, name: str, block: Array) -> None:
        """Refuse values that it cannot take."""

    def working(self, values: Array) -> Array:
        """The data in the units of the model, so that least squares on it gives a start."""
        return values

    def mean(self, modelled: Array) -> Array:
        """The data to expect of a model."""
        return modelled

    def constant(self, mean: Scalar) -> Scalar:
        """The model that explains nothing of working values with this mean."""
        return 0.0

    def exposure(self) -> Array | None:
        """What each working value counts for in their mean, unless all count alike."""
        return None

    def limit(self) -> float:
        """The size that a modelled value passes only if the data would have it infinite."""
        return np.inf

    def typical_weight(self, mean: Array, sigma: Scalar) -> float:
        return float(np.mean(self.weights(mean, mean, sigma)))

    def with_offset(self, change: Callable[[Any], Array]) -> Self:
        """With a change to any array that it has for the entries."""
        return self if self.offset is None else changed(self, offset=change(self.offset))

    def part(self, index: Index) -> Self:
        """For one block of the data."""
        return self.with_offset(lambda offset: part_of(offset, index))


class Huber(Loss):
    """Squared error up to t = `threshold` x sigma, and 2 t |error| - t^2 beyond.

    An outlier pulls no harder than an error of t. Sigma is estimated from the median error.
    """

    threshold: Scalar

    resistant: ClassVar[bool] = True
    majorises: ClassVar[bool] = True
    closed_form: ClassVar[bool] = True

    def __init__(self, threshold: float = defaults.HUBER) -> None:
        self.threshold = positive(threshold, "The threshold of Huber")

    def __call__(self, observed: Array, modelled: Array, sigma: Scalar) -> Array:
        return self.expansion(observed, modelled, sigma).losses

    def weights(self, observed: Array, modelled: Array, sigma: Scalar) -> Array:
        return self._weights(observed - modelled, sigma)

    def descent(self, observed: Array, modelled: Array, sigma: Scalar) -> Array:
        errors = observed - modelled
        return self._weights(errors, sigma) * errors

    def expansion(self, observed: Array, modelled: Array, sigma: Scalar) -> Expansion:
        errors = observed - modelled
        weights = self._weights(errors, sigma)
        descent = weights * errors
        return Expansion((descent.conj() * (2 * errors - descent)).real, descent, weights)

    def _weights(self, errors: Array, sigma: Scalar) -> Array:
        xp, limit = namespace(errors), along(self.threshold, errors) * sigma
        if xp is np:
            return limit / np.maximum(abs(errors), limit)
        return limit / xp.sqrt(xp.maximum(squared(errors), limit**2))  # Smooth at an error of 0.


class OwnLoss(Loss):
    """A user's JAX function of (observed, modelled), entry by entry."""

    function: Function
    order: int = static()

    deviance: ClassVar[bool] = True

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.order = Function.of(function, "loss"), 1

    @functools.cached_property
    def entrywise(self) -> bool:
        """Tried on a small array and its last corner, which fails if it has an array of its own, or
        looks at positions or at other entries."""

        def slopes(entries: np.ndarray) -> Array:
            return compiled(Loss.descent, self, entries[0], entries[1], 1.0)

        entries = np.random.default_rng(0).uniform(0.1, 0.9, (2,) + (3,) * self.order)
        corner: Any = (..., *[slice(1, None)] * self.order)
        try:
            with jax.enable_x64(True):
                whole, part = np.asarray(slopes(entries)), slopes(entries[corner])
        except Exception:
            return False
        return np.allclose(whole[corner], part, rtol=1e-12, atol=0)

    def bind(self, name: str, values: Values, weighted: bool) -> Loss:
        if values.dtype.kind == "c":
            raise TypeError(f"Data set {name!r} is complex; a loss of your own needs real data.")
        shape = tuple(values.shape)
        array, what = jax.ShapeDtypeStruct(shape, float), f"The loss of data set {name!r}"
        shapes = [shape] if weighted else [shape, ()]
        function = self.function.checked(what, shapes, array, array)
        return changed(self, function=function, order=len(shape))

    def __call__(self, observed: Array, modelled: Array, sigma: Scalar) -> Array:
        return self.function(observed, modelled)

    def weights(self, observed: Array, modelled: Array, sigma: Scalar) -> Array:
        """The greater of the curvature and the slope over the error, which bounds a robust loss."""
        slope_of = jax.grad(lambda modelled: self.function(observed, modelled).sum())
        slope, curvature = jax.jvp(slope_of, (modelled,), (jnp.ones_like(modelled),))
        secant = jnp.abs(slope) / jnp.maximum(jnp.abs(modelled - observed), 1e-3 * sigma)
        weights = jnp.nan_to_num(jnp.maximum(curvature, secant) / 2, posinf=0)
        return jnp.maximum(weights, 1e-6 * weights.mean())


def as_loss(loss: Any) -> Loss | None:
    if isinstance(loss, type):
        raise TypeError(f"loss must be an instance, such as {loss.__name__}(), not the class.")
    return loss if loss is None or isinstance(loss, Loss) else OwnLoss(loss)
