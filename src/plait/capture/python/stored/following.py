"""Calls the functions of the prelude, which capture follows as if they were written at the user's line."""

from __future__ import annotations

import functools
import inspect
import types
from typing import Any

from plait.capture.core.errors import NeedsUnrolling
from plait.capture.core.heap import UNBOUND
from plait.capture.core.objects import Function
from plait.capture.core.trace import current, refuse


def follow(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    def default(name: str) -> Any:
        found = inspect.signature(original).parameters[name].default
        return UNBOUND if found is inspect.Parameter.empty else found

    code = original.__code__
    if not current().grows_lists:
        refuse(f"`{code.co_name}` needs a list of run-time length")
    try:
        inspect.signature(original).bind(*args, **kwargs)
    except TypeError:
        refuse(f"`{code.co_name}` is not supported with these arguments", kind=NeedsUnrolling)
    function = Function(
        code.co_name, code.co_filename, original.__globals__, lambda _: None, default, None, original
    )
    function.is_inline = True
    return current().language.call(function, args, kwargs)


def method_of(cls: type, name: str, owner: Any) -> Any:
    found = getattr(cls, name, None)
    return functools.partial(follow, found, owner) if isinstance(found, types.FunctionType) else None
