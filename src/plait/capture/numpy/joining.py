"""Joining arrays along customary axes, and splitting them."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.capture.core import layouts, lists
from plait.capture.core import operands as ops
from plait.capture.core.table import NotNative, implements
from plait.capture.core.trace import current
from plait.capture.core.tracers import Array, integer, new_array
from plait.capture.numpy import creation, grids, growth, indexing
from plait.capture.numpy.composing import along, demand, if_present, is_sharded, rehearse, replaced, traced
from plait.ir import maps, sizes

Key = tuple[Any, ...]
_ALL = slice(None)
# For each low rank, the subscript that raises an array of that rank.
_AS_VECTOR: dict[int, Key] = {0: (None,)}
_AS_ROW: dict[int, Key] = {0: (None, None), 1: (None, _ALL)}
_AS_COLUMN: dict[int, Key] = {0: (None, None), 1: (_ALL, None)}
_AS_LAYER: dict[int, Key] = {0: (None, None, None), 1: (None, _ALL, None), 2: (_ALL, _ALL, None)}


def _raised(x: Any, keys: dict[int, Key]) -> Any:
    array = traced(x)
    return array[keys[array.ndim]] if array.ndim in keys else array


def _at_least(keys: dict[int, Key]) -> Callable[..., Any]:
    return lambda *arys: _raised(arys[0], keys) if len(arys) == 1 else tuple(_raised(x, keys) for x in arys)


implements(np.atleast_1d)(_at_least(_AS_VECTOR))
implements(np.atleast_2d)(_at_least(_AS_ROW))
implements(np.atleast_3d)(_at_least(_AS_LAYER))


def _join(tup: Any, keys: dict[int, Key], axis: int, dtype: Any = None, casting: Any = "same_kind") -> Any:
    if lists.growing(tup) is None and not isinstance(tup, Array):
        items = [_raised(item, keys) for item in creation.arrays_in(tup)]
        return creation.concatenate(items, min(axis, items[0].ndim - 1), dtype=dtype, casting=casting)
    # The number of items is a run-time value, so they are joined as one array.
    rows = creation.rows_of(tup)
    if dtype is not None and not np.can_cast(rows.dtype, dtype, casting):
        raise NotNative
    rows = traced(rows[(_ALL, *keys.get(rows.ndim - 1, ()))], dtype)
    count, *shape = rows.extents
    axis = min(axis, len(shape) - 1)
    joined = replaced(shape, axis, count * shape[axis])
    order = layouts.joined_order([rows.viewed(maps.row(rows.extents, 0))])
    return new_array(growth.reshaped(np.moveaxis(rows, 0, axis).value, joined), order)


@implements(np.hstack)
def hstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    return _join(tup, _AS_VECTOR, 1, dtype, casting)


@implements(np.vstack)
def vstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    return _join(tup, _AS_ROW, 0, dtype, casting)


implements(np.dstack)(lambda tup: _join(tup, _AS_LAYER, 2))
implements(np.column_stack)(lambda tup: _join(tup, _AS_COLUMN, 1))
implements(np.append)(
    lambda arr, values, axis=None: creation.concatenate((traced(arr), traced(values)), axis)
)


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    """For one position."""
    if not (isinstance(arr, Array) and ops.is_scalar(obj) and ops.dtype_of(obj).kind == "i") or is_sharded():
        raise NotNative
    array = traced(arr).ravel() if axis is None else traced(arr)
    k = ops.to_axis(0 if axis is None else axis, array.ndim)
    gone = integer(indexing.checked_position(ops.to_size(obj), array.extents[k]))
    shape = replaced(array.extents, k, sizes.maximum(array.extents[k] - 1, 0))
    made = creation.uninitialised(shape, array.dtype, ops.layout("A", array, array.ndim))
    made[along(k, slice(gone))] = array[along(k, slice(gone))]
    made[along(k, slice(gone, None))] = array[along(k, slice(gone + 1, None))]
    return made


def _spelled_out(item: slice) -> Any:
    start, stop, step = grids.slice_parts(item)
    count = grids.point_count(step)
    if count is None:
        return current().language.call(np.arange, (start, stop, step), {})
    return current().language.call(np.linspace, (start, stop, count), {})


@implements((type(np.r_), "__getitem__"), (type(np.c_), "__getitem__"))
def _concatenated(joiner: Any, key: Any) -> Any:
    items = key if isinstance(key, tuple) else (key,)
    if not items or any(isinstance(item, str) for item in items):
        return current().language.call_library(joiner.__getitem__, [key], {})
    parts = [_spelled_out(item) if isinstance(item, slice) else ops.operand(item) for item in items]
    dtype, is_columns = ops.common_dtype(*parts), isinstance(joiner, type(np.c_))
    arrays = [_raised(creation.asarray(x, dtype), _AS_COLUMN if is_columns else _AS_VECTOR) for x in parts]
    return creation.concatenate(arrays, -1 if is_columns else 0)


def _is_count(indices_or_sections: Any) -> bool:
    return not ops.is_range(indices_or_sections) and not traced(indices_or_sections).ndim


@implements(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Any]:
    array = traced(ary)
    rehearse(
        np.array_split, array, 1 if _is_count(indices_or_sections) else [0], ops.static_int(axis, "an axis")
    )
    k = ops.to_axis(axis, array.ndim)
    if _is_count(indices_or_sections):
        count = ops.static_int(
            current().language.call(int, (indices_or_sections,), {}), "the number of sections"
        )
        demand(count > 0, "number sections must be larger than 0.")
        each, extra = array.extents[k] // count, array.extents[k] % count
        cuts = [integer(j * each + sizes.minimum(j, extra)) for j in range(1, count)]
    else:
        cuts = list(
            traced(indices_or_sections) if lists.growing(indices_or_sections) else indices_or_sections
        )
    return [array[along(k, slice(*ends))] for ends in itertools.pairwise([None, *cuts, None])]


@implements(np.split)
def split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Any]:
    array = traced(ary)
    if not _is_count(indices_or_sections):
        return array_split(array, indices_or_sections, axis)
    demand(indices_or_sections != 0, "integer modulo by zero", ZeroDivisionError)
    count = len(array_split(array, indices_or_sections, axis))
    k = ops.to_axis(axis, array.ndim)
    demand(array.shape[k] % count == 0, "array split does not result in an equal division")
    each = integer(array.extents[k] // count)  # one expression, so that the pieces are known to match
    return [array[along(k, slice(j * each, (j + 1) * each))] for j in range(count)]


def _split_along(axis: int, least_rank: int) -> Callable[..., Any]:
    def split_along(ary: Any, indices_or_sections: Any) -> list[Any]:
        array = traced(ary)
        demand(
            array.ndim >= least_rank, f"this split only works on arrays of {least_rank} or more dimensions"
        )
        return split(array, indices_or_sections, min(axis, array.ndim - 1))

    return split_along


implements(np.vsplit)(_split_along(0, least_rank=2))
implements(np.hsplit)(_split_along(1, least_rank=1))
implements(np.dsplit)(_split_along(2, least_rank=3))


@implements(*if_present("unstack"))
def unstack(x: Any, /, *, axis: Any = 0) -> tuple[Any, ...]:
    demand(traced(x).ndim > 0, "Input array must be at least 1-d.")
    return tuple(np.moveaxis(traced(x), axis, 0))
