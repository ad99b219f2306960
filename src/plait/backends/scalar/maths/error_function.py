"""The error function."""

from __future__ import annotations

from plait.backends.scalar.maths import coefficients
from plait.backends.scalar.maths.exponential import exp2_of_fraction
from plait.backends.scalar.maths.floats import (
    Rounded,
    at_most,
    exponent_bias,
    fabs,
    fma,
    is_single,
    polynomial,
    square,
    times_sign,
)
from plait.llvm.builder import Val
from plait.llvm.target import Target


def erf(target: Target, x: Val) -> Val:
    a = at_most(fabs(x), 4 if is_single(x) else 6)
    near_zero = fma(polynomial(square(a), coefficients.ERF), a, a)
    log2_erfc = polynomial(a - 1, coefficients.ERF_TAIL)
    n = Rounded(log2_erfc, offset=exponent_bias(x))
    near_one = fma(-exp2_of_fraction(log2_erfc - n.value), n.as_exponent_field(), 1)
    return times_sign((a < 1).select(near_zero, near_one), x)
