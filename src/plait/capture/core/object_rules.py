"""The functions that make a library's objects, and the methods of those, that have built-in derivatives.

Each entry takes the place of the call while something is being differentiated. `plait.rules.twins` fills it.
"""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any

from plait.capture.core.objects import Foreign
from plait.capture.core.outside import surroundings
from plait.capture.core.trace import current
from plait.capture.core.tracers import Opaque, Symbolic

Handler = Callable[..., Any]
MAKERS: dict[Any, Handler] = {}
METHODS: dict[tuple[type, str], Handler] = {}
_FUNCTIONS = (type, types.FunctionType, types.MethodType, types.BuiltinMethodType)


def example_of(value: Any) -> Any:
    """The caller's own object, or a sample of one that is made at run time."""
    if isinstance(value, Foreign):
        return surroundings().originals.get(value.source)
    return value.sample if isinstance(value, Opaque) else None


def of_method(owner: Any, name: str) -> Handler | None:
    """It takes the object and then the method's arguments."""
    return METHODS.get((type(example_of(owner)), name)) if METHODS and current().differentiating else None


def of_callee(function: Any) -> Handler | None:
    """It takes the callee and then its arguments."""
    if isinstance(function, Symbolic):
        return of_method(function, "__call__")
    return MAKERS.get(function) if isinstance(function, _FUNCTIONS) and current().differentiating else None
