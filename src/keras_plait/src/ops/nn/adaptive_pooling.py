"""Pooling to a given size, one axis after another."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from keras.src.backend.config import standardize_data_format

from keras_plait.src.ops.nn.activations import at_least_float32
from keras_plait.src.tensors import Tensor, as_float, convert_to_tensor, result_dtype


def _windows(x: Tensor, axis: int, count: int) -> tuple[Tensor, Any]:
    """The axis as `count` windows, and their lengths. Short ones are filled up with their last element."""
    length = x.shape[axis]
    if length % count == 0:
        return x.reshape(*x.shape[:axis], count, length // count, *x.shape[axis + 1 :]), None
    edges = np.arange(count + 1)[:, None] * length
    starts, stops = edges[:-1] // count, -(-edges[1:] // count)
    positions = np.minimum(starts + np.arange(np.max(stops - starts)), stops - 1)
    return np.take(x, positions, axis), np.expand_dims(stops - starts, tuple(range(2, x.ndim - axis + 1)))


def _largest(x: Tensor, axis: int, count: int) -> Tensor:
    return np.max(_windows(x, axis, count)[0], axis + 1)


def _average(x: Tensor, axis: int, count: int) -> Tensor:
    windows, lengths = _windows(x, axis, count)
    if lengths is None:
        return np.mean(windows, axis + 1)
    places = np.arange(windows.shape[axis + 1]).reshape(-1, *lengths.shape[2:])
    return np.sum(np.where(places < lengths, windows, 0), axis + 1) / lengths[:, 0].astype(x.dtype)


def _pooled(pool: Callable[..., Tensor], x: Tensor, output_size: Any, data_format: str | None) -> Tensor:
    rank = x.ndim - 2
    if rank not in (1, 2, 3):
        raise ValueError(f"Adaptive pooling supports only 1D/2D/3D inputs. Received: inputs.shape={x.shape}")
    counts = [output_size] * rank if np.ndim(output_size) == 0 else list(output_size)
    if len(counts) != rank or min(counts) < 1:
        raise ValueError(
            f"`output_size` must be a positive integer or {rank} of them. Received: output_size={output_size}"
        )
    first = 1 if standardize_data_format(data_format) == "channels_last" else 2
    for axis, count in enumerate(counts, first):
        x = pool(x, axis, int(count))
    return x


def adaptive_max_pool(inputs: Any, output_size: Any, data_format: str | None = None) -> Tensor:
    return _pooled(_largest, convert_to_tensor(inputs, result_dtype(inputs)), output_size, data_format)


def adaptive_average_pool(inputs: Any, output_size: Any, data_format: str | None = None) -> Tensor:
    x = as_float(inputs)
    return convert_to_tensor(_pooled(_average, at_least_float32(x), output_size, data_format), x.dtype)
