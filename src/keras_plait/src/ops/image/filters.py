"""Separable filters. Beyond the image everything is zero."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_plait.src.ops.image.layouts import (
    as_images,
    for_arithmetic,
    in_dtype_of,
    padded,
    span,
    spatial_axes,
)
from keras_plait.src.tensors import Tensor, as_float, convert_to_tensor

_SOBEL_DIFFERENCE, _SOBEL_SMOOTHING = (-1, 0, 1), (1, 2, 1)


def _correlated(x: Tensor, axes: Sequence[int], kernels: Sequence[Any]) -> Tensor:
    for axis, kernel in zip(axes, kernels):
        wider = padded(x, axis, (len(kernel) - 1) // 2, len(kernel) // 2)
        terms = (span(wider, axis, k, x.shape[axis]) * weight for k, weight in enumerate(kernel))
        x = functools.reduce(operator.add, terms)
    return x


def _gaussian(size: int, sigma: Tensor) -> Tensor:
    squares = np.square(np.arange(size, dtype=np.float32) - (size - 1) / 2)
    # Relative to the largest weight, so that a sigma near zero does not leave 0 / 0.
    weights = np.exp((squares.min() - squares) / np.maximum(2 * sigma * sigma, 1e-12))
    return weights / np.sum(weights)


def gaussian_blur(
    images: Any, kernel_size: Any = (3, 3), sigma: Any = (1.0, 1.0), data_format: str | None = None
) -> Tensor:
    images, sigmas = as_images(images), np.broadcast_to(convert_to_tensor(sigma, "float32"), (2,))
    kernels = [_gaussian(int(size), sigma) for size, sigma in zip(np.broadcast_to(kernel_size, (2,)), sigmas)]
    return in_dtype_of(_correlated(for_arithmetic(images), spatial_axes(data_format), kernels), images)


def sobel_edges(images: Any, data_format: str | None = None) -> Tensor:
    images, axes = as_float(as_images(images)), spatial_axes(data_format)
    pixels = for_arithmetic(images)
    vertical = _correlated(pixels, axes, (_SOBEL_DIFFERENCE, _SOBEL_SMOOTHING))
    horizontal = _correlated(pixels, axes, (_SOBEL_SMOOTHING, _SOBEL_DIFFERENCE))
    return in_dtype_of(np.stack([vertical, horizontal], -1), images)
