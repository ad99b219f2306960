"""Dicts that serve as records. Their values share a column, but each constant key has kinds of its own."""

from __future__ import annotations

from typing import Any

from plait.capture.core import control
from plait.capture.core import operands as ops
from plait.capture.core.arena import Family, Stored
from plait.capture.core.objects import Either
from plait.capture.core.texts import Text
from plait.capture.core.tracers import Opaque


def _fact(key: Any, value: Any) -> str:
    is_text, is_stored = isinstance(value, str | Text | Opaque), isinstance(value, Stored)
    kind = (
        "text"
        if is_text
        else value._family.cls
        if is_stored
        else "number"
        if ops.is_scalar(value)
        else type(value)
    )
    return f"{key!r} holds {kind}" if type(key) is str else f"any key holds {kind}"


def note(family: Family, key: Any, value: Any) -> None:
    for option in value.options if isinstance(value, Either) else [value]:
        family.learn(_fact(key, option))


def narrowed(family: Family, key: Any, value: Any) -> Any:
    """Without the options that have never been put under this key."""
    if type(key) is not str or not isinstance(value, Either):
        return value
    kept = [
        k for k, x in enumerate(value.options) if family.knows(_fact(key, x)) | family.knows(_fact(None, x))
    ]
    if len(kept) == 1:
        return value.options[kept[0]]
    possible = [value.options[k] for k in kept]
    return control.on_each_option(
        lambda x: x if any(x is y for y in possible) else control.unreachable(), value
    )
