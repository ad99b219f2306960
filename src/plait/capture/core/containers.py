"""Takes apart the containers that capture sees through, and puts them together again."""

from __future__ import annotations

from typing import Any

from plait.capture.core import heap
from plait.capture.core.heap import Snapshot
from plait.capture.core.objects import (
    Either,
    Instance,
    StoredInstance,
    new_instance,
    own_attributes,
)
from plait.capture.core.trace import current
from plait.capture.core.tracers import (
    Array,
)


def decompose(value: Any) -> tuple[Any, list[Any]] | None:
    """A container's kind, which `compose` understands, and its items."""
    match value:
        case Snapshot():
            inner = decompose(value.items)
            assert inner is not None
            return (Snapshot, value.slot, inner[0]), inner[1]
        case tuple() | list():
            return (type(value), len(value)), list(value)
        case dict():
            return (type(value), tuple(value)), list(value.values())
        case set():
            return (set, frozenset(value)), []
        case slice():
            return (slice,), [value.start, value.stop, value.step]
        case Instance() if not isinstance(value, StoredInstance):
            attributes = own_attributes(value)
            return (Instance, value._class, tuple(attributes)), list(attributes.values())
    return None


def compose(kind: Any, items: list[Any]) -> Any:
    container = kind[0]
    if container is Snapshot:
        return Snapshot(compose(kind[2], items), kind[1])
    if container is Instance:
        return new_instance(kind[1], dict(zip(kind[2], items)))
    if container in (slice, set):
        return slice(*items) if container is slice else set(kind[1])
    if issubclass(container, dict):
        return container(zip(kind[1], items))
    return container(items) if container in (tuple, list) else container._make(items)


def slots_of(value: Any) -> list[heap.Slot]:
    if isinstance(value, Instance):
        return list(value._cells.values())
    slot = current().heap.slot_of(value) if isinstance(value, heap.CONTAINERS) else None
    return [slot] if slot else []


def arrays_in(value: Any) -> list[Array]:
    if isinstance(value, Array):
        return [value]
    split = decompose(value)
    items = split[1] if split else value.options if isinstance(value, Either) else ()
    return [array for item in items for array in arrays_in(item)]
