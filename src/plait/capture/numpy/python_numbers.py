"""Arithmetic between Python numbers, which raises where NumPy's gives infinities and never wraps around."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.capture.core import control
from plait.capture.core.errors import LeftCompiledRange
from plait.capture.core.operands import dtype_of, to_size, value_of
from plait.capture.core.outside import surroundings
from plait.capture.core.table import invoke
from plait.capture.core.trace import as_program, assume, builder, refuse, require, restartable
from plait.capture.core.tracers import PYTHON_TYPES, Scalar, integer, python_number
from plait.capture.numpy import python_complex
from plait.capture.numpy.ufuncs import COMPARISONS, LOWERINGS, apply
from plait.capture.numpy.wide_integers import exact_quotient
from plait.ir import sizes
from plait.ir.dtypes import BOOL, COMPLEX128, FLOAT64, INT64
from plait.ir.graph import Value
from plait.ir.sizes import Size

OUTGROWN = ("a Python int needs more than 64 bits", "use floats, or NumPy integers, which wrap around")
_MOST_TERMS, _MOST_DEGREE = 8, 3
_CHANGING_TYPE = (int, round, math.trunc, math.floor, math.ceil, operator.pow)


def require_as_python(condition: Value, function: Callable[..., Any], *operands: Value) -> None:
    """Where the condition fails, Python's own `function` says what happens to these numbers."""

    def failure(*values: Any) -> BaseException:
        try:
            answer = function(*(value.item() for value in values))
        except Exception as exception:
            return exception.with_traceback(None)
        if isinstance(answer, complex):
            return LeftCompiledRange(
                "a power of a negative Python float is complex", "convert the base with `complex`"
            )
        if isinstance(answer, float):
            return LeftCompiledRange(
                "a negative power of a Python int is a float", "convert the base with `float`"
            )
        return LeftCompiledRange(*OUTGROWN)

    require(condition, restartable(failure) if function in _CHANGING_TYPE else failure, *operands)


def fits_int64(size: Size) -> bool:
    low, high = sizes.interval(size)
    return low >= sizes.INT64_MIN and high <= sizes.INT64_MAX


def _is_simple(size: Size) -> bool:
    terms = sizes.terms_of(size)
    small = all(len(monomial) <= _MOST_DEGREE and abs(factor) < 2**62 for monomial, factor in terms.items())
    return small and len(terms) <= _MOST_TERMS


def _ring(name: str, left: Size, right: Size) -> Any:
    b = builder()
    exact = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}[name](left, right)
    if not fits_int64(exact) and not surroundings().fits_64_bits(exact):
        fits = b.apply("invert", b.apply(name + "_overflows", b.size(left), b.size(right)))
        is_count = name != "multiply" and any(max(map(abs, sizes.interval(x))) < 2**32 for x in (left, right))
        assume(fits, *OUTGROWN, is_remote=is_count)
    return integer(exact) if _is_simple(exact) else python_number(b.apply(name, b.size(left), b.size(right)))


def _divide(name: str, left: Size, right: Size) -> Any:
    b = builder()
    require_as_python(b.compare("not_equal", right, 0), operator.floordiv, b.size(1), b.size(right))
    is_positive = sizes.at_most(1, right)
    if is_positive and _is_simple(left) and max(map(abs, sizes.interval(left))) < 2**40:
        return integer(left // right if name == "floor_divide" else left % right)
    if name == "floor_divide" and not is_positive:
        ordinary = b.compare("not_equal", left, sizes.INT64_MIN), b.compare("not_equal", right, -1)
        assume(b.apply("bitwise_or", *ordinary), *OUTGROWN)
    value = b.apply(name, b.size(left), b.size(right))
    if is_positive and value.op and value.op.name == name:
        if name == "remainder":
            b.bound(value, 0, right - 1)
        elif sizes.at_most(0, left):
            b.bound(value, 0, left)
    return python_number(value)


def _shift(name: str, left: Size, right: Size) -> Any:
    b = builder()
    if isinstance(right, int) and 0 <= right < 63:
        return (
            _ring("multiply", left, 1 << right)
            if name == "left_shift"
            else _divide("floor_divide", left, 1 << right)
        )
    require_as_python(b.compare("less_equal", 0, right), operator.rshift, b.size(left), b.size(right))
    shifted = b.apply(name, b.size(left), b.size(right))
    if name == "left_shift":
        assume(b.apply("equal", b.apply("right_shift", shifted, b.size(right)), b.size(left)), *OUTGROWN)
    return python_number(shifted)


def _integer_power(base: Size, exponent: Size) -> Any:
    if isinstance(exponent, int) and 0 <= exponent <= 4:
        power: Any = 1
        for _ in range(exponent):
            power = _ring("multiply", to_size(power), base)
        return power
    if not isinstance(exponent, int) and all(factor < 0 for factor in sizes.terms_of(exponent).values()):
        # As in `2**-k`. Other exponents keep the result a plain int, which may well be a size.
        return control.branch(
            integer(exponent) < 0,
            lambda: operate(
                operator.pow, np.power, python_number(value_of(integer(base), FLOAT64)), integer(exponent)
            ),
            lambda: _natural_power(base, exponent),
        )
    return _natural_power(base, exponent)


def _natural_power(base: Size, exponent: Size) -> Any:
    b = builder()
    cause, fix = "a negative power of a Python int is a float", "convert the base with `float`"
    assume(b.compare("less_equal", 0, exponent), cause, fix)
    roughly = b.apply("power", b.cast(b.size(base), FLOAT64), b.cast(b.size(exponent), FLOAT64))
    assume(apply("less", apply("absolute", roughly), 2.0**63), *OUTGROWN)
    return python_number(b.apply("power", b.size(base), b.size(exponent)))


def _on_ints(name: str, left: Size, right: Size) -> Any:
    b = builder()
    if name in ("add", "subtract", "multiply"):
        return _ring(name, left, right)
    if name in ("floor_divide", "remainder"):
        return _divide(name, left, right)
    if name in ("left_shift", "right_shift"):
        return _shift(name, left, right)
    if name == "power":
        return _integer_power(left, right)
    value = b.apply(name, b.size(left), b.size(right))
    masks = [x for x in (left, right) if isinstance(x, int) and x >= 0]
    if name == "bitwise_and" and masks and value.op and value.op.name == name:
        builder().bound(value, 0, masks[0])
    return python_number(value)


def _float_power(base: Value, exponent: Value) -> Value:
    b = builder()
    power: Any = LOWERINGS[np.power](base, exponent)
    ordinary = b.apply("bitwise_and", apply("isfinite", base), apply("isfinite", exponent))
    require_as_python(
        b.apply("bitwise_or", apply("isfinite", power), b.apply("invert", ordinary)),
        operator.pow,
        base,
        exponent,
    )
    return power


def _may_round(x: Any) -> bool:
    """Whether it is an int that a float may not hold."""
    return dtype_of(x) == INT64 and max(map(abs, sizes.interval(to_size(x)))) > 2**53


def _rounds_twice(left: Any, right: Any) -> bool:
    """Whether dividing them as floats may differ from Python's division of ints."""
    if any(dtype_of(x) not in (INT64, BOOL) for x in (left, right)):
        return False
    is_scaling = type(right) is int and right.bit_count() == 1
    return not is_scaling and (_may_round(left) or _may_round(right))


def _rounding_error(x: Any) -> Value:
    """`x - float(x)`, exactly."""
    b = builder()
    if dtype_of(x) != INT64:
        return b.constant(0.0)
    high, low = (b.cast(apply("bitwise_and", value_of(x), bits), FLOAT64) for bits in (~2047, 2047))
    return apply("add", apply("subtract", high, value_of(x, FLOAT64)), low)


def operate(function: Callable[..., Any], ufunc: Any, *operands: Any) -> Any:
    """`function(*operands)`, where `ufunc` is NumPy's counterpart of that operator."""
    b, name = builder(), ufunc.__name__
    with as_program():  # operators that these types lack
        function(*(x.python_type(1) if isinstance(x, Scalar) else type(x)(1) for x in operands))
    if any(type(x) is int and not fits_int64(x) for x in operands):
        if all(dtype_of(x) in (INT64, BOOL) for x in operands if isinstance(x, Scalar)):
            refuse(*OUTGROWN)
        operands = tuple(float(x) if type(x) is int else x for x in operands)
    dtype = max(map(dtype_of, operands), key=list(PYTHON_TYPES).index)
    if name == "divmod":
        return operands[0] // operands[1], operands[0] % operands[1]
    if dtype == BOOL and not name.startswith("bitwise_"):
        dtype = INT64
    if dtype == INT64 and (
        name == "divide" or (name == "power" and type(operands[1]) is int and operands[1] < 0)
    ):
        dtype = FLOAT64
    if dtype == INT64 and name not in COMPARISONS:
        left, *rest = map(to_size, operands)
        match name:
            case "negative":
                return _ring("subtract", 0, left)
            case "positive":
                return integer(left)
            case "invert":
                return integer(-left - 1)
            case "absolute":
                return integer(sizes.maximum(left, to_size(_ring("subtract", 0, left))))
        return _on_ints(name, left, rest[0])
    values = [value_of(x, dtype) for x in operands]
    if name in COMPARISONS and dtype == FLOAT64 and any(map(_may_round, operands)):
        tied = apply("equal", *values)
        values = [apply("where", tied, _rounding_error(x), value) for x, value in zip(operands, values)]
    if name in ("divide", "floor_divide", "remainder"):
        require_as_python(apply("not_equal", values[1], 0), function, b.constant(1, dtype), values[1])
    if name == "divide" and _rounds_twice(*operands):
        return python_number(exact_quotient(*(value_of(x, INT64) for x in operands)))
    if name == "power" and dtype in (FLOAT64, COMPLEX128):
        return python_number(invoke(_float_power, tuple(values), {}, "builtins.pow"))
    if dtype == COMPLEX128 and name in python_complex.OPERATIONS:
        first, second = (value_of(x, COMPLEX128 if dtype_of(x) == dtype else FLOAT64) for x in operands)
        return python_number(python_complex.operate(name, first, second))
    return python_number(LOWERINGS[ufunc](*values))  # type: ignore[arg-type]
