"""Colour spaces."""

from __future__ import annotations

from typing import Any

import numpy as np

from keras_plait.src.ops.image.layouts import as_images, channel_axis, for_arithmetic
from keras_plait.src.tensors import Tensor, convert_to_tensor


def _planes(images: Tensor, axis: int) -> list[Tensor]:
    return list(np.moveaxis(for_arithmetic(images), axis, 0))


def _float_images(images: Any, axis: int) -> Tensor:
    images = as_images(images)
    if images.dtype.kind in "biuc":
        raise ValueError(f"Invalid images dtype: expected float dtype. Received: images.dtype={images.dtype}")
    if images.shape[axis] != 3:
        raise ValueError(
            f"Input images must have 3 channels, but received images with {images.shape[axis]} channels."
        )
    return images


def rgb_to_grayscale(images: Any, data_format: str | None = None) -> Tensor:
    images, axis = as_images(images), channel_axis(data_format)
    if images.shape[axis] not in (1, 3):
        raise ValueError(
            "Invalid channel size: expected 3 (RGB) or 1 (Grayscale). "
            f"Received input with shape: images.shape={images.shape}"
        )
    if images.shape[axis] == 1:
        return images[...]
    red, green, blue = _planes(images, axis)
    return convert_to_tensor(np.expand_dims(0.2989 * red + 0.587 * green + 0.114 * blue, axis), images.dtype)


def rgb_to_hsv(images: Any, data_format: str | None = None) -> Tensor:
    axis = channel_axis(data_format)
    images = _float_images(images, axis)
    red, green, blue = _planes(images, axis)
    value = np.maximum(np.maximum(red, green), blue)
    chroma = value - np.minimum(np.minimum(red, green), blue)
    # Black and grey have no saturation or hue. Dividing them by one keeps the gradients finite.
    saturation = np.where(value > 0, chroma / np.where(value > 0, value, 1), 0)
    scale = 1 / np.where(chroma > 0, chroma, 1)
    unless_red = np.where(value == green, (blue - red) * scale + 2, (red - green) * scale + 4)
    sixths = np.where(value == red, (green - blue) * scale, unless_red)
    hue = np.where(chroma > 0, np.where(sixths < 0, sixths + 6, sixths) / 6, 0)
    return convert_to_tensor(np.stack([hue, saturation, value], axis), images.dtype)


def hsv_to_rgb(images: Any, data_format: str | None = None) -> Tensor:
    axis = channel_axis(data_format)
    images = _float_images(images, axis)
    hue, saturation, value = _planes(images, axis)
    sixths = (hue - np.floor(hue)) * 6
    # Each primary of a pure hue is a trapezium over the colour circle.
    pure = (np.abs(sixths - 3) - 1, 2 - np.abs(sixths - 2), 2 - np.abs(sixths - 4))
    planes = [value * (1 + saturation * (np.clip(primary, 0, 1) - 1)) for primary in pure]
    return convert_to_tensor(np.stack(planes, axis), images.dtype)
