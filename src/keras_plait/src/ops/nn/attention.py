"""Scaled dot-product attention, as two batched matrix products."""

from __future__ import annotations

from typing import Any

import numpy as np

from keras_plait.src.ops.nn.activations import at_least_float32
from keras_plait.src.ops.nn.crossentropy import softmax
from keras_plait.src.tensors import Tensor, convert_to_tensor, promoted, together

# Finite, so that a query which may see no key attends to all alike and gives no NaN.
_HIDDEN = -1e38


def _check_shapes(query: Tensor, key: Tensor, value: Tensor) -> None:
    if not query.ndim == key.ndim == value.ndim == 4:
        fault = "only supports 4D inputs"
    elif key.shape[1:3] != value.shape[1:3]:
        fault = "needs `key` and `value` of the same length and number of heads"
    elif query.shape[3] != key.shape[3]:
        fault = "needs `query` and `key` with the same last dimension"
    elif query.shape[2] % key.shape[2]:
        fault = "needs the number of query heads to be a multiple of the number of key heads"
    else:
        return
    raise ValueError(
        f"`dot_product_attention` {fault}. "
        f"Received: query.shape={query.shape}, key.shape={key.shape}, value.shape={value.shape}."
    )


def _grouped_product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`, where consecutive heads of `left` share a head of `right`."""
    batch, heads, rows, depth = left.shape
    groups = right.shape[1]
    if groups == heads:
        return left @ right
    product = left.reshape(batch, groups, heads // groups * rows, depth) @ right
    return product.reshape(product.shape[0], heads, rows, right.shape[3])


def dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    bias: Any = None,
    mask: Any = None,
    scale: Any = None,
    is_causal: bool = False,
    flash_attention: bool | None = None,
    attn_logits_soft_cap: float | None = None,
) -> Tensor:
    """`flash_attention` chooses among GPU kernels, so it changes nothing here."""
    query, key, value = promoted(query, key, value, inexact=True)
    _check_shapes(query, key, value)
    queries, keys, values = (at_least_float32(x).swapaxes(1, 2) for x in (query, key, value))
    logits = _grouped_product(queries, keys.swapaxes(2, 3))
    logits = logits * convert_to_tensor(query.shape[3] ** -0.5 if scale is None else scale, logits.dtype)
    if bias is not None:
        logits = logits + convert_to_tensor(bias, logits.dtype)
    if attn_logits_soft_cap is not None:
        logits = attn_logits_soft_cap * np.tanh(logits / attn_logits_soft_cap)
    if mask is not None:
        logits = np.where(convert_to_tensor(mask, "bool"), logits, _HIDDEN)
    if is_causal:
        rows, columns = (np.arange(x.shape[1], dtype=np.int32) for x in (query, key))
        rows, columns, logits = together(rows, columns, logits)  # a traced triangle takes no memory
        logits = np.where(rows[:, None] >= columns, logits, _HIDDEN)
    return convert_to_tensor(_grouped_product(softmax(logits), values).swapaxes(1, 2), query.dtype)
