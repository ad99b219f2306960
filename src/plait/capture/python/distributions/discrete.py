"""The discrete distributions, at whole numbers on their supports."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait.capture.numpy.ufuncs import where
from plait.capture.python.distributions.continuous import Beta, Gamma
from plait.capture.python.distributions.family import Discrete, Family
from plait.capture.python.distributions.terms import (
    beta_density,
    call,
    gamma_density,
    log_factorial,
    log_odds_term,
    log_rising,
    special,
    whole_number,
)


def _if_finite(count: Any, value: Any) -> Any:
    return where(count < np.inf, value, np.nan)


class Poisson(Discrete, name="poisson"):
    mu: Any

    def is_valid(self) -> Any:
        return self.mu >= 0

    def pmf(self, k: Any) -> Any:
        return gamma_density(self.mu, k, log_factorial(k))

    def logpmf(self, k: Any) -> Any:
        return special.xlogy(k, self.mu) - log_factorial(k) - self.mu

    def cdf(self, k: Any) -> Any:
        return Gamma(k + 1).sf(self.mu)

    def sf(self, k: Any) -> Any:
        return Gamma(k + 1).cdf(self.mu)


class Bernoulli(Discrete, name="bernoulli"):
    p: Any

    def is_valid(self) -> Any:
        return (self.p >= 0) & (self.p <= 1)

    def pmf(self, k: Any) -> Any:
        return k * self.p + (1 - k) * (1 - self.p)

    def logpmf(self, k: Any) -> Any:
        return log_odds_term(k, 1 - k, self.p)

    def cdf(self, k: Any) -> Any:
        return 1 - self.p

    def sf(self, k: Any) -> Any:
        return self.p


class Binomial(Discrete, name="binom"):
    n: Any
    p: Any

    def is_valid(self) -> Any:
        return (self.n >= 0) & (np.rint(self.n) == self.n) & Bernoulli(self.p).is_valid()

    def support(self) -> tuple[Any, Any]:
        return 0, self.n

    @property
    def trials(self) -> Any:
        return call(whole_number, self.n)

    def pmf(self, k: Any) -> Any:
        n = self.trials
        return beta_density(self.p, k + 1, n - k + 1) / (n + 1)

    def logpmf(self, k: Any) -> Any:
        n = self.trials
        ways = log_factorial(n) - (log_factorial(k) + log_factorial(n - k))
        return ways + log_odds_term(k, n - k, self.p)

    def cdf(self, k: Any) -> Any:
        return _if_finite(self.n, Beta(k + 1, self.trials - k).sf(self.p))

    def sf(self, k: Any) -> Any:
        return _if_finite(self.n, Beta(k + 1, self.trials - k).cdf(self.p))


class NegativeBinomial(Discrete, name="nbinom"):
    n: Any
    p: Any

    def is_valid(self) -> Any:
        return (self.n > 0) & Geometric(self.p).is_valid()

    def pmf(self, k: Any) -> Any:
        return beta_density(self.p, self.n, k + 1) * self.p / (self.n + k)

    def logpmf(self, k: Any) -> Any:
        return log_rising(self.n, k) - log_factorial(k) + log_odds_term(self.n, k, self.p)

    def cdf(self, k: Any) -> Any:
        return _if_finite(self.n, Beta(self.n, k + 1).cdf(self.p))

    def sf(self, k: Any) -> Any:
        return _if_finite(self.n, Beta(self.n, k + 1).sf(self.p))

    def logcdf(self, k: Any) -> Any:
        return Family.logcdf(self, k)


class Geometric(Discrete, name="geom"):
    p: Any

    def is_valid(self) -> Any:
        return (self.p > 0) & (self.p <= 1)

    def pmf(self, k: Any) -> Any:
        return self.p * (1 - self.p) ** (k - 1)

    def logpmf(self, k: Any) -> Any:
        return np.log(self.p) + special.xlog1py(k - 1, -self.p)

    def logsf(self, k: Any) -> Any:
        return k * np.log1p(-self.p)

    def cdf(self, k: Any) -> Any:
        return -np.expm1(self.logsf(k))

    def sf(self, k: Any) -> Any:
        return np.exp(self.logsf(k))
