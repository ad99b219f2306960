"""The functions that read or write the elements which indices or masks select."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait.capture.core import control
from plait.capture.core import operands as ops
from plait.capture.core.objects import Foreign
from plait.capture.core.table import NotNative, implements
from plait.capture.core.trace import builder
from plait.capture.core.tracers import Array, integer, new_array
from plait.capture.numpy import creation, indexing, shapes
from plait.capture.numpy.compaction import true_positions
from plait.capture.numpy.composing import (
    counting,
    demand,
    integers,
    known,
    picked,
    rehearse,
    replaced,
    traced,
)
from plait.capture.numpy.ufuncs import deliver, truth, where
from plait.ir import maps, sizes


def _with_axis(a: Any, axis: Any) -> tuple[Any, int]:
    array = traced(a)
    array = array.ravel() if axis is None or not array.ndim else array
    return array, ops.to_axis(0 if axis is None else axis, array.ndim)


@implements(np.take, method="take")
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Any:
    (array, k), chosen = _with_axis(a, axis), integers(indices)
    length = array.shape[k]
    if known(mode) not in ("raise", "wrap", "clip"):
        raise NotNative
    if out is not None and not (isinstance(out, Array) and out.dtype == array.dtype and out.writeable):
        raise NotNative
    if mode == "raise":
        rows = sizes.minimum(sizes.product(array.extents[:k]), 1)  # NumPy checks the indices for each
        positions = indexing.checked_positions(chosen.value, array.extents[k], k, rows)
    else:
        others = integer(sizes.product(replaced(array.extents, k)))
        is_possible = (length > 0) | (chosen.size == 0) | (others == 0)
        demand(is_possible, "cannot do a non-empty take from an empty axes.", IndexError)
        positions = ops.value_of(chosen % length if mode == "wrap" else chosen.clip(0, length - 1))
    return deliver(picked(array.value, positions, k), out, casting="no")


def _along_axis(array: Any, indices: Any, axis: Any) -> tuple[Any, ...]:
    if not isinstance(indices, Array):
        raise NotNative
    k = ops.to_axis(axis, array.ndim)
    demand(indices.dtype.kind in "iu", "`indices` must be an integer array", IndexError)
    demand(indices.ndim == array.ndim, "`indices` and `arr` must have the same number of dimensions")
    alone = [tuple(n if i == j else 1 for i in range(array.ndim)) for j, n in enumerate(array.extents)]
    return tuple(indices if j == k else counting(shape, j) for j, shape in enumerate(alone))


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    array = traced(arr).ravel() if axis is None else traced(arr)
    return array[_along_axis(array, indices, 0 if axis is None else axis)]


@implements(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    if axis is None or not isinstance(arr, Array):
        raise NotNative
    arr[_along_axis(arr, indices, axis)] = values


@implements(np.flatnonzero)
def flatnonzero(a: Any) -> Any:
    return new_array(true_positions(truth(traced(a).ravel().value)))


@implements(np.argwhere)
def argwhere(a: Any) -> Any:
    array = traced(a)
    return (
        creation.stack([new_array(x) for x in indexing.coordinates(array)]).T
        if array.ndim
        else argwhere(array[None])[:, :0]
    )


@implements(np.compress)
def compress(condition: Any, a: Any, axis: Any = None, out: Any = None) -> Any:
    demand(traced(condition).ndim == 1, "condition must be a 1-d array")
    return take(a, flatnonzero(condition), axis, out)


implements(method="compress")(lambda a, condition, axis=None, out=None: compress(condition, a, axis, out))
implements(np.extract)(lambda condition, arr: take(arr, flatnonzero(condition)))


def _destination(array: Any) -> Any:
    if isinstance(array, Foreign):
        array._refuse()
    demand(isinstance(array, Array), "the destination must be an array", TypeError)
    demand(array.writeable, "assignment destination is read-only")
    return array


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    target, source = _destination(dst), ops.operand(src)
    mask = where if isinstance(where, Array) else traced(where, bool)
    rehearse(np.copyto, np.ones((), target.dtype), _element(source), known(casting), _element(mask))
    ops.require_broadcast(
        mask.extents, target.extents, "could not broadcast the mask's shape {} into shape {}"
    )
    if ops.dtype_of(source).kind in "fc":  # a Python float is cast like an array, but an int has to fit
        source = traced(source)
    value = ops.assignable(ops.value_of(source, target.dtype), target.extents)
    if where is not True:
        value = builder().apply("where", ops.broadcast(mask.value, target.extents), value, target.value)
    target.assign(value)


def _element(x: Any) -> Any:
    return np.ones((), x.dtype) if isinstance(x, Array) else x


def assign_cyclically(target: Any, values: Any, turns: Any = None, mask: Any = True) -> None:
    """Give elements `values[turns % len(values)]`; by default, each in its turn. No values change nothing."""
    flat = creation.asarray(values, target.dtype).ravel()
    if turns is None:
        in_order = maps.flatten(maps.positions(target.extents), target.extents)
        turns = new_array(builder().index(maps.IndexMap(target.extents, (in_order,))))

    def assign() -> None:
        if flat.extents == (1,):
            new = flat[0]
        else:
            new = new_array(picked(flat.value, ops.value_of(turns % flat.size)))
        target[...] = where(mask, new, target)

    control.branch(flat.size > 0, assign, lambda: None)


def _mask_for(target: Any, mask: Any) -> Any:
    flags = traced(mask, bool)
    demand(flags.size == target.size, "mask and data must be the same size")
    return new_array(builder().reshape(flags.value, target.extents))


def _require_safe(values: Any, target: Any) -> None:
    if isinstance(values, Array):
        message = f"Cannot cast array data from {values.dtype} to {target.dtype} according to the rule 'safe'"
        demand(np.can_cast(values.dtype, target.dtype), message, TypeError)


@implements(np.putmask)
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    flags = _mask_for(_destination(a), mask)
    _require_safe(values, a)
    assign_cyclically(a, values, mask=flags)


@implements(np.place)
def place(arr: Any, mask: Any, vals: Any) -> None:
    flags = _mask_for(_destination(arr), mask)
    _require_safe(vals, arr)
    demand((traced(vals).size > 0) | ~flags.any(), "Cannot insert from an empty array!")
    assign_cyclically(arr, vals, flags.cumsum().reshape(flags.shape) - 1, flags)


@implements(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any, wrap: Any = False) -> None:
    if not isinstance(a, Array) or a.ndim > 2 or known(wrap):
        raise NotNative
    demand(a.ndim == 2, "array must be at least 2-d")
    assign_cyclically(shapes.diagonal(_destination(a), writeable=True), val)
