"""The mutable Python state of a capture, with a journal so that a branch or a loop body can be undone."""

from __future__ import annotations

import gc
import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from plait.ir.graph import Block

_clock = itertools.count(1)
CONTAINERS = (list, dict, set)
VIEWS: dict[type, str] = {type(getattr({}, name)()): name for name in ("keys", "values", "items")}
"""The views of a dict, with the methods that give them."""


def viewed_by(view: Any) -> dict[Any, Any]:
    """The dict itself. A view's `mapping` is only a proxy."""
    return next(x for x in gc.get_referents(view) if isinstance(x, dict))


def now() -> int:
    """Orders the births of cells and containers and the starts of regions. What is external was born at 0."""
    return next(_clock)


class Marker:
    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name


UNBOUND = Marker("unbound")
DEAD = Marker("dead")
"""The value of a variable that will not be read again on this path."""


class Cell:
    """A variable or an attribute."""

    __slots__ = ("born", "name", "value")

    def __init__(self, name: str, value: Any = UNBOUND, external: bool = False) -> None:
        self.name, self.value, self.born = name, value, 0 if external else now()


class Local(Cell):
    """A variable of a function that is being captured."""

    __slots__ = ()


@dataclass(eq=False)
class Contents:
    """The slot of a list, dict or set. Its value is a copy of what that holds."""

    container: Any
    born: int
    block: Block
    rewrites: list[bool] = field(default_factory=list)
    """Empty if the program does nothing to it but append. Code that runs later may look at this."""
    order: list[Any] | None = None
    """For a set whose table is no longer the one that Python would have, the last items known in order."""

    @property
    def name(self) -> str:
        return f"a {type(self.container).__name__}"

    @property
    def value(self) -> Any:
        return Snapshot(self.container.copy(), self)

    @value.setter
    def value(self, snapshot: Snapshot) -> None:
        self.order = self.order or ([] if type(self.container) is set else None)
        self.container.clear()
        (self.container.extend if isinstance(self.container, list) else self.container.update)(snapshot.items)


@dataclass(frozen=True, eq=False)
class Snapshot:
    items: Any
    slot: Contents


Slot = Cell | Contents


class Footprint(set[Any]):
    """The slots and storages that a stretch of code has read; `written` has those that it has changed."""

    def __init__(self) -> None:
        self.written: set[Any] = set()


class Heap:
    def __init__(self, on_pinned: Callable[[Slot], None]) -> None:
        self.changed_externals: dict[Slot, Any] = {}
        """The external slots that have been written, with their first values."""
        self.written_back: set[Slot] = set()
        """Those that the caller's objects may have been given already, so that even a first value is news."""
        self.defers_changes = True
        """False while a derivative rule is captured, as that changes the caller's objects by itself."""
        self.changed_by_rules: set[Slot] = set()
        self.pinned: set[Slot] = set()
        """Slots of objects that a branch or a loop has copied, so that a change would reach only one copy."""
        self.on_pinned = on_pinned
        self._contents: dict[int, Contents] = {}
        self._journals: list[tuple[int, dict[Slot, Any]]] = []
        self._footprints: list[Footprint] = []

    def adopt(self, value: Any, block: Block, external: bool = False) -> None:
        """Note the birth of any containers in a value that are new."""
        if isinstance(value, CONTAINERS):
            if id(value) in self._contents:
                return
            self._contents[id(value)] = Contents(value, 0 if external else now(), block)
        elif not isinstance(value, tuple):
            return
        for item in value.values() if isinstance(value, dict) else value:
            self.adopt(item, block)

    @property
    def depth(self) -> int:
        """How many journals are open."""
        return len(self._journals)

    @property
    def journal(self) -> dict[Slot, Any]:
        """The older slots that the innermost region has changed, with their first values."""
        return self._journals[-1][1]

    def slot_of(self, container: Any) -> Contents | None:
        return self._contents.get(id(container))

    @contextmanager
    def recording(self) -> Iterator[Footprint]:
        self._footprints.append(Footprint())
        try:
            yield self._footprints[-1]
        finally:
            self._footprints.pop()

    def note_use(self, place: Any, is_write: bool = False) -> None:
        for footprint in self._footprints:
            (footprint.written if is_write else footprint).add(place)

    def will_change(self, slot: Slot) -> None:
        self.note_use(slot, is_write=True)
        if slot in self.pinned:
            self.on_pinned(slot)
        if slot.born == 0 and self.defers_changes and slot not in self.changed_externals:
            self.changed_externals[slot] = slot.value
        if self._journals:
            started, journal = self._journals[-1]
            if slot.born < started and slot not in journal:
                journal[slot] = slot.value

    def set(self, slot: Slot, value: Any) -> None:
        self.will_change(slot)
        slot.value = value

    @contextmanager
    def undone(self) -> Iterator[dict[Slot, Any]]:
        """Undo all changes to older slots afterwards, leaving their last values in the dict given."""
        journal: dict[Slot, Any] = {}
        changes: dict[Slot, Any] = {}
        self._journals.append((now(), journal))
        try:
            yield changes
        finally:
            self._journals.pop()
            for slot, before in journal.items():
                changes[slot], slot.value = slot.value, before
