"""Code that runs directly on tracers, as a framework's does. What it reads from outside is compiled in.

Following Keras's source would be slow and would meet every corner of Python, so it is just called. Its sizes
are constants, and its exceptions are raised while compiling.
"""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any

from plait.capture import libraries
from plait.capture.errors import CompileError
from plait.capture.guards import Restart
from plait.capture.trace import builder, current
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


def run(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    trace, b = current(), builder()
    outer, location = trace.direct_caller, b.location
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
        trace.direct_caller = outer
    b.location = location
    trace.heap.adopt(result, b.block)
    return result
