"""The fields of stored things, and the form in which a reference to one passes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from plait.capture.core import control, forms
from plait.capture.core.arena import Family, Stored, arena
from plait.capture.core.errors import Unsupported
from plait.capture.core.forms import Composite, Reference, Union
from plait.capture.core.heap import DEAD
from plait.capture.core.kept_values import KeptForm
from plait.capture.core.number_forms import Number
from plait.capture.core.regions import Form, Region, Same
from plait.capture.core.texts import TextForm
from plait.capture.core.trace import assume, builder, current, refuse, repeat
from plait.capture.core.tracers import Symbolic
from plait.ir import maps
from plait.ir.dtypes import INT64, DType
from plait.ir.graph import Type, Value, size_of
from plait.ir.sizes import Size

MOST_PLACES = 2**27
"""Memory is reused only between iterations, so a program that makes more garbage is left to Python."""
THINGS, PLACES = 0, 1
_DEEPEST = 5


def allocate(family: Family, which: int, count: Size) -> Size:
    """The first of `count` new numbers for things, or of places for their items."""
    b, counter = builder(), arena().counter(family)
    first = _bounded(b.read(counter, map=maps.packed(which, ())))
    cause = f"containers that are built at run time take more than {MOST_PLACES:,} places"
    assume(b.compare("less_equal", first + count, MOST_PLACES), cause, "keep the data in arrays")
    b.write(counter, b.size(first + count), map=maps.packed(which, ()))
    arena().allocations.update(b.block.ops[-1:])
    return first


def _bounded(value: Value) -> Size:
    builder().bound(value, -1, 2**40)
    return size_of(value)


def buffer_of(family: Family, key: Any, dtype: DType, is_write: bool = False) -> Value:
    b, buffers = builder(), arena().buffers
    arena().counter(family)
    current().heap.note_use(family, is_write)
    if (family, key, dtype) not in buffers:
        with b.back_in(b.program):
            buffers[family, key, dtype] = b.growable(dtype)
    return buffers[family, key, dtype]


def count_of(family: Family, which: int) -> Size:
    b = builder()
    count: Size = size_of(b.read(arena().counter(family), map=maps.packed(which, ())))
    b.bound(b.size(count), 0, 2**40)
    return count


def used_part(family: Family, buffer: Value, which: int) -> Value:
    b, count = builder(), count_of(family, which)
    b.reserve(buffer, count)
    return b.read(buffer, map=maps.packed(0, (count,)))


def _write(buffer: Value, position: Size, value: Value, is_new: bool) -> None:
    if is_new:
        builder().reserve(buffer, position + 1)
    builder().write(buffer, value, map=maps.packed(position, ()))


@dataclass
class Ints:
    """A column for bookkeeping."""

    family: Family
    name: str

    def __getitem__(self, position: Size) -> Size:
        return _bounded(
            builder().read(buffer_of(self.family, self.name, INT64), map=maps.packed(position, ()))
        )

    def __setitem__(self, position: Size, number: Size) -> None:
        _write(buffer_of(self.family, self.name, INT64, True), position, builder().size(number), False)

    def add(self, position: Size, number: Size) -> None:
        """For a position that has not been set yet."""
        _write(buffer_of(self.family, self.name, INT64, True), position, builder().size(number), True)


@dataclass
class Column:
    """Numbers, references, constants, and tuples of those."""

    family: Family
    name: str

    @property
    def form(self) -> Form | None:
        arena().used.add((self.family, self.name))
        return self.family.forms.get(self.name)

    def buffers(self, is_write: bool = False) -> list[Value]:
        types = forms.types_of(self.form) if self.form else []
        return [
            buffer_of(self.family, (self.buffer_key(), k), x.dtype, is_write) for k, x in enumerate(types)
        ]

    def buffer_key(self) -> str:
        return self.name

    def holds(self, buffer: Value, position: Size, value: Value) -> bool:
        """Whether writing it would change nothing."""
        return False

    def admit(self, value: Any) -> None:
        old, region = self.family.forms.get(self.name), Region()
        new = forms.unify(old or Same(DEAD), forms.opened(value, region), region)
        self.family = self.family.root
        if (new := _lasting(new, region)) != old:
            if _depth(new) > _DEEPEST:
                refuse(
                    "tuples are nested to a depth that data decides",
                    "use lists, or objects of a class",
                    Unsupported,
                )
            arena().is_stale |= (self.family, self.name) in arena().used
            self.family.forms[self.name] = new
        for held in families_in(new):
            held.holders.add(self.family)

    def get(self, position: Size) -> Any:
        """Until something has been put, no run gets here."""
        buffers = iter(self.buffers())
        if self.form is None:
            control.unreachable()

        def read(type: Type, lower: Size | None = None) -> Value:
            return builder().read(next(buffers), map=maps.packed(position, ()))

        return self.form.unpack(read)

    def put(self, position: Size, value: Any, is_new: bool = True) -> None:
        self.admit(value)
        assert self.form is not None
        for buffer, packed in zip(self.buffers(True), self.form.pack(value, Region())):
            if not self.holds(buffer, position, packed):
                _write(buffer, position, packed, is_new)

    def copy(self, source: Size, target: Size) -> None:
        for buffer in self.buffers(True):
            _write(buffer, target, builder().read(buffer, map=maps.packed(source, ())), True)

    def move(self, source: Callable[[Size], Size], target: Size, count: Size) -> None:
        repeat(count, lambda k: self.copy(source(k), target + k))


def _depth(form: Form) -> int:
    parts = form.forms if isinstance(form, Composite) else getattr(form, "options", ())
    return isinstance(form, Composite) + max(map(_depth, parts), default=0)


def _lasting(form: Form, region: Region) -> Form:
    """The form with nothing in it that belongs to one capture."""
    form = forms.by_value(form, region)
    if isinstance(form, Composite):
        return replace(form, forms=tuple(_lasting(x, region) for x in form.forms), has_ticket=False)
    if isinstance(form, Union):
        return Union(tuple(_lasting(x, region) for x in form.options))
    if not isinstance(form, Same | Number | Reference | TextForm | KeptForm) or isinstance(
        getattr(form, "value", 0), Symbolic
    ):
        refuse("a container that is built at run time cannot hold functions or the caller's objects")
    return form


def families_in(form: Form) -> Iterator[Family]:
    if isinstance(form, Reference):
        yield form.family.root
    for part in form.forms if isinstance(form, Composite) else getattr(form, "options", ()):
        yield from families_in(part)


def new(family: Family) -> Any:
    thing: Stored = family.kind(family, allocate(family, THINGS, 1))
    return thing
