"""Mirrored, rotated, broadcast and windowed views."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait.capture.core import operands as ops
from plait.capture.core.table import NotNative, implements
from plait.capture.core.tracers import Array
from plait.capture.numpy import growth, shapes
from plait.capture.numpy.composing import demand, demand_at_most, rehearse, traced
from plait.ir import maps, sizes
from plait.ir.maps import IndexMap
from plait.ir.sizes import Size


def _flipped(m: Any, axis: int) -> Any:
    demand(traced(m).ndim > axis, f"Input must be >= {axis + 1}-d.")
    return shapes.flip(m, axis)


implements(np.flipud)(lambda m: _flipped(m, 0))
implements(np.fliplr)(lambda m: _flipped(m, 1))


@implements(np.rot90)
def rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    array, plane = traced(m), [ops.static_int(axis, "an axis") for axis in axes]
    is_plane = len(plane) == 2 and all(-array.ndim <= axis < array.ndim for axis in plane)
    demand(is_plane and (plane[0] - plane[1]) % array.ndim != 0, "`axes` must be two different axes")
    for _ in range(ops.static_int(k, "the number of turns") % 4):
        array = shapes.swapaxes(shapes.flip(array, plane[1]), *plane)
    return array[...]


@implements(np.broadcast_shapes)
def broadcast_shapes(*args: Any) -> tuple[Any, ...]:
    return ops.shape_tuple(ops.broadcast_shapes(*map(ops.to_shape, args)))


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Array, ...]:
    arrays = [ops.as_array(x) for x in args]
    shape = ops.broadcast_shapes(*(x.extents for x in arrays))
    return tuple(x if x.extents == shape else x.viewed(ops.broadcast_map(x.extents, shape)) for x in arrays)


@implements(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(
    x: Any, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: Any = False
) -> Array:
    array, widths = ops.as_array(x), ops.to_shape(window_shape)
    given = range(array.ndim) if axis is None else axis if ops.is_sequence(axis) else [axis]
    axes = [ops.to_axis(k, array.ndim) for k in given]
    demand(len(axes) == len(widths), "`window_shape` must have one length for each axis that it slides along")
    shape, indices = list(array.extents), list[Size](position.size for position in maps.AXES[: array.ndim])
    for k, width, position in zip(axes, widths, maps.AXES[array.ndim :]):
        demand_at_most(width, shape[k], "window shape cannot be larger than input array shape")
        shape[k] = growth.extent(sizes.maximum(shape[k] - width + 1, 0))
        indices[k] += position.size
    return array.viewed(IndexMap((*shape, *widths), tuple(indices), injective=False), ops.flag(writeable))


@implements(np.from_dlpack)
def from_dlpack(x: Any, /, **options: Any) -> Array:
    if type(x) is not Array or options.get("copy"):
        raise NotNative
    is_writeable = rehearse(
        np.from_dlpack, x, **options
    ).flags.writeable  # older releases give a read-only view
    return x.viewed(maps.identity(x.extents), is_writeable)
