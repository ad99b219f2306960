"""The elementwise functions that are not ufuncs, and comparisons of whole arrays."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from plait.capture.core import control, degenerate
from plait.capture.core import operands as ops
from plait.capture.core.heap import Cell
from plait.capture.core.table import NotNative, implements
from plait.capture.core.trace import builder, current
from plait.capture.core.tracers import Array, new_array
from plait.capture.numpy import creation, releases
from plait.capture.numpy.composing import composition, demand, known, python_bool, rehearse, traced, unboxed
from plait.capture.numpy.ufuncs import apply, call_ufunc, deliver, where
from plait.ir import dtypes, maps, sizes
from plait.ir.dtypes import FLOAT64
from plait.ir.graph import Value

_MOST_UNROLLED_TERMS = 32


def _rounded(x: Value, decimals: int) -> Value:
    if x.dtype.kind == "c":
        return apply("complex", *(_rounded(apply(part, x), decimals) for part in ("real", "imag")))
    if not decimals:
        return apply("rint", x)
    factor = math.prod([10.0] * min(abs(decimals), 309))  # rounded at each step, unlike a power
    there, back = ("multiply", "divide") if decimals > 0 else ("divide", "multiply")
    return apply(back, apply("rint", apply(there, x, factor)), factor)


@composition(np.round, np.around, method="round")
def around(a: Any, decimals: Any = 0, out: Any = None) -> Any:
    b, array, digits = builder(), traced(a), ops.static_int(known(decimals))
    value, is_whole = array.value, array.dtype.kind in "iu"
    if array.dtype.kind == "b" or dtypes.is_bfloat16(array.dtype):
        raise NotNative
    if is_whole and digits >= 0 and out is None and array.ndim and releases.ROUNDS_INTEGERS_WITHOUT_COPYING:
        return array
    if not is_whole or digits < 0:
        value = b.cast(_rounded(b.cast(value, FLOAT64) if is_whole else value, digits), array.dtype)
    return deliver(value, out, ops.layout("A", array, array.ndim), casting="no")


implements(np.fix)(lambda x, out=None: call_ufunc(np.trunc, x, out=out))


def _is_infinity(infinity: float, x: Any, out: Any = None) -> Any:
    demand(traced(x).dtype.kind != "c", "the sign of a complex infinity is ambiguous", TypeError)
    return call_ufunc(np.equal, traced(x), infinity, out=out)


implements(np.isposinf)(functools.partial(_is_infinity, math.inf))
implements(np.isneginf)(functools.partial(_is_infinity, -math.inf))
implements(np.isreal)(lambda x: (x if ops.is_weak(x) else traced(x)).imag == 0)
composition(np.iscomplex)(lambda x: traced(x).imag != 0)


@implements(np.angle)
def angle(z: Any, deg: Any = False) -> Any:
    array = traced(z)
    radians = np.arctan2(array.imag, array.real) if array.dtype.kind == "c" else np.arctan2(0, array)
    return radians * (180 / math.pi) if known(deg) else radians


@implements(np.sinc)
def sinc(x: Any) -> Any:
    turned = traced(math.pi * traced(x))
    nonzero = where(turned, turned, dtypes.epsilon(turned.dtype))
    return np.sin(nonzero) / nonzero


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    coefficients, points = traced(p), traced(x)
    if coefficients.ndim != 1:
        raise NotNative
    (count,), nothing = coefficients.extents, np.zeros_like(points)
    if isinstance(count, int) and count <= _MOST_UNROLLED_TERMS:
        return functools.reduce(lambda so_far, c: so_far * points + c, coefficients, nothing)
    dtype = ops.common_dtype(points, coefficients)
    if (dtype != points.dtype or not points.ndim) and degenerate.is_at_most(count, 0):
        return nothing
    total = Cell("the polynomial", unboxed(nothing.astype(dtype)))

    def add_term(k: Any) -> bool:
        current().heap.set(total, total.value * points + coefficients[k])
        return True

    control.loop(count, True, add_term)
    return total.value


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    conditions, _ = creation.arrays_in(condlist), creation.arrays_in(choicelist)
    choices = [ops.operand(x) for x in (*choicelist, default)]
    demand(len(conditions) == len(choices) - 1, "list of cases must be same length as list of conditions")
    demand(all(x.dtype.kind == "b" for x in conditions), "the conditions should be boolean arrays", TypeError)
    dtype = ops.common_dtype(*choices)
    rehearse(np.select, [True] * len(conditions), choices[:-1], choices[-1])
    chosen = traced(choices[-1], dtype)
    for condition, choice in reversed(list(zip(conditions, choices))):
        chosen = where(condition, traced(choice, dtype), chosen)
    return new_array(chosen.value)


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: Any = False) -> Any:
    x, y, relative, absolute = map(ops.operand, (a, b, rtol, atol))
    if not dtypes.is_inexact(ops.dtype_of(y)):
        y = traced(y, float) if isinstance(y, Array) else y * 1.0
    with np.errstate(all="ignore"):
        close = (abs(x - y) <= absolute + relative * abs(y)) & np.isfinite(y) | (x == y)
        return close | (np.isnan(x) & np.isnan(y)) if known(equal_nan) else close


@implements(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: Any = False) -> Any:
    return python_bool(traced(isclose(a, b, rtol, atol, equal_nan)).all())


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: Any = False) -> Any:
    if a1 is None or a2 is None:
        raise NotNative
    first, second = traced(a1), traced(a2)
    if first.ndim != second.ndim or any(map(sizes.differ, first.extents, second.extents)):
        return False
    # If the shapes turn out to differ, only the part that both have is read.
    shared = maps.identity(tuple(map(sizes.minimum, first.extents, second.extents)))
    x, y = first.viewed(shared), second.viewed(shared)
    equal = traced((x == y) | (np.isnan(x) & np.isnan(y)) if known(equal_nan) else x == y).all()
    for m, n in zip(first.shape, second.shape):
        equal = equal & (m == n)
    return python_bool(equal)


@implements(np.asarray_chkfinite)
def asarray_chkfinite(a: Any, dtype: Any = None, order: Any = None) -> Any:
    array = current().language.call(np.asarray, (a, dtype, order), {})
    if not isinstance(array, Array) or array.dtype.kind not in "fc":
        raise NotNative
    demand(np.isfinite(traced(array)), "array must not contain infs or NaNs")
    return array
