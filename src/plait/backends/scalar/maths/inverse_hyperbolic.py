"""Inverse hyperbolic functions. Each is the logarithm of a rounded number, corrected for that rounding."""

from __future__ import annotations

import math

from plait.backends.scalar.maths.floats import (
    at_most,
    fabs,
    fma,
    near_identity,
    negligible,
    ordered_sum,
    times_sign,
)
from plait.backends.scalar.maths.logarithm import corrected_log
from plait.llvm.builder import Val
from plait.llvm.target import Target


def _log_of_sum_with_root(a: Val, addend: int) -> Val:
    """`log(a + sqrt(a * a + addend))`. For a huge `a` that is `log(2 * a)`."""
    limit = 1 / negligible(a)
    is_huge, bounded = a > limit, at_most(a, limit)
    radicand = fma(bounded, bounded, addend)
    root = radicand.intrinsic("sqrt")
    if addend > 0:
        residual = fma(bounded, bounded, -fma(root, root, -addend))
        whole, lost = ordered_sum(root, bounded)
    else:
        residual = fma(-root, root, radicand)
        whole, lost = ordered_sum(bounded, root)
    twice = root + root
    correction = fma(lost, twice, residual) / fma(whole, twice, negligible(a) ** 4)  # the root may be zero
    result = corrected_log(is_huge.select(a, whole), correction, is_huge.select(1, a.like(0)))
    return a.eq(math.inf).select(a, result)


def arcsinh(target: Target, x: Val) -> Val:
    return near_identity(x, lambda x: times_sign(_log_of_sum_with_root(fabs(x), 1), x))


def arccosh(target: Target, x: Val) -> Val:
    return (x >= 1).select(_log_of_sum_with_root(x, -1), math.nan)


def _arctanh(x: Val) -> Val:
    a, one = fabs(x), x.like(1)
    (top, top_low), (bottom, bottom_low) = ordered_sum(one, a), ordered_sum(one, -a)
    ratio = top / bottom
    residual = fma(-ratio, bottom, top) + fma(-ratio, bottom_low, top_low)
    reciprocal = fma(fma(a, 0.5, -1), a, 1)  # of the top, and closest where the correction matters most
    size = corrected_log(ratio, residual * reciprocal) * 0.5
    return times_sign((a < 1).select(size, a.eq(1).select(x.like(math.inf), math.nan)), x)


def arctanh(target: Target, x: Val) -> Val:
    return near_identity(x, _arctanh)
