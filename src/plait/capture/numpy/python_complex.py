"""Python's complex arithmetic, which since 3.14 follows C: a real operand is not made complex first."""

from __future__ import annotations

import functools
import math

from plait.capture.core.trace import assume, builder
from plait.capture.numpy.ufuncs import apply
from plait.ir.dtypes import COMPLEX128
from plait.ir.graph import Value

_KEEPS_REALS_APART = math.copysign(1, (1.0 - complex(1, 0)).imag) < 0
_RECOVERS_INFINITIES = math.isinf((complex(math.inf, math.inf) * complex(1, 0)).real)
OPERATIONS = ("add", "subtract", "multiply", "divide")


def _parts(z: Value) -> tuple[Value, Value]:
    return apply("real", z), apply("imag", z)


def _real_over_complex(x: Value, real: Value, imag: Value) -> tuple[Value, Value]:
    is_flat = apply("less_equal", apply("absolute", imag), apply("absolute", real))
    larger, smaller = apply("where", is_flat, real, imag), apply("where", is_flat, imag, real)
    ratio = apply("divide", smaller, larger)
    divisor, scaled = apply("add", larger, apply("multiply", smaller, ratio)), apply("multiply", x, ratio)
    above = apply("where", is_flat, x, scaled), apply("negative", apply("where", is_flat, scaled, x))
    return apply("divide", above[0], divisor), apply("divide", above[1], divisor)


def _with_a_real(name: str, left: Value, right: Value) -> tuple[Value, Value]:
    is_left_real = left.dtype.kind != "c"
    x, (real, imag) = (left, _parts(right)) if is_left_real else (right, _parts(left))
    if name == "divide" and is_left_real:
        return _real_over_complex(x, real, imag)
    if name == "subtract" and is_left_real:
        return apply(name, x, real), apply("negative", imag)
    return apply(name, real, x), imag if name in ("add", "subtract") else apply(name, imag, x)


def operate(name: str, left: Value, right: Value) -> Value:
    """One of `OPERATIONS`, on a complex number and another or a float."""
    whole = [builder().cast(x, COMPLEX128) for x in (left, right)]
    if _KEEPS_REALS_APART and left.dtype != right.dtype:
        result = apply("complex", *_with_a_real(name, left, right))
    else:
        result = apply(name, *whole)
    may_recover = {"multiply": left.dtype == right.dtype, "divide": right.dtype.kind == "c"}.get(name)
    if _RECOVERS_INFINITIES and may_recover:
        is_lost = [apply("isnan", part) for part in _parts(result)]
        is_infinite = apply("bitwise_or", *(apply("isinf", x) for x in whole))
        assume(
            apply("invert", functools.reduce(functools.partial(apply, "bitwise_and"), is_lost, is_infinite)),
            "Python recovers an infinity or a zero from a complex product or quotient that is NaN",
            "use NumPy's complex numbers",
        )
    return result
