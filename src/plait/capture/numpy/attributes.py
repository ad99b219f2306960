"""An array's layout, and its elements one at a time."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait.capture.core import layouts
from plait.capture.core import operands as ops
from plait.capture.core.array_forms import ancestors, is_writeable
from plait.capture.core.table import implements
from plait.capture.core.trace import refuse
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
