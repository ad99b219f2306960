"""`power`, `cbrt` and `hypot`.

A power is exp(y log|x|), with enough extra precision that the value before the last rounding is within
half an ULP for all but huge exponents. So a result that a float can hold comes out exact.
"""

from __future__ import annotations

import math

from plait.backends.scalar.maths import coefficients, whole_powers
from plait.backends.scalar.maths.exponential import LOG2_E, scale
from plait.backends.scalar.maths.floats import (
    Rounded,
    clamp,
    constants,
    exact_product,
    exponent_bias,
    fabs,
    fma,
    horner,
    is_single,
    ordered_sum,
    polynomial,
    times_sign,
    when_unusual,
)
from plait.backends.scalar.maths.logarithm import split
from plait.llvm.builder import F32, F64, Val
from plait.llvm.target import Target

# From here on an exponent is even, and overflows or underflows every base but 1, just as infinity does.
_HUGE_EXPONENT = 2.0**64


def _single_power(a: Val, y: Val) -> Val:
    e, f, y = (value.convert("fpext", F64) for value in (*split(a)[:2], y))
    s = f / (f + 2)
    exponent = clamp(y * fma(s, polynomial(s * s, coefficients.LOG2_SHORT), e), -200, 200)
    n = Rounded(exponent, offset=exponent_bias(exponent))
    mantissa = horner(exponent - n.value, (1, *coefficients.EXP2["float"]))
    return (mantissa * n.as_exponent_field()).convert("fptrunc", F32)


def _half_log(a: Val) -> tuple[Val, Val]:
    """log(a) / 2 to about 64 bits, as e log(2) / 2 + atanh(s) with s = f / (2 + f)."""
    e, f, _ = split(a)
    reciprocal = 1 / (f + 2)
    s = f * reciprocal
    s_low = fma(-s, f, fma(s, -2, f)) * reciprocal
    z, z_low = exact_product(s, s)
    cube, cube_low = exact_product(s, z)
    cube_low = fma(s, z_low, cube_low)

    third, third_low = constants(coefficients.THIRD, a)
    series, series_low = ordered_sum(a.like(third), z * polynomial(z, coefficients.ATANH_LONG))
    tail, tail_low = exact_product(cube, series)
    tail_low = fma(cube, series_low + third_low, fma(cube_low, series, tail_low))
    slope = fma(z, z, z)  # of atanh, less 1
    tail_low = tail_low + fma(s_low, slope, s_low)

    ln2, ln2_low = constants(coefficients.LN2, a)
    whole, whole_low = exact_product(e, ln2 / 2)
    atanh, atanh_low = ordered_sum(s, tail)
    total, total_low = ordered_sum(whole, atanh)
    return total, (total_low + fma(e, ln2_low / 2, whole_low)) + (atanh_low + tail_low)


def _double_power(target: Target, a: Val, y: Val) -> Val:
    half_log, half_log_low = _half_log(a)
    twice_y = y + y
    exponent, low = exact_product(twice_y, half_log)
    low = (fabs(exponent) < 750).select(fma(twice_y, half_log_low, low), 0)
    exponent = clamp(exponent, -750, 750)

    n = Rounded(exponent, LOG2_E)
    ln2, ln2_low = constants(coefficients.LN2, a)
    r, low = fma(n.value, -ln2, exponent), fma(n.value, -ln2_low, low)
    head, head_low = ordered_sum(a.like(1), r)
    tail = fma(r * r, polynomial(r, coefficients.EXPM1), head_low)
    return scale(target, head + fma(head + tail, low, tail), n)


def _with_signs_and_special_values(x: Val, y: Val, magnitude: Val) -> Val:
    a = fabs(x)
    is_extreme = a.eq(0) | a.eq(math.inf)
    magnitude = is_extreme.select((a.eq(0) ^ (y > 0)).select(x.like(math.inf), 0), magnitude)
    is_integer = y.intrinsic("trunc").eq(y)
    half = y * 0.5
    is_odd = is_integer & half.intrinsic("trunc").ne(half)
    result = is_odd.select(times_sign(magnitude, x), magnitude)
    is_undefined = x.compare("uno", y) | ((x < 0) & ~is_integer & ~is_extreme)
    return (x.eq(1) | y.eq(0)).select(1, is_undefined.select(math.nan, result))


def _general_power(target: Target, x: Val, y: Val) -> Val:
    y = clamp(y, -_HUGE_EXPONENT, _HUGE_EXPONENT)
    magnitude = _single_power(fabs(x), y) if is_single(x) else _double_power(target, fabs(x), y)
    result = x.fn.variable(magnitude)
    with x.fn.when(((x <= 0) | x.eq(math.inf) | x.compare("uno", y)).any()):
        result.set(_with_signs_and_special_values(x, y, magnitude))
    return result.get()


def power(target: Target, x: Val, y: Val) -> Val:
    fn, is_whole = x.fn, whole_powers.suits(y)
    result, is_left = fn.variable(x), fn.variable(~is_whole)
    with fn.when(is_whole.any()):
        value, is_safe = whole_powers.power(x, is_whole.select(y, 0))
        result.set(value)
        is_left.set(~(is_whole & is_safe))
    with fn.when(is_left.get().any()):
        result.set(is_left.get().select(_general_power(target, x, y), result.get()))
    return result.get()


def cbrt(target: Target, x: Val) -> Val:
    """The root of a number near 1, from an estimate of its reciprocal, which is refined without dividing."""
    e, f, _ = split(fabs(x))
    third = Rounded(e, 1 / 3, offset=exponent_bias(x))
    spare = fma(third.value, -3, e)

    def by_spare(base: float) -> Val:
        return (spare > 0).select(base, (spare < 0).select(1 / base, x.like(1)))

    m = (f + 1) * by_spare(2)
    inverse = polynomial(f, coefficients.INVERSE_CBRT) * by_spare(2 ** (-1 / 3))
    if not is_single(x):
        error = fma(-m * inverse, inverse * inverse, 1)
        inverse = fma(inverse * error, fma(error, 2 / 9, 1 / 3), inverse)
    slope = inverse * inverse
    root = m * slope
    high, low = exact_product(root, root)
    residual = fma(-low, root, fma(-high, root, m))
    size = fma(residual, slope * (1 / 3), root) * third.as_exponent_field()
    return (x.ne(0) & (fabs(x) < math.inf)).select(times_sign(size, x), x)


def _length(a: Val, b: Val) -> Val:
    return fma(a, a, b * b).intrinsic("sqrt")


def _hypot_of_any_size(x: Val, y: Val) -> Val:
    a, b = fabs(x), fabs(y)
    if is_single(x):
        result = _length(a.convert("fpext", F64), b.convert("fpext", F64)).convert("fptrunc", F32)
    else:
        is_swapped = a < b
        large, small = is_swapped.select(b, a), is_swapped.select(a, b)
        is_huge, is_tiny = large > 2.0**500, large < 2.0**-400
        into_range, back = (
            is_huge.select(1 / factor, is_tiny.select(factor, x.like(1))) for factor in (2.0**600, 2.0**-600)
        )
        result = _length(large * into_range, small * into_range) * back
    return (a.eq(math.inf) | b.eq(math.inf)).select(math.inf, result)


def hypot(target: Target, x: Val, y: Val) -> Val:
    a, b = fabs(x), fabs(y)
    limit, total = 2.0**50 if is_single(x) else 2.0**450, a + b
    is_usual = (total < limit) & ((total > 1 / limit) | total.eq(0))
    usual = _length(is_usual.select(a, 0), is_usual.select(b, 0))
    return when_unusual(~is_usual, usual, lambda: _hypot_of_any_size(x, y))
