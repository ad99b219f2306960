"""`view`. Compiled code cannot read memory as another dtype, so there the bits are computed.

That is exact, except that a NaN loses its payload.
"""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

import plait
from keras_plait.src.ops.numpy.operands import dtype_or, is_integral, operation, tensor
from keras_plait.src.tensors import Tensor, is_traced


def _encoded(x: Tensor) -> Tensor:
    """The bits of each element, as a non-negative int64."""
    width = 8 * x.dtype.itemsize
    if is_integral(x):
        return x.astype("int64") & (2**width - 1)
    info, wide = ml_dtypes.finfo(x.dtype), plait.stop_gradient(x).astype("float64")
    overflow = 2.0**info.maxexp  # infinity has the bits that this number would have
    size = np.where(np.isnan(wide), 1.5 * overflow, np.minimum(np.abs(wide), overflow))
    exponent = np.maximum(np.floor(np.log2(size)), info.minexp)
    magnitude = np.rint((exponent - info.minexp + size * np.exp2(-exponent)) * 2**info.nmant)
    return magnitude.astype("int64") + np.signbit(wide) * 2 ** (width - 1)


def _decoded(bits: Tensor, dtype: np.dtype[Any]) -> Tensor:
    if dtype.kind in "biu":
        return bits.astype(dtype)
    info, sign = ml_dtypes.finfo(dtype), 2 ** (8 * dtype.itemsize - 1)
    field, fraction = bits % sign >> info.nmant, bits % 2**info.nmant
    size = (fraction / 2**info.nmant + (field > 0)) * np.exp2(np.maximum(field, 1) - 1.0 + info.minexp)
    size = np.where((field == 2**info.nexp - 1) & (fraction > 0), np.nan, size)
    return np.where(bits >= sign, -size, size).astype(dtype)


def _regrouped(bits: Tensor, old: int, new: int) -> Tensor:
    """Little-endian items of `old` bytes as items of `new` bytes, along the last axis."""
    if not bits.ndim or bits.shape[-1] * old % new:
        raise ValueError(f"Cannot view the shape {bits.shape} of {old}-byte items as {new}-byte items.")
    shape = (*bits.shape[:-1], bits.shape[-1] * old // new)
    if old > new:
        return ((bits[..., None] >> np.arange(0, 8 * old, 8 * new)) % 256**new).reshape(shape)
    return (bits.reshape((*shape, new // old)) << np.arange(0, 8 * new, 8 * old)).sum(-1)


@operation
def view(x: Any, dtype: Any = None) -> Tensor:
    x = tensor(x)
    dtype = dtype_or(dtype, x.dtype)
    if dtype == x.dtype:
        return x
    old, new = x.dtype.itemsize, dtype.itemsize
    if not is_traced(x) or max(old, new) > 4:
        return x.copy().view(dtype)  # the copy is contiguous, which a change of item size needs
    bits = _encoded(x)
    return _decoded(bits if old == new else _regrouped(bits, old, new), dtype)
