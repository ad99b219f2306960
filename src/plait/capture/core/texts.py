"""Parts of strings that are chosen at run time. Each is a place in one pool of the strings that are cut."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from plait.capture.core.errors import NeedsUnrolling
from plait.capture.core.heap import DEAD
from plait.capture.core.regions import Form, New, Region, Sized
from plait.capture.core.trace import builder, current, refuse
from plait.capture.core.tracers import BINARY
from plait.ir import maps
from plait.ir.dtypes import INT64
from plait.ir.graph import INDEX, Buffer, Value, size_of
from plait.ir.sizes import Size, Symbol

POOL = "text_pool"
"""The variable in the guards."""


def _code_points(text: str) -> Any:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<i4")


def cut(pool: str | None, start: int, length: int) -> str:
    """At run time. A trial of a library call has no pool."""
    return (pool or "a" * (start + length))[start : start + length]


class Pool:
    def __init__(self) -> None:
        self.sources: list[str] = []
        self.constants: dict[str, Text] = {}
        self._end: Size = 0

    @functools.cached_property
    def codes(self) -> Value:
        outside = current().outside
        size = outside.param(Value(INDEX, 0, 2**40), f"len({POOL})").size
        memory = Buffer(np.dtype(np.int32), (size,), (1,), frozenset([Symbol()]))
        return outside.param(Value(memory), f"{outside.guards.constant(_code_points)}({POOL})")

    def added(self, source: str, length: Size) -> Text:
        self.sources.append(source)
        text, self._end = Text(self._end, length), self._end + length
        return text

    def constant(self, string: str) -> Text:
        if string not in self.constants:
            self.constants[string] = self.added(current().outside.guards.constant(string), len(string))
        return self.constants[string]


@dataclass(eq=False)
class Text(Sized):
    start: Size
    length: Size
    python_type = str

    @property
    def numbers(self) -> tuple[Size, ...]:
        return self.start, self.length

    def code(self, position: Size) -> Value:
        b = builder()
        return b.cast(b.read(current().part(Pool).codes, map=maps.packed(self.start + position, ())), INT64)

    def _refuse(self, *args: Any) -> NoReturn:
        refuse("this is not supported on a part of a string that is chosen at run time", kind=NeedsUnrolling)

    __eq__ = __ne__ = __hash__ = __str__ = __format__ = __bool__ = __len__ = __iter__ = _refuse
    __getitem__ = __lt__ = __le__ = __gt__ = __ge__ = __array__ = __index__ = __float__ = __int__ = _refuse


for _name in (f"__{prefix}{operation}__" for operation in BINARY for prefix in ("", "r")):
    setattr(Text, _name, Text._refuse)


def as_text(value: Any) -> Text:
    return value if isinstance(value, Text) else current().part(Pool).constant(value)


@dataclass
class TextForm(Form):
    length: int | None

    def merge(self, other: Form) -> Form | None:
        return (self if self == other else TextForm(None)) if isinstance(other, TextForm) else None

    def pack(self, value: Any, region: Region) -> list[Value]:
        numbers = (0, 0) if value is DEAD else value.numbers
        return [builder().size(x) for x in numbers[: 1 + (self.length is None)]]

    def unpack(self, new: New) -> Any:
        return Text(size_of(new(INDEX, 0)), size_of(new(INDEX, 0)) if self.length is None else self.length)
