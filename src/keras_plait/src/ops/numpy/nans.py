"""Reductions that skip NaNs. Where there is nothing else they give NaN, or the position -1."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from keras_plait.src.ops.numpy import reductions
from keras_plait.src.ops.numpy.operands import as_dtype, inexact, is_integral, operation, tensor, widened
from keras_plait.src.tensors import Tensor


def _filled(x: Any, number: float) -> Tensor:
    x = tensor(x)
    return x if is_integral(x) else np.where(np.isnan(x), x.dtype.type(number), x)


def nansum(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    return reductions.sum(_filled(x, 0), axis, keepdims)


def nanprod(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    return reductions.prod(_filled(x, 1), axis, keepdims)


def nancumsum(x: Any, axis: Any = None, dtype: Any = None) -> Tensor:
    return reductions.cumsum(_filled(x, 0), axis, dtype)


def nancumprod(x: Any, axis: Any = None, dtype: Any = None) -> Tensor:
    return reductions.cumprod(_filled(x, 1), axis, dtype)


def _extreme(reduction: Callable[..., Tensor], neutral: float, missing: float) -> Callable[..., Tensor]:
    @operation
    def extreme(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
        x = tensor(x)
        found = reduction(_filled(x, neutral), axis, keepdims)
        if is_integral(x):
            return found
        return np.where(reductions.all(np.isnan(x), axis, keepdims), found.dtype.type(missing), found)

    return extreme


nanmax = _extreme(reductions.max, -np.inf, np.nan)
nanmin = _extreme(reductions.min, np.inf, np.nan)
nanargmax = _extreme(reductions.argmax, -np.inf, -1)
nanargmin = _extreme(reductions.argmin, np.inf, -1)


def _mean_where(x: Tensor, present: Tensor, axis: Any, keepdims: bool) -> Tensor:
    total = reductions.sum(np.where(present, x, 0), axis, keepdims)
    return total / reductions.sum(present, axis, keepdims).astype(total.dtype)


def _variance(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    present = ~np.isnan(x)
    gaps = np.where(present, x - _mean_where(x, present, axis, True), 0)
    return _mean_where(np.square(np.abs(gaps)), present, axis, keepdims)


def _moment(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @operation
    def moment(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
        x = inexact(x)
        found = function(widened(x), axis, keepdims)
        return found if x.dtype.kind == "c" else as_dtype(found, x.dtype)

    return moment


nanmean = _moment(lambda x, axis, keepdims: _mean_where(x, ~np.isnan(x), axis, keepdims))
nanvar = _moment(_variance)
nanstd = _moment(lambda x, axis, keepdims: np.sqrt(_variance(x, axis, keepdims)))
