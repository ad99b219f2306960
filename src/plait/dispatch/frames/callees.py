"""Which of the functions that a Python frame calls are compiled."""

from __future__ import annotations

import dis
import inspect
import sysconfig
import types
from typing import Any

from plait.capture.core import libraries

_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


def unbound(callee: Any) -> tuple[Any, ...] | None:
    """A Python function, and then the object that it is bound to, if any."""
    if type(callee) is types.FunctionType:
        return (callee,)
    if type(callee) is types.MethodType:
        return (callee.__func__, callee.__self__) if type(callee.__func__) is types.FunctionType else None
    method = None if isinstance(callee, type) else vars(type(callee)).get("__call__")
    return (method, callee) if type(method) is types.FunctionType else None


def _package(function: Any) -> str:
    return str(getattr(function, "__globals__", {}).get("__name__")).partition(".")[0]


class UsersCode:
    """All but what is installed, unless the function that is being compiled belongs to that package."""

    def __init__(self, home: Any) -> None:
        self._package = _package(inspect.unwrap(home))

    def __call__(self, function: types.FunctionType) -> bool:
        package, file = _package(function), function.__code__.co_filename
        is_installed = file.startswith(_INSTALLED) or "site-packages" in file
        return not libraries.is_library(package) and (package == self._package or not is_installed)


def may_gain(function: types.FunctionType) -> bool:
    """A recursion without a loop would spend its time entering compiled code."""
    code = function.__code__
    if code.co_flags & (inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        return False
    has_loop = any("JUMP_BACKWARD" in x.opname for x in dis.get_instructions(code))
    return has_loop or "super" in code.co_names or code.co_name not in (*code.co_names, *code.co_freevars)
