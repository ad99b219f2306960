"""Reductions, running reductions and differences along axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from keras_plait.src.kernels import widened_if_eager
from keras_plait.src.ops.numpy.operands import (
    HALVES,
    as_dtype,
    axes_of,
    common,
    inexact,
    numeric,
    operation,
    tensor,
    widened,
)
from keras_plait.src.tensors import Tensor, convert_to_tensor, together

_TOTAL_DTYPES = {"b": np.dtype("int32"), "i": np.dtype("int32"), "u": np.dtype("uint32")}


def _accumulated(function: Callable[..., Any], x: Tensor, dtype: Any, axis: Any, **options: Any) -> Tensor:
    """Left to itself, NumPy accumulates integers in 64 bits and 16-bit floats in 16."""
    accumulator = np.dtype("float32") if dtype in HALVES else dtype
    return as_dtype(function(widened_if_eager(x), axes_of(axis), accumulator, **options), dtype)


@operation
def sum(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    x = tensor(x)
    return _accumulated(np.add.reduce, x, _TOTAL_DTYPES.get(x.dtype.kind, x.dtype), axis, keepdims=keepdims)


@operation
def prod(x: Any, axis: Any = None, keepdims: bool = False, dtype: Any = None) -> Tensor:
    x = tensor(x) if dtype is None else convert_to_tensor(x, dtype)
    dtype = _TOTAL_DTYPES.get(x.dtype.kind, x.dtype) if dtype is None else x.dtype
    return _accumulated(np.multiply.reduce, x, dtype, axis, keepdims=keepdims)


def _running(function: Callable[..., Any]) -> Callable[..., Tensor]:
    @operation
    def running(x: Any, axis: Any = None, dtype: Any = None) -> Tensor:
        x = numeric(x) if dtype in (None, "bool") else convert_to_tensor(x, dtype)
        return _accumulated(function, x, x.dtype, axis)

    return running


def _extreme(function: Callable[..., Any]) -> Callable[..., Tensor]:
    @operation
    def extreme(x: Any, axis: Any = None, keepdims: bool = False, initial: Any = None) -> Tensor:
        x = tensor(x)
        if initial is None:
            return as_dtype(function(widened_if_eager(x), axes_of(axis), keepdims=keepdims), x.dtype)
        x, initial = together(x, convert_to_tensor(initial, x.dtype))
        return function(x, axes_of(axis), keepdims=keepdims, initial=initial[()])

    return extreme


def _position(function: Callable[..., Any]) -> Callable[..., Tensor]:
    @operation
    def position(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
        return function(widened(tensor(x)), axes_of(axis), keepdims=keepdims).astype("int32")

    return position


def _moment(function: Callable[..., Any]) -> Callable[..., Tensor]:
    @operation
    def moment(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
        x = inexact(x)
        found = function(widened(x), axes_of(axis), keepdims=keepdims)
        return found.astype(x.dtype) if x.dtype in HALVES else found

    return moment


def _mean(x: Tensor, axis: Any, keepdims: Any) -> Tensor:
    """`np.mean` is slow on small arrays, and warns about empty ones."""
    if type(x) is not np.ndarray:
        return np.mean(x, axis, keepdims=keepdims)
    total = np.add.reduce(x, axis, keepdims=keepdims)
    return total / (x.size // total.size) if total.size else total


cumsum = _running(np.cumsum)
cumprod = _running(np.cumprod)
max = _extreme(np.maximum.reduce)
min = _extreme(np.minimum.reduce)
argmax = _position(np.argmax)
argmin = _position(np.argmin)
mean = _moment(_mean)
var = _moment(lambda x, axis, keepdims: as_dtype(np.var(x, axis, keepdims=keepdims), x.dtype))
std = _moment(np.std)


@operation
def all(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    return convert_to_tensor(x, "bool").all(axes_of(axis), keepdims=keepdims)


@operation
def any(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    return convert_to_tensor(x, "bool").any(axes_of(axis), keepdims=keepdims)


def count_nonzero(x: Any, axis: Any = None) -> Tensor:
    return sum(convert_to_tensor(x, "bool"), axis)


@operation
def ptp(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    return max(x, axis, keepdims) - min(x, axis, keepdims)


def _spread_weights(weights: Tensor, shape: tuple[int, ...], axis: Any) -> Tensor:
    """Weights that span only the reduced axes, with the other axes added."""
    axes = () if axis is None else np.lib.array_utils.normalize_axis_tuple(axis, len(shape))
    if axis is None or weights.shape != tuple(shape[k] for k in axes):
        raise ValueError(
            "`weights` must have the shape of `x`, or its shape along `axis`. "
            f"Received: weights.shape={weights.shape}, x.shape={shape}, axis={axis}"
        )
    in_order = weights.transpose(np.argsort(axes).tolist())
    return in_order.reshape([n if k in axes else 1 for k, n in enumerate(shape)])


@operation
def average(x: Any, axis: Any = None, weights: Any = None) -> Tensor:
    if weights is None:
        return mean(x, axis)
    (x, weights), axis = common(x, weights, as_floats=True), axes_of(axis)
    if weights.shape != x.shape:
        weights = _spread_weights(weights, x.shape, axis)
    weights = widened(weights)
    return as_dtype(np.sum(widened(x) * weights, axis) / np.sum(weights, axis), x.dtype)


@operation
def trace(x: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return sum(np.diagonal(tensor(x), int(offset), int(axis1), int(axis2)), -1)


@operation
def diff(a: Any, n: int = 1, axis: int = -1) -> Tensor:
    return np.diff(tensor(a), int(n), int(axis))


@operation
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Tensor:
    y, spacing = common(y, dx if x is None else x, as_floats=True)
    given = {"dx" if x is None else "x": widened(spacing)}
    heights, _ = together(widened(y), spacing)
    return as_dtype(np.trapezoid(heights, axis=int(axis), **given), y.dtype)
