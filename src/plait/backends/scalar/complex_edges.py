"""Complex functions of tiny, huge and infinite float64s, as in C99, for a target without a C library."""

from __future__ import annotations

import math
from collections.abc import Callable

from plait.backends.scalar import maths
from plait.backends.scalar.arithmetic import is_nan
from plait.backends.scalar.maths.floats import fabs
from plait.backends.scalar.numbers import Complex
from plait.llvm.builder import Val
from plait.llvm.target import Target

_LARGEST_EXPONENT = 709


def _exp(target: Target, z: Complex) -> Complex:
    x, y = z
    cos, sin, rest = maths.call("cos", target, y), maths.call("sin", target, y), x
    for _ in range(2):  # the product may be finite although the exponential is not
        factor = (is_large := rest > _LARGEST_EXPONENT).select(x.like(math.exp(_LARGEST_EXPONENT)), 1)
        cos, sin, rest = cos * factor, sin * factor, is_large.select(rest - _LARGEST_EXPONENT, rest)
    radius, has_no_angle = maths.call("exp", target, rest), ~(fabs(y) < math.inf)
    real = (has_no_angle & fabs(x).eq(math.inf)).select(radius, radius * cos)
    is_real = y.eq(0) | (has_no_angle & x.eq(-math.inf))
    return Complex(real, is_real.select(y.like(0).intrinsic("copysign", y), radius * sin))


def _scale(z: Complex) -> tuple[Val, Val]:
    """Whether it is large, and an even power of two that brings it away from the end of the range."""
    is_large = (fabs(z.real) > 1) | (fabs(z.imag) > 1)
    return is_large, is_large.select(z.real.like(2.0**-2), 2.0**108)


def _sqrt(target: Target, z: Complex) -> Complex:
    (x, y), (is_large, scale) = z, _scale(z)
    size = maths.call("hypot", target, x * scale, y * scale)
    large = ((size + fabs(x * scale)) * 0.5).intrinsic("sqrt") * is_large.select(x.like(2), 2.0**-54)
    small = large.eq(0).select(0, fabs(y) / (large + large))
    is_left, is_steep = x < 0, fabs(y).eq(math.inf)
    real, imag = is_left.select(small, large), is_left.select(large, small).intrinsic("copysign", y)
    return Complex(is_steep.select(math.inf, real), is_steep.select(y, imag))


def _log(target: Target, z: Complex) -> Complex:
    (x, y), (is_large, scale) = z, _scale(z)
    size = maths.call("log", target, maths.call("hypot", target, x * scale, y * scale))
    shift = is_large.select(x.like(2 * math.log(2)), -108 * math.log(2))
    return Complex(size + shift, maths.call("arctan2", target, y, x))


def _product(a: Complex, b: Complex) -> Complex:
    """An infinity times anything but zero is an infinity, even if its other part is a NaN."""

    def plain(a: Complex, b: Complex) -> Complex:
        return Complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)

    def direction(z: Complex) -> tuple[Val, Complex]:
        is_infinite = fabs(z.real).eq(math.inf) | fabs(z.imag).eq(math.inf)
        units = (fabs(x).eq(math.inf).select(x.like(1), 0).intrinsic("copysign", x) for x in z)
        return is_infinite, Complex(*((is_infinite | is_nan(x)).select(unit, x) for x, unit in zip(z, units)))

    usual, (first, towards_a), (second, towards_b) = plain(a, b), direction(a), direction(b)
    is_lost = is_nan(usual.real) & is_nan(usual.imag) & (first | second)
    return Complex(*(is_lost.select(y * math.inf, x) for x, y in zip(usual, plain(towards_a, towards_b))))


def _power(target: Target, base: Complex, exponent: Complex) -> Complex:
    return _exp(target, _product(exponent, _log(target, base)))


FUNCTIONS: dict[str, Callable[..., Complex]] = {"cexp": _exp, "csqrt": _sqrt, "clog": _log, "cpow": _power}
