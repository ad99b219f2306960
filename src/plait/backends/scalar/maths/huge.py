"""Sines and remainders of huge arguments, by integer arithmetic, where no C library serves."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from plait.backends.scalar.maths import coefficients
from plait.backends.scalar.maths.floats import (
    exact_product,
    fabs,
    fma,
    from_bits,
    ordered_sum,
    times_sign,
    to_bits,
)
from plait.llvm.builder import F64, I64, Type, Val

_WINDOW, _WIDER = Type("i192"), Type("i256")
_WORDS, _LEADING_ZEROS, _PIECE = 21, 128, 43


def _mantissa_and_exponent(x: Val) -> tuple[Val, Val]:
    """Of a positive float64, which is the first times two to the second."""
    bits = to_bits(x)
    fraction, exponent = bits & (2**52 - 1), bits >> 52
    return exponent.eq(0).select(fraction, fraction | 2**52), exponent.intrinsic("smax", 1) - 1075


def fmod(x: Val, y: Val) -> Val:
    """Long division, eleven bits at a time."""
    fn, a, b = x.fn, fabs(x.convert("fpext", F64)), fabs(y.convert("fpext", F64))
    result = fn.variable(((a < math.inf) & (b > 0)).select(a, math.nan))
    with fn.when((a < math.inf) & (b > 0) & (a >= b)):
        (dividend, high), (divisor, low) = map(_mantissa_and_exponent, (a, b))
        rest = fn.variable(dividend.binary("urem", divisor))
        with fn.loop(low, high, 11) as exponent:
            rest.set((rest.get() << (high - exponent).intrinsic("smin", 11)).binary("urem", divisor))
        first, second = (from_bits((half + 1023) << 52) for half in (low >> 1, low - (low >> 1)))
        result.set(rest.get().convert("sitofp", F64) * first * second)
    return times_sign(result.get().convert("fptrunc", x.type), x)


@functools.cache
def _two_over_pi() -> list[int]:
    """Its bits in words, after some zeros. Pi comes from Machin's formula."""
    bits = 64 * _WORDS - _LEADING_ZEROS
    one = 1 << (bits + 64)

    def arccotangent(n: int) -> int:
        return sum(one // n**k // k * (-1) ** (k // 2) for k in range(1, bits, 2))

    whole = (2 * one << bits) // (16 * arccotangent(5) - 4 * arccotangent(239))
    return [whole >> (64 * k) & (2**64 - 1) for k in reversed(range(_WORDS))]


def _reduced(a: Val) -> tuple[Val, Val, Val]:
    """The quadrant and the two parts of what is left, by the method of Payne and Hanek."""
    fn, (mantissa, exponent) = a.fn, _mantissa_and_exponent(a)
    fn.module.table("two_over_pi", I64, _two_over_pi())
    # Earlier bits add only whole turns.
    first, words = exponent + (_LEADING_ZEROS - 2), fn.const(_WIDER, 0)
    for step in range(4):
        words = words << 64 | fn.symbol("two_over_pi").offset(I64, (first >> 6) + step).load(I64).convert(
            "zext", _WIDER
        )
    window = (words << (first & 63).convert("zext", _WIDER) >> 64).convert("trunc", _WINDOW)
    turns = window * mantissa.convert("zext", _WINDOW)
    quadrant, fraction = ((turns + 2**189) >> 190).convert("trunc", I64), turns << 2
    high, low = fn.const(F64, 0), fn.const(F64, 0)
    for piece in range(1, 5):
        bits = (fraction >> (192 - _PIECE * piece)).convert("trunc", I64)
        bits = bits if piece == 1 else bits & (2**_PIECE - 1)
        high, lost = ordered_sum(high, bits.convert("sitofp", F64) * 2.0 ** (-_PIECE * piece))
        low += lost
    half_pi, its_rest, _ = coefficients.HALF_PI["double"]
    product, lost = exact_product(high, half_pi)
    return quadrant, *ordered_sum(product, fma(low, half_pi, fma(high, its_rest, lost)))


def trigonometric(name: str, x: Val, of_small: Callable[[str, Val], Val]) -> Val:
    """`of_small` gives a sine or a cosine of a float64 up to an eighth of a turn."""
    a = fabs(x.convert("fpext", F64))
    is_finite = a < math.inf
    quadrant, high, low = _reduced(is_finite.select(a, 2.0**40))
    sine, cosine = of_small("sin", high), of_small("cos", high)
    if name == "tan":
        tangent = of_small("tan", high)
        lost = low * fma(tangent, tangent, 1)
        inverse = -1 / tangent
        inverse = fma(inverse, fma(inverse, lost, fma(inverse, tangent, 1)), inverse)
        result = (quadrant & 1).eq(0).select(tangent + lost, inverse)
    else:
        quadrant += name == "cos"
        result = (quadrant & 1).eq(0).select(fma(low, cosine, sine), fma(-low, sine, cosine))
        result = (quadrant & 2).eq(0).select(result, -result)
    result = is_finite.select(result, math.nan).convert("fptrunc", x.type)
    return result if name == "cos" else times_sign(result, x)
