"""Searching, counting and telling values apart."""

from __future__ import annotations

from typing import Any

import numpy as np

from keras_plait.src.ops.numpy.operands import (
    as_dtype,
    axes_of,
    common,
    inexact,
    integer,
    numeric,
    operation,
    tensor,
    widened,
)
from keras_plait.src.ops.numpy.ordering import sort_keys
from keras_plait.src.tensors import Tensor, applied, convert_to_tensor, is_traced, result_dtype, together


@operation
def searchsorted(sorted_sequence: Any, values: Any, side: Any = "left") -> Tensor:
    sequence, values = map(sort_keys, common(sorted_sequence, values))
    if sequence.ndim != 1:
        raise ValueError(
            "`searchsorted` only supports 1-D sorted sequences. Use `keras.ops.vectorized_map` to extend it "
            f"to N-D sequences. Received: sorted_sequence.shape={sequence.shape}"
        )
    return np.searchsorted(sequence, values, side).astype("int32")


@operation
def digitize(x: Any, bins: Any) -> Tensor:
    x, bins = map(sort_keys, common(x, bins))
    if bins.ndim != 1:
        raise ValueError(f"`bins` must be a 1D array. Received: bins.shape={bins.shape}")
    return np.digitize(x, bins).astype("int32")


@operation
def isin(x1: Any, x2: Any, assume_unique: bool = False, invert: bool = False) -> Tensor:
    x1, x2 = map(sort_keys, common(x1, x2))
    return np.isin(x1, x2, assume_unique=assume_unique, invert=invert)


@operation
def bincount(x: Any, weights: Any = None, minlength: Any = 0, sparse: bool = False) -> Tensor:
    """In a compiled step a positive `minlength` is the length, since later layers need to know it.

    A value that it does not cover then raises IndexError.
    """
    if sparse:
        raise ValueError("Unsupported value `sparse=True`: the Plait backend has no sparse tensors.")
    x, length = numeric(x), integer(minlength)
    if x.ndim not in (1, 2) or x.dtype.kind not in "iu":
        raise ValueError(
            f"`x` must be a 1-D or 2-D integer tensor. Received: shape={x.shape}, dtype={x.dtype}"
        )
    dtype = "int32" if weights is None else result_dtype(x, weights)
    amounts = widened(convert_to_tensor(1 if weights is None else weights, dtype))
    bins = np.maximum(x.astype("int64"), 0)
    if not is_traced(x) or is_traced(length) or not length:
        length = np.maximum(bins.max(initial=-1) + 1, length)
    bins, amounts = together(bins, amounts)
    totals = np.zeros_like(amounts, shape=(*x.shape[:-1], length))
    np.add.at(totals, bins if x.ndim == 1 else (np.arange(x.shape[0])[:, None], bins), amounts)
    return as_dtype(totals, dtype)


@operation
def histogram(x: Any, bins: Any = 10, range: Any = None) -> tuple[Tensor, Tensor]:
    x = inexact(x)
    counts, edges = applied(np.histogram, sort_keys(x), bins, range)
    return counts.astype(x.dtype), as_dtype(edges, x.dtype)


def _resized(items: Tensor, size: int, filler: Any) -> Tensor:
    """Cut or filled to a length that is known even if its own is not."""
    extended, positions = together(np.append(items, filler), np.minimum(np.arange(size), items.shape[0]))
    return extended[positions]


@operation
def unique(
    x: Any,
    sorted: bool = True,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    size: Any = None,
    fill_value: Any = None,
) -> Any:
    """The values are always sorted, which `sorted=False` allows."""
    x, axis = tensor(x), axes_of(axis)
    _, index, inverse, counts = np.unique(sort_keys(x), True, True, True, axis, equal_nan=False)
    if size is not None:
        index, counts = _resized(index, int(size), index[:1].sum()), _resized(counts, int(size), 0)
    values = np.take(x, index, axis) if x.size else _nothing_taken(x, index, axis)
    if size is not None and fill_value is not None:
        later_axes = 0 if axis is None else x.ndim - 1 - axis % x.ndim
        is_found = (counts > 0)[(..., *[None] * later_axes)]
        values = np.where(is_found, values, convert_to_tensor(fill_value, x.dtype))
    extras = ((index, return_index), (inverse, return_inverse), (counts, return_counts))
    wanted = [extra.astype("int32") for extra, is_wanted in extras if is_wanted]
    return (values, *wanted) if wanted else values


def _nothing_taken(x: Tensor, index: Tensor, axis: int | None) -> Tensor:
    """Zeros in the shape that `np.take` would give, had `x` any elements."""
    shape = [0] if axis is None else list(x.shape)
    shape[axis or 0] = index.shape[0]
    return np.zeros_like(x, shape=shape)
