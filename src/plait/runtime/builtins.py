"""Native code as a function that Python can call."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

_METH_FASTCALL = 0x80


class Definition(ctypes.Structure):
    """CPython's `PyMethodDef`, for the code `PyObject *(PyObject *self, PyObject **args, ssize_t count)`."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("code", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )

    def __init__(self, name: str, code: int) -> None:
        super().__init__(name.encode(), code, _METH_FASTCALL, None)

    def bound_to(self, owner: Any) -> Callable[..., Any]:
        """`owner` is the function's `self`. It must keep the code and this definition alive."""
        function: Callable[..., Any] = _new_builtin(ctypes.addressof(self), owner, None)
        return function


_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)
