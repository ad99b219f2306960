"""A variable that an iteration either keeps or gives a new object of the same kind.

Its options would grow with each iteration, so they become one copy. Neither that nor its originals may be
changed afterwards.
"""

from __future__ import annotations

from typing import Any

from plait.capture.core import containers, forms
from plait.capture.core.arena import Need, Stored, arena
from plait.capture.core.objects import Either, Instance
from plait.capture.core.regions import Region
from plait.capture.core.tickets import tickets
from plait.capture.core.trace import builder, current


def _is_object(value: Any) -> bool:
    return isinstance(value, list | dict | set | Instance | Stored)


def _is_callers(value: Any) -> bool:
    slot = current().heap.slot_of(value)
    return containers.is_callers(value) or (slot is not None and slot.born == 0)


def _kind(value: Any) -> Any:
    """None unless it is a flat container or object that the program made."""
    if not _is_object(value) or _is_callers(value) or forms.growing(value):
        return None
    if isinstance(value, Stored) or not (split := containers.decompose(value)):
        return None
    return None if any(map(_is_object, containers.walk(tuple(split[1]), _is_object))) else split[0]


def rivals(value: Any, before: Any, region: Region) -> list[Any]:
    """The options of one kind, if one is what the iteration began with and another is new."""
    options = value.options if isinstance(value, Either) else ()
    kept = before.options if isinstance(before, Either) else [before]
    for old in (x for x in options if any(x is y for y in kept)):
        alike = [x for x in options if (kind := _kind(x)) is not None and kind == _kind(old)]
        if any(not region.outlasts(x) and not any(x is y for y in kept) for x in alike):
            return alike
    return []


def copied(alike: list[Any], option: Any) -> Any:
    if not any(option is x for x in alike) or not (split := containers.decompose(option)):
        return option
    heap, made = current().heap, containers.compose(*split)
    heap.adopt(made, builder().block)
    tickets().give(made, tickets().of_object(option))
    heap.pinned.update(containers.slots_of(option), containers.slots_of(made))
    arena().note(Need.COPIED, [forms.site_of(option)])
    return made
