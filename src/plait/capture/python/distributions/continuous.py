"""The continuous distributions of one variable, in standard form."""

from __future__ import annotations

import functools
import math
from typing import Any, ClassVar

import numpy as np

from plait.capture.numpy.ufuncs import where
from plait.capture.python.distributions.family import Continuous
from plait.capture.python.distributions.terms import (
    LOG_ROOT_TAU,
    beta_density,
    call,
    gamma_density,
    log_beta,
    log_odds_term,
    log_one_minus_exp,
    log_rising,
    size_of,
    sloped,
    special,
)

_LOG_2, _LOG_PI = math.log(2), math.log(math.pi)
_LOG_OF_UNDERFLOW = -1075 * _LOG_2


@functools.cache
def _underflows(method: Any, *far_out: float) -> bool:
    with np.errstate(all="ignore"):
        return bool(np.isinf(method(*far_out)))


def _lost_if_tiny(logarithm: Any, method: Any, *far_out: float) -> Any:
    """Where SciPy takes the logarithm of what has underflowed. The slope stays the true one."""
    is_lost = (logarithm < _LOG_OF_UNDERFLOW) & _underflows(method, *far_out)
    return logarithm + where(is_lost, -np.inf, 0.0)


class Symmetric(Continuous):
    def sf(self, x: Any) -> Any:
        return self.cdf(-x)

    def logsf(self, x: Any) -> Any:
        return self.logcdf(-x)

    def isf(self, q: Any) -> Any:
        return -self.ppf(q)


class Hazard(Continuous):
    """One that is given by the logarithm of its survival function."""

    def cdf(self, x: Any) -> Any:
        return -np.expm1(self.logsf(x))

    def sf(self, x: Any) -> Any:
        return np.exp(self.logsf(x))

    def logcdf(self, x: Any) -> Any:
        return log_one_minus_exp(self.logsf(x))


class Normal(Symmetric, name="norm"):
    def logpdf(self, x: Any) -> Any:
        return -0.5 * (x * x) - LOG_ROOT_TAU

    def cdf(self, x: Any) -> Any:
        return special.ndtr(x)

    def logcdf(self, x: Any) -> Any:
        return special.log_ndtr(x)

    def ppf(self, q: Any) -> Any:
        return special.ndtri(q)


class HalfNormal(Continuous, name="halfnorm"):
    def logpdf(self, x: Any) -> Any:
        return Normal().logpdf(x) + _LOG_2

    def cdf(self, x: Any) -> Any:
        return special.erf(x * math.sqrt(0.5))

    def sf(self, x: Any) -> Any:
        return 2 * special.ndtr(-x)

    def ppf(self, q: Any) -> Any:
        return math.sqrt(2) * special.erfinv(q)

    def isf(self, q: Any) -> Any:
        return -special.ndtri(q / 2)


class LogNormal(Continuous, name="lognorm"):
    s: Any
    has_edges: ClassVar = False

    def logpdf(self, x: Any) -> Any:
        logarithm = np.log(x)
        return Normal().logpdf(logarithm / self.s) - logarithm - np.log(self.s)

    def cdf(self, x: Any) -> Any:
        return special.ndtr(np.log(x) / self.s)

    def sf(self, x: Any) -> Any:
        return special.ndtr(-np.log(x) / self.s)

    def logcdf(self, x: Any) -> Any:
        return special.log_ndtr(np.log(x) / self.s)

    def logsf(self, x: Any) -> Any:
        return special.log_ndtr(-np.log(x) / self.s)

    def ppf(self, q: Any) -> Any:
        return np.exp(self.s * special.ndtri(q))

    def isf(self, q: Any) -> Any:
        return np.exp(-self.s * special.ndtri(q))


def _log_normal_below(x: Any) -> Any:
    """An infinite bound is a constant, even if it was computed from what varies."""
    return where(np.isinf(x), where(x < 0, -np.inf, 0.0), special.log_ndtr(x))


def _log_normal_between(low: Any, high: Any) -> Any:
    """An interval on the right is mirrored, since only the left tail keeps its digits."""
    near = _log_normal_below(where(low > 0, -low, high))
    far = _log_normal_below(where(low > 0, -high, low))
    return near + where(far == -np.inf, 0.0, log_one_minus_exp(far - near))


def _log_of_share(logarithm: Any, of_rest: Any) -> Any:
    return where(logarithm < -_LOG_2, logarithm, np.log1p(-np.exp(of_rest)))


class TruncatedNormal(Continuous, name="truncnorm"):
    a: Any
    b: Any

    def is_valid(self) -> Any:
        return self.a < self.b

    def support(self) -> tuple[Any, Any]:
        return self.a, self.b

    def _log_share(self, low: Any, high: Any) -> Any:
        return _log_normal_between(low, high) - _log_normal_between(self.a, self.b)

    def logpdf(self, x: Any) -> Any:
        return Normal().logpdf(x) - _log_normal_between(self.a, self.b)

    def cdf(self, x: Any) -> Any:
        return np.exp(self._log_share(self.a, x))

    def sf(self, x: Any) -> Any:
        return np.exp(self._log_share(x, self.b))

    def logcdf(self, x: Any) -> Any:
        return _log_of_share(self._log_share(self.a, x), self._log_share(x, self.b))

    def logsf(self, x: Any) -> Any:
        return _log_of_share(self._log_share(x, self.b), self._log_share(self.a, x))

    def ppf(self, q: Any) -> Any:
        is_left = self.a < 0
        cut_off = _log_normal_below(where(is_left, self.a, -self.b))
        kept = where(is_left, np.log(q), np.log1p(-q)) + _log_normal_between(self.a, self.b)
        x = call(
            sloped,
            np.logaddexp(cut_off, kept),
            lambda level: special.ndtri_exp(level),
            lambda x, level: np.exp(level - Normal().logpdf(x)),
            (),
        )
        return where(is_left, x, -x)

    def isf(self, q: Any) -> Any:
        return -TruncatedNormal(-self.b, -self.a).ppf(q)


class StudentT(Symmetric, name="t"):
    df: Any

    def logpdf(self, x: Any) -> Any:
        df = self.df
        height = log_rising(df / 2, 0.5) - (np.log(df) + _LOG_PI) / 2
        return where(df == np.inf, Normal().logpdf(x), height - (df + 1) / 2 * np.log1p(x * x / df))

    def cdf(self, x: Any) -> Any:
        return self.area("stdtr", x)

    def ppf(self, q: Any) -> Any:
        return self.quantile("stdtrit", q)


class Cauchy(Symmetric, name="cauchy"):
    def pdf(self, x: Any) -> Any:
        return 1 / math.pi / (1 + x * x)

    def logpdf(self, x: Any) -> Any:
        size = size_of(x)
        return -_LOG_PI - where(size < 1e100, np.log1p(x * x), 2 * np.log(size))

    def cdf(self, x: Any) -> Any:
        return np.arctan2(1, -x) / math.pi

    def ppf(self, q: Any) -> Any:
        """The angle is measured from the nearest of the centre and the two ends."""
        in_tails = -1 / np.tan(math.pi * (q - np.rint(q)))
        return where((q > 0.25) & (q < 0.75), np.tan(math.pi * (q - 0.5)), in_tails)


class HalfCauchy(Continuous, name="halfcauchy"):
    def pdf(self, x: Any) -> Any:
        return 2 * Cauchy().pdf(x)

    def logpdf(self, x: Any) -> Any:
        return _LOG_2 - _LOG_PI - np.log1p(x * x)

    def cdf(self, x: Any) -> Any:
        return np.arctan(x) * (2 / math.pi)

    def sf(self, x: Any) -> Any:
        return 2 * Cauchy().sf(x)

    def ppf(self, q: Any) -> Any:
        return np.tan(q * (math.pi / 2))

    def isf(self, q: Any) -> Any:
        return 1 / np.tan(q * (math.pi / 2))


class Laplace(Symmetric, name="laplace"):
    def pdf(self, x: Any) -> Any:
        return np.exp(-abs(x)) / 2

    def logpdf(self, x: Any) -> Any:
        return _lost_if_tiny(-abs(x) - _LOG_2, self.original.logpdf, 1e3)

    def cdf(self, x: Any) -> Any:
        tail = np.exp(-size_of(x)) / 2
        return where(x < 0, tail, 1 - tail)

    def ppf(self, q: Any) -> Any:
        return where(q > 0.5, -1.0, 1.0) * np.log(2 * where(q > 0.5, 1 - q, q))


class Logistic(Symmetric, name="logistic"):
    def logpdf(self, x: Any) -> Any:
        size = size_of(x)
        return -size - 2 * np.log1p(np.exp(-size))

    def cdf(self, x: Any) -> Any:
        return special.expit(x)

    def logcdf(self, x: Any) -> Any:
        return special.log_expit(x)

    def ppf(self, q: Any) -> Any:
        return special.logit(q)


class Uniform(Continuous, name="uniform"):
    def logpdf(self, x: Any) -> Any:
        return np.float64(0)

    def cdf(self, x: Any) -> Any:
        return x

    def ppf(self, q: Any) -> Any:
        return q

    def isf(self, q: Any) -> Any:
        return 1 - q


class Exponential(Hazard, name="expon"):
    def logpdf(self, x: Any) -> Any:
        return -x

    def logsf(self, x: Any) -> Any:
        return -x

    def ppf(self, q: Any) -> Any:
        return -np.log1p(-q)

    def isf(self, q: Any) -> Any:
        return -np.log(q)


class Weibull(Hazard, name="weibull_min"):
    c: Any

    def pdf(self, x: Any) -> Any:
        return self.c * x ** (self.c - 1) * self.sf(x)

    def logpdf(self, x: Any) -> Any:
        return np.log(self.c) + special.xlogy(self.c - 1, x) + self.logsf(x)

    def logsf(self, x: Any) -> Any:
        return -(x**self.c)

    def ppf(self, q: Any) -> Any:
        return Exponential().ppf(q) ** (1 / self.c)

    def isf(self, q: Any) -> Any:
        return Exponential().isf(q) ** (1 / self.c)


class Rayleigh(Hazard, name="rayleigh"):
    has_edges: ClassVar = False

    def logpdf(self, x: Any) -> Any:
        return np.log(x) + self.logsf(x)

    def logsf(self, x: Any) -> Any:
        return -0.5 * x * x

    def ppf(self, q: Any) -> Any:
        return np.sqrt(2 * Exponential().ppf(q))

    def isf(self, q: Any) -> Any:
        return np.sqrt(2 * Exponential().isf(q))


class Pareto(Hazard, name="pareto"):
    b: Any

    def pdf(self, x: Any) -> Any:
        return self.b * x ** (-1 - self.b)

    def logpdf(self, x: Any) -> Any:
        return _lost_if_tiny(np.log(self.b) - special.xlogy(self.b + 1, x), self.original.logpdf, 1e300, 2.0)

    def logsf(self, x: Any) -> Any:
        return _lost_if_tiny(-self.b * np.log(x), self.original.logsf, 1e300, 2.0)

    def ppf(self, q: Any) -> Any:
        return np.exp(Exponential().ppf(q) / self.b)

    def isf(self, q: Any) -> Any:
        return q ** (-1 / self.b)


class LeftGumbel(Hazard, name="gumbel_l"):
    def logpdf(self, x: Any) -> Any:
        return x + self.logsf(x)

    def logsf(self, x: Any) -> Any:
        return -np.exp(x)

    def ppf(self, q: Any) -> Any:
        return np.log(Exponential().ppf(q))

    def isf(self, q: Any) -> Any:
        return np.log(Exponential().isf(q))


class RightGumbel(Continuous, name="gumbel_r"):
    def logpdf(self, x: Any) -> Any:
        return LeftGumbel().logpdf(-x)

    def cdf(self, x: Any) -> Any:
        return LeftGumbel().sf(-x)

    def sf(self, x: Any) -> Any:
        return LeftGumbel().cdf(-x)

    def logcdf(self, x: Any) -> Any:
        return LeftGumbel().logsf(-x)

    def ppf(self, q: Any) -> Any:
        return -np.log(-np.log(q))

    def isf(self, q: Any) -> Any:
        return -LeftGumbel().ppf(q)


class Gamma(Continuous, name="gamma"):
    a: Any

    def pdf(self, x: Any) -> Any:
        return gamma_density(x, self.a - 1, special.gammaln(self.a))

    def logpdf(self, x: Any) -> Any:
        return special.xlogy(self.a - 1, x) - x - special.gammaln(self.a)

    def cdf(self, x: Any) -> Any:
        return self.area("gammainc", x)

    def sf(self, x: Any) -> Any:
        return self.area("gammaincc", x, -1)

    def ppf(self, q: Any) -> Any:
        return self.quantile("gammaincinv", q)

    def isf(self, q: Any) -> Any:
        return self.quantile("gammainccinv", q, -1)


class ChiSquared(Continuous, name="chi2"):
    df: Any

    def logpdf(self, x: Any) -> Any:
        a = self.df / 2
        return special.xlogy(a - 1, x) - x / 2 - (special.gammaln(a) + a * _LOG_2)

    def cdf(self, x: Any) -> Any:
        return Gamma(self.df / 2).cdf(x / 2)

    def sf(self, x: Any) -> Any:
        return Gamma(self.df / 2).sf(x / 2)

    def ppf(self, q: Any) -> Any:
        return 2 * Gamma(self.df / 2).ppf(q)

    def isf(self, q: Any) -> Any:
        return 2 * Gamma(self.df / 2).isf(q)


class InverseGamma(Continuous, name="invgamma"):
    a: Any
    has_edges: ClassVar = False

    def logpdf(self, x: Any) -> Any:
        return (-1 - self.a) * np.log(x) - 1 / x - special.gammaln(self.a)

    def cdf(self, x: Any) -> Any:
        return Gamma(self.a).sf(1 / x)

    def sf(self, x: Any) -> Any:
        return Gamma(self.a).cdf(1 / x)

    def ppf(self, q: Any) -> Any:
        return 1 / Gamma(self.a).isf(q)

    def isf(self, q: Any) -> Any:
        return 1 / Gamma(self.a).ppf(q)


class Beta(Continuous, name="beta"):
    a: Any
    b: Any

    def pdf(self, x: Any) -> Any:
        return beta_density(x, self.a, self.b)

    def logpdf(self, x: Any) -> Any:
        return log_odds_term(self.a - 1, self.b - 1, x) - log_beta(self.a, self.b)

    def cdf(self, x: Any) -> Any:
        return self.area("betainc", x)

    def sf(self, x: Any) -> Any:
        return self.area("betaincc", x, -1)

    def ppf(self, q: Any) -> Any:
        return self.quantile("betaincinv", q)

    def isf(self, q: Any) -> Any:
        return self.quantile("betainccinv", q, -1)


class Fisher(Continuous, name="f"):
    dfn: Any
    dfd: Any

    def logpdf(self, x: Any) -> Any:
        a, b, ratio = self.dfn / 2, self.dfd / 2, self.dfn / self.dfd
        return a * np.log(ratio) - log_beta(a, b) + special.xlogy(a - 1, x) - (a + b) * np.log1p(ratio * x)

    def cdf(self, x: Any) -> Any:
        return self.area("fdtr", x)

    def sf(self, x: Any) -> Any:
        return self.area("fdtrc", x, -1)

    def ppf(self, q: Any) -> Any:
        return self.quantile("fdtri", q)

    def isf(self, q: Any) -> Any:
        return 1 / Fisher(self.dfd, self.dfn).ppf(q)
