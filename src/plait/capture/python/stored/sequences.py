"""Stored lists and deques."""

from __future__ import annotations

import functools
from typing import Any

from plait.capture.core import columns, control
from plait.capture.core import operands as ops
from plait.capture.core.arena import TUPLES, arena
from plait.capture.core.objects import Either
from plait.capture.core.trace import assume, briefly, builder, require
from plait.capture.core.tracers import integer
from plait.capture.numpy import indexing
from plait.capture.python import iteration
from plait.capture.python.iteration import Consumer, Indexed, Producer
from plait.capture.python.mixed_numbers import as_index
from plait.capture.python.stored import prelude
from plait.capture.python.stored.following import follow, method_of
from plait.capture.python.stored.items import Holding, empty, thawed
from plait.ir import sizes
from plait.ir.graph import size_of
from plait.ir.sizes import Size

UNLIMITED = 2**40


class StoredList(Holding):
    WRITTEN_IN_PYTHON: type = prelude.List

    def _method(self, name: str) -> Any:
        return getattr(self, f"do_{name.strip('_')}", None) or method_of(self.WRITTEN_IN_PYTHON, name, self)

    def _place(self, position: Size) -> Size:
        return self._field("start") + position

    def _item(self, position: Any) -> Any:
        return thawed(self._column("item").get(self._place(ops.to_size(position))))

    def _checked(self, key: Any) -> Size:
        message = f"{self._family.cls.__name__} index out of range"
        return indexing.checked_position(
            ops.to_size(as_index(key)), self._size(), failure=lambda *_: IndexError(message)
        )

    def _indexed(self) -> Indexed:
        def item(position: Any) -> Any:
            is_there = builder().compare("less", ops.to_size(position), self._size())
            assume(is_there, "a list shrinks while it is being iterated over", "loop over a copy")
            return self._item(position)

        return Indexed(self._size(), item)

    def _iterated(self) -> Producer:
        def drive(consume: Consumer) -> None:
            def step(position: Any) -> Any:
                has_next = lambda: position + 1 < integer(self._size())  # noqa: E731
                return control.branch(consume(self._item(position)), has_next, lambda: False)

            control.loop(None, integer(self._size()) > 0, step)

        return Producer(drive)

    @briefly()
    def _make_room(self) -> None:
        def grow() -> None:
            capacity = sizes.maximum(2 * length, 2)
            start = columns.allocate(self._family, columns.PLACES, capacity)
            self._column("item").move(self._place, start, length)
            self._moved_to(start, capacity)

        self._require_own()
        length = self._size()
        control.branch(integer(length) == integer(self._field("capacity")), grow, lambda: None)

    def _moved_to(self, start: Size, capacity: Size) -> None:
        self._set(start=start, capacity=capacity)

    def fill(self, items: list[Any]) -> None:
        """For a new list."""
        is_uniform = len(items) > 1 and all(x is items[0] for x in items)
        source = Indexed(len(items), lambda _: items[0]) if is_uniform else iteration.indexed(items)
        count = sizes.maximum(source.length, 0)
        start = columns.allocate(self._family, columns.PLACES, count)
        self._set(start=start, capacity=count, length=count)

        def put(numbered: Any) -> bool:
            self._column("item").put(start + ops.to_size(numbered[0]), self._admitted("item", numbered[1]))
            return True

        iteration.for_each(Indexed(count, lambda k: (k, source.item(k)), source.unrolled), put)

    def do_len(self) -> Any:
        return integer(self._size())

    def do_getitem(self, key: Any) -> Any:
        if isinstance(key, Either):
            return control.on_each_option(self.do_getitem, key)
        if not isinstance(key, slice):
            return self._item(integer(self._checked(key)))
        if self._family.cls is not list:
            self._refuse()
        start, step, count = indexing.slice_bounds(key, self._size())
        items = Indexed(count, lambda k: self._item(integer(start + step * ops.to_size(k))))
        return self.listed(items)

    def listed(self, items: Indexed) -> Any:
        """A new list of some of its items. A flat one cannot hold arrays of several shapes."""
        form = self._column("item").form
        if form is None or all(None not in (x.shape or ()) for x in columns.families_in(form)):
            return iteration.collect(items)
        made = empty(arena().family((self._family.site, "part"), StoredList, list))
        iteration.for_each(items, lambda item: made.do_append(item) is None)
        return made

    def do_setitem(self, key: Any, value: Any) -> Any:
        if isinstance(key, slice):
            return (
                follow(prelude.assign_slice, self, key, value) if self._family.cls is list else self._refuse()
            )
        self._require_own()
        value = self._admitted("item", value)
        self._column("item").put(self._place(self._checked(key)), value, is_new=False)

    def do_append(self, value: Any) -> None:
        value = self._admitted("item", value)
        self._make_room()
        self._column("item").put(self._place(length := self._size()), value)
        self._set(length=length + 1)

    def do_shorten(self, length: Any) -> None:
        self._require_own()
        self._set(length=ops.to_size(length))

    def _rebuilt(self, cell: Any, rebuilder: Any) -> tuple[str, str]:
        start = cell.int("start")
        items = rebuilder.listed(cell.value("item"), "place", start, f"{start} + {cell.int('length')}")
        if self._family.knows(TUPLES):  # it has to be whole before anything holds it
            return f"tuple({items})", "None"
        return "[]", f"made.extend({items})"


class StoredDeque(StoredList):
    """A ring, whose first item is at `head`."""

    WRITTEN_IN_PYTHON = prelude.Deque

    def _place(self, position: Size) -> Size:
        b, mask = builder(), self._field("capacity") - 1
        return self._field("start") + size_of(
            b.apply("bitwise_and", b.size(self._field("head") + position), b.size(mask))
        )

    def _moved_to(self, start: Size, capacity: Size) -> None:
        self._set(start=start, capacity=capacity, head=0)

    def _iterated(self) -> Producer:
        def drive(consume: Consumer) -> None:
            def step(item: Any) -> Any:
                return control.branch(consume(item), is_unchanged, lambda: False)

            def is_unchanged() -> bool:
                is_same = builder().compare("equal", self._field("changes"), changes)
                require(is_same, functools.partial(RuntimeError, "deque mutated during iteration"))
                return True

            changes = self._field("changes")
            iteration.for_each(self._indexed(), step)

        return Producer(drive)

    def _change(self, length: Size, turn: int = 0) -> None:
        b, mask = builder(), self._field("capacity") - 1
        head = size_of(b.apply("bitwise_and", b.size(self._field("head") + turn), b.size(mask)))
        self._set(length=length, changes=self._field("changes") + 1, **({"head": head} if turn else {}))

    def _add(self, value: Any, is_left: bool) -> None:
        value = self._admitted("item", value)
        self._make_room()
        self._column("item").put(self._place(-1 if is_left else self._size()), value)
        self._change(self._size() + 1, -is_left)
        is_over = integer(self._size()) > integer(self._field("limit"))
        control.branch(is_over, lambda: self._change(self._size() - 1, int(not is_left)), lambda: None)

    def do_append(self, value: Any) -> None:
        self._add(value, False)

    def do_appendleft(self, value: Any) -> None:
        self._add(value, True)

    def do_copy(self) -> Any:
        made = empty(self._family, head=0, changes=0, limit=self._field("limit"))
        iteration.for_each(self._indexed(), lambda item: made.do_append(item) is None)
        return made

    def maxlen(self) -> Any:
        limit = integer(self._field("limit"))
        return control.branch(limit < UNLIMITED, lambda: limit, lambda: None)

    def do_is_full(self) -> Any:
        return integer(self._size()) == integer(self._field("limit"))

    def do_popleft(self) -> Any:
        require(builder().compare("less", 0, self._size()), lambda: IndexError("pop from an empty deque"))
        item = self._item(0)
        self._change(self._size() - 1, 1)
        return item

    def do_shorten(self, length: Any) -> None:
        self._change(ops.to_size(length))

    def _rebuilt(self, cell: Any, rebuilder: Any) -> tuple[str, str]:
        limit, head = cell.int("limit"), cell.int("head")
        place = f"{cell.int('start')} + k % {cell.int('capacity')}"
        places = f"[{place} for k in range({head}, {head} + {cell.int('length')})]"
        make = f"{rebuilder.constant(self._family.cls)}((), {limit} if {limit} < {UNLIMITED} else None)"
        return make, f"made.extend([{cell.value('item')} for place in {places}])"
