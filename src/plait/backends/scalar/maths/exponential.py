"""Exponentials and hyperbolic functions. Each writes x as n log(2) + r and scales a function of r by 2**n."""

from __future__ import annotations

import math

from plait.backends.scalar.maths import coefficients
from plait.backends.scalar.maths.floats import (
    Rounded,
    at_least,
    at_most,
    clamp,
    constants,
    exponent_bias,
    fabs,
    fma,
    fraction_bits,
    from_bits,
    horner,
    is_single,
    near_identity,
    negligible,
    polynomial,
    times_sign,
    to_bits,
)
from plait.llvm.builder import I8, I16, I32, Val
from plait.llvm.target import Target

LOG2_E = 1 / math.log(2)
_CURRENT_ROUNDING_MODE = 4


def _avx512_scale(x: Val, n: Val) -> Val:
    lanes = x.type.lanes
    if lanes * x.type.bits > 512:
        low, high = (
            _avx512_scale(x.shuffle(half), n.shuffle(half))
            for half in (range(lanes // 2), range(lanes // 2, lanes))
        )
        return low.shuffle(range(lanes), high)
    fn = x.fn
    kind, mask = ("ps", I16) if is_single(x) else ("pd", I8)
    name = f"llvm.x86.avx512.mask.scalef.{kind}.512"
    return fn.call(name, x.type, x, n, x, fn.const(mask, -1), fn.const(I32, _CURRENT_ROUNDING_MODE))


def _power_of_two(biased: Val, model: Val) -> Val:
    return from_bits(biased << fraction_bits(model))


def _scale_to_any_size(x: Val, n: Rounded) -> Val:
    """A subnormal result is read from the fraction of a sum with 1, as a product that underflows is slow."""
    bias = exponent_bias(x)
    is_subnormal = n.value < 1 - bias
    # Two factors, as 2**n itself may be out of range.
    doubly_biased = n.low_bits + is_subnormal.select(n.low_bits.like(3 * bias - 1), 2 * bias)
    half = doubly_biased.binary("lshr", 1)
    scaled = x * _power_of_two(half, x) * _power_of_two(doubly_biased - half, x)
    return is_subnormal.select(from_bits(to_bits(scaled + 1) - to_bits(x.like(1))), scaled)


def scale(target: Target, x: Val, n: Rounded) -> Val:
    """`x * 2**n` for x near 1, rounded once. The result may be subnormal or overflow."""
    has_instruction = "avx512f" in target.features and x.type.lanes * x.type.bits >= 512
    if has_instruction and target.cpu.startswith("znver"):  # there it underflows at full speed
        return _avx512_scale(x, n.value)
    result = x.fn.variable(x)
    for is_extreme in x.fn.branches((fabs(n.value) >= exponent_bias(x)).any()):
        if is_extreme:
            result.set(_scale_to_any_size(x, n))
        elif has_instruction:
            result.set(_avx512_scale(x, n.value))
        else:
            result.set(x * _power_of_two(n.low_bits + exponent_bias(x), x))
    return result.get()


def exp(target: Target, x: Val) -> Val:
    x = clamp(x, -105, 89) if is_single(x) else clamp(x, -746, 710)
    n = Rounded(x, LOG2_E)
    ln2, ln2_low = constants(coefficients.LN2, x)
    r = fma(n.value, -ln2_low, fma(n.value, -ln2, x))
    return scale(target, fma(fma(polynomial(r, coefficients.EXP), r, 1), r, 1), n)


def exp2_of_fraction(r: Val) -> Val:
    return fma(polynomial(r, coefficients.EXP2), r, 1)


def exp2(target: Target, x: Val) -> Val:
    x = clamp(x, -152, 129) if is_single(x) else clamp(x, -1077, 1025)
    n = Rounded(x)
    return scale(target, exp2_of_fraction(x - n.value), n)


def _remainder(x: Val, n: Rounded) -> tuple[Val, Val]:
    """x - n log(2) as an exact part and a small correction."""
    ln2, ln2_low = constants(coefficients.LN2, x)
    return fma(n.value, -ln2, x), n.value * -ln2_low


def _expm1(x: Val) -> Val:
    bounded = clamp(x, -20, 89) if is_single(x) else clamp(x, -40, 710)
    n = Rounded(bounded, LOG2_E, offset=exponent_bias(x) - 1)
    half_scale = n.as_exponent_field()  # 2**n may overflow where the result does not
    head, low = _remainder(bounded, n)
    r = head + low
    tail = fma(r * r, polynomial(r, coefficients.EXPM1), low)
    half = fma(half_scale, tail, fma(half_scale, head, half_scale - 0.5))
    return half + half


def expm1(target: Target, x: Val) -> Val:
    return near_identity(x, _expm1)


def _hyperbolic_parts(x: Val) -> tuple[Val, Val, Val, Val, Val]:
    """For |x| = n log(2) + r: 2**n / 4, 2**-n / 4, cosh(r) - 1, and sinh(r) as a head and a tail."""
    a = at_most(fabs(x), 89.5 if is_single(x) else 710.6)
    n = Rounded(a, LOG2_E, offset=exponent_bias(x) - 2)
    rising = n.as_exponent_field()
    product_field = 2 * (exponent_bias(x) - 2) << fraction_bits(x)
    falling = from_bits((product_field - to_bits(rising)).intrinsic("smax", 0))
    head, low = _remainder(a, n)
    r = head + low
    z = r * r
    series = constants(coefficients.EXPM1, x)
    return rising, falling, z * horner(z, series[0::2]), head, fma(r * z, horner(z, series[1::2]), low)


def _sinh(x: Val) -> Val:
    rising, falling, even, head, odd = _hyperbolic_parts(x)
    difference, total = rising - falling, rising + falling
    half = fma(total, head, difference) + fma(difference, even, total * odd)
    return times_sign(half + half, x)


def sinh(target: Target, x: Val) -> Val:
    return near_identity(x, _sinh)


def cosh(target: Target, x: Val) -> Val:
    rising, falling, even, head, odd = _hyperbolic_parts(at_least(fabs(x), negligible(x)))
    difference, total = rising - falling, rising + falling
    half = rising + fma(difference, head, fma(total, even, fma(difference, odd, falling)))
    return half + half


def tanh(target: Target, x: Val) -> Val:
    """One short polynomial and one division serve both ranges.

    With c = r coth(r), exp(2 r) is (c + r) / (c - r), which gives 1 - 2 / (exp(2 a) + 1) for a large a.
    A small a is not reduced, and gives a / c.
    """
    a = clamp(fabs(x), negligible(x), 10 if is_single(x) else 20)
    is_small = a < 0.6
    n = Rounded(a, 2 * LOG2_E, offset=exponent_bias(x))
    r = fma(is_small.select(0, n.value), -math.log(2) / 2, a)
    z = r * r
    series = polynomial(z, coefficients.COTH)
    c = fma(z, series, 1)
    # The selects act on values that are ready early, as this function is bound by latency.
    below = c - is_small.select(0, r)
    denominator = fma(is_small.select(0, n.as_exponent_field()), c + r, below)
    ratio = is_small.select(z * series, below) / denominator
    size = fma(-ratio, is_small.select(a, 2), is_small.select(a, 1))
    return times_sign(at_most(size, fabs(x)), x)
