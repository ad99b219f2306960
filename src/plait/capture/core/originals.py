"""Objects leave branches and loops by value. In a result, a copy of the caller's is the original again."""

from __future__ import annotations

from typing import Any

from plait.capture.core.heap import CONTAINERS
from plait.capture.core.objects import Instance
from plait.capture.core.trace import builder, current
from plait.ir.graph import Value


def _source(value: Any) -> str | None:
    if isinstance(value, Instance):
        return value._source
    slot = current().heap.slot_of(value) if isinstance(value, CONTAINERS) else None
    target = current().outside.targets.get(slot) if slot else None
    return target and target[0]


class Originals:
    """They are numbered from 1. Zero stands for an object that the program has made."""

    def __init__(self) -> None:
        self.sources: list[str] = []
        self._copies: dict[int, tuple[Any, Value]] = {}

    def may_be_callers(self, value: Any) -> bool:
        return id(value) in self._copies or _source(value) is not None

    def number(self, value: Any) -> Value:
        if (source := _source(value)) is None:
            return self.of_copy(value) or builder().size(0)
        self.sources += [source] * (source not in self.sources)
        return builder().size(self.sources.index(source) + 1)

    def note_copy(self, value: Any, number: Value) -> None:
        self._copies[id(value)] = value, number

    def of_copy(self, value: Any) -> Value | None:
        return self._copies.get(id(value), (None, None))[1]


def originals() -> Originals:
    return current().part(Originals)
