"""Reshaping, reordering, joining, splitting and extending tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from keras_plait.src.ops.numpy.operands import axes_of, common, integer, integers, operation, tensor
from keras_plait.src.tensors import Tensor, applied, convert_to_tensor, is_traced


def ndim(x: Any) -> int:
    return convert_to_tensor(x).ndim


def size(x: Any) -> int:
    return convert_to_tensor(x).size


@operation
def reshape(x: Any, newshape: Any) -> Tensor:
    x, shape = tensor(x), integers(newshape)
    return applied(np.reshape, x, shape) if is_traced(*shape) else x.reshape(shape)


@operation
def ravel(x: Any) -> Tensor:
    return tensor(x).ravel()


@operation
def expand_dims(x: Any, axis: Any) -> Tensor:
    return np.expand_dims(tensor(x), axes_of(axis))


@operation
def squeeze(x: Any, axis: Any = None) -> Tensor:
    return tensor(x).squeeze(axes_of(axis))


@operation
def broadcast_to(x: Any, shape: Any) -> Tensor:
    return applied(np.broadcast_to, tensor(x), integers(shape))


@operation
def transpose(x: Any, axes: Any = None) -> Tensor:
    return np.transpose(tensor(x), axes_of(axes))


@operation
def swapaxes(x: Any, axis1: Any, axis2: Any) -> Tensor:
    return tensor(x).swapaxes(int(axis1), int(axis2))


@operation
def moveaxis(x: Any, source: Any, destination: Any) -> Tensor:
    return np.moveaxis(tensor(x), axes_of(source), axes_of(destination))


@operation
def diagonal(x: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Tensor:
    return np.diagonal(tensor(x), int(offset), int(axis1), int(axis2))


@operation
def flip(x: Any, axis: Any = None) -> Tensor:
    return np.flip(tensor(x), axes_of(axis))


@operation
def fliplr(x: Any) -> Tensor:
    return np.fliplr(tensor(x))


@operation
def flipud(x: Any) -> Tensor:
    return np.flipud(tensor(x))


@operation
def rot90(array: Any, k: Any = 1, axes: Sequence[int] = (0, 1)) -> Tensor:
    array, axes = tensor(array), axes_of(axes)
    if array.ndim < 2:
        raise ValueError(f"Input array must have at least 2 dimensions. Received: array.ndim={array.ndim}")
    if len(axes) != 2 or axes[0] == axes[1]:
        raise ValueError(f"Invalid axes: {axes}. Axes must be a tuple of two different dimensions.")
    return np.rot90(array, int(k), (axes[0], axes[1]))


@operation
def roll(x: Any, shift: Any, axis: Any = None) -> Tensor:
    return applied(np.roll, tensor(x), integers(shift), axes_of(axis))


def _parts(xs: Any) -> list[Tensor]:
    parts = list(xs if isinstance(xs, list | tuple) else convert_to_tensor(xs))
    if not parts:
        raise ValueError("There must be at least one tensor to join. Received an empty sequence.")
    return common(*parts)


def concatenate(xs: Any, axis: Any = 0) -> Tensor:
    return np.concatenate(_parts(xs), axes_of(axis))


def stack(x: Any, axis: Any = 0) -> Tensor:
    return np.stack(_parts(x), int(axis))


def append(x1: Any, x2: Any, axis: Any = None) -> Tensor:
    return concatenate([x1, x2], axis)


def hstack(xs: Any) -> Tensor:
    return np.hstack(_parts(xs))


def vstack(xs: Any) -> Tensor:
    return np.vstack(_parts(xs))


def dstack(xs: Any) -> Tensor:
    return np.dstack(_parts(xs))


def column_stack(xs: Any) -> Tensor:
    return np.column_stack(_parts(xs))


def _cuts(indices_or_sections: Any) -> Any:
    is_count = not isinstance(indices_or_sections, list | tuple) and not np.ndim(indices_or_sections)
    return int(indices_or_sections) if is_count else list(integers(indices_or_sections))


def split(x: Any, indices_or_sections: Any, axis: Any = 0) -> list[Tensor]:
    return list(np.split(tensor(x), _cuts(indices_or_sections), int(axis)))


def array_split(x: Any, indices_or_sections: Any, axis: Any = 0) -> list[Tensor]:
    return list(np.array_split(tensor(x), _cuts(indices_or_sections), int(axis)))


def _splitter(function: Callable[..., Any]) -> Callable[..., list[Tensor]]:
    return lambda x, indices_or_sections: list(function(tensor(x), _cuts(indices_or_sections)))


hsplit = _splitter(np.hsplit)
vsplit = _splitter(np.vsplit)
dsplit = _splitter(np.dsplit)


@operation
def tile(x: Any, repeats: Any) -> Tensor:
    return applied(np.tile, tensor(x), integers(repeats))


@operation
def repeat(x: Any, repeats: Any, axis: Any = None) -> Tensor:
    counts = repeats if type(repeats) is int else convert_to_tensor(repeats)
    if not is_traced(counts) and np.size(counts) == 1:
        counts = integer(np.ravel(counts)[0])  # one count for all is a broadcast, where several are a gather
    elif not is_traced(counts) and is_traced(x := tensor(x)):
        return _repeated_unevenly(x, counts, axes_of(axis))
    return applied(np.repeat, tensor(x), counts, axes_of(axis))


def _repeated_unevenly(x: Tensor, counts: Tensor, axis: int | None) -> Tensor:
    """The positions are worked out now, so that the result has a known shape."""
    return np.take(x, np.repeat(np.arange(x.size if axis is None else x.shape[axis]), counts), axis)


@operation
def pad(x: Any, pad_width: Any, mode: str = "constant", constant_values: Any = None) -> Tensor:
    x, widths, options = tensor(x), convert_to_tensor(pad_width, "int32"), {}
    if constant_values is not None:
        if mode != "constant":
            raise ValueError(
                "Argument `constant_values` can only be provided when `mode == 'constant'`. "
                f"Received: mode={mode}"
            )
        options["constant_values"] = convert_to_tensor(constant_values, x.dtype)
    if not x.ndim:
        return x
    return applied(np.pad, x, widths if is_traced(widths) else widths.tolist(), mode, **options)
