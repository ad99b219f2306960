"""Gathers. As on JAX, an index out of range gives NaN, or an extreme value where the dtype has no NaN."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from keras_plait.src.ops.numpy.operands import as_dtype, integers, operation, tensor
from keras_plait.src.tensors import Tensor, convert_to_tensor, is_traced, together


def _missing(dtype: np.dtype[Any]) -> Any:
    if dtype.kind in "iu":
        return dtype.type(np.iinfo(dtype).min if dtype.kind == "i" else np.iinfo(dtype).max)
    return dtype.type(np.nan)


def _gathered(gather: Callable[..., Tensor], x: Any, indices: Any, axis: Any, is_outer: bool) -> Tensor:
    """With `is_outer`, the axes of `indices` take the place of one axis of `x`."""
    x, indices = tensor(x), convert_to_tensor(indices)
    if axis is None:
        x, axis = x.ravel(), 0
    axis = normalize_axis_index(int(axis), x.ndim)
    length = x.shape[axis]
    indices = indices if indices.dtype in (np.int32, np.int64) else indices.astype("int64")
    valid = (indices >= -length) & (indices < length)
    if not is_traced(valid) and valid.all():
        return gather(*together(x, indices), axis)
    positions = np.clip(np.where(indices < 0, indices + length, indices), 0, length - 1)
    found = gather(*together(x, positions), axis)
    if is_outer:
        valid = valid[(..., *[None] * (x.ndim - axis - 1))]
    return np.where(valid, found, _missing(x.dtype))


@operation
def take(x: Any, indices: Any, axis: Any = None) -> Tensor:
    return _gathered(np.take, x, indices, axis, is_outer=True)


@operation
def take_along_axis(x: Any, indices: Any, axis: Any = None) -> Tensor:
    return _gathered(np.take_along_axis, x, indices, axis, is_outer=False)


@operation
def unravel_index(indices: Any, shape: Any) -> tuple[Tensor, ...]:
    """Negative indices count from the end, and those out of range are clipped."""
    if isinstance(shape, list | tuple) and any(n is None for n in shape):
        raise ValueError(f"`shape` argument cannot contain `None`. Received: shape={shape}")
    indices, shape = tensor(indices), integers(shape)
    count = math.prod(shape)
    flat = np.clip(indices.astype("int64"), -count, count - 1)
    coordinates = (flat // math.prod(shape[k + 1 :]) % n for k, n in enumerate(shape))
    return tuple(as_dtype(coordinate, indices.dtype)[...] for coordinate in coordinates)
