"""C99's complex functions by way of NumPy's ufuncs, for Windows, whose own are wrong on some branch cuts."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence

import numpy as np

from plait.llvm.builder import F64, I64, PTR, VOID, Val

_WAVES = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_UFUNCS = {
    **{f"c{name}": name for name in (*_WAVES, "exp", "log", "sqrt")},
    **{f"ca{name}": f"arc{name}" for name in _WAVES},
    "cpow": "power",
}
TABLE = "plait_complex_loops"


class _Header(ctypes.Structure):
    """The start of `PyUFuncObject` in NumPy's `ufuncobject.h`."""

    _fields_ = (
        ("object", ctypes.c_char * object.__basicsize__),
        ("counts_and_identity", ctypes.c_int * 4),
        ("functions", ctypes.POINTER(ctypes.c_void_p)),
        ("data", ctypes.POINTER(ctypes.c_void_p)),
    )


@functools.cache
def address() -> int:
    """Of the table, which has each loop and then the data that it takes."""
    table = (ctypes.c_void_p * 2 * len(_UFUNCS))()
    for row, name in zip(table, _UFUNCS.values()):
        header = _Header.from_address(id(ufunc := getattr(np, name)))
        number = ufunc.types.index("D" * ufunc.nin + "->D")
        row[:] = header.functions[number], header.data[number]
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(table))  # a daemon thread's call outlives this module
    return ctypes.addressof(table)


def call(name: str, parts: Sequence[Val]) -> tuple[Val, Val]:
    """The arguments and the result are doubles: each real part, and then its imaginary one."""
    fn, count = parts[0].fn, len(parts) // 2 + 1
    numbers, places = fn.stack(F64, 2 * count), fn.stack(PTR, count)
    length, strides = fn.stack(I64), fn.stack(I64, count)
    length.store(fn.index(1))
    for position, part in enumerate(parts):
        numbers.offset(F64, position).store(part)
    for position in range(count):
        places.offset(PTR, position).store(numbers.offset(F64, 2 * position))
        strides.offset(I64, position).store(fn.index(16))
    fn.module.globals[TABLE] = "external global i8"
    row = fn.symbol(TABLE).offset(PTR, 2 * list(_UFUNCS).index(name))
    fn.call(row.load(PTR), VOID, places, length, strides, row.offset(PTR, 1).load(PTR))
    return numbers.offset(F64, len(parts)).load(F64), numbers.offset(F64, len(parts) + 1).load(F64)
