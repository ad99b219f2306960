"""`x ** y` for small whole exponents that are known only at run time, by repeated squaring.

Every product keeps its rounding error, so the result is as accurate as the general function's.
"""

from __future__ import annotations

from plait.backends.scalar.maths.constant_powers import SAFE_BINADES, product, reciprocal
from plait.backends.scalar.maths.floats import Rounded, exact_product, fabs, fma, is_single
from plait.llvm.builder import F32, F64, Val

_LARGEST_EXPONENT = 255


def suits(y: Val) -> Val:
    return y.intrinsic("trunc").eq(y) & (fabs(y) <= _LARGEST_EXPONENT)


def power(x: Val, y: Val) -> tuple[Val, Val]:
    """The result, and whether it is right. It is not if the errors of the products are out of range."""
    fn, base, exponent = x.fn, x.convert("fpext", F64), y.convert("fpext", F64)
    rest = fn.variable(Rounded(fabs(exponent)).low_bits & _LARGEST_EXPONENT)
    high, low, factor, factor_low = map(fn.variable, (base.like(1), base.like(0), base, base.like(0)))
    with fn.forever() as done:
        bits, so_far, square = rest.get(), (high.get(), low.get()), (factor.get(), factor_low.get())
        is_odd = (bits & 1).ne(0)
        new = product(so_far, square)
        high.set(is_odd.select(new[0], so_far[0]))
        if not is_single(x):  # for which a double has digits to spare
            low.set(is_odd.select(new[1], so_far[1]))
        rest.set(bits.binary("lshr", 1))
        fn.jump_unless((bits > 1).any(), done)
        squared, lost = exact_product(square[0], square[0])
        factor.set(squared)
        if not is_single(x):
            factor_low.set(fma(square[0] + square[0], square[1], lost))
    size, is_negative = fabs(high.get()), exponent < 0
    result = fn.variable((high.get() + low.get()).intrinsic("copysign", high.get()))
    with fn.when(is_negative.any()):
        result.set(is_negative.select(reciprocal((high.get(), low.get())), result.get()))
    is_safe = ((size > 2.0**-SAFE_BINADES) & (size < 2.0**SAFE_BINADES)) | (base.eq(0) & ~is_negative)
    return result.get().convert("fptrunc", F32) if is_single(x) else result.get(), is_safe
