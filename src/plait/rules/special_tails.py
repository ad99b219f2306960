"""Rules for the incomplete gamma and beta functions, their inverses, and the distributions made of them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.capture.core.registry import derivative
from plait.capture.core.trace import current
from plait.capture.numpy.composing import traced
from plait.rules import tail_integrals
from plait.rules.common import Linearised, call
from plait.rules.special_slopes import along_slopes, beta_slope, elementwise, ratio, special, subsets, wide

Slope = Callable[..., Any]


def _power_times_exp(x: Any, power: Any, logarithm: Any) -> Any:
    """`x ** power * exp(logarithm)`. Only the plain power has the right derivatives at zero."""
    is_zero = x == 0
    logarithm = np.where(is_zero & (power > 8), 0, logarithm)  # it could overflow, and is not felt
    at_zero = np.where(is_zero, x, 1) ** power
    return at_zero * np.exp(power * np.log(np.where(is_zero, 1, x)) + logarithm)


def _gamma_density(a: Any, x: Any) -> Any:
    a, finite = wide(a), np.where(x == np.inf, 1, wide(x))
    return np.where(x == np.inf, 0, _power_times_exp(finite, a - 1, -finite - special.gammaln(a)))


def _beta_density(a: Any, b: Any, x: Any) -> Any:
    a, b, x = wide(a), wide(b), wide(x)
    is_low = x < 0.5
    near, own, other = np.where(is_low, x, 1 - x), np.where(is_low, a, b), np.where(is_low, b, a)
    return _power_times_exp(near, own - 1, (other - 1) * np.log1p(-near) - special.betaln(a, b))


def _gamma_score(a: Any, x: Any, block: tuple[int, ...]) -> Any:
    if len(block) > 1:
        return -special.polygamma(len(block) - 1, a)
    return np.log(x) - special.digamma(a)


def _beta_score(a: Any, b: Any, x: Any, block: tuple[int, ...]) -> Any:
    if len(block) == 1:
        return np.log1p(-x) - beta_slope(b, a) if block[0] else np.log(x) - beta_slope(a, b)
    own = special.polygamma(len(block) - 1, (a, b)[block[0]]) if len(set(block)) == 1 else 0
    return special.polygamma(len(block) - 1, a + b) - own


_FAMILIES: dict[int, tuple[Slope, Slope]] = {
    2: (_gamma_density, _gamma_score),
    3: (_beta_density, _beta_score),
}
"""By the number of arguments."""


def _by_shapes(by: tuple[int, ...], *args: Any) -> Any:
    """A derivative of `gammainc` or, with three arguments, of `betainc`."""
    function = tail_integrals.gamma_derivative if len(args) == 2 else tail_integrals.beta_derivative
    return current().language.call_library(function, (by, *args), {}, shapes=[traced(args[0]).extents])


def _shape_slope(by: tuple[int, ...], *args: Any) -> Any:
    return call(_by_shapes, by, *np.broadcast_arrays(*map(wide, args)))


def _register_higher_orders(wrt: tuple[int, ...]) -> None:
    @derivative(of=_by_shapes, wrt=wrt, mode="forward")
    def next_order(by: tuple[int, ...], *args: Any) -> Linearised:
        def slope(position: int) -> Any:
            if position < len(args) - 1:
                return _shape_slope((*by, position), *args)
            density, score = _FAMILIES[len(args)]
            height = density(*args)
            inner = np.where(height == 0, 0.5, args[-1])
            return height * tail_integrals.relative_derivative(
                functools.partial(score, *args[:-1], inner), by
            )

        y = call(_by_shapes, by, *args)
        return y, along_slopes(y, [slope(position - 1) for position in wrt])


for _wrt in subsets((1, 2, 3)):
    _register_higher_orders(_wrt)

_GAMMA = functools.partial(_shape_slope, (0,)), _gamma_density
_BETA = functools.partial(_shape_slope, (0,)), functools.partial(_shape_slope, (1,)), _beta_density


def _distribution(lower: str, upper: str, *slopes: Slope | None) -> None:
    """From the slopes of the lower tail, which take its arguments alone."""

    def signed(sign: int, slope: Slope) -> Slope:
        return lambda y, *args: sign * slope(*args)

    for name, sign in ((lower, 1), (upper, -1)):
        elementwise(name, *(slope and signed(sign, slope) for slope in slopes))


def _inverses(lower: str, upper: str, *slopes: Slope) -> None:
    """In the last argument, by the implicit function theorem."""
    *of_shapes, density = slopes

    def implicit(slope: Slope) -> Slope:
        return lambda y, *args: -ratio(slope(*args[:-1], traced(y)), density(*args[:-1], traced(y)))

    for name, sign in ((lower, 1), (upper, -1)):
        elementwise(
            name, *map(implicit, of_shapes), lambda y, *args, sign=sign: sign / density(*args[:-1], traced(y))
        )


def _student_density(df: Any, t: Any) -> Any:
    df, t = wide(df), wide(t)
    return np.exp(-(df + 1) / 2 * np.log1p(t * t / df) - special.betaln(df / 2, 0.5)) / np.sqrt(df)


def _student_by_freedom(df: Any, t: Any) -> Any:
    """By the form whose argument is further from one. That has a root at zero, so there by a series."""
    df, t = wide(df), np.where(np.isinf(t), 0, wide(t))
    is_small = t * t < 1e-8 * np.minimum(df, 1)
    near, far = np.where(is_small, t, 0), np.where(is_small, 1, t)
    is_tail, share = far * far > df, np.minimum(far * far, df) / (df + far * far)
    in_tail = -_shape_slope((0,), df / 2, 0.5, np.where(is_tail, share, 0))
    in_middle = _shape_slope((1,), 0.5, df / 2, np.where(is_tail, 0, share))
    general = np.sign(far) * (in_tail + in_middle) / 4 - _student_density(df, far) * far / (2 * df)
    score = -(beta_slope(df / 2, 0.5) + 1 / df) / 2
    series = near * (score + near * near * (1 / df - score * (df + 1)) / (6 * df))
    return np.where(is_small, _student_density(df, 0.0) * series, general)


def _fisher_density(m: Any, n: Any, x: Any) -> Any:
    m, n, finite = wide(m), wide(n), np.where(x == np.inf, 1, wide(x))
    rest = m / 2 * np.log(m / n) - (m + n) / 2 * np.log1p(m * finite / n) - special.betaln(m / 2, n / 2)
    return np.where(x == np.inf, 0, _power_times_exp(finite, m / 2 - 1, rest))


def _fisher_by_freedom(position: int, m: Any, n: Any, x: Any) -> Any:
    m, n, x = wide(m), wide(n), np.where(x == np.inf, 0, wide(x))
    is_low, share = m * x < n, np.minimum(m * x, n) / (m * x + n)
    low = _shape_slope((position,), m / 2, n / 2, np.where(is_low, share, 0))
    high = _shape_slope((1 - position,), n / 2, m / 2, np.where(is_low, 0, share))
    stretch = x * _fisher_density(m, n, np.where(x == 0, 1, x))
    return (low - high) / 2 + stretch / (-n if position else m)


_CHI_SQUARED = lambda v, x: _GAMMA[0](v / 2, x / 2) / 2, lambda v, x: _gamma_density(v / 2, x / 2) / 2
_STUDENT = _student_by_freedom, _student_density
_FISHER = functools.partial(_fisher_by_freedom, 0), functools.partial(_fisher_by_freedom, 1), _fisher_density

_distribution("gammainc", "gammaincc", *_GAMMA)
_inverses("gammaincinv", "gammainccinv", *_GAMMA)
_distribution("betainc", "betaincc", *_BETA)
_inverses("betaincinv", "betainccinv", *_BETA)
_distribution("chdtr", "chdtrc", *_CHI_SQUARED)
_inverses("", "chdtri", *_CHI_SQUARED)
_distribution("stdtr", "", *_STUDENT)
_inverses("stdtrit", "", *_STUDENT)
_distribution("fdtr", "fdtrc", *_FISHER)
_inverses("fdtri", "", *_FISHER)
_distribution("pdtr", "pdtrc", None, lambda k, m: -_gamma_density(np.floor(k) + 1, m))
_distribution(
    "gdtr",
    "gdtrc",
    lambda rate, a, x: np.where((x == 0) | (x == np.inf), 0, x * _gamma_density(a, rate * x)),
    lambda rate, a, x: _GAMMA[0](a, rate * x),
    lambda rate, a, x: rate * _gamma_density(a, rate * x),
)
