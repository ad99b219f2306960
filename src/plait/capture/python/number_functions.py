"""`int`, `float`, `complex`, `round` and the module `math`, on traced numbers."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.capture.core import control
from plait.capture.core import operands as ops
from plait.capture.core.errors import Unsupported
from plait.capture.core.objects import Instance
from plait.capture.core.table import FUNCTIONS, NotNative, implements
from plait.capture.core.trace import as_program, assume, builder, current, fail, refuse
from plait.capture.core.tracers import Int, Tracer, integer, new_array, python_number
from plait.capture.numpy import releases
from plait.capture.numpy.composing import demand, python_bool, single, traced
from plait.capture.numpy.python_numbers import require_as_python
from plait.capture.numpy.ufuncs import apply
from plait.capture.python import iteration, protocols
from plait.ir import dtypes
from plait.ir.dtypes import COMPLEX128, FLOAT64, INT64, UINT64
from plait.ir.graph import Value, size_of

_EXACT_POWERS_OF_TEN = 22


def _traced(*originals: Any) -> Callable[[Callable[..., Any]], None]:
    """Register an implementation for numbers of which one at least is traced."""

    def register(implementation: Callable[..., Any]) -> None:
        def dispatch(original: Any, *args: Any, **kwargs: Any) -> Any:
            if not protocols.has_symbolic((args, kwargs)):
                with as_program():
                    return original(*args, **kwargs)
            if len(args) == 1 and isinstance(args[0], Instance) and not kwargs:
                return _of_object(original, args[0])
            if kwargs or not all(isinstance(x, Tracer) or ops.is_scalar(x) for x in args):
                return current().language.call_library(original, args, kwargs)
            # Which types convert to a number differs between functions, and between releases of NumPy.
            if isinstance(error := releases.answer(original, *single(args)), TypeError):
                fail(error)
            error = TypeError("only length-1 arrays can be converted to Python scalars")
            try:
                return implementation(*(ops.only_element(x, error) if ops.extents_of(x) else x for x in args))
            except NotNative:
                return current().language.call_library(original, args, kwargs)

        FUNCTIONS.update({original: functools.partial(dispatch, original) for original in originals})

    return register


def _of_object(function: Any, value: Instance) -> Any:
    """By its special method. What `math` has no such method for takes its float."""
    is_own = function in (int, float, complex, round, math.floor, math.ceil, math.trunc)
    method = protocols.special(value, f"__{function.__name__}__" if is_own else "__float__")
    if method is None:
        refuse(f"`{function.__name__}` is not supported on a {value._class.__name__}", kind=Unsupported)
    number = method()
    if function in (int, float, complex) and not issubclass(protocols.type_of(number), function):
        fail(TypeError(f"__{function.__name__}__ returned non-{function.__name__}"))
    is_final = is_own and function not in (int, float, complex)
    return number if is_final else current().language.call(function, (number,), {})


def _real(x: Any) -> Value:
    return ops.value_of(x, FLOAT64)


def _to_int(function: Callable[..., Any], rounding: str, x: Any) -> Any:
    b, value = builder(), ops.value_of(x)
    if dtypes.is_inexact(value.dtype):
        value = b.apply(rounding, _real(x))
        require_as_python(apply("less", apply("absolute", value), 2.0**63), function, value)
    elif value.dtype == UINT64:
        require_as_python(apply("less", value, 2**63), function, value)
    return python_number(b.cast(value, INT64))


for _function, _rounding in (
    (int, "trunc"),
    (math.trunc, "trunc"),
    (math.floor, "floor"),
    (math.ceil, "ceil"),
):
    _traced(_function)(functools.partial(_to_int, _function, _rounding))
_traced(float)(lambda x: python_number(_real(x)))
implements(operator.index)(lambda x: integer(ops.to_size(x)))


@_traced(round)
def _round(x: Any, digits: Any = None) -> Any:
    if type(digits) is int and 0 <= digits <= _EXACT_POWERS_OF_TEN and protocols.type_of(x) is float:
        return _to_decimals(x, digits)
    if digits is not None or ops.dtype_of(x).kind == "c":
        raise NotNative
    return _to_int(round, "rint", x)


def _to_decimals(x: Any, digits: int) -> Any:
    """Python rounds the exact value. Scaling may move that on to a tie, and its error says from where."""
    b, scale = builder(), builder().constant(10.0**digits)
    scaled = apply("multiply", x.value, scale)

    def natively() -> Any:
        error, near = apply("fma", x.value, scale, apply("negative", scaled)), apply("rint", scaled)
        is_tie = apply("equal", apply("absolute", apply("subtract", scaled, near)), 0.5)
        is_moved = apply("bitwise_and", is_tie, apply("not_equal", error, 0.0))
        beyond = apply("add", scaled, apply("copysign", b.constant(0.5), error))
        whole = apply("copysign", apply("where", is_moved, beyond, near), scaled)
        return python_number(apply("divide", apply("stop_gradient", whole), scale))

    fixed = python_number(apply("stop_gradient", x.value))
    is_small = python_number(apply("less", apply("absolute", scaled), 2.0**51))
    return control.branch(
        is_small, natively, lambda: current().language.call_library(round, [fixed, digits], {})
    )


@_traced(math.comb)
def _comb(n: Any, k: Any, /) -> Any:
    if any(ops.dtype_of(x).kind != "i" for x in (n, k)) or not builder().loops_since(builder().program):
        raise NotNative
    n, k = (integer(ops.to_size(x)) for x in (n, k))
    is_small = (k >= 0) & (n >= 0) & ((n <= 60) | ((k <= 3) & (n < 2**20)))
    by_python = functools.partial(current().language.call_library, math.comb, [n, k], {})
    return control.branch(is_small, lambda: _small_comb(*map(ops.value_of, (n, k))), by_python)


def _small_comb(n: Value, k: Value) -> Any:
    b = builder()

    def step(j: Value, so_far: list[Value]) -> list[Value]:
        return [
            apply("floor_divide", apply("multiply", so_far[0], apply("subtract", n, j)), apply("add", j, 1))
        ]

    return python_number(b.loop(size_of(apply("minimum", k, 61)), [b.size(1)], step)[0])


@_traced(complex)
def _complex(real: Any, imag: Any = None) -> Any:
    if imag is None:
        return python_number(ops.value_of(real, COMPLEX128))
    if "c" in (ops.dtype_of(real).kind, ops.dtype_of(imag).kind):
        raise NotNative
    return python_number(builder().apply("complex", _real(real), _real(imag)))


def _checked(function: Callable[..., Any], name: str, *args: Any) -> Any:
    """Where NumPy gives NaN or an infinity for ordinary arguments, `math` raises."""
    b, values = builder(), [_real(x) for x in args]
    result = b.apply(name, *values)
    fine = b.apply("isfinite", result)
    for value in values:
        passes_through = b.apply("bitwise_and", b.apply("isinf", value), b.apply("isinf", result))
        fine = b.apply("bitwise_or", fine, b.apply("bitwise_or", b.apply("isnan", value), passes_through))
    require_as_python(fine, function, *values)
    return python_number(result)


def _total(name: str, *args: Any) -> Any:
    return python_number(builder().apply(name, *map(_real, args)))


_RENAMED = {"asin": "arcsin", "acos": "arccos", "acosh": "arccosh", "atanh": "arctanh", "pow": "power"}
for _name in (
    "sqrt",
    "exp",
    "exp2",
    "expm1",
    "log2",
    "log10",
    "log1p",
    "sin",
    "cos",
    "tan",
    "sinh",
    "cosh",
    "fmod",
    "lgamma",
    *_RENAMED,
):
    _traced(getattr(math, _name))(
        functools.partial(_checked, getattr(math, _name), _RENAMED.get(_name, _name))
    )
_RENAMED = {"atan": "arctan", "atan2": "arctan2", "asinh": "arcsinh", "fabs": "absolute"}
for _name in ("tanh", "erf", "erfc", "cbrt", "copysign", "isnan", "isinf", "isfinite", *_RENAMED):
    _traced(getattr(math, _name))(functools.partial(_total, _RENAMED.get(_name, _name)))
_traced(math.radians)(lambda x: python_number(apply("multiply", _real(x), math.pi / 180)))
_traced(math.degrees)(lambda x: python_number(apply("multiply", _real(x), 180 / math.pi)))
_traced(math.hypot)(lambda *xs: functools.reduce(functools.partial(_total, "hypot"), xs, 0.0))
_traced(math.gcd)(
    lambda *xs: python_number(
        functools.reduce(
            functools.partial(apply, "gcd"), (builder().size(ops.to_size(x)) for x in xs), builder().size(0)
        )
    )
)


@implements(math.isclose)
def _is_close(a: Any, b: Any, *, rel_tol: Any = 1e-09, abs_tol: Any = 0.0) -> Any:
    given = (a, b, rel_tol, abs_tol)
    if not protocols.has_symbolic(given) or not all(
        ops.is_scalar(x) and ops.dtype_of(x).kind != "c" for x in given
    ):
        raise NotNative
    x, y, relative, absolute = (traced(number, FLOAT64) for number in given)
    demand(~((relative < 0) | (absolute < 0)), "tolerances must be non-negative")
    gap = abs(y - x)
    is_near = (gap <= abs(relative * y)) | (gap <= abs(relative * x)) | (gap <= absolute)
    return python_bool((x == y) | (is_near & (abs(x) != math.inf) & (abs(y) != math.inf)))


@implements(math.fsum)
def _exact_sum(terms: Any, /) -> Any:
    """Python gives the value, and a plain sum the slope."""
    b, language = builder(), current().language
    terms = terms if isinstance(terms, Tracer) else iteration.collect(terms)
    if not protocols.has_symbolic(terms):
        with as_program():
            return math.fsum(terms)
    if not current().differentiating:
        return language.call_library(math.fsum, (terms,), {}, may_raise=True)
    values = ops.value_of(language.call(np.asarray, (terms,), {}))
    exact = language.call_library(math.fsum, (new_array(apply("stop_gradient", values)),), {}, may_raise=True)
    plain = b.reduce(b.cast(values, FLOAT64), "add", [0])
    assume(apply("isfinite", plain), "`math.fsum` is not finite here", "keep clear of that point")
    nothing = apply("subtract", apply("stop_gradient", plain), plain)
    return python_number(apply("subtract", _real(exact), nothing))


@implements(method="bit_length")
def _bit_length(number: Any) -> Any:
    if not isinstance(number, Int):
        raise NotNative
    magnitude = apply("absolute", ops.value_of(number))  # the least int stays as it is, with its top bit set
    shifted = apply(
        "right_shift", builder().cast(magnitude, UINT64), builder().cast(builder().iota((64,)), UINT64)
    )
    return python_number(
        builder().reduce(builder().cast(builder().cast(shifted, dtypes.BOOL), INT64), "add", [0])
    )


@_traced(math.log)
def _log(x: Any, base: Any = None) -> Any:
    natural = _checked(math.log, "log", x)
    return natural if base is None else natural / _checked(math.log, "log", base)
