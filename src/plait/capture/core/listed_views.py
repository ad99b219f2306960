"""Remembers which arrays in a list of run-time length are views of older ones.

Such a list holds copies, and nothing may write either side meanwhile. When it leaves the program, those items
become views again, so that the caller's later writes go where NumPy's would.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from plait.capture.core.storage import Storage
from plait.capture.core.trace import builder, current
from plait.capture.core.tracers import Array
from plait.ir import maps, sizes
from plait.ir.dtypes import INT64
from plait.ir.graph import Value, values_in
from plait.ir.maps import IndexMap
from plait.ir.sizes import Size

_MOST_AXES = 4


class Parent(NamedTuple):
    """A view, but for where it starts and ends."""

    storage: Storage
    steps: sizes.Shape
    source: str | None
    """If it is the very object that the caller has, the expression for that."""


class ListedViews:
    """For each array in an item, a record: the number of its parent, counting from 1, and its start there."""

    WORDS = 1 + _MOST_AXES

    def __init__(self) -> None:
        self.parents: list[Parent] = []
        self._records: dict[tuple[Any, int], Value] = {}
        self._known: dict[Storage, Value] = {}

    def records(self, key: Any, leaf: int) -> Value:
        if (key, leaf) not in self._records:
            with builder().back_in(builder().program):
                self._records[key, leaf] = builder().growable(INT64)
        return self._records[key, leaf]

    def _parent(self, array: Array, storage: Storage, view: IndexMap) -> Parent | None:
        b, whole = builder(), Array(storage, view)
        is_lasting = storage.source is not None or storage.block is b.program
        if not is_lasting or storage.choices or array.part or len(storage.shape) > _MOST_AXES:
            return None
        steps = whole.steps()
        known = [step for step in steps if step is not None]
        is_fixed = all(x in b.program.params for x in values_in(sizes.all_symbols(known)))
        is_callers = storage.source is not None and view.is_identity(storage.shape)
        source = array.source if storage is array.storage else None
        source = source or (storage.source if is_callers else None)
        return Parent(storage, tuple(known), source) if is_fixed and known == steps else None

    def put(self, key: Any, leaf: int, position: Size, array: Any, ancestors: Sequence[Any]) -> None:
        b, place = builder(), maps.packed(position * self.WORDS, (self.WORDS,))
        is_whole = array is not None and array.map.is_identity(array.storage.shape)
        record = (is_whole and self._known.get(array.storage)) or b.full((self.WORDS,), 0, INT64)
        for flag, storage, view in ancestors:
            if parent := self._parent(array, storage, view):
                self.parents += [parent] * (parent not in self.parents)
                words = [self.parents.index(parent) + 1, *view.at([0] * len(view.shape))]
                for k, word in enumerate(words):
                    is_here = b.apply("bitwise_and", flag, b.apply("equal", b.iota((self.WORDS,)), b.size(k)))
                    record = b.apply("where", is_here, b.size(word), record)
        b.reserve(self.records(key, leaf), (position + 1) * self.WORDS)
        b.write(self.records(key, leaf), record, map=place)

    def clear(self, key: Any, leaf: int, length: Size) -> None:
        b, count = builder(), length * self.WORDS
        b.reserve(self.records(key, leaf), count)
        b.write(self.records(key, leaf), b.size(0), map=maps.identity((count,)))

    def take(self, key: Any, leaf: int, position: Size, array: Array) -> None:
        place = maps.packed(position * self.WORDS, (self.WORDS,))
        self._known[array.storage] = builder().read(self.records(key, leaf), map=place)

    def table(self, key: Any, leaf: int, length: Size) -> Value | None:
        if not self.parents:
            return None
        return builder().read(self.records(key, leaf), map=maps.packed(0, (length, self.WORDS)))


def listed_views() -> ListedViews:
    return current().part(ListedViews)
