"""Python int arithmetic whose answer fits in 64 bits, although the steps towards it do not."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from plait.capture.core.operands import to_size
from plait.capture.core.trace import builder
from plait.capture.core.tracers import Int, python_number
from plait.capture.numpy.ufuncs import apply
from plait.ir import sizes
from plait.ir.dtypes import FLOAT64, INT64, UINT64
from plait.ir.graph import Value

_PRIMITIVES = {"add": "add", "sub": "subtract", "mul": "multiply", "xor": "bitwise_xor", "or": "bitwise_or"}
OPERATORS = (*_PRIMITIVES, "lshift")
"""The low bits of their results depend only on the low bits of their operands."""
_DIGIT_BITS = 29


@dataclass
class Deferred:
    """An operation on ints that is put off until it is known how much of its result is wanted."""

    name: str
    left: Any
    right: Any


def _is_int(x: Any) -> bool:
    return type(x) is int or isinstance(x, Deferred) or (isinstance(x, Int) and x.origins is None)


def _magnitude(x: Any) -> float:
    """A bound on its absolute value."""
    if not isinstance(x, Deferred):
        return max(map(abs, sizes.interval(to_size(x))))
    left, right = _magnitude(x.left), _magnitude(x.right)
    return left * right if x.name == "mul" else 2 * max(left, right)


def deferred(name: str, left: Any, right: Any) -> Deferred | None:
    """None for an operation that might raise, have an effect or be a constant."""
    if not (_is_int(left) and _is_int(right)) or (type(left) is int and type(right) is int):
        return None
    if name == "lshift":
        return Deferred("mul", left, 1 << right) if type(right) is int and 0 <= right < 64 else None
    return Deferred(name, left, right)


def _parts(x: Any) -> list[Any]:
    return [x, *_parts(x.left), *_parts(x.right)] if isinstance(x, Deferred) else [x]


def _low_bits(x: Any) -> Value:
    b = builder()
    if isinstance(x, Deferred):
        return b.apply(_PRIMITIVES[x.name], _low_bits(x.left), _low_bits(x.right))
    return b.constant(np.uint64(x % 2**64)) if type(x) is int else b.cast(x.value, UINT64)


def _divide_roughly(estimate: Value, low_bits: Value, divisor: Value) -> tuple[Value, Value]:
    """The nearest quotient, which must be well under 2**53, and the exact signed remainder."""
    b = builder()
    quotient = b.cast(apply("rint", apply("divide", estimate, b.cast(divisor, FLOAT64))), INT64)
    return quotient, apply("subtract", low_bits, apply("multiply", quotient, b.cast(divisor, INT64)))


def _sum_of_products(modulus: Value, *pairs: tuple[Value, Value]) -> Value:
    """Its signed remainder."""
    b, estimate, low_bits = builder(), builder().constant(0.0), builder().size(0)
    for pair in pairs:
        estimate = apply("add", estimate, apply("multiply", *(b.cast(x, FLOAT64) for x in pair)))
        low_bits = apply("add", low_bits, apply("multiply", *pair))
    return _divide_roughly(estimate, low_bits, modulus)[1]


def _residue(x: Any, modulus: int) -> Value:
    """A number that is congruent to it, and smaller in magnitude than the modulus."""
    b, divisor = builder(), builder().size(modulus)
    if not isinstance(x, Deferred):
        return b.size(x % modulus) if type(x) is int else apply("remainder", x.value, divisor)
    left, right = _residue(x.left, modulus), _residue(x.right, modulus)
    if x.name != "mul":
        return _sum_of_products(divisor, (left, b.size(1)), (right, b.size(1 if x.name == "add" else -1)))
    high, low = apply("right_shift", right, 32), apply("bitwise_and", right, 2**32 - 1)
    return _sum_of_products(divisor, (_sum_of_products(divisor, (left, high)), b.size(2**32)), (left, low))


def reduced(name: str, x: Deferred, limit: Any) -> Any:
    """`x & limit` or `x % limit`; or None if ordinary arithmetic, which checks for overflow, is to do it."""
    if type(limit) is not int or _magnitude(x) <= sizes.INT64_MAX:
        return None
    b, largest, parts = builder(), limit if name == "and" else limit - 1, _parts(x)
    if not 0 <= largest <= sizes.INT64_MAX:
        return None
    # With only small constants it is most likely an index, and the checked product is the faster.
    is_large = any(type(part) is int and abs(part) > 2**31 for part in (*parts, largest))
    names = {part.name for part in parts if isinstance(part, Deferred)}
    if name == "and" or (is_large and limit.bit_count() == 1):
        value = b.cast(apply("bitwise_and", _low_bits(x), largest), INT64)
    elif is_large and "mul" in names and names <= {"add", "sub", "mul"}:
        signed = _residue(x, limit)
        value = apply("where", apply("less", signed, 0), apply("add", signed, limit), signed)
    else:
        return None
    if value.op and value.op.name in ("cast", "where"):
        b.bound(value, 0, largest)
    return python_number(value)


def _normalised(magnitude: Value) -> tuple[Value, Value]:
    """Shifted left until it has about 62 bits, and by how much."""
    b = builder()
    length = apply("floor", apply("log2", apply("maximum", b.cast(magnitude, FLOAT64), 1.0)))
    shift = b.cast(apply("maximum", apply("subtract", 61.0, length), 0.0), INT64)
    return apply("left_shift", magnitude, b.cast(shift, UINT64)), shift


def _long_division(left: Value, right: Value) -> Value:
    b = builder()
    rest, raised = _normalised(b.cast(apply("absolute", left), UINT64))
    divisor, lowered = _normalised(b.cast(apply("absolute", right), UINT64))
    digits = b.size(0)
    for _ in range(2):
        estimate = apply("multiply", b.cast(rest, FLOAT64), 2.0**_DIGIT_BITS)
        digit, rest = _divide_roughly(
            estimate, apply("left_shift", b.cast(rest, INT64), _DIGIT_BITS), divisor
        )
        digits = apply("add", apply("left_shift", digits, _DIGIT_BITS), digit)
    # An odd last bit stands for whatever follows it, so that the conversion rounds as if it saw that too.
    digits = apply("subtract", digits, b.cast(apply("less", rest, 0), INT64))
    digits = apply("bitwise_or", digits, b.cast(apply("not_equal", rest, 0), INT64))
    exponent = apply("subtract", apply("subtract", lowered, raised), 2 * _DIGIT_BITS)
    return _scaled(b.cast(digits, FLOAT64), exponent)


def _scaled(x: Value, exponent: Value) -> Value:
    """`x * 2**exponent` exactly, for an exponent from -124 to 62."""
    b = builder()
    rise, fall = apply("maximum", exponent, 0), apply("maximum", apply("negative", exponent), 0)
    half = apply("right_shift", fall, 1)
    for name, bits in (("multiply", rise), ("divide", half), ("divide", apply("subtract", fall, half))):
        x = apply(name, x, b.cast(apply("left_shift", 1, bits), FLOAT64))
    return x


def exact_quotient(left: Value, right: Value) -> Value:
    """`left / right` with one rounding, even of ints that a float does not hold. `right` is not zero."""
    b = builder()
    floats = [b.cast(x, FLOAT64) for x in (left, right)]
    rough = apply("divide", *floats)
    is_exact = apply("bitwise_and", *(apply("less", apply("absolute", x), 2.0**53) for x in floats))
    return b.branch(
        is_exact, lambda: [rough], lambda: [apply("copysign", _long_division(left, right), rough)]
    )[0]
