"""Strings that are made at run time, as items of containers of run-time size.

Each call has a Python list of them, and a container holds positions in that.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from plait.capture.core.heap import DEAD
from plait.capture.core.regions import Form, New, Region
from plait.capture.core.trace import builder, current
from plait.capture.core.tracers import Opaque
from plait.ir.graph import INDEX, OBJECT, Value
from plait.ir.primitives import Callee

STRINGS = "['']"
"""The expression for that list. A position that means nothing is 0."""


def _keep(strings: list[str], text: str) -> list[int]:
    strings.append(text)
    return [len(strings) - 1]


def string_at(strings: list[str] | None, position: Any) -> str:
    """A trial has no list, and makes the position up."""
    return "1" if strings is None else strings[position % len(strings)]


_KEEP = Callee("keep a string", _keep, encodes=True)
_FETCH = Callee("fetch a string", lambda *operands: [string_at(*operands)], encodes=True)


def _called(callee: Callee, operand: Value, result: Value) -> Value:
    builder().append_unguarded(
        "call", [current().outside.object(STRINGS), operand], {"callee": callee}, [result]
    )
    return result


class KeptString(Opaque):
    """It is fetched only if something needs the string itself."""

    def __init__(self, position: Value) -> None:
        self.name, self.sample, self.twin, self.known, self.position = "str", "1", None, {}, position
        self._fetched: tuple[Any, Value] | None = None

    @property
    def value(self) -> Value:  # type: ignore[override]
        if self._fetched is None or self._fetched[0] not in builder().open_blocks():
            self._fetched = builder().block, _called(_FETCH, self.position, Value(OBJECT))
        return self._fetched[1]

    def outlasts(self, region: Region) -> bool:
        return region.sees([self.position])

    def form_in(self, region: Region) -> Form:
        return KeptStringForm()


@dataclass
class KeptStringForm(Form):
    def merge(self, other: Form) -> Form | None:
        return self if isinstance(other, KeptStringForm) or is_of_a_string(other) else None

    def pack(self, value: Any, region: Region) -> list[Value]:
        if isinstance(value, KeptString):
            return [value.position]
        return [builder().size(0) if value is DEAD else _called(_KEEP, value.value, Value(INDEX))]

    def unpack(self, new: New) -> Any:
        return KeptString(new(INDEX))


def is_of_a_string(form: Form) -> bool:
    return type(getattr(form, "sample", None)) is str
