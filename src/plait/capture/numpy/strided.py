"""`as_strided`. Unlike NumPy's, it checks that the view lies within the array's memory."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np

from plait.capture.core import layouts
from plait.capture.core import operands as ops
from plait.capture.core.merged_orders import merged_orders
from plait.capture.core.outside import surroundings
from plait.capture.core.table import implements
from plait.capture.core.trace import assume, builder, refuse, require
from plait.capture.core.tracers import Array
from plait.capture.numpy.composing import demand
from plait.capture.numpy.ufuncs import apply
from plait.ir import maps, sizes
from plait.ir.dtypes import FLOAT64
from plait.ir.graph import Value
from plait.ir.maps import IndexMap
from plait.ir.sizes import Shape, Size

_COPY_FIRST = "give it a copy of the array"


def _all(conditions: Any) -> Value:
    return functools.reduce(
        functools.partial(builder().apply, "bitwise_and"), conditions, builder().constant(True)
    )


def _spacing(array: Array) -> int:
    """How many bytes lie from one element of its storage to the next."""
    storage = array.storage
    is_a_copy = storage.holder or any(storage.parents()) or storage.stands_for or not storage.has_true_strides
    if is_a_copy or array.part:
        refuse(
            "`as_strided` is given an array whose place in memory is not known while compiling", _COPY_FIRST
        )
    dense = maps.c_strides(storage.shape)
    if all(n == 1 or step == wanted for n, step, wanted in zip(storage.shape, storage.strides, dense)):
        return array.itemsize
    step = storage.strides[0]
    if len(storage.shape) > 1 or not isinstance(step, int) or not step:
        refuse("`as_strided` is given an array that has gaps in memory", _COPY_FIRST)
    return step * array.itemsize


def _room_around(array: Any) -> tuple[float, float]:
    """Where the array that owns its memory begins and ends, in bytes from its first element."""
    owner = array
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    low, high = np.lib.array_utils.byte_bounds(owner)
    return float(low - array.ctypes.data), float(high - array.ctypes.data)


def _require_in_buffer(array: Array, offset: Size, shape: Shape, distances: Shape, is_empty: Value) -> None:
    """It is measured in floats, which do not wrap."""
    b, storage, outside = builder(), array.storage, surroundings()

    def measure(size: Size) -> Value:
        return b.cast(b.size(size), FLOAT64)

    if storage.source is None or outside.device or outside.sharding:
        first, end = measure(0), measure(sizes.product(storage.shape) * array.itemsize)
    else:
        room = f"{outside.guards.constant(_room_around)}({storage.source})"
        first, end = map(
            ops.value_of, outside.take(_room_around(outside.bases[storage.source]), room, "a buffer")
        )
    low, high = measure(offset), measure(offset + array.itemsize)
    for extent, distance in zip(shape, distances):
        reach = apply("multiply", measure(distance), measure(extent - 1))
        low, high = (
            apply("add", low, apply("minimum", reach, 0.0)),
            apply("add", high, apply("maximum", reach, 0.0)),
        )
    fits = _all([apply("less_equal", first, low), apply("less_equal", high, end)])
    require(
        apply("bitwise_or", fits, is_empty),
        lambda: ValueError("`as_strided` reaches outside the array's memory"),
    )


def _require_distinct(shape: Shape, steps: Shape) -> None:
    """NumPy writes elements that share memory in an order of its own."""
    b, lengths = builder(), [sizes.maximum(step, -step) for step in steps]

    def is_nested(order: tuple[int, ...]) -> Value:
        reach = itertools.accumulate((lengths[k] * (shape[k] - 1) for k in order), initial=0)
        return _all(
            b.apply("bitwise_or", b.compare("less_equal", shape[k], 1), b.compare("less", inner, lengths[k]))
            for k, inner in zip(order, reach)
        )

    axes = tuple(range(len(shape)))
    orders = itertools.permutations(axes) if len(axes) <= 3 else (axes, axes[::-1])
    is_distinct = functools.reduce(functools.partial(b.apply, "bitwise_or"), map(is_nested, orders))
    assume(
        is_distinct,
        "a view from `as_strided` is written, but several of its elements share memory",
        "write a copy",
    )


@implements(np.lib.stride_tricks.as_strided)
def as_strided(
    x: Any, shape: Any = None, strides: Any = None, subok: bool = False, writeable: Any = True
) -> Array:
    b, array = builder(), ops.as_array(x)
    spacing, storage = _spacing(array), array.storage
    merged_orders().is_told = True
    extents = array.extents if shape is None else ops.to_shape(tuple(shape))
    if strides is not None:
        distances = ops.to_sizes(tuple(strides))
    else:  # the array interface leaves out the strides of an array in C order
        own = maps.c_strides(extents) if layouts.turns_out_dense(array) else layouts.true_steps(array)
        distances = tuple(step * array.itemsize for step in own)
    demand(len(distances) == len(extents), "mismatch in length of strides and shape")
    start: Size = maps.flatten(array.map.at([0] * array.ndim), storage.shape)
    is_empty = apply("invert", _all(b.compare("less", 0, n) for n in extents))
    _require_in_buffer(array, start * spacing, extents, distances, is_empty)
    steps = tuple(sizes.floor_divide(x if spacing > 0 else -x, abs(spacing)) for x in distances)
    count, reach = sizes.product(storage.shape), [step * (n - 1) for step, n in zip(steps, extents)]
    low, high = (start + sizes.total(pick(x, 0) for x in reach) for pick in (sizes.minimum, sizes.maximum))
    are_whole = (
        apply("bitwise_or", b.compare("equal", step * spacing, distance), b.compare("less_equal", n, 1))
        for step, distance, n in zip(steps, distances, extents)
    )
    is_inside = _all([b.compare("less_equal", 0, low), b.compare("less", high, count), *are_whole])
    cause = "`as_strided` reaches memory that is not an element of the array"
    assume(apply("bitwise_or", is_inside, is_empty), cause, "pass the whole array that it is a view of")
    place = start + maps.dot(maps.positions(extents), steps)
    whole = maps.reshape(storage.shape, (count,)).then(IndexMap(extents, (place,), injective=False))
    view = Array(storage, whole, array.writeable and ops.flag(writeable))
    view.require_writable = functools.partial(_require_distinct, extents, steps)
    return view
