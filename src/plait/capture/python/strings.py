"""Characters and slices of strings at run-time positions, and comparing them."""

from __future__ import annotations

from typing import Any

from plait.capture.core import control
from plait.capture.core import operands as ops
from plait.capture.core.errors import NeedsUnrolling
from plait.capture.core.table import NotNative, implements
from plait.capture.core.texts import Text, as_text
from plait.capture.core.trace import builder, refuse, require
from plait.capture.core.tracers import integer, python_number
from plait.capture.numpy import indexing
from plait.ir import sizes
from plait.ir.graph import Value


def item(string: Any, key: Any) -> Text:
    text = as_text(string)
    if not isinstance(key, slice):
        position = indexing.checked_position(
            ops.to_size(key), text.length, failure=lambda *_: IndexError("string index out of range")
        )
        return Text(text.start + position, 1)
    start, step, count = indexing.slice_bounds(key, text.length)
    if step != 1:
        refuse("a string is sliced with a step at run time", kind=NeedsUnrolling)
    return Text(text.start + start, sizes.maximum(count, 0))


def _first_code(string: Any) -> Value:
    return string.code(0) if isinstance(string, Text) else builder().size(ord(string))


def length_of(string: Any) -> sizes.Size:
    return string.length if isinstance(string, Text) else len(string)


def equal(left: Any, right: Any) -> Any:
    b, lengths = builder(), (length_of(left), length_of(right))

    def same_characters() -> Any:
        if 1 in lengths:
            return python_number(b.apply("equal", _first_code(left), _first_code(right)))
        first, second = as_text(left), as_text(right)

        def step(position: Value, carries: list[Value]) -> list[Value]:
            return [b.apply("equal", first.code(position.size), second.code(position.size))] * 2

        return python_number(b.loop(first.length, [b.constant(True)], step, b.constant(True))[0])

    return control.branch(integer(lengths[0]) == integer(lengths[1]), same_characters, lambda: False)


@implements(ord)
def _ord(character: Any, /) -> Any:
    if not isinstance(character, Text):
        raise NotNative
    require(builder().compare("equal", character.length, 1), lambda: TypeError("ord() expected a character"))
    builder().bound(code := character.code(0), 0, 0x10FFFF)
    return python_number(code)
