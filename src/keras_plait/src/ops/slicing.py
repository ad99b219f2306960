"""Slices and scatters whose positions may be known only at run time."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_plait.src.tensors import Tensor, convert_to_tensor, is_traced, together
from plait.api import tracing

_REDUCTIONS = {"add": np.add, "max": np.maximum, "min": np.minimum, "mul": np.multiply}


def scatter_update(inputs: Any, indices: Any, updates: Any, reduction: str | None = None) -> Tensor:
    if reduction is not None and reduction not in _REDUCTIONS:
        raise ValueError(f"Unsupported reduction: {reduction}. Use None or one of {list(_REDUCTIONS)}.")
    inputs = convert_to_tensor(inputs)
    inputs, indices, updates = together(
        inputs, convert_to_tensor(indices), convert_to_tensor(updates, inputs.dtype)
    )
    result, key = inputs.copy(), tuple(indices[..., axis] for axis in range(indices.shape[-1]))
    if reduction is None:
        result[key] = updates
    else:
        _REDUCTIONS[reduction].at(result, key, updates)
    return result


def scatter(indices: Any, values: Any, shape: Sequence[int]) -> Tensor:
    values = convert_to_tensor(values)
    return scatter_update(np.zeros_like(values, shape=tuple(shape)), indices, values, "add")


def _window(inputs: Tensor, start_indices: Any, shape: Sequence[Any]) -> tuple[Tensor, tuple[Any, ...]]:
    """As on JAX, a window that would reach outside the array is moved back inside it."""
    starts = [convert_to_tensor(start) for start in start_indices]
    if not len(starts) == len(shape) == inputs.ndim:
        raise ValueError(
            "There must be a start index and an extent for each axis of `inputs`. Received: "
            f"inputs.shape={inputs.shape}, {len(starts)} start indices and shape={shape}"
        )
    key: list[Any] = []
    for start, extent, length in zip(starts, shape, inputs.shape):
        start = np.where(start < 0, start + length, start)
        extent = length - int(start) if int(extent) == -1 else int(extent)
        if extent > length:
            raise ValueError(f"A window of shape {tuple(shape)} does not fit in the shape {inputs.shape}.")
        key.append((np.clip(start, 0, length - extent), extent))
    if is_traced(*starts):
        inputs = tracing.as_traced(inputs)
    return inputs, tuple(key)


def _viewed(array: Tensor, window: Sequence[tuple[Any, int]]) -> Tensor:
    if is_traced(array):
        return tracing.window(array, window)
    return array[(*(builtins.slice(start, start + extent) for start, extent in window), ...)]


def slice(inputs: Any, start_indices: Any, shape: Any) -> Tensor:
    return _viewed(*_window(convert_to_tensor(inputs), start_indices, shape)).copy()


def slice_update(inputs: Any, start_indices: Any, updates: Any) -> Tensor:
    inputs = convert_to_tensor(inputs)
    inputs, updates = together(inputs, convert_to_tensor(updates, inputs.dtype))
    inputs, window = _window(inputs, start_indices, updates.shape)
    result = inputs.copy()
    _viewed(result, window)[...] = updates
    return result


def unstack(x: Any, num: int | None = None, axis: int = 0) -> list[Tensor]:
    return list(np.moveaxis(convert_to_tensor(x), axis, 0))
