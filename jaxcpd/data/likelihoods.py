"""Deviances for counts and classes, as in generalised linear models."""

import abc
import math
from typing import Any, ClassVar, NamedTuple

import numpy as np

from jaxcpd import defaults
from jaxcpd.data.levels import check_positive, usable
from jaxcpd.data.losses import Expansion, Loss
from jaxcpd.data.stored import Values
from jaxcpd.linalg.arrays import Array, Scalar, namespace
from jaxcpd.linalg.node import changed


class Likelihood(Loss):
    """Twice the log-likelihood that a model loses against a perfect fit."""

    offset: Any = None

    deviance: ClassVar[bool] = True
    has_link: ClassVar[bool] = True

    @abc.abstractmethod
    def expansion(self, observed: Array, modelled: Array, sigma: Scalar) -> Expansion: ...

    def __call__(self, observed: Array, modelled: Array, sigma: Scalar) -> Array:
        return self.expansion(observed, modelled, sigma).losses

    def weights(self, observed: Array, modelled: Array, sigma: Scalar) -> Array:
        return self.expansion(observed, modelled, sigma).weights

    def descent(self, observed: Array, modelled: Array, sigma: Scalar) -> Array:
        return self.expansion(observed, modelled, sigma).descent

    @abc.abstractmethod
    def variance(self, modelled: Array, spread: Array, sigma: float) -> Array:
        """That of a new measurement, where the modelled value has a variance of `spread`."""


class Counts(Likelihood):
    """The model is of rates: counts over their offsets."""

    nonnegative: ClassVar[bool] = True

    def bind(self, name: str, values: Values, weighted: bool) -> Loss:
        if self.offset is None or usable(self.offset).all():
            return self
        check_positive(name, "offset", values, self.offset)
        return changed(self, offset=np.where(usable(self.offset), self.offset, 1.0))

    def check(self, name: str, block: Array) -> None:
        if block.dtype.kind == "c" or (block < 0).any():
            raise ValueError(
                f"Data set {name!r} has a {type(self).__name__} loss, so it must hold counts, 0 or "
                "more. Do not centre them."
            )

    def working(self, values: Array) -> Array:
        return values if self.offset is None else values / self.offset

    def mean(self, modelled: Array) -> Array:
        return modelled if self.offset is None else modelled * self.offset

    def constant(self, mean: Scalar) -> Scalar:
        return mean

    def exposure(self) -> Array | None:
        return self.offset

    def __call__(self, observed: Array, modelled: Array, sigma: Scalar) -> Array:
        counts, means = self.mean(observed), self.mean(modelled)
        return self._losses(counts, _Floored.of(means), sigma)

    def expansion(self, observed: Array, modelled: Array, sigma: Scalar) -> Expansion:
        """The weights are Newton's, but a zero count, where the loss is straight, gets some too."""
        counts, own = self.mean(observed), _Floored.of(self.mean(modelled))
        ratios = counts / own.means
        descent, least = ratios - 1, defaults.ZERO_COUNT_WEIGHT / (own.means + counts.mean())
        if own.short is not None:
            wall = own.wall
            descent, least = descent + ratios * own.short - wall * own.given, least + wall
        weights = namespace(ratios).maximum(ratios / own.means, least)
        if not isinstance(gain := self.mean(self._discount(own.means, sigma)), float):
            descent, weights = gain * descent, self.mean(gain) * weights
        return Expansion(self._losses(counts, own, sigma), descent, weights)

    def variance(self, modelled: Array, spread: Array, sigma: float) -> Array:
        means = np.maximum(self.mean(modelled), 0)
        return self.mean(self.mean(spread)) + sigma**2 * means / self._discount(means, sigma)

    @abc.abstractmethod
    def noise(self, observed: Array, modelled: Array, share: float) -> float:
        """The sigma that some entries show, if the fit has left a `share` of their freedom."""

    def _losses(self, counts: Array, own: "_Floored", sigma: Scalar) -> Array:
        losses = self._deviance(counts, own.means, sigma)
        if own.short is None:
            return losses
        below = own.short * (counts * (2 + own.short) - 2 * defaults.LEAST_MEAN)
        return losses + self._discount(0.0, sigma) * (below + own.wall * own.given**2)

    @abc.abstractmethod
    def _deviance(self, counts: Array, means: Array, sigma: Scalar) -> Array:
        """For means above zero."""

    @abc.abstractmethod
    def _discount(self, means: Any, sigma: Scalar) -> Any:
        """The loss's slope over that of Poisson's deviance."""


class Poisson(Counts):
    """The deviance of counts x with means m: 2 (m - x + x log(x / m)).

    Its variance is sigma^2 x m. So sigma^2 is the dispersion, estimated from the deviance and at
    least 1; `sigma=1` is a pure Poisson. The data set's factors are kept non-negative; where a
    coupling does not allow that, a steep wall keeps the means within about 0.01 of it. Below a mean
    of 1e-6 the logarithm is continued as a parabola, so that the loss is always finite.

    Args:
        offset: Multiplies the modelled mean, as sequencing depth does. It is no logarithm. It
            broadcasts against the values, by name if it is a `DataArray`.
    """

    closed_form: ClassVar[bool] = True

    def noise(self, observed: Array, modelled: Array, share: float) -> float:
        """Small means have a deviance below 1. Values that are not whole may be in any units."""
        counts = self.mean(observed)
        least = 1 if np.allclose(counts, counts.round(), 1e-6, 0) else 0
        least = least or defaults.NOISE_FLOOR**2 * counts.mean()
        return math.sqrt(max(self(observed, modelled, 1.0).mean() / share, least))

    def _deviance(self, counts: Array, means: Array, sigma: Scalar) -> Array:
        xp = namespace(counts, means)
        return 2 * (means - counts + counts * xp.log((counts + (counts == 0)) / means))

    def _discount(self, means: Any, sigma: Scalar) -> Any:
        return 1.0


class NegativeBinomial(Counts):
    """For counts with a variance of m + (sigma m)^2, as those of sequencing have.

    Sigma is here the coefficient of variation of a large count, estimated by maximum likelihood.
    With r = 1 / sigma^2, an entry adds 2 (x log(x / m) - (x + r) log((x + r) / (m + r))) to the
    loss. Factors, small means and `offset` are as under `Poisson`.
    """

    closed_form: ClassVar[bool] = True

    def noise(self, observed: Array, modelled: Array, share: float) -> float:
        from scipy.optimize import minimize_scalar
        from scipy.special import gammaln

        counts, means = self.mean(observed), _Floored.of(self.mean(modelled)).means

        def cost(log_sigma: float) -> float:
            r = math.exp(-2 * log_sigma)
            ways = gammaln(counts + r) - gammaln(r) - counts * np.log(r + means)
            return -(ways - r * np.log1p(means / r)).mean()

        least, most = defaults.VARIATION
        bounds = math.log(least / max(counts.mean(), 1) ** 0.5), math.log(most)
        return (
            math.exp(minimize_scalar(cost, bounds=bounds, options={"xatol": 1e-3}).x) / share**0.5
        )

    def _deviance(self, counts: Array, means: Array, sigma: Scalar) -> Array:
        """Times sigma^2, and in a form that does not cancel for large counts."""
        xp, errors, a = namespace(counts, means), counts - means, sigma**2
        ratio = xp.where(counts > 0, errors / (means * (1 + a * counts)), 0)
        return 2 * (a * counts * xp.log1p(ratio) - xp.log((1 + a * counts) / (1 + a * means)))

    def _discount(self, means: Any, sigma: Scalar) -> Any:
        return sigma**2 / (1 + sigma**2 * means)


class Bernoulli(Likelihood):
    """The deviance of classes 0 and 1: -2 log p of the class that was seen.

    The model is of the log odds, and sigma is 1 unless given. Classes that the model separates
    would send it to infinity, so log odds beyond 30 either way add their excess squared, over 100.

    Args:
        offset: Is added to the log odds. `center` sets it to those of the base rate.
    """

    sigma: ClassVar[float | None] = 1.0
    closed_form: ClassVar[bool] = True

    def bind(self, name: str, values: Values, weighted: bool) -> Loss:
        if self.offset is None:
            return self
        with np.errstate(over="ignore"):
            check_positive(name, "exponential of the offset", values, np.exp(self.offset))
        return changed(self, offset=np.where(np.isfinite(self.offset), self.offset, 0.0))

    def centred(self, mean: Array, count: Array) -> "Bernoulli":
        """Half a sample of each class keeps the log odds finite."""
        share = (np.nan_to_num(mean) * count + 0.5) / (count + 1)
        return Bernoulli(np.log(share / (1 - share)))

    def check(self, name: str, block: Array) -> None:
        if block.dtype.kind == "c" or (abs(block * (1 - block)) > 0).any():
            raise ValueError(
                f"Data set {name!r} has a Bernoulli loss, so it must hold only 0, 1 or NaN. Give "
                "each class a column."
            )

    def working(self, values: Array) -> Array:
        """The log odds after about one Newton step from 0."""
        return 4 * (values - self._base)

    def mean(self, modelled: Array) -> Array:
        return _logistic(self._odds(modelled))

    def limit(self) -> float:
        return defaults.SURE_ODDS

    def constant(self, mean: Scalar) -> Scalar:
        with np.errstate(divide="ignore"):
            return np.clip(
                2 * np.arctanh(np.clip(mean / 2, -1, 1)), -defaults.SURE_ODDS, defaults.SURE_ODDS
            )

    def expansion(self, observed: Array, modelled: Array, sigma: Scalar) -> Expansion:
        xp, signs = namespace(observed, modelled), observed / 2 + 2 * self._base - 1
        surprise = xp.logaddexp(0, -signs * self._odds(modelled))
        wrong = -xp.expm1(-surprise)
        excess = modelled - xp.clip(modelled, -defaults.SURE_ODDS, defaults.SURE_ODDS)
        weights = wrong * xp.maximum(1 - wrong, defaults.WRONG_CLASS_WEIGHT)
        return Expansion(
            2 * surprise + defaults.ODDS_WALL * excess**2,
            signs * wrong - defaults.ODDS_WALL * excess,
            xp.where(excess != 0, defaults.ODDS_WALL, defaults.SURE_CLASS_WEIGHT) + weights,
        )

    def variance(self, modelled: Array, spread: Array, sigma: float) -> Array:
        return self.mean(modelled) * _logistic(-self._odds(modelled))

    def _odds(self, modelled: Array) -> Array:
        return modelled if self.offset is None else modelled + self.offset

    @property
    def _base(self) -> Scalar:
        return 0.5 if self.offset is None else _logistic(self.offset)


def _logistic(odds: Array) -> Array:
    xp = namespace(odds)
    return xp.exp(-xp.logaddexp(0, -odds))


class _Floored(NamedTuple):
    """The `means` that a logarithm takes, and the share by which the `given` ones are `short`.

    That is `None` if it is known to be zero throughout, which halves the work.
    """

    given: Array
    means: Array
    short: Array | None

    @classmethod
    def of(cls, given: Array) -> "_Floored":
        if (xp := namespace(given)) is np and np.min(given) >= defaults.LEAST_MEAN:
            return cls(given, given, None)
        means = xp.maximum(given, defaults.LEAST_MEAN)
        return cls(given, means, (means - given) / defaults.LEAST_MEAN)

    @property
    def wall(self) -> Array:
        return (self.given < 0).astype(self.given.dtype) / defaults.LEAST_MEAN**0.5
