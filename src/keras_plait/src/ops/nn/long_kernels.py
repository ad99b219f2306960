"""Eager convolution of sequences with a long kernel, as products of windows that are never copied.

With few filters such a product is too thin to be fast. So each window is lengthened to give several outputs,
from shifted copies of the kernel.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from keras_plait.src import kernels
from keras_plait.src.tensors import Tensor
from plait.api.tracing import is_capturing
from plait.nn.windows import lay_out

_FEWEST_TAPS, _FEWEST_PRODUCTS, _COLUMNS = 32, 2**22, 64


def is_long(x: Tensor, kernel: Tensor, dilation: list[int]) -> bool:
    is_eager = type(x) is type(kernel) is np.ndarray and not is_capturing()
    if not (is_eager and dilation == [1] and kernel.ndim == 3 and kernel.shape[0] >= _FEWEST_TAPS):
        return False
    return bool(x.size * kernel.size // kernel.shape[1] >= _FEWEST_PRODUCTS)


def _shifted(kernel: Tensor, shifts: int, stride: int) -> Tensor:
    """A matrix with a row for each tap and channel, and a column for each shift and filter."""
    taps, channels, filters = kernel.shape
    if shifts == 1:
        return kernel.reshape(-1, filters)
    copies = np.zeros((taps + (shifts - 1) * stride, channels, shifts, filters), kernel.dtype)
    for shift in range(shifts):
        copies[shift * stride : shift * stride + taps, :, shift] = kernel
    return copies.reshape(-1, shifts * filters)


def conv(x: Tensor, kernel: Tensor, strides: Any, padding: Any, dilation: Any, groups: int) -> Tensor:
    (axis,) = lay_out(x.shape[1:-1], kernel.shape[:-2], strides, dilation, padding)
    (batch, _, _), (taps, channels, filters) = x.shape, kernel.shape
    shifts = max(1, min(_COLUMNS * groups // filters, taps // 2 // axis.stride))
    if shifts > 1 and not np.isfinite(kernels.widened(x)).all():
        shifts = 1  # the zeros around the kernel would spread a NaN
    rows, step = -(-axis.count // shifts), shifts * axis.stride
    span = taps + step - axis.stride
    widths = (0, 0), (axis.before, max(0, (rows - 1) * step + span - axis.before - axis.length)), (0, 0)
    results = []
    for part, weights in zip(np.split(x, groups, -1), np.split(kernel, groups, -1)):
        flat = (np.pad(part, widths) if any(widths[1]) else part).reshape(batch, -1)
        windows = sliding_window_view(np.ascontiguousarray(flat), span * channels, 1)[:, :: step * channels]
        found = kernels.product(windows[:, :rows], _shifted(weights, shifts, axis.stride))
        results.append(found.reshape(batch, rows * shifts, -1)[:, : axis.count])
    return np.concatenate(results, -1) if groups > 1 else np.ascontiguousarray(results[0])
