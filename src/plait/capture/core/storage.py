"""The memory behind traced arrays: a pure value until something needs it to be a buffer."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from plait.capture.core.heap import now
from plait.capture.core.trace import builder, current, fail, only_if, refuse, require
from plait.ir import maps
from plait.ir.dtypes import DType
from plait.ir.graph import Block, Value
from plait.ir.maps import IndexMap
from plait.ir.sizes import Shape
from plait.mesh.layouts import Layout

_MOST_ROUTES = 200
READ_ONLY = "assignment destination is read-only"


@dataclass(frozen=True)
class Link:
    """While `flag` holds, `child` is really the view `map` of `parent`.

    Arrays leave loops and branches by value. A link keeps such a copy and its original in step.
    """

    flag: Value
    child: Storage
    parent: Storage
    map: IndexMap
    writeable: bool = True


class _Routes:
    """Those by which one write reaches the arrays that may be its own. They multiply with each link."""

    count = 0

    def take_another(self) -> None:
        self.count += 1
        if self.count > _MOST_ROUTES:
            cause = "an array is written that may be any of many others, depending on run-time control flow"
            refuse(cause, "write to a copy")


class Storage:
    def __init__(self, contents: Value, block: Block | None = None, writeable: bool = True) -> None:
        self.contents, self.block, self.writeable = contents, block or builder().block, writeable
        self.born, self._made_at = now(), builder().location
        self.source: str | None = None
        """For an array of the caller's, the Python expression for it."""
        self.argument: tuple[str, str, bool] | None = None
        """Also its variable in the guards, its name for the user, and whether it overlaps itself."""
        self.is_staged = False
        """Whether it is a copy of the caller's array, which has another byte order or is not aligned."""
        self.has_true_strides = True
        """If not, it only has gaps where NumPy's array does."""
        self.layout: Layout | None = None
        """The layout that the user has given it."""
        self.links: list[Link] = []
        self.overlapping: list[Storage] = []
        """Other arrays of the caller's that share memory with it."""
        self.choices: list[Storage] = []
        self.chosen: Value | None = None
        """If this stands for one of `choices`, its number."""
        self.has_namesake = False
        """Whether a branch or a loop has made an array that may be the very same object as one of its own."""
        self.hides_gaps = False
        """It is a dense copy of what may have gaps in NumPy, where a `reshape` would then be no view."""
        self.written_in: set[Block] = set()
        self.is_listed = False
        """A list of run-time length holds a copy of it, which a write would leave behind."""
        self.on_read: Callable[[], None] | None = None
        """For one that a stored container has a copy of."""
        self.used_part: Callable[[], Value] | None = None
        """For a *pool*, which has the elements of all the arrays that some stored containers hold."""
        self.place: Sequence[Value] | None = None
        """If it is a listed copy, where its original is: see `tickets.py`."""
        self.is_untraced = False
        """It is a copy of what may share memory with another array, and no ticket says which."""
        self.stands_for: list[Storage] = []
        """In NumPy it would be a view of these, with another dtype. They all count as listed."""
        self.holder: tuple[Value, IndexMap] | None = None
        """The array in a library's object that it is a copy of, and which view of it that is."""
        self.watchers: list[Callable[[], None]] = []
        """Called after each write."""

    @property
    def dtype(self) -> DType:
        return self.contents.dtype

    @property
    def shape(self) -> Shape:
        return self.contents.shape

    @property
    def strides(self) -> Shape:
        return self.contents.buffer_type.strides if self.contents.is_buffer else maps.c_strides(self.shape)

    def link_to(self, parent: Storage, flag: Value, map: IndexMap, writeable: bool = True) -> None:
        link = Link(flag, self, parent, map, writeable)
        self.links.append(link)
        parent.links.append(link)
        builder().undos.append(parent.links.pop)  # a loop that is unrolled after all leaves no copy behind

    def parents(self) -> Iterator[tuple[Value, Storage, IndexMap]]:
        """What this may really be a view of, and when."""
        yield from ((link.flag, link.parent, link.map) for link in self.links if link.child is self)
        yield from ((self._is_choice(choice), choice, maps.identity(self.shape)) for choice in self.choices)

    def lineage(self) -> list[Storage]:
        """It, and all that it may be a view of."""
        found = [self]
        for own in found:
            found += {*(x.parent for x in own.links if x.child is own), *own.choices}.difference(found)
        return found

    def buffer(self) -> Value:
        if not self.contents.is_buffer:
            with builder().back_in(self.block):
                self.contents = builder().buffer(self.contents)
        return self.contents

    def read(self, map: IndexMap, *lookups: Value) -> Value:
        b = builder()
        current().heap.note_use(self)
        if self.on_read:
            self.on_read()
        # The rest of a loop's body may write it. If nothing does, `simplify` removes the buffer.
        if not self.contents.is_buffer and b.loops_since(self.block):
            here, made = b.location, self._made_at  # the line that reads it is not why it is stored
            b.location = made._replace(is_wide=here.is_wide, precision=here.precision) if made.line else here
            self.buffer()
            b.location = here
        if self.contents.is_buffer:
            return b.read(self.contents, *lookups, map=map)
        return b.view(self.contents, *lookups, map=map)

    def write(
        self, map: IndexMap, value: Value, lookups: Sequence[Value] = (), combine: str | None = None
    ) -> None:
        current().part(_Routes).count = 0
        self._write(map, value, lookups, combine, {self})

    def _write(
        self, map: IndexMap, value: Value, lookups: Sequence[Value], combine: str | None, done: set[Storage]
    ) -> None:
        b = builder()
        if not self.writeable:
            fail(ValueError(READ_ONLY))
        current().part(_Routes).take_another()
        for storage in (self, *self.choices):
            storage._note_write()
        is_own_value = not self.contents.is_buffer and self.block is b.block and not lookups and not combine
        if is_own_value and (back := map.inverse(self.shape)):
            b.undos.append(functools.partial(setattr, self, "contents", self.contents))
            self.contents = b.view(b.broadcast(value, map.shape), map=back)
        else:
            b.write(self.buffer(), value, *lookups, map=map, combine=combine)
        links = [(storage, link) for storage in (self, *self.choices) for link in storage.links]
        if links and combine:  # there may be two routes to one copy, so pass on the outcome instead
            value, combine = self.read(map, *lookups), None
        for own, link in links:
            other = link.parent if link.child is own else link.child
            if other in done or other.block not in b.open_blocks():
                continue
            applies = link.flag if own is self else b.apply("bitwise_and", link.flag, self._is_choice(own))
            if not other.writeable or (other is link.parent and not link.writeable):
                require(b.apply("invert", applies), lambda: ValueError(READ_ONLY))
                continue
            if other is link.parent or link.map.is_identity(self.shape):
                change = (link.map.then(map), value, lookups, combine)
                only_if(applies, functools.partial(other._write, *change, done | {own, other}))
            else:
                only_if(applies, functools.partial(other._copy_from, link, done | {own, other}))
        for twin in (twin for storage in (self, *self.choices) for twin in storage.overlapping):
            twin._refresh_copies(done)
        for watcher in [watcher for storage in (self, *self.choices) for watcher in storage.watchers]:
            watcher()

    def _is_choice(self, choice: Storage) -> Value:
        assert self.chosen is not None
        return builder().apply("equal", self.chosen, builder().size(self.choices.index(choice)))

    def _refresh_copies(self, done: set[Storage]) -> None:
        """Its memory has been changed under another name."""
        for link in self.links:
            copy = link.child
            if copy is not self and copy not in done and copy.block in builder().open_blocks():
                only_if(link.flag, functools.partial(copy._copy_from, link, done | {self, copy}))

    def _copy_from(self, link: Link, done: set[Storage]) -> None:
        """Unless the link's flag holds, its map may be out of range."""
        self._write(maps.identity(self.shape), link.parent.read(link.map), (), None, done)

    def _note_write(self) -> None:
        if self.is_listed:
            current().language.blame_held_arrays()
            refuse_listed()
        current().heap.note_use(self, is_write=True)
        self.written_in.update(builder().open_blocks())
        if self.source is not None:
            current().outside.note_write(self)


def refuse_listed() -> None:
    refuse(
        "an array is changed in place while a list whose length is known only at run time holds it, "
        "or an exception, or an object that a run-time branch or loop has chosen, "
        "or after a `view` of it with another dtype, or a `reshape` that might be a copy",
        "use a copy, as in `items.append(x.copy())`",
    )
