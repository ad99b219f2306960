"""Arrays continued past their ends, and sums over windows that slide along them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from plait.capture.numpy.composing import traced
from plait.rules.common import call
from plait.rules.modelling import counted

_SYNONYMS = {"grid-mirror": "reflect", "grid-wrap": "wrap", "grid-constant": "constant"}


def folded(index: Any, length: Any, mode: str) -> Any:
    """The element that a position stands for, under a boundary mode of `scipy.ndimage`."""
    mode = _SYNONYMS.get(mode, mode)
    if mode in ("nearest", "constant"):
        return np.clip(index, 0, length - 1)
    period = np.maximum({"wrap": length, "reflect": 2 * length, "mirror": 2 * length - 2}[mode], 1)
    place = index % period
    return place if mode == "wrap" else np.minimum(place, period - place - (mode == "reflect"))


def spread(vector: Any, axis: int, rank: int) -> Any:
    """Shaped to broadcast along one axis."""
    return traced(vector)[(..., *[None] * (rank - 1 - axis % rank))]


def elements(x: Any, index: Any, axis: int, mode: str, fill: Any = 0) -> Any:
    found = np.take(x, folded(index, x.shape[axis], mode), axis)
    if not mode.endswith("constant"):
        return found
    return np.where(spread((index >= 0) & (index < x.shape[axis]), axis, x.ndim), found, fill)


def extended(x: Any, before: Any, after: Any, axis: int, mode: str = "constant", fill: Any = 0) -> Any:
    return elements(x, counted(-before, x.shape[axis] + after), axis, mode, fill)


def correlated(
    x: Any,
    weights: Any,
    axes: Sequence[int],
    before: Sequence[Any],
    lengths: Sequence[Any],
    mode: str = "constant",
    fill: Any = 0,
) -> Any:
    """`y[i] = sum(x[i - before + j] * weights[j])`, for the first `lengths` positions along the axes."""
    if any(x.extents[axis] == 0 for axis in axes):
        shape = tuple(dict(zip(axes, lengths)).get(axis, n) for axis, n in enumerate(x.shape))
        return call(np.zeros, shape) + (x.sum() + fill) * weights.sum()
    for axis, start, length, width in zip(axes, before, lengths, weights.shape):
        x = elements(x, counted(-start, length + width - 1 - start), axis, mode, fill)
    windows = call(sliding_window_view, x, weights.shape, tuple(axes))
    return (windows * weights).sum(tuple(range(-len(axes), 0)))


def convolved(x: Any, weights: Any, axes: Sequence[int]) -> Any:
    """The full convolution, summed directly."""
    before = [width - 1 for width in weights.shape]
    lengths = [x.shape[axis] + more for axis, more in zip(axes, before)]
    return correlated(x, np.flip(weights), axes, before, lengths)
