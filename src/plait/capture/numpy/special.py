"""The functions of `scipy.special` that compile to native code."""

from __future__ import annotations

import functools
import inspect
import math
from typing import Any

import numpy as np
import scipy.special

from plait.capture.core import operands as ops
from plait.capture.core.table import FUNCTIONS, NotNative, implements
from plait.capture.core.trace import builder, current
from plait.capture.core.tracers import new_array
from plait.capture.numpy import reductions, releases
from plait.capture.numpy.composing import demand, known, traced
from plait.capture.numpy.ufuncs import Lowering, apply, register_ufunc, where
from plait.ir.dtypes import FLOAT64
from plait.ir.graph import Value


def ufunc_of(function: Any) -> Any:
    """With `SCIPY_ARRAY_API` set, SciPy's ufuncs are wrapped in plain functions."""
    inner = inspect.unwrap(function)
    return inner if isinstance(inner, np.ufunc) else function


def _register_real(function: Any, lowering: Lowering) -> None:
    def on_reals(*values: Value) -> Any:
        if values[0].dtype.kind == "c":
            raise NotNative
        return lowering(*values)

    register_ufunc(ufunc_of(function), on_reals)
    FUNCTIONS[function] = FUNCTIONS[ufunc_of(function)]


def _register_slow(function: Any, lowering: Lowering) -> None:
    """In float64 these go through long double, and SciPy's own loop is several times faster.

    So a float64 array is left to SciPy, unless it is being differentiated or exported.
    """

    def unless_slower(x: Value) -> Any:
        if x.dtype == FLOAT64 and x.shape and not (current().differentiating or current().is_for_export):
            raise NotNative
        return lowering(x)

    _register_real(function, unless_slower)


def _times_logarithm(logarithm: str, x: Value, y: Value) -> Value:
    vanishes = apply("bitwise_and", apply("equal", x, 0), apply("equal", y, y))
    factor = apply(logarithm, y)
    zero = apply("add", apply("scale", x, factor), 0)  # unlike a constant, it has the derivative in `x`
    return apply("where", vanishes, zero, apply("multiply", x, factor))


def _logit(p: Value) -> Value:
    # From the nearer end, the odds less one are never negative, so nothing cancels near a half.
    nearer, gap = apply("minimum", p, apply("subtract", 1, p)), apply("subtract", apply("add", p, p), 1)
    excess = apply("divide", apply("where", apply("less", gap, 0), apply("negative", gap), gap), nearer)
    size = apply(
        "where",
        apply("less", nearer, 2.0**-60),
        apply("negative", apply("log", nearer)),
        apply("log1p", excess),
    )
    return apply("where", apply("less", gap, 0), apply("negative", size), size)


def _expit(x: Value) -> Value:
    if not current().differentiating:
        return apply("divide", 1, apply("add", 1, apply("exp", apply("negative", x))))
    is_negative = apply("less", x, 0)  # an `exp` that overflowed would make tangents NaN
    tail = apply("exp", apply("where", is_negative, x, apply("negative", x)))
    return apply("divide", apply("where", is_negative, tail, 1), apply("add", 1, tail))


def _log_expit(x: Value) -> Value:
    is_negative = apply("less", x, 0)
    tail = apply("log1p", apply("exp", apply("where", is_negative, x, apply("negative", x))))
    return apply("subtract", apply("where", is_negative, x, -0.0), tail)


def _ndtr(x: Value) -> Value:
    scaled = apply("multiply", builder().cast(x, FLOAT64), -math.sqrt(0.5))  # the tail magnifies its rounding
    return apply("multiply", apply("erfc", scaled), 0.5)


_register_real(scipy.special.erf, functools.partial(apply, "erf"))
_register_slow(scipy.special.erfc, functools.partial(apply, "erfc"))
_register_slow(scipy.special.ndtr, _ndtr)
_register_slow(scipy.special.gammaln, lambda x: apply("where", apply("isinf", x), x, apply("lgamma", x)))
_register_real(scipy.special.xlogy, functools.partial(_times_logarithm, "log"))
_register_real(scipy.special.xlog1py, functools.partial(_times_logarithm, "log1p"))
_register_real(scipy.special.logit, _logit)
_register_real(scipy.special.log_expit, _log_expit)
_register_real(scipy.special.expit, _expit)


def _real_array(x: Any) -> Any:
    array = traced(x)
    if array.dtype.kind not in "iuf" or not array.ndim:
        raise NotNative
    return array


def _peak(array: Any, axis: Any) -> Any:
    """What to subtract before `exp`. It cancels out, so derivatives need not follow it."""
    return new_array(apply("stop_gradient", array.max(axis, keepdims=True).value))


@implements(scipy.special.softmax)
def softmax(x: Any, axis: Any = None) -> Any:
    array = _real_array(x)
    powers = np.exp(array - _peak(array, axis))
    return powers / powers.sum(axis, keepdims=True)


@implements(scipy.special.log_softmax)
def log_softmax(x: Any, axis: Any = None) -> Any:
    array = _real_array(x)
    peak = _peak(array, axis)
    shifted = array - where(np.isfinite(peak), peak, 0)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


@implements(scipy.special.logsumexp)
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: Any = False, return_sign: Any = False
) -> Any:
    if b is not None or known(return_sign):
        raise NotNative
    array = _real_array(a)
    if isinstance(error := releases.answer(scipy.special.logsumexp, []), Exception):
        demand(array.size > 0, str(error), type(error))
    array = traced(array, ops.common_dtype(array, 0.0))
    axes = ops.to_axes(axis, array.ndim)
    return reductions.finish(reductions.log_of_sum_of_exponentials(array.value, axes), array, axes, keepdims)
