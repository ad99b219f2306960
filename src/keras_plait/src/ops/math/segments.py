"""Reductions of the rows that share a segment id."""

from __future__ import annotations

from typing import Any

import numpy as np

from keras_plait.src.ops.math.widths import canonical, narrowed, widened
from keras_plait.src.tensors import Tensor, convert_to_tensor, together


def _identity(ufunc: np.ufunc, dtype: np.dtype[Any]) -> Any:
    """What a segment without rows holds."""
    if ufunc.identity is not None:
        return ufunc.identity
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if ufunc is np.maximum else np.iinfo(dtype).max
    if dtype.kind == "b":
        return ufunc is np.minimum
    return -np.inf if ufunc is np.maximum else np.inf


@np.errstate(all="ignore")
def _reduced(ufunc: np.ufunc, data: Any, segment_ids: Any, count: Any) -> Tensor:
    data, ids = together(canonical(data), convert_to_tensor(segment_ids, "int64"))
    if count is None:
        count = np.max(ids, initial=-1).item() + 1
    rows = widened(data)
    # One more segment takes the rows whose ids are out of range, and is dropped.
    result = np.full_like(rows, _identity(ufunc, rows.dtype), shape=(count + 1, *rows.shape[ids.ndim :]))
    ufunc.at(result, np.where((ids >= 0) & (ids < count), ids, count), rows)
    return narrowed(result[:-1], data)


def segment_sum(data: Any, segment_ids: Any, num_segments: Any = None, sorted: bool = False) -> Tensor:
    return _reduced(np.add, data, segment_ids, num_segments)


def segment_prod(data: Any, segment_ids: Any, num_segments: Any = None, sorted: bool = False) -> Tensor:
    return _reduced(np.multiply, data, segment_ids, num_segments)


def segment_max(data: Any, segment_ids: Any, num_segments: Any = None, sorted: bool = False) -> Tensor:
    return _reduced(np.maximum, data, segment_ids, num_segments)


def segment_min(data: Any, segment_ids: Any, num_segments: Any = None, sorted: bool = False) -> Tensor:
    return _reduced(np.minimum, data, segment_ids, num_segments)
