"""Dicts that serve as records. Their values share a column, but each constant key has kinds of its own."""

from __future__ import annotations

from typing import Any

from plait.capture.core import control
from plait.capture.core import operands as ops
from plait.capture.core.arena import Family, Stored
from plait.capture.core.number_forms import as_each_type, is_mixed
from plait.capture.core.objects import Either
from plait.capture.core.texts import Text
from plait.capture.core.trace import builder
from plait.capture.core.tracers import Opaque
from plait.capture.python.protocols import type_of
from plait.ir.graph import Block


def _fact(key: Any, value: Any) -> str:
    is_text, is_stored = isinstance(value, str | Text | Opaque), isinstance(value, Stored)
    kind = (
        "text"
        if is_text
        else value._family.cls
        if is_stored
        else type_of(value)
        if ops.is_scalar(value)
        else type(value)
    )
    return f"{key!r} holds {kind}" if type(key) is str else f"any key holds {kind}"


def _each_kind(value: Any) -> list[Any]:
    value = as_each_type(value)
    return [y for x in value.options for y in _each_kind(x)] if isinstance(value, Either) else [value]


def note(family: Family, key: Any, value: Any) -> None:
    with builder().inside(Block()):
        for option in _each_kind(value):
            family.learn(_fact(key, option))


def narrowed(family: Family, key: Any, value: Any) -> Any:
    """Without the options that have never been put under this key."""
    if type(key) is not str or not (isinstance(value, Either) or is_mixed(value)):
        return value

    def is_possible(x: Any) -> bool:
        return family.knows(_fact(key, x)) | family.knows(_fact(None, x))

    kinds = _each_kind(value)
    if len(possible := list(filter(is_possible, kinds))) in (1, len(kinds)):
        return possible[0] if len(possible) == 1 else value
    return control.on_each_option(
        lambda x: x if any(map(is_possible, _each_kind(x))) else control.unreachable(), value
    )
