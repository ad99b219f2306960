"""The text of an object whose class says what that is, as in the message of an exception."""

from __future__ import annotations

from typing import Any

from plait.capture.core.objects import Function, Instance, Partial
from plait.capture.python import protocols


def text_of(value: Any, is_repr: bool) -> Any:
    """What `repr` or `str` gives. None unless a method of the user's that can be followed makes it."""
    if not isinstance(value, Instance):
        return None
    method = (not is_repr and protocols.special(value, "__str__")) or protocols.special(value, "__repr__")
    function = method.func if isinstance(method, Partial) else None
    is_users = isinstance(function, Function) and not hasattr(function.original, "__wrapped__")
    return method() if is_users and not protocols.is_generated(function) else None
