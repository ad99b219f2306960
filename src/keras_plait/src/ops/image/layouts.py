"""The arguments that image operations share, and their checks."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np
from keras.src.backend.config import standardize_data_format

from keras_plait.src.ops.math.widths import canonical, widened
from keras_plait.src.tensors import Tensor, as_float, convert_to_tensor


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in choices:
        raise ValueError(
            f"Invalid value for argument `{name}`. Expected one of {list(choices)}. Received: {name}={value}"
        )


def as_images(images: Any) -> Tensor:
    images = canonical(images)
    if images.ndim not in (3, 4):
        raise ValueError(
            "Invalid images rank: expected rank 3 (single image) or rank 4 (batch of images). "
            f"Received input with shape: images.shape={images.shape}"
        )
    return images


def channel_axis(data_format: str | None) -> int:
    return -1 if standardize_data_format(data_format) == "channels_last" else -3


def spatial_axes(data_format: str | None) -> tuple[int, int]:
    """Those of the height and the width."""
    return (-3, -2) if channel_axis(data_format) == -1 else (-2, -1)


def span(x: Tensor, axis: int, start: int, length: int) -> Tensor:
    return x[(*[slice(None)] * (axis % x.ndim), slice(start, start + length))]


def padded(x: Tensor, axis: int, before: int, after: int, value: Any = 0) -> Tensor:
    widths = [(before, after) if k == axis % x.ndim else (0, 0) for k in range(x.ndim)]
    return np.pad(x, widths, constant_values=value)


def for_arithmetic(x: Any) -> Tensor:
    return widened(as_float(x))


def in_dtype_of(result: Tensor, like: Tensor) -> Tensor:
    """For an integer dtype it is rounded."""
    return convert_to_tensor(rounded(result) if like.dtype.kind in "biu" else result, like.dtype)


def rounded(x: Tensor) -> Tensor:
    """Halves go away from zero."""
    whole = np.trunc(x)
    return whole + np.trunc(2 * (x - whole))
