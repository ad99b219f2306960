"""Inverse trigonometric functions. Each adds a multiple of pi/2 to an odd series in a value up to 1/2."""

from __future__ import annotations

from plait.backends.scalar.maths import coefficients
from plait.backends.scalar.maths.floats import (
    at_least,
    at_most,
    constants,
    fabs,
    fma,
    near_identity,
    negligible,
    polynomial,
    square,
    times_sign,
    to_bits,
)
from plait.llvm.builder import Val
from plait.llvm.target import Target


def _angle(right_angles: Val, head: Val, z: Val, series: Val) -> Val:
    """`right_angles * pi/2 + head * (1 + z * series)`."""
    high, low, _ = constants(coefficients.HALF_PI, head)
    total = fma(right_angles, high, head)
    lost_in_total = fma(right_angles, high, -total) + head
    return total + fma(head * z, series, fma(right_angles, low, lost_in_total))


def _arctan_series(right_angles: Val, q: Val) -> Val:
    z = square(q)
    return _angle(right_angles, q, z, polynomial(z, coefficients.ATAN))


def arctan(target: Target, x: Val) -> Val:
    a = at_least(fabs(x), negligible(x))
    is_flat, is_steep = a <= 0.5, a > 2
    top = is_flat.select(a, is_steep.select(-1, a - 1))
    bottom = is_flat.select(1, is_steep.select(a, a + 1))
    right_angles = is_flat.select(0, is_steep.select(1, x.like(0.5)))
    return times_sign(at_most(_arctan_series(right_angles, top / bottom), fabs(x)), x)


def arctan2(target: Target, y: Val, x: Val) -> Val:
    rise, run = fabs(y), fabs(x)
    is_steep = rise > run
    small, large = is_steep.select(run, rise), is_steep.select(rise, run)
    is_diagonal = small.compare("ugt", large - small)  # true of two infinities too
    shrink = (large > 1).select(0.5, x.like(1))  # so that the sum cannot overflow
    top = is_diagonal.select((small - large) * shrink, small)
    bottom = is_diagonal.select(fma(small, shrink, large * shrink), large)
    q = rise.eq(run).select(0, top / bottom)

    is_backward = to_bits(x) < 0
    right_angles = is_diagonal.select(0.5, is_steep.select(1, x.like(0)))
    right_angles = is_backward.select(2 - right_angles, right_angles)
    return times_sign(_arctan_series(right_angles, (is_steep ^ is_backward).select(-q, q)), y)


def _arcsin_parts(x: Val) -> tuple[Val, Val, Val, Val]:
    """Whether |x| > 1/2, and the head, square and series of arcsin|x|, less pi/2 if so."""
    a = fabs(x)
    is_large = a > 0.5
    z = is_large.select(fma(a, -0.5, 0.5), a * a)
    return is_large, is_large.select(z.intrinsic("sqrt") * -2, a), z, polynomial(z, coefficients.ASIN)


def _arcsin(x: Val) -> Val:
    is_large, head, z, series = _arcsin_parts(x)
    return times_sign(_angle(is_large.select(1, x.like(0)), head, z, series), x)


def arcsin(target: Target, x: Val) -> Val:
    return near_identity(x, _arcsin)


def arccos(target: Target, x: Val) -> Val:
    is_large, head, z, series = _arcsin_parts(at_least(fabs(x), negligible(x) ** 2))
    right_angles = is_large.select((x < 0).select(2, x.like(0)), 1)
    return _angle(right_angles, -times_sign(head, x), z, series)
