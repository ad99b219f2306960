"""Strings and dates that are known only at run time, as items of containers of run-time size.

Each call has a Python list of them, and a container holds positions in that.
"""

from __future__ import annotations

import datetime
import functools
from dataclasses import dataclass
from typing import Any

from plait.capture.core.heap import DEAD
from plait.capture.core.regions import Form, New, Region
from plait.capture.core.trace import builder, current
from plait.capture.core.tracers import Opaque
from plait.ir.graph import INDEX, OBJECT, Value
from plait.ir.primitives import Callee

KEPT = "['']"
"""The expression for that list. A position that means nothing is 0."""
SAMPLES = {
    type(x): x for x in ("1", datetime.date(2000, 1, 1), datetime.datetime(2000, 1, 1), datetime.timedelta(1))
}


def _keep(kept: list[Any], value: Any) -> list[int]:
    kept.append(value)
    return [len(kept) - 1]


def value_at(cls: type, kept: list[Any] | None, position: Any) -> Any:
    """A trial has no list, and makes the position up."""
    found = None if kept is None else kept[position % len(kept)]
    return found if isinstance(found, cls) else SAMPLES[cls]


def _fetch(cls: type, *operands: Any) -> list[Any]:
    return [value_at(cls, *operands)]


_KEEP = Callee("keep a value", _keep, encodes=True)
_FETCH = {x: Callee(f"fetch a {x.__name__}", functools.partial(_fetch, x), encodes=True) for x in SAMPLES}


def _called(callee: Callee, source: str, operand: Value, result: Value) -> Value:
    builder().append_unguarded(
        "call", [current().outside.object(source), operand], {"callee": callee}, [result]
    )
    return result


def fetched(cls: type, source: str, position: Value) -> Opaque:
    """An item of the list that `source` gives."""
    return Opaque(_called(_FETCH[cls], source, position, Value(OBJECT)), SAMPLES[cls])


class Kept(Opaque):
    """It is fetched only if something needs the value itself."""

    def __init__(self, cls: type, position: Value) -> None:
        self.name, self.sample, self.twin, self.known = cls.__name__, SAMPLES[cls], None, {}
        self.position = position
        self._fetched: tuple[Any, Value] | None = None

    @property
    def value(self) -> Value:  # type: ignore[override]
        if self._fetched is None or self._fetched[0] not in builder().open_blocks():
            self._fetched = builder().block, fetched(type(self.sample), KEPT, self.position).value
        return self._fetched[1]

    def outlasts(self, region: Region) -> bool:
        return region.sees([self.position])

    def form_in(self, region: Region) -> Form:
        return KeptForm(type(self.sample))


@dataclass
class KeptForm(Form):
    cls: type

    def merge(self, other: Form) -> Form | None:
        return self if other == self or class_to_keep(other) is self.cls else None

    def pack(self, value: Any, region: Region) -> list[Value]:
        if isinstance(value, Kept):
            return [value.position]
        return [builder().size(0) if value is DEAD else _called(_KEEP, KEPT, value.value, Value(INDEX))]

    def unpack(self, new: New) -> Any:
        return Kept(self.cls, new(INDEX))


def class_to_keep(held: Any) -> type | None:
    """For a run-time object, or its form, if it is of such a class."""
    return cls if (cls := type(getattr(held, "sample", None))) in SAMPLES else None
