"""Subscripts: integers and slices, which give views, and index arrays and masks, which gather and scatter."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait.capture.core import degenerate, layouts
from plait.capture.core import operands as ops
from plait.capture.core.errors import copier
from plait.capture.core.outside import surroundings
from plait.capture.core.predication import Selection
from plait.capture.core.table import implements
from plait.capture.core.trace import builder, current, fail, require
from plait.capture.core.tracers import Array, Scalar, Tracer, new_array, numpy_scalar, result
from plait.capture.numpy import growth, releases
from plait.capture.numpy.compaction import copied_out, true_positions
from plait.capture.numpy.ufuncs import apply, truth
from plait.ir import maps, sizes
from plait.ir.dtypes import BOOL, INT64
from plait.ir.graph import Value, size_of
from plait.ir.maps import IndexMap
from plait.ir.sizes import Shape, Size

_FARTHEST = 2**62
_BAD_INDEX = (
    "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) and integer or boolean arrays"
    " are valid indices"
)


def _from_end_if_negative(index: Size, extent: Size) -> Size:
    if surroundings().is_never_negative(index):
        return index
    if sizes.at_most(index, -1):
        return index + extent
    b = builder()
    return size_of(b.apply("where", b.compare("less", index, 0), b.size(index + extent), b.size(index)))


def _out_of_bounds(axis: int) -> Any:
    return lambda index, extent: IndexError(
        f"index {index} is out of bounds for axis {axis} with size {extent}"
    )


def checked_position(index: Size, extent: Size, axis: int = 0, failure: Any = None) -> Size:
    b, position = builder(), _from_end_if_negative(index, extent)
    is_known = surroundings().is_never_negative
    if is_known(position) and is_known(extent - 1 - position):
        return position
    if sizes.at_most(-extent, index) and sizes.at_most(index + 1, extent):
        b.bound(b.size(position), 0, extent - 1)
        return position
    require(
        ops.between(position, 0, extent - 1), failure or _out_of_bounds(axis), b.size(index), b.size(extent)
    )
    return position


def checked_positions(indices: Value, extent: Size, axis: int = 0, selected: Size = 1) -> Value:
    """An int64 array of indices, counted from the start. They are checked, unless `selected` is 0."""
    b, length, axes = builder(), builder().size(extent), range(len(indices.shape))
    if not indices.shape and sizes.at_most(1, selected):
        return b.size(checked_position(size_of(indices), extent, axis))
    for mask, (_, positions) in b.compactions.items():
        if indices is positions and sizes.at_most(sizes.product(mask.shape), extent):
            return indices
    if (op := indices.made_by("index")) is not None:
        anywhere = op.map.at([sizes.Symbol(0, n - 1).size for n in indices.shape])[0]
        if sizes.at_most(0, anywhere) and sizes.at_most(anywhere + 1, extent):
            return indices
    # Shifted so that the first valid index is the least int64, any invalid one wraps round above the last.
    shift = apply("add", length, sizes.INT64_MIN)
    worst = b.reduce(apply("add", indices, shift), "maximum", axes)
    is_valid = apply("less", worst, apply("add", shift, length))
    is_empty = b.compare("equal", sizes.product(indices.shape) * selected, 0)
    require(
        apply("bitwise_or", is_valid, is_empty), _out_of_bounds(axis), apply("subtract", worst, shift), length
    )
    return apply("where", apply("less", indices, 0), apply("add", indices, length), indices)


def slice_bounds(item: slice, extent: Size) -> tuple[Size, Size, Size]:
    """The first position, the step and the length."""
    b, step = builder(), 1 if item.step is None else _bound(item.step)
    if max(map(abs, sizes.interval(step))) > _FARTHEST:
        step = sizes.maximum(sizes.minimum(step, _FARTHEST), -_FARTHEST)
    require(b.compare("not_equal", step, 0), lambda: ValueError("slice step cannot be zero"))

    def walk(forward: bool) -> tuple[Size, Size]:
        low, high = (0, extent) if forward else (-1, extent - 1)

        def clamped(bound: Any) -> Size:
            position = _from_end_if_negative(_bound(bound), extent)
            is_within = surroundings().is_never_negative(high - position)
            return sizes.maximum(position if is_within else sizes.minimum(position, high), low)

        ends = zip((item.start, item.stop), (low, high) if forward else (high, low))
        start, stop = (default if bound is None else clamped(bound) for bound, default in ends)
        span, stride = (stop - start, step) if forward else (start - stop, -step)
        return start, sizes.ceil_divide(sizes.maximum(span, 0), sizes.maximum(stride, 1))

    if sizes.at_most(0, step) or sizes.at_most(step, 0):
        start, length = walk(sizes.at_most(0, step))
    else:
        is_forward = b.compare("less", 0, step)
        start, length = (
            size_of(b.apply("where", is_forward, b.size(x), b.size(y)))
            for x, y in zip(walk(True), walk(False))
        )
    return start, step, growth.extent(sizes.maximum(length, 0))


def _bound(x: Any) -> Size:
    size = ops.to_size(x)
    return max(-_FARTHEST, min(size, _FARTHEST)) if isinstance(size, int) else size


def _within(step: Size, extent: Size) -> Size:
    """A step that leaves the axis is never taken. Cut short, it cannot overflow or outdo outer strides."""
    if isinstance(step, int) and abs(step) < 2**31:
        return step
    last = sizes.maximum(extent - 1, 1)
    return sizes.maximum(sizes.minimum(step, last), -last)


def coordinates(mask: Any) -> list[Value]:
    """For each axis, the positions along it of the elements that are not zero."""
    b, flags = builder(), truth(ops.value_of(mask))
    if not flags.shape:
        fail(ValueError("Calling nonzero on 0d arrays is not allowed"))
    rest, found = true_positions(flags), []
    for extent in reversed(flags.shape[1:]):
        found.append(b.apply("remainder", rest, b.size(extent)))
        rest = b.apply("floor_divide", rest, b.size(extent))
    return [rest, *reversed(found)]


def as_columns(values: Sequence[Value]) -> tuple[Any, ...]:
    """Arrays with the gaps that NumPy's coordinates have, which are the columns of one table."""
    if len(values) == 1 or not values[0].shape:
        return tuple(map(result, values))
    shape = values[0].shape
    spread = maps.spread((*shape, len(values)), range(len(shape)))
    return tuple(new_array(builder().view(x, map=spread))[..., k] for k, x in enumerate(values))


@implements(np.nonzero, method="nonzero")
def nonzero(a: Any) -> tuple[Array, ...]:
    return as_columns(coordinates(np.atleast_1d(ops.as_array(a)) if releases.FINDS_NONZERO_SCALARS else a))


@dataclass
class Subscript:
    map: IndexMap
    lookups: list[Value]
    is_element: bool
    is_view: bool
    mask: Value | None = None
    """The mask, if the subscript is one over the leading axes of the view `masked`."""
    masked: IndexMap | None = None
    order: Callable[[Array], layouts.Order] = lambda array: None
    """The layout of what it gathers from an array."""


def index_operand(item: Any) -> Any:
    """A sequence as an array. One without elements would be of floats, but counts as integers."""
    if not ops.is_sequence(item):
        return item
    array = current().language.call(np.array, (item, INT64 if ops.is_range(item) else None), {})
    is_empty = array.dtype.kind == "f" and degenerate.is_at_most(sizes.product(array.extents), 0)
    return array.astype(INT64) if is_empty else array


def _classified(item: Any) -> Any:
    """A slice, None, an ellipsis, a size, or the value of an index array or of a mask."""
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    if type(item) is int:
        return max(-_FARTHEST, min(item, _FARTHEST))
    if not (isinstance(item, Tracer | np.ndarray) or ops.is_scalar(item)):
        fail(IndexError(_BAD_INDEX))
    item = ops.operand(item)
    kind = ops.dtype_of(item).kind
    if kind not in "biu":
        fail(
            IndexError(
                "arrays used as indices must be of integer (or boolean) type"
                if ops.extents_of(item)
                else _BAD_INDEX
            )
        )
    return (
        ops.value_of(item, BOOL if kind == "b" else INT64)
        if kind == "b" or isinstance(item, Array)
        else ops.to_size(item)
    )


def _consumed(item: Any) -> int:
    if isinstance(item, Value) and item.dtype == BOOL:
        return len(item.shape)
    return int(item is not None and item is not Ellipsis)


def _mask_over(mask: Value, shape: Shape) -> Value:
    """A mask must have the shape that it covers, but along any axis it may be empty instead.

    It is given that shape if it cannot be empty.
    """
    b, message = builder(), "boolean index of shape {} did not match indexed axes of shape {}"
    for have, wanted in zip(mask.shape, shape):
        fits = apply("bitwise_or", b.compare("equal", have, wanted), b.compare("equal", have, 0))
        ops.require_shapes(fits, message, mask.shape, shape, kind=IndexError)
    if all(have == wanted or sizes.at_most(1, have) for have, wanted in zip(mask.shape, shape)):
        return ops.with_extents(mask, shape)
    return b.full(shape, False, BOOL) if 0 in mask.shape else mask


def _gathered_order(rest: Array, index_arrays: Sequence[Any], rank: int, before: int) -> layouts.Order:
    """The `rank` axes of the index arrays are outermost, wherever they stand among the `rest`."""
    outer = ops.memory_order(index_arrays, rank)
    if not outer or not degenerate.is_at_most(sizes.product(rest.extents), 1):
        outer = list(range(rank))  # the layout of the index arrays counts only if they select elements
    inner = layouts.joined_order([rest], is_copy=True) or range(rest.ndim)
    return [before + k for k in outer] + [k if k < before else k + rank for k in inner]


def subscript(extents: Shape, key: Any, check_shape: Callable[[Shape], Any] | None = None) -> Subscript:
    """`check_shape` runs before index arrays are looked into, as NumPy's check of a stored value does."""
    given = [index_operand(item) for item in (key if isinstance(key, tuple) else (key,))]
    b, items = builder(), [_classified(item) for item in given]
    ellipses, missing = sum(item is Ellipsis for item in items), len(extents) - sum(map(_consumed, items))
    if ellipses > 1:
        fail(IndexError("an index can only have a single ellipsis ('...')"))
    if missing < 0:
        count = len(extents) - missing
        fail(
            IndexError(
                f"too many indices for array: array is {len(extents)}-dimensional, but {count} were indexed"
            )
        )
    is_view = not any(isinstance(item, Value) for item in items)
    # First the view that the integers and slices select, keeping the axes of index arrays whole.
    shape: list[Size] = []
    indices: list[Size] = []
    advanced: list[
        tuple[int, int, Value | None]
    ] = []  # (position in the key, axis of that view, index array)

    def keep(start: Size, step: Size, length: Size) -> None:
        indices.append(start + step * maps.AXES[len(shape)].size)
        shape.append(length)

    for position, item in enumerate(items if ellipses else [*items, Ellipsis]):
        axis = len(indices)
        if item is None:
            shape.append(1)
        elif item is Ellipsis or isinstance(item, Value):
            if item is not Ellipsis:
                advanced.append((position, len(shape), item))
            for extent in extents[axis : axis + (missing if item is Ellipsis else _consumed(item))]:
                keep(0, 1, extent)
        elif isinstance(item, slice):
            start, step, length = slice_bounds(item, extents[axis])
            keep(start, _within(step, extents[axis]), length)
        else:
            advanced.append((position, len(shape), None))
            indices.append(checked_position(item, extents[axis], axis))
    basic = IndexMap(tuple(shape), tuple(indices))
    if is_view:
        return Subscript(basic, [], is_element=not shape and not ellipses, is_view=True)
    arrays: dict[int, Value] = {}
    shapes: list[Shape] = []
    masks = []
    for _, axis, index in advanced:
        if index is not None and index.dtype == BOOL:
            covered = basic.shape[axis : axis + len(index.shape)]
            masks.append(_mask_over(index, covered))
            flat = true_positions(masks[-1])
            shapes.append(flat.shape)
            arrays.update({axis + k: flat for k in range(len(covered))})
        elif index is not None:
            shapes.append(index.shape)
    together = ops.broadcast_shapes(*shapes, kind=IndexError)
    is_run = advanced[-1][0] - advanced[0][0] == len(advanced) - 1
    taken = {axis + k for _, axis, index in advanced if index is not None for k in range(_consumed(index))}
    others = [axis for axis in range(len(shape)) if axis not in taken]
    before = [axis for axis in others if axis < advanced[0][1]] if is_run else []
    after = others[len(before) :]
    full = (*(shape[axis] for axis in before), *together, *(shape[axis] for axis in after))
    spots = [*range(len(before)), *range(len(before) + len(together), len(full))]
    place: dict[int, Size] = {axis: maps.AXES[spot].size for axis, spot in zip(others, spots)}
    lookups: list[Value] = []
    if check_shape and len(shapes) > len(masks):
        check_shape(full)
    for _, axis, index in advanced:
        if index is None or not _consumed(index):
            continue
        lookup = maps.LOOKUPS[len(lookups)].size
        if index.dtype == BOOL:
            positions = arrays[axis]
            place.update(
                enumerate(maps.unflatten(lookup, basic.shape[axis : axis + len(index.shape)]), start=axis)
            )
        else:
            if not sizes.at_most(1, sizes.product(together)):  # indices that select nothing may be anything
                index = ops.broadcast(index, together)
            selected = 1 if releases.CHECKS_UNUSED_INDICES else sizes.minimum(sizes.product(full), 1)
            positions, place[axis] = checked_positions(index, shape[axis], axis, selected), lookup
        positions = b.broadcast(ops.broadcast(positions, together), together)
        lookups.append(
            b.view(positions, map=maps.spread(full, range(len(before), len(before) + len(together))))
        )
    is_one_mask = len(shapes) == len(masks) == 1
    gather = IndexMap(full, tuple(place[axis] for axis in range(len(shape))), injective=is_one_mask)
    found = Subscript(basic.then(gather), lookups, is_element=not full and not ellipses, is_view=False)
    corner = tuple(maps.AXES[others.index(k)].size if k in others else 0 for k in range(len(shape)))
    rest = basic.then(IndexMap(tuple(shape[k] for k in others), corner))
    index_arrays = [x for x in given if isinstance(x, Array) and x.dtype != BOOL]
    found.order = lambda array: _gathered_order(array.viewed(rest), index_arrays, len(together), len(before))
    if is_one_mask and masks[0].shape and not before:
        masked = basic.then(maps.transpose(basic.shape, [*sorted(taken), *others]))
        if masked.shape[: len(taken)] == masks[0].shape:
            found.mask, found.masked = masks[0], masked
    return found


@implements((type(np.s_), "__getitem__"))
def index_expression(maker: Any, key: Any) -> Any:
    return (key,) if maker.maketuple and not isinstance(key, tuple) else key


@implements(method="__getitem__")
def get_item(container: Tracer, key: Any) -> Any:
    if isinstance(container, Scalar) and container.weak:
        fail(TypeError(f"'{container.python_type.__name__}' object is not subscriptable"))
    array = ops.as_array(container)
    found = subscript(array.extents, key)
    if found.is_view and not found.is_element:
        return array.viewed(found.map)
    value = array.gather(found.map, *found.lookups)
    if found.mask is not None:
        whole = array.gather(found.masked)
        value = copied_out(whole, found.mask, value.shape) or value
        builder().selections[value] = Selection(found.mask, whole)
    return numpy_scalar(value) if found.is_element else new_array(value, found.order(array))


def truth_of(array: Any, failure: Exception) -> Value:
    """`bool(array)`."""
    if releases.EMPTY_IS_FALSE and not sizes.at_most(1, count := sizes.product(array.extents)):
        require(builder().compare("less_equal", count, 1), copier(failure))
        return builder().reduce(truth(array.value), "bitwise_or", range(array.ndim))
    return ops.value_of(ops.only_element(array, failure), BOOL)


def stored_value(value: Any, array: Array, is_element: bool = False, is_view: bool = False) -> Value:
    """What an assignment makes of its right-hand side."""
    if ops.is_sequence(value) and is_element:
        if isinstance(error := releases.answer(np.zeros(1, array.dtype).__setitem__, 0, [0]), Exception):
            fail(error)
        return ops.value_of(current().language.call(bool, (value,), {}), array.dtype)
    if ops.is_sequence(value):
        return ops.value_of(current().language.call(np.array, (value, array.dtype), {}))
    if is_element and ops.extents_of(ops.operand(value)):
        kind = TypeError if array.dtype.kind == "c" else ValueError
        error = kind("setting an array element with a sequence.")
        if array.dtype == BOOL:
            return truth_of(ops.operand(value), error)
        if not releases.CONVERTS_ONE_ELEMENT:
            fail(error)
        value = ops.only_element(ops.operand(value), error)
    return ops.element_value(value, array.dtype) if is_view else ops.value_of(value, array.dtype)


@implements(method="__setitem__")
def set_item(array: Tracer, key: Any, new: Any) -> None:
    if not isinstance(array, Array):
        fail(TypeError(f"'{array.python_type.__name__}' object does not support item assignment"))
    if not array.writeable:
        fail(ValueError("assignment destination is read-only"))
    check_shape = functools.partial(ops.assignable, new.value) if isinstance(new, Array) else None
    b, found = builder(), subscript(array.extents, key, check_shape)
    is_own_view = isinstance(new, Array) and new.storage is array.storage and new.part == array.part
    if is_own_view and found.is_view and new.map == array.map.then(found.map):
        return  # the second half of `a[i:j] += b`
    value = stored_value(new, array, found.is_element, found.is_view)
    if found.mask is not None and found.masked is not None:
        is_only_mask = not isinstance(key, tuple) or len(key) == 1
        if is_only_mask and len(found.mask.shape) == array.ndim and len(value.shape) > 1:
            fail(TypeError("NumPy boolean array indexing assignment requires a 0 or 1-dimensional input"))
        selection = b.selections.get(value)
        whole = selection.whole if selection and selection.mask is found.mask else None
        if whole is None and len(value.shape) < len(found.map.shape):
            whole = ops.broadcast(ops.assignable(value, found.map.shape[1:]), found.masked.shape)
        if whole is not None and whole.shape in ((), found.masked.shape):
            old = array.gather(found.masked)
            array.assign(
                b.apply("where", b.spread_mask(Selection(found.mask, old)), whole, old), found.masked
            )
            return
    array.assign(ops.assignable(value, found.map.shape), found.map, found.lookups)
