"""The values of an array at arbitrary coordinates."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from keras_plait.src.ops.image.layouts import check_choice, for_arithmetic, in_dtype_of, rounded
from keras_plait.src.ops.math.widths import canonical
from keras_plait.src.tensors import Tensor, convert_to_tensor, together


def _there_and_back(index: Tensor, period: int, turn: int) -> Tensor:
    phase = index % period
    return np.minimum(phase, turn - phase)


# For each fill mode, the element that stands at an index on an axis of some length.
FILL_MODES: dict[str, Callable[[Tensor, int], Tensor]] = {
    "constant": lambda index, length: np.clip(index, 0, length - 1),
    "nearest": lambda index, length: np.clip(index, 0, length - 1),
    "wrap": lambda index, length: index % length,
    "mirror": lambda index, length: _there_and_back(index, max(2 * length - 2, 1), 2 * length - 2),
    "reflect": lambda index, length: _there_and_back(index, 2 * length, 2 * length - 1),
}


def _neighbours(coordinate: Tensor, order: int) -> list[tuple[Tensor, Any]]:
    """Their indices and their weights."""
    if order == 0:
        return [(rounded(coordinate).astype(np.int64), 1)]
    below = np.floor(coordinate)
    index, share = below.astype(np.int64), (coordinate - below).astype(np.float32)
    return [(index, 1 - share), (index + 1, share)]


@np.errstate(all="ignore")
def sampled(
    x: Tensor,
    leading: Sequence[Tensor],
    coordinates: Sequence[Tensor],
    order: int,
    fill_mode: str,
    fill_value: Any,
) -> Tensor:
    """As `x[*leading, *coordinates]`, where the coordinates may be fractions and lie outside `x`."""
    x, *coordinates = together(x, *coordinates)
    lengths = x.shape[len(leading) :]
    whole = (..., *[None] * (len(lengths) - len(coordinates)))  # the axes that are not indexed
    terms = []
    for corner in itertools.product(*(_neighbours(coordinate, order) for coordinate in coordinates)):
        indices, weights = zip(*corner)
        values = x[(*leading, *map(FILL_MODES[fill_mode], indices, lengths))]
        values = for_arithmetic(values) if order else values
        if fill_mode == "constant":
            inside = functools.reduce(operator.and_, ((i >= 0) & (i < n) for i, n in zip(indices, lengths)))
            values = np.where(inside[whole], values, convert_to_tensor(fill_value, values.dtype))
        terms.append(values * functools.reduce(operator.mul, weights)[whole] if order else values)
    return in_dtype_of(functools.reduce(operator.add, terms), x) if order else terms[0]


def map_coordinates(
    inputs: Any, coordinates: Any, order: int, fill_mode: str = "constant", fill_value: Any = 0.0
) -> Tensor:
    inputs, coordinates = canonical(inputs), for_arithmetic(coordinates)
    if coordinates.shape[:1] != (inputs.ndim,):
        raise ValueError(
            "First dim of `coordinates` must be the same as the rank of `inputs`. "
            f"Received inputs with shape: {inputs.shape} and coordinates with shape: {coordinates.shape}"
        )
    if coordinates.ndim < 2:
        raise ValueError(
            "Invalid coordinates rank: expected at least rank 2. "
            f"Received input with shape: {coordinates.shape}"
        )
    check_choice("fill_mode", fill_mode, FILL_MODES)
    check_choice("order", order, (0, 1))
    return sampled(inputs, (), list(coordinates), order, fill_mode, fill_value)
