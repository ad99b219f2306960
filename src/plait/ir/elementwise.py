"""The elementwise primitives.

Their operands share one dtype, apart from the condition of `where`, and each has the result's shape or is
a scalar. Most are the NumPy ufunc of the same name.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait.ir import dtypes, sizes
from plait.ir.dtypes import DType


@dataclass(frozen=True)
class Elementwise:
    evaluate: Callable[..., Any]
    result: Callable[[DType], DType]
    cost: int
    """Roughly the vector instructions that it takes, for deciding between recomputing and storing."""


def _same(dtype: DType) -> DType:
    return dtype


def _flag(dtype: DType) -> DType:
    return dtypes.BOOL


def _make_complex(real: Any, imag: Any) -> Any:
    result = np.empty(np.broadcast(real, imag).shape, dtypes.complex_of(real.dtype))
    result.real, result.imag = real, imag
    return result


def _from_math(function: Callable[[float], float]) -> Callable[[Any], Any]:
    def evaluate(x: float) -> float:
        try:
            return function(x)
        except (ValueError, OverflowError):
            return math.inf

    return lambda x: np.vectorize(evaluate, otypes=[float])(x).astype(x.dtype)


def _overflows(operation: Callable[[int, int], int]) -> Callable[[Any, Any], Any]:
    return np.vectorize(
        lambda a, b: not sizes.INT64_MIN <= operation(int(a), int(b)) <= sizes.INT64_MAX, otypes=[bool]
    )


def _ufuncs(names: str, result: Callable[[DType], DType], cost: int) -> dict[str, Elementwise]:
    return {name: Elementwise(getattr(np, name), result, cost) for name in names.split()}


ELEMENTWISE: dict[str, Elementwise] = {
    **_ufuncs("add subtract multiply negative conjugate maximum minimum fmax fmin sign copysign", _same, 1),
    **_ufuncs("floor ceil trunc rint", _same, 1),
    **_ufuncs("bitwise_and bitwise_or bitwise_xor invert left_shift right_shift", _same, 1),
    **_ufuncs("divide sqrt", _same, 5),
    **_ufuncs("exp exp2 expm1 log log2 log10 log1p tanh sinh cosh sin cos tan hypot", _same, 20),
    **_ufuncs("arcsin arccos arctan arctan2 arcsinh arccosh arctanh cbrt power nextafter", _same, 40),
    **_ufuncs("floor_divide remainder fmod gcd logaddexp logaddexp2", _same, 40),
    **_ufuncs("equal not_equal less less_equal isnan isinf isfinite signbit", _flag, 1),
    **_ufuncs("absolute real imag", dtypes.real_part, 1),
    **_ufuncs("bitwise_count", lambda dtype: np.dtype(np.uint8), 1),
    **_ufuncs("where", _same, 1),
    **{name: Elementwise(_from_math(getattr(math, name)), _same, 30) for name in ("erf", "erfc", "lgamma")},
    "fma": Elementwise(
        lambda a, b, c: a * b + c, _same, 1
    ),  # rounded once or twice; only `fastmath` makes it
    "complex": Elementwise(_make_complex, dtypes.complex_of, 0),
    "add_overflows": Elementwise(_overflows(int.__add__), _flag, 1),
    "subtract_overflows": Elementwise(_overflows(int.__sub__), _flag, 1),
    "multiply_overflows": Elementwise(_overflows(int.__mul__), _flag, 1),
    # A product that is zero wherever its first factor is, even if the second is infinite or NaN.
    "scale": Elementwise(lambda a, b: np.where(a == 0, a, a * b), _same, 2),
    # A value that is not to be shared with the one that it equals, so that its consumers are computed again.
    "copy": Elementwise(lambda x: x, _same, 0),
    "stop_gradient": Elementwise(lambda x: x, _same, 0),
}

REDUCIBLE = (
    "add",
    "multiply",
    "maximum",
    "minimum",
    "fmax",
    "fmin",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
)
"""What `reduce` can combine with: these may be applied in any order."""


def identity(name: str, dtype: DType) -> Any:
    """The value that leaves the other operand of a reducible operation as it is."""
    kind = dtypes.kind(dtype)
    if name in ("fmax", "fmin") and kind in "fc":
        return dtype.type(np.nan)
    if name in ("maximum", "minimum", "fmax", "fmin"):
        rising = name in ("maximum", "fmax")
        if kind in "iu":
            return dtype.type(np.iinfo(dtype).min if rising else np.iinfo(dtype).max)
        far = -math.inf if rising else math.inf
        return dtype.type(not rising if kind == "b" else complex(far, far) if kind == "c" else far)
    if name == "bitwise_and":
        return ~dtype.type(0)
    return dtype.type(name == "multiply")


def result_dtype(name: str, operands: Sequence[DType]) -> DType:
    return ELEMENTWISE[name].result(operands[-1])
