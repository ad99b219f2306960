"""Takes apart the containers that capture sees through, and puts them together again."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

from plait.capture.core import heap
from plait.capture.core.arena import Stored
from plait.capture.core.heap import Snapshot
from plait.capture.core.long_tuples import LongTuple
from plait.capture.core.objects import (
    Either,
    Instance,
    Namespace,
    StoredInstance,
    new_instance,
    own_attributes,
)
from plait.capture.core.trace import current, refuse
from plait.capture.core.tracers import (
    Array,
)

_HOLDERS = (tuple, list, dict, slice, Instance, Snapshot, Either)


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
        case LongTuple(items=Stored()):
            return (LongTuple,), [value.items]
        case Instance() if not isinstance(value, StoredInstance):
            attributes = own_attributes(value)
            return (Instance, value._class, tuple(attributes)), list(attributes.values())
    return None


def compose(kind: Any, items: list[Any]) -> Any:
    container = kind[0]
    if container is Snapshot:
        return Snapshot(compose(kind[2], items), kind[1])
    if container is LongTuple:
        return LongTuple(*items)
    if container is Instance:
        return new_instance(kind[1], dict(zip(kind[2], items)))
    if container in (slice, set):
        return slice(*items) if container is slice else set(kind[1])
    if issubclass(container, dict):
        return container(zip(kind[1], items))
    if container not in (tuple, list) and not hasattr(container, "_make"):
        refuse(f"which `{container.__name__}` this is depends on run-time values", "take its items first")
    return container(items) if container in (tuple, list) else container._make(items)


def slots_of(value: Any) -> list[heap.Slot]:
    if isinstance(value, Instance):
        return [] if isinstance(value, StoredInstance) else [value._whole, *value._cells.values()]
    slot = current().heap.slot_of(value) if isinstance(value, heap.CONTAINERS) else None
    return [slot] if slot else []


def is_callers(value: Any) -> bool:
    """Whether it is an object of the caller's, whose attributes would be read, and guarded, by a walk."""
    return isinstance(value, Instance) and value._source is not None


def walk(value: Any, stops: Callable[[Any], bool] | None = None) -> Iterator[Any]:
    """It, and all that it holds or may be. Nothing is entered from inside itself, nor if it `stops`.

    Branches give many routes to one thing, so each choice and object is entered only twice.
    """
    pending: list[tuple[Any, tuple[int, ...]]] = [(value, ())]
    met: dict[int, list[Any]] = {}
    while pending:
        value, around = pending.pop()
        yield value
        if isinstance(value, Either | Instance):
            (times := met.setdefault(id(value), [])).append(value)
            if len(times) > 2:
                continue
        if isinstance(value, _HOLDERS) and id(value) not in around and not (stops and stops(value)):
            items = value.options if isinstance(value, Either) else (decompose(value) or (0, ()))[1]
            pending += zip(reversed(items), itertools.repeat((*around, id(value))))
        elif isinstance(value, (*heap.VIEWS,)):
            pending.append((list(value), around))  # type: ignore[call-overload]
        elif isinstance(value, LongTuple):
            pending.append((value.items, around))
        elif isinstance(value, Namespace):
            pending += [(x, around) for x in own_attributes(value.instance).values() if x is not value]


def arrays_in(value: Any) -> list[Array]:
    return [x for x in walk(value) if isinstance(x, Array)]
