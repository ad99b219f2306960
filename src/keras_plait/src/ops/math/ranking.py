"""The largest elements along the last axis."""

from __future__ import annotations

from typing import Any

import numpy as np

import plait
from keras_plait.src.ops.math.widths import canonical, widened
from keras_plait.src.tensors import Tensor, as_float, convert_to_tensor, is_traced, together

# Where fewer than one element in this many is wanted, they are selected before they are sorted.
_SELECTIVITY = 64


def _descending(keys: Tensor) -> Tensor:
    """The order from NaN and the largest down, with equal keys as they came. Negation would overflow."""
    return keys.shape[-1] - 1 - np.argsort(keys[..., ::-1], -1, kind="stable")[..., ::-1]


def _largest(keys: Tensor, k: int) -> Tensor:
    """The positions of the first `k` of `_descending`, from left to right, in linear time."""
    place = keys.shape[-1] - k
    least = np.partition(keys, place, -1)[..., place : place + 1]
    tied = (keys == least) | (np.isnan(keys) & np.isnan(least))
    above = ((keys > least) | np.isnan(keys)) & ~tied
    chosen = above | (tied & (np.cumsum(tied, -1) <= k - np.sum(above, -1, keepdims=True)))
    return np.argsort(~chosen, -1, kind="stable")[..., :k]


def top_k(x: Any, k: int, sorted: bool = True, is_stable: bool = True) -> tuple[Tensor, Tensor]:
    x, k = canonical(x), int(k)
    if x.ndim == 0 or not 0 <= k <= x.shape[-1]:
        raise ValueError(
            f"`k` must be from 0 to the last dimension of `x`. Received: k={k}, x.shape={x.shape}"
        )
    keys = widened(plait.stop_gradient(x) if is_traced(x) else x)
    if k == 1:
        indices = np.argmax(keys, -1, keepdims=True)
    elif 0 < k * _SELECTIVITY < x.shape[-1]:
        chosen = _largest(keys, k)
        indices = np.take_along_axis(chosen, _descending(np.take_along_axis(keys, chosen, -1)), -1)
    else:
        indices = _descending(keys)[..., :k]
    return np.take_along_axis(x, indices, -1), indices.astype(np.int32)


def in_top_k(targets: Any, predictions: Any, k: int) -> Tensor:
    """Ties count in the target's favour. A NaN, or a target that is no class, ranks last."""
    targets, scores = together(convert_to_tensor(targets, "int32")[..., None], widened(as_float(predictions)))
    classes = scores.shape[-1]
    own = np.take_along_axis(scores, targets % classes, -1)
    own = np.where(np.isnan(own) | (targets >= classes) | (targets < -classes), -np.inf, own)
    return np.sum(scores > own, -1) < k
