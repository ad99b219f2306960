"""Moving an image's pixels into its channels, and back."""

from __future__ import annotations

from typing import Any

import numpy as np

from keras_plait.src.tensors import Tensor, convert_to_tensor, result_dtype


def _pair(value: Any, name: str, least: int = 1) -> list[int]:
    pair = [int(value)] * 2 if np.ndim(value) == 0 else [int(item) for item in value]
    if len(pair) != 2 or min(pair) < least:
        raise ValueError(
            f"`{name}` must be one or two integers of at least {least}. Received: {name}={value}"
        )
    return pair


def _patch_pixels(size: list[int], kernel_size: Any, dilation: Any, stride: Any) -> tuple[Any, Any]:
    """Rows and columns, which broadcast to (row in a patch, column in it, row of patches, column of them)."""
    settings = _pair(kernel_size, "kernel_size"), _pair(dilation, "dilation"), _pair(stride, "stride")
    rows, columns = (
        gap * np.arange(taps)[:, None] + np.arange(0, length - gap * (taps - 1), step)
        for length, taps, gap, step in zip(size, *settings)
    )
    return rows[:, None, :, None], columns[None, :, None, :]


def unfold(input: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1) -> Tensor:
    x, (top, left) = convert_to_tensor(input, result_dtype(input)), _pair(padding, "padding", 0)
    if top or left:
        x = np.pad(x, ((0, 0), (0, 0), (top, top), (left, left)))
    patches = x[:, :, *_patch_pixels(x.shape[2:], kernel_size, dilation, stride)]
    batch, channels, height, width, down, across = patches.shape
    return patches.reshape(batch, channels * height * width, down * across)


def fold(
    x: Any, output_size: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> Tensor:
    x, (top, left) = convert_to_tensor(x, result_dtype(x)), _pair(padding, "padding", 0)
    height, width = _pair(output_size, "output_size")
    padded = [height + 2 * top, width + 2 * left]
    rows, columns = _patch_pixels(padded, kernel_size, dilation, stride)
    layout = np.broadcast_shapes(rows.shape, columns.shape)
    area, count = layout[0] * layout[1], layout[2] * layout[3]
    if x.shape[1] % area or x.shape[2] != count:
        raise ValueError(
            f"The second dimension of the input must be divisible by kernel_size product ({area}), and the "
            f"third must be the number of patches ({count}). Received: x.shape={x.shape}"
        )
    leading = x.shape[0], x.shape[1] // area
    image = np.zeros_like(x, shape=(*leading, *padded))
    pixels: Any = (slice(None), slice(None), rows, columns)
    np.add.at(image, pixels, x.reshape(*leading, *layout))
    return image[:, :, top : top + height, left : left + width]


def _image(x: Any, data_format: str) -> tuple[Tensor, list[int]]:
    """With its batch size, height, width and depth."""
    x = convert_to_tensor(x, result_dtype(x))
    if x.ndim != 4:
        raise ValueError(f"Input must be a 4D tensor. Received: x.shape={x.shape}")
    return x, [x.shape[axis] for axis in ((0, 1, 2, 3) if data_format == "channels_last" else (0, 2, 3, 1))]


def depth_to_space(x: Any, block_size: int, data_format: str = "channels_last") -> Tensor:
    x, (batch, height, width, depth) = _image(x, data_format)
    channels, rest = divmod(depth, block_size**2)
    if rest:
        raise ValueError(
            f"The number of channels ({depth}) must be divisible by block_size**2 ({block_size**2})."
        )
    size = height * block_size, width * block_size
    if data_format == "channels_last":
        blocks = x.reshape(batch, height, width, block_size, block_size, channels)
        return blocks.swapaxes(2, 3).reshape(batch, *size, channels)
    blocks = x.reshape(batch, channels, block_size, block_size, height, width)
    return blocks.transpose(0, 1, 4, 2, 5, 3).reshape(batch, channels, *size)


def space_to_depth(x: Any, block_size: int, data_format: str = "channels_last") -> Tensor:
    x, (batch, height, width, channels) = _image(x, data_format)
    if height % block_size or width % block_size:
        raise ValueError(
            f"Height ({height}) and width ({width}) must be divisible by block_size ({block_size})."
        )
    down, across, depth = height // block_size, width // block_size, channels * block_size**2
    if data_format == "channels_last":
        blocks = x.reshape(batch, down, block_size, across, block_size, channels)
        return blocks.swapaxes(2, 3).reshape(batch, down, across, depth)
    blocks = x.reshape(batch, channels, down, block_size, across, block_size)
    return blocks.transpose(0, 1, 3, 5, 2, 4).reshape(batch, depth, down, across)
