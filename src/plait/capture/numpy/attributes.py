"""An array's layout, and its elements one at a time."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from plait.capture.core import layouts
from plait.capture.core import operands as ops
from plait.capture.core.array_forms import ancestors, is_writeable
from plait.capture.core.table import NotNative, implements
from plait.capture.core.trace import builder, refuse
from plait.capture.core.tracers import About, Array, python_number
from plait.capture.numpy import shapes
from plait.capture.numpy.composing import python_bool


@implements(method=".strides")
def strides(a: Any) -> tuple[Any, ...]:
    array = ops.as_array(a)
    if not all(storage.has_true_strides for _, storage, _ in ancestors(array)):
        refuse("the strides of this array are not known while compiling", "copy it first")
    if 0 in array.extents or 1 in array.extents:  # such strides are arbitrary, so views do not keep them
        refuse("the strides of an array with an axis of length 0 or 1 are not known while compiling")
    return ops.shape_tuple(tuple(step * array.itemsize for step in layouts.true_steps(array)))


def _is_in_c_order(array: Array) -> Any:
    return python_bool(python_number(layouts.is_dense(array)) | (array.size == 0))


class Flags(About):
    """`array.flags`, as far as it is about contiguity and writing."""

    python_type = type(np.empty(0).flags)
    READABLE = ("c_contiguous", "contiguous", "f_contiguous", "fortran", "writeable")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return _flag(self, name.upper())


@implements((Flags, "__getitem__"))
def _flag(flags: Flags, name: str) -> Any:
    if name in ("C", "C_CONTIGUOUS", "CONTIGUOUS"):
        return _is_in_c_order(flags._array)
    if name in ("F", "F_CONTIGUOUS", "FORTRAN"):
        return _is_in_c_order(shapes.transpose(flags._array))
    if name in ("W", "WRITEABLE"):
        return is_writeable(flags._array)
    refuse(f"the flag {name} of an array is not supported")


implements(method=".flags")(lambda a: Flags(ops.as_array(a)))


@implements(method="setflags")
def set_flags(array: Any, write: Any = None) -> None:
    """Only an array of the program's own can be made read-only, and only where it is made."""
    b = builder()
    is_own = type(array) is Array and array.storage.block is b.block and not array.storage.argument
    if (
        not is_own
        or array.storage.links
        or array.storage.has_namesake
        or array.storage.is_listed
        or type(write) not in (bool, int)
    ):
        refuse("setting the flags of this array is not supported", "set them on a copy")
    if write and not array.writeable:
        refuse("making an array writeable again is not supported", "copy it")
    b.undos.append(functools.partial(setattr, array, "writeable", array.writeable))
    array.writeable = bool(write)


def _is_whole(array: Array) -> bool:
    return array.map.inverse(array.storage.shape) is not None and not array.part


def _share_memory(function: Any, a: Any, b: Any, /) -> Any:
    """Where that follows from how the arrays were made."""
    if type(a) is not Array or type(b) is not Array:
        raise NotNative
    first, second = a.storage, b.storage
    if first is second and (a is b or _is_whole(a) or _is_whole(b)):
        return python_bool((a.size > 0) & (b.size > 0))
    sides = first.lineage(), second.lineage()
    are_copies = any(x.is_untraced or x.is_listed or x.holder or x.stands_for for side in sides for x in side)
    if (
        not are_copies
        and not {*sides[0]} & {*sides[1]}
        and not all(any(x.source for x in side) for side in sides)
    ):
        return False
    refuse(f"`{function.__name__}` of these arrays is known only at run time", "copy one of them")


for _function in (np.may_share_memory, np.shares_memory):
    implements(_function)(functools.partial(_share_memory, _function))
