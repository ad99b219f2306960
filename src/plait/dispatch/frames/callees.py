"""Which of the functions that a Python frame calls are compiled."""

from __future__ import annotations

import dis
import inspect
import types
from typing import Any


def unbound(callee: Any) -> tuple[Any, ...] | None:
    """A Python function, and then the object that it is bound to, if any."""
    if type(callee) is types.FunctionType:
        return (callee,)
    if type(callee) is types.MethodType:
        return (callee.__func__, callee.__self__) if type(callee.__func__) is types.FunctionType else None
    method = None if isinstance(callee, type) else vars(type(callee)).get("__call__")
    return (method, callee) if type(method) is types.FunctionType else None


def is_a_solver(function: types.FunctionType) -> bool:
    """Whether it calls the functions that it is given many times, and does nothing else with them."""
    return str(function.__module__).startswith(("scipy.integrate", "scipy.optimize", "scipy.differentiate"))


def is_plain(function: types.FunctionType) -> bool:
    return not function.__code__.co_flags & (
        inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
    )


def has_loop(function: types.FunctionType) -> bool:
    return any("JUMP_BACKWARD" in x.opname for x in dis.get_instructions(function.__code__))
