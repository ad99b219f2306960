"""Moments and what is built on them. Keras composes layer and RMS normalisation itself."""

from __future__ import annotations

from typing import Any

import numpy as np
from keras.src.backend.common.backend_utils import canonicalize_axis

import plait
from keras_plait.src.ops.nn.activations import at_least_float32
from keras_plait.src.tensors import Tensor, as_float, convert_to_tensor, promoted, result_dtype

_LARGEST_FLOAT16 = 65504.0


def moments(x: Any, axes: Any, keepdims: bool = False, synchronized: bool = False) -> tuple[Tensor, Tensor]:
    """The moments of a sharded tensor are those of the whole, with or without `synchronized`."""
    x = as_float(x)
    axes = None if axes is None else tuple(int(axis) for axis in np.ravel(axes))
    wide = at_least_float32(x)
    with np.errstate(all="ignore"):
        mean = np.mean(wide, axes, keepdims=True)
        # A fixed centre saves the gradient a pass over `x`. The last term is 0, and mends higher derivatives.
        centre = plait.stop_gradient(mean)
        variance = np.mean(np.square(wide - centre), axes, keepdims=True) - np.square(mean - centre)
    if x.dtype == np.float16:
        variance = np.minimum(variance, _LARGEST_FLOAT16)
    if not keepdims:
        mean, variance = np.squeeze(mean, axes), np.squeeze(variance, axes)
    return convert_to_tensor(mean, x.dtype), convert_to_tensor(variance, x.dtype)


def batch_normalization(
    x: Any, mean: Any, variance: Any, axis: int, offset: Any = None, scale: Any = None, epsilon: Any = 1e-3
) -> Tensor:
    dtype = result_dtype(x, mean, variance, *(given for given in (offset, scale) if given is not None), float)
    x = at_least_float32(x)
    trailing = [1] * (x.ndim - 1 - canonicalize_axis(axis, x.ndim))

    def along_axis(vector: Any) -> Tensor:
        return convert_to_tensor(vector, x.dtype).reshape(-1, *trailing)

    with np.errstate(all="ignore"):
        gain = 1 / np.sqrt(along_axis(variance) + convert_to_tensor(epsilon, x.dtype))
        gain, centre = (
            gain if scale is None else gain * along_axis(scale),
            plait.stop_gradient(along_axis(mean)),
        )
        shift = (centre - along_axis(mean)) * gain  # 0, but the mean's gradient then needs no sum of its own
        result = (x - centre) * gain + (shift if offset is None else shift + along_axis(offset))
        return convert_to_tensor(result, dtype)


def psnr(x1: Any, x2: Any, max_val: Any) -> Tensor:
    x1, x2 = promoted(x1, x2, inexact=True)
    if x1.shape != x2.shape:
        raise ValueError(f"Input shapes {x1.shape} and {x2.shape} must match for PSNR calculation.")
    with np.errstate(all="ignore"):
        noise = np.mean(np.square(at_least_float32(x1) - at_least_float32(x2)))
        return convert_to_tensor(20 * np.log10(at_least_float32(max_val)) - 10 * np.log10(noise), x1.dtype)
