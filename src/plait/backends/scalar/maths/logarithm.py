"""Logarithms. Each writes x as 2**e (1 + f), with 1 + f between sqrt(1/2) and sqrt(2)."""

from __future__ import annotations

import math

from plait.backends.scalar.maths import coefficients
from plait.backends.scalar.maths.floats import (
    Table,
    constants,
    exponent_bias,
    fma,
    fraction_bits,
    from_bits,
    is_single,
    near_identity,
    polynomial,
    to_bits,
)
from plait.llvm.builder import Operand, Val
from plait.llvm.target import Target


def _split_normal(x: Val) -> tuple[Val, Val]:
    width, bias = fraction_bits(x), exponent_bias(x)
    unit = 1 << width
    gap = int((2 - math.sqrt(2)) * unit)  # from the bits of sqrt(1/2) to those of 1
    bits = to_bits(x) + gap
    mantissa = from_bits((bits & (unit - 1)) + (bias * unit - gap))
    # Reads the field as the low bits of a float, as AVX2 cannot convert 64-bit integers.
    field = from_bits(bits.binary("lshr", width) | ((bias + width) << width))
    return field - (unit + bias), mantissa - 1


def _is_unusual(x: Val) -> Val:
    """Whether x is anything but a positive normal number."""
    unit = 1 << fraction_bits(x)
    return (to_bits(x) - unit).compare("uge", 2 * exponent_bias(x) * unit)


def split(x: Val) -> tuple[Val, Val, Val]:
    """e and f, which are always finite; and e again, but with the logarithm in place of a special value."""
    e, f = _split_normal(x)
    results = [x.fn.variable(value) for value in (e, f, e)]
    with x.fn.when(_is_unusual(x).any(), rare=True):
        lowest = 1 - exponent_bias(x)
        is_subnormal = x < 2.0**lowest
        raised = from_bits(to_bits(x) | to_bits(x.like(1))) - 1  # a product with a subnormal is slow
        e, f = _split_normal(is_subnormal.select(raised, x))
        e = is_subnormal.select(e + lowest, e)
        for result, value in zip(results, (e, f, with_special_values(x, e))):
            result.set(value)
    e, f, e_or_special = (result.get() for result in results)
    return e, f, e_or_special


def _tail_factors(f: Val) -> tuple[Val, Val]:
    """Two factors of log(1 + f) - f, left for the caller to fuse."""
    if is_single(f):
        return f * f, polynomial(f, coefficients.LOG1P)
    # log(1 + f) is 2 atanh(s), whose series is a third as long, and 2 s is f - s f.
    s = f / (f + 2)
    z = s * s
    return s, fma(z, polynomial(z, coefficients.ATANH), -f)


def with_special_values(x: Val, result: Val) -> Val:
    outside = x.eq(0).select(x.like(-math.inf), math.nan)
    return (x > 0).select(x.eq(math.inf).select(x, result), outside)


def log(target: Target, x: Val) -> Val:
    e, f, e_or_special = split(x)
    ln2, ln2_low = constants(coefficients.LN2, x)
    u, v = _tail_factors(f)
    # The float32 nearest to log(2) happens to be within a thirtieth of an ULP.
    rest = fma(u, v, f) if is_single(x) else f + fma(u, v, e * ln2_low)
    return fma(e_or_special, ln2, rest)


def corrected_log(x: Val, correction: Val, doublings: Val | None = None) -> Val:
    """`log(x * 2**doublings) + correction`, for a normal x and a correction of the size of its rounding."""
    e, f = _split_normal(x)
    e = e if doublings is None else e + doublings
    ln2, ln2_low = constants(coefficients.LN2, x)
    return fma(e, ln2, f + fma(*_tail_factors(f), fma(e, ln2_low, correction)))


def _log1p(x: Val) -> Val:
    whole = x + 1
    return with_special_values(whole, corrected_log(whole, (x - (whole - 1)) / whole))


def log1p(target: Target, x: Val) -> Val:
    return near_identity(x, _log1p)


def _scaled_log1p(f: Val, factor: Table, addend: Operand) -> Val:
    """`factor * log(1 + f) + addend`, for a tiny addend, with one rounding of any size."""
    high, low = constants(factor, f)
    u, v = _tail_factors(f)
    return fma(f, high, fma(u * high, v, fma(f, low, addend)))


def log2(target: Target, x: Val) -> Val:
    _, f, e_or_special = split(x)
    return e_or_special + _scaled_log1p(f, coefficients.LOG2_E, 0)


def log10(target: Target, x: Val) -> Val:
    e, f, e_or_special = split(x)
    high, low = constants(coefficients.LOG10_2, x)
    return fma(e_or_special, high, _scaled_log1p(f, coefficients.LOG10_E, e * low))
