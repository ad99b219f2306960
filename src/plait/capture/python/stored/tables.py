"""Stored dicts, on which sets build. Entries are in the order of insertion, and chained by their hashes."""

from __future__ import annotations

import collections
import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from plait.capture.core import columns, control
from plait.capture.core import operands as ops
from plait.capture.core.arena import Container, Family, arena
from plait.capture.core.columns import Ints
from plait.capture.core.errors import NeedsUnrolling
from plait.capture.core.heap import Cell
from plait.capture.core.objects import Either, Instance, has_own_hash
from plait.capture.core.trace import assume, briefly, builder, current, only_if, refuse, repeat
from plait.capture.core.tracers import integer
from plait.capture.python import iteration, protocols
from plait.capture.python.iteration import Consumer, Indexed, Producer
from plait.capture.python.stored import fields, prelude, prelude_sets
from plait.capture.python.stored.following import follow, method_of
from plait.capture.python.stored.hashing import hash_of
from plait.capture.python.stored.items import Holding, thawed
from plait.ir import sizes
from plait.ir.graph import size_of
from plait.ir.sizes import Size

NONE = -1
"""The end of a chain, and the hash of an entry that has been deleted."""
_WAYS_OF_HASHING = "has plain keys", "has keys with their own hashes"
_IN_PYTHON: dict[type, type] = {
    dict: prelude.Dict,
    set: prelude_sets.Set,
    frozenset: prelude_sets.FrozenSet,
    collections.defaultdict: prelude.DefaultDict,
    collections.Counter: prelude.Counter,
}


class StoredTable(Holding):
    """`length` entries are alive, among the first `used`. Methods that take a `place` are for the prelude."""

    def _method(self, name: str) -> Any:
        if name in ("keys", "values", "items") and self._family.cls not in (set, frozenset):
            return lambda: View(self, name)
        if own := getattr(self, f"do_{name.strip('_')}", None):
            return own
        method = method_of(_IN_PYTHON[self._family.cls], name, self)
        # An array would leave the method's branches by value.
        return method and (lambda *args, **kwargs: thawed(method(*args, **kwargs)))

    def _ints(self, name: str) -> Ints:
        return Ints(self._family, name)

    def _bucket(self, hash: Size) -> Size:
        b, mask = builder(), self._field("capacity") - 1
        return self._field("start") + size_of(b.apply("bitwise_and", b.size(hash), b.size(mask)))

    def do_len(self) -> Any:
        return integer(self._size())

    @briefly()
    def do_find(self, key: Any) -> Any:
        """The place of its entry, or a negative number."""
        self._require_one_way_of_hashing(key)
        is_a_set = self._family.cls is set and getattr(key, "python_type", type(key)) is set
        hash, place, heap = hash_of(key, as_frozen=is_a_set), Cell("a place in a table", NONE), current().heap

        def look(_: Any) -> Any:
            def go_on() -> Any:
                heap.set(place, integer(self._ints("next")[here]))
                return place.value >= 0

            here = ops.to_size(place.value)
            is_it = control.branch(
                integer(self._ints("hash")[here]) == integer(hash),
                lambda: protocols.truth(
                    current().language.call(operator.eq, (self.do_key_at(place.value), key), {})
                ),
                lambda: False,
            )
            return control.branch(is_it, lambda: False, go_on)

        def search() -> None:
            heap.set(place, integer(self._ints("bucket")[self._bucket(hash)]))
            control.loop(None, place.value >= 0, look, [place])

        control.branch(integer(self._size()) > 0, search, lambda: None)
        return place.value

    def _require_one_way_of_hashing(self, key: Any) -> None:
        """An object with its own hash may equal a plain key, whose hash here is not Python's."""
        for option in key.options if isinstance(key, Either) else [key]:
            if option is not None and (has_own_hash(option) or not isinstance(option, Instance)):
                self._family.learn(_WAYS_OF_HASHING[has_own_hash(option)])
        if all([self._family.knows(x) for x in _WAYS_OF_HASHING]):
            refuse(
                "objects with their own `==` are keys beside numbers, strings or tuples", kind=NeedsUnrolling
            )

    def do_key_at(self, place: Any) -> Any:
        return self._column("key").get(ops.to_size(place))

    def do_value_at(self, place: Any) -> Any:
        return self._column("value").get(ops.to_size(place))

    def do_value_of(self, key: Any, place: Any) -> Any:
        return fields.narrowed(self._family, key, self.do_value_at(place))

    def do_storable(self, key: Any, value: Any) -> Any:
        value = self._admitted("value", value)
        fields.note(self._family, key, value)
        return value

    def do_set_at(self, place: Any, value: Any) -> None:
        self._require_own()
        self._column("value").put(ops.to_size(place), self._admitted("value", value), is_new=False)

    @briefly()
    def do_last_place(self) -> Any:
        """Of a table that is not empty."""

        def is_dead() -> Any:
            return integer(self._ints("hash")[self._field("start") + self._field("used") - 1]) < 0

        def drop(_: Any) -> Any:
            self._set(used=self._field("used") - 1)
            return is_dead()

        control.loop(None, is_dead(), drop)
        return integer(self._field("start") + self._field("used") - 1)

    def _link(self, place: Size, hash: Size) -> None:
        self._ints("hash").add(place, hash)
        self._ints("next").add(place, self._ints("bucket")[bucket := self._bucket(hash)])
        self._ints("bucket")[bucket] = place

    def _rebuild(self) -> None:
        """Without the deleted entries; in the same places if half of them are."""
        b, old, count = builder(), self._field("start"), self._field("used")

        def grow() -> None:
            capacity = sizes.maximum(2 * count, 4)
            self._set(start=columns.allocate(self._family, columns.PLACES, capacity), capacity=capacity)

        def keep(k: Size) -> None:
            def move() -> None:
                place = start + self._field("used")
                for name in ("key", "value"):
                    self._column(name).copy(old + k, place)
                self._link(place, hash)
                self._moved(old + k, place)
                self._set(used=place - start + 1)

            only_if(b.compare("less_equal", 0, hash := self._ints("hash")[old + k]), move)

        control.branch(integer(2 * self._size()) >= integer(count), grow, lambda: None)
        start = self._field("start")
        repeat(self._field("capacity"), lambda k: self._ints("bucket").add(start + k, NONE))
        self._set(used=0)
        repeat(count, keep)

    def _moved(self, old: Size, new: Size) -> None:
        """An entry has."""

    @briefly()
    def do_insert_new(self, key: Any, value: Any = None) -> Any:
        """Gives its place."""
        self._require_own()
        key, value = self._admitted("key", key), self.do_storable(key, value)
        hash, is_full = hash_of(key), integer(self._field("used")) == integer(self._field("capacity"))
        control.branch(is_full, self._rebuild, lambda: None)
        place = self._field("start") + self._field("used")
        self._column("key").put(place, key)
        self._column("value").put(place, value)
        self._link(place, hash)
        self._changed(used=self._field("used") + 1, length=self._size() + 1)
        return integer(place)

    @briefly()
    def filled_from(self, items: dict[Any, Any]) -> StoredTable:
        """For a new table. The keys are known to differ, and so is the room that they need."""
        if not items:
            return self
        capacity = max(1 << (len(items) - 1).bit_length(), 4)
        start = columns.allocate(self._family, columns.PLACES, capacity)
        self._set(start=start, capacity=capacity, used=len(items), length=len(items))
        repeat(capacity, lambda k: self._ints("bucket").add(start + k, NONE))
        for k, (key, value) in enumerate(items.items()):
            self._column("key").put(start + k, key := self._admitted("key", key))
            self._column("value").put(start + k, self.do_storable(key, value))
            self._require_one_way_of_hashing(key)
            self._link(start + k, hash_of(key))
        return self

    def updated(self, key: Any, change: Callable[[Any], Any]) -> None:
        """`table[key] = change(table[key])`, which looks for the key once unless the change moves entries."""
        place = follow(_IN_PYTHON[self._family.cls].place_of, self, key)  # type: ignore[attr-defined]
        with current().heap.recording() as used:
            value = change(thawed(self.do_value_of(key, place)))
        if self._family in {x.root for x in used.written if isinstance(x, Family)}:
            current().language.call_method(self, "__setitem__", key, value)
        else:
            self.do_set_at(place, self.do_storable(key, value))

    def _changed(self, **fields: Size) -> None:
        self._set(changes=self._field("changes") + 1, **fields)

    @briefly()
    def do_delete_at(self, number: Any) -> None:
        self._require_own()
        b, place, following = builder(), ops.to_size(number), self._ints("next")
        bucket = self._bucket(self._ints("hash")[place])
        first, after = self._ints("bucket")[bucket], following[place]

        def unlink() -> None:
            def step(_: Any, carries: Any) -> Any:
                here = following[size_of(carries[0])]
                return [b.compare("not_equal", following[here], place), b.size(here)]

            (before,) = b.loop(None, [b.size(first)], step, b.compare("not_equal", following[first], place))
            following[size_of(before)] = after

        only_if(b.compare("not_equal", first, place), unlink)
        only_if(b.compare("equal", first, place), lambda: self._ints("bucket").__setitem__(bucket, after))
        self._ints("hash")[place] = NONE
        self._changed(length=self._size() - 1)

    @briefly()
    def do_clear(self) -> None:
        self._require_own()
        start = self._field("start")
        repeat(self._field("capacity"), lambda k: self._ints("bucket").__setitem__(start + k, NONE))
        self._changed(used=0, length=0)

    def do_has_plain_default(self) -> bool:
        """Whether making one cannot add a key."""
        return isinstance(getattr(arena().notes.get((self._family, "factory")), "function", None), type)

    def do_default(self) -> Any:
        make = arena().notes.get((self._family, "factory"))
        return make.call() if make else self._refuse()

    def do_in_any_order(self) -> Producer:
        return self._entries(self.do_key_at)

    def _walk(self) -> tuple[Size, Callable[[Size], tuple[Size, Size]]]:
        """The steps of a loop over it. Each gives a mark, which is negative without an entry, and a place."""
        start = self._field("start")
        return self._field("used"), lambda k: (self._ints("hash")[start + k], start + k)

    def require_unchanged(self, changes: Size) -> None:
        cause = "a dict or a set changes its keys while it is being iterated over"
        assume(builder().compare("equal", self._field("changes"), changes), cause, "loop over a copy")

    def _entries(self, item: Callable[[Any], Any]) -> Producer:
        changes = self._field("changes")

        def is_unchanged() -> bool:
            self.require_unchanged(changes)
            return True

        def drive(consume: Consumer) -> None:
            def step(position: Any) -> Any:
                mark, place = map(integer, look(ops.to_size(position)))
                return control.branch(
                    mark >= 0,
                    lambda: control.branch(consume(item(place)), is_unchanged, lambda: False),
                    lambda: True,
                )

            is_unchanged()
            count, look = self._walk()
            iteration.for_each(Indexed(count, lambda k: k), step)

        return Producer(drive)

    def _iterated(self) -> Producer:
        return self.do_in_any_order()

    def _indexed(self) -> Indexed:
        return iteration.indexed(self._iterated())

    def _live_places(self, cell: Any) -> str:
        start = cell.int("start")
        return f"place in range({start}, {start} + {cell.int('used')}) if {cell.int('hash', 'place')} >= 0"

    def _rebuilt(self, cell: Any, rebuilder: Any) -> tuple[str, str]:
        cls, places, key = self._family.cls, self._live_places(cell), cell.value("key")
        pairs = f"[({key}, {cell.value('value')}) for {places}]"
        make = arena().notes.get((self._family, "factory"))
        factory = (
            ""
            if cls is not collections.defaultdict
            else rebuilder.inline(make.function)
            if make
            else self._refuse()
        )
        return (
            f"{rebuilder.constant(cls)}({factory})",
            f"{rebuilder.constant(functools.partial)}(dict.update, made, {pairs})",
        )


@dataclass(eq=False)
class View(Container):
    """What `keys`, `values` or `items` gives."""

    table: StoredTable
    name: str

    def __post_init__(self) -> None:
        super().__init__(self.table._origin, self.table._number)

    @property
    def python_type(self) -> type:
        return type(getattr({}, self.name)())

    def _method(self, name: str) -> Any:
        if self.name != "keys":
            return None
        return (
            self.table._method(name) if name == "__contains__" else method_of(prelude_sets.Keys, name, self)
        )

    def _size(self) -> Size:
        return self.table._size()

    def _iterated(self) -> Producer:
        key, value = self.table.do_key_at, lambda place: thawed(self.table.do_value_at(place))
        return self.table._entries(
            {"keys": key, "values": value}.get(self.name, lambda k: (key(k), value(k)))
        )

    def _indexed(self) -> Indexed:
        return iteration.indexed(self._iterated())
