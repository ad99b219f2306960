"""Stored sets. A family whose order the program can see also keeps the slots that Python would give."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from plait.capture.core import operands as ops
from plait.capture.core.arena import CALLERS, Stored, arena
from plait.capture.core.errors import NeedsUnrolling
from plait.capture.core.objects import Either
from plait.capture.core.trace import assume, briefly, builder, only_if, refuse
from plait.capture.core.tracers import integer, python_number
from plait.capture.python import protocols
from plait.capture.python.iteration import Producer
from plait.capture.python.stored import python_hashes, slots
from plait.capture.python.stored.slots import Slots
from plait.capture.python.stored.tables import StoredTable
from plait.ir.sizes import Size

_ORDER_IS_SEEN = "is looped over"
_ORDER_IS_UNKNOWN = "has an order that only Python knows"


class StoredSet(StoredTable):
    """Those of the caller's cannot change, so their entries are in their order."""

    @property
    def _slots(self) -> Slots | None:
        family = self._family
        is_wanted = family.knows(_ORDER_IS_SEEN) and not family.knows(CALLERS)
        return Slots(self) if is_wanted and not family.knows(_ORDER_IS_UNKNOWN) else None

    def has_order(self) -> bool:
        """Asking makes the family keep it, if it can."""
        if self._family.knows(CALLERS):
            return True
        self._family.learn(_ORDER_IS_SEEN if slots.are_this_pythons() else _ORDER_IS_UNKNOWN)
        return self._slots is not None

    def do_forget_order(self) -> None:
        self._family.learn(_ORDER_IS_UNKNOWN)

    @briefly()
    def started(self) -> StoredSet:
        if own := self._slots:
            own.start()
        return self

    @briefly()
    def do_insert_new(self, key: Any, value: Any = None) -> Any:
        place = super().do_insert_new(key, value)
        if not python_hashes.is_known(key):
            self.do_forget_order()
        if own := self._slots:
            own.add(ops.to_size(place), python_hashes.python_hash(key))
        return place

    def _moved(self, old: Size, new: Size) -> None:
        if own := self._slots:
            own.follow(old, new)

    def do_delete_at(self, number: Any) -> None:
        super().do_delete_at(number)
        self._note_history()
        if own := self._slots:
            own.vacate(ops.to_size(number))

    def do_clear(self) -> None:
        super().do_clear()
        if own := self._slots:
            own.clear()

    @briefly()
    def do_next_to_pop(self) -> Any:
        """Its place."""
        if self.has_order() and (own := self._slots):
            return integer(own.next_to_pop())
        cause = "an item is popped from a set of several whose order only Python knows"
        assume(builder().compare("equal", self._size(), 1), cause, "pop from `sorted(...)` of it", True)
        return self.do_last_place()

    def _walk(self) -> tuple[Size, Callable[[Size], tuple[Size, Size]]]:
        if (own := self._slots) is None:
            return super()._walk()
        return own.count(), lambda k: (place := own.place_in(k), place)

    def _iterated(self) -> Producer:
        if not self.has_order():
            cause = "only Python knows the order of this set, which is built at run time"
            refuse(cause, "loop over `sorted(...)` of it, or use a dict", NeedsUnrolling)
        return super()._iterated()

    def do_keeps_order(self) -> bool:
        return self._slots is not None

    def do_fed_by(self, source: Any) -> Any:
        """Items to add. Their order matters only if this set's does."""
        options = source.options if isinstance(source, Either) else [source]
        if any(isinstance(x, set | frozenset) and len(x) > 1 for x in options):
            self.do_forget_order()  # capture does not keep the history of its own sets
        if not isinstance(source, StoredSet):
            return source
        if self._slots and not source.has_order():
            self.do_forget_order()
        return source.do_in_any_order()

    @briefly()
    def do_make_room_for(self, source: Any) -> Any:
        """As `update` does first. It tells whether the slots are then to be the source's."""
        if isinstance(source, Either):
            self.do_forget_order()
        is_sized = (source.python_type if isinstance(source, Stored) else type(source)) in (
            set,
            frozenset,
            dict,
        )
        if is_sized:
            self._note_history()
        if not self._slots or not is_sized:
            return False
        if isinstance(source, StoredSet) and not (source.has_order() and source._slots):
            self.do_forget_order()
        if (own := self._slots) is None:
            return False
        is_related = isinstance(source, Stored) and source._family is self._family
        is_other = builder().compare("not_equal", source._number if is_related else -1, self._number)
        only_if(is_other, lambda: own.make_room(ops.to_size(protocols.length(source))))
        return isinstance(source, StoredSet) and python_number(own.would_copy(Slots(source)))

    @briefly()
    def do_take_slots_of(self, source: StoredSet) -> None:
        if (own := self._slots) and source._slots:
            own.copy(source._slots, self._field("start") + self._field("used") - self._size())

    def do_take_size_of(self, source: StoredSet) -> None:
        """Of its table, while this set is empty."""
        if (own := self._slots) and source.has_order() and source._slots:
            own.renew(source._slots.count())

    @briefly()
    def do_tidy(self) -> None:
        if own := self._slots:
            own.tidy()

    def _note_history(self) -> None:
        """Adding its items to a new set would not give its order."""
        arena().notes.setdefault((self._family, "history"), builder().location)

    def _rebuilt(self, cell: Any, rebuilder: Any) -> tuple[str, str]:
        if self._family.cls is frozenset:  # it would have to be whole before anything could hold it
            self._refuse()
        arena().reordered = arena().reordered or arena().notes.get((self._family, "history"))
        keys = f"[{cell.value('key')} for {self._live_places(cell)}]"
        return "set()", f"{rebuilder.constant(functools.partial)}(made.update, {keys})"
