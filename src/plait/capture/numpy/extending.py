"""Arrays made from the elements of another by padding, rolling or repeating them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from plait.capture.core import degenerate, layouts
from plait.capture.core import operands as ops
from plait.capture.core.table import NotNative, implements
from plait.capture.core.trace import builder, current
from plait.capture.core.tracers import Array, integer, new_array
from plait.capture.numpy import creation, growth
from plait.capture.numpy.composing import (
    clamped,
    demand,
    demand_at_most,
    integers,
    is_sharded,
    known,
    picked,
    replaced,
    traced,
    unboxed,
)
from plait.ir import maps, sizes
from plait.ir.graph import Type, Value, size_of
from plait.ir.maps import IndexMap
from plait.ir.sizes import Shape, Size


def _mirrored(position: Size, period: Size, far: Size) -> Size:
    folded = position % sizes.maximum(period, 1)
    return sizes.minimum(folded, far - folded)


_SOURCES: dict[str, Callable[[Size, Size], Size]] = {
    "edge": lambda position, n: clamped(position, 0, n - 1),
    "wrap": lambda position, n: position % sizes.maximum(n, 1),
    "reflect": lambda position, n: _mirrored(position, 2 * n - 2, 2 * n - 2),
    "symmetric": lambda position, n: _mirrored(position, 2 * n, 2 * n - 1),
}
"""For each mode of padding, which of `n` elements a position outside them repeats."""


def pairs(given: Any, rank: int) -> list[Any]:
    """A `(before, after)` for each axis. Python ints stay as they are, since more can be proved of them."""

    def stretched(x: Any, count: int) -> list[Any]:
        items = list(x) if ops.is_sequence(x) or ops.extents_of(x) else [x]
        demand(len(items) in (1, count), "there must be one pair for all axes, or one for each")
        return items * count if len(items) == 1 else items

    if isinstance(given, dict):
        raise NotNative
    return [stretched(row, 2) for row in stretched(given if traced(given).ndim > 1 else [given], rank)]


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> Any:
    b, source = builder(), traced(array)
    fill = kwargs.pop("constant_values", 0) if known(mode) == "constant" else 0
    if mode in ("reflect", "symmetric") and kwargs.get("reflect_type") == "even":
        del kwargs["reflect_type"]
    if kwargs or not source.ndim or mode not in ("constant", *_SOURCES):
        raise NotNative
    widths, fills = pairs(pad_width, source.ndim), pairs(fill, source.ndim)
    demand(traced(pad_width).dtype.kind == "i", "`pad_width` must be of integral type.", TypeError)
    before, after = (ops.to_shape(side) for side in zip(*widths))
    for first, n, last in zip(before, source.extents, after):
        demand_at_most(first, sizes.INT64_MAX - n, "array is too big")
        demand_at_most(last, sizes.INT64_MAX - n - first, "array is too big")
    shape = tuple(map(sizes.total, zip(before, source.extents, after)))
    creation.require_room(shape, source.dtype)
    if mode != "constant":
        for n, padded in zip(source.extents, shape):
            demand((integer(n) > 0) | (integer(padded) == 0), "only 'constant' can extend an empty axis")
        outside = zip(maps.positions(shape), before, source.extents)
        origins = IndexMap(shape, tuple(_SOURCES[mode](x - start, n) for x, start, n in outside), False)
    # The interior is a plain copy, so only the thin borders pay for index arithmetic.
    whole, value = (
        creation.uninitialised(shape, source.dtype, ops.layout("A", source, source.ndim)),
        source.value,
    )
    whole.assign(value, maps.window(before, source.extents))
    for axis, n in enumerate(source.extents):
        for start, width, constant in zip((0, before[axis] + n), (before[axis], after[axis]), fills[axis]):
            corner = (*[0] * axis, start, *before[axis + 1 :])
            border = maps.window(corner, (*shape[:axis], width, *source.extents[axis + 1 :]))
            if width != 0 and mode == "constant":
                whole.assign(ops.element_value(unboxed(traced(constant)), source.dtype), border)
            elif width != 0:
                whole.assign(b.view(value, map=origins.then(border)), border)
    return whole


def _rolled_by_index(x: Value, axis: int, shift: Size) -> Value:
    place = maps.positions(x.shape)
    wraps = clamped(shift - place[axis], 0, 1)
    return growth.rearranged(
        x, IndexMap(x.shape, replaced(place, axis, place[axis] - shift + x.shape[axis] * wraps))
    )


def _rolled_by_copy(x: Value, axis: int, shift: Size, order: list[int] | None) -> Array:
    whole, rest = creation.uninitialised(x.shape, x.dtype, order), x.shape[axis] - shift

    def block(start: Size, length: Size) -> IndexMap:
        return maps.window(replaced([0] * len(x.shape), axis, start), replaced(x.shape, axis, length))

    whole.assign(builder().view(x, map=block(0, rest)), block(shift, rest))
    whole.assign(builder().view(x, map=block(rest, shift)), block(0, shift))
    return whole


def _remainder(shift: Size, extent: Size) -> Size:
    for candidate in (shift, shift + extent):
        if sizes.at_most(0, candidate) and sizes.at_most(candidate, extent):
            return candidate
    b, period = builder(), sizes.maximum(extent, 1)
    value = b.apply("remainder", b.size(shift), b.size(period))
    if value.made_by("remainder"):
        b.bound(value, 0, extent)
    return size_of(value)


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    array = traced(a)
    if axis is None:
        return roll(array.ravel(), shift, 0).reshape(array.shape)
    axes = [ops.to_axis(k, array.ndim) for k in (axis if ops.is_sequence(axis) else [axis])]
    if traced(shift).dtype.kind not in "iu" or traced(shift).ndim > 1:
        raise NotNative
    amounts, totals = ops.to_sizes(shift), list[Size]([0] * array.ndim)
    (count,) = ops.broadcast_shapes((len(axes),), (len(amounts),))
    for k in range(ops.static_size(count, "the number of shifts")):
        along, amount = axes[k % len(axes)], amounts[k % len(amounts)]
        is_alone = count == len(set(axes))  # a sum of shifts could overflow
        totals[along] += amount if is_alone else _remainder(amount, array.extents[along])
    value, order = array.value, ops.layout("K", array, array.ndim)
    *outer, innermost = order or range(array.ndim)
    shifts = [_remainder(total, extent) for total, extent in zip(totals, array.extents)]
    # Wrapping an outer index is free and fuses. Wrapping the innermost one would turn loads into gathers.
    for k in outer:
        value = _rolled_by_index(value, k, shifts[k])
    if shifts[innermost] == 0:
        return new_array(value, order)
    return _rolled_by_copy(value, innermost, shifts[innermost], order)


def _repeated(x: Value, spread: Shape, axes: list[int], merged: Shape) -> Any:
    creation.require_room(spread, x.dtype)
    return new_array(growth.reshaped(builder().view(x, map=maps.spread(spread, axes)), merged))


@implements(np.tile)
def tile(A: Any, reps: Any) -> Any:
    counts = ops.to_shape(reps)
    array = creation.array(traced(A), copy=None, ndmin=len(counts))
    is_once = (degenerate.is_at_most(sizes.maximum(n - 1, 1 - n), 0) for n in counts)
    if not layouts.is_plain(array) and all(is_once):  # a plain copy keeps the layout
        return creation.array(array)
    pairs = list(zip((1,) * (array.ndim - len(counts)) + counts, array.extents))
    spread = tuple(extent for pair in pairs for extent in pair)
    return _repeated(array.value, spread, list(range(1, len(spread), 2)), tuple(map(sizes.product, pairs)))


def _in_runs(rows: Value, counts: Value, total: Size) -> Value:
    b, rest = builder(), rows.shape[1:]
    whole = b.buffer(type=Type(rows.dtype, (total, *rest)))

    def run(number: Value, starts: list[Value]) -> list[Value]:
        count = sizes.maximum(size_of(b.view(counts, map=maps.row(counts.shape, number.size))), 0)
        shape = (count, *rest)
        copies = b.view(rows, map=IndexMap(shape, (number.size, *maps.positions(shape)[1:]), injective=False))
        b.write(whole, copies, map=maps.window((starts[0].size, *[0] * len(rest)), shape))
        return [b.size(starts[0].size + count)]

    b.loop(rows.shape[0], [b.size(0)], run)
    return b.read(whole)


@implements(np.repeat, method="repeat")
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    b, array, counts = builder(), traced(a), integers(repeats)
    array = array.ravel() if axis is None or not array.ndim else array
    k = ops.to_axis(0 if axis is None else axis, array.ndim)
    demand(counts.ndim <= 1, "`repeats` must have at most one axis")
    shape, negative = array.extents, "repeats may not contain negative values."
    if not counts.ndim:
        demand_at_most(0, size_of(counts.value) * sizes.minimum(shape[k], 1), negative)
        count = sizes.maximum(size_of(counts.value), 0)
        kept = [j + (j > k) for j in range(array.ndim)]
        spread, merged = replaced(shape, k, shape[k], count), replaced(shape, k, shape[k] * count)
        return _repeated(array.value, spread, kept, merged)
    counts = traced(np.broadcast_to(counts, (integer(shape[k]),)))
    demand(counts >= 0, negative)
    demand(counts.sum(dtype=float) < 2.0**62, "array is too big")
    total = sizes.maximum(ops.to_size(counts.sum()), 0)
    creation.require_room(replaced(shape, k, total), array.dtype)
    if k == 0 and not current().differentiating and not is_sharded():
        return new_array(_in_runs(array.value, counts.value, total))
    return new_array(picked(array.value, _in_runs(b.iota((shape[k],)), counts.value, total), k))
