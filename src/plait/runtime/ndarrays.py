"""What every call does with arrays, through NumPy's C interface. In Python it outweighs a small program."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy._core._multiarray_umath import _ARRAY_API  # type: ignore[import-not-found]

from plait.llvm.builder import I8, I32, I64, PTR, UNOPTIMISED, VOID, Function, Module, Val
from plait.llvm.target import Target
from plait.runtime import builtins, loader

ANY_EXTENT = -1
_MOST_AXES = 64
_EQUAL = 2  # Py_EQ
_NEW_FROM_DESCR = 94  # its place in NumPy's table of functions, which is fixed


class _Header(ctypes.Structure):
    """`PyArrayObject_fields` in NumPy's `ndarraytypes.h`. Every build of Python has the type last."""

    _fields_ = (
        ("references", ctypes.c_char * (object.__basicsize__ - ctypes.sizeof(ctypes.c_void_p))),
        ("type", ctypes.c_void_p),
        ("data", ctypes.c_void_p),
        ("rank", ctypes.c_int),
        ("extents", ctypes.c_void_p),
        ("strides", ctypes.c_void_p),
        ("base", ctypes.c_void_p),
        ("dtype", ctypes.c_void_p),
        ("flags", ctypes.c_int),
    )


class Routines(NamedTuple):
    difference: Callable[..., int]
    """`(array, dtype, mask, flags, *extents)` gives 0 if the array is like that.

    Otherwise it counts to the first that differs of the type, dtype, masked flags, rank and each extent.
    """
    empty: Callable[..., Any]
    """`(dtype, *extents)` is `np.empty(extents, dtype)`, for a dtype of numbers."""


def _define_difference(fn: Function) -> None:
    _, args, count = fn.params
    array, ndarray, answer, done = args.load(PTR), fn.symbol("ndarray"), fn.variable(fn.index(0)), fn.label()

    def field(name: str) -> Val:
        return array.offset(I8, getattr(_Header, name).offset)

    def number(position: int | Val) -> Val:
        return fn.call("PyLong_AsLongLong", I64, args.offset(PTR, position).load(PTR))

    def require(condition: Val) -> None:
        answer.set(answer.get() + 1)
        fn.jump_unless(condition, done)

    require(fn.call("PyType_IsSubtype", I32, field("type").load(PTR), ndarray).ne(0))
    dtypes = field("dtype").load(PTR), args.offset(PTR, 1).load(PTR)
    is_equal = fn.call("PyObject_RichCompareBool", I32, *dtypes, fn.const(I32, _EQUAL))
    with fn.when(is_equal < 0, rare=True):
        fn.ret(fn.const(PTR, 0))
    require(is_equal.ne(0))
    require((field("flags").load(I32).convert("zext", I64) & number(2)).eq(number(3)))
    require(field("rank").load(I32).convert("zext", I64).eq(count - 4))
    with fn.loop(4, count) as position:
        wanted = number(position)
        require(
            wanted.eq(ANY_EXTENT) | wanted.eq(field("extents").load(PTR).offset(I64, position - 4).load(I64))
        )
    answer.set(0)
    fn.start(done)
    fn.ret(fn.call("PyLong_FromLongLong", PTR, answer.get()))


def _raise_too_large(fn: Function) -> None:
    fn.module.table("too_large", I8, b"Maximum allowed dimension exceeded\0")
    fn.call("PyErr_SetString", VOID, fn.symbol("ValueError"), fn.symbol("too_large"))
    fn.ret(fn.const(PTR, 0))


def _define_empty(fn: Function) -> None:
    _, args, count = fn.params
    dtype, extents = args.load(PTR), fn.stack(I64, _MOST_AXES)
    with fn.loop(0, (count - 1).intrinsic("smin", _MOST_AXES)) as axis:  # NumPy refuses more, unread
        extent = fn.call("PyLong_AsLongLong", I64, args.offset(PTR, axis + 1).load(PTR))
        with fn.when(extent < 0, rare=True), fn.when(fn.call("PyErr_Occurred", PTR).ne(0)):
            _raise_too_large(fn)
        extents.offset(I64, axis).store(extent)
    fn.ret(new_array(dtype, count - 1, extents))


def new_array(dtype: Val, rank: Val, extents: Val) -> Val:
    """Emits `np.empty`, for a module that is loaded with `imports()`. It gives null if that raises."""
    fn, null = dtype.fn, dtype.fn.const(PTR, 0)
    fn.module.globals["ndarray"] = "external global i8"
    fn.call("Py_IncRef", VOID, dtype)  # the array takes this reference
    axes, c_order = rank.convert("trunc", I32), fn.const(I32, 0)
    return fn.call("new_array", PTR, fn.symbol("ndarray"), dtype, axes, extents, null, null, c_order, null)


def numpy_entry(place: int) -> int:
    signature = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)
    return int(signature(("PyCapsule_GetPointer", ctypes.pythonapi))(_ARRAY_API, None)[place])


@functools.cache
def imports() -> dict[str, int]:
    return {"ndarray": id(np.ndarray), "new_array": numpy_entry(_NEW_FROM_DESCR)}


@loader.Shared
def _routines(target: Target) -> str:
    module = Module()
    module.globals.update(dict.fromkeys(["ndarray", "ValueError"], "external global i8"))
    for name, define in zip(Routines._fields, (_define_difference, _define_empty)):
        define(module.function(name, PTR, [PTR, PTR, I64], exported=True, attributes=UNOPTIMISED))
    return str(module)


@functools.cache
def routines() -> Routines:
    library = _routines.load({**imports(), "ValueError": id(ValueError)})
    definitions = (builtins.Definition(name, library[name]) for name in Routines._fields)
    return Routines(*(x.bound_to((library, x)) for x in definitions))
