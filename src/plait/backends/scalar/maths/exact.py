"""The functions that never round: `fmod` and `nextafter`."""

from __future__ import annotations

import math

from plait.backends.scalar.maths import huge, libm
from plait.backends.scalar.maths.floats import (
    fabs,
    fma,
    fraction_bits,
    from_bits,
    times_sign,
    to_bits,
    when_unusual,
)
from plait.llvm.builder import Val
from plait.llvm.target import Target


def fmod(target: Target, x: Val, y: Val) -> Val:
    """While a float can hold the whole quotient, rounding leaves it at most one too large."""
    a, b = fabs(x), fabs(y)
    quotient = (a / b).intrinsic("trunc")
    rest = fma(-quotient, b, a)
    is_usual = (quotient < 2.0 ** fraction_bits(x)) & (b < math.inf)
    usual = times_sign((rest < 0).select(rest + b, rest), x)
    return when_unusual(
        ~is_usual, usual, lambda: huge.fmod(x, y) if target.is_gpu else libm.call("fmod", target, x, y)
    )


def nextafter(target: Target, x: Val, towards: Val) -> Val:
    bits = to_bits(x)
    stepped = from_bits(((x < towards) ^ (x < 0)).select(bits + 1, bits - 1))
    moved = x.eq(0).select(times_sign(from_bits(bits.like(1)), towards), stepped)
    return x.compare("uno", towards).select(x + towards, x.eq(towards).select(towards, moved))
