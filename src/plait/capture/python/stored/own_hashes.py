"""Objects whose classes say what is equal, such as frozen dataclasses, as keys."""

from __future__ import annotations

import dataclasses
from typing import Any

from plait.capture.core.objects import Instance, Partial, getattr_of
from plait.capture.core.trace import fail
from plait.capture.python import protocols


def hashed_in_place_of(key: Instance) -> tuple[bool, Any]:
    """Whether it is the hash itself, and that or the tuple whose hash the object has."""
    if key._class.__hash__ is None:
        fail(TypeError(f"unhashable type: '{key._class.__name__}'"))
    method = protocols.special(key, "__hash__")
    if not (isinstance(method, Partial) and protocols.is_generated(method.func)):
        return True, method()
    owner: Any = next(base for base in key._class.__mro__ if "__hash__" in vars(base))
    fields = (x for x in dataclasses.fields(owner) if (x.compare if x.hash is None else x.hash))
    return False, tuple(getattr_of(key, x.name) for x in fields)
