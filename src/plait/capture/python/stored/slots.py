"""The slots that CPython's table would give the items of a stored set, and so the order of a loop over it.

Nothing is looked up through them. A slot is empty, or once had an item, or holds the place of its entry.
"""

from __future__ import annotations

import functools
import zlib
from collections.abc import Callable

from plait.capture.core import columns
from plait.capture.core.columns import Ints
from plait.capture.core.trace import builder, only_if, repeat
from plait.capture.numpy.ufuncs import apply
from plait.capture.python.stored.items import Holding
from plait.capture.python.stored.python_hashes import word
from plait.ir import maps
from plait.ir.dtypes import INT64, UINT64
from plait.ir.graph import Value, size_of
from plait.ir.sizes import Size

_EMPTY, _VACATED, _FIRST_PLACE = 0, 1, 2
_FEWEST, _NEIGHBOURS, _SHIFT, _MANY = 8, 9, 5, 50_000
_KNOWN_ORDERS = 1050144176


@functools.cache
def are_this_pythons() -> bool:
    """Whether its sets behave as those that this file describes. No interpreter promises that."""
    items, seen = set[object](), list[object]()
    for k in range(150):
        items.update([k * k % 101 * 8, (k % 7, -k / 3), -(k**9)])
        items.discard((k - 3) ** 2 % 101 * 8)
        if k % 25 == 6:
            few = set(list(items)[::5])
            seen += [items.pop(), *items.copy(), *items - few, *few - items, *items & few, *items ^ few]
            seen += [*few | items, *set(dict.fromkeys(few))]
            items -= set(list(items)[::2])
    return zlib.crc32(repr([*seen, *items]).encode()) == _KNOWN_ORDERS


def _choose(condition: Value, first: Size, second: Size) -> Size:
    b = builder()
    return size_of(apply("where", condition, b.size(first), b.size(second)))


class Slots:
    """`fill` of a set's `mask + 1` slots are not empty. They start at `slots`, and `finger` is `pop`'s."""

    def __init__(self, owner: Holding) -> None:
        self._owner, self._field, self._family = owner, owner._field, owner._family
        self._content, self._of_entry = Ints(self._family, "slot"), Ints(self._family, "slot of entry")

    def start(self) -> None:
        for name in ("slots", "mask", "fill", "finger"):
            Ints(self._family, name).add(self._owner._number, 0)
        self.renew(_FEWEST)

    def renew(self, count: Size) -> None:
        first = columns.allocate(self._family, columns.PLACES, count)
        self._owner._set(slots=first, mask=count - 1, fill=0)
        builder().reserve(self._hashes(True), first + count)
        repeat(count, lambda k: self._content.add(first + k, _EMPTY))

    def clear(self) -> None:
        self._owner._set(mask=_FEWEST - 1, fill=0)
        repeat(_FEWEST, lambda k: self._content.__setitem__(self._field("slots") + k, _EMPTY))

    def count(self) -> Size:
        return self._field("mask") + 1

    def place_in(self, position: Size) -> Size:
        """Of the entry, or a negative number."""
        return self._content[self._field("slots") + position] - _FIRST_PLACE

    def _hashes(self, is_write: bool = False) -> Value:
        return columns.buffer_of(self._family, "python hash", UINT64, is_write)

    def _hash_in(self, slot: Size) -> Value:
        return builder().read(self._hashes(), map=maps.packed(slot, ()))

    def _seat(self, place: Size, slot: Size) -> None:
        self._content[slot] = place + _FIRST_PLACE
        self._of_entry.add(place, slot)

    def _put(self, place: Size, slot: Size, hash: Value) -> None:
        self._seat(place, slot)
        builder().write(self._hashes(True), hash, map=maps.packed(slot, ()))

    def _free_slot(self, hash: Value) -> Size:
        """The last vacated one on the way to an empty one, or else that."""
        b, first, mask = builder(), self._field("slots"), self._field("mask")

        def masked(bits: Value) -> Value:
            return apply("bitwise_and", b.cast(bits, INT64), b.size(mask))

        def is_used(home: Value, step: Value) -> Value:
            return b.compare("not_equal", self._content[first + size_of(home) + size_of(step)], _EMPTY)

        def go_on(_: Value, carries: list[Value]) -> list[Value]:
            home, step, bits, vacated = carries
            here, has_neighbours = first + size_of(home) + size_of(step), size_of(home) + _NEIGHBOURS
            vacated = apply("where", b.compare("equal", self._content[here], _VACATED), b.size(here), vacated)
            stays = apply(
                "bitwise_and", b.compare("less_equal", has_neighbours, mask), apply("less", step, _NEIGHBOURS)
            )
            bits = apply("where", stays, bits, apply("right_shift", bits, word(_SHIFT)))
            leap = apply("add", b.cast(b.size(5 * size_of(home) + 1), UINT64), bits)
            home, step = (
                apply("where", stays, home, masked(leap)),
                b.size(_choose(stays, size_of(step) + 1, 0)),
            )
            return [is_used(home, step), home, step, bits, vacated]

        start = [masked(hash), b.size(0), hash, b.size(-1)]
        home, step, _, vacated = b.loop(None, start, go_on, is_used(*start[:2]))
        return _choose(apply("less", vacated, 0), first + size_of(home) + size_of(step), size_of(vacated))

    def _each(self, first: Size, count: Size, effect: Callable[[Size, Size], None]) -> None:
        def visit(k: Size) -> None:
            place = self._content[first + k] - _FIRST_PLACE
            only_if(builder().compare("less_equal", 0, place), lambda: effect(first + k, place))

        repeat(count, visit)

    def _resize(self, least: Size) -> None:
        """To more slots than `least`, without the vacated ones."""
        b, old, old_count = builder(), self._field("slots"), self.count()

        def double(_: Value, carries: list[Value]) -> list[Value]:
            count = 2 * size_of(carries[0])
            return [b.compare("less_equal", count, least), b.size(count)]

        def move(slot: Size, place: Size) -> None:
            self._put(place, self._free_slot(hash := self._hash_in(slot)), hash)

        (count,) = b.loop(None, [b.size(_FEWEST)], double, b.compare("less_equal", _FEWEST, least))
        b.bound(count, _FEWEST, 2**40)
        self.renew(size_of(count))
        self._each(old, old_count, move)
        self._owner._set(fill=self._owner._size())

    def _grow(self) -> None:
        used = self._owner._size()
        self._resize(_choose(builder().compare("less", _MANY, used), 2 * used, 4 * used))

    def _is_crowded(self, more: Size) -> Value:
        return builder().compare("less_equal", 3 * self._field("mask"), 5 * (self._field("fill") + more))

    def add(self, place: Size, hash: Value) -> None:
        """After the entry has been counted."""
        slot = self._free_slot(hash)
        self._owner._set(
            fill=self._field("fill") + 1 - self._content[slot]
        )  # a vacated one is counted already
        self._put(place, slot, hash)
        only_if(self._is_crowded(0), self._grow)

    def vacate(self, place: Size) -> None:
        self._content[self._of_entry[place]] = _VACATED

    def follow(self, old: Size, new: Size) -> None:
        """An entry has moved."""
        self._seat(new, self._of_entry[old])

    def make_room(self, more: Size) -> None:
        only_if(self._is_crowded(more), lambda: self._resize(2 * (self._owner._size() + more)))

    def tidy(self) -> None:
        vacated = self._field("fill") - self._owner._size()
        only_if(builder().compare("less", self._field("mask"), 4 * vacated), self._grow)

    def next_to_pop(self) -> Size:
        """The place of an entry, in a set that has one."""
        b, mask = builder(), builder().size(self._field("mask"))

        def look(_: Value, carries: list[Value]) -> list[Value]:
            position = size_of(apply("bitwise_and", carries[0], mask))
            place = self.place_in(position)
            return [b.compare("less", place, 0), b.size(position + 1), b.size(place)]

        finger, place = b.loop(None, [b.size(self._field("finger")), b.size(-1)], look, b.constant(True))
        self._owner._set(finger=size_of(finger))
        return size_of(place)

    def would_copy(self, other: Slots) -> Value:
        """Whether a merge leaves each item of the other in the slot that it has there."""
        b, has_no_vacancy = builder(), other._field("fill") - other._owner._size()
        is_clean = b.compare("equal", self._field("fill") + has_no_vacancy, 0)
        return apply("bitwise_and", is_clean, b.compare("equal", self.count(), other.count()))

    def copy(self, other: Slots, first_place: Size) -> None:
        """The entries from that place on are the other's items, in its order."""
        b, own, theirs = builder(), self._field("slots"), other._field("slots")

        def step(position: Value, carries: list[Value]) -> list[Value]:
            k, place = position.size, size_of(carries[0])
            is_taken = b.compare("less_equal", 0, other.place_in(k))
            self._content[own + k] = _EMPTY
            only_if(is_taken, lambda: self._put(place, own + k, other._hash_in(theirs + k)))
            return [b.size(_choose(is_taken, place + 1, place))]

        b.loop(self.count(), [b.size(first_place)], step)
