"""The functions that make a library's objects, and the methods of those, that have built-in derivatives.

Each entry takes the place of the call while differentiating. `plait.rules.twins` fills them.
"""

from __future__ import annotations

import importlib
import types
from collections.abc import Callable
from typing import Any

from plait.capture.core import callers_objects
from plait.capture.core.objects import Foreign
from plait.capture.core.outside import surroundings
from plait.capture.core.trace import current
from plait.capture.core.tracers import Opaque, Symbolic

Handler = Callable[..., Any]
MAKERS: dict[Any, Handler] = {}
METHODS: dict[tuple[type, str], Handler] = {}
NATIVE: dict[tuple[type, str], Handler] = {}
"""For the caller's objects, whether or not anything is being differentiated."""
_FUNCTIONS = (type, types.FunctionType, types.MethodType, types.BuiltinMethodType)


def example_of(value: Any) -> Any:
    """The caller's own object, or a sample of one that is made at run time."""
    if isinstance(value, Foreign):
        return surroundings().originals.get(value.source)
    return value.sample if isinstance(value, Opaque) else None


def of_method(owner: Any, name: str) -> Handler | None:
    """It takes the object and then the method's arguments."""
    kind, reader = type(example_of(owner)), callers_objects.reader(owner, name)
    if reader and kind.__module__.startswith("scipy.interpolate"):
        importlib.import_module("plait.rules.scipy_interpolate")
    ruled = METHODS.get((kind, name)) if current().differentiating else None
    return (reader and NATIVE.get((kind, name))) or ruled or reader


def of_callee(function: Any) -> Handler | None:
    """It takes the callee and then its arguments."""
    if isinstance(function, Symbolic):
        return of_method(function, "__call__")
    return MAKERS.get(function) if isinstance(function, _FUNCTIONS) and current().differentiating else None
