"""NumPy's joining and splitting functions, for a list of run-time length whose arrays may differ in shape."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait.capture.core import lists
from plait.capture.core.forms import Reference
from plait.capture.core.table import NotNative
from plait.capture.core.trace import assume, builder
from plait.capture.core.tracers import Array
from plait.capture.python.stored.following import follow
from plait.capture.python.stored.items import StoredArray
from plait.capture.python.stored.sequences import StoredList

_STACKING = (np.array, np.asarray, np.stack)


def _joined(parts: Any, axis: int, is_stacked: bool) -> Any:
    """Capture follows this."""
    if not parts:
        raise ValueError("need at least one array to concatenate")
    first = parts[0][None] if is_stacked else parts[0]
    total = len(parts)
    if not is_stacked:
        total = 0
        for part in parts:
            total += part.shape[axis]
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    whole, start = np.empty((*before, total, *after), first.dtype), 0
    for item in parts:
        part = item[None] if is_stacked else item
        if part.shape[:axis] != before or part.shape[axis + 1 :] != after:
            raise ValueError("the arrays that are joined differ in shape")
        whole[(*[slice(None)] * axis, slice(start, start + part.shape[axis]))] = part
        start += part.shape[axis]
    return whole


def _pieces(array: Any, cuts: Any, axis: int) -> Any:
    """Capture follows this."""
    pieces, before, start = [], [slice(None)] * axis, 0
    for k in range(len(cuts) + 1):
        stop = int(cuts[k]) if k < len(cuts) else array.shape[axis]
        pieces.append(array[(*before, slice(start, stop))])
        start = stop
    return pieces


def split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    """At a number of places that data decides."""
    cuts = indices_or_sections
    if not isinstance(ary, Array) or ary.guise or type(axis) is not int or not -ary.ndim <= axis < ary.ndim:
        raise NotNative
    is_vector = isinstance(cuts, Array) and cuts.ndim == 1 and cuts.dtype.kind in "iu"
    if not (is_vector and not isinstance(cuts.extents[0], int)) and not lists.growing(cuts):
        raise NotNative
    return follow(_pieces, ary, cuts, axis % ary.ndim)


def _rank_if_uneven(items: Any) -> int | None:
    form = items._column("item").form if isinstance(items, StoredList) else None
    if not isinstance(form, Reference) or form.family.root.kind is not StoredArray:
        return None
    shape = form.family.root.shape
    return len(shape) if shape and None in shape else None


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    rank = _rank_if_uneven(args[0]) if args else None
    if rank is None:
        raise NotNative
    options = [*args[1:], *kwargs.values()]
    axis = (
        0 if not options else options[0] if function is np.concatenate and kwargs.keys() <= {"axis"} else None
    )
    if len(options) > 1 or type(axis) is not int or not -rank <= axis < rank:
        raise NotNative
    if function is np.array or function is np.asarray:
        is_filled = builder().compare("less", 0, args[0]._size())
        assume(
            is_filled, "the shape of this array depends on whether the list is empty", "test for that first"
        )
    if function in _STACKING or (function is np.vstack and rank == 1):
        return follow(_joined, args[0], 0, True)
    if function in (np.concatenate, np.vstack, np.hstack):
        return follow(_joined, args[0], int(rank > 1) if function is np.hstack else axis % rank, False)
    raise NotNative
