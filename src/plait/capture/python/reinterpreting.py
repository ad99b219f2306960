"""`array.view`: the same memory with another class or dtype."""

from __future__ import annotations

import builtins
from typing import Any

import numpy as np

from plait.capture.core import array_forms, layouts, staging, subclasses
from plait.capture.core import operands as ops
from plait.capture.core.guises import Guise, dressed, held_as, in_guise, undressed
from plait.capture.core.holders import Records
from plait.capture.core.objects import Foreign
from plait.capture.core.outside import surroundings
from plait.capture.core.rebuilding import layout_of, moved_view
from plait.capture.core.storage import refuse_listed
from plait.capture.core.table import implements
from plait.capture.core.trace import as_program, builder, current, fail, refuse, require
from plait.capture.core.tracers import Array, new_array
from plait.ir import sizes
from plait.ir.dtypes import DType
from plait.ir.sizes import Shape

_SAME = object()


def _checked_view(base: Any, dtype: DType, start: Any, shape: Any, *moves: Any) -> Any:
    """The program has yet to check its subscripts when the guards call this."""
    for axis, extent in enumerate(base.shape):
        reach = [move[axis] * (n - 1) for move, n in zip(moves, shape)]
        low, high = (start[axis] + sum(pick(x, 0) for x in reach) for pick in (min, max))
        if not 0 <= low <= high < extent or 0 in shape:
            raise IndexError
    return moved_view(base, start, shape, *moves).view(dtype)


def _of_callers(array: Array, dtype: DType) -> Any:
    """A further input, which the guards derive. None unless they can tell which view this is."""
    outside, layout = surroundings(), layout_of(array)
    source = array.table.source if isinstance(array, Records) else array.storage.source
    # A derivative could not follow a write from one input to the other.
    if source is None or array.part or outside.sharding or outside.device or current().differentiating:
        return None
    if not sizes.all_symbols(x for part in layout for x in part) <= outside.values.keys():
        return None
    if not isinstance(array, Records) and array.writeable != array.storage.writeable:
        return None
    numbers = ([sizes.evaluate(x, outside.values.__getitem__) for x in part] for part in layout)
    try:
        memory = _checked_view(outside.bases[source], dtype, *map(tuple, numbers))
    except (IndexError, ValueError):
        return None
    outside.guards.namespace["div"] = sizes.floor_divide
    texts = ", ".join("(" + "".join(outside.text(x) + ", " for x in part) + ")" for part in layout)
    view, kind = map(outside.guards.constant, (_checked_view, dtype))
    path = f"the view as {dtype} in line {builder().location.line}"
    return outside.take(memory, f"{view}({source}, {kind}, {texts})", path)


def _new_shape(array: Array, dtype: DType) -> Shape:
    b, old, new = builder(), array.itemsize, dtype.itemsize
    if old == new:
        return array.extents
    if not array.ndim:
        fail(ValueError("Changing the dtype of a 0d array is only supported if the itemsize is unchanged"))
    last, step = array.extents[-1], layouts.true_steps(undressed(array))[-1]
    is_dense = ops.value_of((array.shape[-1] == 1) | (array.size == 0))
    require(
        b.apply("bitwise_or", is_dense, b.compare("equal", step, 1)),
        lambda: ValueError("To change to a dtype of a different size, the last axis must be contiguous"),
    )
    extent = sizes.floor_divide(last * old, new)
    require(
        b.compare("equal", extent * new, last * old),
        lambda: ValueError("The size of the new dtype must divide that of the last axis"),
    )
    return (*array.extents[:-1], extent)


def _as_a_copy(array: Array, dtype: DType) -> Array:
    """Neither it nor its original may be written afterwards."""
    held, own, shape = held_as(dtype), array.dtype, _new_shape(array, dtype)

    def reinterpreted(numbers: Any) -> Any:
        viewed = in_guise(numbers.copy(), np.ndarray, own, None).view(dtype)
        return staging.numbers_of(viewed).astype(held)

    # With rows of a whole number of elements, every sample fits.
    rows = undressed(array).reshape(-1, max(dtype.itemsize // array.itemsize, 1))
    flat = current().language.call_library(reinterpreted, [rows], {}, name="ndarray.view")
    count = sizes.product(shape)
    ops.same_extent(sizes.product(flat.extents), count, "the size of a view")
    copy = new_array(builder().reshape(flat.value, shape), ops.memory_order([undressed(array)], array.ndim))
    copy.storage.is_listed, copy.writeable = True, array.writeable
    copy.storage.stands_for = [
        x for _, own, _ in array_forms.ancestors(array) for x in (own, *own.overlapping)
    ]
    for storage in copy.storage.stands_for:
        if any(block in storage.written_in for block in builder().loops_since(storage.block)):
            refuse_listed()
        storage.is_listed = True
    return copy


def _with_class(guise: Guise, cls: Any) -> Guise:
    if cls is guise.cls:
        return guise
    if not isinstance(cls, type) or not issubclass(cls, np.ndarray):
        fail(ValueError("Type must be a sub-type of ndarray type"))
    if cls is np.recarray and guise.dtype.names is not None:
        return Guise(cls, np.dtype((np.record, guise.dtype)))
    if cls is not np.ndarray:
        cause = subclasses.objection(cls, surroundings().guards)
        if cause or guise.cls is not np.ndarray:
            refuse(f"a view as a {cls.__name__} is not supported: {cause or 'it is of another subclass'}")
    return Guise(cls, guise.dtype, is_sure=guise.is_sure or guise.dtype.isnative)


@implements(method="view")
def view(owner: Any, dtype: Any = _SAME, type: Any = _SAME) -> Any:
    if type is _SAME and isinstance(dtype, builtins.type) and issubclass(dtype, np.ndarray):
        dtype, type = _SAME, dtype
    array = ops.as_array(owner)
    guise = (array.guise or Guise(np.ndarray, array.dtype))._replace(is_origin=False)
    if is_scalar := not isinstance(owner, Array) or issubclass(guise.cls, np.generic):
        guise = Guise(np.ndarray, guise.dtype)
    with as_program():
        kind = array.dtype if dtype is _SAME else np.dtype(dtype)
    held = held_as(kind)
    made: Any = array
    is_same_numbers = (
        held is not None and held == undressed(array).dtype and kind.isnative == array.dtype.isnative
    )
    if kind != array.dtype and (isinstance(array, Records) or not is_same_numbers):
        guise.require_sure()
        made = _of_callers(array, kind) if kind.subdtype is None and not is_scalar else None
        if made is None and (held is None or isinstance(array, Records)):
            refuse(f"this view of {array.dtype} as {kind} is not supported", "take it outside the function")
        if isinstance(made, Foreign):
            refuse(made.cause, made.fix)
        made = _as_a_copy(array, kind) if made is None else made
    if guise.cls is np.recarray and kind.names is None:
        refuse("this view of a recarray is not supported", "take it of `np.asarray(...)`")
    guise = guise._replace(dtype=np.dtype((np.record, kind)) if guise.cls is np.recarray else kind)
    guise = guise if type is _SAME else _with_class(guise, type)
    plain = undressed(made)[...]
    result = Records(plain, guise, made.table) if isinstance(made, Records) else dressed(plain, guise)
    return result[()] if is_scalar else result
