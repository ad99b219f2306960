"""Python source that builds real objects from stored ones, each once, however they refer to each other."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from plait.capture.core.arena import CALLERS, Family, Stored, arena
from plait.capture.core.columns import PLACES, THINGS, Column, buffer_of, count_of, used_part
from plait.capture.core.trace import builder
from plait.ir.dtypes import INT64, DType
from plait.ir.graph import Type, Value
from plait.ir.sizes import Size


class Thaw:
    """At run time, gives a family's objects by their numbers. A queue takes the place of recursion."""

    def __init__(
        self, queue: list[Any], count: int, make: Callable[[int], Any], fill: Callable[[Any, int], Any]
    ) -> None:
        self._queue, self._count, self._make, self._fill = queue, count, make, fill
        self._made: dict[int, Any] = {}

    def __call__(self, number: int) -> Any:
        if (
            not 0 <= number < self._count
        ):  # a result that this path has no use for may name what it never made
            return None
        if number not in self._made:
            self._made[number] = self._make(number)
            self._queue.append((self._fill, self._made[number], number))
            if len(self._queue) == 1:
                # A table is filled last, as the hashes of its keys may depend on their attributes.
                for rest in [fill(made, its_number) for fill, made, its_number in self._queue]:
                    if callable(rest):
                        rest()
                self._queue.clear()
        return self._made[number]


class Fields:
    """Source for the fields of the thing number `own`, and for those of the item at `place`."""

    def __init__(self, rebuilder: Any, family: Family) -> None:
        self._rebuilder, self._family = rebuilder, family

    def whole(self, buffer: Value, which: int) -> str:
        return str(self._rebuilder.table(used_part(self._family, buffer, which)))

    def element(self, buffer: Value, at: str = "own") -> Value:
        table = functools.cache(lambda: self.whole(buffer, THINGS if at == "own" else PLACES))
        return self._rebuilder.element(Type(buffer.dtype), table, at)

    def numbers(self, name: str, dtype: DType) -> str:
        return self.whole(buffer_of(self._family, name, dtype), PLACES)

    def int(self, name: str, at: str = "own") -> str:
        table = self.whole(buffer_of(self._family, name, INT64), THINGS if at == "own" else PLACES)
        return f"{table}.item({at})"

    def value(self, name: str, at: str = "place") -> str:
        column = Column(self._family, name)
        buffers = iter(column.buffers())

        def element(type: Type, lower: Size | None = None) -> Value:
            return self.element(next(buffers), at)

        return "None" if column.form is None else str(self._rebuilder.inline(column.form.unpack(element)))


def source_of(rebuilder: Any, thing: Stored) -> str:
    """`rebuilder` is a `Rebuilder`."""
    family, thaws = thing._family, rebuilder.thaws
    if family not in thaws:
        rebuilder.statements.extend([] if thaws else ["queue = []"])
        thaws[family] = name = f"thaw{len(thaws)}"
        make, fill = thing._rebuilt(fields := Fields(rebuilder, family), rebuilder)
        if family.knows(CALLERS):
            imports = "".join(rebuilder.external(source) + ", " for source in arena().imports)
            original = f"({imports})[{fields.int('import')}].objects[{(number := fields.int('original'))}]"
            make, fill = f"{make} if {number} < 0 else {original}", f"{number} < 0 and {fill}"
        count = rebuilder.number(builder().size(count_of(family, THINGS)))
        steps = f"lambda own: {make}, lambda made, own: {fill}"
        rebuilder.statements.append(f"{name} = {rebuilder.constant(Thaw)}(queue, {count}, {steps})")
    return f"{thaws[family]}({rebuilder.number(builder().size(thing._number))})"
