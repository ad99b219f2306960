"""`x ** y` for a small constant `y` that is whole or half-way between, by products and a square root.

Every product keeps its rounding error, so the result is as accurate as the general function's.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable

from plait.backends.scalar.maths.floats import (
    exact_product,
    fabs,
    fma,
    from_bits,
    horner,
    is_single,
    to_bits,
    when_unusual,
)
from plait.llvm.builder import F32, F64, I8, Val
from plait.llvm.target import Target

_LARGEST_EXPONENT, _LANES = 16, 8
SAFE_BINADES = 900  # within which no power, and no error of one, overflows or is subnormal
Pair = tuple[Val, Val]


def suits(y: float) -> bool:
    return 0 < abs(y) <= _LARGEST_EXPONENT and (2 * y).is_integer()


def product(a: Pair, b: Pair) -> Pair:
    high, low = exact_product(a[0], b[0])
    return high, fma(a[0], b[1], fma(a[1], b[0], low))


def reciprocal(a: Pair) -> Val:
    estimate = 1 / a[0]
    return fma(estimate, fma(-a[1], estimate, fma(-a[0], estimate, 1)), estimate)


def _whole_power(x: Val, n: int) -> Pair:
    if n <= 2:
        return exact_product(x, x) if n == 2 else (x if n else x.like(1), x.like(0))
    half = _whole_power(x, n // 2)
    square = product(half, half)
    return product(square, (x, x.like(0))) if n % 2 else square


def _double_power(x: Val, y: float) -> Val:
    n = int(abs(y))
    if y.is_integer():
        high, low = _whole_power(x, n)
    else:
        root = x.intrinsic("sqrt")
        excess = fma(-root, root, x) * 0.5  # the error of the root, times the root
        if n == 0:
            high, low = root, excess * (1 / root)
        else:
            high, low = exact_product(x, root)
            high, low = high, fma(excess, root, low)
            high, low = product((high, low), _whole_power(x, n - 1)) if n > 1 else (high, low)
    return (high + low).intrinsic("copysign", high) if y > 0 else reciprocal((high, low))


def _rough_inverse_root(x: Val) -> Val:
    """AVX-512's estimate, which is good to 14 bits."""
    if (lanes := x.type.lanes) > _LANES:
        low, high = (_rough_inverse_root(x.shuffle(range(k, k + lanes // 2))) for k in (0, lanes // 2))
        return low.shuffle(range(lanes), high)
    whole = x.splat(_LANES) if lanes == 1 else x.shuffle([k % lanes for k in range(_LANES)])
    roots = x.fn.call("llvm.x86.avx512.rsqrt14.pd.512", whole.type, whole, whole, x.fn.const(I8, -1))
    return roots.lane(0) if lanes == 1 else roots.shuffle(range(lanes))


def _without_dividing(x: Val, y: float) -> Val:
    """As r**(-2 y) (1 - e)**y, where e = 1 - x r r. A rough root `r` is so short that its cube is exact."""
    r = from_bits(to_bits(_rough_inverse_root(x)) & -(2**36))
    square = r * r
    e, leading = fma(-x, square, 1), r if y == -0.5 else square * r
    binomial = list(itertools.accumulate(((k - y) / (k + 1) for k in range(4)), operator.mul))
    return fma(leading * e, horner(e, binomial), leading)


def power(target: Target, x: Val, y: float, general: Callable[[], Val]) -> Val:
    wide = x.convert("fpext", F64) if is_single(x) else x
    size, limit = fabs(wide) if y.is_integer() else wide, 2.0 ** math.floor(SAFE_BINADES / max(abs(y), 1))
    is_safe = (size >= 1 / limit) & (size <= limit)
    if y >= 1:
        is_safe |= size.eq(0)
    has_estimate = y in (-0.5, -1.5) and "avx512bw" in target.features
    quick = (_without_dividing if has_estimate else _double_power)(wide, y)
    quick = quick.convert("fptrunc", F32) if is_single(x) else quick
    return when_unusual(~is_safe, quick, general)
