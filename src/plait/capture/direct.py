"""Code that runs directly on tracers, as a framework's does. What it reads from outside is compiled in.

Following Keras's source would be slow and would meet every corner of Python, so it is just called. Its sizes
are constants, and its exceptions are raised while compiling. Its tensors are values: `x += y` is `x = x + y`.
"""

from __future__ import annotations

import dis
import functools
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.capture import libraries
from plait.capture.errors import CompileError
from plait.capture.guards import Restart
from plait.capture.trace import builder, current, refuse
from plait.capture.tracers import Symbolic
from plait.ir.graph import NOWHERE

FRAMEWORKS: set[str] = set()
"""The packages whose functions and objects run this way, even if captured code calls them."""


class Direct:
    """Marks any function to be run this way."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = self.__wrapped__ = function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


def claims(value: Any) -> bool:
    if isinstance(value, Direct):
        return True
    if not FRAMEWORKS or isinstance(value, types.ModuleType | types.MethodType):
        return False
    if isinstance(value, types.FunctionType):
        return str(value.__globals__.get("__name__")).partition(".")[0] in FRAMEWORKS
    cls = value if isinstance(value, type) else type(value)
    return any(libraries.package_of(base) in FRAMEWORKS for base in cls.__mro__)


def admit() -> None:
    """Call this when such code comes into a capture."""
    trace = current()
    trace.has_direct_code, trace.outside.history = True, None
    if trace.outside.is_symbolic:
        raise Restart


def applies(function: Any) -> bool:
    """Only such code can hand capture a function of the user's as it is."""
    if not current().has_direct_code or isinstance(function, Symbolic) or not callable(function):
        return False
    if isinstance(function, types.MethodType):
        return applies(function.__func__)
    if isinstance(function, types.FunctionType):
        return not libraries.owns(function)
    if isinstance(function, type):
        return claims(function)
    return claims(function) or not (
        libraries.owns(function) or libraries.is_library(libraries.package_of(function))
    )


_OPERATOR_MODULES = ("plait.capture.tracers", "plait.capture.numpy.operators")
_WRITING_FIRST_ARGUMENT = (np.copyto, np.put, np.putmask, np.place, np.put_along_axis, np.fill_diagonal)


def _is_augmented_assignment() -> bool:
    """Whether the call in progress comes from one, in code that is neither Plait's nor NumPy's."""
    frame = sys._getframe(2)
    while frame.f_back and (
        frame.f_code.co_name == "__array_ufunc__" or frame.f_globals.get("__name__") in _OPERATOR_MODULES
    ):
        frame = frame.f_back
    is_library = frame.f_globals.get("__name__", "").startswith(("plait.", "numpy.", "scipy."))
    return not is_library and dis.opname[frame.f_code.co_code[frame.f_lasti]] == "BINARY_OP"


def _call_on_values(
    call: Callable[..., Any], function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """Such code has real ndarrays too, which are constants of the program and must not be written."""
    out = kwargs.get("out", ())
    if isinstance(function, np.ufunc) and "out" in kwargs and _is_augmented_assignment():
        result = call(function, args, {})
        return (
            result.astype(args[0].dtype) if np.can_cast(result.dtype, args[0].dtype, "same_kind") else result
        )
    is_at = isinstance(getattr(function, "__self__", None), np.ufunc) and function.__name__ == "at"
    writes_first = is_at or any(function is writer for writer in _WRITING_FIRST_ARGUMENT)
    written = (*(out if isinstance(out, tuple) else [out]), *args[:writes_first])
    if current().direct_caller is not None and any(isinstance(x, np.ndarray) for x in written):
        refuse("a constant array is changed in place by a run-time value", "compute a new array instead")
    return call(function, args, kwargs)


def run(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    trace, b = current(), builder()
    outer, location, call = trace.direct_caller, b.location, trace.call
    if outer is None:
        trace.call = functools.partial(_call_on_values, call)
    trace.direct_caller = outer or location
    try:
        result = function(*args, **kwargs)
    except CompileError as error:
        while error.location == NOWHERE and isinstance(error.__context__, CompileError):
            error = error.__context__  # Keras raises a copy with a longer message
        raise error from None
    except Exception as error:
        trace.direct_error = error
        raise
    finally:
        trace.direct_caller, trace.call = outer, call
    b.location = location
    trace.heap.adopt(result, b.block)
    return result
