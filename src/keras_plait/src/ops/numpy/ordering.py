"""Sorting, and order statistics."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

import plait
from keras_plait.src.ops.numpy.operands import as_dtype, axes_of, inexact, operation, tensor, widened
from keras_plait.src.tensors import Tensor, convert_to_tensor, together

# Where each method reads, given the fractional rank of the quantile.
_PLACES: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda rank: rank,
    "lower": np.floor,
    "higher": np.ceil,
    "midpoint": lambda rank: (np.floor(rank) + np.ceil(rank)) / 2,
    "nearest": lambda rank: np.ceil(rank - 0.5),  # ties go down, as on JAX
}


def sort_keys(x: Any) -> Tensor:
    """Values that are only compared, so that no derivative is asked of the library call."""
    return plait.stop_gradient(widened(tensor(x)))


@operation
def sort(x: Any, axis: Any = -1) -> Tensor:
    x = tensor(x)
    return as_dtype(np.sort(widened(x), axes_of(axis)), x.dtype)


@operation
def argsort(x: Any, axis: Any = -1) -> Tensor:
    keys = sort_keys(x)
    return np.argsort(keys, axes_of(axis) if keys.ndim else None, kind="stable").astype("int32")


@operation
def argpartition(x: Any, kth: Any, axis: Any = -1) -> Tensor:
    return np.argpartition(sort_keys(x), axes_of(kth), axes_of(axis)).astype("int32")


def _interpolated(rows: Tensor, places: Tensor) -> Tensor:
    """Sorted rows, read at fractional positions along the first axis."""
    rows, places = together(rows, places)
    below = np.floor(places)
    low, high = (
        np.take_along_axis(rows, np.clip(index.astype("int64"), 0, rows.shape[0] - 1), 0)
        for index in (below, np.ceil(places))
    )
    share = (places - below).astype(rows.dtype)
    return np.where(share == 0, low, low * (1 - share) + high * share)


def _quantile(x: Any, fractions: Tensor, axis: Any, method: str, keepdims: bool, skips_nans: bool) -> Tensor:
    if method not in _PLACES:
        raise ValueError(f"`method` must be one of {list(_PLACES)}. Received: method={method}")
    x = inexact(x)
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axes_of(axis), x.ndim)
    kept = [k for k in range(x.ndim) if k not in axes]
    count, rest = math.prod(x.shape[k] for k in axes), [x.shape[k] for k in kept]
    rows = np.sort(widened(x).transpose([*axes, *kept]).reshape([count, *rest]), 0)
    if not count:
        rows = np.full_like(rows, np.nan, shape=(1, *rest))
    present = np.sum(~np.isnan(rows), 0) if skips_nans else count
    # Ranks are float32, whose rounding puts such products as 0.1 * 10 on whole numbers.
    ranks = fractions.reshape([-1, *[1] * len(kept)]) * convert_to_tensor(present - 1, "float32")
    found = _interpolated(rows, _PLACES[method](ranks))
    if not skips_nans:
        found = np.where(np.isnan(rows[-1]), np.nan, found)
    shape = [1 if k in axes else n for k, n in enumerate(x.shape)] if keepdims else rest
    return as_dtype(found.reshape([*fractions.shape, *shape]), x.dtype)


def _quantiles(whole: int, skips_nans: bool) -> Callable[..., Tensor]:
    @operation
    def quantiles(x: Any, q: Any, axis: Any = None, method: str = "linear", keepdims: bool = False) -> Tensor:
        return _quantile(x, convert_to_tensor(q, "float32") / whole, axis, method, keepdims, skips_nans)

    return quantiles


quantile = _quantiles(1, skips_nans=False)
percentile = _quantiles(100, skips_nans=False)
nanquantile = _quantiles(1, skips_nans=True)
nanpercentile = _quantiles(100, skips_nans=True)


def median(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    return quantile(x, 0.5, axis, keepdims=keepdims)


def nanmedian(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    return nanquantile(x, 0.5, axis, keepdims=keepdims)
