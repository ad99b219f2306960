"""Run-time identities for what travels by value.

A list of run-time length holds copies of its arrays and objects, and so does a variable that a branch or a
loop has set. While there is such a copy nothing may write either side, so the program cannot tell them apart.
The caller could. Each copy therefore carries a *ticket* that names its original, and copies with one ticket
become one thing again when they are given out (`sharing.py`). If they never are, the tickets are dead code.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from plait.capture.core.heap import CONTAINERS
from plait.capture.core.objects import Instance
from plait.capture.core.storage import Storage
from plait.capture.core.trace import builder, current
from plait.ir import maps, sizes
from plait.ir.graph import INDEX, Block, Value, size_of
from plait.ir.maps import IndexMap

Place = Sequence[Value]
"""An array's memory: the ticket of its block, then in bytes that block's size, its start, and its strides.

The size has its bits inverted if the array is read-only."""
WORDS_BEFORE_STRIDES = 3
_MOST_SITES = 2**20


def _source(value: Any) -> str | None:
    if isinstance(value, Instance):
        return value._source
    slot = current().heap.slot_of(value) if isinstance(value, CONTAINERS) else None
    target = current().outside.targets.get(slot) if slot else None
    return target and target[0]


class Tickets:
    """Zero is no ticket."""

    def __init__(self) -> None:
        self.objects: dict[str, int] = {}
        """By their sources, the caller's objects."""
        self.blocks: dict[Storage, int] = {}
        """The memory that is at hand when arrays are given out: the caller's, and pools."""
        self.are_compared = False
        """If so, no two of the caller's things that have different ones may become one."""
        self._sites = itertools.count(1)
        self._issued: dict[int, tuple[Any, Block, Any]] = {}
        self._counter: Value | None = None

    def _serial(self) -> Value:
        """A number that differs each time that the program comes here."""
        b = builder()
        loops = b.loops_since(b.program)
        if not loops:
            return b.size(0)
        if len(loops) == 1 and loops[0].params[0].type == INDEX:  # the iterations stay independent
            return loops[0].params[0]
        if self._counter is None:
            with b.for_good():
                self._counter = b.buffer(b.size(0))
        serial = b.read(self._counter, map=maps.identity(()))
        b.write(self._counter, b.apply("add", serial, b.size(1)), map=maps.identity(()))
        return serial

    def carried_by(self, thing: Any) -> Any:
        """An object's ticket or a storage's place, if it has one yet."""
        _, block, identity = self._issued.get(id(thing), (None, None, None))
        return identity if block in builder().open_blocks() else None

    def give(self, thing: Any, identity: Value | Place) -> None:
        self._issued[id(thing)] = thing, builder().block, identity

    def _once(self, thing: Any, birthplace: Block, make: Callable[[], Any]) -> Any:
        b = builder()
        if self.carried_by(thing) is None:
            with b.back_in(birthplace if birthplace in b.open_blocks() else b.block):
                self.give(thing, make())
            b.undos.append(functools.partial(self._issued.pop, id(thing), None))
        return self._issued[id(thing)][2]

    def _new(self) -> Value:
        b = builder()
        return b.apply(
            "add", b.apply("multiply", self._serial(), b.size(_MOST_SITES)), b.size(next(self._sites))
        )

    def has_identity(self, value: Any) -> bool:
        """Whether something else may stand for this container or object."""
        return self.carried_by(value) is not None or _source(value) is not None

    def of_object(self, value: Any) -> Value:
        if source := _source(value):
            return builder().size(self.objects.setdefault(source, next(self._sites)))
        slot = current().heap.slot_of(value)
        block = value._block if isinstance(value, Instance) else slot.block if slot else builder().block
        return self._once(value, block, self._new)

    def of_block(self, storage: Storage) -> int:
        """An array that the caller has given twice has one ticket."""
        if storage not in self.blocks:
            twin = next((x for x in self.blocks if current().outside.are_one_array(x, storage)), None)
            self.blocks[storage] = next(self._sites) if twin is None else self.blocks[twin]
        return self.blocks[storage]

    def place(self, storage: Storage, view: IndexMap, part: str = "") -> Place:
        b, rank, whole = builder(), len(view.shape), storage.place
        if whole is None or storage.links:
            whole = self._once(storage, storage.block, lambda: self._whole_place(storage))
        if view.is_identity(storage.shape) and not part:
            return whole
        (ticket, size), (start, *strides) = whole[:2], map(size_of, whole[2:])
        address = maps.dot(view.indices, strides)
        if any(sizes.coefficient(address, axis) is None for axis in maps.AXES[:rank]):
            ticket = b.apply("where", _is_dense(storage, strides), ticket, b.size(0))  # or NumPy copies
        first = maps.dot(view.at([0] * rank), strides)
        ends = (view.at([int(k == axis) for k in range(rank)]) for axis in range(rank))
        start += first + (storage.dtype.itemsize // 2 if part == "imag" else 0)
        return [ticket, size, b.size(start), *(b.size(maps.dot(end, strides) - first) for end in ends)]

    def _whole_place(self, storage: Storage) -> Place:
        b, itemsize, place = builder(), storage.dtype.itemsize, storage.place
        if place is None:
            is_at_hand = storage.source or storage.used_part
            size = 0 if storage.used_part else sizes.product(storage.shape) * itemsize
            ticket = b.size(self.of_block(storage)) if is_at_hand else self._new()
            place = [ticket, *map(b.size, (size, 0, *(x * itemsize for x in storage.strides)))]
        for flag, parent, view in storage.parents():
            place = [b.apply("where", flag, *words) for words in zip(self.place(parent, view), place)]
        return place


def _is_dense(storage: Storage, strides: Sequence[sizes.Size]) -> Value:
    b, is_dense = builder(), builder().constant(True)
    for extent, stride, step in zip(storage.shape, strides, maps.c_strides(storage.shape)):
        fits = b.compare("equal", stride, step * storage.dtype.itemsize)
        is_dense = b.apply("bitwise_and", is_dense, b.apply("bitwise_or", fits, b.compare("less", extent, 2)))
    return is_dense


def tickets() -> Tickets:
    return current().part(Tickets)
