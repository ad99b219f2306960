"""What a rule does to the caller's Python objects, such as counting its uses or appending to a log.

Rules are captured after the loops and branches around them have been closed, so such changes cannot be
carried to the end of the program as others are. They are made at run time, on the objects themselves.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

from plait.capture.core import mirrors, regions
from plait.capture.core import operands as ops
from plait.capture.core.heap import Cell, Slot
from plait.capture.core.outside import surroundings
from plait.capture.core.trace import builder, current
from plait.capture.core.tracers import Tracer
from plait.capture.library.purity import Conduct

T = TypeVar("T")


def _items(slot: Slot) -> Any:
    return slot.value if isinstance(slot, Cell) else slot.value.items


def _starts_with(items: list[Any], start: list[Any]) -> bool:
    return len(items) >= len(start) and all(map(regions.is_same, items, start))


def _replace_all(target: list[Any], items: list[Any]) -> None:
    target[:] = items


def _update(target: Any, removed: list[Any], added: Any) -> None:
    for key in removed:
        target.pop(key, None) if isinstance(target, dict) else target.discard(key)
    target.update(added)


class _LiveSlot:
    """One of the caller's variables or containers, kept in step with the object itself."""

    def __init__(self, slot: Slot, last_value: Any) -> None:
        """`last_value` is what the code was seen to leave in it."""
        self.slot, self.loaded = slot, _items(slot)
        is_list = not isinstance(slot, Cell) and isinstance(slot.container, list)
        self.only_grows = is_list and (not self.loaded or _starts_with(last_value.items, self.loaded))

    def _holder(self) -> Any:
        """It is not an input of the program, so that a pullback can use it after that has returned."""
        outside = surroundings()
        guards, source = outside.guards, outside.targets[self.slot][0]
        holder = outside.originals[source] if source in outside.originals else guards.namespace[source]
        guards.require(f"{source} is {guards.constant(holder)}", "an object that a rule changes was replaced")
        return holder

    def _at_run_time(self, function: Callable[..., Any], *args: Any, sample: Any = None) -> Any:
        access, name = functools.partial(function, self._holder()), f"access to {self.slot.name}"
        return current().language.call_library(
            access, args, {}, name=name, conduct=Conduct.REPORTS, stand_in=lambda *_: sample
        )

    def _fresh(self, known: Any, read: Callable[[Any], Any]) -> Any:
        """Numbers may have been changed by an earlier use of the rule, in the same call."""
        if not ops.is_scalar(known) or ops.dtype_of(known).kind == "b":
            return known
        kind = known.python_type if isinstance(known, Tracer) else type(known)
        return self._at_run_time(read, sample=kind(1))

    def _item_reader(self, key: Any) -> Callable[[Any], Any]:
        return lambda holder: holder[key]

    def load(self) -> None:
        slot, heap = self.slot, current().heap
        if isinstance(slot, Cell):
            _, name, is_attribute = surroundings().targets[slot]
            read = (lambda holder: getattr(holder, str(name))) if is_attribute else self._item_reader(name)
            heap.set(slot, self._fresh(slot.value, read))
        elif not self.only_grows and not isinstance(slot.container, set):
            heap.will_change(slot)
            container = slot.container
            for key in list(container) if isinstance(container, dict) else range(len(container)):
                container[key] = self._fresh(container[key], self._item_reader(key))
        self.loaded = _items(slot)

    def store(self) -> None:
        slot, before, now = self.slot, self.loaded, _items(self.slot)
        if isinstance(slot, Cell):
            _, name, is_attribute = surroundings().targets[slot]
            if now is not before:
                self._at_run_time(mirrors.store, name, is_attribute, now)
        elif self.only_grows:
            self._at_run_time(list.extend, now[len(before) :])
            current().heap.will_change(slot)
            slot.container[:] = before
        elif isinstance(now, list):
            self._at_run_time(_replace_all, now)
        else:
            added: Any = [key for key in now if key not in before]
            if isinstance(now, dict):
                added = {key: x for key, x in now.items() if key not in before or x is not before[key]}
            self._at_run_time(_update, [key for key in before if key not in now], added)


_in_step: ContextVar[tuple[_LiveSlot, ...]] = ContextVar("plait_live_slots", default=())


class _HasEffects(Exception):
    def __init__(self, slots: tuple[_LiveSlot, ...]) -> None:
        self.slots = slots


@contextlib.contextmanager
def _kept_in_step(slots: tuple[_LiveSlot, ...]) -> Iterator[None]:
    heap, token = current().heap, _in_step.set(slots)
    was_deferring, heap.defers_changes = heap.defers_changes, False
    try:
        for slot in slots:
            slot.load()
        yield
        for slot in slots:
            slot.store()
    finally:
        heap.defers_changes = was_deferring
        _in_step.reset(token)


def _attempt(run: Callable[[], T], slots: tuple[_LiveSlot, ...]) -> T:
    heap = current().heap
    with builder().provisional():
        with heap.undone() as changes, _kept_in_step(slots):
            result = run()
        callers = [slot for slot in changes if slot.born == 0]
        if callers and not slots:
            raise _HasEffects(tuple(_LiveSlot(slot, changes[slot]) for slot in callers))
    heap.changed_by_rules.update(callers)
    for slot, value in changes.items():
        if slot.born != 0:
            heap.set(slot, value)
    return result


def with_effects(run: Callable[[], T]) -> T:
    """Captures `run()`, twice if the first time shows that it changes something of the caller's."""
    try:
        return _attempt(run, ())
    except _HasEffects as found:
        slots = found.slots
    return _attempt(run, slots)


@contextlib.contextmanager
def handing_over() -> Iterator[None]:
    """Around a call, inside a rule, that may change the same objects by itself."""
    for slot in _in_step.get():
        slot.store()
    yield
    for slot in _in_step.get():
        slot.load()
