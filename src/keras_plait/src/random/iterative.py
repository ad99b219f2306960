"""The samplers that loop until every element has its value. They work in float64."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import plait
from keras_plait.src.ops.control_flow import while_loop
from keras_plait.src.ops.math.incomplete_gamma import slope_by_shape
from keras_plait.src.random.source import Source, drawn
from keras_plait.src.tensors import Tensor, applied, convert_to_tensor, is_traced
from plait.api import tracing

# Hörmann's rejection method for the binomial holds from this mean on.
_LEAST_MEAN_FOR_REJECTION = 10
# Far more than any valid parameters need. It ends the loops for the others.
_MOST_ROUNDS = 100


def _settled(source: Source, step: Callable[..., tuple[Tensor, ...]], *state: Tensor) -> Tensor:
    """The value, once `is_pending, value, ... = step(round, is_pending, value, ...)` leaves none pending."""

    def goes_on(done: Tensor, is_pending: Tensor, *_: Tensor) -> Tensor:
        return np.any(is_pending) & (done < _MOST_ROUNDS)

    def advance(done: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        return done + 1, *step(done, *state)

    state = np.uint32(0), np.ones_like(source.positions, bool), np.zeros_like(source.positions, float), *state
    if is_traced(source.positions):
        return while_loop(goes_on, advance, state)[2]
    while goes_on(*state):
        state = advance(*state)
    return state[2]


def _first_accepted(source: Source, propose: Callable[[Source], tuple[Tensor, Tensor]]) -> Tensor:
    """`propose` gives candidates, and where they are rejected."""

    def step(attempt: Tensor, is_pending: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        candidate, is_rejected = propose(source.fork(attempt))
        return is_pending & is_rejected, np.where(is_pending, candidate, value)

    return _settled(source, step)


def _at_fixed_quantile(shape: Tensor, logarithm: Tensor) -> tuple[Tensor, Any]:
    """A variate moves with its shape so as to keep its probability. The sampler's own slope is biased."""
    from scipy.special import gammaln

    def pullback(upstream: Tensor) -> tuple[Tensor, Tensor]:
        x = np.exp(logarithm)
        density = np.exp(shape * logarithm - x - applied(gammaln, shape))
        return -upstream * slope_by_shape(shape, x) / density, np.zeros_like(logarithm)

    return logarithm.copy(), pullback


def _log_gamma_variate(source: Source, alpha: Tensor) -> Tensor:
    """By Marsaglia and Tsang's method."""
    shape = np.where(alpha < 1, alpha + 1, alpha)
    centre = (plait.stop_gradient(shape) if is_traced(shape) else shape) - 1 / 3  # a constant stays concrete

    def propose(source: Source) -> tuple[Tensor, Tensor]:
        x = source.fork(0).normal().astype(np.float64)
        root = 1 + x / np.sqrt(9 * centre)
        bound = x * x / 2 + centre * (1 - root * root * root + 3 * np.log(root))
        return x, (root <= 0) | (np.log(source.fork(1).fine_uniform()) > bound)

    root = 1 + _first_accepted(source.fork(0), propose) / np.sqrt(9 * centre)
    logarithm = np.log(centre) + 3 * np.log(root)
    if is_traced(shape):
        logarithm = tracing.with_pullback(_at_fixed_quantile, np.broadcast_arrays(shape, logarithm), {})
    shrinking = np.where(alpha < 1, np.log(source.fork(1).fine_uniform()) / alpha, 0)
    return np.where(alpha < 0, np.nan, logarithm + shrinking)


def gamma(shape: Any, alpha: Any, dtype: Any = None, seed: Any = None) -> Tensor:
    def sample(source: Source, alpha: Tensor) -> Tensor:
        return np.exp(_log_gamma_variate(source, alpha))

    return drawn(sample, shape, dtype, seed, convert_to_tensor(alpha, "float64"))


def beta(shape: Any, alpha: Any, beta: Any, dtype: Any = None, seed: Any = None) -> Tensor:
    def sample(source: Source, alpha: Tensor, beta: Tensor) -> Tensor:
        # With small parameters both gamma variates can underflow, but not their logarithms.
        odds = _log_gamma_variate(source.fork(0), alpha) - _log_gamma_variate(source.fork(1), beta)
        return 1 / (1 + np.exp(-odds))

    return drawn(sample, shape, dtype, seed, *(convert_to_tensor(x, "float64") for x in (alpha, beta)))


def _binomial_by_inversion(source: Source, n: Tensor, p: Tensor) -> Tensor:
    """Take the probabilities of 0, 1, 2, ... successes from a uniform variate until it is used up."""

    def step(k: Tensor, is_pending: Tensor, count: Tensor, rest: Tensor, mass: Tensor) -> tuple[Tensor, ...]:
        is_pending = is_pending & (rest > mass) & (k < n)
        return is_pending, count + is_pending, rest - mass, mass * ((n - k) / (k + 1) * p / (1 - p))

    rest = source.fine_uniform()
    return _settled(source, step, rest, np.broadcast_to(np.exp(n * np.log1p(-p)), rest.shape))


def _binomial_by_rejection(source: Source, n: Tensor, p: Tensor) -> Tensor:
    """Hörmann's transformed rejection (1993), with the names and constants of that method."""
    from scipy.special import gammaln

    def log_mass(k: Tensor) -> Tensor:
        """But for a constant."""
        return k * np.log(p / (1 - p)) - applied(gammaln, k + 1) - applied(gammaln, n - k + 1)

    deviation, at_mode = np.sqrt(n * p * (1 - p)), log_mass(np.floor((n + 1) * p))
    b = 1.15 + 2.53 * deviation
    a, alpha = -0.0873 + 0.0248 * b + 0.01 * p, (2.83 + 5.1 / b) * deviation

    def propose(source: Source) -> tuple[Tensor, Tensor]:
        u, v = source.fork(0).fine_uniform() - 0.5, source.fork(1).fine_uniform()
        margin = 0.5 - np.abs(u)
        k = np.floor((2 * a / margin + b) * u + n * p + 0.5)
        is_above = np.log(v * alpha / (a / (margin * margin) + b)) > log_mass(k) - at_mode
        return k, (k < 0) | (k > n) | is_above

    return _first_accepted(source, propose)


def binomial(shape: Any, counts: Any, probabilities: Any, dtype: Any = None, seed: Any = None) -> Tensor:
    def sample(source: Source, n: Tensor, p: Tensor) -> Tensor:
        n, rarer = np.floor(n), np.minimum(p, 1 - p)
        is_few = n * rarer < _LEAST_MEAN_FOR_REJECTION
        # Each method gets, in place of the other's elements, ones that it settles at once.
        few = _binomial_by_inversion(source.fork(0), np.where(is_few, n, 0), rarer)
        many = _binomial_by_rejection(source.fork(1), np.where(is_few, np.nan, n), rarer)
        count = np.where(is_few, few, many)
        return np.where((n >= 0) & (rarer >= 0), np.where(p > 0.5, n - count, count), np.nan)

    parameters = (plait.stop_gradient(convert_to_tensor(x, "float64")) for x in (counts, probabilities))
    return drawn(sample, shape, dtype, seed, *parameters)
