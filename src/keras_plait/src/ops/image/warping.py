"""Affine, perspective and elastic transforms: each finds where in the input an output pixel comes from.

Those places are float64. There is only one for all the channels, and in float32 the nearest pixel would
depend on the order of the additions.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from keras_plait.src.ops.image.layouts import as_images, channel_axis, check_choice
from keras_plait.src.ops.image.sampling import FILL_MODES, sampled
from keras_plait.src.tensors import Tensor, as_float, convert_to_tensor, promoted

_ORDERS = {"nearest": 0, "bilinear": 1}


def _warped(
    images: Tensor,
    source: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]],
    interpolation: str,
    fill_mode: str,
    fill_value: Any,
    data_format: str | None,
) -> Tensor:
    """`source` takes a row of x and a column of y, and gives both for each of (image, row, column)."""
    check_choice("interpolation", interpolation, _ORDERS)
    check_choice("fill_mode", fill_mode, FILL_MODES)
    axis = channel_axis(data_format)
    batch = np.moveaxis(images if images.ndim == 4 else images[None], axis, -1)
    count, height, width, _ = batch.shape
    x, y = source(np.arange(width, dtype=np.float64), np.arange(height, dtype=np.float64)[:, None])
    if x.shape[0] not in (1, count):
        raise ValueError(
            f"There must be one transform, or one for each image. Received {x.shape[0]} for {count} images."
        )
    result = sampled(
        batch, [np.arange(count)[:, None, None]], (y, x), _ORDERS[interpolation], fill_mode, fill_value
    )
    return np.moveaxis(result if images.ndim == 4 else result[0], -1, axis)


def _coefficients(transforms: Tensor) -> list[Tensor]:
    """The eight of them, each of shape (images, 1, 1)."""
    return list(transforms.astype(np.float64).reshape(-1, 8).T[..., None, None])


def affine_transform(
    images: Any,
    transform: Any,
    interpolation: str = "bilinear",
    fill_mode: str = "constant",
    fill_value: Any = 0,
    data_format: str | None = None,
) -> Tensor:
    images, transform = as_images(images), as_float(transform)
    if transform.ndim not in (1, 2):
        raise ValueError(
            "Invalid transform rank: expected rank 1 (single transform) or rank 2 (batch of transforms). "
            f"Received input with shape: transform.shape={transform.shape}"
        )
    if transform.shape[-1] != 8:
        raise ValueError(
            "Invalid transform shape: expected the last dimension to be 8. "
            f"Received: transform.shape={transform.shape}"
        )
    a0, a1, a2, b0, b1, b2, _, _ = _coefficients(transform)

    def source(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return a0 * x + a1 * y + a2, b0 * x + b1 * y + b2

    return _warped(images, source, interpolation, fill_mode, fill_value, data_format)


def _homogeneous(points: Tensor) -> Tensor:
    points = points.astype(np.float64).reshape(-1, 4, 2)
    return np.concatenate([points, np.ones_like(points[..., :1])], -1)


def _sides(points: Tensor) -> tuple[Tensor, Tensor]:
    """The line opposite each of the first three points, and the value of its equation at the fourth."""
    lines = np.cross(points[:, [1, 2, 0]], points[:, [2, 0, 1]])
    return lines, np.sum(lines * points[:, 3:], -1)


@np.errstate(all="ignore")
def compute_homography_matrix(start_points: Any, end_points: Any) -> Tensor:
    """The first eight elements of each matrix that takes four end points to four start points.

    It is the sum, over three of the points, of the start point times the line through the other two end
    points. The weights of that sum are those that make the fourth point agree.
    """
    start_points, end_points = promoted(start_points, end_points, inexact=True)
    starts = _homogeneous(start_points)
    (_, start_values), (lines, end_values) = _sides(starts), _sides(_homogeneous(end_points))
    weighted = starts[:, :3] * (start_values / end_values)[..., None]
    elements = np.sum(weighted[..., :, None] * lines[..., None, :], 1).reshape(-1, 9)
    return convert_to_tensor(elements[:, :8] / elements[:, 8:], start_points.dtype)


@np.errstate(all="ignore")
def perspective_transform(
    images: Any,
    start_points: Any,
    end_points: Any,
    interpolation: str = "bilinear",
    fill_value: Any = 0,
    data_format: str | None = None,
) -> Tensor:
    images = as_images(images)
    start_points, end_points = (convert_to_tensor(x, "float32") for x in (start_points, end_points))
    for name, points in (("start_points", start_points), ("end_points", end_points)):
        if points.shape[-2:] != (4, 2) or points.ndim > 3:
            raise ValueError(
                f"Invalid {name} shape: expected (4,2) for a single image or (N,4,2) for a batch. "
                f"Received shape: {points.shape}"
            )
    if start_points.shape != end_points.shape:
        raise ValueError(
            "start_points and end_points must have the same shape. "
            f"Received start_points.shape={start_points.shape}, end_points.shape={end_points.shape}"
        )
    a0, a1, a2, b0, b1, b2, c0, c1 = _coefficients(compute_homography_matrix(start_points, end_points))

    def source(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        depth = c0 * x + c1 * y + 1
        return (a0 * x + a1 * y + a2) / depth, (b0 * x + b1 * y + b2) / depth

    return _warped(images, source, interpolation, "constant", fill_value, data_format)


def _smoothing(length: int, sigma: Tensor) -> Tensor:
    """A Gaussian blur out to three sigmas. It is a matrix, since that reach may be known only at run time."""

    def bell(offsets: Tensor) -> Tensor:
        distances = np.abs(offsets).astype(np.float32)
        return np.where(
            distances <= 3 * sigma, np.exp(-(distances**2) / np.maximum(2 * sigma * sigma, 1e-12)), 0
        )

    positions = np.arange(length)
    return bell(positions[:, None] - positions) / np.sum(bell(np.arange(-3 * length, 3 * length + 1)))


def elastic_transform(
    images: Any,
    alpha: Any = 20.0,
    sigma: Any = 5.0,
    interpolation: str = "bilinear",
    fill_mode: str = "reflect",
    fill_value: Any = 0.0,
    seed: Any = None,
    data_format: str | None = None,
) -> Tensor:
    from keras_plait.src import random  # it imports the operations

    images = as_images(images)
    alpha, sigma = (convert_to_tensor(x, "float32") for x in (alpha, sigma))

    def source(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        count = images.shape[0] if images.ndim == 4 else 1
        noise = random.normal((2, count, y.size, x.size), dtype="float32", seed=seed)
        across, down = alpha * sigma * (_smoothing(y.size, sigma) @ noise @ _smoothing(x.size, sigma))
        return x + across, y + down

    return _warped(images, source, interpolation, fill_mode, fill_value, data_format)
