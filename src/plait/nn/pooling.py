"""The maximum or the mean of each window."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from plait.api.tracing import as_traced, call
from plait.capture.core.registry import derivative
from plait.nn.windows import Axis, Padding, Sizes, floating, lay_out, widened, windows


def _tap_axes(axes: tuple[Axis, ...]) -> tuple[int, ...]:
    return tuple(range(len(axes) + 1, 2 * len(axes) + 1))


def _lowest(dtype: Any) -> Any:
    return np.iinfo(dtype).min if dtype.kind in "iu" else False if dtype.kind == "b" else -np.inf


def _maxima(x: Any, axes: tuple[Axis, ...]) -> Any:
    return windows(x, axes, _lowest(x.dtype)).max(_tap_axes(axes))


@derivative(of=_maxima, wrt=0, mode="forward")
def _first_maximum_moves(x: Any, axes: tuple[Axis, ...]) -> Any:
    """Among equal elements the first one counts, as it does in every framework."""
    patches, taps, shape = windows(x, axes, -np.inf), _tap_axes(axes), [axis.taps for axis in axes]
    numbers = call(np.arange, math.prod(shape), dtype=np.int32).reshape(*shape, 1)
    top = patches.max(taps, keepdims=True)
    first = np.where(patches < top, math.prod(shape), numbers).min(taps, keepdims=True)
    return top.squeeze(taps), lambda tangent: np.where(numbers == first, windows(tangent, axes), 0).sum(taps)


def _laid_out(x: Any, window: Sizes, strides: Sizes | None, padding: Padding) -> tuple[Axis, ...]:
    if x.ndim < 3:
        raise ValueError(f"`x` must have the shape (batch, *spatial, channels), not {x.shape}")
    return lay_out(x.shape[1:-1], window, window if strides is None else strides, 1, padding)


def max_pool(x: Any, window: Sizes, *, strides: Sizes | None = None, padding: Padding = "valid") -> Any:
    """The maximum of each window of `x`, of shape (batch, *spatial, channels).

    The strides default to the window.
    """
    x = as_traced(x)
    return call(_maxima, x, _laid_out(x, window, strides, padding))


def avg_pool(x: Any, window: Sizes, *, strides: Sizes | None = None, padding: Padding = "valid") -> Any:
    """As `max_pool`, for the mean. Padding is not counted."""
    (x,) = floating(x)
    axes = _laid_out(x, window, strides, padding)
    totals = windows(widened(x), axes).sum(_tap_axes(axes))
    counts = windows(np.ones((1, *(axis.length for axis in axes), 1), totals.dtype), axes).sum(
        _tap_axes(axes)
    )
    return (totals / counts).astype(x.dtype, copy=False)
