"""Resampling on a regular grid, one axis at a time. Pixel `i` has its centre at `i + 0.5`."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_plait.src.ops.image.layouts import (
    as_images,
    check_choice,
    for_arithmetic,
    in_dtype_of,
    padded,
    span,
    spatial_axes,
)
from keras_plait.src.tensors import Tensor, applied, as_float, convert_to_tensor, is_traced

# With more input pixels than this to an output pixel, a matrix product is quicker than gathering them.
_MOST_GATHERED_TAPS = 6
_LEAST_TOTAL_WEIGHT = 1000 * float(np.finfo(np.float32).eps)


class _Kernel(NamedTuple):
    radius: int
    weight: Callable[[Tensor], Tensor]  # of a distance within the radius


def _keys_cubic(d: Tensor) -> Tensor:
    return np.where(d < 1, (d - 1) * (1.5 * d * d - d - 1), -0.5 * (d - 1) * np.square(d - 2))


def _lanczos(radius: int) -> _Kernel:
    return _Kernel(radius, lambda d: np.sinc(d) * np.sinc(d / radius))


_KERNELS = {
    **dict.fromkeys(("linear", "bilinear", "trilinear", "triangle"), _Kernel(1, lambda d: 1 - d)),
    **dict.fromkeys(("cubic", "bicubic", "tricubic"), _Kernel(2, _keys_cubic)),
    "lanczos3": _lanczos(3),
    "lanczos5": _lanczos(5),
}


def _weights(kernel: _Kernel, centres: Tensor, taps: Tensor, stretch: Tensor, length: int) -> Tensor:
    """A row for each centre, which sums to one, or is zero if the centre is outside the input."""
    distances = np.abs(centres - taps.astype(np.float32)) / stretch
    weights = np.where(distances < kernel.radius, kernel.weight(distances), 0)
    totals = np.sum(weights, -1, keepdims=True)
    counts = (np.abs(totals) > _LEAST_TOTAL_WEIGHT) & (centres >= -0.5) & (centres <= length - 0.5)
    return np.where(counts, weights / np.where(counts, totals, 1), 0)


def _resampled(
    x: Tensor, axis: int, count: int, step: Tensor, shift: Any, kernel: _Kernel, antialias: bool
) -> Tensor:
    """`count` samples, `step` input pixels apart, on a grid that is moved by `shift` of its own pixels."""
    axis, length = axis % x.ndim, x.shape[axis]
    centres = (np.arange(count, dtype=np.float32)[:, None] + 0.5) * step - shift * step - 0.5
    stretch = np.maximum(step, 1) if antialias else np.float32(1)
    if is_traced(centres) or 2 * kernel.radius * stretch > _MOST_GATHERED_TAPS:
        matrix = _weights(kernel, centres, applied(np.arange, length), stretch, length)
        return np.moveaxis(np.tensordot(matrix, x, (1, axis)), 0, axis)
    width = min(math.ceil(2 * kernel.radius * stretch), length)
    taps = np.clip(np.floor(centres - kernel.radius * stretch) + 1, 0, length - width).astype(
        int
    ) + np.arange(width)
    weights = _weights(kernel, centres, taps, stretch, length).T.reshape(
        width, count, *[1] * (x.ndim - 1 - axis)
    )
    return functools.reduce(
        operator.add, (np.take(x, tap, axis) * weight for tap, weight in zip(taps.T, weights))
    )


def scale_and_translate(
    images: Any,
    output_shape: Sequence[int],
    scale: Any,
    translation: Any,
    spatial_dims: Sequence[int],
    method: str,
    antialias: bool = True,
) -> Tensor:
    check_choice("method", method, _KERNELS)
    images = as_float(images)
    scale, translation = (convert_to_tensor(x, "float32") for x in (scale, translation))
    if len(output_shape) != images.ndim or not scale.shape == translation.shape == (len(spatial_dims),):
        raise ValueError(
            "`output_shape` must have the rank of `images`, and `scale` and `translation` an element for "
            f"each of `spatial_dims`. Received: images.shape={images.shape}, output_shape={output_shape}, "
            f"scale.shape={scale.shape}, translation.shape={translation.shape}, spatial_dims={spatial_dims}"
        )
    result = for_arithmetic(images)[...]
    for axis, factor, shift in zip(spatial_dims, scale, translation):
        result = _resampled(
            result, axis, int(output_shape[axis]), 1 / factor, shift, _KERNELS[method], antialias
        )
    return in_dtype_of(result, images)


def _with_aspect_ratio(images: Tensor, axes: tuple[int, int], size: Sequence[int], fill_value: Any) -> Tensor:
    """Padded evenly with `fill_value`, or if that is None, cropped to the middle."""
    fitting = (images.shape[axes[1]] * size[0] // size[1], images.shape[axes[0]] * size[1] // size[0])
    for axis, wanted in zip(axes, fitting):
        margin = abs(images.shape[axis] - max(wanted, 1)) // 2
        if fill_value is None and wanted < images.shape[axis]:
            images = span(images, axis, margin, max(wanted, 1))
        elif fill_value is not None and wanted > images.shape[axis]:
            images = padded(images, axis, margin, margin, convert_to_tensor(fill_value, images.dtype))
    return images


def resize(
    images: Any,
    size: Sequence[int],
    interpolation: str = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_mode: str = "constant",
    fill_value: Any = 0.0,
    data_format: str | None = None,
) -> Tensor:
    """Interpolated integers come back as floats, which Keras rounds and saturates."""
    check_choice("interpolation", interpolation, ("bilinear", "nearest", "lanczos3", "lanczos5", "bicubic"))
    if fill_mode != "constant":
        raise ValueError(
            "Invalid value for argument `fill_mode`. Only `'constant'` is supported. "
            f"Received: fill_mode={fill_mode}"
        )
    if pad_to_aspect_ratio and crop_to_aspect_ratio:
        raise ValueError("Only one of `pad_to_aspect_ratio` & `crop_to_aspect_ratio` can be `True`.")
    if len(size) != 2:
        raise ValueError(
            f"Argument `size` must be a tuple of two elements (height, width). Received: size={size}"
        )
    images, axes, size = as_images(images), spatial_axes(data_format), [int(count) for count in size]
    is_nearest = interpolation == "nearest"
    result = images[...] if is_nearest else for_arithmetic(images)[...]
    if crop_to_aspect_ratio or pad_to_aspect_ratio:
        result = _with_aspect_ratio(result, axes, size, fill_value if pad_to_aspect_ratio else None)
    for axis, count in zip(axes, size):
        length = result.shape[axis]
        if not is_traced(length) and count == length:  # `RandomCrop`'s is known only at run time
            continue
        if is_nearest:
            result = np.take(result, (2 * np.arange(count) + 1) * length // (2 * count), axis)
        else:
            step = convert_to_tensor(length / count, "float32")[()]
            result = _resampled(result, axis, count, step, 0, _KERNELS[interpolation], antialias)
    return result if images.dtype.kind in "biu" else in_dtype_of(result, images)
