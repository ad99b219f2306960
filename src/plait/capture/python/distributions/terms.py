"""What the formulas of the distributions are made of.

A formula is computed everywhere and masked afterwards. A cotangent of zero stays zero against any slope, so
what it gives outside its domain reaches no derivative.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special

from plait.capture.core import operands as ops
from plait.capture.core.registry import derivative
from plait.capture.core.table import NotNative
from plait.capture.core.trace import current, refuse
from plait.capture.core.tracers import Tracer, new_array, result
from plait.capture.numpy.composing import traced
from plait.capture.numpy.special import ufunc_of
from plait.capture.numpy.ufuncs import apply, where

LOG_ROOT_TAU = math.log(math.tau) / 2
_HIGHEST_ORDER = 8  # of the derivatives that are kept where a density vanishes
_STIRLING_FROM = 16
_STIRLING_SERIES = (1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return current().language.call(function, args, kwargs)


class _OnTracers:
    def __getattr__(self, name: str) -> Any:
        return functools.partial(call, ufunc_of(getattr(scipy.special, name)))


special = _OnTracers()


def reals(x: Any) -> Any:
    """`np.asarray(x)`. Anything but real numbers is left to SciPy."""
    if not (isinstance(x, Tracer) or ops.is_scalar(x) or ops.is_sequence(x)):
        raise NotNative
    if (array := traced(x)).dtype.kind not in "biuf":
        raise NotNative
    return array


def doubles(x: Any) -> Any:
    return traced(reals(x), np.float64)


def finished(x: Any) -> Any:
    """As SciPy returns it: a scalar, or a new array in C order."""
    return result(traced(x).value)


def held_still(x: Any) -> Any:
    array = traced(x)
    return new_array(apply("stop_gradient", array.value)) if array.dtype.kind == "f" else array


def sloped(x: Any, function: Callable[[Any, Any], Any], slope: Callable[..., Any], rest: Any) -> Any:
    """`function(x, *rest)`, whose derivative by `x` is `slope(result, x, *rest)`."""
    return function(x, *rest)


@derivative(of=sloped, wrt=0, mode="forward")
def _sloped_rule(x: Any, function: Any, slope: Any, rest: Any) -> Any:
    y = call(sloped, x, function, slope, rest)
    with np.errstate(all="ignore"):
        factor = slope(traced(y), traced(x), *map(traced, rest))

    def differential(dx: Any) -> Any:
        pair = (ops.broadcast(traced(side, np.float64).value, traced(y).extents) for side in (dx, factor))
        return result(apply("scale", *pair))

    return y, differential


def whole_number(x: Any) -> Any:
    """Marks an argument between whose integer values a distribution is not defined."""
    return x + 0.0


@derivative(of=whole_number, mode="forward")
def _whole_number_rule(x: Any) -> Any:
    refuse(
        "a discrete distribution has no derivative by an argument that must be a whole number",
        "pass that argument through `plait.stop_gradient`",
    )


def size_of(x: Any) -> Any:
    """`abs` without a kink, for a function that is even and smooth."""
    return where(x < 0, -x, x)


def exp(x: Any) -> Any:
    """Where it vanishes so does its slope, although that of `x` is then infinite."""
    return where(x == -np.inf, 0.0, np.exp(x))


def _split_at_zero(x: Any, power: Any) -> tuple[Any, Any]:
    """A factor of `x ** power`, and the power that is left. At zero, a logarithm would lose the slopes."""
    taken = where((x == 0) & (power <= _HIGHEST_ORDER), power, 0.0)
    return x**taken, power - taken


def gamma_density(x: Any, power: Any, log_area: Any) -> Any:
    factor, rest = _split_at_zero(x, power)
    return factor * exp(special.xlogy(rest, x) - log_area - x)


def log_one_minus_exp(x: Any) -> Any:
    return where(x < -math.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def _stirling_error(x: Any) -> Any:
    """What Stirling's formula lacks of `gammaln(x)`, for a large `x`."""
    inverse = 1 / x
    square = inverse * inverse
    return inverse * functools.reduce(lambda total, c: total * square + c, _STIRLING_SERIES)


def log_factorial(k: Any) -> Any:
    """Of whole numbers. Unlike `gammaln`, it runs in vectors."""
    product = functools.reduce(operator.mul, (where(k < n, 1.0, n) for n in range(2, _STIRLING_FROM)))
    is_small = k < _STIRLING_FROM
    logarithm = np.log(where(is_small, product, k))
    return where(
        is_small, logarithm, k * (logarithm - 1) + (logarithm / 2 + LOG_ROOT_TAU + _stirling_error(k))
    )


def log_rising(x: Any, step: Any) -> Any:
    """`gammaln(x + step) - gammaln(x)`, whose terms cancel if `x` is large."""
    end = x + step
    leading = (x - 0.5) * np.log1p(step / x) + step * (np.log(end) - 1)
    far = leading + (_stirling_error(end) - _stirling_error(x))
    return where(
        (x < _STIRLING_FROM) | (end < _STIRLING_FROM), special.gammaln(end) - special.gammaln(x), far
    )


def log_beta(a: Any, b: Any) -> Any:
    smaller, larger = where(a < b, a, b), where(a < b, b, a)
    return special.gammaln(smaller) - log_rising(larger, smaller)


def log_odds_term(successes: Any, failures: Any, p: Any) -> Any:
    return special.xlogy(successes, p) + special.xlog1py(failures, -p)


def _log_ratio(top: Any, bottom: Any, difference: Any) -> Any:
    return where(top < bottom / 2, np.log(top / bottom), np.log1p(difference / bottom))


def beta_density(x: Any, a: Any, b: Any) -> Any:
    """If both shapes are large, the logarithm is taken about the mean, where its large terms cancel."""
    total = a + b
    excess = b * x - a * (1 - x)
    deviance = a * _log_ratio(total * x, a, excess) + b * _log_ratio(total * (1 - x), b, -excess)
    error = _stirling_error(total) - _stirling_error(a) - _stirling_error(b)
    about_mean = deviance + error + np.log(a / total * b) / 2 - LOG_ROOT_TAU - np.log(x * (1 - x))
    (left, successes), (right, failures) = _split_at_zero(x, a - 1), _split_at_zero(1 - x, b - 1)
    plain = log_odds_term(successes, failures, x) - log_beta(a, b)
    is_peaked = (a >= _STIRLING_FROM) & (b >= _STIRLING_FROM) & (x > 0) & (x < 1)
    return left * right * exp(where(is_peaked, about_mean, plain))
