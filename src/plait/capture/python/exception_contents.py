"""An exception holds copies of what the function has made, so nothing may tell those from the originals."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from plait.capture.core import containers
from plait.capture.core.arena import Stored
from plait.capture.core.forms import hold_by_value
from plait.capture.core.trace import builder, current, refuse
from plait.capture.core.tracers import Array


def _copied(values: Iterable[Any]) -> list[Any]:
    parts = (x for value in values for x in containers.walk(value, containers.is_callers))
    return [
        x
        for x in parts
        if (not x.storage.source if isinstance(x, Array) else isinstance(x, Stored) or containers.slots_of(x))
        and not containers.is_callers(x)
    ]


def _identities(things: list[Any]) -> set[int]:
    return {id(y) for x in things for y in (x.storage.lineage() if isinstance(x, Array) else [x])}


def hold_in_exception(kind: type, arguments: Iterable[Any]) -> None:
    if not (held := _copied(arguments)):
        return
    heap, catcher = current().heap, builder().catcher
    is_caught = catcher is not None and catcher.takes(kind)
    is_shared = _identities(held) & _identities(_copied(slot.value for slot in heap.changed_externals))
    if is_shared or (is_caught and any(isinstance(x, Stored) for x in held)):
        cause = "an exception would hold a copy of an array or an object that is still in use"
        refuse(cause, "give it numbers and text, or a copy of your own")
    for thing in held if is_caught else ():
        hold_by_value(thing) if isinstance(thing, Array) else heap.pinned.update(containers.slots_of(thing))
