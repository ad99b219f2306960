"""Sine, cosine and tangent. Each writes |x| as n pi/2 + r, with |r| at most about pi/4."""

from __future__ import annotations

import math

from plait.backends.scalar.maths import coefficients, huge, libm
from plait.backends.scalar.maths.floats import (
    Rounded,
    at_least,
    at_most,
    constants,
    exact_product,
    fabs,
    fma,
    from_bits,
    is_single,
    near_identity,
    negligible,
    ordered_sum,
    polynomial,
    times_sign,
    when_unusual,
)
from plait.llvm.builder import Val
from plait.llvm.target import Target


def _of_small(name: str, x: Val) -> Val:
    a = fabs(x)
    if name == "cos":
        return _shifted_sine(a, 1)
    return times_sign(_tangent(a) if name == "tan" else at_most(_shifted_sine(a, 0), a), x)


def _of_huge(name: str, target: Target, x: Val) -> Val:
    """Without the x87's long doubles, glibc loses digits near a multiple of pi/2."""
    if target.is_x86:
        return libm.call(name, target, x)
    module, type = x.fn.module, x.type.scalar
    if (symbol := f"maths.huge.{name}.{type.suffix}") not in module.functions:
        fn = module.function(symbol, type, [type], attributes="noinline")
        fn.ret(huge.trigonometric(name, fn.params[0], _of_small))
    for lane in range(x.type.lanes):
        x = x.with_lane(lane, x.fn.call(symbol, type, x.lane(lane)))
    return x


def _unless_huge(name: str, target: Target, x: Val, a: Val, result: Val) -> Val:
    """Beyond a limit, three floats hold too few digits of pi."""
    is_huge = a > (2.0**18 if is_single(x) else 2.0**40)
    return when_unusual(is_huge, result, lambda: _of_huge(name, target, x))


def _bit_as_sign(bits: Val, position: int) -> Val:
    return from_bits(bits << (bits.type.bits - 1 - position))


def _shifted_sine(a: Val, quarter_turns: int) -> Val:
    a = at_least(a, negligible(a))
    n = Rounded(a, 2 / math.pi, offset=quarter_turns)
    first, second, third = constants(coefficients.HALF_PI, a)
    r = fma(n.value, -second, fma(n.value, -first, a))
    z = r * r
    # The third part shows only near a zero. Adding it to the tail spares r a second rounding.
    sine = r + fma(n.value, -third, r * z * polynomial(z, coefficients.SIN))
    cosine = fma(z, polynomial(z, coefficients.COS), 1)
    quadrant = n.low_bits
    return times_sign((quadrant & 1).eq(0).select(sine, cosine), _bit_as_sign(quadrant, 1))


def sin(target: Target, x: Val) -> Val:
    a = fabs(x)
    return _unless_huge("sin", target, x, a, times_sign(at_most(_shifted_sine(a, 0), a), x))


def cos(target: Target, x: Val) -> Val:
    a = fabs(x)
    return _unless_huge("cos", target, x, a, _shifted_sine(a, 1))


def _tangent(a: Val) -> Val:
    """r / c or -c / r with c = r cot(r), each held as a sum of two floats."""
    n = Rounded(a, 2 / math.pi)
    first, second, third = constants(coefficients.HALF_PI, a)
    step, step_low = exact_product(n.value, -second)
    r, r_low = ordered_sum(fma(n.value, -first, a), step)
    r, r_low = ordered_sum(r, r_low + fma(n.value, -third, step_low))
    z = fma(r, r, (r + r) * r_low)
    series = polynomial(z, coefficients.COT)
    c = fma(z, series, 1)
    c_low = fma(z, series, 1 - c)

    quadrant = n.low_bits
    is_even = (quadrant & 1).eq(0)
    top, top_low = is_even.select(r, c), is_even.select(r_low, c_low)
    bottom, bottom_low = is_even.select(c, r), is_even.select(c_low, r_low)
    reciprocal = 1 / bottom
    estimate = top * reciprocal
    residual = fma(-estimate, bottom, top) + fma(-estimate, bottom_low, top_low)
    return times_sign(fma(residual, reciprocal, estimate), _bit_as_sign(quadrant, 0))


def tan(target: Target, x: Val) -> Val:
    return near_identity(x, lambda x: _unless_huge("tan", target, x, fabs(x), _of_small("tan", x)))
