"""The reductions that skip NaN, and replacing it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.capture.core import operands as ops
from plait.capture.core.table import FUNCTIONS, NotNative, implements
from plait.capture.numpy import reductions, ufuncs
from plait.capture.numpy.composing import composition, demand, known, traced, unboxed
from plait.capture.numpy.reductions import MISSING
from plait.ir import dtypes


def _replacing_nan(array: Any, stand_in: float) -> Any:
    return ufuncs.where(np.isnan(array), stand_in, array) if dtypes.is_inexact(array.dtype) else array


def _with_nan_as(stand_in: float, plain: Any) -> Callable[..., Any]:
    return lambda a, *args, **options: FUNCTIONS[plain](_replacing_nan(traced(a), stand_in), *args, **options)


composition(np.nansum)(_with_nan_as(0, np.sum))
composition(np.nanprod)(_with_nan_as(1, np.prod))
composition(np.nancumsum)(_with_nan_as(0, np.cumsum))
composition(np.nancumprod)(_with_nan_as(1, np.cumprod))


def _extreme(
    ufunc: np.ufunc,
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = MISSING,
    where: Any = True,
) -> Any:
    return reductions.reduce(ufunc, a, axis, None, out, keepdims, initial, where)


implements(np.nanmin)(functools.partial(_extreme, np.fmin))
implements(np.nanmax)(functools.partial(_extreme, np.fmax))


def _position(
    plain: Any, stand_in: float, a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False
) -> Any:
    array = traced(a)
    if dtypes.is_inexact(array.dtype):
        demand(~traced(np.isnan(array)).all(axis) | (array.size == 0), "All-NaN slice encountered")
    return FUNCTIONS[plain](_replacing_nan(array, stand_in), axis, out, keepdims=keepdims)


implements(np.nanargmin)(functools.partial(_position, np.argmin, np.inf))
implements(np.nanargmax)(functools.partial(_position, np.argmax, -np.inf))


def _present(array: Any, dtype: Any, where: Any) -> Any:
    if not dtypes.is_inexact(array.dtype):
        return where
    is_inexact = dtype is None or dtypes.is_inexact(ops.supported(dtype))
    demand(is_inexact, "If a is inexact, then dtype must be inexact", TypeError)
    return ~np.isnan(array) if where is True else ~np.isnan(array) & where


def _axes(array: Any, axis: Any) -> Any:
    """NumPy sums what may hold a NaN, and a sum lets a scalar have the axes 0 and -1."""
    return reductions.reduced_axes(axis, array.ndim) if dtypes.is_inexact(array.dtype) else axis


@composition(np.nanmean)
def nanmean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
) -> Any:
    array = traced(a)
    present = _present(array, dtype, where)
    return reductions.mean(array, _axes(array, axis), dtype, out, keepdims, where=present)


def _spread(
    plain: Any,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Any:
    array = traced(a)
    present, axis = _present(array, dtype, where), _axes(array, axis)
    if not dtypes.is_inexact(array.dtype):
        return FUNCTIONS[plain](array, axis, dtype, out, ddof, keepdims, where=present)
    ops.only_defaults(out=out)
    spread = FUNCTIONS[plain](array, axis, dtype, None, ddof, keepdims, where=present)
    return unboxed(ufuncs.where(traced(present).sum(axis, keepdims=keepdims) > ddof, spread, np.nan))


composition(np.nanvar)(functools.partial(_spread, np.var))
composition(np.nanstd)(functools.partial(_spread, np.std))


@implements(np.nan_to_num)
def nan_to_num(x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if not all(item is None or ops.is_scalar(item) for item in (nan, posinf, neginf)):
        raise NotNative
    array = np.copy(traced(x)) if known(copy) else traced(x)
    if array.dtype.kind in "fc":
        largest = np.finfo(array.dtype).max
        high, low = largest if posinf is None else posinf, -largest if neginf is None else neginf
        for part in (array.real, array.imag) if array.dtype.kind == "c" else (array,):
            cleaned = part
            for found, stand_in in ((np.isnan(part), nan), (part == np.inf, high), (part == -np.inf, low)):
                cleaned = ufuncs.where(found, traced(stand_in, part.dtype), cleaned)
            part[...] = cleaned
    return unboxed(array)
